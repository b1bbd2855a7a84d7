//! Checks that speculative decoding, which sends its tokens in bursts, makes no figure wrong.

use super::*;
use crate::{
    base::{digest::Digest, warning::Code},
    fixtures::{self, assert_near},
    fleet::peaks::Peak,
    spec::{gguf::Shape, workload::Prompts},
};

/// A reply of 25 tokens. Prefill takes 0.1 s and gives one token. Then each of 6 steps takes 0.1 s,
/// drafts 4 tokens and accepts 3. Nothing arrives before the end of step `first_step`.
fn speculated(first_step: u32) -> Sample {
    let arrival_us = |token: u32| {
        let step = token.div_ceil(4).max(first_step);
        100_000 * (1 + step) + token
    };
    let first_token = f64::from(arrival_us(0)) / 1e6;
    let last_token = f64::from(arrival_us(24)) / 1e6;
    Sample {
        chunk_gaps_us: (0..24).map(|token| arrival_us(token + 1) - arrival_us(token)).collect(),
        draft_tokens: Some(24),
        accepted_draft_tokens: Some(18),
        engine_decode_ns: Some(600_000_000),
        ..fixtures::sample(0.0, first_token, last_token, 25)
    }
}

fn workload(requests: u32) -> Workload {
    let prompts = Prompts::Listed(Digest::of("real text"));
    Workload { prompts, requests, output_tokens: 25, ..fixtures::workload() }
}

fn result(sample: Sample) -> JobResult {
    fixtures::result(workload(1), &[vec![sample]])
}

#[test]
fn bursts_of_accepted_tokens_are_not_buffering_and_the_gaps_are_those_between_steps() {
    let result = result(speculated(0));
    assert_eq!(result.warnings, []);
    assert_near(result.headline(Metric::DraftAcceptance), 0.75, 1e-9);
    assert_eq!(result.sources[&Metric::DraftAcceptance], Source::Engine);
    assert_near(result.headline(Metric::Decode), 40.0, 0.01);
    assert_near(result.headline(Metric::ChunkGap), 100.0, 0.2);
}

#[test]
fn speculation_on_random_text_is_warned_of_even_if_the_plan_did_not_ask_for_it() {
    let fixed = Workload { prompts: Prompts::GeneratedTokens(100), ..workload(1) };
    let result = fixtures::result(fixed, &[vec![speculated(0)]]);
    let [warning] = &result.warnings[..] else { panic!("{:?}", result.warnings) };
    assert_eq!(warning.code, Code::SyntheticPrompts);
    assert!(warning.message.contains("acceptance of 75%"), "{}", warning.message);
}

/// llama-server sent this reply in 4 steps. It accepted 2 tokens that came after the end token.
#[test]
fn every_step_has_its_gap_in_a_reply_that_ends_inside_a_draft() {
    let result = result(Sample {
        chunk_gaps_us: vec![44_201, 40_744, 341_774, 2_223, 0, 0, 0, 0, 0, 0, 0, 297_919],
        draft_tokens: Some(16),
        accepted_draft_tokens: Some(11),
        engine_decode_ns: Some(726_372_000),
        ..fixtures::sample(0.0, 2.405_503, 3.132_366, 14)
    });
    let Figure::Distribution(gaps) = result.metrics[&Metric::ChunkGap] else { panic!() };
    assert_eq!(gaps.count, Some(4));
    assert_near(gaps.min, 40.7, 0.1);
    assert_near(result.headline(Metric::Decode), 13.0 / 0.726, 0.05);
}

#[test]
fn a_first_token_without_text_does_not_change_the_decode_speed() {
    let mut sample = speculated(1);
    sample.chunk_gaps_us.remove(0);
    let result = result(sample);
    assert_eq!(result.warnings, []);
    assert_near(result.headline(Metric::Decode), 40.0, 0.01);
}

#[test]
fn a_buffer_in_front_of_a_speculating_server_is_still_found() {
    let result = result(speculated(3));
    assert_eq!(result.warnings[0].code, Code::BufferedStream);
    assert_eq!(result.headline(Metric::Decode), None);
}

#[test]
fn acceptance_weighs_each_drafted_token_and_its_interval_ends_at_1() {
    let drafted = |drafted, accepted| Sample {
        draft_tokens: drafted,
        accepted_draft_tokens: accepted,
        ..speculated(0)
    };
    let rounds = [
        vec![drafted(Some(10), Some(10)), drafted(None, None)],
        vec![drafted(Some(80), Some(15)), drafted(Some(10), Some(0))],
    ];
    let both = fixtures::result(workload(2), &rounds);
    assert_near(both.headline(Metric::DraftAcceptance), 0.25, 1e-9);
    assert_eq!(both.intervals[&Metric::DraftAcceptance].high, 1.0);

    assert_eq!(result(drafted(Some(9), Some(0))).headline(Metric::DraftAcceptance), Some(0.0));
    assert_eq!(result(drafted(None, None)).headline(Metric::DraftAcceptance), None);
}

#[test]
fn the_bandwidth_is_no_ceiling_for_speculation() {
    let measure = |sample: Sample| {
        let mut report = fixtures::report(1);
        report.peak = Some(Peak { bandwidth_gb_s: 20.0, tflops: None, source: "a table".into() });
        report.shape = Some(Shape { active_bytes: Some(1_000_000_000), ..Shape::default() });
        let mut tally = Tally::new(workload(1));
        tally.add(&sample);
        tally.end_round(1, report);
        let mut result = JobResult::default();
        tally.finish(&mut result);
        result
    };
    let plain = measure(fixtures::sample(0.0, 0.1, 0.7, 25));
    assert_eq!(plain.warnings[0].code, Code::AboveCeiling);
    let speculating = measure(speculated(0));
    assert_eq!(speculating.warnings, []);
    assert_eq!(speculating.headline(Metric::DecodeShare), None);
}
