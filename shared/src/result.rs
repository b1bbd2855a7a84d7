//! A job's result: its figures, and all that identifies how they came about.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    canary::CanaryResult,
    digest::Digest,
    engine::{EngineFacts, Variables},
    gguf::Shape,
    hardware::Hardware,
    jobs::Job,
    metrics::{Figure, Metric, Source, Tally},
    model::Recipe,
    peaks::Peak,
    run::{RunSpec, Status},
    sample::{ErrorKind, Grade},
    settings::Settings,
    stats::Interval,
    task::Reply,
    warning::Warning,
    workload::Workload,
};

/// This is the JSON that commands print. `result.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobResult {
    pub job: String,
    pub agent: String,
    pub model: String,
    pub engine: String,
    pub engine_label: String,
    pub workload: String,
    pub workload_digest: Digest,
    pub input_digest: Option<Digest>,
    pub model_sha256: Option<String>,
    pub settings: Settings,
    pub rounds: u32,
    pub status: Status,
    pub reason: Option<String>,
    pub requests: RequestCounts,
    pub tokens: TokenCounts,
    pub metrics: BTreeMap<Metric, Figure>,
    pub intervals: BTreeMap<Metric, Interval>,
    pub sources: BTreeMap<Metric, Source>,
    pub warnings: Vec<Warning>,
    pub metrics_version: u32,
    pub by_round: Vec<RoundFigures>,
    pub engine_facts: Option<EngineFacts>,
    pub model_origin: Option<String>,
    pub model_recipe: Option<Recipe>,
    pub workload_spec: Workload,
    pub hardware: Hardware,
    pub replies: Vec<Reply>,
    pub env: Variables,
    pub grades: Option<Grades>,
    pub canary: Option<CanaryResult>,
    pub device: Option<String>,
    pub neighbours: Vec<String>,
    pub model_shape: Option<Shape>,
    pub peak: Option<Peak>,
    pub lost_attempts: u32,
}

/// How the questions of an `accuracy` workload were answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grades {
    pub counts: BTreeMap<Grade, u64>,
    /// A character a question: `1` if correct, `0` if not, and `-` if it got no reply.
    pub marks: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestCounts {
    pub completed: u64,
    pub failed: u64,
    pub errors: BTreeMap<ErrorKind, u64>,
    pub cut_off: u64,
    pub unsent: u64,
}

/// Of completed requests. A count is unknown if any of them lacks it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenCounts {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cached: Option<u64>,
}

/// One round's value of each metric; for a distribution, its median.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoundFigures {
    pub round: u32,
    pub values: BTreeMap<Metric, f64>,
}

impl JobResult {
    /// The result of a job that has measured nothing yet.
    pub fn new(id: String, spec: &RunSpec, job: &Job, hardware: Hardware) -> Self {
        let (model, engine) = (&spec.models[job.model], &job.engine);
        let workload = &spec.workloads[job.workload];
        let mut result = Self {
            job: id,
            agent: job.agent.clone(),
            model: model.name.clone(),
            engine: engine.kind.clone(),
            engine_label: engine.label.clone(),
            workload: workload.name.clone(),
            workload_digest: workload.digest(),
            input_digest: None,
            model_sha256: None,
            settings: engine.settings.clone(),
            rounds: 0,
            status: if job.skipped.is_some() { Status::Skipped } else { Status::Queued },
            reason: job.skipped.clone(),
            requests: RequestCounts::default(),
            tokens: TokenCounts::default(),
            metrics: BTreeMap::new(),
            intervals: BTreeMap::new(),
            sources: BTreeMap::new(),
            warnings: Vec::new(),
            metrics_version: 0,
            by_round: Vec::new(),
            engine_facts: None,
            model_origin: job.source.map(|source| model.sources[source].origin.clone()),
            model_recipe: None,
            workload_spec: workload.clone(),
            hardware,
            replies: Vec::new(),
            env: engine.env.clone(),
            grades: None,
            canary: None,
            device: job.device.clone(),
            neighbours: Vec::new(),
            model_shape: None,
            peak: None,
            lost_attempts: 0,
        };
        // Every metric is there from the start, as unknown, so that the JSON has one shape.
        Tally::new(workload.clone()).finish(&mut result);
        result
    }

    /// A metric's value, or its median.
    pub fn headline(&self, metric: Metric) -> Option<f64> {
        self.metrics.get(&metric)?.headline()
    }
}
