//! Checks the figures of conversations, traces and batches against scripted samples.

use proptest::prelude::*;

use super::*;
use crate::{
    base::digest::Digest,
    fixtures::{self, assert_near, sample, seeded},
    spec::workload::{Arrival, ArrivalKind, Batches, Conversations, History, Prompts, Trace},
};

fn conversation(sessions: u32, requests: u32) -> Workload {
    let prompts = Prompts::Conversations(Conversations {
        artifact: Digest::of(""),
        sessions,
        history: History::Scripted,
        think_seconds: Some(1.0),
        max_turns: None,
        has_tools: false,
        has_images: false,
    });
    let cache = Cache::Shared;
    Workload { prompts, requests, concurrency: sessions, cache, ..fixtures::workload() }
}

fn trace(requests: u32) -> Workload {
    let prompts = Prompts::Trace(Trace {
        artifact: Digest::of(""),
        speed: 1.0,
        scale: 1.0,
        sessions: None,
        seconds: 1.0,
        input_tokens: 200,
        longest_prompt: 100,
    });
    let arrival = Arrival::new(ArrivalKind::Trace, None).unwrap();
    let cache = Cache::Shared;
    Workload { prompts, requests, arrival, concurrency: 64, cache, ..fixtures::workload() }
}

/// A turn that is sent at `sent` seconds, has its first token after 0.1 s, and lasts 0.5 s.
fn turn(session: u32, turn: u32, sent: f64, [input, cached, ideal]: [u32; 3]) -> Sample {
    Sample {
        session: Some(session),
        turn: Some(turn),
        input_tokens: Some(input),
        cached_tokens: Some(cached),
        ideal_cached_tokens: Some(ideal),
        ..sample(sent, sent + 0.1, sent + 0.5, 11)
    }
}

fn codes(result: &JobResult) -> Vec<Code> {
    result.warnings.iter().map(|warning| warning.code).collect()
}

#[test]
fn hit_rates_weigh_each_token_and_prefill_counts_only_the_misses() {
    let turns = vec![turn(0, 1, 0.0, [100, 0, 0]), turn(0, 2, 1.5, [900, 80, 100])];
    let result = fixtures::result(conversation(1, 2), &[turns]);
    assert_eq!(codes(&result), []);
    assert_near(result.headline(Metric::CacheHitRate), 0.08, 1e-9);
    assert_near(result.headline(Metric::IdealCacheHitRate), 0.1, 1e-9);
    let Figure::Distribution(prefill) = result.metrics[&Metric::Prefill] else { panic!() };
    assert_near(prefill.max, 8_200.0, 1e-3);
    assert_near(result.turns[1].cache_hit_rate, 80.0 / 900.0, 1e-9);
    assert_eq!(result.default_metric(), Metric::Latency);
}

#[test]
fn think_time_lowers_throughput_but_a_thinking_session_keeps_its_stream() {
    let round = |second_opens: f64| {
        let starts = [(0, 1, 0.0), (0, 2, 1.5), (1, 1, second_opens), (1, 2, second_opens + 1.5)];
        let turns = starts.map(|(session, number, sent)| turn(session, number, sent, [100, 0, 0]));
        fixtures::result(conversation(2, 4), &[turns.to_vec()])
    };
    let overlapping = round(0.75);
    assert_eq!(overlapping.headline(Metric::PeakConcurrency), Some(1.0));
    assert_eq!(codes(&overlapping), []);
    assert_near(overlapping.headline(Metric::OutputThroughput), 44.0 / 2.75, 1e-6);
    assert_eq!(round(2.0).warnings[0].message, "at most 1 sessions were open, not 2");
}

#[test]
fn without_a_tokenizer_the_ideal_comes_from_the_turn_before_and_from_bytes() {
    let by_bytes = |session, number, input, prompt_bytes, shared_bytes| Sample {
        prompt_bytes,
        shared_bytes: Some(shared_bytes),
        ideal_cached_tokens: None,
        ..turn(session, number, 0.0, [input, 0, 0])
    };
    let mut ideal = IdealCache::default();
    for (sample, expected) in [
        // With live history, the agent can count only the first turn.
        (Sample { ideal_cached_tokens: Some(0), ..by_bytes(0, 1, 130, 400, 0) }, 0),
        // A scripted turn shares exactly the prompt before it.
        (by_bytes(0, 2, 300, 1_000, 400), 130),
        // A live reply of 200 bytes is half of what this turn adds.
        (by_bytes(0, 3, 400, 1_400, 1_200), 350),
        // Another session shares the system prompt, which is three quarters of its bytes.
        (by_bytes(1, 1, 120, 400, 300), 90),
    ] {
        assert_eq!(ideal.tokens_of(&sample), Some(expected), "{sample:?}");
    }
}

#[test]
fn hits_far_above_the_ideal_are_reported_but_a_cached_template_is_not() {
    let with_hits = |input, cached| {
        codes(&fixtures::result(conversation(1, 1), &[vec![turn(0, 1, 0.0, [input, cached, 0])]]))
    };
    assert_eq!(with_hits(60, 24), []);
    assert_eq!(with_hits(1_000, 999), [Code::UnplannedHits]);
}

#[test]
fn each_row_of_a_trace_is_held_to_its_own_lengths_and_time() {
    let row = |sent: f64, input, output| Sample {
        asked_input_tokens: Some(input),
        asked_output_tokens: Some(output),
        input_tokens: Some(input),
        ..sample(sent, sent + 0.1, sent + 0.5, output)
    };
    let codes_with = |change: fn(&mut Sample)| {
        let mut second = row(1.0, 900, 3);
        change(&mut second);
        codes(&fixtures::result(trace(2), &[vec![row(0.0, 40, 11), second]]))
    };
    assert_eq!(codes_with(|_| ()), []);
    assert_eq!(codes_with(|row| row.input_tokens = Some(512)), [Code::TruncatedPrompts]);
    assert_eq!(codes_with(|row| row.output_tokens = 2), [Code::ShortOutputs]);
    assert_eq!(codes_with(|row| row.output_tokens = 11), [Code::LongOutputs]);
    assert_eq!(codes_with(|row| row.planned_ns = 900_000_000), [Code::ClientBehind]);
}

#[test]
fn only_a_tool_call_that_was_held_back_loses_its_speeds() {
    let with_chunks = |chunks: usize| {
        let reply = turn(0, 1, 0.0, [100, 0, 0]);
        let call = Sample {
            first_tool_call_ns: reply.first_token_ns,
            chunk_gaps_us: vec![40_000; chunks - 1],
            ..reply
        };
        fixtures::result(conversation(1, 1), &[vec![call]])
    };
    let streamed = with_chunks(10);
    assert_eq!(codes(&streamed), []);
    assert_near(streamed.headline(Metric::Decode), 25.0, 1e-6);

    let held = with_chunks(4);
    assert_eq!(codes(&held), [Code::HeldToolCalls]);
    assert_eq!([Metric::Prefill, Metric::Decode].map(|metric| held.headline(metric)), [None, None]);
    assert_eq!(held.disturbance(), None);
}

#[test]
fn a_batch_has_latency_and_throughput_and_nothing_of_a_stream() {
    let prompts = Prompts::Embeddings(Batches { size: 8, tokens: Some(12), artifact: None });
    let batch = |sent: f64| Sample {
        items: Some(8),
        asked_input_tokens: Some(96),
        // The model adds two special tokens to each text.
        input_tokens: Some(112),
        first_token_ns: None,
        last_token_ns: None,
        ..sample(sent, 0.0, sent + 0.25, 0)
    };
    let workload = Workload { prompts, output_tokens: 0, ..fixtures::workload() };
    let result = fixtures::result(workload, &[vec![batch(0.0), batch(0.25)]]);
    assert_eq!(codes(&result), []);
    assert_near(result.headline(result.default_metric()), 32.0, 1e-6);
    assert_near(result.headline(Metric::InputThroughput), 448.0, 1e-6);
    assert_near(result.headline(Metric::Latency), 250.0, 1e-6);
    for metric in [Metric::Ttft, Metric::Prefill, Metric::OutputThroughput, Metric::CacheHitRate] {
        assert_eq!(result.headline(metric), None, "{metric}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// Servers and agents are outside, so their counts may contradict each other.
    #[test]
    fn any_counts_give_hit_rates_from_0_to_1(
        raw in prop::collection::vec((0..3u32, any::<[Option<u32>; 4]>(), any::<u32>()), 1..8),
    ) {
        let turns = raw.iter().map(|&(number, [input, cached, ideal, shared], bytes)| Sample {
            input_tokens: input,
            cached_tokens: cached,
            ideal_cached_tokens: ideal,
            shared_bytes: shared,
            prompt_bytes: bytes,
            ..turn(0, number, 0.0, [0; 3])
        });
        let result = fixtures::result(conversation(1, 8), &[turns.collect()]);
        let whole = [Metric::CacheHitRate, Metric::IdealCacheHitRate].map(|rate| result.headline(rate));
        let by_turn = result.turns.iter().flat_map(|turn| [turn.cache_hit_rate, turn.ideal_cache_hit_rate]);
        for rate in by_turn.chain(whole).flatten() {
            prop_assert!((0.0..=1.0).contains(&rate), "{}", rate);
        }
    }
}
