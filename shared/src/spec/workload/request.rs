//! One request of a workload, before any template or tokenizer is applied.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::words::Words;
use crate::spec::{
    conversation::{Message, Part, Role},
    grade::Answer,
};

/// A request's number is its position in [`super::Workload::measured`], from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRequest {
    /// Counts from 0, in the order in which sessions open. A session's requests are consecutive.
    /// A request that stands alone is a session of one turn.
    pub session: u32,
    /// Counts from 1.
    pub turn: u32,
    /// When a trace's session opens. For other workloads the arrival rule decides.
    pub start: Option<Duration>,
    /// The numbers of the session's earlier requests that must have ended. Sub-agents wait for the
    /// same request, and their parent then waits for all of them.
    pub after: Vec<u32>,
    /// The pause after the last of those has ended.
    pub think: Duration,
    pub output_tokens: u32,
    pub prompt: Prompt,
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prompt {
    /// The messages that this turn adds to those of the session's earlier turns. After the first
    /// turn, they start with the recorded reply, if there is one.
    Chat {
        tools: Arc<[Value]>,
        messages: Vec<Message>,
    },
    /// A whole generated prompt.
    Words(Words),
    Embed {
        inputs: Vec<String>,
    },
    Rerank {
        query: String,
        documents: Vec<String>,
    },
}

impl PlannedRequest {
    /// A request that is a session of its own.
    pub(super) fn alone(number: u32, prompt: Prompt, output_tokens: u32) -> Self {
        Self {
            session: number,
            turn: 1,
            start: None,
            after: Vec::new(),
            think: Duration::ZERO,
            output_tokens,
            prompt,
            answer: None,
        }
    }
}

impl Prompt {
    /// One user message of one part.
    pub(super) fn of_user(part: Part) -> Self {
        let messages = vec![Message { role: Role::User, parts: vec![part] }];
        Self::Chat { tools: Arc::default(), messages }
    }
}
