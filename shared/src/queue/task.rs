//! The tasks that a coordinator assigns to an agent, and the outcomes that the agent reports.

use serde::{Deserialize, Serialize};

use super::share::Share;
use crate::{
    base::{digest::Digest, warning::Warning},
    fleet::devices::Devices,
    results::report::RoundReport,
    spec::{
        canary::{Canary, CanaryResult},
        engine::Engine,
        model::{ModelFile, ModelSource, Weights},
        run::Guard,
        workload::Workload,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub attempt: String,
    pub task: Task,
    /// Rounds on the agent's other devices, to be run at the same time.
    pub beside: Vec<Assignment>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Preparation(Box<Preparation>),
    Round(Box<Round>),
}

/// Fetches or converts a model and renders its inputs. One agent does this for the whole run.
#[derive(Clone, Debug, PartialEq)]
pub struct Preparation {
    pub source: ModelSource,
    pub quantize: Option<String>,
    pub converted: Option<Weights>,
    pub workloads: Vec<Workload>,
    pub engines: Vec<Engine>,
    pub canary: Option<Canary>,
}

/// One measurement on a freshly started engine.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub model: String,
    pub engine: Engine,
    pub workload: Workload,
    pub weights: Option<Weights>,
    pub input: Option<Input>,
    pub marker_seed: u64,
    pub run: String,
    pub device: Devices,
    pub guard: Guard,
    pub canary: Option<Canary>,
    pub canary_input: Option<Input>,
    pub warnings: Vec<Warning>,
    /// Absent unless other agents send a part of the requests.
    pub share: Option<Share>,
}

impl Round {
    /// The workload with only as many streams as this agent may open.
    pub fn own_load(&self) -> Workload {
        let Self { workload, share, .. } = self;
        let concurrency =
            share.map_or(workload.concurrency, |share| share.streams(workload).max(1));
        Workload { concurrency, ..workload.clone() }
    }

    /// Whether this agent does what only one of a round's agents should.
    pub fn is_on_first_agent(&self) -> bool {
        self.share.is_none_or(|share| share.position == 0)
    }
}

/// A workload rendered with one model's template and tokenizer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub digest: Digest,
    /// The context that one slot needs for this input, capped at the model's limit.
    pub slot_tokens: u32,
    /// How many measured prompts have 0 to 255 tokens, 256 to 511, and so on.
    pub lengths: Vec<u32>,
    pub ignores_thinking: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Prepared(Prepared),
    Measured(Box<RoundReport>),
    Failed(String),
    Skipped(String),
    /// The canary failed, so nothing was measured.
    Rejected(CanaryResult),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    pub weights: Weights,
    /// One input for each workload, in order. Empty if the engines apply the template themselves.
    pub inputs: Vec<Input>,
    pub canary_input: Option<Input>,
}

impl Prepared {
    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        let files = self.weights.files.iter().filter_map(ModelFile::artifact);
        files.chain(self.inputs.iter().chain(&self.canary_input).map(|input| input.digest))
    }
}
