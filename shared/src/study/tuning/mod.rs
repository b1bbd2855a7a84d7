//! Tuning: finds the best of a plan's engines on one machine.
//!
//! One run screens all the candidates cheaply. A second run, the deep test, compares the best
//! candidate with the base on fresh rounds. The best of many candidates is partly the luckiest, so
//! screening alone never promotes one.

mod deep;
mod screening;
mod start;
#[cfg(test)]
mod tests;
mod trial;

use serde::{Deserialize, Serialize};

pub use self::trial::{Decision, Trial};
use super::{Abort, Evidence, Measurement, PairVerdict, Step, Study};
use crate::{base::text::Invalid, compare::Options, results::metrics::Metric, spec::canary::Depth};

/// `tuning_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub run: String,
    pub deep_run: Option<String>,
    pub name: String,
    pub created_ms: i64,
    pub agent: String,
    pub model: String,
    pub workload: String,
    pub metric: Metric,
    pub min_gain: f64,
    pub rounds: u32,
    pub tier: Depth,
    pub outcome: Outcome,
    pub summary: String,
    pub trials: Vec<Trial>,
    pub command: Option<String>,
}

keyword! {
    pub enum Outcome {
        Running = "running",
        Promoted = "promoted",
        Kept = "kept",
        Checked = "checked",
        Failed = "failed",
        Cancelled = "cancelled",
        ..
    }
}

impl Study for Tuning {
    fn next(&mut self, evidence: &Evidence, verdicts: &[PairVerdict]) -> Result<Step, Invalid> {
        match self.deep_run {
            None => self.after_screening(evidence, verdicts),
            Some(_) => self.after_deep_test(evidence, verdicts.first()),
        }
    }

    fn record_runs(&mut self, runs: &[String], now_ms: i64) {
        let run = runs.first().cloned();
        if self.run.is_empty() {
            self.run = run.unwrap_or_default();
            self.created_ms = now_ms;
        } else {
            self.deep_run = run;
        }
    }

    fn abort(&mut self, why: &Abort) {
        match why {
            Abort::Cancelled => self.end(Outcome::Cancelled, "the tuning was cancelled"),
            Abort::Failed(reason) => self.end(Outcome::Failed, reason),
        }
    }

    fn outcome(&self) -> &str {
        self.outcome.as_str()
    }

    fn summary(&self) -> String {
        self.summary.clone()
    }
}

impl Tuning {
    pub const KIND: &str = "tuning";

    fn options(&self, base: &Measurement) -> Result<Options, Invalid> {
        Options::new(None, Some(self.min_gain))?.or_metric(self.metric, &base.result)
    }

    fn end(&mut self, outcome: Outcome, summary: impl Into<String>) {
        self.outcome = outcome;
        self.summary = summary.into();
    }
}
