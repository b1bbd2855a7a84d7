//! Accumulates the text, times and token counts of one reply, for every protocol.

use regatta_shared::{
    results::sample::{Sample, TokenSource},
    spec::conversation::ToolCall,
};

use super::{
    arrivals::{Arrival, Arrivals},
    failure::Failure,
    tool_calls::{Piece, ToolCalls},
    usage::Counts,
};

/// The limit on kept text. It fits the longest reply that a workload can request.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_COUNTERS_BYTES: usize = 8 << 10;
const THINK_OPEN: &str = "<think>";
const THINK_CLOSE: &str = "</think>";

#[derive(Default)]
pub(super) struct Reply {
    begun: bool,
    pub(super) token_limit: Option<u32>,
    arrivals: Arrivals,
    answer_start: AnswerStart,
    /// Whether reasoning came as ordinary text, inside `<think>` tags.
    has_think_tags: bool,
    /// The server's finish reason, and when it arrived.
    finish_reason: Option<(String, u64)>,
    counts: Counts,
    /// Whether the server has counted the reply as a whole, and not only the tokens so far.
    has_final_count: bool,
    engine_prefill_ns: Option<u64>,
    engine_decode_ns: Option<u64>,
    draft_tokens: Option<u32>,
    accepted_draft_tokens: Option<u32>,
    kept_text: Option<String>,
    tool_calls: ToolCalls,
    pub(super) counters: Option<String>,
    /// Whether the last text came in a reasoning field, so that `kept_text` has an unclosed
    /// `<think>` tag.
    is_reasoning: bool,
    /// The failure, if any, and the time at which the request ended.
    ended: Option<(Option<Failure>, u64)>,
}

/// A state machine that finds when the answer starts, after any reasoning. A server with no
/// reasoning parser (for example, on a raw prompt) sends the reasoning as ordinary text inside
/// `<think>` tags.
enum AnswerStart {
    /// Holds the text so far, which could be the start of `<think>`.
    Undecided(String),
    /// Inside a `<think>` block. Holds the last few characters, which could be the start of
    /// `</think>`.
    Thinking(String),
    /// The next text that is not white space starts the answer.
    NextText,
    /// The answer started at this time.
    At(u64),
}

impl Default for AnswerStart {
    fn default() -> Self {
        Self::Undecided(String::new())
    }
}

impl Reply {
    pub(super) fn new(thinking: bool, keep_text: bool) -> Self {
        let answer_start =
            if thinking { AnswerStart::Thinking(String::new()) } else { AnswerStart::default() };
        let opening = if thinking { THINK_OPEN } else { "" };
        Self { answer_start, kept_text: keep_text.then(|| opening.to_owned()), ..Self::default() }
    }

    /// Records that a valid event has arrived, with or without text.
    pub(super) fn begin(&mut self) {
        self.begun = true;
    }

    /// Records a chunk's text and arrival time. A chunk that brings no token, such as one that only
    /// gives the role, is not timed. `count` is the chunk's own count of the output tokens so far.
    pub(super) fn add_chunk(
        &mut self,
        reasoning: &str,
        answer: &str,
        calls: Vec<Piece>,
        count: Option<u32>,
        at: u64,
    ) -> Result<(), Failure> {
        let call_bytes: usize = calls.iter().map(Piece::bytes).sum();
        let was_counting = self.arrivals.has_running_count();
        let has_tokens = self.arrivals.add(Arrival {
            at,
            reasoning_bytes: reasoning.len() as u64,
            answer_bytes: (answer.len() + call_bytes) as u64,
            running_count: count,
        })?;
        let has_count = count > Some(0);
        if has_tokens {
            self.has_final_count = has_count && !was_counting;
        } else {
            self.has_final_count |= has_count && self.chunks() > 0;
        }
        if !reasoning.is_empty() && !matches!(self.answer_start, AnswerStart::At(_)) {
            self.answer_start = AnswerStart::NextText;
        }
        self.answer_start.scan(answer, at);
        if call_bytes > 0 && !matches!(self.answer_start, AnswerStart::At(_)) {
            self.answer_start = AnswerStart::At(at);
        }
        for piece in calls {
            self.tool_calls.add(piece, at);
        }
        self.has_think_tags |= matches!(self.answer_start, AnswerStart::Thinking(_));
        if let Some(kept) = &mut self.kept_text
            && kept.len() < MAX_TEXT_BYTES
        {
            if !reasoning.is_empty() {
                if !self.is_reasoning {
                    kept.push_str(THINK_OPEN);
                }
                self.is_reasoning = true;
                kept.push_str(reasoning);
            }
            if !answer.is_empty() {
                if self.is_reasoning {
                    kept.push_str(THINK_CLOSE);
                }
                self.is_reasoning = false;
                kept.push_str(answer);
            }
            kept.truncate(kept.ceil_char_boundary(MAX_TEXT_BYTES));
        }
        Ok(())
    }

    pub(super) fn set_finish_reason(&mut self, reason: String, at: u64) {
        self.finish_reason.get_or_insert((reason, at));
    }

    /// Stores the raw event that held the token counts, if the reply's text is being kept.
    pub(super) fn set_counters_event(&mut self, event: &[u8]) {
        if self.kept_text.is_some() && event.len() <= MAX_COUNTERS_BYTES {
            self.counters = Some(String::from_utf8_lossy(event).into_owned());
        }
    }

    pub(super) fn update_counts(&mut self, counts: Counts) {
        self.counts.update(counts);
    }

    pub(super) fn set_final_count(&mut self) {
        self.has_final_count = true;
    }

    pub(super) fn set_engine_times(&mut self, prefill_ns: Option<u64>, decode_ns: Option<u64>) {
        self.engine_prefill_ns = prefill_ns;
        self.engine_decode_ns = decode_ns;
    }

    pub(super) fn set_draft_counts(&mut self, drafted: u32, accepted: u32) {
        self.draft_tokens = Some(drafted);
        self.accepted_draft_tokens = Some(accepted);
    }

    /// Ends the reply. Calls after the first have no effect.
    pub(super) fn end(&mut self, failure: Option<Failure>, at: u64) {
        self.ended.get_or_insert((failure, at));
    }

    pub(super) fn has_begun(&self) -> bool {
        self.begun
    }

    /// Whether the server has said why it stopped generating.
    pub(super) fn has_finish_reason(&self) -> bool {
        self.finish_reason.is_some()
    }

    /// Whether anything shows that the reply was not cut short.
    pub(super) fn is_whole(&self) -> bool {
        let tokens = self.counts.output.unwrap_or(self.chunks());
        let is_full = self.token_limit.is_some_and(|limit| tokens >= limit);
        self.has_finish_reason() || self.has_final_count || is_full
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub(super) fn chunks(&self) -> u32 {
        self.arrivals.chunks()
    }

    pub(super) fn last_token_ns(&self) -> Option<u64> {
        self.arrivals.last_ns()
    }

    pub(super) fn finish(self, sample: &mut Sample) -> (String, Vec<ToolCall>) {
        let chunks = self.chunks();
        let (failure, ended_ns) = self.ended.unwrap_or_default();
        sample.ended_ns = ended_ns;
        let reasoning = self.counts.reasoning.filter(|_| !self.has_think_tags);
        self.arrivals.finish(Counts { reasoning, ..self.counts }, sample);
        sample.first_answer_ns =
            if let AnswerStart::At(at) = self.answer_start { Some(at) } else { None };
        sample.input_tokens = self.counts.input;
        sample.cached_tokens = self.counts.cached;
        (sample.output_tokens, sample.token_source) = match self.counts.output {
            Some(count) => (count, TokenSource::Server),
            None => (chunks, TokenSource::Chunks),
        };
        sample.engine_prefill_ns = self.engine_prefill_ns;
        sample.engine_decode_ns = self.engine_decode_ns;
        sample.draft_tokens = self.draft_tokens;
        sample.accepted_draft_tokens = self.accepted_draft_tokens;
        if let Some((reason, at)) = self.finish_reason {
            // The server counts the end-of-sequence token, but sends no text for it. That token
            // took a decode step like any other, so its time is the arrival of the finish reason.
            let has_end_token = reason == "stop" || reason == "tool_calls";
            if has_end_token && sample.streamed_tokens() > chunks {
                sample.last_token_ns = sample.last_token_ns.map(|last| last.max(at));
            }
            sample.finish_reason = Some(reason);
        }
        (sample.error_kind, sample.error_message) =
            failure.map(|failure| (failure.kind, failure.message)).unzip();
        let calls = self.tool_calls.finish(sample);
        self.kept_text.map(|text| (text, calls)).unwrap_or_default()
    }
}

impl AnswerStart {
    fn scan(&mut self, text: &str, at: u64) {
        match self {
            Self::At(_) => {}
            Self::NextText if text.trim().is_empty() => {}
            Self::NextText => *self = Self::At(at),
            Self::Undecided(seen) => {
                let seen = std::mem::take(seen) + text;
                let seen = seen.trim_start();
                if let Some(rest) = seen.strip_prefix(THINK_OPEN) {
                    *self = Self::Thinking(String::new());
                    self.scan(rest, at);
                } else if THINK_OPEN.starts_with(seen) {
                    *self = Self::Undecided(seen.to_owned());
                } else {
                    *self = Self::At(at);
                }
            }
            Self::Thinking(tail) => {
                let seen = std::mem::take(tail) + text;
                if let Some((_, rest)) = seen.split_once(THINK_CLOSE) {
                    *self = Self::NextText;
                    self.scan(rest, at);
                } else {
                    let start =
                        seen.floor_char_boundary(seen.len().saturating_sub(THINK_CLOSE.len()));
                    *tail = seen[start..].to_owned();
                }
            }
        }
    }
}
