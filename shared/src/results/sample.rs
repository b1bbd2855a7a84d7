//! One request, as the agent saw it. Every figure is derived from samples.

use serde::Serialize;

use crate::spec::grade::Grade;

/// Instants are nanoseconds since the round began, on the agent's monotonic clock.
/// `result.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Sample {
    pub request: u32,
    pub planned_ns: u64,
    pub sent_ns: Option<u64>,
    pub first_token_ns: Option<u64>,
    pub first_answer_ns: Option<u64>,
    pub last_token_ns: Option<u64>,
    pub ended_ns: u64,
    pub connect_ns: Option<u64>,
    pub read_lag_ns: Option<u64>,
    pub chunk_gaps_us: Vec<u32>,
    pub prompt_bytes: u32,
    pub prompt_tokens: Option<u32>,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub output_tokens: u32,
    pub hidden_tokens: Option<u32>,
    pub first_chunk_tokens: Option<u32>,
    pub draft_tokens: Option<u32>,
    pub accepted_draft_tokens: Option<u32>,
    pub token_source: TokenSource,
    pub engine_prefill_ns: Option<u64>,
    pub engine_decode_ns: Option<u64>,
    pub finish_reason: Option<String>,
    pub error_kind: Option<ErrorKind>,
    pub error_message: Option<String>,
    pub grade: Option<Grade>,
    pub session: Option<u32>,
    pub turn: Option<u32>,
    pub asked_input_tokens: Option<u32>,
    pub asked_output_tokens: Option<u32>,
    pub ideal_cached_tokens: Option<u32>,
    pub shared_bytes: Option<u32>,
    pub tool_calls: Option<u32>,
    pub first_tool_call_ns: Option<u64>,
    pub items: Option<u32>,
}

impl Sample {
    /// Whether the reply was ended by a token limit rather than by the model.
    pub fn hit_a_limit(&self) -> bool {
        self.finish_reason.as_deref() == Some("length")
    }

    /// Whether the reply was empty. An engine with no server streams nothing, so its count decides.
    pub fn has_no_text(&self) -> bool {
        match self.sent_ns {
            Some(_) => self.first_token_ns.is_none(),
            None => self.output_tokens == 0,
        }
    }

    /// The output tokens that arrived from the first chunk to the last.
    pub fn streamed_tokens(&self) -> u32 {
        self.output_tokens.saturating_sub(self.hidden_tokens.unwrap_or(0))
    }
}

keyword! {
    /// Where a count of output tokens came from.
    #[derive(Default)]
    pub enum TokenSource {
        Server = "server",
        /// The number of chunks with text. A chunk may hold several tokens, so this is a lower bound.
        #[default]
        Chunks = "chunks",
        ..
    }
}

keyword! {
    pub enum ErrorKind {
        Connect = "connect",
        ContextOverflow = "context_overflow",
        /// HTTP 401 or 403.
        Unauthorized = "unauthorized",
        /// HTTP 429 or 503.
        Overloaded = "overloaded",
        /// Any other HTTP status except 200.
        HttpStatus = "http_status",
        /// The server reported an error after the stream had started.
        StreamError = "stream_error",
        /// The stream ended without its final event.
        Incomplete = "incomplete",
        /// The reply did not follow the expected protocol.
        Malformed = "malformed",
        FirstTokenTimeout = "first_token_timeout",
        IdleTimeout = "idle_timeout",
        RequestTimeout = "request_timeout",
        /// The time cap ended the request. Such a request does not count as failed.
        CutOff = "cut_off",
        ..
    }
}
