//! Decodes the JSON lines of Ollama's native API.

use serde::Deserialize;
use serde_json::Value;

use super::{failure::Failure, json::parse, reply::Reply, tool_calls::Piece, usage::Counts};

/// One line of a reply. Ollama omits a counter that is zero. Durations are in nanoseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    response: String,
    thinking: String,
    message: Message,
    done: bool,
    done_reason: Option<String>,
    error: Option<Value>,
    prompt_eval_count: Option<u32>,
    /// The part of `prompt_eval_count` that came from the cache. Older releases do not send it.
    prompt_eval_cached_count: Option<u32>,
    prompt_eval_duration: Option<u64>,
    eval_count: Option<u32>,
    eval_duration: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    content: String,
    thinking: String,
    tool_calls: Option<Vec<Value>>,
}

/// Decodes one line into `reply`. Only a line with `done` completes a reply: when a model repeats
/// the same token 31 times, Ollama ends the stream without such a line.
pub(super) fn decode_line(json: &[u8], reply: &mut Reply, at: u64) -> Result<(), Failure> {
    if json.trim_ascii().is_empty() {
        return Ok(());
    }
    let line: Line =
        parse(json).map_err(|_| Failure::malformed("a line is not Ollama's JSON", json))?;
    if let Some(error) = line.error {
        return Err(Failure::in_stream(&error));
    }
    reply.begin();
    let reasoning = line.thinking + &line.message.thinking;
    let calls = line.message.tool_calls.iter().flatten().map(Piece::new).collect();
    reply.add_chunk(&reasoning, &(line.response + &line.message.content), calls, None, at)?;
    if line.done {
        reply.set_finish_reason(line.done_reason.unwrap_or_else(|| "stop".to_owned()), at);
        reply.update_counts(Counts {
            input: line.prompt_eval_count,
            cached: line.prompt_eval_cached_count,
            output: line.eval_count,
            reasoning: None,
        });
        reply.set_engine_times(line.prompt_eval_duration, line.eval_duration);
        reply.set_counters_event(json);
        reply.end(None, at);
    }
    Ok(())
}
