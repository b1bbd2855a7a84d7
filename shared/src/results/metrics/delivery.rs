//! Finds the replies whose arrival times do not show when their tokens were generated, because the
//! server hid some tokens or something held them back. Speculative decoding also sends bursts, one
//! for each of its steps, and those are not buffering.

use std::{borrow::Cow, cmp::Reverse};

use crate::results::sample::Sample;

/// An empty `<think>` block has 4 tokens, and a server may count those as reasoning.
const MAX_HARMLESS_HIDDEN_TOKENS: u32 = 4;
/// Fewer tokens than this may arrive together even if nothing buffers them.
const MIN_BUFFERED_TOKENS: u32 = 8;
/// Tokens that arrive less than 20 µs apart on average were generated earlier and buffered.
const MIN_NS_PER_TOKEN: u64 = 20_000;
/// If the first chunk holds over 20% of a reply, too little of the reply's time was seen.
const MAX_FIRST_CHUNK_SHARE: f64 = 0.2;
/// Two chunks are in one burst if their gap is below 0.5 ms and below a tenth of the mean gap.
const MAX_BURST_GAP_US: f64 = 500.0;
const MAX_BURST_GAP_SHARE: f64 = 0.1;
/// A small buffer gives bursts of only 3 chunks. It shows by doing so at least 5 times in a reply.
const MIN_SMALL_BURST_CHUNKS: usize = 3;
const MIN_SMALL_BURSTS: usize = 5;
/// A call that streams token by token still has no chunk for its closing tag and the end token.
const MAX_UNSTREAMED_CALL_TOKENS: usize = 2;
/// A step that checks a long draft takes longer than the mean step.
const MAX_FIRST_STEP_IN_MEAN_STEPS: u64 = 2;

/// Whether the server generated tokens that it did not stream, so that TTFT is not prefill alone.
pub(crate) fn hides_tokens(sample: &Sample) -> bool {
    sample.hidden_tokens > Some(MAX_HARMLESS_HIDDEN_TOKENS)
}

/// Whether the reply opened with a tool call that the server held back until it had recognised the
/// call, or had all of it. TTFT then includes decoding an unknown number of tokens.
pub(crate) fn held_tool_call(sample: &Sample) -> bool {
    let opens_with_call =
        sample.first_tool_call_ns.is_some() && sample.first_tool_call_ns <= sample.first_token_ns;
    let chunks = 1 + sample.chunk_gaps_us.len();
    let unseen_tokens = (sample.output_tokens as usize).saturating_sub(chunks);
    opens_with_call && (unseen_tokens > MAX_UNSTREAMED_CALL_TOKENS || is_buffered(sample))
}

/// Whether the reply's first token was held back until many more had been generated.
pub(crate) fn is_buffered(sample: &Sample) -> bool {
    let Some(decode_ns) = decode_ns(sample) else { return false };
    let tokens = sample.streamed_tokens();
    let came_at_once =
        tokens >= MIN_BUFFERED_TOKENS && decode_ns < u64::from(tokens - 1) * MIN_NS_PER_TOKEN;
    let has_large_first_chunk = sample.first_chunk_tokens.is_some_and(|held| {
        held >= MIN_BUFFERED_TOKENS && f64::from(held) > f64::from(tokens) * MAX_FIRST_CHUNK_SHARE
    });
    let opens_with_block =
        opens_with_burst(sample, decode_ns) && first_step_tokens(sample).is_none();
    came_at_once || has_large_first_chunk || opens_with_block
}

/// The tokens that had been generated when the first text arrived.
pub(crate) fn first_tokens(sample: &Sample) -> u32 {
    first_step_tokens(sample).max(sample.first_chunk_tokens).unwrap_or(1)
}

/// The gaps between chunks, in any order. An accepted draft token is sent together with the other
/// tokens of its step, so of a speculating server's gaps only those between steps are returned.
pub(crate) fn step_gaps_us(sample: &Sample) -> Cow<'_, [u32]> {
    let gaps = &sample.chunk_gaps_us;
    match speculative_steps(sample) {
        Some(steps) => {
            let mut longest_first = gaps.clone();
            longest_first.sort_unstable_by_key(|gap| Reverse(*gap));
            longest_first.truncate(steps as usize);
            Cow::Owned(longest_first)
        }
        None => Cow::Borrowed(gaps),
    }
}

fn decode_ns(sample: &Sample) -> Option<u64> {
    Some(sample.last_token_ns?.saturating_sub(sample.first_token_ns?))
}

/// The decode steps of a reply that had draft tokens accepted. Prefill gives the first token, and
/// each step gives one token more than it accepts. That undercounts if the server also accepted
/// tokens after the end token, so the pauses between bursts are counted too.
fn speculative_steps(sample: &Sample) -> Option<u32> {
    let accepted = sample.accepted_draft_tokens.filter(|accepted| *accepted > 0)?;
    let by_counts = sample.output_tokens.saturating_sub(accepted).saturating_sub(1);
    let gaps = &sample.chunk_gaps_us;
    let min_pause_us = mean_gap_us(gaps, decode_ns(sample)?) * MAX_BURST_GAP_SHARE;
    let pauses = gaps.iter().filter(|gap| f64::from(**gap) > min_pause_us).count();
    Some(by_counts.max(pauses as u32).max(1))
}

/// The tokens of a speculating server's first step, if its reply opens with them. Usually the first
/// token comes alone, but not if it has no text, such as half of a character. The engine's own
/// clock tells this from a buffer, because the client then missed only one step.
fn first_step_tokens(sample: &Sample) -> Option<u32> {
    let steps = speculative_steps(sample)?;
    let decode_ns = decode_ns(sample)?;
    let engine_ns = sample.engine_decode_ns?;
    let max_step_ns = (engine_ns / u64::from(steps)).saturating_mul(MAX_FIRST_STEP_IN_MEAN_STEPS);
    let is_one_step = engine_ns.saturating_sub(decode_ns) <= max_step_ns;

    let gaps = &sample.chunk_gaps_us;
    let is_in_burst = burst_test(gaps, decode_ns);
    let chunks = 1 + gaps.iter().take_while(|gap| is_in_burst(**gap)).count() as u32;
    let has_textless_token = sample.streamed_tokens() as usize > 1 + gaps.len();
    (chunks > 1 && is_one_step).then_some(chunks + u32::from(has_textless_token))
}

fn mean_gap_us(gaps: &[u32], decode_ns: u64) -> f64 {
    decode_ns as f64 / 1e3 / gaps.len().max(1) as f64
}

/// Returns a function that says whether one of these gaps is inside a burst.
fn burst_test(gaps: &[u32], decode_ns: u64) -> impl Fn(u32) -> bool {
    let max_gap_us = MAX_BURST_GAP_US.min(mean_gap_us(gaps, decode_ns) * MAX_BURST_GAP_SHARE);
    move |gap| f64::from(gap) < max_gap_us
}

fn opens_with_burst(sample: &Sample, decode_ns: u64) -> bool {
    let gaps = &sample.chunk_gaps_us;
    let mean_gap_us = mean_gap_us(gaps, decode_ns);
    let is_in_burst = burst_test(gaps, decode_ns);
    let chunks = 1 + gaps.iter().take_while(|gap| is_in_burst(**gap)).count();

    // A client that reads late makes a burst of its own, which `client_limited` reports.
    let read_lag_us = sample.read_lag_ns.unwrap_or(0) as f64 / 1e3;
    if chunks < MIN_SMALL_BURST_CHUNKS || read_lag_us > chunks as f64 * mean_gap_us / 2.0 {
        return false;
    }
    let gaps_in_bursts = gaps.iter().filter(|gap| is_in_burst(**gap)).count();
    let bursts = 1 + gaps.len() - gaps_in_bursts;
    chunks >= MIN_BUFFERED_TOKENS as usize || (MIN_SMALL_BURSTS..=gaps_in_bursts).contains(&bursts)
}
