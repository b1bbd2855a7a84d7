//! What a workload sends: conversations, their turns and their messages.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::image::Image;

/// One session with a model. A prompts artifact holds one conversation on each line, as JSON.
///
/// A lone user message is stored as a JSON string. The artifact's digest is part of the workload's
/// digest, so that form must never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Stored", from = "Stored")]
pub struct Conversation {
    /// The tools that every turn offers, in the form of OpenAI's API.
    pub tools: Vec<Value>,
    pub turns: Vec<Turn>,
}

/// One request. It holds only what it adds to the turns before it, so a session's size is linear
/// in its length.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// After the first turn, these start with the recorded reply to the turn before, if there is
    /// one.
    pub messages: Vec<Message>,
    /// The recorded pause before this turn.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub think_us: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

keyword! {
    pub enum Role {
        System = "system",
        User = "user",
        Assistant = "assistant",
        Tool = "tool",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    /// Generated words that bring the prompt to `tokens` tokens. The same `seed` and `index` give
    /// the same words on every machine.
    Filler {
        seed: u32,
        index: u32,
        tokens: u32,
    },
    Image(Image),
    /// What the model thought before a recorded reply.
    Reasoning(String),
    ToolCall(ToolCall),
    /// The only part of a message whose role is [`Role::Tool`].
    ToolResult {
        call_id: String,
        content: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// A JSON object, as text.
    pub arguments: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    UserMessage(String),
    Turns {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tools: Vec<Value>,
        turns: Vec<Turn>,
    },
}

impl Conversation {
    /// A conversation that is one user message.
    pub fn of_user(text: impl Into<String>) -> Self {
        Self { tools: Vec::new(), turns: vec![Turn::of_user(vec![Part::Text(text.into())])] }
    }

    /// The conversation's line in a prompts artifact, without the line feed.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a conversation is plain JSON")
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.turns.iter().flat_map(|turn| &turn.messages).flat_map(|message| &message.parts)
    }

    /// The conversation's text, if it is one user message.
    fn as_user_text(&self) -> Option<&str> {
        let [turn] = &self.turns[..] else { return None };
        let [Message { role: Role::User, parts }] = &turn.messages[..] else { return None };
        let [Part::Text(text)] = &parts[..] else { return None };
        (self.tools.is_empty() && turn.think_us == 0).then_some(text)
    }
}

impl Turn {
    /// A request that is one user message.
    pub fn of_user(parts: Vec<Part>) -> Self {
        Self { messages: vec![Message { role: Role::User, parts }], think_us: 0 }
    }
}

impl Message {
    pub fn of_text(role: Role, text: impl Into<String>) -> Self {
        Self { role, parts: vec![Part::Text(text.into())] }
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl From<Conversation> for Stored {
    fn from(conversation: Conversation) -> Self {
        match conversation.as_user_text() {
            Some(text) => Self::UserMessage(text.to_owned()),
            None => Self::Turns { tools: conversation.tools, turns: conversation.turns },
        }
    }
}

impl From<Stored> for Conversation {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::UserMessage(text) => Self::of_user(text),
            Stored::Turns { tools, turns } => Self { tools, turns },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_user_message_is_stored_as_a_string() {
        let stored = serde_json::to_string(&Conversation::of_user("Say \"hi\".")).unwrap();
        assert_eq!(stored, r#""Say \"hi\".""#);
    }

    #[test]
    fn any_conversation_survives_being_stored() {
        let system = Message { role: Role::System, parts: vec![Part::Text("Be brief.".into())] };
        let filler = Turn::of_user(vec![Part::Filler { seed: 1, index: 2, tokens: 64 }]);
        for conversation in [
            Conversation::of_user("Hello"),
            Conversation { tools: vec![serde_json::json!({})], ..Conversation::of_user("Hello") },
            Conversation {
                tools: Vec::new(),
                turns: vec![Turn { messages: vec![system], think_us: 5 }],
            },
            Conversation { tools: Vec::new(), turns: vec![filler.clone(), filler] },
        ] {
            let stored = serde_json::to_string(&conversation).unwrap();
            assert_eq!(serde_json::from_str::<Conversation>(&stored).unwrap(), conversation);
        }
    }
}
