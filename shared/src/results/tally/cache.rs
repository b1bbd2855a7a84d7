//! The prefix cache's hit rates: the one that the server achieved, and the ideal one.

use std::collections::HashMap;

use super::count::add_count;
use crate::{
    base::warning::{Code, Warning},
    results::{metrics::request, sample::Sample},
};

/// The hit rate may pass the ideal one by 5 points, because the ideal one may be an estimate.
const MAX_EXCESS_SHARE: f64 = 0.05;
/// A chat template's opening comes before the round's marker, so every prompt may share it.
const MAX_TEMPLATE_TOKENS: u64 = 64;

/// Sums over completed requests.
#[derive(Clone, Copy)]
pub(super) struct Hits {
    /// Unknown if any request lacks a count.
    pub(super) input_tokens: Option<u64>,
    /// Unknown until a request has a count. SGLang leaves out a count of 0, so a server that reports
    /// hits for some requests had none in the others.
    pub(super) cached_tokens: Option<u64>,
    ideal_tokens: Option<u64>,
}

impl Default for Hits {
    fn default() -> Self {
        Self { input_tokens: Some(0), cached_tokens: None, ideal_tokens: Some(0) }
    }
}

impl Hits {
    /// Adds a completed request, of whose prompt a perfect cache would have held `ideal_tokens`.
    pub(super) fn add(&mut self, sample: &Sample, ideal_tokens: Option<u32>) {
        let input_tokens = request::input_tokens(sample);
        let within_prompt = |tokens: u32| tokens.min(input_tokens.unwrap_or(u32::MAX));
        add_count(&mut self.input_tokens, input_tokens);
        add_count(&mut self.ideal_tokens, ideal_tokens.map(within_prompt));
        if let Some(cached) = sample.cached_tokens {
            *self.cached_tokens.get_or_insert(0) += u64::from(within_prompt(cached));
        }
    }

    pub(super) fn rate(self) -> Option<f64> {
        self.share_of_input(self.cached_tokens?)
    }

    pub(super) fn ideal_rate(self) -> Option<f64> {
        self.share_of_input(self.ideal_tokens?)
    }

    /// Warns if the server reused more than these requests share, so the rest came from elsewhere.
    pub(super) fn unplanned(self, requests: u64) -> Option<Warning> {
        let rate = self.rate()?;
        let ideal = self.ideal_rate()?;
        let templates = self.share_of_input(requests * MAX_TEMPLATE_TOKENS)?;
        let message = format!(
            "{:.0}% of prompt tokens came from the cache, although the round's prompts share only \
             {:.0}%",
            100.0 * rate,
            100.0 * ideal,
        );
        let advice = "the server reused other work or adds a long prompt of its own, so TTFT may \
                      look too good";
        (rate - ideal > MAX_EXCESS_SHARE.max(templates))
            .then(|| Warning::new(Code::UnplannedHits, message, advice))
    }

    fn share_of_input(self, tokens: u64) -> Option<f64> {
        Some(tokens as f64 / self.input_tokens.filter(|input| *input > 0)? as f64)
    }
}

/// Gives the tokens that a perfect cache would have held of each prompt of one round.
#[derive(Default)]
pub(super) struct IdealCache {
    latest_by_session: HashMap<u32, Size>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: u32,
    tokens: u32,
}

impl IdealCache {
    /// Call this for a round's requests in their planned order.
    ///
    /// An agent without a tokenizer knows only how many bytes are shared. The server has counted
    /// the session's last prompt, so only the shared bytes after that prompt need an estimate.
    pub(super) fn tokens_of(&mut self, sample: &Sample) -> Option<u32> {
        let prompt = Size { bytes: sample.prompt_bytes, tokens: request::input_tokens(sample)? };
        let previous =
            sample.session.and_then(|session| self.latest_by_session.insert(session, prompt));
        if sample.ideal_cached_tokens.is_some() {
            return sample.ideal_cached_tokens;
        }
        let shared_bytes = sample.shared_bytes?.min(prompt.bytes);
        let counted =
            previous.filter(|previous| previous.bytes <= shared_bytes).unwrap_or_default();

        let new_tokens = f64::from(prompt.tokens.saturating_sub(counted.tokens));
        let new_bytes = f64::from(prompt.bytes - counted.bytes).max(1.0);
        let estimated = new_tokens * f64::from(shared_bytes - counted.bytes) / new_bytes;
        Some(counted.tokens + estimated.round() as u32)
    }
}
