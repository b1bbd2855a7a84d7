//! Copies a result's names into columns of `jobs`, where filters and views can read them quickly.

use regatta_shared::results::result::JobResult;

use super::{Columns as _, Store, Tx};
use crate::error::Result;

impl Store {
    pub(super) async fn name_job(
        &self,
        tx: &mut Tx,
        run: &str,
        job: i64,
        result: &JobResult,
    ) -> Result<()> {
        // Importing a file again can rename its agent. A measured job never moves.
        let query = self.sql(
            "UPDATE jobs SET model = $3, engine = $4, workload = $5,
                agent = CASE WHEN job = 'null' THEN $6 ELSE agent END
             WHERE run = $1 AND number = $2",
        );
        let names = [&result.model, &result.engine, &result.workload, &result.agent];
        // PostgreSQL cannot store a NUL character, which an archive's JSON may hold.
        let names = names.map(|name| name.replace('\0', "\u{fffd}"));
        let query =
            names.into_iter().fold(query.bind(run).bind(job), |query, name| query.bind(name));
        query.execute(&mut **tx).await?;
        Ok(())
    }

    /// Names the jobs of a run from an earlier release or an archive, except those that are damaged.
    pub(super) async fn name_jobs(&self, tx: &mut Tx, run: &str) -> Result<()> {
        let query = self.sql("SELECT number, result FROM jobs WHERE run = $1").bind(run);
        for row in query.fetch_all(&mut **tx).await? {
            if let Ok(result) = row.json::<JobResult>("result") {
                self.name_job(tx, run, row.number("number")?, &result).await?;
            }
        }
        Ok(())
    }
}
