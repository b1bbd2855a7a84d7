//! Reads chat messages in the forms of OpenAI, ShareGPT and MLPerf.

use serde_json::Value;

use super::entry::{CONTENT_KEYS, ROLE_KEYS, SYSTEM_KEYS, SYSTEM_ROLES, USER_ROLES, field};
use crate::{
    base::text::{Invalid, position_of, shorten},
    spec::{
        conversation::{Message, Part, Role, ToolCall},
        image::Image,
        tools,
    },
};

const ASSISTANT_ROLES: &[&str] = &["assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot"];
const TOOL_ROLES: &[&str] = &["tool", "function", "observation"];
/// ShareGPT's speaker whose text is a tool call.
const CALL_ROLE: &str = "function_call";

/// The messages of one session so far.
#[derive(Default)]
pub(super) struct Transcript {
    pub(super) tools: Vec<Value>,
    /// Each message, and the pause that was recorded with it in microseconds.
    pub(super) messages: Vec<(Message, u64)>,
    calls: usize,
    /// The ids of the calls that have no result yet.
    open_calls: Vec<String>,
}

impl Transcript {
    /// Takes the `tools` and the `system` prompt that stand beside an entry's messages.
    pub(super) fn add_setup(&mut self, entry: &Value) -> Result<(), Invalid> {
        if let Some(tools) = field(entry, &["tools"]).filter(|_| self.tools.is_empty()) {
            self.tools = tools::read_definitions(tools)?;
        }
        let system = field(entry, SYSTEM_KEYS).and_then(Value::as_str);
        if let Some(text) =
            system.filter(|text| !text.trim().is_empty() && self.messages.is_empty())
        {
            self.push(Message::of_text(Role::System, text));
        }
        Ok(())
    }

    pub(super) fn add_all(&mut self, messages: &[Value]) -> Result<(), Invalid> {
        // A system prompt among the messages replaces one that stands beside them.
        if messages.first().is_some_and(|first| matches!(role_of(first), Ok(Role::System))) {
            self.messages.clear();
        }
        (1..).zip(messages).try_for_each(|(number, message): (u32, _)| {
            self.add(message).map_err(|invalid| Invalid(format!("message {number}: {invalid}")))
        })
    }

    pub(super) fn add(&mut self, message: &Value) -> Result<(), Invalid> {
        match role_of(message)? {
            Role::Assistant => self.add_reply(message)?,
            Role::Tool => match field(message, &["tool_results"]) {
                Some(Value::Array(results)) => {
                    results.iter().try_for_each(|result| self.add_result(result))?;
                }
                _ => self.add_result(message)?,
            },
            role => {
                let parts = content(message)?.ok_or_else(|| Invalid::new("it has no `content`"))?;
                self.push(Message { role, parts });
            }
        }
        if let Some(delay) = field(message, &["delay_seconds"])
            && let Some((_, pause_us)) = self.messages.last_mut()
        {
            let seconds = delay.as_f64().filter(|seconds| *seconds >= 0.0);
            let invalid = || Invalid::new("`delay_seconds` must be a number from 0");
            *pause_us = (seconds.ok_or_else(invalid)? * 1e6).round() as u64;
        }
        Ok(())
    }

    pub(super) fn push(&mut self, message: Message) {
        self.messages.push((message, 0));
    }

    fn add_reply(&mut self, message: &Value) -> Result<(), Invalid> {
        let is_call = field(message, ROLE_KEYS).is_some_and(|role| role == CALL_ROLE);
        let call_keys = if is_call { CONTENT_KEYS } else { &["tool_calls", CALL_ROLE] };
        let calls = field(message, call_keys).map(tools::read_calls).transpose()?;
        let calls = calls.unwrap_or_default();
        let reasoning = field(message, &["reasoning_content"]).and_then(Value::as_str);
        let mut parts = Vec::from_iter(reasoning.map(|text| Part::Reasoning(text.to_owned())));
        if !is_call {
            parts.extend(content(message)?.into_iter().flatten());
        }
        if parts.is_empty() && calls.is_empty() {
            return Err(Invalid::new("it has neither `content` nor `tool_calls`"));
        }
        for ToolCall { id, name, arguments } in calls {
            self.calls += 1;
            // Mistral's templates refuse any id that is not 9 letters and digits.
            let id = if id.is_empty() { format!("call{:05}", self.calls) } else { id };
            let arguments = if arguments.is_empty() { "{}".to_owned() } else { arguments };
            self.open_calls.push(id.clone());
            parts.push(Part::ToolCall(ToolCall { id, name, arguments }));
        }
        // A request that ends in a reply would ask the model to continue it, so replies are joined.
        match self.messages.last_mut() {
            Some((earlier, _)) if earlier.role == Role::Assistant => earlier.parts.extend(parts),
            _ => self.push(Message { role: Role::Assistant, parts }),
        }
        Ok(())
    }

    /// A result that names no call answers the first call that is still open.
    fn add_result(&mut self, result: &Value) -> Result<(), Invalid> {
        let named = field(result, &["tool_call_id"]).and_then(Value::as_str);
        let position = self.open_calls.iter().position(|id| named.is_none_or(|named| named == id));
        let position = position.ok_or_else(|| {
            let id = named.map(|id| format!(" `{}`", shorten(id, 60))).unwrap_or_default();
            Invalid(format!("the tool result{id} answers no earlier call"))
        })?;
        let content = match field(result, CONTENT_KEYS) {
            None => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(Value::Array(parts)) if parts.iter().all(|part| part["text"].is_string()) => {
                parts.iter().filter_map(|part| part["text"].as_str()).collect()
            }
            Some(other) => other.to_string(),
        };
        let call_id = self.open_calls.remove(position);
        self.push(Message { role: Role::Tool, parts: vec![Part::ToolResult { call_id, content }] });
        Ok(())
    }
}

fn role_of(message: &Value) -> Result<Role, Invalid> {
    let word = field(message, ROLE_KEYS).and_then(Value::as_str);
    let word = word.ok_or_else(|| Invalid::new("it has no `role`"))?;
    let roles: [(&[&str], _); 5] = [
        (SYSTEM_ROLES, Role::System),
        (USER_ROLES, Role::User),
        (ASSISTANT_ROLES, Role::Assistant),
        (&[CALL_ROLE], Role::Assistant),
        (TOOL_ROLES, Role::Tool),
    ];
    let found = roles.into_iter().find(|(words, _)| position_of(word, words).is_some());
    found.map(|(_, role)| role).ok_or_else(|| {
        Invalid(format!(
            "the role `{}` is not one of {}",
            shorten(word, 60),
            Role::WORDS.join(", ")
        ))
    })
}

fn content(message: &Value) -> Result<Option<Vec<Part>>, Invalid> {
    match field(message, CONTENT_KEYS) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(vec![Part::Text(text.clone())])),
        Some(Value::Array(parts)) => parts.iter().map(part).collect::<Result<_, _>>().map(Some),
        Some(_) => Err(Invalid::new("its `content` is neither text nor a list of parts")),
    }
}

fn part(part: &Value) -> Result<Part, Invalid> {
    if let Some(text) = part["text"].as_str() {
        return Ok(Part::Text(text.to_owned()));
    }
    let Some(image) = field(part, &["image_url"]) else {
        return Err(Invalid::new("a part of its `content` has neither `text` nor `image_url`"));
    };
    let url = image.get("url").unwrap_or(image).as_str();
    url.and_then(Image::from_data_url).map(Part::Image).ok_or_else(|| {
        Invalid::new("an image must be in the file, as a URL that starts data:image/png;base64,")
    })
}
