//! Computes the keys of stored results again, for runs that an earlier release stored and for runs
//! from an archive.

use regatta_shared::results::keys::Keys;

use super::{Columns as _, Store, Tx, results::stored_result};
use crate::error::Result;

impl Store {
    /// Finishes a migration that changed the keys. Each run has its own transaction, so the work
    /// can be interrupted, and several coordinators can do it at once.
    pub(super) async fn update_old_keys(&self) -> Result<()> {
        for row in self.sql("SELECT run FROM runs_with_old_keys").fetch_all(&self.pool).await? {
            let run = row.text("run")?;
            let mut tx = self.lock_run(&run).await?;
            let claim = self.sql("DELETE FROM runs_with_old_keys WHERE run = $1").bind(&run);
            if claim.execute(&mut *tx).await?.rows_affected() > 0 {
                self.update_keys(&mut tx, &run).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }

    /// Updates the names and keys of a run's results and baselines, and the standings of its contenders.
    pub(super) async fn update_keys(&self, tx: &mut Tx, run: &str) -> Result<()> {
        self.name_jobs(tx, run).await?;
        let query = self.sql(
            "SELECT number, status, reason, void, result FROM jobs
             WHERE run = $1 AND series IS NOT NULL",
        );
        for row in query.bind(run).fetch_all(&mut **tx).await? {
            let job: i64 = row.number("number")?;
            // One damaged result must not keep the whole database from opening.
            let Ok(result) = stored_result(&row) else {
                tracing::warn!(run, job, "a result cannot be read, so no history will show it");
                continue;
            };
            let Keys { series, contender, .. } = Keys::of(&result);
            let query = self
                .sql("UPDATE jobs SET series = $3, contender = $4 WHERE run = $1 AND number = $2");
            let query = query.bind(run).bind(job).bind(series.to_string());
            query.bind(contender.to_string()).execute(&mut **tx).await?;
            self.review_standing(tx, &result).await?;
            self.update_baseline_keys(tx, run, job, &result).await?;
        }
        Ok(())
    }
}
