//! The settings that decide when a load sends its requests.

use std::time::Duration;

use regatta_shared::spec::workload::{Arrival, Timeouts, Workload};

/// When requests are sent, and how long they may take.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub arrival: Arrival,
    /// Seeds the gaps between Poisson arrivals.
    pub seed: u32,
    /// The most sessions that are open, and the most requests that are in flight.
    pub concurrency: usize,
    /// The time limit. No request is sent later than this after the start.
    pub cap: Option<Duration>,
    pub timeouts: Timeouts,
}

impl From<&Workload> for Pace {
    fn from(workload: &Workload) -> Self {
        Self {
            arrival: workload.arrival,
            seed: workload.seed,
            concurrency: workload.streams() as usize,
            cap: workload.max_seconds.map(Duration::from_secs_f64),
            timeouts: workload.timeouts,
        }
    }
}
