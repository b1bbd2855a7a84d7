//! Checks that the server did the work that was asked for.

use std::collections::BTreeMap;

use super::delivery_checks::DeliveryChecks;
use crate::{
    base::{
        text,
        warning::{Code, Warning},
    },
    results::{
        report::RoundReport,
        result::RequestCounts,
        sample::{ErrorKind, Sample, TokenSource},
    },
    spec::{
        slots,
        workload::{Cache, Workload},
    },
};

/// Counts the requests that failed each check.
#[derive(Default)]
pub(super) struct Checks {
    samples: u64,
    first_errors: BTreeMap<ErrorKind, String>,
    /// The tokens of the longest prompt that did not fit, or 0 if the agent did not count them.
    longest_overflow: u32,
    cached: Mismatches,
    truncated: Mismatches,
    long_prompts: Mismatches,
    short_replies: Mismatches,
    long_replies: Mismatches,
    empty: u64,
    estimated: u64,
    delivery: DeliveryChecks,
}

/// A token count may be off by 2 tokens or 2%, because of a start token or a word that splits.
const SLACK_TOKENS: u32 = 2;
const SLACK_SHARE: f64 = 0.02;
/// A model puts 2 special tokens around a text to embed, and up to 4 around a pair to rank.
const MAX_SEPARATORS_PER_ITEM: u32 = 4;
/// No tokenizer packs 16 bytes of ordinary text into a token, so a lower count means that the
/// server dropped part of the prompt.
const MAX_BYTES_PER_TOKEN: u32 = 16;
const USUAL_BYTES_PER_TOKEN: u32 = 4;

impl Checks {
    pub(super) fn add(&mut self, sample: &Sample, workload: &Workload) {
        self.samples += 1;
        match sample.error_kind {
            None => {
                self.check_prompt(sample, workload);
                if workload.info().generates() {
                    self.check_reply_length(sample, workload);
                    self.empty += u64::from(sample.has_no_text());
                    self.delivery.add(sample, workload);
                }
            }
            Some(ErrorKind::CutOff) => {}
            Some(kind) => {
                let message = || sample.error_message.clone().unwrap_or_default();
                self.first_errors.entry(kind).or_insert_with(message);
                if kind == ErrorKind::ContextOverflow {
                    let tokens = sent_tokens(sample).unwrap_or(0);
                    self.longest_overflow = self.longest_overflow.max(tokens);
                }
            }
        }
    }

    fn check_prompt(&mut self, sample: &Sample, workload: &Workload) {
        let input = sample.input_tokens;
        let cached = sample.cached_tokens.unwrap_or(0);
        self.cached.add_if(
            cached > 0 && workload.cache == Cache::Cold && !workload.info().graded,
            input.unwrap_or(0),
            cached,
        );
        let Some(input) = input else { return };
        let Some(sent) = sent_tokens(sample).or(workload.prompts.tokens()) else {
            let min_tokens = sample.prompt_bytes / MAX_BYTES_PER_TOKEN;
            let likely_tokens = sample.prompt_bytes / USUAL_BYTES_PER_TOKEN;
            self.truncated.add_if(input < min_tokens, likely_tokens, input);
            return;
        };
        let slack = SLACK_TOKENS.max((f64::from(sent) * SLACK_SHARE) as u32);
        self.truncated.add_if(input.saturating_add(slack) < sent, sent, input);
        // Only the server knows how many tokens an image takes.
        if !workload.has_images() {
            let separators = sample.items.unwrap_or(0).saturating_mul(MAX_SEPARATORS_PER_ITEM);
            let longest = sent.saturating_add(slack).saturating_add(separators);
            self.long_prompts.add_if(input > longest, sent, input);
        }
    }

    fn check_reply_length(&mut self, sample: &Sample, workload: &Workload) {
        let asked = sample.asked_output_tokens.unwrap_or(workload.output_tokens);
        let output = sample.output_tokens;
        let server_counted = sample.token_source == TokenSource::Server;
        let hit_a_limit = sample.hit_a_limit();
        // Counting chunks gives too few tokens, so a reply without the server's count is called
        // short only if it ended before the token limit.
        let should_be_full = if server_counted {
            workload.info().forces_length || hit_a_limit
        } else {
            workload.info().forces_length && !hit_a_limit
        };
        self.short_replies.add_if(should_be_full && output < asked, asked, output);
        self.long_replies.add_if(output > asked.saturating_add(SLACK_TOKENS), asked, output);
        self.estimated += u64::from(!server_counted);
    }

    pub(super) fn tokens_are_estimated(&self) -> bool {
        self.estimated > 0
    }

    pub(super) fn warnings(
        &self,
        workload: &Workload,
        requests: &RequestCounts,
        reports: &[RoundReport],
        is_running_server: bool,
    ) -> Vec<Warning> {
        let max_context = reports.iter().find_map(|report| report.shape?.max_context);
        let failures = self.failed_requests(requests, is_running_server, max_context);
        let mut warnings = Vec::from_iter(failures);
        warnings.extend(self.work_warnings(requests));
        warnings.extend(time_cap(workload, requests));
        warnings
    }

    fn failed_requests(
        &self,
        requests: &RequestCounts,
        is_running_server: bool,
        max_context: Option<u64>,
    ) -> Option<Warning> {
        let failed = requests.failed.filter(|failed| *failed > 0)?;
        let causes = requests.errors.iter().map(|(kind, count)| {
            let message = self.first_errors.get(kind).map_or("", String::as_str);
            format!("{count} {kind} ({})", text::shorten(message, 300))
        });
        let causes = causes.collect::<Vec<_>>().join("; ");
        let mut message = format!("{failed} of {} requests failed: {causes}", self.samples);
        if requests.abandoned > 0 {
            let turns = text::counted(requests.abandoned, "later turn");
            message += &format!("; that ended their sessions, and left {turns} unsent");
        }

        let overflowed = requests.errors.contains_key(&ErrorKind::ContextOverflow);
        let passed_limit = max_context.filter(|limit| u64::from(self.longest_overflow) >= *limit);
        let fix = match (overflowed, is_running_server, passed_limit) {
            (false, true, _) => "the server's own log may say more",
            (false, false, _) => "`regatta logs` shows the engine's log",
            (true, true, _) => "use shorter prompts, or start the server with a larger context",
            (true, false, None) => "raise `context`, which the slots share",
            (true, false, Some(limit)) => &slots::model_limit_advice(limit),
        };
        let advice = format!("they count only towards the elapsed time; {fix}");
        Some(Warning::new(Code::FailedRequests, message, advice))
    }

    fn work_warnings(&self, requests: &RequestCounts) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |code, count: u64, total: u64, what: String, advice: &str| {
            if count > 0 {
                warnings.push(Warning::new(code, format!("{count} of {total} {what}"), advice));
            }
        };
        let completed = requests.completed.unwrap_or(0);
        let Mismatches { requests: count, expected, found } = self.cached;
        let what = format!("prompts came partly from a cache ({found} of their {expected} tokens)");
        let advice = "TTFT and input throughput look too good; turn the server's prefix cache off";
        warn(Code::CachedTokens, count, completed, what, advice);

        let (sent, seen) = self.truncated.means();
        let what = format!("prompts were cut short: about {sent} tokens sent, {seen} counted");
        let advice = "raise the server's context size, or check that it counts cached tokens";
        warn(Code::TruncatedPrompts, self.truncated.requests, completed, what, advice);

        let (sent, seen) = self.long_prompts.means();
        let what = format!("prompts were longer than planned: {seen} tokens, not {sent}");
        let advice =
            "the server adds a template or tokenizes differently; a warm-up corrects for that";
        warn(Code::PromptLength, self.long_prompts.requests, completed, what, advice);

        let (asked, got) = self.short_replies.means();
        let what = format!("replies were short: {got} tokens on average, not {asked}");
        let advice =
            "the engine cannot force a length or ran out of context; speeds are still valid";
        warn(Code::ShortOutputs, self.short_replies.requests, completed, what, advice);

        let (asked, got) = self.long_replies.means();
        let what = format!("replies passed the limit of {asked} tokens, with {got} on average");
        warn(
            Code::LongOutputs,
            self.long_replies.requests,
            completed,
            what,
            "the server ignores `max_tokens`",
        );

        let what = "replies had no text, so they have no TTFT or decode speed".to_owned();
        warn(Code::EmptyOutputs, self.empty, completed, what, "use prompts that ask for a reply");

        let what = "replies came with no token count, so their chunks were counted".to_owned();
        let advice = "speeds are estimates and may be far too low; have the server report `usage`";
        warn(Code::EstimatedTokens, self.estimated, completed, what, advice);

        warnings.extend(self.delivery.warnings());
        warnings
    }
}

/// The prompt's length by the agent's count, or else the length that was planned for it.
fn sent_tokens(sample: &Sample) -> Option<u32> {
    sample.prompt_tokens.or(sample.asked_input_tokens)
}

/// The requests whose token count was not the expected one, with the sums of both counts.
#[derive(Default)]
struct Mismatches {
    requests: u64,
    expected: u64,
    found: u64,
}

impl Mismatches {
    fn add_if(&mut self, is_mismatch: bool, expected: u32, found: u32) {
        if is_mismatch {
            self.requests += 1;
            self.expected += u64::from(expected);
            self.found += u64::from(found);
        }
    }

    /// Returns the mean expected count and the mean count that was found.
    fn means(&self) -> (u64, u64) {
        let mean = |total: u64| (total as f64 / self.requests.max(1) as f64).round() as u64;
        (mean(self.expected), mean(self.found))
    }
}

fn time_cap(workload: &Workload, requests: &RequestCounts) -> Option<Warning> {
    let unsent = requests.unsent - requests.abandoned;
    let cut_off = requests.cut_off;
    if unsent + cut_off == 0 {
        return None;
    }
    let cap = workload.max_seconds?;
    let message = format!(
        "the time cap of {cap} s was hit: {} never sent, and {cut_off} cut off",
        text::counted(unsent, "request"),
    );
    Some(Warning::new(
        Code::TimeCap,
        message,
        "raise `max_seconds`, so that every job does the same work",
    ))
}
