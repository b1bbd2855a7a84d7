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
        serde_json::from_str::<Value>(&json).is_ok_and(|value| is_same(&value, expected))
    })
}

/// Equality in which 2 is 2.0, and the order of keys plays no part.
pub(super) fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(left), Value::Object(right)) => {
            let is_in_right = |(key, value): (&String, _)| {
                right.get(key).is_some_and(|other| is_same(value, other))
            };
            left.len() == right.len() && left.iter().all(is_in_right)
        }
        _ => left == right,
    }
}
