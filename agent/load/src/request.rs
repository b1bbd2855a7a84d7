//! A request before it is sent, and after it has ended.

use regatta_shared::{results::sample::Sample, spec::conversation::ToolCall};
use serde::{Deserialize, Serialize};

/// What is known of a request before it is sent, apart from its body. The fields that a [`Sample`]
/// also has are copied there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub session: Option<u32>,
    pub turn: Option<u32>,
    pub prompt_bytes: u32,
    pub prompt_tokens: Option<u32>,
    pub asked_input_tokens: Option<u32>,
    pub asked_output_tokens: Option<u32>,
    pub ideal_cached_tokens: Option<u32>,
    pub shared_bytes: Option<u32>,
    /// The texts that the reply must embed or rank.
    pub items: Option<u32>,
    /// The limit on output tokens that the body sets.
    pub token_limit: u32,
    /// Whether the prompt ends inside a `<think>` block, so that the reply starts as reasoning.
    pub thinking: bool,
    /// Whether to return the reply's text and tool calls as well as its timings.
    pub keep_text: bool,
}

impl Request {
    /// The sample of the load's `number`th request, before anything has been observed.
    pub(crate) fn to_sample(&self, number: u32) -> Sample {
        Sample {
            request: number,
            session: self.session,
            turn: self.turn,
            prompt_bytes: self.prompt_bytes,
            prompt_tokens: self.prompt_tokens,
            asked_input_tokens: self.asked_input_tokens,
            asked_output_tokens: self.asked_output_tokens,
            ideal_cached_tokens: self.ideal_cached_tokens,
            shared_bytes: self.shared_bytes,
            items: self.items,
            ..Sample::default()
        }
    }
}

/// A request that has ended. The API key is masked in every field but `unmasked`.
pub struct Exchange {
    pub sample: Sample,
    /// The generated text, with any reasoning in `<think>` tags, and then any tool calls. Empty
    /// unless the request set `keep_text`.
    pub text: String,
    /// The raw event that held the server's token counts. `None` unless the request set
    /// `keep_text`.
    pub counters: Option<String>,
    pub unmasked: Unmasked,
}

/// The server's exact words. Grade and parse these, because a short key such as `42` can occur in
/// any text. Never store or show them.
pub struct Unmasked {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    pub error: Option<String>,
}
