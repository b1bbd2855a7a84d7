//! Splits a data set's conversations into turns.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    entry::{CONVERSATION_KEYS, TURNS_KEY, field},
    extract::SessionOptions,
    messages::Transcript,
};
use crate::{
    base::{
        digest::Digest,
        limits,
        text::{Invalid, shorten},
    },
    spec::{
        conversation::{Conversation, Message, Role, Turn},
        workload::prompts::History,
    },
};

/// Collects the messages of a file in MLPerf's form, which has one message in each entry.
#[derive(Default)]
pub(super) struct MessageRows {
    open: Option<OpenSession>,
    ended_ids: HashSet<[u8; 32]>,
}

struct OpenSession {
    id: Value,
    last_turn: Option<u64>,
    bytes: usize,
    transcript: Transcript,
}

impl MessageRows {
    /// The entry's session, if the entry is one message of it.
    pub(super) fn id_of(entry: &Value) -> Option<&Value> {
        field(entry, &["role"]).and(field(entry, &["conversation_id"]))
    }

    /// Returns the open session, unless it is the one with this id.
    pub(super) fn end_unless(&mut self, id: Option<&Value>) -> Option<Transcript> {
        let ended = self.open.take_if(|open| Some(&open.id) != id)?;
        self.ended_ids.insert(Digest::of(ended.id.to_string()).0);
        Some(ended.transcript)
    }

    pub(super) fn add(&mut self, id: &Value, entry: &Value, bytes: usize) -> Result<(), Invalid> {
        let name = || shorten(&id.to_string(), 60);
        if self.ended_ids.contains(&Digest::of(id.to_string()).0) {
            return Err(Invalid(format!(
                "the messages of conversation {} are not together; sort the file by \
                 `conversation_id` and `turn`",
                name()
            )));
        }
        let open = self.open.get_or_insert_with(|| OpenSession {
            id: id.clone(),
            last_turn: None,
            bytes: 0,
            transcript: Transcript::default(),
        });
        let turn = field(entry, &["turn"]).and_then(Value::as_u64);
        if turn.is_some() && turn < open.last_turn {
            return Err(Invalid(format!("conversation {} is not in the order of `turn`", name())));
        }
        open.last_turn = turn;
        open.bytes += bytes;
        if open.bytes > super::MAX_ENTRY_BYTES {
            return Err(Invalid(format!("conversation {} takes more than 16 MiB", name())));
        }
        open.transcript.add_setup(entry)?;
        open.transcript.add(entry)
    }
}

/// Reads an entry that holds a whole session.
pub(super) fn transcript(entry: &Value, history: History) -> Result<Transcript, Invalid> {
    let mut transcript = Transcript::default();
    transcript.add_setup(entry)?;
    let listed = field(entry, CONVERSATION_KEYS).or_else(|| field(entry, &[TURNS_KEY]));
    let Some(messages) = listed.unwrap_or(entry).as_array() else {
        let is_trace = field(entry, &["input_length", "requests", "timing_events"]).is_some();
        return Err(Invalid::new(match is_trace {
            true => "it is part of a trace; use kind = \"trace\"",
            false => "it has no list of `messages`, `conversations` or `turns`",
        }));
    };
    let texts: Option<Vec<_>> = messages.iter().map(Value::as_str).collect();
    match texts.filter(|texts| !texts.is_empty()) {
        None => transcript.add_all(messages)?,
        Some(_) if history == History::Scripted => {
            return Err(Invalid::new(
                "its turns have no recorded replies; set history = \"live\" to use the model's own",
            ));
        }
        Some(texts) => {
            texts.into_iter().for_each(|text| transcript.push(Message::of_text(Role::User, text)));
        }
    }
    Ok(transcript)
}

/// Makes a turn of what comes before each reply. With live history and no recorded reply, each user
/// message ends a turn. The conversation has no turns if nothing can be sent.
pub(super) fn split(
    transcript: Transcript,
    options: SessionOptions,
) -> Result<Conversation, Invalid> {
    let Transcript { tools, messages, .. } = transcript;
    let is_unanswered = options.history == History::Live
        && messages.iter().all(|(message, _)| message.role != Role::Assistant);
    let mut turns = Vec::new();
    let mut turn = Turn::default();
    for (message, pause_us) in messages {
        let role = message.role;
        // A greeting before the user's first message answers nothing, so it is only history.
        let is_asked =
            turn.messages.iter().any(|sent| matches!(sent.role, Role::User | Role::Tool));
        if role == Role::Assistant && is_asked {
            turns.push(std::mem::take(&mut turn));
        }
        turn.messages.push(message);
        if options.keeps_pauses {
            turn.think_us = turn.think_us.saturating_add(pause_us);
        }
        if role == Role::User && is_unanswered {
            turns.push(std::mem::take(&mut turn));
        }
    }
    turns.truncate(options.max_turns.unwrap_or(u32::MAX) as usize);
    if turns.len() > limits::TURNS as usize {
        return Err(Invalid(format!(
            "the session has {} turns, and the limit is {}; set `max_turns`",
            turns.len(),
            limits::TURNS
        )));
    }
    Ok(Conversation { tools, turns })
}

/// About how many bytes all of a session's requests hold. Each repeats the turns before it.
pub(super) fn sent_bytes(session: &Conversation) -> serde_json::Result<u64> {
    let mut request_bytes = serde_json::to_vec(&session.tools)?.len() as u64;
    let mut total = 0;
    for turn in &session.turns {
        request_bytes += serde_json::to_vec(turn)?.len() as u64;
        total += request_bytes;
    }
    Ok(total)
}
