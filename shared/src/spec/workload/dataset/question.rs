//! Reads a question and its answer, for any grader but the one for numbers.

use serde_json::Value;

use super::{
    entry::{self, ANSWER_KEYS, CHOICES_KEYS, CONVERSATION_KEYS, field},
    messages::Transcript,
};
use crate::{
    base::text::{Invalid, shorten},
    spec::{
        conversation::{Message, Part, Role},
        grade::{Answer, Grader, choice},
        workload::stored::GradedQuestion,
    },
};

const EXACT_INSTRUCTION: &str = "Write only the answer.";

/// The choices of a question, with the file's own label for each if it has any.
#[derive(Default)]
struct Choices {
    texts: Vec<String>,
    labels: Vec<String>,
}

/// Returns `None` if the entry asks nothing.
pub(super) fn read(entry: &Value, grader: Grader) -> Result<Option<GradedQuestion>, Invalid> {
    let mut transcript = Transcript::default();
    transcript.add_setup(entry)?;
    let listed = field(entry, CONVERSATION_KEYS).unwrap_or(entry).as_array();
    if let Some(messages) = listed {
        transcript.add_all(messages)?;
    } else if let Some(question) = entry::prompt_text(entry) {
        let context = field(entry, &["context"]).and_then(Value::as_str).unwrap_or_default();
        let instruction = if grader == Grader::Exact { EXACT_INSTRUCTION } else { "" };
        let paragraphs = [context, &question, instruction].map(str::trim);
        let paragraphs: Vec<_> = paragraphs.into_iter().filter(|text| !text.is_empty()).collect();
        transcript.push(Message::of_text(Role::User, paragraphs.join("\n\n")));
    }
    let tools = transcript.tools;
    let mut messages: Vec<_> =
        transcript.messages.into_iter().map(|(message, _)| message).collect();
    let recorded = messages.pop_if(|last| last.role == Role::Assistant);
    let Some(asked) = messages.last_mut().filter(|last| last.role != Role::System) else {
        return Ok(None);
    };
    let given = field(entry, ANSWER_KEYS).cloned().or_else(|| Some(as_answer(recorded?, grader)));
    let given = given.ok_or_else(|| Invalid::new("the question has no `answer`"))?;

    let accepted = match (grader, &given) {
        (Grader::Choice, _) => {
            let choices = Choices::of(entry)?;
            let question = asked.parts.iter_mut().rev().find_map(|part| match part {
                Part::Text(text) => Some(text),
                _ => None,
            });
            let question = question.ok_or_else(|| Invalid::new("the question has no text"))?;
            *question = choice::prompt(question, &choices.texts);
            vec![choices.letter_of(&given)?.to_string()]
        }
        (Grader::Exact | Grader::Pattern, Value::Array(all)) if !all.is_empty() => {
            all.iter().map(as_text).collect()
        }
        _ => vec![as_text(&given)],
    };
    let answer = Answer { grader, accepted };
    answer.check_with(&tools)?;
    Ok(Some(GradedQuestion { tools, messages, answer }))
}

/// The grader that suits an entry whose answer is not a number. Returns `None` if it has no answer.
pub(super) fn likely_grader(entry: &Value) -> Option<Grader> {
    if field(entry, &["tools"]).is_some_and(entry::has_content) {
        return Some(Grader::ToolCall);
    }
    let answer = field(entry, ANSWER_KEYS).filter(|answer| *answer != "")?;
    let is_letter = matches!(as_text(answer).trim().as_bytes(), [b'A'..=b'J']);
    let has_choices = Choices::of(entry).is_ok_and(|choices| !choices.texts.is_empty());
    Some(if is_letter || has_choices { Grader::Choice } else { Grader::Exact })
}

/// A recorded reply, as the value that `answer` would have.
fn as_answer(reply: Message, grader: Grader) -> Value {
    let wanted = |part| match part {
        Part::ToolCall(call) if grader == Grader::ToolCall => {
            Some(serde_json::json!({"name": call.name, "arguments": call.arguments}))
        }
        Part::Text(text) if grader != Grader::ToolCall => Some(Value::from(text)),
        _ => None,
    };
    let parts = reply.parts.into_iter().filter_map(wanted);
    match grader {
        Grader::ToolCall => parts.collect(),
        _ => parts.map(|text| as_text(&text)).collect::<String>().into(),
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Choices {
    /// Reads a list, a map from labels, ARC's two lists, or one key for each letter.
    fn of(entry: &Value) -> Result<Self, Invalid> {
        let texts_in = |list: &Value| list.as_array().into_iter().flatten().map(as_text).collect();
        let listed = match field(entry, CHOICES_KEYS) {
            Some(Value::String(json)) if !json.trim().is_empty() => json.parse().map_err(|_| {
                Invalid::new(r#"`choices` must be a JSON list, such as ["Rome", "Paris"]"#)
            })?,
            other => other.cloned().unwrap_or_default(),
        };
        let choices = match &listed {
            Value::Array(_) => Self { texts: texts_in(&listed), labels: Vec::new() },
            Value::Object(_) if listed["text"].is_array() => {
                Self { texts: texts_in(&listed["text"]), labels: texts_in(&listed["label"]) }
            }
            Value::Object(by_label) => Self {
                texts: by_label.values().map(as_text).collect(),
                labels: by_label.keys().cloned().collect(),
            },
            _ => {
                let under = |letter: char| {
                    let keys = entry::letter_keys(letter);
                    let cell = field(entry, &keys.each_ref().map(String::as_str));
                    cell.map(as_text).filter(|text| !text.trim().is_empty())
                };
                let mut letters = 'a'..='z';
                let texts: Vec<_> = letters.by_ref().map_while(under).collect();
                if !texts.is_empty() && letters.next().and_then(under).is_some() {
                    return Err(Invalid::new("a choice is empty, but the one after it is not"));
                }
                Self { texts, labels: Vec::new() }
            }
        };
        if choices.texts.len() > choice::MAX_CHOICES {
            return Err(Invalid(format!("a question has at most {} choices", choice::MAX_CHOICES)));
        }
        Ok(choices)
    }

    /// The answer may be a label, a letter, a position from 0, or the text of a choice.
    fn letter_of(&self, answer: &Value) -> Result<char, Invalid> {
        let text = as_text(answer);
        let text = text.trim();
        let count = if self.texts.is_empty() { choice::MAX_CHOICES } else { self.texts.len() };
        let by_label = self.labels.iter().position(|label| label.trim() == text);
        let by_letter = choice::letter(text).map(|letter| usize::from(letter as u8 - b'A'));
        let by_position = text.parse::<usize>().ok().filter(|_| !self.texts.is_empty());
        let by_text = self.texts.iter().position(|choice| choice.trim() == text);
        let by_letter = by_letter.filter(|position| *position < count);
        let by_position = by_position.filter(|position| *position < count);
        // A table's "2" may be a position or a choice that reads 2, and "A" may be a blood group.
        let by_place = by_letter.or(by_position.filter(|_| answer.is_string()));
        if by_label.is_none() && by_place.zip(by_text).is_some_and(|(place, text)| place != text) {
            return Err(Invalid(format!(
                "the answer {text} names one choice and is the text of another; write its letter \
                 in brackets, as in \"(B)\""
            )));
        }
        let position = by_label.or(by_letter).or(by_position).or(by_text);
        position.and_then(|position| ('A'..='Z').nth(position)).ok_or_else(|| {
            Invalid(format!(
                "the answer `{}` is none of the choices; give its letter, its text, or its \
                 position counted from 0",
                shorten(text, 60)
            ))
        })
    }
}
