//! Compares the tool calls of a reply with the expected ones.

use serde_json::{Deserializer, Value};

use super::text::is_same;
use crate::spec::{conversation::ToolCall, tools};

/// Bounds the time that a reply full of braces can take.
const MAX_OBJECTS_TRIED: usize = 256;

/// Whether the reply makes exactly the expected calls. Returns `None` if it makes no call.
pub(super) fn matches(text: &str, parsed: &[ToolCall], expected: &str) -> Option<bool> {
    let mut made = if parsed.is_empty() { written_in(text) } else { parsed.to_vec() };
    if made.is_empty() {
        return None;
    }
    let mut expected = tools::read_calls(&expected.into()).unwrap_or_default();
    // A call that takes any arguments must not use up the call that a stricter one needs.
    expected.sort_by_key(|call| call.arguments.is_empty());
    for wanted in &expected {
        let Some(position) = made.iter().position(|call| is_call(call, wanted)) else {
            return Some(false);
        };
        made.swap_remove(position);
    }
    Some(made.is_empty())
}

/// The calls that the text spells out as JSON. A server that is sent a rendered prompt returns
/// them so.
fn written_in(mut text: &str) -> Vec<ToolCall> {
    let mut calls = Vec::new();
    for _ in 0..MAX_OBJECTS_TRIED {
        let Some(start) = text.find('{') else { break };
        let mut values = Deserializer::from_str(&text[start..]).into_iter::<Value>();
        let call = values.next().and_then(|value| tools::read_call(&value.ok()?).ok());
        text = &text[start + if call.is_some() { values.byte_offset() } else { 1 }..];
        calls.extend(call);
    }
    calls
}

/// An expected call without arguments matches on its name alone.
fn is_call(made: &ToolCall, wanted: &ToolCall) -> bool {
    let parse = |text: &str| if text.trim().is_empty() { "{}" } else { text }.parse::<Value>().ok();
    let arguments = parse(&made.arguments).zip(parse(&wanted.arguments));
    made.name == wanted.name
        && (wanted.arguments.is_empty()
            || arguments.is_some_and(|(made, wanted)| is_same(&made, &wanted)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXPECTED: &str = r#"{"name": "add", "arguments": {"a": 1, "b": [2]}}"#;

    fn call(name: &str, arguments: &str) -> ToolCall {
        ToolCall { id: String::new(), name: name.into(), arguments: arguments.into() }
    }

    #[test]
    fn a_call_needs_the_right_name_and_arguments_and_no_other_call() {
        let right = call("add", r#"{"b": [2.0], "a": 1}"#);
        for (made, expected) in [
            (vec![right.clone()], Some(true)),
            (vec![right.clone(), right.clone()], Some(false)),
            (vec![call("sum", &right.arguments)], Some(false)),
            (vec![call("add", r#"{"a": "1", "b": [2]}"#)], Some(false)),
            (vec![call("add", r#"{"a": 1}"#)], Some(false)),
            (vec![call("add", r#"{"a": 1, "#)], Some(false)),
            (vec![], None),
        ] {
            assert_eq!(matches("I would add them.", &made, EXPECTED), expected, "{made:?}");
        }
        let both = format!(r#"[{{"name": "add"}}, {EXPECTED}]"#);
        assert_eq!(matches("", &[right, call("add", "{}")], &both), Some(true));
    }

    #[test]
    fn a_call_that_is_written_in_the_text_counts() {
        let text = format!("{{é}} <tool_call>\n{EXPECTED}\n</tool_call>");
        assert_eq!(matches(&text, &[], EXPECTED), Some(true));
        assert_eq!(matches(&text.replace("arguments", "parameters"), &[], EXPECTED), Some(true));
        assert_eq!(matches(r#"{"sum": 3}"#, &[], EXPECTED), None);
    }
}
