//! Ends jobs before their last round, and reopens them.

use regatta_shared::{base::text, queue::states::TaskEvent, results::status::Status};
use sqlx::any::AnyRow;

use super::{Columns as _, Store, Tx};
use crate::error::{Result, invalid};

const MAX_REASON_CHARS: usize = 2_000;

/// Picks some of a run's jobs.
#[derive(Clone, Copy)]
pub(super) enum JobScope<'a> {
    All,
    One(i64),
    OfAgent(&'a str),
    /// The jobs of one agent that wait for one preparation.
    Waiting {
        agent: &'a str,
        preparation: i64,
    },
}

impl Store {
    pub(crate) async fn cancel(&self, run: &str) -> Result<()> {
        self.refresh_results(run, JobScope::All).await?;
        let mut tx = self.lock_run(run).await?;
        self.end_jobs(&mut tx, run, JobScope::All, Status::Cancelled, "the run was cancelled")
            .await?;
        self.commit(tx).await
    }

    /// Reopens the jobs that ended with rounds missing, and returns how many there were.
    pub(crate) async fn retry(&self, run: &str) -> Result<u32> {
        let mut tx = self.lock_run(run).await?;
        let reopen_jobs = self.sql(
            "UPDATE jobs SET status = 'queued', reason = NULL
             WHERE run = $1 AND status IN ('failed', 'cancelled', 'skipped') AND settled = 0
                AND (look = 'due' OR (
                    SELECT COUNT(*) FROM tasks
                    WHERE run = jobs.run AND job = jobs.number AND state = 'dropped') > 0)",
        );
        let reopened = reopen_jobs.bind(run).execute(&mut *tx).await?.rows_affected();
        if reopened > 0 {
            if self.lacks_samples_in(&mut *tx, run).await? {
                return Err(invalid(format!(
                    "the raw samples of run {run} were dropped, so new rounds cannot be added to its \
                     old ones; `regatta rerun {run}` measures it anew"
                )));
            }
            // Release 0.1 may have imported the spec unchecked.
            self.spec_in(&mut *tx, run).await?.check()?;
        }
        self.add_waiting_jobs(&mut tx, run).await?;
        let requeue_tasks = self.transition(
            TaskEvent::Retry,
            "UPDATE tasks SET state = {next}, losses = 0 WHERE run = $1 AND {allowed} AND (
                (SELECT status FROM jobs WHERE run = tasks.run AND number = tasks.job)
                    IN ('queued', 'running')
                OR (SELECT 1 FROM waiting_jobs
                    WHERE run = tasks.run AND preparation = tasks.number LIMIT 1) = 1)",
        );
        requeue_tasks.bind(run).execute(&mut *tx).await?;
        let restart_wait = self.sql("UPDATE runs SET opened_ms = {now} WHERE id = $1");
        restart_wait.bind(run).execute(&mut *tx).await?;
        self.commit_work(tx, run).await?;
        Ok(reopened as u32)
    }

    /// Ends the open jobs in `scope`. Each gets the figures of its finished rounds. The tasks that
    /// no open job needs any more are dropped, and their running attempts are cancelled.
    pub(super) async fn end_jobs(
        &self,
        tx: &mut Tx,
        run: &str,
        scope: JobScope<'_>,
        status: Status,
        reason: &str,
    ) -> Result<()> {
        let reason = text::shorten(reason, MAX_REASON_CHARS);
        for job in self.open_jobs(&mut **tx, run, scope).await? {
            self.refresh_result_in(tx, run, job).await?;
            let query = self.sql(
                "UPDATE jobs SET status = $3, reason = $4 WHERE run = $1 AND number = $2
                 RETURNING agent, preparation",
            );
            let query = query.bind(run).bind(job).bind(status.as_str()).bind(&reason);
            let row = query.fetch_one(&mut **tx).await?;
            self.drop_tasks(tx, run, job, &row).await?;
        }
        Ok(())
    }

    /// Derives the results of the open jobs in `scope`, each in a transaction of its own. Call this
    /// before ending many jobs, so that the run is not locked while all their samples are read.
    pub(super) async fn refresh_results(&self, run: &str, scope: JobScope<'_>) -> Result<()> {
        for job in self.open_jobs(&self.pool, run, scope).await? {
            self.refresh_result(run, job).await?;
        }
        Ok(())
    }

    async fn open_jobs(
        &self,
        db: impl sqlx::AnyExecutor<'_>,
        run: &str,
        scope: JobScope<'_>,
    ) -> Result<Vec<i64>> {
        let query = match scope {
            JobScope::All => self.sql(
                "SELECT number, status FROM jobs WHERE run = $1 AND status IN ('queued', 'running')",
            ),
            JobScope::One(job) => {
                self.sql("SELECT number, status FROM jobs WHERE number = $1 AND run = $2").bind(job)
            }
            JobScope::OfAgent(agent) => self
                .sql(
                    "SELECT number, status FROM jobs
                     WHERE agent = $1 AND run = $2 AND status IN ('queued', 'running')",
                )
                .bind(agent),
            JobScope::Waiting { agent, preparation } => self
                .sql(
                    "SELECT job AS number, 'queued' AS status FROM waiting_jobs
                     WHERE agent = $1 AND preparation = $2 AND run = $3",
                )
                .bind(agent)
                .bind(preparation),
        };
        let mut open = Vec::new();
        for row in query.bind(run).fetch_all(db).await? {
            if !row.word::<Status>("status")?.has_ended() {
                open.push(row.number("number")?);
            }
        }
        Ok(open)
    }

    /// Drops a job's unfinished rounds, and its preparation too if no other job waits for that.
    /// `job_row` has the job's `agent` and `preparation`.
    async fn drop_tasks(&self, tx: &mut Tx, run: &str, job: i64, job_row: &AnyRow) -> Result<()> {
        let drop_rounds = self.transition(
            TaskEvent::Drop,
            "UPDATE tasks SET state = {next} WHERE run = $1 AND job = $2 AND {allowed}
             RETURNING number, attempts",
        );
        let mut dropped = drop_rounds.bind(run).bind(job).fetch_all(&mut **tx).await?;
        let agent = job_row.text("agent")?;
        if let Some(preparation) = job_row.maybe_number::<i64>("preparation")?
            && !self.remove_waiting_job(tx, run, preparation, &agent, job).await?
        {
            let drop_preparation = self.transition(
                TaskEvent::Drop,
                "UPDATE tasks SET state = {next} WHERE run = $1 AND number = $2 AND {allowed}
                 RETURNING number, attempts",
            );
            dropped
                .extend(drop_preparation.bind(run).bind(preparation).fetch_all(&mut **tx).await?);
        }
        for task in dropped {
            if task.number::<i64>("attempts")? > 0 {
                self.cancel_attempt_of(tx, run, task.number("number")?).await?;
            }
        }
        Ok(())
    }
}
