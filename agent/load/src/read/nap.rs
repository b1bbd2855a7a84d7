//! Decides whether a reader naps, so that it reads many streams each time that it wakes.
//!
//! Waking up for each token would be most of the client's CPU cost. Where the kernel timestamps
//! arrivals, reading later changes no measured time, provided that no stream receives two chunks
//! during one nap.

use std::time::{Duration, Instant};

/// The shortest timeout that epoll has.
pub(super) const NAP: Duration = Duration::from_millis(1);
/// With a shorter mean gap between a stream's chunks, two could arrive during one nap.
const MIN_GAP: Duration = Duration::from_millis(5);
/// The end of a reply waits half a nap on average, and so does the next request of a closed loop.
/// For requests of this length, that takes 0.1% from the load.
const MIN_REQUEST: Duration = Duration::from_millis(500);
/// The decision is made again after this many reads, or two for each stream if that is more.
const MIN_WINDOW_READS: u32 = 256;

/// What one turn of a reader dealt with.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    pub(super) in_flight: u32,
    /// The streams that have had their first token.
    pub(super) streaming: u32,
    pub(super) reads: u32,
    pub(super) ended: u32,
}

pub(super) struct Nap {
    is_worthwhile: bool,
    last_turn: Instant,
    window: Window,
    /// The time in flight, summed over all requests so far.
    request_time: Duration,
    ended: u32,
}

#[derive(Default)]
struct Window {
    length: Duration,
    /// The time since their first tokens, summed over the streams.
    streaming_time: Duration,
    reads: u32,
}

impl Nap {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            is_worthwhile: false,
            last_turn: now,
            window: Window::default(),
            request_time: Duration::ZERO,
            ended: 0,
        }
    }

    pub(super) fn is_worthwhile(&self) -> bool {
        self.is_worthwhile
    }

    pub(super) fn record(&mut self, activity: Activity, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.last_turn, now);
        self.request_time += elapsed * activity.in_flight;
        self.ended += activity.ended;
        self.window.length += elapsed;
        self.window.streaming_time += elapsed * activity.streaming;
        self.window.reads += activity.reads;
        if self.window.reads >= MIN_WINDOW_READS.max(2 * activity.streaming) {
            let Window { length, streaming_time, reads } = std::mem::take(&mut self.window);
            // With less than one read in a nap, the nap would only be one more wake-up.
            self.is_worthwhile = length <= NAP * reads
                && streaming_time >= MIN_GAP * reads
                && self.request_time >= MIN_REQUEST * self.ended;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a reader naps after three waves of requests with this many chunks.
    fn naps(streams: u32, gap_ms: u64, chunks: u32) -> bool {
        let start = Instant::now();
        let mut nap = Nap::new(start);
        for step in 1..=3 * chunks {
            let ended = if step % chunks == 0 { streams } else { 0 };
            let activity =
                Activity { in_flight: streams, streaming: streams, reads: streams, ended };
            nap.record(activity, start + Duration::from_millis(gap_ms) * step);
        }
        nap.is_worthwhile()
    }

    #[test]
    fn a_nap_needs_many_chunks_that_are_far_apart_in_long_replies() {
        assert!(naps(32, 10, 128));
        assert!(naps(4_096, 40, 128));
        assert!(!naps(4, 10, 128), "too few chunks to save anything");
        assert!(!naps(256, 2, 1_000), "two chunks could meet in one nap");
        assert!(!naps(256, 10, 8), "the streams would stand idle");
    }
}
