//! The built-in sessions, for when there is no data set. Digests hold their text, so a change to
//! either file would split every user's history.

use std::io::Write;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    collector::{Collector, Counts},
    error::DatasetError,
    extract::{Extract, SessionOptions},
};

keyword! {
    pub enum BuiltinSessions {
        Chat = "chat",
        CodingAgent = "coding-agent",
    }
}

/// One set, as its file has it.
#[derive(Deserialize)]
struct Script {
    system: String,
    /// Opens each session's first message, before the session's number.
    label: String,
    #[serde(default)]
    tools: Vec<Value>,
    sessions: Vec<Session>,
}

#[derive(Deserialize)]
struct Session {
    opening: String,
    steps: Vec<Step>,
}

/// A reply, and then the result of its call or else the user's next message.
#[derive(Deserialize)]
struct Step {
    reply: String,
    call: Option<Value>,
    next: Option<String>,
}

impl BuiltinSessions {
    /// Writes the artifact of `count` sessions. The scripts come round again, but each session
    /// opens with a number of its own, so two sessions share only their system prompt and tools.
    pub fn write(
        self,
        options: SessionOptions,
        count: u32,
        mut artifact: impl Write,
    ) -> Result<Counts, DatasetError> {
        let text = match self {
            Self::Chat => include_str!("chat.toml"),
            Self::CodingAgent => include_str!("coding-agent.toml"),
        };
        let script: Script = toml::from_str(text).expect("a test reads each built-in set");
        let mut collector = Collector::new(Extract::Sessions(options), count, &mut artifact);
        for (number, session) in (1..=count).zip(script.sessions.iter().cycle()) {
            collector.take(&script.entry(number, session), 0)?;
        }
        collector.finish()
    }
}

impl Script {
    fn entry(&self, number: u32, session: &Session) -> Value {
        let opening = format!("{} {number}: {}", self.label, session.opening);
        let mut messages = vec![json!({"role": "user", "content": opening})];
        for Step { reply, call, next } in &session.steps {
            messages.push(json!({"role": "assistant", "content": reply, "tool_calls": call}));
            let role = if call.is_some() { "tool" } else { "user" };
            messages.extend(next.iter().map(|text| json!({"role": role, "content": text})));
        }
        json!({"system": self.system, "tools": self.tools, "messages": messages})
    }
}
