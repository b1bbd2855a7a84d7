//! The result of a ranking that `regatta compare` would take as its baseline.

use regatta_shared::{
    base::{digest::Digest, limits},
    results::result::job_id,
};

use super::{Columns as _, Store, bigint};
use crate::error::Result;

impl Store {
    /// The first standing of the latest run that has several, as in `regatta compare RUN`. If no run
    /// has several, it is the oldest standing, as in `regatta compare OLD NEW`.
    pub(crate) async fn first_standing(
        &self,
        workload: Digest,
        model: Option<String>,
    ) -> Result<Option<String>> {
        let query = self.sql(
            "SELECT run, MIN(job) AS job, COUNT(*) AS places
             FROM (SELECT run, job, measured_ms FROM standings
                WHERE workload_digest = $1 AND ($2 IS NULL OR model = $2)
                ORDER BY measured_ms DESC, contender LIMIT $3) latest
             GROUP BY run ORDER BY MAX(measured_ms) DESC, run",
        );
        let query = query.bind(workload.to_string()).bind(model).bind(bigint(limits::JOBS));
        let mut first = None;
        for row in query.fetch_all(&self.pool).await? {
            first = Some(job_id(&row.text("run")?, row.number("job")?));
            if row.number::<u32>("places")? > 1 {
                break;
            }
        }
        Ok(first)
    }
}
