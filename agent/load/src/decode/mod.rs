//! Decodes the bytes of an HTTP response into a sample. This module does no I/O and reads no clock.
//! The result is the same however the bytes are split into reads.

mod arrivals;
mod batch;
mod chunk;
#[cfg(test)]
mod dialect_tests;
mod failure;
mod http;
mod json;
mod lines;
mod ollama;
mod openai;
mod reply;
#[cfg(test)]
mod tests;
mod tool_calls;
mod usage;

use regatta_shared::{
    results::sample::{ErrorKind, Sample},
    spec::conversation::ToolCall,
};
use serde_json::Value;

pub(crate) use self::batch::read_batch;
pub use self::failure::{Failure, message_of};
use self::{
    failure::{MAX_ERROR_BYTES, http_error},
    lines::Lines,
    reply::Reply,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Server-sent events from `/v1/completions` or `/v1/chat/completions`.
    OpenAi,
    /// JSON lines from `/api/generate` or `/api/chat`.
    Ollama,
    /// One JSON object with the embeddings or the ranking of a batch of texts.
    Batch,
}

/// What a reply held. The text, the calls and the counters are kept only if `keep_text` was set.
pub(crate) struct Output {
    pub(crate) text: String,
    pub(crate) tool_calls: Vec<ToolCall>,
    /// The raw event that held the server's token counts.
    pub(crate) counters: Option<String>,
    /// The unread body of a [`Protocol::Batch`] reply, for [`read_batch`].
    pub(crate) batch: Option<Vec<u8>>,
}

/// Decodes one response. Each `at` argument is a time in nanoseconds, and must not be earlier than
/// the previous one.
pub struct Decoder {
    response: http::Response,
    body: Body,
}

struct Body {
    protocol: Protocol,
    lines: Lines,
    events: openai::Events,
    reply: Reply,
    /// The first bytes of the body, kept for an error message in case the body is not a stream.
    prefix: Vec<u8>,
    /// The whole body, if the protocol does not stream.
    batch: Option<Vec<u8>>,
}

impl Decoder {
    /// `thinking` is true if the prompt ends inside a `<think>` block.
    pub fn new(protocol: Protocol, thinking: bool, keep_text: bool) -> Self {
        let reply = Reply::new(thinking, keep_text);
        let body = Body {
            protocol,
            lines: Lines::default(),
            events: Default::default(),
            reply,
            prefix: Vec::new(),
            batch: (protocol == Protocol::Batch).then(Vec::new),
        };
        Self { response: http::Response::default(), body }
    }

    /// Sets the request's limit on output tokens. A reply that reaches the limit is whole, even if
    /// the server gives no finish reason.
    pub(crate) fn with_token_limit(mut self, tokens: u32) -> Self {
        self.body.reply.token_limit = Some(tokens);
        self
    }

    /// Decodes bytes that arrived at the time `at`.
    pub fn feed(&mut self, mut bytes: &[u8], at: u64) {
        while !bytes.is_empty() && !self.has_ended() {
            let step =
                self.response.consume(&mut bytes).and_then(|piece| match self.response.status() {
                    Some(200) => self.body.feed(piece, at),
                    _ => {
                        self.body.extend_prefix(piece);
                        Ok(())
                    }
                });
            let is_error_body_full =
                self.response.status() != Some(200) && self.body.prefix.len() == MAX_ERROR_BYTES;
            match step {
                Err(failure) => self.fail(failure, at),
                Ok(()) if self.response.is_complete() || is_error_body_full => self.close(at),
                Ok(()) => {}
            }
        }
    }

    /// Ends the request because the server has sent its whole response or closed the connection.
    pub fn close(&mut self, at: u64) {
        self.end_of_input("the server closed the connection", at);
    }

    /// Ends the request because no more bytes will arrive. If the reply is incomplete, `cause` goes
    /// into the error message.
    pub(crate) fn end_of_input(&mut self, cause: &str, at: u64) {
        if self.has_ended() {
            return;
        }
        let outcome = match self.response.status() {
            Some(200) => self.body.end(cause, at),
            Some(status) => Err(http_error(status, self.response.reason(), &self.body.prefix)),
            None => Err(Failure::new(ErrorKind::Incomplete, format!("no response: {cause}"))),
        };
        match outcome {
            Ok(()) => self.body.reply.end(None, at),
            Err(failure) => self.fail(failure, at),
        }
    }

    /// Fails the request, unless it has already ended.
    pub fn fail(&mut self, failure: Failure, at: u64) {
        self.body.reply.end(Some(failure), at);
    }

    pub fn has_ended(&self) -> bool {
        self.body.reply.has_ended()
    }

    /// The number of chunks so far that brought tokens.
    pub fn chunks(&self) -> u32 {
        self.body.reply.chunks()
    }

    pub(crate) fn last_token_ns(&self) -> Option<u64> {
        self.body.reply.last_token_ns()
    }

    /// Writes the response's times, counts and error into `sample`. Returns the generated text if
    /// `keep_text` was set.
    pub fn finish(self, sample: &mut Sample) -> String {
        self.finish_with_output(sample).text
    }

    pub(crate) fn finish_with_output(mut self, sample: &mut Sample) -> Output {
        let counters = self.body.reply.counters.take();
        let (text, tool_calls) = self.body.reply.finish(sample);
        Output { text, tool_calls, counters, batch: self.body.batch }
    }
}

impl Body {
    fn feed(&mut self, bytes: &[u8], at: u64) -> Result<(), Failure> {
        if let Some(body) = &mut self.batch {
            return batch::collect(body, bytes);
        }
        if !self.reply.has_begun() {
            self.extend_prefix(bytes);
        }
        self.lines.feed(bytes, |line| match self.protocol {
            _ if self.reply.has_ended() => Ok(()),
            Protocol::OpenAi => self.events.decode_line(line, &mut self.reply, at),
            Protocol::Ollama => ollama::decode_line(line, &mut self.reply, at),
            Protocol::Batch => Ok(()),
        })
    }

    fn extend_prefix(&mut self, bytes: &[u8]) {
        self.prefix.extend(bytes.iter().take(MAX_ERROR_BYTES - self.prefix.len()));
    }

    fn end(&mut self, cause: &str, at: u64) -> Result<(), Failure> {
        if self.batch.is_some() {
            return Ok(());
        }
        // The last line may lack its line break, so add one. If that line is then malformed, the
        // stream was cut off in the middle of it.
        match self.feed(b"\n", at) {
            Err(failure) if failure.kind != ErrorKind::Malformed => return Err(failure),
            Ok(()) if self.reply.has_finish_reason() && self.events.is_between_events() => {
                return Ok(());
            }
            _ => {}
        }
        let prefix = self.prefix.trim_ascii();
        if self.reply.has_begun() || prefix.is_empty() || prefix.starts_with(b":") {
            let message = format!("the stream ended before its final event: {cause}");
            return Err(Failure::new(ErrorKind::Incomplete, message));
        }
        match serde_json::from_slice::<Value>(prefix) {
            Ok(body) if !body["error"].is_null() => Err(Failure::in_stream(&body)),
            _ => Err(Failure::malformed("the server did not stream its reply", prefix)),
        }
    }
}
