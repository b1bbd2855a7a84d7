//! A schedule: what its author chose, and what has happened each time that it fired.

use serde::{Deserialize, Serialize};

use super::timing::Timing;
use crate::{
    base::{limits::within, text::Invalid},
    compare::Options,
    fleet::agent::check_word,
    results::{metrics::Metric, status::Status},
};

/// Smaller slowdowns are rarely worth waking anyone for, even on a machine quiet enough to show them.
const DEFAULT_MARGIN: f64 = 0.02;
/// Each metric is another chance of a false alert.
const MAX_METRICS: usize = 4;

/// `ScheduleSettings` in `schedule_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub name: String,
    pub timing: Timing,
    pub if_changed: bool,
    pub metrics: Vec<Metric>,
    pub margin: Option<f64>,
}

/// `schedule_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Schedule {
    #[serde(flatten)]
    pub settings: Settings,
    pub paused: bool,
    pub created_ms: i64,
    pub next_ms: Option<i64>,
    pub last_run: Option<String>,
    pub last_status: Option<Status>,
}

/// `schedule_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Firing {
    pub time_ms: i64,
    pub outcome: Outcome,
    pub run: Option<String>,
    pub note: Option<String>,
    pub findings: Option<String>,
}

keyword! {
    /// What came of a firing.
    pub enum Outcome {
        Started = "started",
        /// The run measures suspected slowdowns again.
        Confirming = "confirming",
        /// The schedule's last run had not ended.
        Busy = "busy",
        /// No version, commit or model had moved.
        Unchanged = "unchanged",
        Failed = "failed",
        ..
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Invalid> {
        check_word(&self.name).map_err(|invalid| Invalid(format!("the name {invalid}")))?;
        self.timing.next_ms(0, 0)?;
        within("the number of metrics", self.metrics.len(), &(0..=MAX_METRICS))?;
        self.options().map(drop)
    }

    /// One set of options for each metric that results are judged by.
    pub fn options(&self) -> Result<Vec<Options>, Invalid> {
        let margin = Some(self.margin.unwrap_or(DEFAULT_MARGIN));
        if self.metrics.is_empty() {
            return Ok(vec![Options::new(None, margin)?]);
        }
        self.metrics.iter().map(|metric| Options::new(Some(*metric), margin)).collect()
    }
}
