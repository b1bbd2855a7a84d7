//! Joins the pieces in which a reply's tool calls stream.

use regatta_shared::{results::sample::Sample, spec::conversation::ToolCall};
use serde_json::Value;

/// Bounds on what is kept of one reply. Calls beyond them are still timed as output.
const MAX_CALLS: usize = 1_000;
const MAX_KEPT_BYTES: usize = 1 << 20;

/// One entry of a chunk's `tool_calls`.
pub(super) struct Piece {
    index: Option<u64>,
    call: ToolCall,
}

impl Piece {
    pub(super) fn new(entry: &Value) -> Self {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            // Ollama sends a whole call, with its arguments as an object.
            other => other.to_string(),
        };
        let function = &entry["function"];
        let call = ToolCall {
            id: text(&entry["id"]),
            name: text(&function["name"]),
            arguments: text(&function["arguments"]),
        };
        Self { index: entry["index"].as_u64(), call }
    }

    /// The length of the text that the model generated for this piece.
    pub(super) fn bytes(&self) -> usize {
        self.call.name.len() + self.call.arguments.len()
    }

    /// Some servers give every call the index 0, or none. Another id then starts another call, and
    /// so does a name without an index.
    fn continues(&self, earlier: &Self) -> bool {
        match (self.call.id.as_str(), self.index) {
            (id, _) if !id.is_empty() && !earlier.call.id.is_empty() => id == earlier.call.id,
            (_, Some(_)) => self.index == earlier.index,
            (_, None) => self.call.name.is_empty(),
        }
    }
}

#[derive(Default)]
pub(super) struct ToolCalls {
    calls: Vec<Piece>,
    kept_bytes: usize,
    first_ns: Option<u64>,
}

impl ToolCalls {
    pub(super) fn add(&mut self, piece: Piece, at: u64) {
        if piece.bytes() > 0 {
            self.first_ns.get_or_insert(at);
        }
        self.kept_bytes = self.kept_bytes.saturating_add(piece.bytes() + piece.call.id.len());
        if self.kept_bytes > MAX_KEPT_BYTES {
            return;
        }
        match self.calls.iter().rposition(|earlier| piece.continues(earlier)) {
            Some(position) => {
                let call = &mut self.calls[position].call;
                // Some servers repeat the name in every piece.
                if call.name != piece.call.name {
                    call.name += &piece.call.name;
                }
                call.arguments += &piece.call.arguments;
            }
            None if self.calls.len() < MAX_CALLS => self.calls.push(piece),
            None => {}
        }
    }

    /// Writes the number and the time of the calls into `sample`, and returns the calls.
    pub(super) fn finish(self, sample: &mut Sample) -> Vec<ToolCall> {
        let pieces = self.calls.into_iter().filter(|piece| piece.bytes() > 0);
        let calls: Vec<_> = pieces.map(|piece| piece.call).collect();
        sample.tool_calls = Some(calls.len() as u32).filter(|count| *count > 0);
        sample.first_tool_call_ns = self.first_ns;
        calls
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn join(entries: Value) -> Vec<String> {
        let mut calls = ToolCalls::default();
        for entry in entries.as_array().unwrap() {
            calls.add(Piece::new(entry), 1);
        }
        let calls = calls.finish(&mut Sample::default());
        calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect()
    }

    #[test]
    fn pieces_are_joined_into_the_same_calls_in_every_dialect() {
        let interleaved = json!([
            {"index": 0, "id": "a", "function": {"name": "read", "arguments": ""}},
            {"index": 1, "id": "b", "function": {"name": "list"}},
            {"index": 0, "function": {"arguments": "{\"n\":"}},
            {"index": 1, "id": null, "function": {"name": null, "arguments": "{}"}},
            {"index": 0, "id": "a", "function": {"name": "read", "arguments": "1}"}},
        ]);
        let one_index = json!([
            {"index": 0, "id": "a", "function": {"name": "read", "arguments": "{\"n\":1}"}},
            {"index": 0, "id": "b", "function": {"name": "list", "arguments": "{"}},
            {"index": 0, "function": {"arguments": "}"}},
        ]);
        let whole = json!([
            {"function": {"name": "read", "arguments": {"n": 1}}},
            {"function": {"name": "list", "arguments": {}}},
        ]);
        for entries in [interleaved, one_index, whole] {
            assert_eq!(join(entries), ["read{\"n\":1}", "list{}"]);
        }
    }
}
