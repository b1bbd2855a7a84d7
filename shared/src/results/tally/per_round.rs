//! The formulas of the metrics that have one value for each round.

use std::collections::BTreeMap;

use crate::{
    results::{metrics::Metric, report::RoundReport, sample::Sample},
    spec::workload::{ArrivalKind, Workload},
};

/// When a request was in flight.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub(super) sent_ns: u64,
    /// Never before `sent_ns`.
    pub(super) ended_ns: u64,
}

impl Flight {
    /// Absent if the request was never sent.
    pub(super) fn of(sample: &Sample) -> Option<Self> {
        let sent_ns = sample.sent_ns?;
        Some(Self { sent_ns, ended_ns: sample.ended_ns.max(sent_ns) })
    }
}

/// Whether requests are due at set times, however fast the server is.
pub(super) fn is_timed(workload: &Workload) -> bool {
    workload.arrival.rate().is_some() || workload.arrival.kind() == ArrivalKind::Trace
}

/// Returns the time from the first request sent to the last request ended.
pub(super) fn window_ns(flights: &[Flight]) -> Option<u64> {
    let first_sent = flights.iter().map(|flight| flight.sent_ns).min()?;
    let last_ended = flights.iter().map(|flight| flight.ended_ns).max()?;
    Some(last_ended - first_sent)
}

/// Returns the values that describe the load that the client produced.
pub(super) fn load_values(
    flights: &[Flight],
    workload: &Workload,
) -> impl Iterator<Item = (Metric, Option<f64>)> {
    [
        (Metric::Duration, window_ns(flights).map(|window| window as f64 / 1e9)),
        (Metric::PeakConcurrency, Some(peak_concurrency(flights) as f64)),
        (Metric::SendRate, if is_timed(workload) { send_rate(flights) } else { None }),
    ]
    .into_iter()
}

/// Returns the values that come from the agent's report: load time, memory, energy, ceilings and
/// the engine's own metrics. Some of them depend on `others`, the round's other values.
pub(super) fn machine_values(
    report: &RoundReport,
    others: &BTreeMap<Metric, f64>,
) -> Vec<(Metric, Option<f64>)> {
    let usage = &report.usage;
    let engine = report.engine_usage.unwrap_or_default();
    let other = |metric| others.get(&metric).copied();
    let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
    let power = ratio(usage.energy_j, other(Metric::Duration));
    let peak_and_shape = report.peak.as_ref().zip(report.shape.as_ref());
    // Speculation gets several tokens from one read of the weights, so bandwidth does not bound it.
    let speculated = others.contains_key(&Metric::DraftAcceptance);
    let decode_ceiling =
        peak_and_shape.and_then(|(peak, shape)| peak.decode_ceiling(shape)).filter(|_| !speculated);
    let prefill_ceiling = peak_and_shape.and_then(|(peak, shape)| peak.prefill_ceiling(shape));
    vec![
        (Metric::Load, report.load_ms),
        (Metric::LinkDelay, report.link_delay_ms),
        (Metric::PeakMemory, bytes(usage.peak_memory_bytes())),
        (Metric::ProcessMemory, bytes(usage.process_bytes)),
        (Metric::DeviceMemory, bytes(usage.device_bytes)),
        (Metric::RamDrop, bytes(usage.ram_drop_bytes)),
        (Metric::Power, power),
        (Metric::TokensPerJoule, ratio(other(Metric::OutputThroughput), power)),
        (Metric::DecodeCeiling, decode_ceiling),
        (Metric::DecodeShare, ratio(other(Metric::Decode), decode_ceiling)),
        (Metric::PrefillCeiling, prefill_ceiling),
        (Metric::PrefillShare, ratio(other(Metric::Prefill), prefill_ceiling)),
        (Metric::PeakQueue, engine.peak_queued_requests.map(|count| count as f64)),
        (Metric::PeakKvCache, engine.peak_kv_cache_share),
        (Metric::Preemptions, engine.preemptions.map(|count| count as f64)),
    ]
}

fn ratio(numerator: Option<f64>, denominator: Option<f64>) -> Option<f64> {
    Some(numerator? / denominator.filter(|denominator| *denominator > 0.0)?)
}

fn send_rate(flights: &[Flight]) -> Option<f64> {
    let first = flights.iter().map(|flight| flight.sent_ns).min()?;
    let last = flights.iter().map(|flight| flight.sent_ns).max()?;
    (last > first).then(|| (flights.len() - 1) as f64 * 1e9 / (last - first) as f64)
}

pub(super) fn peak_concurrency(flights: &[Flight]) -> i64 {
    let mut changes: Vec<_> =
        flights.iter().flat_map(|flight| [(flight.sent_ns, 1), (flight.ended_ns, -1)]).collect();
    // At the same instant an end sorts before a send, so back-to-back requests do not overlap.
    changes.sort_unstable();
    let mut in_flight = 0;
    let mut peak = 0;
    for (_, change) in changes {
        in_flight += change;
        peak = i64::max(peak, in_flight);
    }
    peak
}
