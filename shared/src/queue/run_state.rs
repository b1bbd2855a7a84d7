//! A run's progress, as it is sent to clients.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    fleet::{agent::Progress, devices::Devices},
    results::status::Status,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSummary {
    pub run: String,
    pub name: String,
    pub status: Status,
    pub created_ms: i64,
    /// The number of jobs with each status.
    pub jobs: BTreeMap<Status, u32>,
    pub tags: Vec<String>,
    pub note: Option<String>,
    /// When the retention dropped the run's raw samples.
    pub samples_dropped_ms: Option<i64>,
}

/// One update for a client that watches a run.
#[derive(Clone, Debug, PartialEq)]
pub struct RunState {
    pub summary: RunSummary,
    pub tasks_done: u32,
    pub tasks_total: u32,
    pub activities: Vec<Activity>,
    /// The agents that have open jobs and are offline or paused.
    pub waiting_for: Vec<String>,
    /// Problems that preparations found, such as prompts that will not fit the context.
    pub notices: Vec<String>,
}

/// An attempt that is running.
#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub job: Option<String>,
    pub agent: String,
    pub device: Devices,
    pub title: String,
    pub progress: Option<Progress>,
}

/// The engine's log of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Log {
    pub job: Option<String>,
    pub agent: String,
    pub title: String,
    pub attempt: u32,
    pub text: String,
}
