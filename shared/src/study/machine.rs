//! The interface between a study and the coordinator that drives it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    base::{stats::Distribution, text::Invalid},
    compare::{Comparison, Options},
    results::{metrics::Metric, result::JobResult, status::Status},
    spec::{engine::Engine, run::RunSpec},
};

pub trait Study: StudyState + Send + Sync {
    /// Decides what follows the latest step, all of whose runs have ended.
    ///
    /// `verdicts` is empty at first. If the study returns [`Step::Compare`], it is called again
    /// with the same evidence and with the verdicts that it asked for, in order.
    fn next(&mut self, evidence: &Evidence, verdicts: &[PairVerdict]) -> Result<Step, Invalid>;

    /// Records the ids of the runs that a step has queued, in the order that they were asked for.
    /// The id of a study's first run is also the id of the study.
    fn record_runs(&mut self, runs: &[String], now_ms: i64);

    /// Ends the study early.
    fn abort(&mut self, why: &Abort);

    /// "running" until the study ends, and then the study's own word for how it ended.
    fn outcome(&self) -> &str;

    /// What the study is doing or has found, in a sentence with no full stop.
    fn summary(&self) -> String;

    /// The waits that the study needs in [`Evidence::rounds`]. They are read from the samples.
    fn waits_needed(&self) -> Vec<Metric> {
        Vec::new()
    }
}

/// How a study is stored. Every study that can be serialised has this.
pub trait StudyState {
    fn to_json(&self) -> serde_json::Result<String>;
}

/// What a study asks the coordinator to do.
#[derive(Debug)]
pub enum Step {
    /// Queue these runs, and wait until all of them have ended.
    Run(Vec<NewRun>),
    Compare(Vec<JobPair>),
    /// The study has ended, and may have found a new baseline.
    Done(Option<NewBaseline>),
}

#[derive(Debug)]
pub struct NewRun {
    pub spec: RunSpec,
    /// The spec's prompt artifacts may list more prompts than its workloads send. Each workload
    /// must be given an artifact with only the prompts that it sends, so that its digest equals
    /// the digest of the same workload in a plan.
    pub trim_prompts: bool,
}

/// Two jobs of the latest step, as positions in [`Evidence::jobs`].
#[derive(Clone, Copy, Debug)]
pub struct JobPair {
    pub baseline: usize,
    pub candidate: usize,
    pub options: Options,
}

#[derive(Debug, PartialEq)]
pub struct NewBaseline {
    /// A position in [`Evidence::jobs`].
    pub job: usize,
    pub metric: Metric,
}

/// What the coordinator knows when a step's runs have ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    /// The spec of the study's first run.
    pub first_spec: RunSpec,
    /// The jobs of the latest step, run by run.
    pub jobs: Vec<Measurement>,
    /// Of the baselines in force for the jobs, the one that was set last.
    pub baseline: Option<Measurement>,
    /// Present if the study has been told to stop. The study may still record these results, but
    /// the coordinator aborts it if it asks for more runs.
    pub abort: Option<Abort>,
    /// The rounds of each job, by the job's id. Empty unless the study needs any waits.
    pub rounds: BTreeMap<String, Vec<RoundWaits>>,
}

impl Evidence {
    /// Cancelling one of a study's runs cancels the study.
    pub(super) fn was_cancelled(&self) -> bool {
        self.jobs.iter().any(|job| job.result.status == Status::Cancelled)
    }
}

/// How long the requests of one round waited. A result has only each round's median.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoundWaits {
    pub waits: BTreeMap<Metric, Distribution>,
    /// How many requests failed or were cut off.
    pub incomplete: u32,
}

/// A job's result, with its engine as the agent ran it.
#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    pub engine: Engine,
    pub result: JobResult,
}

/// The coordinator's answer for one [`JobPair`].
#[derive(Clone, Debug)]
pub struct PairVerdict {
    pub comparison: Comparison,
    /// How many requests failed or were cut off on the candidate, and so completed in fewer rounds
    /// than on the baseline. The comparison leaves such requests out.
    pub lost_requests: u32,
}

/// Why a study ends before it has reached its answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Abort {
    Cancelled,
    Failed(String),
}

impl<S: Serialize> StudyState for S {
    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }
}

pub(super) fn restore_as<S>(json: &str) -> serde_json::Result<Box<dyn Study>>
where
    S: Study + DeserializeOwned + 'static,
{
    Ok(Box::new(serde_json::from_str::<S>(json)?))
}
