//! The formulas for one request.

use super::{Metric, delivery, info::Aggregation};
use crate::{
    results::sample::Sample,
    spec::workload::{Cache, GoodputLimits, Workload},
};

/// The metrics that have one value for each request, in the order of the table.
pub const PER_REQUEST: [Metric; per_request_metrics().1] =
    *per_request_metrics().0.first_chunk().expect("the count is within the array");

/// Returns a request's value of a metric, if it has one. A failed request says nothing about the
/// engine's speed, so it has values only for the metrics that describe the client.
pub fn value(metric: Metric, sample: &Sample, workload: &Workload) -> Option<f64> {
    let cache = workload.cache;
    let uses_engine_tool = workload.info().uses_engine_tool();
    let since_sent = |instant: Option<u64>| instant?.checked_sub(sample.sent_ns?);
    match metric {
        Metric::Prefill if uses_engine_tool => value(Metric::EnginePrefill, sample, workload),
        Metric::Decode if uses_engine_tool => value(Metric::EngineDecode, sample, workload),
        Metric::SendDelay => Some(ms(sample.sent_ns?.saturating_sub(sample.planned_ns))),
        Metric::Connect => sample.connect_ns.map(ms),
        Metric::ReadLag => sample.read_lag_ns.map(ms),
        _ if sample.error_kind.is_some() => None,
        Metric::Ttft => since_sent(sample.first_token_ns).map(ms),
        Metric::FirstAnswer => since_sent(sample.first_answer_ns).map(ms),
        Metric::Latency => since_sent(Some(sample.ended_ns)).map(ms),
        Metric::Decode | Metric::Prefill if delivery::is_buffered(sample) => None,
        Metric::Decode | Metric::Prefill if delivery::held_tool_call(sample) => None,
        Metric::Prefill if delivery::hides_tokens(sample) => None,
        Metric::Decode => {
            let later_tokens =
                sample.streamed_tokens().checked_sub(delivery::first_tokens(sample))?;
            rate(later_tokens, sample.last_token_ns?.checked_sub(sample.first_token_ns?)?)
        }
        Metric::Tpot => Some(1e3 / value(Metric::Decode, sample, workload)?),
        Metric::Prefill => {
            rate(uncached_tokens(sample, cache)?, since_sent(sample.first_token_ns)?)
        }
        Metric::Wall => rate(sample.output_tokens, since_sent(Some(sample.ended_ns))?),
        Metric::EnginePrefill => rate(uncached_tokens(sample, cache)?, sample.engine_prefill_ns?),
        Metric::EngineDecode => {
            rate(sample.output_tokens.checked_sub(1)?, sample.engine_decode_ns?)
        }
        _ => None,
    }
}

/// Whether a completed request met every goodput limit. TTFT and latency count from the planned
/// send time here, as they would for a real user, so a client that falls behind cannot improve
/// goodput.
pub(crate) fn meets_limits(sample: &Sample, limits: GoodputLimits, workload: &Workload) -> bool {
    let value = |metric| value(metric, sample, workload);
    let send_delay = value(Metric::SendDelay).unwrap_or(0.0);
    let is_within = |metric, limit: Option<f64>| {
        limit.is_none_or(|limit| value(metric).is_some_and(|wait| wait + send_delay <= limit))
    };
    is_within(Metric::Ttft, limits.ttft_ms)
        && is_within(Metric::Latency, limits.latency_ms)
        && limits.tpot_ms.zip(value(Metric::Tpot)).is_none_or(|(limit, tpot)| tpot <= limit)
}

/// Returns the prompt's length by the server's count, or else by the agent's count.
pub(crate) fn input_tokens(sample: &Sample) -> Option<u32> {
    sample.input_tokens.or(sample.prompt_tokens)
}

/// Returns the prompt tokens that the engine computed. With the cache on, the count is known only
/// if the server reported its cached tokens.
fn uncached_tokens(sample: &Sample, cache: Cache) -> Option<u32> {
    let cached = sample.cached_tokens.or((cache == Cache::Cold).then_some(0))?;
    sample.input_tokens?.checked_sub(cached)
}

pub(crate) fn ms(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

fn rate(tokens: u32, nanoseconds: u64) -> Option<f64> {
    (tokens > 0 && nanoseconds > 0).then(|| f64::from(tokens) * 1e9 / nanoseconds as f64)
}

/// Returns an array that starts with the per-request metrics, and their count. A constant cannot
/// use iterators, so this filters the table by hand.
const fn per_request_metrics() -> ([Metric; Metric::ALL.len()], usize) {
    let mut metrics = [Metric::Ttft; Metric::ALL.len()];
    let mut count = 0;
    let mut row = 0;
    while row < Metric::ALL.len() {
        if matches!(Metric::ALL[row].aggregation(), Some(Aggregation::PerRequest)) {
            metrics[count] = Metric::ALL[row];
            count += 1;
        }
        row += 1;
    }
    (metrics, count)
}
