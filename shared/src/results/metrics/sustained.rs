//! Sets a long round's first minute beside the rest of it, in which a machine has warmed up.

use std::time::Duration;

use super::{Metric, request};
use crate::{results::sample::Sample, spec::workload::Workload};

/// A shorter round has too little after its first minute to count as sustained work.
pub const MIN_ROUND: Duration = Duration::from_secs(120);
const FIRST_MINUTE: Duration = Duration::from_secs(60);

/// The decoding of one round. A request counts for the part in which it was sent.
#[derive(Default)]
pub struct Sustained {
    first_minute: Decoding,
    rest: Decoding,
    length: Duration,
}

#[derive(Default)]
struct Decoding {
    tokens: f64,
    seconds: f64,
}

impl Sustained {
    pub fn add(&mut self, sample: &Sample, workload: &Workload) {
        let Some(sent) = sample.sent_ns.map(Duration::from_nanos) else { return };
        self.length = self.length.max(Duration::from_nanos(sample.ended_ns));
        let Some(speed) = request::value(Metric::Decode, sample, workload) else { return };
        let part = if sent < FIRST_MINUTE { &mut self.first_minute } else { &mut self.rest };
        let tokens = f64::from(sample.streamed_tokens());
        part.tokens += tokens;
        part.seconds += tokens / speed;
    }

    pub fn values(&self) -> [(Metric, Option<f64>); 2] {
        let is_long = self.length >= MIN_ROUND && self.rest.seconds > 0.0;
        let speed =
            |part: &Decoding| (is_long && part.seconds > 0.0).then(|| part.tokens / part.seconds);
        [
            (Metric::FirstMinuteDecode, speed(&self.first_minute)),
            (Metric::SustainedDecode, speed(&self.rest)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{self, assert_near};

    /// Each request decodes 100 tokens in the given seconds, and is sent when the last has ended.
    fn speeds(decode_seconds: &[f64]) -> [Option<f64>; 2] {
        let mut round = Sustained::default();
        let mut sent = 0.0;
        for seconds in decode_seconds {
            let ended = sent + 10.0 + seconds;
            round.add(&fixtures::sample(sent, sent + 10.0, ended, 101), &fixtures::workload());
            sent = ended;
        }
        round.values().map(|(_, speed)| speed)
    }

    #[test]
    fn slow_requests_count_for_the_time_that_they_took() {
        let [first_minute, sustained] = speeds(&[10.0, 10.0, 10.0, 10.0, 40.0]);
        assert_near(first_minute, 10.0, 1e-6);
        assert_near(sustained, 4.0, 1e-6);
        assert_eq!(speeds(&[10.0; 5]), [None, None]);
    }
}
