//! The memory, CPU and energy that a round used, and the engine's own account of its load.
//! `result.proto` documents each field.

use serde::{Deserialize, Serialize};

use crate::results::metrics::Source;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub process_bytes: Option<u64>,
    pub device_bytes: Option<u64>,
    pub ram_drop_bytes: Option<u64>,
    /// Which of the three measures above best shows the engine's memory use on this machine.
    pub memory_source: Option<Source>,
    pub energy_j: Option<f64>,
    pub energy_source: Option<Source>,
    pub timeline: Vec<Point>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub at_ms: i64,
    pub process_bytes: Option<u64>,
    pub device_bytes: Option<u64>,
    pub ram_drop_bytes: Option<u64>,
    pub engine_cores: Option<f64>,
    pub other_cores: Option<f64>,
    pub cpu_mhz: Option<f64>,
    pub cpu_celsius: Option<f64>,
    pub cpu_watts: Option<f64>,
    pub gpu_percent: Option<f64>,
    pub gpu_mhz: Option<f64>,
    pub gpu_celsius: Option<f64>,
    pub gpu_watts: Option<f64>,
    pub running_requests: Option<u64>,
    pub queued_requests: Option<u64>,
    pub kv_cache_share: Option<f64>,
    pub preemptions: Option<u64>,
    pub prefix_hit_tokens: Option<u64>,
    pub skin_celsius: Option<f64>,
    pub battery_celsius: Option<f64>,
    pub battery_percent: Option<f64>,
    pub thermal_status: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineUsage {
    pub peak_queued_requests: Option<u64>,
    pub peak_kv_cache_share: Option<f64>,
    pub preemptions: Option<u64>,
    pub draft_tokens: Option<u64>,
    pub accepted_draft_tokens: Option<u64>,
}

impl Usage {
    pub fn peak_memory_bytes(&self) -> Option<u64> {
        match self.memory_source? {
            Source::DeviceMemory => self.device_bytes,
            Source::RamDrop => self.ram_drop_bytes,
            // A later release chose a measure whose field this release does not have.
            Source::Unknown(_) => None,
            _ => self.process_bytes,
        }
    }
}
