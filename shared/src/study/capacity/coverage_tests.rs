//! How often a capacity's interval holds the true capacity, on simulated noisy machines.

use super::{Curve, Goal, LoadStep, LoadUnit, Parameters};
use crate::{
    base::{
        stats::Distribution,
        warning::{Code, Warning},
    },
    fixtures,
    results::{
        metrics::{Figure, Metric},
        result::{JobResult, RoundFigures},
    },
    study::{RoundWaits, noise::Noise},
};

const SEARCHES: usize = 400;
const ROUNDS: u32 = 3;
const LIMIT_MS: f64 = 1_000.0;

/// A machine whose TTFT grows in proportion to the load, and reaches the limit at `capacity`. Its
/// throughput grows likewise, up to `capacity`.
struct Machine {
    capacity: f64,
    /// The standard deviation of each figure between rounds, as a fraction.
    deviation: f64,
    /// The share of runs that another program makes three times as slow.
    disturbed_share: f64,
}

impl Machine {
    fn search(&self, parameters: &Parameters, result: &mut JobResult, noise: &mut Noise) -> Curve {
        let mut curve = Curve::default();
        while let Ok(load) = curve.next_load(parameters) {
            let rounds = self.measure(load, result, noise);
            curve.add_step(parameters, LoadStep::new(parameters, load, result, &rounds));
        }
        curve
    }

    /// Writes the figures of one load into `result`, and returns its rounds.
    fn measure(&self, load: f64, result: &mut JobResult, noise: &mut Noise) -> Vec<RoundWaits> {
        let is_disturbed = noise.uniform() < self.disturbed_share;
        let slowdown = if is_disturbed { 3.0 } else { 1.0 };
        let mut draw =
            |mean: f64| Vec::from_iter((0..ROUNDS).map(|_| mean * noise.factor(self.deviation)));
        let waits = draw(slowdown * LIMIT_MS * load / self.capacity);
        let throughputs = draw(load.min(self.capacity) / slowdown);

        result.warnings =
            Vec::from_iter(is_disturbed.then(|| Warning::new(Code::BusyMachine, "", "")));
        result.metrics.insert(Metric::Ttft, Figure::Distribution(Distribution::of(waits.clone())));
        let mean = Distribution::of(throughputs.clone()).mean;
        result.metrics.insert(Metric::OutputThroughput, Figure::Value(mean));
        let figures = |(round, throughput): (u32, f64)| RoundFigures {
            round,
            values: [(Metric::OutputThroughput, throughput)].into(),
        };
        result.by_round = (1..).zip(throughputs).map(figures).collect();
        let round = |wait_ms: f64| RoundWaits {
            waits: [(Metric::Ttft, Distribution::of(vec![wait_ms]))].into(),
            incomplete: 0,
        };
        waits.into_iter().map(round).collect()
    }
}

/// Searches machines whose capacities are from 5 to 80, and checks the intervals. An end that is
/// missing cannot be wrong, so at least `min_closed` of the intervals must have both ends.
fn check(
    ttft_ms: Option<f64>,
    by_rate: bool,
    deviation: f64,
    disturbed_share: f64,
    min_closed: f64,
) {
    let goal = Goal { ttft_ms, max_load: Some(1_024.0), ..Goal::default() };
    let planned = Parameters::new(&[fixtures::workload()], goal).unwrap();
    let unit = if by_rate { LoadUnit::RequestsPerSecond } else { LoadUnit::Streams };
    let parameters = Parameters { unit, rounds: ROUNDS, repeats_disturbed: true, ..planned };
    let mut result = fixtures::decoding("r-1", &[1.0], |_| ());
    let mut noise = Noise::new();
    let mut covered = 0;
    let mut widths = Vec::new();
    for _ in 0..SEARCHES {
        let capacity = 5.0 * 16_f64.powf(noise.uniform());
        let machine = Machine { capacity, deviation, disturbed_share };
        let truth = match ttft_ms {
            // Doubling this load adds exactly 10% of throughput.
            None => capacity / 1.1,
            Some(_) if by_rate => capacity,
            Some(_) => capacity.floor(),
        };
        let interval = machine.search(&parameters, &mut result, &mut noise).interval;
        let low = interval.map_or(0.0, |interval| interval.low);
        let high = interval.and_then(|interval| interval.high).unwrap_or(f64::INFINITY);
        covered += usize::from((low..=high).contains(&truth));
        widths.extend(Some(high / low).filter(|width| width.is_finite()));
    }
    let coverage = covered as f64 / SEARCHES as f64;
    let closed = widths.len() as f64 / SEARCHES as f64;
    let width = Distribution::of(widths).p50.unwrap();
    println!(
        "limit {ttft_ms:?}, by rate {by_rate}, noise {deviation}, disturbed {disturbed_share}: \
         {coverage} hold the truth, {closed} have both ends, the median high / low is {width:.2}"
    );
    assert!(coverage >= 0.95 && closed >= min_closed, "{coverage} {closed}");
}

#[test]
fn the_interval_holds_the_most_streams_within_a_limit() {
    check(Some(LIMIT_MS), false, 0.03, 0.0, 0.95);
    check(Some(LIMIT_MS), false, 0.2, 0.0, 0.8);
}

#[test]
fn the_interval_holds_the_highest_rate_within_a_limit() {
    check(Some(LIMIT_MS), true, 0.03, 0.0, 0.9);
}

#[test]
fn the_interval_holds_the_load_at_which_a_machine_is_saturated() {
    check(None, false, 0.02, 0.0, 0.8);
}

#[test]
fn disturbed_loads_leave_the_interval_true() {
    check(Some(LIMIT_MS), false, 0.03, 0.2, 0.7);
}
