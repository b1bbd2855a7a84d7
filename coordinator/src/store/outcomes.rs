//! Records the outcome that an agent reports for an attempt.

use regatta_shared::{
    base::text::Invalid,
    queue::{
        states::AttemptEvent,
        task::{Outcome, Prepared},
    },
    results::{report::RoundReport, result::JobResult, status::Status},
    spec::{canary::CanaryResult, slots},
};

use super::{Columns as _, Store, Tx, attempts::OpenAttempt, jobs::JobScope, json};
use crate::error::Result;

impl Store {
    /// Ends an attempt. If the attempt has already ended, this only stores a log that it lacks.
    pub(crate) async fn finish(
        &self,
        agent: &str,
        attempt: &str,
        outcome: Outcome,
        log: &str,
    ) -> Result<()> {
        let query =
            self.sql("UPDATE attempts SET log = $3 WHERE id = $1 AND agent = $2 AND log IS NULL");
        query.bind(attempt).bind(agent).bind(log).execute(&self.pool).await?;
        let Some((mut tx, attempt)) = self.lock_attempt(agent, attempt).await? else {
            return Ok(());
        };
        let outcome = if attempt.is_share {
            let whole = self.add_share(&mut tx, &attempt, outcome).await?;
            let Some(whole) = whole else { return self.commit(tx).await };
            whole
        } else {
            outcome
        };
        match (outcome, attempt.job) {
            (Outcome::Prepared(prepared), None) => {
                self.record_preparation(&mut tx, &attempt, prepared).await
            }
            (Outcome::Measured(report), Some(job)) => {
                self.record_round(&mut tx, &attempt, job, &report).await
            }
            (Outcome::Rejected(canary), Some(job)) => {
                self.record_canary_failure(&mut tx, &attempt, job, canary).await
            }
            (Outcome::Failed(reason), _) => {
                self.fail_attempt(&mut tx, &attempt, Status::Failed, &reason).await
            }
            (Outcome::Skipped(reason), _) => {
                self.fail_attempt(&mut tx, &attempt, Status::Skipped, &reason).await
            }
            _ => Err(Invalid::new("that outcome does not fit the attempt's task").into()),
        }?;
        match attempt.job {
            Some(_) if !attempt.is_share => self.commit(tx).await,
            // Other agents may have been waiting for this preparation, or for this share.
            _ => self.commit_work(tx, &attempt.run).await,
        }
    }

    /// A failed round ends its job. A failed preparation ends only this agent's jobs, because
    /// another agent may have the network or the disk space that this agent lacked.
    pub(super) async fn fail_attempt(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        status: Status,
        reason: &str,
    ) -> Result<()> {
        self.requeue_attempt(tx, attempt, AttemptEvent::Fail).await?;
        let scope = match attempt.job {
            Some(job) => JobScope::One(job),
            None => JobScope::Waiting { agent: &attempt.agent, preparation: attempt.task },
        };
        self.end_jobs(tx, &attempt.run, scope, status, reason).await
    }

    async fn record_preparation(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        prepared: Prepared,
    ) -> Result<()> {
        let run = &attempt.run;
        let spec = self.cached_spec(tx, run).await?;
        let asked = self.preparation(tx, run, &spec, attempt.task).await?;
        let inputs_fit =
            prepared.inputs.is_empty() || prepared.inputs.len() == asked.workloads.len();
        if !inputs_fit || prepared.weights.sha256().is_none() {
            let message =
                "a preparation needs a digest for each file and an input for each workload";
            return Err(Invalid::new(message).into());
        }
        if let Some(quantize) = &asked.quantize {
            self.add_conversion(tx, asked.source.conversion_key(quantize), &prepared.weights)
                .await?;
        }
        for (number, job) in self.jobs_needing(tx, run, attempt.task).await? {
            let input = prepared.inputs.get(job.input_position(&spec));
            let lengths = input.map_or(&[][..], |input| &input.lengths);
            let workload = &spec.workloads[job.workload];
            let max_context = prepared.weights.shape.and_then(|shape| shape.max_context);
            let shortfall = slots::shortfall(&job.engine.settings, workload, lengths, max_context);
            if let Some(notice) = shortfall {
                let query = self.sql("UPDATE jobs SET notice = $3 WHERE run = $1 AND number = $2");
                query.bind(run).bind(number).bind(notice).execute(&mut **tx).await?;
            }
        }
        self.pin(tx, run, prepared.artifacts().collect()).await?;
        self.release_waiting_jobs(tx, run, attempt.task).await?;
        self.count_attempt(tx, attempt, json(&prepared)?).await
    }

    async fn record_round(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        job: i64,
        report: &RoundReport,
    ) -> Result<()> {
        let run = &attempt.run;
        let samples = self.count_samples(tx, &attempt.id).await?;
        if samples.stored != report.samples {
            let reason =
                format!("the agent took {} samples but {} arrived", report.samples, samples.stored);
            return self.fail_attempt(tx, attempt, Status::Failed, &reason).await;
        }
        if samples.completed > 0 && self.set_aside_if_disturbed(tx, attempt, job, report).await? {
            return Ok(());
        }
        self.count_attempt(tx, attempt, json(report)?).await?;
        if samples.completed == 0 {
            return self.fail_after_empty_round(tx, run, job).await;
        }

        // The search starts at the last round, which is unfinished until the job is complete.
        let query = self.sql(
            "SELECT status, look, (
                SELECT round FROM tasks WHERE run = j.run AND job = j.number AND state <> 'done'
                ORDER BY round DESC LIMIT 1) AS unfinished_round
             FROM jobs j WHERE run = $1 AND number = $2",
        );
        let row = query.bind(run).bind(job).fetch_one(&mut **tx).await?;
        if row.maybe_number::<i64>("unfinished_round")?.is_none() {
            if row.maybe_text("look")?.is_none() {
                let result = self.derive(tx, run, job).await?;
                return self.complete_job(tx, run, job, &result).await;
            }
            self.await_look(tx, run, job).await?;
        }
        if row.word::<Status>("status")?.has_ended() {
            // The round arrived after its job had stopped waiting for the agent.
            self.refresh_result_in(tx, run, job).await?;
        }
        Ok(())
    }

    pub(super) async fn complete_job(
        &self,
        tx: &mut Tx,
        run: &str,
        job: i64,
        result: &JobResult,
    ) -> Result<()> {
        self.keep_result(tx, run, job, result).await?;
        let query = self.sql(
            "UPDATE jobs SET status = 'succeeded', reason = NULL WHERE run = $1 AND number = $2",
        );
        query.bind(run).bind(job).execute(&mut **tx).await?;
        self.review_standing(tx, result).await
    }

    /// Fails a job because no request of its latest round completed.
    async fn fail_after_empty_round(&self, tx: &mut Tx, run: &str, job: i64) -> Result<()> {
        let result = self.derive(tx, run, job).await?;
        self.keep_result(tx, run, job, &result).await?;
        self.mark_not_retryable(tx, run, job).await?;
        let cause = result.warnings.first().map_or("", |warning| &warning.message);
        let reason = format!("no request completed in round {}: {cause}", result.rounds);
        self.end_jobs(tx, run, JobScope::One(job), Status::Failed, &reason).await
    }

    async fn record_canary_failure(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        job: i64,
        mut canary: CanaryResult,
    ) -> Result<()> {
        let run = &attempt.run;
        let failure =
            canary.failure.as_ref().ok_or_else(|| Invalid::new("a rejection needs a failure"))?;
        let reason = format!("{failure} ({} had passed)", canary.passed);
        let mut result = self.derive(tx, run, job).await?;
        let passed_earlier = result.canary.as_ref().map_or(0, |earlier| earlier.passed);
        canary.passed = canary.passed.saturating_add(passed_earlier);
        result.canary = Some(canary);
        // The canary's verdict is a measurement of the round after the last counted round.
        result.measured_ms = Some(self.now(tx).await?);
        let canary_round = result.rounds + 1;
        self.count_repeats(tx, &mut result, canary_round).await?;
        self.keep_result(tx, run, job, &result).await?;
        self.mark_not_retryable(tx, run, job).await?;
        self.fail_attempt(tx, attempt, Status::Failed, &reason).await
    }

    /// Retrying a bad benchmark until it goes well would make any engine look sound.
    async fn mark_not_retryable(&self, tx: &mut Tx, run: &str, job: i64) -> Result<()> {
        let query = self.sql("UPDATE jobs SET settled = 1 WHERE run = $1 AND number = $2");
        query.bind(run).bind(job).execute(&mut **tx).await?;
        Ok(())
    }
}
