//! Drops the raw samples of old runs. Their results were derived when their jobs ended, and stay.
//!
//! A figure that was derived from missing samples would look right and be wrong. So whatever reads
//! an ended run's samples must also call [`Store::require_samples`]. Calling it after the read
//! covers samples that were dropped meanwhile.

use std::time::Duration;

use sqlx::AnyExecutor;

use super::{Columns as _, Store, bigint};
use crate::error::{Error, Result};

/// The runs whose samples may go: all of them, or only the run `$2`. Each last changed over `$1` ms
/// ago. A lapsed attempt may yet count, an open study may yet judge the run, and the gate matches
/// requests with those of a baseline.
const EXPIRED: &str = "
    SELECT id FROM runs r
    WHERE samples_dropped_ms IS NULL AND spec <> 'null' AND opened_ms <= {now} - $1
        AND ($2 IS NULL OR id = $2)
        AND NOT EXISTS (SELECT 1 FROM jobs WHERE run = r.id AND status IN ('queued', 'running'))
        AND NOT EXISTS (
            SELECT 1 FROM attempts
            WHERE run = r.id AND (state IN ('running', 'lapsed') OR ended_ms > {now} - $1))
        AND NOT EXISTS (SELECT 1 FROM baselines WHERE run = r.id)
        AND NOT EXISTS (
            SELECT 1 FROM study_runs sr JOIN studies s ON s.id = sr.study
            WHERE sr.run = r.id AND s.outcome = 'running')
        AND EXISTS (SELECT 1 FROM attempts a JOIN samples ON attempt = a.id WHERE a.run = r.id)";

impl Store {
    /// Drops the samples that are older than `age`, in one transaction for each run.
    pub(crate) async fn drop_old_samples(&self, age: Duration) -> Result<()> {
        let expired = |run: Option<&str>| {
            self.sql(EXPIRED).bind(bigint(age.as_millis())).bind(run.map(str::to_owned))
        };
        for row in expired(None).fetch_all(&self.pool).await? {
            let run = row.text("id")?;
            let mut tx = self.lock_run(&run).await?;
            if expired(Some(&run)).persistent(false).fetch_optional(&mut *tx).await?.is_some() {
                let mark = self.sql("UPDATE runs SET samples_dropped_ms = {now} WHERE id = $1");
                mark.bind(&run).execute(&mut *tx).await?;
                let delete = self.sql(
                    "DELETE FROM samples WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
                );
                let samples = delete.bind(&run).execute(&mut *tx).await?.rows_affected();
                tx.commit().await?;
                tracing::info!(run, samples, "dropped the samples of an old run");
            }
        }
        Ok(())
    }

    /// Fails if the run's samples were dropped, or the run was deleted.
    pub(crate) async fn require_samples(&self, run: &str) -> Result<()> {
        if self.lacks_samples(run).await? {
            return Err(Error::NotFound(format!(
                "the raw samples of run {run} were dropped by the coordinator's --keep-samples; \
                 its figures are kept"
            )));
        }
        Ok(())
    }

    /// Whether the run's samples were dropped. Fails if the run was deleted.
    pub(crate) async fn lacks_samples(&self, run: &str) -> Result<bool> {
        self.lacks_samples_in(&self.pool, run).await
    }

    pub(super) async fn lacks_samples_in(
        &self,
        db: impl AnyExecutor<'_>,
        run: &str,
    ) -> Result<bool> {
        let query = self.sql("SELECT samples_dropped_ms FROM runs WHERE id = $1").bind(run);
        let row = query.fetch_optional(db).await?;
        let row = row.ok_or_else(|| Error::NotFound(format!("run {run} has been deleted")))?;
        Ok(row.maybe_number::<i64>("samples_dropped_ms")?.is_some())
    }
}
