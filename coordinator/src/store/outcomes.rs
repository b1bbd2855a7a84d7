//! Every way for an attempt or a job to end.

use std::time::Duration;

use regatta_shared::{
    canary::CanaryResult,
    run::Status,
    slots,
    task::{Outcome, Prepared, RoundReport},
    text::{self, Invalid},
};

use super::{Columns as _, Store, Tx, bigint, json};
use crate::error::Result;

/// An agent that dies on a task this often is probably being killed by it.
const MOST_ATTEMPTS: i64 = 3;
const REASON_CHARS: usize = 2_000;

/// A running attempt, in a transaction that has locked its run.
struct Running {
    id: String,
    run: String,
    task: i64,
    number: i64,
    agent: String,
    /// Absent for a preparation.
    job: Option<i64>,
}

/// Narrows down a run's open jobs.
#[derive(Default)]
struct Jobs<'a> {
    number: Option<i64>,
    agent: Option<&'a str>,
    preparation: Option<i64>,
}

impl Store {
    /// Ends an attempt. If it has already ended, only a log that it lacks is kept.
    pub(crate) async fn finish(&self, attempt: &str, outcome: Outcome, log: &str) -> Result<()> {
        let query = self.sql("UPDATE attempts SET log = $2 WHERE id = $1 AND log IS NULL");
        query.bind(attempt).bind(log).execute(&self.pool).await?;
        let Some((mut tx, attempt)) = self.lock_attempt(attempt).await? else { return Ok(()) };
        match (outcome, attempt.job) {
            (Outcome::Prepared(prepared), None) => self.prepared(&mut tx, &attempt, prepared).await,
            (Outcome::Measured(report), Some(job)) => {
                self.measured(&mut tx, &attempt, job, &report).await
            }
            (Outcome::Rejected(canary), Some(job)) => {
                self.rejected(&mut tx, &attempt, job, canary).await
            }
            (Outcome::Failed(why), _) => {
                self.refused(&mut tx, &attempt, Status::Failed, &why).await
            }
            (Outcome::Skipped(why), _) => {
                self.refused(&mut tx, &attempt, Status::Skipped, &why).await
            }
            _ => Err(Invalid::new("that outcome does not fit the attempt's task").into()),
        }?;
        self.commit(tx).await
    }

    /// The agent holds no attempt, so one that it was given is lost, and its task is tried again.
    pub(crate) async fn release(&self, agent: &str) -> Result<()> {
        let query = self.sql("SELECT id FROM attempts WHERE agent = $1 AND state = 'running'");
        for row in query.bind(agent).fetch_all(&self.pool).await? {
            if let Some((mut tx, attempt)) = self.lock_attempt(&row.text("id")?).await? {
                self.lost(&mut tx, &attempt).await?;
                self.commit(tx).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn cancel(&self, run: &str) -> Result<()> {
        let mut tx = self.lock_run(run).await?;
        self.end_jobs(&mut tx, run, Jobs::default(), Status::Cancelled, "the run was cancelled")
            .await?;
        self.commit(tx).await
    }

    /// Fails all of an agent's open jobs, and marks it offline.
    pub(crate) async fn abandon(&self, agent: &str, reason: &str) -> Result<()> {
        let query = self.sql("UPDATE agents SET link = NULL WHERE name = $1");
        query.bind(agent).execute(&self.pool).await?;
        let query = self.sql(
            "SELECT DISTINCT run FROM jobs WHERE agent = $1 AND status IN ('queued', 'running')",
        );
        for row in query.bind(agent).fetch_all(&self.pool).await? {
            self.fail_jobs_of(agent, &row.text("run")?, reason).await?;
        }
        Ok(())
    }

    /// Fails the jobs that have waited this long for an agent that says nothing.
    pub(crate) async fn give_up_on_silent_agents(&self, wait: Duration) -> Result<()> {
        let rows = self
            .sql(
                "SELECT DISTINCT j.run, j.agent
                 FROM jobs j JOIN agents a ON a.name = j.agent JOIN runs r ON r.id = j.run
                 WHERE j.status IN ('queued', 'running')
                    AND a.available_ms <= {now} - $1 AND r.created_ms <= {now} - $1",
            )
            .bind(bigint(wait.as_millis()))
            .fetch_all(&self.pool)
            .await?;
        for row in rows {
            let agent = row.text("agent")?;
            let reason =
                format!("agent {agent} was offline or paused for {} minutes", wait.as_secs() / 60);
            self.fail_jobs_of(&agent, &row.text("run")?, &reason).await?;
        }
        Ok(())
    }

    async fn fail_jobs_of(&self, agent: &str, run: &str, reason: &str) -> Result<()> {
        // A preparation that it holds goes back in the queue for the others.
        self.release(agent).await?;
        let mut tx = self.lock_run(run).await?;
        let jobs = Jobs { agent: Some(agent), ..Jobs::default() };
        self.end_jobs(&mut tx, run, jobs, Status::Failed, reason).await?;
        self.commit(tx).await
    }

    async fn lock_attempt(&self, id: &str) -> Result<Option<(Tx, Running)>> {
        let find = || {
            self.sql(
                "SELECT a.run, a.task, a.number, a.agent, t.job
                 FROM attempts a JOIN tasks t ON t.run = a.run AND t.number = a.task
                 WHERE a.id = $1 AND a.state = 'running'",
            )
            .bind(id)
        };
        let Some(row) = find().fetch_optional(&self.pool).await? else { return Ok(None) };
        let mut tx = self.lock_run(&row.text("run")?).await?;
        let Some(row) = find().fetch_optional(&mut *tx).await? else { return Ok(None) };
        let attempt = Running {
            id: id.to_owned(),
            run: row.text("run")?,
            task: row.number("task")?,
            number: row.number("number")?,
            agent: row.text("agent")?,
            job: row.maybe_number("job")?,
        };
        Ok(Some((tx, attempt)))
    }

    async fn prepared(&self, tx: &mut Tx, attempt: &Running, prepared: Prepared) -> Result<()> {
        let spec = self.spec_in(&mut **tx, &attempt.run).await?;
        if ![0, spec.workloads.len()].contains(&prepared.inputs.len())
            || prepared.weights.sha256().is_none()
        {
            return Err(Invalid::new("a preparation needs digests and an input a workload").into());
        }
        let asked = self.preparation(tx, &attempt.run, &spec, attempt.task).await?;
        if let Some(quantize) = &asked.quantize {
            self.add_conversion(tx, asked.source.conversion_key(quantize), &prepared.weights)
                .await?;
        }
        for (number, job) in self.jobs_needing(tx, &attempt.run, attempt.task).await? {
            let lengths = prepared.inputs.get(job.workload).map_or(&[][..], |input| &input.lengths);
            if let Some(notice) =
                slots::shortfall(&job.engine.settings, &spec.workloads[job.workload], lengths)
            {
                let query = self.sql("UPDATE jobs SET notice = $3 WHERE run = $1 AND number = $2");
                query.bind(&attempt.run).bind(number).bind(notice).execute(&mut **tx).await?;
            }
        }
        self.pin(tx, &attempt.run, prepared.artifacts().collect()).await?;
        self.end_attempt(tx, attempt, "counted", Some(json(&prepared)?)).await
    }

    async fn measured(
        &self,
        tx: &mut Tx,
        attempt: &Running,
        job: i64,
        report: &RoundReport,
    ) -> Result<()> {
        let stored = self.count_samples(tx, &attempt.id).await?;
        if stored != report.samples {
            let why = format!("the agent took {} samples but {stored} arrived", report.samples);
            return self.refused(tx, attempt, Status::Failed, &why).await;
        }
        self.end_attempt(tx, attempt, "counted", Some(json(report)?)).await?;
        let (result, last_round_completed) = self.derive(tx, &attempt.run, job).await?;
        self.keep_result(tx, &attempt.run, job, &result).await?;
        let this_job = Jobs { number: Some(job), ..Jobs::default() };
        if !last_round_completed {
            let why = result.warnings.first().map_or("", |warning| &warning.message);
            let why = format!("no request completed in round {}: {why}", result.rounds);
            return self.end_jobs(tx, &attempt.run, this_job, Status::Failed, &why).await;
        }
        self.sql(
            "UPDATE jobs SET status = 'succeeded' WHERE run = $1 AND number = $2 AND NOT EXISTS (
                SELECT 1 FROM tasks WHERE run = $1 AND job = $2 AND state <> 'done')",
        )
        .bind(&attempt.run)
        .bind(job)
        .execute(&mut **tx)
        .await?;
        Ok(())
    }

    async fn rejected(
        &self,
        tx: &mut Tx,
        attempt: &Running,
        job: i64,
        mut canary: CanaryResult,
    ) -> Result<()> {
        let failure =
            canary.failure.as_ref().ok_or_else(|| Invalid::new("a rejection needs a failure"))?;
        let why = format!("{failure} ({} had passed)", canary.passed);
        let (mut result, _) = self.derive(tx, &attempt.run, job).await?;
        canary.passed =
            canary.passed.saturating_add(result.canary.map_or(0, |earlier| earlier.passed));
        result.canary = Some(canary);
        self.keep_result(tx, &attempt.run, job, &result).await?;
        self.refused(tx, attempt, Status::Failed, &why).await
    }

    async fn lost(&self, tx: &mut Tx, attempt: &Running) -> Result<()> {
        if attempt.number < MOST_ATTEMPTS {
            return self.end_attempt(tx, attempt, "lost", None).await;
        }
        let why =
            format!("agent {} stopped during each of {MOST_ATTEMPTS} attempts", attempt.agent);
        self.refused(tx, attempt, Status::Failed, &why).await
    }

    /// A round takes its job with it. A preparation takes only this agent's jobs: another agent
    /// may have the network or the disk that this one lacked.
    async fn refused(
        &self,
        tx: &mut Tx,
        attempt: &Running,
        status: Status,
        why: &str,
    ) -> Result<()> {
        self.end_attempt(tx, attempt, "failed", None).await?;
        let jobs = Jobs {
            number: attempt.job,
            agent: Some(&attempt.agent),
            preparation: attempt.job.is_none().then_some(attempt.task),
        };
        self.end_jobs(tx, &attempt.run, jobs, status, why).await
    }

    /// With an output the task is done. Without one it goes back in the queue.
    async fn end_attempt(
        &self,
        tx: &mut Tx,
        attempt: &Running,
        state: &str,
        output: Option<String>,
    ) -> Result<()> {
        self.sql("UPDATE attempts SET state = $2, ended_ms = {now}, progress = NULL WHERE id = $1")
            .bind(&attempt.id)
            .bind(state)
            .execute(&mut **tx)
            .await?;
        self.sql("UPDATE tasks SET state = $3, output = $4 WHERE run = $1 AND number = $2")
            .bind(&attempt.run)
            .bind(attempt.task)
            .bind(if output.is_some() { "done" } else { "queued" })
            .bind(output)
            .execute(&mut **tx)
            .await?;
        Ok(())
    }

    /// Ends open jobs, and drops the tasks and attempts that no open job needs any more.
    async fn end_jobs(
        &self,
        tx: &mut Tx,
        run: &str,
        jobs: Jobs<'_>,
        status: Status,
        why: &str,
    ) -> Result<()> {
        self.sql(
            "UPDATE jobs SET status = $2, reason = $3
             WHERE run = $1 AND status IN ('queued', 'running') AND ($4 IS NULL OR number = $4)
                AND ($5 IS NULL OR agent = $5) AND ($6 IS NULL OR preparation = $6)",
        )
        .bind(run)
        .bind(status.as_str())
        .bind(text::shorten(why, REASON_CHARS))
        .bind(jobs.number)
        .bind(jobs.agent.map(str::to_owned))
        .bind(jobs.preparation)
        .execute(&mut **tx)
        .await?;
        for statement in [
            "UPDATE tasks SET state = 'dropped'
             WHERE run = $1 AND state IN ('queued', 'running') AND NOT EXISTS (
                SELECT 1 FROM jobs j WHERE j.run = $1 AND j.status IN ('queued', 'running')
                    AND (j.number = tasks.job OR j.preparation = tasks.number))",
            "UPDATE attempts SET state = 'cancelled', ended_ms = {now}, progress = NULL
             WHERE run = $1 AND state = 'running'
                AND task IN (SELECT number FROM tasks WHERE run = $1 AND state = 'dropped')",
        ] {
            self.sql(statement).bind(run).execute(&mut **tx).await?;
        }
        Ok(())
    }
}
