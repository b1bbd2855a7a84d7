//! Reads one chunk of an OpenAI-style stream, in the layouts that different services use.

use regatta_shared::results::sample::ErrorKind;
use serde::Deserialize;
use serde_json::Value;

use super::{
    failure::Failure,
    reply::Reply,
    tool_calls::Piece,
    usage::{Counts, Usage},
};

#[derive(Deserialize)]
pub(super) struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Box<Usage>>,
    timings: Option<Timings>,
    x_groq: Option<Box<Groq>>,
    /// SGLang's place for the counts of speculative decoding.
    sglext: Option<Box<Value>>,
    error: Option<Value>,
    /// SGLang sends an error as a top-level `message`, with no `error` field.
    message: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Choice {
    text: Option<String>,
    delta: Option<Delta>,
    finish_reason: Option<String>,
    /// Moonshot's place for the counts.
    usage: Option<Box<Usage>>,
    /// OpenRouter's place for the error of the provider behind it.
    error: Option<Value>,
}

/// Groq's place for the counts, and for the reason that it broke a reply off.
#[derive(Default, Deserialize)]
struct Groq {
    usage: Option<Box<Usage>>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Delta {
    /// A string, or a list of typed parts as Mistral sends.
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    thinking: Option<String>,
    /// OpenRouter's list of the parts of reasoning.
    reasoning_details: Option<Value>,
    tool_calls: Option<Vec<Value>>,
}

/// The token counts and times that llama-server measured itself.
#[derive(Deserialize)]
struct Timings {
    cache_n: Option<i64>,
    prompt_n: Option<i64>,
    predicted_n: Option<i64>,
    prompt_ms: Option<f64>,
    /// The time for n-1 decode steps, although the server computes its own rate as if for n.
    predicted_ms: Option<f64>,
    /// The counts of speculative decoding. The server sends them only if it drafted something.
    draft_n: Option<i64>,
    draft_n_accepted: Option<i64>,
}

impl Chunk {
    /// Whether the whole event is an error, and not a chunk.
    pub(super) fn is_error(&self) -> bool {
        self.error.is_some() || (self.message.is_some() && self.choices.is_none())
    }

    /// Adds the chunk to `reply`. `event` is the JSON that the chunk was parsed from.
    pub(super) fn apply(self, event: &[u8], reply: &mut Reply, at: u64) -> Result<(), Failure> {
        let choice = self.choices.into_iter().flatten().next();
        let has_choice = choice.is_some();
        let choice = choice.unwrap_or_default();
        let groq = self.x_groq.map_or_else(Groq::default, |groq| *groq);
        if let Some(error) = choice.error.or(groq.error) {
            return Err(Failure::in_stream(&error));
        }
        reply.begin();
        let counts = self.usage.or(choice.usage).or(groq.usage).map(|usage| usage.counts());
        let reason = choice.finish_reason.filter(|reason| !reason.is_empty());

        // Only a count that comes while the model is still generating shows when tokens arrive.
        let is_generating = has_choice && reason.is_none() && !reply.has_finish_reason();
        let output = counts.and_then(|counts| counts.output);
        let delta = choice.delta.unwrap_or_default();
        let calls = delta.tool_calls.iter().flatten().map(Piece::new).collect();
        let (reasoning, answer) = delta.into_texts(choice.text);
        reply.add_chunk(&reasoning, &answer, calls, output.filter(|_| is_generating), at)?;
        if !has_choice && output > Some(0) {
            reply.set_final_count();
        }
        if let Some(reason) = reason {
            reply.set_finish_reason(standard_reason(reason)?, at);
        }

        if counts.is_some() || self.timings.is_some() {
            reply.set_counters_event(event);
        }
        // Ignore timings that come before the finish reason. They can be left over from the slot's
        // previous request.
        if let Some(timings) = self.timings.filter(|_| reply.has_finish_reason()) {
            timings.apply(reply);
        }
        if let Some(extension) = self.sglext {
            let count = |name: &str| extension["spec_tokens_details"][name].as_i64();
            set_draft_counts(
                reply,
                count("spec_num_proposed_drafts"),
                count("spec_num_correct_drafts"),
            );
        }
        if let Some(counts) = counts {
            reply.update_counts(counts);
        }
        Ok(())
    }
}

/// Returns OpenAI's word for a finish reason, or a failure if the service broke the reply off.
fn standard_reason(reason: String) -> Result<String, Failure> {
    match reason.as_str() {
        "error" | "abort" | "aborted" | "content_filter" | "insufficient_system_resource" => {
            let message = format!("the server ended the reply with the reason `{reason}`");
            Err(Failure::new(ErrorKind::StreamError, message))
        }
        // The words of Together and of TGI.
        "eos" | "eos_token" => Ok("stop".to_owned()),
        // Mistral's word for a full context.
        "model_length" => Ok("length".to_owned()),
        _ => Ok(reason),
    }
}

impl Delta {
    /// Returns the text of the reasoning and the text of the answer. `completion` is the text of a
    /// chunk from `/v1/completions`, which has no delta.
    fn into_texts(self, completion: Option<String>) -> (String, String) {
        let thought = self
            .content
            .as_ref()
            .and_then(Value::as_array)
            .map(|parts| parts.iter().map(|part| text_of(&part["thinking"])).collect());
        let details = self.reasoning_details.as_ref().map(text_of);
        let reasoning = [self.reasoning_content, self.reasoning, self.thinking, thought, details];
        let content = self.content.map(|content| match content {
            Value::String(text) => text,
            parts => text_of(&parts),
        });
        (first_text(reasoning), first_text([content, completion, self.refusal]))
    }
}

/// The text of a string, or the joined `text` fields of a list of parts.
fn text_of(value: &Value) -> String {
    match value {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => value.as_str().unwrap_or_default().to_owned(),
    }
}

/// Some servers send the same text in two fields, so only the first field with text is read.
fn first_text<const N: usize>(fields: [Option<String>; N]) -> String {
    fields.into_iter().flatten().find(|text| !text.is_empty()).unwrap_or_default()
}

impl Timings {
    fn apply(self, reply: &mut Reply) {
        let ns = |ms: Option<f64>| ms.filter(|ms| *ms > 0.0).map(|ms| (ms * 1e6) as u64);
        let cached = count(self.cache_n);
        let computed = count(self.prompt_n);
        let input =
            cached.zip(computed).and_then(|(cached, computed)| cached.checked_add(computed));
        let output = count(self.predicted_n);
        reply.update_counts(Counts { input, cached, output, reasoning: None });
        reply.set_engine_times(ns(self.prompt_ms), ns(self.predicted_ms));
        set_draft_counts(reply, self.draft_n, self.draft_n_accepted);
    }
}

fn count(number: Option<i64>) -> Option<u32> {
    u32::try_from(number?).ok()
}

/// Records the counts of speculative decoding, unless they are impossible.
fn set_draft_counts(reply: &mut Reply, drafted: Option<i64>, accepted: Option<i64>) {
    if let Some(drafted) = count(drafted).filter(|drafted| *drafted > 0)
        && let Some(accepted) = count(accepted).filter(|kept| *kept <= drafted)
    {
        reply.set_draft_counts(drafted, accepted);
    }
}
