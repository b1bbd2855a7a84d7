//! Compares a reply's text with an answer, and forgives the form that models put around it.

use serde_json::Value;

/// Joins `text` into one line, and removes the backticks and full stops that models put around an
/// answer.
pub(super) fn normalize(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    // A leading full stop may be a decimal point.
    line.trim_start_matches(['`', ' ']).trim_end_matches(['`', '.', ' ']).to_owned()
}

pub(super) fn contains_json(reply: &str, expected: &Value) -> bool {
    let outermost = |open, close| reply.get(reply.find(open)?..=reply.rfind(close)?);
    let found = match expected {
        Value::Object(_) => outermost('{', '}').map(str::to_owned),
        Value::Array(_) => outermost('[', ']').map(str::to_owned),
        _ => Some(normalize(reply)),
    };
    found.is_some_and(|json| {
        serde_json::from_str::<Value>(&json).is_ok_and(|value| value == *expected)
    })
}
