//! Extracts the prompt from one entry of a data set, in any of the common entry formats.

use serde_json::Value;

use crate::{
    base::text::{pattern, position_of},
    spec::{
        conversation::Conversation,
        workload::{gsm8k::Question, kind::Kind},
    },
};

/// The keys that hold a prompt, in order of preference. A conversation is preferred to all of them.
pub(super) const PROMPT_KEYS: &[&str] = &["prompt", "question", "instruction", "text", "problem"];
pub(super) const CONVERSATION_KEYS: &[&str] = &["conversations", "conversation", "messages"];
/// MT-Bench's list of the user's messages.
pub(super) const TURNS_KEY: &str = "turns";
/// Alpaca's second half of an `instruction`.
const INPUT_KEY: &str = "input";
/// The keys that hold more input for the model. They are counted, but not sent.
const UNSENT_KEYS: &[&str] = &["system", "system_prompt", "context"];
pub(super) const SYSTEM_KEYS: &[&str] = &["system", "system_prompt"];
/// The only key of an answer that is a number.
const ANSWER_KEY: &str = "answer";
pub(super) const ANSWER_KEYS: &[&str] =
    &[ANSWER_KEY, "answers", "answerKey", "expected", "target", "tool_calls"];
pub(super) const CHOICES_KEYS: &[&str] = &["choices", "options"];
const QUERY_KEY: &str = "query";
const DOCUMENT_KEYS: &[&str] = &["documents", "texts", "passages", "positive", "negative"];

pub(super) const ROLE_KEYS: &[&str] = &["from", "role"];
pub(super) const CONTENT_KEYS: &[&str] = &["value", "content"];
/// The key of the text in one part of a message.
const PART_KEY: &str = "text";
pub(super) const USER_ROLES: &[&str] = &["human", "user"];
pub(super) const SYSTEM_ROLES: &[&str] = &["system", "developer"];
/// The other fields of a message, of a tool call and of a question's choices.
const NESTED_KEYS: &[&str] = &[
    "tool_calls",
    "tool_call_id",
    "id",
    "function",
    "name",
    "arguments",
    "reasoning_content",
    "label",
];

/// An entry's line in the workload's artifact.
pub(super) struct Line {
    pub(super) text: String,
    /// How many parts of the entry's input the line lacks.
    pub(super) parts_left_out: usize,
}

/// Whether a column with this name can hold an entry's prompt.
pub fn is_prompt_key(name: &str) -> bool {
    is_list_key(name) || is_one_of(name, PROMPT_KEYS)
}

/// Whether a workload of this kind reads the column with this name.
pub fn is_entry_key(kind: Kind, name: &str) -> bool {
    let is_choice = || ('a'..='z').flat_map(letter_keys).any(|key| is_one_of(name, &[&key]));
    let is_among = |lists: &[&[&str]]| lists.iter().any(|keys| is_one_of(name, keys));
    let is_for_kind = match kind {
        Kind::Accuracy => is_among(&[ANSWER_KEYS, CHOICES_KEYS, &["tools"]]) || is_choice(),
        Kind::Conversation => is_among(&[&["tools"]]),
        Kind::Rerank => is_among(&[DOCUMENT_KEYS, &[QUERY_KEY]]),
        _ => false,
    };
    is_prompt_key(name) || is_among(&[UNSENT_KEYS, &[INPUT_KEY]]) || is_for_kind
}

/// Whether a field with this name is read, when it lies inside a column.
pub fn is_message_key(name: &str) -> bool {
    [ROLE_KEYS, CONTENT_KEYS, &[PART_KEY], NESTED_KEYS].iter().any(|keys| is_one_of(name, keys))
}

/// Returns `None` if the entry is not usable.
pub(super) fn line_for(kind: Kind, entry: &Value) -> Option<Line> {
    let (prompt, other_parts) = prompt(entry).filter(|(prompt, _)| !is_blank(prompt))?;
    let unsent = UNSENT_KEYS.iter().filter(|key| field(entry, &[key]).is_some_and(has_content));
    let parts_left_out = other_parts + unsent.count();
    if !kind.info().graded {
        return Some(Line { text: Conversation::of_user(prompt).to_line(), parts_left_out });
    }
    let solution = field(entry, &[ANSWER_KEY])?;
    let solution = solution.as_str().map_or_else(|| solution.to_string(), str::to_owned);
    let text = serde_json::to_string(&Question::new(&prompt, &solution)?).ok()?;
    Some(Line { text, parts_left_out })
}

pub(super) fn has_choices(entry: &Value) -> bool {
    let has_letter = |letter| letter_keys(letter).iter().any(|key| field(entry, &[key]).is_some());
    field(entry, CHOICES_KEYS).is_some_and(has_content) || ('a'..='d').all(has_letter)
}

/// The entry's prompt, or its first user message.
pub(super) fn prompt_text(entry: &Value) -> Option<String> {
    prompt(entry).map(|(text, _)| text).filter(|text| !is_blank(text))
}

/// Returns the entry's query and its first `count` documents, if it has that many.
pub(super) fn query_and_documents(entry: &Value, count: usize) -> Option<(String, Vec<String>)> {
    let query = field(entry, &[QUERY_KEY]).and_then(Value::as_str).map(str::to_owned);
    let query = query.or_else(|| prompt_text(entry)).filter(|query| !is_blank(query))?;
    let lists = DOCUMENT_KEYS.iter().filter_map(|key| field(entry, &[key])?.as_array());
    let texts = lists.flatten().filter_map(|item| item.get(PART_KEY).unwrap_or(item).as_str());
    let documents: Vec<_> =
        texts.filter(|text| !is_blank(text)).take(count).map(str::to_owned).collect();
    (documents.len() == count).then_some((query, documents))
}

/// The keys under which a question may have the choice with this letter.
pub(super) fn letter_keys(letter: char) -> [String; 3] {
    ["", "option_", "choice_"].map(|prefix| format!("{prefix}{letter}"))
}

/// Whether the first element of the JSON array in `start` is a message. If so, the array is one
/// conversation and not a list of entries.
pub(super) fn starts_with_message(start: &[u8]) -> bool {
    let first = serde_json::Deserializer::from_slice(&start[1..]).into_iter::<Value>().next();
    first.is_some_and(|first| {
        first.is_ok_and(|turn| message_text(&turn).is_some() && field(&turn, ROLE_KEYS).is_some())
    })
}

/// Whether a table's cell spells out a list, as JSON or as Python prints one.
pub(super) fn holds_list(column: &str, cell: &str) -> bool {
    if is_list_key(column) || is_one_of(column, DOCUMENT_KEYS) {
        return pattern!(r#"^\s*\[\s*["'{\]]"#).is_match(cell);
    }
    is_prompt_key(column)
        && pattern!(r#"^\s*\[\s*\{\s*["'](role|from|content|value)["']\s*:"#).is_match(cell)
}

/// Returns the prompt, and the number of other parts in its conversation.
fn prompt(entry: &Value) -> Option<(String, usize)> {
    let text = |name| field(entry, &[name])?.as_str();
    let value = match (entry, field(entry, CONVERSATION_KEYS)) {
        (Value::Array(messages), _) => return first_user_message(messages),
        (Value::String(_), _) => entry,
        (_, Some(conversation @ (Value::String(_) | Value::Array(_)))) => conversation,
        _ => match (text("instruction"), text(INPUT_KEY).filter(|input| !is_blank(input))) {
            (Some(instruction), Some(input)) => {
                return Some((format!("{instruction}\n\n{input}"), 0));
            }
            _ => field(entry, PROMPT_KEYS).or_else(|| field(entry, &[TURNS_KEY]))?,
        },
    };
    match value {
        Value::String(prompt) => Some((prompt.clone(), 0)),
        Value::Array(turns) => first_user_message(turns).or_else(|| first_plain_turn(turns)),
        _ => None,
    }
}

fn first_user_message(messages: &[Value]) -> Option<(String, usize)> {
    let (message, prompt) = messages.iter().find_map(|message| {
        let text = message_text(message).filter(|text| !is_blank(text))?;
        has_role(message, USER_ROLES).then_some((message, text))
    })?;
    let has_text = |message: &&Value| message_text(message).is_some_and(|text| !is_blank(&text));
    let spoken: Vec<_> = messages.iter().filter(has_text).collect();
    // A reply at the end is what the model is to write, so it is no part of the input.
    let ends_in_reply = spoken
        .last()
        .is_some_and(|last| !has_role(last, USER_ROLES) && !has_role(last, SYSTEM_ROLES));
    let other_messages = spoken.len() - 1 - usize::from(ends_in_reply);
    let parts = field(message, CONTENT_KEYS).and_then(Value::as_array).into_iter().flatten();
    let images = parts.filter(|part| !part[PART_KEY].is_string()).count();
    Some((prompt, other_messages + images))
}

/// Reads turns that name no speaker. The first is the user's. Each later turn depends on a reply,
/// so it is neither joined to the first nor sent alone.
fn first_plain_turn(turns: &[Value]) -> Option<(String, usize)> {
    let prompt = match turns.first()? {
        Value::String(text) => text.clone(),
        turn if field(turn, ROLE_KEYS).is_none() => message_text(turn)?,
        _ => return None,
    };
    Some((prompt, turns.len() - 1))
}

fn has_role(message: &Value, roles: &[&str]) -> bool {
    field(message, ROLE_KEYS).and_then(Value::as_str).is_some_and(|role| is_one_of(role, roles))
}

fn message_text(message: &Value) -> Option<String> {
    match field(message, CONTENT_KEYS)? {
        Value::Array(parts) => {
            Some(parts.iter().filter_map(|part| part[PART_KEY].as_str()).collect())
        }
        other => other.as_str().map(str::to_owned),
    }
}

/// The value of the first key in `names` that the object has, in any letter case. The order of the
/// object's own keys does not matter.
pub(super) fn field<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let object = object.as_object()?;
    let named = |name: &&str| {
        object.iter().find(|(key, value)| name.eq_ignore_ascii_case(key.trim()) && !value.is_null())
    };
    names.iter().find_map(named).map(|(_, value)| value)
}

pub(super) fn has_content(value: &Value) -> bool {
    match value {
        Value::String(text) => !["", "[]"].contains(&text.trim()),
        Value::Array(items) => !items.is_empty(),
        other => other.is_object(),
    }
}

fn is_list_key(name: &str) -> bool {
    is_one_of(name, CONVERSATION_KEYS) || is_one_of(name, &[TURNS_KEY])
}

fn is_one_of(name: &str, names: &[&str]) -> bool {
    position_of(name, names).is_some()
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
