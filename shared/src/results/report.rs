//! What an agent reports about a round, in addition to its samples.

use serde::{Deserialize, Serialize};

use super::{
    share::ShareReport,
    telemetry::{EngineUsage, Usage},
};
use crate::{
    base::{
        digest::Digest,
        warning::{Code, Warning},
    },
    fleet::{hardware::Hardware, peaks::Peak},
    spec::{engine::EngineFacts, gguf::Shape},
};

/// `agent_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoundReport {
    pub facts: EngineFacts,
    pub input_digest: Digest,
    pub samples: u32,
    #[serde(default)]
    pub abandoned_requests: u32,
    pub load_ms: Option<f64>,
    pub link_delay_ms: Option<f64>,
    pub usage: Usage,
    pub engine_usage: Option<EngineUsage>,
    pub hardware: Hardware,
    pub neighbours: Vec<String>,
    pub shape: Option<Shape>,
    pub peak: Option<Peak>,
    #[serde(default)]
    pub gpus: Vec<String>,
    /// The share of the round that the measuring thread spent working rather than waiting.
    pub client_busy: f64,
    pub replies: Vec<Reply>,
    pub canary_passed: u32,
    pub warnings: Vec<Warning>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<ShareReport>,
}

impl RoundReport {
    /// Whether the round, if it counts, keeps its job from getting a verdict.
    pub fn is_disturbed(&self) -> bool {
        self.warnings.iter().any(|warning| warning.code.disturbs())
    }

    /// Whether the round was disturbed, and only by things that may be gone a moment later.
    pub fn has_only_passing_disturbances(&self) -> bool {
        let codes = self.warnings.iter().map(|warning| warning.code);
        self.is_disturbed() && codes.filter(|code| code.disturbs()).all(Code::may_pass)
    }
}

/// The start of a prompt and the start of its reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub request: u32,
    pub prompt: String,
    pub text: String,
    pub counters: Option<String>,
}
