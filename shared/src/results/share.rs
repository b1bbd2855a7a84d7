//! What each agent did in a round whose load was shared.

use serde::{Deserialize, Serialize};

/// `result.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShareReport {
    pub agent: String,
    pub requests: u64,
    pub duration_s: f64,
    pub client_busy: f64,
    pub start_delay_ms: f64,
    pub clock_error_ms: f64,
}

impl ShareReport {
    /// Adds another round of the same agent.
    pub(super) fn add(&mut self, round: &Self) {
        self.requests = self.requests.saturating_add(round.requests);
        self.duration_s = self.duration_s.max(round.duration_s);
        self.client_busy = self.client_busy.max(round.client_busy);
        self.start_delay_ms = self.start_delay_ms.max(round.start_delay_ms);
        self.clock_error_ms = self.clock_error_ms.max(round.clock_error_ms);
    }
}

/// How far apart the clocks of any two of the agents may have been.
pub(super) fn clock_uncertainty_ms(shares: &[ShareReport]) -> Option<f64> {
    let mut errors = Vec::from_iter(shares.iter().map(|share| share.clock_error_ms));
    errors.sort_unstable_by(f64::total_cmp);
    errors.last_chunk().map(|[second, largest]| second + largest)
}
