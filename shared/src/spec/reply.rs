//! A model's reply, as a grader sees it.

use super::conversation::ToolCall;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reply<'a> {
    pub text: &'a str,
    pub tool_calls: &'a [ToolCall],
    /// Whether the reply reached `max_tokens`.
    pub at_limit: bool,
}

/// Returns the text after a reply's `<think>` block. If the block is never closed, the answer is
/// empty.
pub fn without_reasoning(reply: &str) -> &str {
    match reply.rsplit_once("</think>") {
        Some((_, answer)) => answer,
        None if reply.trim_start().starts_with("<think>") => "",
        None => reply,
    }
}
