//! The messages for samples, round reports and results.

use regatta_proto::v1;

use super::{Wire, in_field};
use crate::{
    base::{stats, text::Invalid, warning},
    results::{
        imported, metrics::Figure, report, result, round, sample, share, stopping, telemetry, turn,
    },
};

records! {
    report::RoundReport => RoundReport {
        facts, input_digest, samples, load_ms, usage, client_busy, replies, warnings,
        canary_passed, hardware, neighbours, shape, peak, gpus, engine_usage, abandoned_requests,
        shares, link_delay_ms
    }
    share::ShareReport => ShareReport {
        agent, requests, duration_s, client_busy, start_delay_ms, clock_error_ms
    }
    telemetry::Usage => Usage {
        process_bytes, device_bytes, ram_drop_bytes, memory_source, energy_j, energy_source, timeline
    }
    telemetry::Point => Point {
        at_ms, process_bytes, device_bytes, ram_drop_bytes, engine_cores, other_cores, cpu_mhz,
        cpu_celsius, cpu_watts, gpu_percent, gpu_mhz, gpu_celsius, gpu_watts, running_requests,
        queued_requests, kv_cache_share, preemptions, prefix_hit_tokens, skin_celsius,
        battery_celsius, battery_percent, thermal_status
    }
    telemetry::EngineUsage => EngineUsage {
        peak_queued_requests, peak_kv_cache_share, preemptions, draft_tokens, accepted_draft_tokens
    }
    report::Reply => Reply { request, prompt, text, counters }
    sample::Sample => Sample {
        request, planned_ns, sent_ns, first_token_ns, first_answer_ns, last_token_ns, ended_ns,
        connect_ns, read_lag_ns, chunk_gaps_us, prompt_bytes, prompt_tokens, input_tokens,
        cached_tokens, output_tokens, token_source, engine_prefill_ns, engine_decode_ns,
        finish_reason, error_kind, error_message, grade, hidden_tokens, first_chunk_tokens,
        draft_tokens, accepted_draft_tokens, session, turn, asked_input_tokens, asked_output_tokens,
        ideal_cached_tokens, shared_bytes, tool_calls, first_tool_call_ns, items
    }
    imported::Imported => Imported { tool, file, digest, hardware, concurrency, settings, figures, notes }
    result::RequestCounts => RequestCounts { completed, failed, errors, cut_off, unsent, abandoned }
    result::Grades => Grades { counts, marks }
    result::TokenCounts => TokenCounts { input, output, cached }
    result::RoundFigures => RoundFigures { round, values }
    turn::TurnFigures => TurnFigures {
        turn, completed, failed, prompt_tokens, cache_hit_rate, ideal_cache_hit_rate, ttft_ms
    }
    stopping::Stopping => Stopping { max_rounds, margin, looks, reason }
    stats::Distribution => Distribution { mean, p50, p90, p95, p99, min, max, count }
    stats::Interval => Interval { estimate, low, high }
    warning::Warning => Warning { code, message, advice }
    result::Receipt => Receipt { job, site, sent_ms, payload, answer }
    round::Span => Span { request, sent_ms, first_token_ms, ended_ms, error_kind }
    round::Histogram => Histogram { metric, from, step, counts }
}

/// Like `records!`, but drops a `workload_spec` that this release cannot read, such as one with a
/// later kind of prompts or arrival. The figures do not depend on it, so they can still be shown.
macro_rules! job_result {
    ($($field:ident),+) => {
        impl Wire<v1::JobResult> for result::JobResult {
            fn into_wire(self) -> v1::JobResult {
                v1::JobResult {
                    workload_spec: self.workload_spec.into_wire(),
                    $($field: self.$field.into_wire()),+
                }
            }

            fn from_wire(wire: v1::JobResult) -> Result<Self, Invalid> {
                Ok(Self {
                    workload_spec: Wire::from_wire(wire.workload_spec).unwrap_or(None),
                    $($field: in_field(stringify!($field), Wire::from_wire(wire.$field))?),+
                })
            }
        }
    };
}

job_result! {
    job, agent, model, engine, engine_label, workload, workload_digest, input_digest, model_sha256,
    settings, rounds, status, reason, requests, tokens, metrics, intervals, sources, warnings,
    metrics_version, by_round, engine_facts, model_origin, model_recipe, hardware, replies, env,
    args, grades, canary, device, neighbours, model_shape, peak, gpus, lost_attempts, run,
    measured_ms, quantization, void, imported, remeasured_rounds, stopping, turns,
    price_per_hour, cost_per_million_tokens, partners, shares, clock_uncertainty_ms
}
required!(result::JobResult => JobResult);

impl Wire<v1::Figure> for Figure {
    fn into_wire(self) -> v1::Figure {
        match self {
            Self::Value(value) => v1::Figure { distribution: None, value },
            Self::Distribution(distribution) => {
                v1::Figure { distribution: distribution.into_wire(), value: None }
            }
        }
    }

    fn from_wire(wire: v1::Figure) -> Result<Self, Invalid> {
        Ok(match wire.distribution {
            Some(distribution) => Self::Distribution(Wire::from_wire(distribution)?),
            None => Self::Value(Wire::from_wire(wire.value)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{fixtures, results::result::JobResult};

    fn measured() -> JobResult {
        fixtures::decoding("r-1", &[10.0, 11.0], |_| ())
    }

    #[test]
    fn a_result_is_read_without_a_workload_spec_from_a_later_release() {
        let changes: [fn(&mut v1::Workload); 2] = [
            // Prost leaves a `oneof` empty if it does not know the alternative that was sent.
            |workload| workload.prompts = Some(v1::Prompts { kind: None }),
            |workload| {
                workload.arrival = Some(v1::Arrival { kind: "ramp".into(), ..Default::default() })
            },
        ];
        for change in changes {
            let mut wire: v1::JobResult = measured().into_wire();
            change(wire.workload_spec.as_mut().unwrap());
            let expected = JobResult { workload_spec: None, ..measured() };
            assert_eq!(JobResult::from_wire(wire), Ok(expected));
        }
    }

    #[test]
    fn a_bad_figure_is_still_refused() {
        let mut wire: v1::JobResult = measured().into_wire();
        wire.metrics.insert("load_ms".into(), Figure::Value(Some(f64::NAN)).into_wire());
        assert_eq!(JobResult::from_wire(wire).unwrap_err().0, "metrics: a number is not finite");
    }

    #[test]
    fn words_from_a_later_release_survive_the_wire_and_json() {
        let metric = || "embeddings_s".to_owned();
        let mut wire: v1::JobResult = measured().into_wire();
        wire.status = "preempted".into();
        wire.metrics.insert(metric(), v1::Figure { value: Some(2.5), distribution: None });
        wire.intervals.insert(metric(), v1::Interval { estimate: 2.5, low: 2.0, high: 3.0 });
        wire.sources.insert(metric(), "npu_counter".into());
        wire.by_round[0].values.insert(metric(), 2.5);
        wire.warnings = vec![v1::Warning { code: "low_battery".into(), ..Default::default() }];
        wire.requests.as_mut().unwrap().errors.insert("refused_tool".into(), 3);
        let four = v1::Setting { value: Some(v1::setting::Value::Number(4)) };
        wire.settings.insert("draft_tokens".into(), four);

        let result = JobResult::from_wire(wire.clone()).unwrap();
        let json = serde_json::to_value(&result).unwrap();
        for (pointer, expected) in [
            ("/status", json!("preempted")),
            ("/metrics/embeddings_s", json!(2.5)),
            ("/sources/embeddings_s", json!("npu_counter")),
            ("/warnings/0/code", json!("low_battery")),
            ("/requests/errors/refused_tool", json!(3)),
            ("/settings/draft_tokens", json!(4)),
        ] {
            assert_eq!(json.pointer(pointer), Some(&expected), "{pointer}");
        }

        let stored: JobResult = serde_json::from_str(&json.to_string()).unwrap();
        let sent_on: v1::JobResult = stored.into_wire();
        assert_eq!(sent_on, wire);
    }
}
