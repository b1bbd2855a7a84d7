//! A job's result: its figures, and everything that identifies what was measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        digest::Digest,
        limits,
        stats::Interval,
        text,
        warning::{Code, Warning},
    },
    fleet::{devices::Devices, hardware::Hardware, peaks::Peak},
    results::{
        imported::Imported,
        metrics::{Figure, Metric, Source},
        report::Reply,
        sample::ErrorKind,
        share::ShareReport,
        status::Status,
        stopping::Stopping,
        turn::TurnFigures,
    },
    spec::{
        canary::CanaryResult,
        engine::{EngineFacts, Variables, arguments},
        gguf::Shape,
        grade::Grade,
        model::Recipe,
        settings::{self, Settings},
        workload::{Kind, KindInfo, Workload},
    },
};

/// Commands print this struct as their JSON. `result.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    pub workload_spec: Option<Workload>,
    pub hardware: Option<Hardware>,
    pub replies: Vec<Reply>,
    pub env: Variables,
    #[serde(default)]
    pub args: Vec<String>,
    pub grades: Option<Grades>,
    pub canary: Option<CanaryResult>,
    pub device: Devices,
    pub neighbours: Vec<String>,
    pub model_shape: Option<Shape>,
    pub peak: Option<Peak>,
    #[serde(default)]
    pub gpus: Vec<String>,
    pub lost_attempts: u32,
    pub run: String,
    pub measured_ms: Option<i64>,
    pub quantization: Option<String>,
    pub void: Option<String>,
    pub imported: Option<Imported>,
    #[serde(default)]
    pub remeasured_rounds: u32,
    pub stopping: Option<Stopping>,
    #[serde(default)]
    pub turns: Vec<TurnFigures>,
    pub price_per_hour: Option<f64>,
    pub cost_per_million_tokens: Option<f64>,
    #[serde(default)]
    pub partners: Vec<String>,
    #[serde(default)]
    pub shares: Vec<ShareReport>,
    pub clock_uncertainty_ms: Option<f64>,
}

/// How the questions of an `accuracy` workload were answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grades {
    pub counts: BTreeMap<Grade, u64>,
    /// One character for each question: `1` if correct, `0` if wrong, `-` if it got no reply.
    pub marks: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestCounts {
    pub completed: Option<u64>,
    pub failed: Option<u64>,
    pub errors: BTreeMap<ErrorKind, u64>,
    pub cut_off: u64,
    pub unsent: u64,
    /// Only sessions can be abandoned, so JSON leaves out a count of 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub abandoned: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Token totals over the completed requests. A total is unknown if any request lacks that count.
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

/// The record that a result was published to a site.
/// `exchange_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Receipt {
    pub job: String,
    pub site: String,
    pub sent_ms: i64,
    pub payload: String,
    pub answer: Option<String>,
}

/// Jobs are numbered from 0 in the store, and from 1 for people.
pub fn job_id(run: &str, number: usize) -> String {
    format!("{run}-{}", number + 1)
}

impl JobResult {
    /// Returns the job's number in the store. This is the inverse of [`job_id`].
    pub fn number(&self) -> usize {
        let shown = self.job.rsplit('-').next().and_then(|number| number.parse::<usize>().ok());
        shown.unwrap_or(1).saturating_sub(1)
    }

    /// The job's own agent, and then any that shared its load.
    pub fn agents(&self) -> Vec<&str> {
        std::iter::once(&self.agent).chain(&self.partners).map(String::as_str).collect()
    }

    /// Returns a metric's value, or its median. For an import, returns the statistic that the
    /// other tool reports as its main figure.
    pub fn headline(&self, metric: Metric) -> Option<f64> {
        match self.imported {
            Some(_) => self.by_round.first()?.values.get(&metric).copied(),
            None => self.metrics.get(&metric)?.headline(),
        }
    }

    pub(crate) fn headlines(&self) -> BTreeMap<Metric, f64> {
        // The result's own keys add the metrics that only a later release knows.
        let metrics = Metric::ALL.iter().chain(self.metrics.keys());
        metrics.filter_map(|metric| Some((*metric, self.headline(*metric)?))).collect()
    }

    /// Whether the result may be compared and ranked.
    pub fn is_comparable(&self) -> bool {
        self.status == Status::Succeeded && self.void.is_none()
    }

    /// Returns the first warning that rules out a verdict.
    pub fn disturbance(&self) -> Option<&Warning> {
        let mut disturbances = self.warnings.iter().filter(|warning| warning.code.disturbs());
        disturbances
            .find(|warning| warning.code != Code::HiddenReasoning || !self.counts_hidden_tokens())
    }

    /// Whether the engine generated reasoning that it did not stream, so that TTFT includes it.
    pub fn hides_reasoning(&self) -> bool {
        self.warnings.iter().any(|warning| warning.code == Code::HiddenReasoning)
    }

    /// Whether a running server said of every reply how many tokens it hid. Only then does every
    /// reply have a decode speed. LiteRT-LM, which Regatta starts, hides tokens without saying so.
    fn counts_hidden_tokens(&self) -> bool {
        let Some(Figure::Distribution(decode)) = self.metrics.get(&Metric::Decode) else {
            return false;
        };
        self.is_of_running_server() && decode.count == self.requests.completed
    }

    /// How many times the rounds could have stopped. A fixed number of rounds has one look.
    pub fn looks(&self) -> u32 {
        self.stopping.map_or(1, |stopping| stopping.looks.clamp(1, *limits::ROUNDS.end()))
    }

    /// Whether the engine is a server that Regatta did not start, and so gave no model file.
    pub fn is_of_running_server(&self) -> bool {
        self.model_origin.is_none() && self.imported.is_none()
    }

    pub fn kind(&self) -> Option<Kind> {
        self.workload_spec.as_ref().map(Workload::kind)
    }

    /// Absent for an imported result, and for a kind of workload from a later release.
    pub fn workload_info(&self) -> Option<KindInfo> {
        self.workload_spec.as_ref().map(Workload::info)
    }

    /// Returns the limit on requests in flight.
    pub fn streams(&self) -> Option<u32> {
        self.workload_spec
            .as_ref()
            .map(Workload::streams)
            .or(self.imported.as_ref().and_then(|imported| imported.concurrency))
    }

    /// Returns the metric that best sums up the result.
    pub fn default_metric(&self) -> Metric {
        use Metric::*;
        if let Some(workload) = &self.workload_spec {
            return Metric::default_for(workload);
        }
        // Another tool may have measured only a few metrics, so take the first that has a value.
        let preferred = if self.streams() == Some(1) { Decode } else { OutputThroughput };
        let fallbacks =
            [Decode, OutputThroughput, Prefill, Wall, RequestThroughput, Ttft, Tpot, Latency];
        let mut candidates = [preferred].into_iter().chain(fallbacks);
        candidates.find(|metric| self.headline(*metric).is_some()).unwrap_or(preferred)
    }

    pub fn version(&self) -> Option<&str> {
        let facts = self.engine_facts.as_ref()?;
        facts.version.as_deref().or(facts.commit.as_deref())
    }

    /// Describes the machine in one line.
    pub fn machine(&self) -> Option<String> {
        self.hardware
            .as_ref()
            .map(Hardware::describe)
            .or_else(|| self.imported.as_ref()?.hardware.clone())
    }

    /// Describes the workload in one line.
    pub fn shape(&self) -> String {
        match (&self.workload_spec, &self.imported) {
            (Some(workload), _) => workload.describe(),
            (None, Some(imported)) => format!("imported from {}", imported.tool),
            (None, None) => "a workload that this release of Regatta cannot read".to_owned(),
        }
    }

    /// Returns the engine's settings, environment variables and `args`, each as `KEY=VALUE`.
    pub fn settings_and_variables(&self) -> Vec<String> {
        let imported =
            self.imported.iter().flat_map(|imported| settings::pairs(&imported.settings));
        let args =
            (!self.args.is_empty()).then(|| format!("args={}", arguments::describe(&self.args)));
        let own = settings::pairs(&self.settings).chain(settings::pairs(&self.env)).chain(args);
        own.chain(imported).collect()
    }

    /// Returns the shell command that starts the engine as it ran, with the plan's variables.
    pub fn command(&self) -> Option<String> {
        let command = self.engine_facts.as_ref()?.command.as_ref()?;
        let variables =
            self.env.iter().map(|(name, value)| format!("{name}={} ", text::shell_word(value)));
        Some(variables.collect::<String>() + command)
    }

    /// Returns the cost of a million output tokens, if the machine always runs at this throughput.
    pub fn cost(&self, price_per_hour: f64) -> Option<f64> {
        cost_per_million_tokens(price_per_hour, self.headline(Metric::OutputThroughput)?)
    }
}

/// Absent for a throughput of zero.
pub fn cost_per_million_tokens(price_per_hour: f64, throughput_tok_s: f64) -> Option<f64> {
    Some(1e6 * price_per_hour / (3_600.0 * throughput_tok_s)).filter(|cost| cost.is_finite())
}
