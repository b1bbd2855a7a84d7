//! Relates the agent's monotonic clock to the coordinator's clock, and bounds the error.
//!
//! The coordinator reads its clock at some moment of a call. So the middle of the call is wrong by
//! at most half of its length, however unequal the two directions are.

use std::time::Duration;

use regatta_client::AgentClient;
use regatta_proto::v1::{self, share_service_client::ShareServiceClient};
use tokio::time::{Instant, timeout};

/// The quickest of this many calls is used.
const CALLS: usize = 16;
const MAX_READING_TIME: Duration = Duration::from_secs(3);
/// The database's clock counts whole milliseconds.
const RESOLUTION_MS: f64 = 1.0;
/// An ordinary crystal keeps within 100 parts in a million.
const MAX_DRIFT: f64 = 100e-6;

/// What the coordinator's clock showed at one instant.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    at: Instant,
    coordinator_ms: i64,
    error_ms: f64,
}

impl ClockReading {
    /// Returns `None` if the coordinator does not answer in time.
    pub(super) async fn take(client: &AgentClient) -> Option<Self> {
        let mut service = ShareServiceClient::new(client.0.clone());
        let mut readings = Vec::new();
        let read = async {
            for _ in 0..CALLS {
                let asked = Instant::now();
                if let Ok(response) = service.read_clock(v1::ReadClockRequest {}).await {
                    readings.push(Self::of_call(asked, asked.elapsed(), response.get_ref().now_ms));
                }
            }
        };
        let _ = timeout(MAX_READING_TIME, read).await;
        readings.into_iter().min_by(|a, b| a.error_ms.total_cmp(&b.error_ms))
    }

    /// The instant at which the coordinator's clock shows a time. `None` if that was before this
    /// reading, which can only be if the clock was set back.
    pub(super) fn instant_of(self, coordinator_ms: i64) -> Option<Instant> {
        let ahead_ms = u64::try_from(coordinator_ms.checked_sub(self.coordinator_ms)?).ok()?;
        self.at.checked_add(Duration::from_millis(ahead_ms))
    }

    /// The most by which this reading has been wrong until now. A `later` reading shows how far the
    /// clocks have drifted. Without one, they are taken to have drifted as far as crystals can.
    pub(super) fn worst_error_ms(self, later: Option<Self>) -> f64 {
        let Some(later) = later else { return self.error_ms + MAX_DRIFT * ms(self.at.elapsed()) };
        let passed_there_ms = later.coordinator_ms.saturating_sub(self.coordinator_ms) as f64;
        let drift_ms = (passed_there_ms - ms(later.at - self.at)).abs();
        self.error_ms.max(drift_ms + later.error_ms)
    }

    fn of_call(asked: Instant, length: Duration, coordinator_ms: i64) -> Self {
        Self { at: asked + length / 2, coordinator_ms, error_ms: ms(length / 2) + RESOLUTION_MS }
    }
}

pub(super) fn ms(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_error_covers_the_call_and_the_drift() {
        let origin = Instant::now();
        let at = |ms| origin + Duration::from_millis(ms);
        let call = |asked_ms, length_ms, coordinator_ms| {
            ClockReading::of_call(at(asked_ms), Duration::from_millis(length_ms), coordinator_ms)
        };
        let first = call(0, 8, 5_000);
        assert_eq!(first.instant_of(6_000), Some(at(1_004)));
        assert_eq!(first.instant_of(4_999), None);
        assert_eq!(first.worst_error_ms(Some(call(60_003, 2, 65_000))), 5.0);
        assert_eq!(first.worst_error_ms(Some(call(60_003, 2, 64_970))), 32.0);
        tokio::time::advance(Duration::from_millis(100_004)).await;
        assert!((first.worst_error_ms(None) - 15.0).abs() < 1e-6);
    }
}
