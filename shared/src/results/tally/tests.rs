//! Checks the formulas against published studies, and the warnings against scripted samples.

use proptest::prelude::*;

use super::*;
use crate::{
    base::{digest::Digest, keyword::Keyword, warning::Code},
    fixtures::{self, assert_near, sample, seeded},
    fleet::peaks::{MEASURED, Peak},
    results::{
        result::JobResult,
        sample::{ErrorKind, Sample, TokenSource},
        telemetry::{EngineUsage, Usage},
    },
    spec::{
        gguf::Shape,
        grade::Grade,
        workload::{Arrival, ArrivalKind, Cache, GoodputLimits, Prompts, Workload},
    },
};

type Change = fn(&mut Sample);

fn serving(requests: usize) -> Workload {
    let prompts = Prompts::Listed(Digest::of(""));
    Workload { prompts, requests: requests as u32, output_tokens: 512, ..fixtures::workload() }
}

fn served(samples: Vec<Sample>) -> JobResult {
    fixtures::result(serving(samples.len()), &[samples])
}

fn failed(kind: ErrorKind, sample: Sample) -> Sample {
    Sample { error_kind: Some(kind), error_message: Some("why".into()), ..sample }
}

fn codes(result: &JobResult) -> Vec<Code> {
    result.warnings.iter().map(|warning| warning.code).collect()
}

/// SmolLM3-3B on a DGX Spark: 974 of 1,000 requests done in 375 s, and 26 too long for a slot.
#[test]
fn the_sharegpt_study_s_worked_example() {
    let share = |total: u32, index: u32| total / 974 + u32::from(index < total % 974);
    let done = (0..974).map(|index| {
        let tokens = share(245_100, index);
        let seconds = 0.321 + 0.0416 * f64::from(tokens - 1);
        let sent = (375.0 - seconds) * f64::from(index) / 973.0;
        let sample = sample(sent, sent + 0.321, sent + seconds, tokens);
        Sample { input_tokens: Some(share(391_800, index)), ..sample }
    });
    let refused = failed(ErrorKind::ContextOverflow, sample(9.0, 9.0, 9.0, 0));
    let result = served(done.chain(vec![refused; 26]).collect());
    assert_eq!((result.requests.completed, result.requests.failed), (Some(974), Some(26)));
    assert_eq!(result.requests.errors[&ErrorKind::ContextOverflow], 26);
    assert_near(result.headline(Metric::InputThroughput), 1044.8, 0.05);
    assert_near(result.headline(Metric::OutputThroughput), 653.6, 0.05);
    assert_near(result.headline(Metric::Ttft), 321.0, 1e-3);
    assert_near(result.headline(Metric::Tpot), 41.6, 1e-3);
    assert_near(result.headline(Metric::Decode), 24.0, 0.05);
}

/// The study published 42.202 tok/s for this request, because it counted N gaps and not N - 1.
#[test]
fn the_tuning_study_s_worked_example() {
    let request = sample(0.0, 0.3728, 3.3110, 124);
    let result =
        served(vec![Sample { input_tokens: Some(574), cached_tokens: Some(505), ..request }]);
    assert_near(result.headline(Metric::Decode), 41.862, 1e-3);
    assert_near(result.headline(Metric::Wall), 37.451, 1e-3);
    assert_near(result.headline(Metric::Prefill), 69.0 / 0.3728, 1e-3);
    assert!(result.warnings[0].message.contains("505 of their 574"), "{:?}", result.warnings);
}

/// The study's "TTFT" of 520 ms was the engine's prompt time. The client also waited for the
/// model to load.
#[test]
fn the_ollama_study_s_worked_example() {
    let result = served(vec![Sample {
        input_tokens: Some(33),
        engine_prefill_ns: Some(519_900_000),
        engine_decode_ns: Some(500_000_000),
        ..sample(0.0, 3.5977, 4.0977, 14)
    }]);
    assert_near(result.headline(Metric::EnginePrefill), 63.5, 0.05);
    assert_near(result.headline(Metric::EngineDecode), 26.0, 1e-9);
    assert_near(result.headline(Metric::Ttft), 3597.7, 1e-3);
    assert_eq!(result.sources[&Metric::EnginePrefill], Source::Engine);
    assert_eq!(result.sources[&Metric::Prefill], Source::Client);
}

/// LLMPerf reports 14.8 ms for this row, because its "ITL" includes TTFT.
#[test]
fn prefill_does_not_leak_into_decode() {
    assert_near(served(vec![sample(0.0, 0.645, 2.294, 154)]).headline(Metric::Tpot), 10.8, 0.05);
}

#[test]
fn what_cannot_be_measured_is_null() {
    let one_token = served(vec![sample(0.0, 0.1, 0.1, 1)]);
    let json = serde_json::to_value(&one_token).unwrap();
    assert!(json["metrics"]["tpot_ms"]["p50"].is_null() && json["metrics"]["load_ms"].is_null());
    let none = served(vec![failed(ErrorKind::StreamError, sample(0.0, 0.1, 1.0, 9))]);
    assert_eq!(
        [Metric::Ttft, Metric::OutputThroughput].map(|metric| none.headline(metric)),
        [None, None]
    );
    assert_eq!(none.tokens.output, None);
}

#[test]
fn a_warm_cache_gives_no_prefill_speed_unless_hits_are_reported() {
    let workload = Workload { cache: Cache::Warm, ..serving(1) };
    let unreported = Sample { cached_tokens: None, ..sample(0.0, 0.1, 1.0, 9) };
    let result = fixtures::result(workload, &[vec![unreported]]);
    assert_eq!((result.headline(Metric::Prefill), result.tokens.cached), (None, None));
}

#[test]
fn a_cut_off_request_adds_its_tokens_and_time_but_is_no_failure() {
    let workload = Workload { max_seconds: Some(1.0), concurrency: 2, ..serving(5) };
    let cut_off = failed(ErrorKind::CutOff, sample(7.0, 7.1, 11.0, 30));
    let result = fixtures::result(workload, &[vec![sample(7.0, 7.1, 8.0, 10), cut_off]]);
    let requests = &result.requests;
    assert_eq!(
        (requests.completed, requests.failed, requests.cut_off, requests.unsent),
        (Some(1), Some(0), 1, 3)
    );
    assert_near(result.headline(Metric::OutputThroughput), 10.0, 1e-6);
    assert_near(result.headline(Metric::MeanConcurrency), 1.25, 1e-6);
    assert_eq!(codes(&result), [Code::TimeCap]);
}

#[test]
fn a_late_send_is_reported_and_cannot_improve_goodput() {
    let workload = Workload {
        arrival: Arrival::new(ArrivalKind::Fixed, Some(10.0)).unwrap(),
        goodput: Some(GoodputLimits {
            ttft_ms: Some(200.0),
            tpot_ms: Some(150.0),
            latency_ms: None,
        }),
        ..serving(2)
    };
    let late = Sample { planned_ns: 100_000_000, ..sample(1.0, 1.1, 2.0, 10) };
    let result = fixtures::result(workload, &[vec![sample(0.0, 0.1, 1.0, 10), late]]);
    assert_near(result.headline(Metric::Goodput), 0.5, 1e-6);
    assert_eq!(codes(&result), [Code::ClientBehind]);
    assert!(result.warnings[0].message.contains("up to 900 ms, at 1.00 of the planned 10 req/s"));
}

#[test]
fn each_departure_from_the_plan_has_its_warning() {
    let cases: [(Change, &[Code]); 10] = [
        (|_| (), &[]),
        (|sample| sample.cached_tokens = Some(1), &[Code::CachedTokens]),
        (|sample| sample.input_tokens = Some(90), &[Code::TruncatedPrompts]),
        (|sample| sample.input_tokens = Some(130), &[Code::PromptLength]),
        (|sample| sample.output_tokens = 10, &[Code::ShortOutputs]),
        (|sample| sample.output_tokens = 400, &[Code::LongOutputs]),
        (|sample| sample.first_token_ns = None, &[Code::EmptyOutputs]),
        (|sample| sample.token_source = TokenSource::Chunks, &[Code::EstimatedTokens]),
        (|sample| sample.last_token_ns = Some(1_100_009_000), &[Code::BufferedStream]),
        (|sample| sample.error_kind = Some(ErrorKind::IdleTimeout), &[Code::FailedRequests]),
    ];
    for (change, expected) in cases {
        let mut second = sample(1.0, 1.1, 2.0, 11);
        change(&mut second);
        let result =
            fixtures::result(fixtures::workload(), &[vec![sample(0.0, 0.1, 1.0, 11), second]]);
        assert_eq!(codes(&result), expected);
        assert!(
            result.warnings.iter().all(|warning| warning.message.starts_with("1 of 2 ")),
            "{expected:?}"
        );
    }
}

#[test]
fn a_truncated_prompt_is_detected_without_a_tokenizer() {
    let result = served(vec![Sample { prompt_bytes: 8000, ..sample(0.0, 0.1, 1.0, 9) }]);
    assert_eq!(codes(&result), [Code::TruncatedPrompts]);
}

#[test]
fn streams_that_never_overlapped_are_reported() {
    let workload = Workload { concurrency: 2, ..serving(2) };
    let samples = vec![sample(0.0, 0.1, 1.0, 9), sample(1.0, 1.1, 2.0, 9)];
    assert_eq!(codes(&fixtures::result(workload, &[samples])), [Code::LowConcurrency]);
}

#[test]
fn a_closed_loop_that_is_slow_to_reconnect_is_reported() {
    let slow = Sample { planned_ns: 1_000_000_000, ..sample(1.5, 1.6, 2.0, 9) };
    let result = served(vec![sample(0.0, 0.1, 1.0, 9), slow]);
    assert!(result.warnings[0].message.contains("idle for 25%"), "{:?}", result.warnings);
}

#[test]
fn intervals_come_from_rounds_not_from_requests() {
    let round = |ttft: f64| vec![sample(0.0, ttft, 1.0, 11), sample(1.0, 1.0 + ttft, 2.0, 11)];
    assert!(fixtures::result(fixtures::workload(), &[round(0.1)]).intervals.is_empty());
    let result = fixtures::result(fixtures::workload(), &[round(0.1), round(0.4)]);
    assert_near(Some(result.intervals[&Metric::Ttft].estimate), 200.0, 1e-3);
    assert_eq!((result.rounds, result.tokens.output), (2, Some(44)));
}

proptest! {
    #![proptest_config(seeded())]

    /// Samples come from outside, so instants in any order must give a result that can be stored.
    #[test]
    fn any_samples_give_a_result_that_reads_back(
        raw in prop::collection::vec((any::<[Option<u64>; 4]>(), any::<[u32; 3]>()), 0..5),
    ) {
        let samples = raw.iter().map(|([sent, first, last, engine], [input, cached, output])| Sample {
            sent_ns: *sent,
            first_token_ns: *first,
            last_token_ns: *last,
            ended_ns: last.unwrap_or(0),
            engine_decode_ns: *engine,
            input_tokens: Some(*input),
            cached_tokens: Some(*cached),
            output_tokens: *output,
            chunk_gaps_us: vec![*output],
            ..Sample::default()
        });
        let result = fixtures::result(fixtures::workload(), &[samples.clone().collect(), samples.collect()]);
        let json = serde_json::to_string(&result).unwrap();
        prop_assert_eq!(serde_json::from_str::<JobResult>(&json).unwrap(), result);
    }
}

/// The keys of the metrics that satisfy `predicate`, in the order of the table.
fn keys_where(predicate: impl Fn(Metric) -> bool) -> Vec<&'static str> {
    Metric::ALL.iter().filter(|metric| predicate(**metric)).map(Metric::as_str).collect()
}

/// A result from a round in which the agent could measure everything.
fn fully_measured(workload: Workload) -> JobResult {
    let mut report = fixtures::report(2);
    report.load_ms = Some(900.0);
    report.link_delay_ms = Some(1.0);
    report.gpus = vec!["a".into(), "b".into()];
    report.engine_usage = Some(EngineUsage {
        peak_queued_requests: Some(1),
        peak_kv_cache_share: Some(0.5),
        preemptions: Some(0),
        ..EngineUsage::default()
    });
    report.usage = Usage {
        process_bytes: Some(1),
        device_bytes: Some(2),
        ram_drop_bytes: Some(3),
        memory_source: Some(Source::DeviceMemory),
        energy_j: Some(40.0),
        energy_source: Some(Source::GpuBoard),
        timeline: Vec::new(),
    };
    report.peak = Some(Peak { bandwidth_gb_s: 100.0, tflops: Some(1.0), source: MEASURED.into() });
    report.shape = Some(Shape {
        active_bytes: Some(1 << 30),
        prefill_weights: Some(1 << 30),
        ..Shape::default()
    });
    let mut tally = Tally::new(workload);
    for request in 0..2 {
        let sent = f64::from(request);
        let timed = sample(sent, sent + 0.1, sent + 1.0, 11);
        tally.add(&Sample {
            request,
            first_answer_ns: timed.first_token_ns,
            connect_ns: Some(1),
            read_lag_ns: Some(1),
            chunk_gaps_us: vec![90_000],
            engine_prefill_ns: Some(50_000_000),
            engine_decode_ns: Some(800_000_000),
            grade: Some(Grade::Correct),
            ideal_cached_tokens: Some(0),
            items: Some(1),
            ..timed
        });
    }
    tally.end_round(1, report);
    let mut result = JobResult::default();
    tally.finish(&mut result);
    result
}

#[test]
fn every_row_of_the_table_has_a_formula() {
    let load_test = fully_measured(Workload {
        arrival: Arrival::new(ArrivalKind::Fixed, Some(1.0)).unwrap(),
        goodput: Some(GoodputLimits { ttft_ms: Some(200.0), tpot_ms: None, latency_ms: None }),
        ..fixtures::workload()
    });
    let unmeasured = keys_where(|metric| load_test.headline(metric).is_none());
    assert_eq!(
        unmeasured,
        ["accuracy", "draft_acceptance", "first_minute_decode_tok_s", "sustained_decode_tok_s"]
    );
    for (metric, figure) in &load_test.metrics {
        assert_eq!(matches!(figure, Figure::Distribution(_)), metric.is_per_request(), "{metric}");
    }
    assert_eq!(load_test.sources[&Metric::PeakMemory], Source::DeviceMemory);
    assert_eq!(load_test.sources[&Metric::TokensPerJoule], Source::GpuBoard);
    assert_eq!(load_test.sources[&Metric::PrefillShare], Source::MeasuredPeak);
}

#[test]
fn throughput_is_shared_among_a_job_s_gpus() {
    let on_two = fully_measured(fixtures::workload());
    assert_near(on_two.headline(Metric::OutputThroughput), 11.0, 1e-9);
    assert_near(on_two.headline(Metric::ThroughputPerGpu), 5.5, 1e-9);

    let on_the_cpu = served(vec![sample(0.0, 0.1, 1.0, 9)]);
    assert_eq!(on_the_cpu.headline(Metric::ThroughputPerGpu), None);
}

#[test]
fn questions_and_engine_tools_get_only_the_metrics_that_apply() {
    let measured = |prompts| fully_measured(Workload { prompts, ..fixtures::workload() });
    let memory = "peak_memory_bytes peak_process_memory_bytes peak_device_memory_bytes \
                  available_ram_drop_bytes";

    let graded = measured(Prompts::Questions(Digest::of("")));
    assert_eq!(
        keys_where(|metric| graded.headline(metric).is_some()).join(" "),
        format!(
            "tpot_ms decode_tok_s accuracy load_ms {memory} engine_decode_tok_s duration_s \
             peak_queued_requests peak_kv_cache_share preemptions link_delay_ms"
        )
    );

    let native = measured(Prompts::Native { prompt_tokens: 100, depth: 0 });
    assert_eq!(
        keys_where(|metric| native.headline(metric).is_some()).join(" "),
        format!(
            "tpot_ms prefill_tok_s decode_tok_s {memory} decode_ceiling_tok_s decode_ceiling_share \
             prefill_ceiling_tok_s prefill_ceiling_share engine_prefill_tok_s engine_decode_tok_s"
        )
    );
    assert_eq!(native.sources[&Metric::Decode], Source::Engine);
}

#[test]
fn a_metric_from_a_later_release_has_no_row_but_keeps_its_value() {
    let unknown = Metric::read("embeddings_s").unwrap();
    assert_eq!(unknown.info(), None);
    assert_eq!(unknown.rises_with_speed(), None);
    assert!(!unknown.is_per_request());
    assert_eq!(request::value(unknown, &sample(0.0, 0.1, 1.0, 9), &fixtures::workload()), None);

    let mut result = served(vec![sample(0.0, 0.1, 1.0, 9)]);
    result.metrics.insert(unknown, Figure::Value(Some(7.0)));
    assert_eq!(result.headlines()[&unknown], 7.0);
}

#[test]
fn a_measure_of_memory_from_a_later_release_gives_no_peak() {
    let memory_source = Some(Source::read("npu_memory").unwrap());
    let usage = Usage { process_bytes: Some(1), memory_source, ..Usage::default() };
    assert_eq!(usage.peak_memory_bytes(), None);
}
