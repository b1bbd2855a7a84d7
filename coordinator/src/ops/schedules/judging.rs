//! Judges a scheduled run that has ended.
//!
//! A regular run can only make a case a suspect. A confirming run then measures the suspects again,
//! and its results are judged against the same history. Only that raises an alert.

use regatta_shared::{
    base::{digest::Digest, limits, text::counted},
    compare::{
        Options, Verdict,
        regression::{Past, Question, Regression},
    },
    queue::{jobs, repeat},
    results::{result::JobResult, status::Status},
    schedule::{alert::NewAlert, runs},
};

use super::{Scheduler, is_transient};
use crate::{
    error::Result,
    store::{EndedRun, Findings, ScheduledRun},
};

/// What the judge said of one result, over all the metrics and patterns.
#[derive(Default)]
struct Assessment {
    was_compared: bool,
    is_suspect: bool,
    regression: Option<Regression>,
}

impl Scheduler {
    /// Judges the ended runs of all schedules, or `only` of one. Returns the first error.
    pub(crate) async fn judge_ended_runs(&self, only: Option<&str>) -> Result<()> {
        let mut outcome = Ok(());
        for ended in self.coordinator.store.runs_to_judge(only).await? {
            let judged = self.judge_run(&ended).await;
            outcome = outcome.and(judged);
        }
        outcome
    }

    async fn judge_run(&self, ended: &EndedRun) -> Result<()> {
        let findings = or_not_judged(self.examine(ended).await)?;
        if self.coordinator.store.save_findings(ended, &findings).await? {
            let EndedRun { schedule, run, .. } = ended;
            tracing::info!(schedule, run, findings = findings.summary, "a scheduled run is judged");
        }
        Ok(())
    }

    async fn examine(&self, ended: &EndedRun) -> Result<Findings> {
        let store = &self.coordinator.store;
        let status = store.summary(&ended.run).await?.status;
        if status == Status::Cancelled {
            return Ok(Findings { summary: "cancelled".to_owned(), ..Findings::default() });
        }
        let results = store.results(&ended.run, 0, limits::JOBS).await?;
        let mut findings = or_not_judged(self.judge_results(ended, &results).await)?;
        if status == Status::Failed {
            findings.is_settled = false;
            findings.failure = Some(failure(ended, &results));
            findings.summary = format!("the run failed; {}", findings.summary);
        }
        Ok(findings)
    }

    async fn judge_results(&self, ended: &EndedRun, results: &[JobResult]) -> Result<Findings> {
        let options = self.coordinator.store.schedule(&ended.schedule).await?.settings.options()?;
        let mut assessed = Vec::new();
        for result in results {
            let is_wanted =
                ended.suspects.as_ref().is_none_or(|cases| cases.contains(&runs::case_key(result)));
            if is_wanted && result.status == Status::Succeeded {
                assessed.push((result, self.assess(ended, result, &options).await?));
            }
        }
        match ended.suspects {
            Some(_) => Ok(confirm(ended, &assessed)),
            None => self.suspect(ended, &assessed).await,
        }
    }

    async fn assess(
        &self,
        ended: &EndedRun,
        result: &JobResult,
        all_options: &[Options],
    ) -> Result<Assessment> {
        let stored = self.coordinator.store.past(ended, result).await?;
        let past = Past { results: &stored.results, level_start: stored.level_start };
        let mut assessment = Assessment::default();
        for options in all_options {
            for question in past.questions(result, *options) {
                let Question { reference, candidate, .. } = &question;
                let mut answer =
                    self.coordinator.judge(reference, candidate, question.options).await?;
                if let Some(options) = question.fallback(&answer) {
                    answer = self.coordinator.judge(reference, candidate, options).await?;
                }
                assessment.was_compared |= answer.verdict != Verdict::NotComparable;
                assessment.is_suspect |= question.raises_suspicion(&answer);
                assessment.regression = assessment.regression.or(question.regression(&answer));
            }
        }
        Ok(assessment)
    }

    /// The findings of a regular run.
    async fn suspect(
        &self,
        ended: &EndedRun,
        assessed: &[(&JobResult, Assessment)],
    ) -> Result<Findings> {
        let suspects: Vec<&JobResult> =
            assessed.iter().filter(|(_, one)| one.is_suspect).map(|(result, _)| *result).collect();
        let summary = summarize(assessed, suspects.len(), "suspected");
        let mut findings = Findings {
            summary,
            is_settled: suspects.is_empty(),
            ends_other_failures: true,
            ..Findings::default()
        };
        if !suspects.is_empty() {
            let cases = suspects.iter().map(|result| runs::case_key(result)).collect();
            findings.confirming = Some((self.confirming_run(ended, &suspects).await?, cases));
        }
        Ok(findings)
    }

    async fn confirming_run(
        &self,
        ended: &EndedRun,
        suspects: &[&JobResult],
    ) -> Result<ScheduledRun> {
        let store = &self.coordinator.store;
        let all_jobs = store.jobs_of(&ended.run).await?;
        let first_jobs: Vec<_> =
            suspects.iter().filter_map(|result| all_jobs.get(result.number()).cloned()).collect();
        let mut spec = runs::confirming_spec(&store.spec(&ended.run).await?, &first_jobs)?;
        let agents = self.select_agents(&spec, i64::MAX).await?;
        let first_results: Vec<JobResult> = suspects.iter().copied().cloned().collect();
        repeat::pin_builds(&mut spec, &first_jobs, &first_results, &agents)?;
        jobs::expand(&spec, &Vec::from_iter(&agents))?;
        Ok(ScheduledRun { spec, agents, note: None })
    }
}

/// Turns a lasting error into findings, because a run that stayed unjudged would stop its schedule.
fn or_not_judged(outcome: Result<Findings>) -> Result<Findings> {
    match outcome {
        Err(error) if !is_transient(&error) => {
            Ok(Findings { summary: format!("not judged: {error}"), ..Findings::default() })
        }
        outcome => outcome,
    }
}

/// The findings of a confirming run.
fn confirm(ended: &EndedRun, assessed: &[(&JobResult, Assessment)]) -> Findings {
    let mut cases = Vec::new();
    let mut regressions = Vec::new();
    for (result, assessment) in assessed {
        if let Some(regression) = &assessment.regression {
            cases.push(runs::case_key(result));
            regressions.push(regression.clone());
        }
    }
    let summary = summarize(assessed, cases.len(), "confirmed");
    let regression = (!cases.is_empty())
        .then(|| (NewAlert::regression(&ended.schedule, &ended.run, regressions), cases));
    let has_verdict =
        |one: &Assessment| one.was_compared && (one.regression.is_some() || !one.is_suspect);
    let is_settled = assessed.iter().all(|(_, one)| has_verdict(one));
    Findings { summary, is_settled, regression, ..Findings::default() }
}

/// The alert for a failed run, and a digest that is the same each time that the same cases fail.
fn failure(ended: &EndedRun, results: &[JobResult]) -> (NewAlert, Digest) {
    let mut failed: Vec<_> = results.iter().filter(|job| job.status == Status::Failed).collect();
    // A run also fails if all its jobs are skipped.
    if failed.is_empty() {
        failed.extend(results);
    }
    let case = |job: &&JobResult| {
        format!("{:?}", (&job.agent, &job.device, &job.model, &job.engine_label, &job.workload))
    };
    let cases = Digest::of(failed.iter().map(case).collect::<String>());
    (NewAlert::failed_run(&ended.schedule, &ended.run, &failed), cases)
}

/// Such as "1 regression suspected in 4 results".
fn summarize(assessed: &[(&JobResult, Assessment)], regressions: usize, state: &str) -> String {
    let compared = assessed.iter().filter(|(_, one)| one.was_compared).count();
    let disturbed = assessed.iter().filter(|(result, _)| result.disturbance().is_some()).count();
    let without_history = (assessed.len() - compared).saturating_sub(disturbed);
    let mut parts = Vec::new();
    if compared > 0 {
        let found = match regressions {
            0 => "no regression".to_owned(),
            count => counted(count, "regression"),
        };
        parts.push(format!("{found} {state} in {}", counted(compared, "result")));
    }
    if disturbed > 0 {
        parts.push(format!("{} disturbed, and not judged", counted(disturbed, "result")));
    }
    if without_history > 0 {
        parts.push(format!("{} with no history to compare", counted(without_history, "result")));
    }
    let lossy = assessed.iter().filter(|(result, _)| result.requests.failed > Some(0)).count();
    if lossy > 0 {
        parts.push(format!("{} with failed requests", counted(lossy, "result")));
    }
    if parts.is_empty() { "no result to judge".to_owned() } else { parts.join("; ") }
}
