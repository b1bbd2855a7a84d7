//! When each request is due.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        limits::{self, within},
        text::Invalid,
    },
    spec::random::Random,
};

keyword! {
    pub enum ArrivalKind {
        /// A request is due when another ends.
        Closed = "closed",
        Fixed = "fixed",
        Poisson = "poisson",
        AllAtOnce = "all-at-once",
        /// Each request has a time of its own, from a trace.
        Trace = "trace",
    }
}

/// An arrival rule. `fixed` and `poisson` have a rate, and the other kinds have none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    kind: ArrivalKind,
    rate: Option<f64>,
    /// The shape of the gamma distribution of the gaps. Absent for 1, which is a Poisson process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    burstiness: Option<f64>,
}

impl Arrival {
    pub const CLOSED: Self = Self { kind: ArrivalKind::Closed, rate: None, burstiness: None };
    pub const TRACE: Self = Self { kind: ArrivalKind::Trace, ..Self::CLOSED };

    pub fn new(kind: ArrivalKind, rate: Option<f64>) -> Result<Self, Invalid> {
        match (matches!(kind, ArrivalKind::Fixed | ArrivalKind::Poisson), rate) {
            (true, None) => Err(Invalid(format!("arrival \"{kind}\" needs a `rate`"))),
            (false, Some(_)) => Err(Invalid(format!("arrival \"{kind}\" takes no `rate`"))),
            (true, Some(rate)) => within("rate", rate, &limits::RATE).map(drop),
            (false, None) => Ok(()),
        }?;
        Ok(Self { kind, rate, burstiness: None })
    }

    pub fn with_burstiness(self, burstiness: Option<f64>) -> Result<Self, Invalid> {
        if let Some(burstiness) = burstiness {
            within("burstiness", burstiness, &limits::BURSTINESS)?;
            if self.kind != ArrivalKind::Poisson {
                return Err(Invalid::new("`burstiness` needs a `rate` with Poisson arrivals"));
            }
        }
        Ok(Self { burstiness: burstiness.filter(|shape| *shape != 1.0), ..self })
    }

    /// The same rule at another rate.
    pub fn with_rate(self, rate: f64) -> Result<Self, Invalid> {
        Self::new(self.kind, Some(rate))?.with_burstiness(self.burstiness)
    }

    pub fn burstiness(self) -> Option<f64> {
        self.burstiness
    }

    pub fn kind(self) -> ArrivalKind {
        self.kind
    }

    /// The rate in requests per second.
    pub fn rate(self) -> Option<f64> {
        self.rate
    }

    /// The planned send times. Returns `None` for a closed loop, and for a trace.
    pub fn schedule(self, seed: u32) -> Option<Schedule> {
        let random = Random::from_number(seed.into());
        let is_scheduled = !matches!(self.kind, ArrivalKind::Closed | ArrivalKind::Trace);
        is_scheduled.then_some(Schedule { arrival: self, random, intervals: 0.0 })
    }
}

/// An endless iterator of send times, measured from the start of the round. The first time is zero.
pub struct Schedule {
    arrival: Arrival,
    random: Random,
    /// The next send time, in units of the mean gap. Dividing by the rate last keeps a fixed rate
    /// from accumulating rounding error.
    intervals: f64,
}

impl Iterator for Schedule {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        let due = self.arrival.rate.map_or(0.0, |rate| self.intervals / rate);
        self.intervals += match (self.arrival.kind, self.arrival.burstiness) {
            (ArrivalKind::Poisson, None) => self.random.exponential(),
            (ArrivalKind::Poisson, Some(shape)) => self.random.gamma(shape) / shape,
            _ => 1.0,
        };
        Some(Duration::from_secs_f64(due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{base::stats::Distribution, fixtures::assert_near};

    fn seconds(kind: ArrivalKind, rate: Option<f64>, seed: u32, count: usize) -> Vec<f64> {
        let schedule = Arrival::new(kind, rate).unwrap().schedule(seed).unwrap();
        schedule.take(count).map(|due| due.as_secs_f64()).collect()
    }

    #[test]
    fn fixed_arrivals_are_even_and_all_at_once_is_at_zero() {
        assert_eq!(seconds(ArrivalKind::Fixed, Some(4.0), 0, 3), [0.0, 0.25, 0.5]);
        assert_eq!(seconds(ArrivalKind::AllAtOnce, None, 0, 2), [0.0, 0.0]);
    }

    #[test]
    fn poisson_gaps_are_exponential_and_follow_the_seed() {
        let times = |seed| seconds(ArrivalKind::Poisson, Some(50.0), seed, 40_000);
        let gaps = Distribution::of(times(1).windows(2).map(|pair| pair[1] - pair[0]).collect());
        assert_near(gaps.mean, 1.0 / 50.0, 4e-4);
        assert_near(gaps.p50, 2f64.ln() / 50.0, 4e-4);
        assert_near(gaps.p90, 10f64.ln() / 50.0, 1e-3);
        assert!(times(1) == times(1) && times(1) != times(2));
    }

    #[test]
    fn bursts_keep_the_rate_and_widen_the_gaps() {
        for burstiness in [0.25, 4.0] {
            let poisson = Arrival::new(ArrivalKind::Poisson, Some(1.0)).unwrap();
            let bursty = poisson.with_burstiness(Some(burstiness)).unwrap().with_rate(10.0);
            let times: Vec<_> = bursty.unwrap().schedule(1).unwrap().take(50_001).collect();
            let gaps = || times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64());
            let mean = gaps().sum::<f64>() / 50_000.0;
            let variance = gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 50_000.0;
            assert_near(Some(mean), 0.1, 0.003);
            assert_near(Some(variance.sqrt() / mean), 1.0 / burstiness.sqrt(), 0.05);
        }
        assert!(Arrival::CLOSED.with_burstiness(Some(0.5)).is_err());
    }
}
