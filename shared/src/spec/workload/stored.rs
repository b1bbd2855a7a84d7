//! The lines of artifacts, other than a conversation's. Digests hold these forms, so a new field
//! must be left out while it has its default.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::spec::{conversation::Message, grade::Answer};

/// One request of a trace. Its size does not depend on the length of its prompt.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TraceRow {
    /// The numbers of the requests that this one waits for. Empty if it opens a session.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) after: Vec<u32>,
    /// The time from the end of those requests, or else from the start of the round.
    pub(super) wait_us: u64,
    pub(super) input: u32,
    pub(super) output: u32,
    /// The prompt starts with the first `shared` tokens of the request numbered `parent`.
    pub(super) shared: u32,
    pub(super) parent: u32,
}

/// A question with its answer. The messages hold any instruction on how to answer.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct GradedQuestion {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) tools: Vec<Value>,
    pub(super) messages: Vec<Message>,
    pub(super) answer: Answer,
}

/// The texts of one request to embed them, or to rank them against a query.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Batch {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) query: String,
    pub(super) texts: Vec<String>,
}
