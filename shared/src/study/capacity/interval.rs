//! The 95% interval of a capacity.
//!
//! Near the capacity, noise decides whether a load passes. So the interval reaches from the highest
//! load that passed beyond noise to the lowest that missed beyond noise. It is wrong only if the
//! 95% interval of one of those loads is wrong, and wrong in the direction that matters.

use serde::{Deserialize, Serialize};

use super::{parameters::Parameters, step::LoadStep};

/// `CapacityInterval` in `capacity_service.proto` documents each field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadInterval {
    pub low: f64,
    pub high: Option<f64>,
}

impl LoadInterval {
    /// The interval of the capacity that these steps found. Absent if no load bounds it.
    pub(super) fn of(parameters: &Parameters, steps: &[LoadStep], capacity: f64) -> Option<Self> {
        let (low, high) = if parameters.stops_at_saturation() && steps.iter().all(LoadStep::passed)
        {
            by_throughput(steps)
        } else {
            by_limits(parameters, steps, capacity)
        };
        low.or(high).map(|_| Self { low: low.unwrap_or(0.0), high })
    }
}

/// The bounds of the lowest load whose doubling adds little. If doubling a load added throughput,
/// that shows only that the machine is saturated somewhere above that load.
fn by_throughput(steps: &[LoadStep]) -> (Option<f64>, Option<f64>) {
    let mut low = None;
    let mut high = None;
    for (step, next) in steps.iter().zip(steps.iter().skip(1)) {
        match step.certainly_grows_to(next) {
            Some(true) if step.is_certain => low = Some(step.load),
            Some(false) => high = Some(step.load),
            _ => {}
        }
    }
    (low, high)
}

/// The bounds of the highest load that passes.
fn by_limits(
    parameters: &Parameters,
    steps: &[LoadStep],
    capacity: f64,
) -> (Option<f64>, Option<f64>) {
    let certain = || steps.iter().filter(|step| step.is_certain);
    let passes = certain().filter(|step| step.passed() && step.load <= capacity);
    let misses = certain().filter(|step| !step.passed());
    // A number of streams is whole, so the capacity is at least one below a load that misses.
    let gap = if parameters.is_open_loop() { 0.0 } else { 1.0 };
    let low = passes.map(|step| step.load).reduce(f64::max);
    let high = misses.map(|step| step.load - gap).reduce(f64::min);
    (low, high)
}
