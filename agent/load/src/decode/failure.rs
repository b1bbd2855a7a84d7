//! Classifies a failed request, and extracts the server's error message.

use regatta_shared::{base::text, results::sample::ErrorKind};
use serde_json::Value;

/// Only this much of an error response's body is read.
pub(super) const MAX_ERROR_BYTES: usize = 16 << 10;

/// The phrases, in lower case, that known servers use when a prompt does not fit the context.
const OVERFLOW_PHRASES: [&str; 16] = [
    "exceed_context_size",
    "context size has been exceeded",
    "exceeds the context length",
    "maximum context length",
    "context_length_exceeded",
    "longer than the model's context length",
    "token ids are too long",
    "prompt is too long",
    "exceeds the context window",
    "exceeds the maximum number of tokens",
    "maximum prompt length",
    "reduce the length of the messages",
    "`inputs` tokens + `max_new_tokens` must be",
    "context length of only",
    "larger than the max context size",
    "is too large to process",
];

#[derive(Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(super) fn malformed(problem: &str, bytes: &[u8]) -> Self {
        Self::new(ErrorKind::Malformed, format!("{problem}: {}", excerpt(bytes)))
    }

    /// An error that the server reported inside a response with status 200.
    pub(super) fn in_stream(error: &Value) -> Self {
        let kind = detect_overflow(&error.to_string()).unwrap_or(ErrorKind::StreamError);
        Self::new(kind, message_of(error))
    }
}

/// Classifies a response whose status is not 200.
pub(super) fn http_error(status: u16, reason: &str, body: &[u8]) -> Failure {
    let message =
        serde_json::from_slice(body).map_or_else(|_| excerpt(body), |json| message_of(&json));
    let response = format!("{reason} {}", String::from_utf8_lossy(body));
    let kind = detect_overflow(&response).unwrap_or(match status {
        401 | 403 => ErrorKind::Unauthorized,
        429 | 503 => ErrorKind::Overloaded,
        _ => ErrorKind::HttpStatus,
    });
    Failure::new(kind, format!("HTTP {status} {reason}: {message}"))
}

fn detect_overflow(text: &str) -> Option<ErrorKind> {
    let text = text.to_lowercase();
    OVERFLOW_PHRASES
        .iter()
        .any(|phrase| text.contains(phrase))
        .then_some(ErrorKind::ContextOverflow)
}

/// Extracts the message from a JSON error, in any of the layouts that servers use.
pub fn message_of(json: &Value) -> String {
    // Gemini wraps its error in a list.
    let json = json.get(0).filter(|first| first.get("error").is_some()).unwrap_or(json);
    let error = json.get("error").unwrap_or(json);
    let message = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
    message.map_or_else(|| error.to_string(), str::to_owned)
}

/// Returns the start of `bytes` as one line. The excerpt is long so that an echoed API key stays
/// whole and can be redacted. The caller shortens the message after that.
fn excerpt(bytes: &[u8]) -> String {
    text::one_line(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_ERROR_BYTES)]))
}
