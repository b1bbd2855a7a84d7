//! Adds up the messages of a session, turn by turn.

use std::sync::Arc;

use regatta_load::reply_placeholder;
use regatta_shared::spec::conversation::{Message, Part, Role};
use serde_json::Value;

use super::generated::Generated;
use crate::engines::{Chat, ChatMessage};

#[derive(Default)]
pub(super) struct Transcript {
    messages: Vec<ChatMessage>,
    turns: usize,
    live: LiveReplies,
}

/// The places in a prompt that the model's own replies will fill.
#[derive(Clone, Default)]
pub(super) struct LiveReplies {
    pub(super) count: u32,
    pub(super) placeholder_bytes: u32,
    /// The recorded reply to the turn before, which is sent if the model's reply is empty.
    pub(super) recorded: String,
    /// The length of all the recorded replies.
    pub(super) recorded_bytes: u64,
}

impl Transcript {
    /// Adds a turn's new messages, and returns its whole request. `image_seed` changes generated
    /// images.
    pub(super) fn add_turn(
        &mut self,
        tools: Arc<[Value]>,
        messages: &[Message],
        is_live: bool,
        image_seed: u64,
    ) -> (Chat, LiveReplies) {
        let mut added: Vec<_> =
            messages.iter().map(|message| join_parts(message, image_seed)).collect();
        self.live.recorded.clear();
        if is_live && self.turns > 0 {
            self.leave_room_for_reply(&mut added);
        }
        self.messages.append(&mut added);
        self.turns += 1;
        (Chat { tools, messages: self.messages.clone() }, self.live.clone())
    }

    /// A recorded reply that calls a tool stays, because a strict server refuses a tool's result
    /// that answers no call.
    fn leave_room_for_reply(&mut self, added: &mut Vec<ChatMessage>) {
        let uses_tool =
            |message: &ChatMessage| message.role == Role::Tool || !message.tool_calls.is_empty();
        if added.iter().any(uses_tool) {
            return;
        }
        if added.first().is_some_and(|first| first.role == Role::Assistant) {
            self.live.recorded = added.remove(0).content;
        }
        let placeholder = reply_placeholder(self.turns - 1);
        self.live.count += 1;
        self.live.placeholder_bytes += placeholder.len() as u32;
        self.live.recorded_bytes += self.live.recorded.len() as u64;
        added.insert(0, ChatMessage::new(Role::Assistant, placeholder));
    }
}

/// Filler gets its estimated length.
fn join_parts(message: &Message, image_seed: u64) -> ChatMessage {
    let mut joined = ChatMessage::new(message.role, "");
    for part in &message.parts {
        match part {
            Part::Text(text) => joined.content += text,
            &Part::Filler { seed, index, tokens } => {
                joined.content += &Generated::Filler { seed, index, tokens }.estimated_text(0);
            }
            Part::Image(image) => joined.images.push(image.data_url(image_seed)),
            Part::Reasoning(text) => joined.reasoning.get_or_insert_default().push_str(text),
            Part::ToolCall(call) => joined.tool_calls.push(call.clone()),
            Part::ToolResult { call_id, content } => {
                joined.call_id = Some(call_id.clone());
                joined.content += content;
            }
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(role: Role, text: &str) -> Message {
        Message { role, parts: vec![Part::Text(text.into())] }
    }

    /// The contents of the last request of a session.
    fn last_request(turns: &[&[Message]], is_live: bool) -> Vec<String> {
        let mut transcript = Transcript::default();
        let mut chat = Chat::default();
        for messages in turns {
            chat = transcript.add_turn(Arc::default(), messages, is_live, 0).0;
        }
        chat.messages.into_iter().map(|message| message.content).collect()
    }

    #[test]
    fn live_history_replaces_every_reply_but_one_that_a_tool_answers() {
        let turns: [&[_]; 4] = [
            &[said(Role::User, "a")],
            &[said(Role::Assistant, "b"), said(Role::User, "c")],
            &[said(Role::Assistant, "call"), said(Role::Tool, "result")],
            &[said(Role::User, "d")],
        ];
        assert_eq!(last_request(&turns, false), ["a", "b", "c", "call", "result", "d"]);
        let [first, third] = [0, 2].map(reply_placeholder);
        assert_eq!(
            last_request(&turns, true),
            ["a", first.as_str(), "c", "call", "result", third.as_str(), "d"]
        );
    }
}
