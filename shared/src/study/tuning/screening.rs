//! Reads the screening run, and picks the finalist for the deep test.

use std::collections::BTreeMap;

use super::{
    Decision, Outcome, Tuning,
    trial::{describe_change, is_same_engine, lost_work},
};
use crate::{
    base::{
        limits,
        stats::LogMean,
        text::{self, Invalid},
    },
    compare::{Verdict, ranking},
    results::result::JobResult,
    spec::{canary::Depth, run::RunSpec},
    study::{Abort, Evidence, JobPair, Measurement, NewRun, PairVerdict, Step, Study as _},
};

/// The jobs of a screening run by their roles. Each number is a position in `jobs`.
struct Field<'a> {
    jobs: &'a [Measurement],
    /// Every job, in the order of the plan's engines.
    in_plan_order: Vec<usize>,
    /// The stored baseline, or else the first job in the plan that works.
    base: &'a Measurement,
    /// The job that ran the base's engine. A stored baseline need not be in the plan.
    base_job: Option<usize>,
    /// The other jobs that work.
    candidates: Vec<usize>,
}

impl Tuning {
    pub(super) fn after_screening(
        &mut self,
        evidence: &Evidence,
        verdicts: &[PairVerdict],
    ) -> Result<Step, Invalid> {
        let field = self.field(evidence)?;
        let pairs = self.pairs(&field)?;
        if verdicts.len() != pairs.len() {
            return Ok(Step::Compare(pairs));
        }
        let judged = pairs.iter().map(|pair| pair.candidate).zip(verdicts).collect();
        let finalist = self.finalist(&field, &judged);
        self.add_screening_trials(&field, &judged, finalist);

        let working = field.jobs.iter().filter(|job| self.works(job)).count();
        if evidence.was_cancelled() {
            self.abort(&Abort::Cancelled);
        } else if working == 0 && field.jobs.iter().any(|job| job.result.is_comparable()) {
            let summary = format!(
                "no job measured {}; see the run's warnings, or choose another --metric",
                self.metric
            );
            self.end(Outcome::Failed, summary);
        } else if working == 0 {
            self.end(Outcome::Failed, "nothing loaded and passed the canary");
        } else if self.tier == Depth::Viability {
            let total = field.jobs.len();
            self.end(Outcome::Checked, format!("{working} of {total} load and pass the canary"));
        } else if let Some(finalist) = finalist {
            let finalist = &field.jobs[finalist];
            let change = describe_change(finalist, field.base);
            self.tier = Depth::Deep;
            self.summary = format!("testing {change} against the base");
            let spec = self.deep_spec(&evidence.first_spec, field.base, finalist);
            return Ok(Step::Run(vec![NewRun { spec, trim_prompts: false }]));
        } else {
            self.end(Outcome::Kept, "no candidate came near enough to the base for a deep test");
            self.command = field.base.result.command();
        }
        Ok(Step::Done(None))
    }

    fn field<'a>(&self, evidence: &'a Evidence) -> Result<Field<'a>, Invalid> {
        let jobs = &evidence.jobs[..];
        let engines = &evidence.first_spec.engines;
        let mut in_plan_order: Vec<_> = (0..jobs.len()).collect();
        in_plan_order.sort_by_key(|&job| {
            engines.iter().position(|engine| engine.label == jobs[job].engine.label)
        });
        let mut working = in_plan_order.clone();
        working.retain(|&job| self.works(&jobs[job]));

        let first = working.first().or(in_plan_order.first());
        let first = *first.ok_or_else(|| Invalid::new("the screening run has no job"))?;
        let base = match &evidence.baseline {
            Some(stored) if self.tier != Depth::Viability => stored,
            _ => &jobs[first],
        };
        let (base_jobs, candidates): (Vec<_>, Vec<_>) =
            working.into_iter().partition(|&job| is_same_engine(&jobs[job].engine, &base.engine));
        Ok(Field { jobs, in_plan_order, base, base_job: base_jobs.first().copied(), candidates })
    }

    /// Each candidate against the base, if the base took part and speeds were measured.
    fn pairs(&self, field: &Field) -> Result<Vec<JobPair>, Invalid> {
        let options = self.options(field.base)?;
        Ok(match field.base_job {
            Some(baseline) if self.tier != Depth::Viability => {
                let against_base = |&candidate| JobPair { baseline, candidate, options };
                field.candidates.iter().map(against_base).collect()
            }
            _ => Vec::new(),
        })
    }

    /// The fastest candidate that has not been ruled out.
    fn finalist(&self, field: &Field, verdicts: &BTreeMap<usize, &PairVerdict>) -> Option<usize> {
        if self.tier != Depth::Smoke {
            return None;
        }
        let mut remaining = field.candidates.clone();
        remaining.retain(|&job| match verdicts.get(&job) {
            Some(verdict) => {
                !matches!(verdict.comparison.verdict, Verdict::Slower | Verdict::NotComparable)
                    && field.lost_work(job, verdict).is_none()
            }
            None => true,
        });
        if verdicts.is_empty() {
            let own_figure = |&job: &usize| self.log_mean(&field.jobs[job].result);
            ranking::sort_best_first(&mut remaining, self.metric, own_figure);
        } else {
            // Unlike a job's own figure, its gain covers only requests that the base completed too.
            let gain = |job: &usize| verdicts[job].comparison.speedup().unwrap_or(0.0);
            remaining.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        }
        remaining.first().copied()
    }

    fn add_screening_trials(
        &mut self,
        field: &Field,
        verdicts: &BTreeMap<usize, &PairVerdict>,
        finalist: Option<usize>,
    ) {
        for &position in &field.in_plan_order {
            let job = &field.jobs[position];
            let decision = if !self.works(job) {
                Decision::Failed
            } else if self.tier == Depth::Viability {
                Decision::Viable
            } else if is_same_engine(&job.engine, &field.base.engine) {
                Decision::Base
            } else if finalist == Some(position) {
                Decision::Finalist
            } else {
                Decision::ScreenedOut
            };
            let verdict = verdicts.get(&position);
            let reason = verdict.and_then(|verdict| match verdict.comparison.verdict {
                Verdict::NotComparable => verdict.comparison.reason.clone(),
                _ => field.lost_work(position, verdict),
            });
            let comparison = verdict.map(|verdict| &verdict.comparison);
            self.add_trial(job, field.base, comparison, decision, reason);
        }
    }

    /// The deep test alternates the base and the finalist (A B B A) on one device. Each round must
    /// pass the full canary first.
    fn deep_spec(
        &self,
        screening: &RunSpec,
        base: &Measurement,
        finalist: &Measurement,
    ) -> RunSpec {
        let mut spec = RunSpec {
            name: text::shorten(&format!("{} (deep)", self.name), limits::NAME_CHARS),
            rounds: self.rounds,
            engines: vec![base.engine.clone(), finalist.engine.clone()],
            devices: finalist.result.device.text().into_iter().collect(),
            side_by_side: false,
            spread: false,
            ..screening.clone()
        };
        if let Some(canary) = &mut spec.canary {
            canary.repeats = canary.repeats.max(Depth::Deep.repeats());
        }
        spec
    }

    /// A viability check compares no speeds, so it needs no figure.
    fn works(&self, job: &Measurement) -> bool {
        let has_figure = job.result.headline(self.metric).is_some();
        job.result.is_comparable() && (has_figure || self.tier == Depth::Viability)
    }

    /// The mean over rounds of the logarithm of the tuning's metric.
    fn log_mean(&self, result: &JobResult) -> Option<f64> {
        let rounds = result.by_round.iter();
        let values: Vec<_> =
            rounds.filter_map(|round| round.values.get(&self.metric)).copied().collect();
        Some(LogMean::of(&values)?.mean)
    }
}

impl Field<'_> {
    fn lost_work(&self, candidate: usize, verdict: &PairVerdict) -> Option<String> {
        lost_work(&self.jobs[self.base_job?].result, &self.jobs[candidate].result, verdict)
    }
}
