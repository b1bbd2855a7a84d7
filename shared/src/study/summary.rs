//! What all kinds of study have in common.

use serde::Serialize;

/// The outcome of a study that has not ended.
const RUNNING: &str = "running";

/// `study_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StudySummary {
    pub id: String,
    pub kind: String,
    pub name: String,
    pub created_ms: i64,
    pub outcome: String,
    pub summary: String,
    pub current_runs: Vec<String>,
}

impl StudySummary {
    pub fn has_ended(&self) -> bool {
        self.outcome != RUNNING
    }
}
