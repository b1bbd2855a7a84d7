//! Deletes runs, with every row that names them.

use regatta_shared::{base::text::counted, queue::run_state::RunSummary, results::result::job_id};

use super::{Columns as _, Store, Tx, results::stored_result};
use crate::error::{Result, invalid};

/// These empty the tables that have no `ON DELETE` rule, in an order that their foreign keys allow.
const DELETIONS: [&str; 11] = [
    "DELETE FROM samples WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
    "DELETE FROM attempt_devices WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
    "DELETE FROM attempts WHERE run = $1",
    "DELETE FROM tasks WHERE run = $1",
    "DELETE FROM waiting_jobs WHERE run = $1",
    "DELETE FROM receipts WHERE run = $1",
    "DELETE FROM imports WHERE run = $1",
    "DELETE FROM run_artifacts WHERE run = $1",
    "DELETE FROM runs_with_old_keys WHERE run = $1",
    "DELETE FROM jobs WHERE run = $1",
    "DELETE FROM runs WHERE id = $1",
];

/// Deletes the run's baselines that are void or have been replaced. A baseline from a tuning also
/// ends the baseline of the engine that it beat, so it must have been replaced for both stacks.
const DELETE_PAST_BASELINES: &str = "
    DELETE FROM baselines WHERE run = $1 AND (
        (SELECT void FROM jobs WHERE run = baselines.run AND number = baselines.job) IS NOT NULL
        OR EXISTS (
            SELECT 1 FROM baselines later JOIN jobs j ON j.run = later.run AND j.number = later.job
            WHERE j.void IS NULL AND (later.set_ms, later.run) > (baselines.set_ms, baselines.run)
                AND baselines.stack IN (later.stack, later.replaced_stack))
        AND (replaced_stack IS NULL OR EXISTS (
            SELECT 1 FROM baselines later JOIN jobs j ON j.run = later.run AND j.number = later.job
            WHERE j.void IS NULL AND (later.set_ms, later.run) > (baselines.set_ms, baselines.run)
                AND baselines.replaced_stack IN (later.stack, later.replaced_stack))))";

impl Store {
    /// Returns the runs that were deleted. A dry run deletes nothing, and fails where deleting would.
    pub(crate) async fn delete(
        &self,
        run: &str,
        whole_study: bool,
        is_dry_run: bool,
    ) -> Result<Vec<RunSummary>> {
        let runs = self.runs_to_delete(run, whole_study).await?;
        let mut summaries = Vec::new();
        for run in &runs {
            summaries.push(self.summary(run).await?);
        }
        let mut tx = self.begin().await?;
        for run in &runs {
            self.sql(self.dialect.lock_run()).bind(run).execute(&mut *tx).await?;
        }
        self.lock_standings(&mut tx).await?;
        for run in &runs {
            self.refuse_if_needed(&mut tx, run).await?;
        }
        if is_dry_run {
            tx.rollback().await?;
            return Ok(summaries);
        }
        for run in &runs {
            self.delete_run(&mut tx, run).await?;
        }
        self.commit(tx).await?;
        tracing::info!(runs = runs.join(" "), "deleted");
        Ok(summaries)
    }

    /// Lists the runs that go if this one is deleted. A study's conclusion rests on all its runs, so
    /// they go together.
    async fn runs_to_delete(&self, run: &str, whole_study: bool) -> Result<Vec<String>> {
        if self.is_in_open_study(run).await? {
            return Err(invalid(format!(
                "run {run} is part of a study that has not ended; wait for it, or cancel it with \
                 `regatta studies cancel {run}`"
            )));
        }
        match self.runs_of_same_study(run).await? {
            study if study.len() <= 1 => Ok(vec![run.to_owned()]),
            study if whole_study => Ok(study),
            study => Err(invalid(format!(
                "run {run} is one of the {} of a study; --whole-study deletes them all",
                counted(study.len(), "run")
            ))),
        }
    }

    async fn refuse_if_needed(&self, tx: &mut Tx, run: &str) -> Result<()> {
        let query = self
            .sql("SELECT 1 FROM jobs WHERE run = $1 AND status IN ('queued', 'running') LIMIT 1");
        if query.bind(run).fetch_optional(&mut **tx).await?.is_some() {
            return Err(invalid(format!(
                "run {run} has not ended; `regatta cancel {run}` ends it"
            )));
        }
        // A baseline that is set after this stays, and its foreign key then stops the deletion.
        self.sql(DELETE_PAST_BASELINES).bind(run).execute(&mut **tx).await?;
        let query = self.sql("SELECT job FROM baselines WHERE run = $1 LIMIT 1").bind(run);
        if let Some(row) = query.fetch_optional(&mut **tx).await? {
            let job = job_id(run, row.number("job")?);
            return Err(invalid(format!(
                "a baseline rests on job {job}; set another with `regatta baseline set`, or void \
                 the job, and then delete the run"
            )));
        }
        Ok(())
    }

    async fn delete_run(&self, tx: &mut Tx, run: &str) -> Result<()> {
        let query = self.sql(
            "SELECT j.status, j.reason, j.void, j.result
             FROM standings s JOIN jobs j ON j.run = s.run AND j.number = s.job WHERE s.run = $1",
        );
        let standings = query.bind(run).fetch_all(&mut **tx).await?;
        // A study has the id of its first run, which is deleted first.
        let of_study =
            ["DELETE FROM study_runs WHERE study = $1", "DELETE FROM studies WHERE id = $1"];
        for statement in of_study.into_iter().chain(DELETIONS) {
            self.sql(statement).bind(run).execute(&mut **tx).await?;
        }
        for row in standings {
            self.review_standing(tx, &stored_result(&row)?).await?;
        }
        Ok(())
    }
}
