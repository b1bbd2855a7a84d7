//! Drives stored studies by carrying out the steps that they ask for. It knows no kind of study.
//!
//! Any coordinator may advance any study. It decides a step without holding a lock, because judging
//! reads samples, and the store then accepts the step only if nothing has changed meanwhile.

use std::collections::BTreeMap;

use regatta_shared::{
    base::stats::Distribution,
    fleet::selector,
    results::{
        metrics::{Metric, request},
        result::JobResult,
    },
    spec::workload::Workload,
    study::{
        self, Abort, Evidence, JobPair, NewRun, PairVerdict, RoundWaits, Step, Study, StudySummary,
    },
};
use serde::de::DeserializeOwned;

use super::Coordinator;
use crate::{
    error::{Error, Result, invalid},
    store::{DueStudy, Effects, ReadyRun},
};

impl Coordinator {
    /// Stores a new study and queues its first runs. The study learns their ids.
    pub(crate) async fn start_study(
        &self,
        kind: &str,
        study: &mut dyn Study,
        runs: Vec<NewRun>,
    ) -> Result<()> {
        let runs = self.prepare_runs(runs).await?;
        self.store.start_study(kind, study, &runs).await
    }

    /// The study of this kind that `name` means: any of its runs, or `latest`.
    pub(crate) async fn find_study<S: DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
    ) -> Result<Option<S>> {
        match self.study_id(Some(kind), name).await? {
            Some(id) => self.store.study(&id).await,
            None => Ok(None),
        }
    }

    /// The study of any kind that `name` means.
    pub(crate) async fn study_summary(&self, name: &str) -> Result<StudySummary> {
        let missing =
            || Error::NotFound("there is no such study; `regatta studies` lists them".into());
        let id = self.study_id(None, name).await?.ok_or_else(missing)?;
        self.store.study_summaries(Some(&id)).await?.pop().ok_or_else(missing)
    }

    async fn study_id(&self, kind: Option<&str>, name: &str) -> Result<Option<String>> {
        if name.trim().eq_ignore_ascii_case("latest") {
            return self.store.study_id(kind, None).await;
        }
        self.store.study_id(kind, Some(&self.store.find_run(name).await?)).await
    }

    /// Cancels a study's current runs, and ends it with the results that it has.
    pub(crate) async fn stop_study(&self, id: &str) -> Result<()> {
        for run in self.store.request_abort(id, &Abort::Cancelled).await? {
            self.store.cancel(&run).await?;
        }
        self.advance_study(id).await
    }

    /// Takes each study whose runs have ended one step further. An error in one study does not
    /// hold up the others, and the first error is returned.
    pub(crate) async fn advance_studies(&self) -> Result<()> {
        let mut outcome = Ok(());
        for id in self.store.due_studies().await? {
            let advanced = self.advance_study(&id).await;
            outcome = outcome.and(advanced);
        }
        outcome
    }

    async fn advance_study(&self, id: &str) -> Result<()> {
        let Some(due) = self.store.due_study(id).await? else { return Ok(()) };
        // A kind from a later release is left to a coordinator of that release.
        let Some(mut study) = study::restore(&due.kind, &due.state)? else { return Ok(()) };
        match self.take_step(&due, &mut *study).await {
            // Trying again would fail in the same way, so the study ends and says why.
            Err(error @ (Error::Invalid(_) | Error::NotFound(_) | Error::Full(_))) => {
                study.abort(&Abort::Failed(error.to_string()));
                self.store.save_step(&due, &mut *study, &Effects::default()).await
            }
            outcome => outcome,
        }
    }

    async fn take_step(&self, due: &DueStudy, study: &mut dyn Study) -> Result<()> {
        let evidence = &self.with_rounds(&due.evidence, &study.waits_needed()).await?;
        let mut step = study.next(evidence, &[])?;
        if let Step::Compare(pairs) = &step {
            let verdicts = self.judge_jobs(evidence, pairs).await?;
            step = study.next(evidence, &verdicts)?;
        }
        let mut effects = Effects::default();
        match (step, &evidence.abort) {
            (Step::Run(runs), None) => effects.runs = self.prepare_runs(runs).await?,
            (Step::Run(_), Some(why)) => study.abort(why),
            (Step::Done(baseline), _) => effects.baseline = baseline,
            (Step::Compare(_), _) => {
                return Err(invalid("the study asked for verdicts twice in one step"));
            }
        }
        self.store.save_step(due, study, &effects).await
    }

    /// Adds each round's distribution of these waits to the evidence.
    async fn with_rounds(&self, evidence: &Evidence, waits: &[Metric]) -> Result<Evidence> {
        let mut evidence = evidence.clone();
        if !waits.is_empty() {
            for job in &evidence.jobs {
                let rounds = self.rounds_of(&job.result, waits).await?;
                evidence.rounds.insert(job.result.job.clone(), rounds);
            }
        }
        Ok(evidence)
    }

    async fn rounds_of(&self, result: &JobResult, waits: &[Metric]) -> Result<Vec<RoundWaits>> {
        let Some(workload) = &result.workload_spec else { return Ok(Vec::new()) };
        let mut rounds = Vec::new();
        for attempt in self.store.attempts(&result.run, Some(&result.job)).await? {
            if attempt.counted_round.is_some() {
                rounds.push(self.round_waits(&attempt.id, workload, waits).await?);
            }
        }
        Ok(rounds)
    }

    async fn round_waits(
        &self,
        attempt: &str,
        workload: &Workload,
        waits: &[Metric],
    ) -> Result<RoundWaits> {
        let mut values = BTreeMap::from_iter(waits.iter().map(|metric| (*metric, Vec::new())));
        let mut incomplete = 0;
        let mut next_request = Some(0);
        while let Some(from) = next_request {
            let (page, next) = self.store.samples(attempt, from).await?;
            next_request = next;
            for sample in &page {
                incomplete += u32::from(sample.error_kind.is_some());
                for (metric, values) in &mut values {
                    values.extend(request::value(*metric, sample, workload));
                }
            }
        }
        let waits = values.into_iter().map(|(metric, values)| (metric, Distribution::of(values)));
        Ok(RoundWaits { waits: waits.collect(), incomplete })
    }

    async fn judge_jobs(&self, evidence: &Evidence, pairs: &[JobPair]) -> Result<Vec<PairVerdict>> {
        let mut verdicts = Vec::new();
        for pair in pairs {
            let baseline = &evidence.jobs[pair.baseline].result;
            let candidate = &evidence.jobs[pair.candidate].result;
            verdicts.push(PairVerdict {
                comparison: self.judge(baseline, candidate, pair.options).await?,
                lost_requests: self.store.lost_requests(baseline, candidate).await?,
            });
        }
        Ok(verdicts)
    }

    /// Does the look-ups and writes the artifacts that runs need before they can be queued.
    async fn prepare_runs(&self, runs: Vec<NewRun>) -> Result<Vec<ReadyRun>> {
        let mut ready = Vec::new();
        for NewRun { mut spec, trim_prompts } in runs {
            // The study decides what to measure next, so its runs have a fixed number of rounds.
            spec.auto_rounds = None;
            let keep_artifacts = spec.prompt_artifacts().collect();
            if trim_prompts {
                self.trim_prompts(&mut spec).await?;
            }
            // Not `agents_for`: a local command may share its database with a fleet's coordinator,
            // and must then advance the fleet's studies on the fleet's agents.
            let fleet = self.candidate_agents(&spec).await?;
            let agents = selector::select(&spec.agents, &fleet)?.into_iter().cloned().collect();
            ready.push(ReadyRun { spec, agents, keep_artifacts });
        }
        Ok(ready)
    }
}
