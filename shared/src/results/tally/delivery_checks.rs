//! Warns about replies that were buffered, or whose reasoning or tool call was held back.

use crate::{
    base::warning::{Code, Warning},
    results::{
        metrics::delivery::{held_tool_call, hides_tokens, is_buffered},
        sample::Sample,
    },
    spec::workload::Workload,
};

/// Up to 1% of replies can be buffered without moving the 99th percentile much.
const MAX_BUFFERED_SHARE: f64 = 0.01;

/// Counts the completed replies that were buffered, or had hidden tokens or a held tool call.
#[derive(Default)]
pub(super) struct DeliveryChecks {
    replies: u64,
    buffered: u64,
    with_hidden_tokens: u64,
    with_held_call: u64,
    /// Whether a reply with hidden tokens had too few others to give a decode speed.
    has_untimed_reply: bool,
}

impl DeliveryChecks {
    pub(super) fn add(&mut self, sample: &Sample, workload: &Workload) {
        self.replies += 1;
        // A graded workload reports no TTFT, so a late first token takes nothing from it.
        let has_ttft = !workload.info().graded;
        // Engines hold tool calls back by design, so that is no fault and allows a verdict.
        if held_tool_call(sample) {
            self.with_held_call += u64::from(has_ttft);
            return;
        }
        self.buffered += u64::from(is_buffered(sample));
        self.with_hidden_tokens += u64::from(hides_tokens(sample) && has_ttft);
        self.has_untimed_reply |= hides_tokens(sample) && sample.streamed_tokens() < 2;
    }

    pub(super) fn warnings(&self) -> Vec<Warning> {
        let Self { replies, buffered, with_hidden_tokens, with_held_call, has_untimed_reply } =
            *self;
        let mut warnings = Vec::new();
        if buffered as f64 > replies as f64 * MAX_BUFFERED_SHARE {
            let message = format!(
                "{buffered} of {replies} replies were held back and arrived in blocks or all at \
                 once, so their TTFT reads high and they have no prefill or decode speed"
            );
            let advice = "turn off buffering in the server, its content filter, or the proxy in \
                          front of it";
            warnings.push(Warning::new(Code::BufferedStream, message, advice));
        }
        if with_hidden_tokens > 0 {
            let message = format!(
                "{with_hidden_tokens} of {replies} replies had reasoning or other tokens that the \
                 server counted but did not stream, so their TTFT includes that time and they \
                 have no prefill speed"
            );
            let advice = if has_untimed_reply {
                "a verdict needs a decode speed for every reply: allow more output tokens, turn \
                 reasoning off, or have the server stream it"
            } else {
                "decode speed covers only the streamed tokens; compare with a result that also \
                 hides its reasoning, or turn reasoning off"
            };
            warnings.push(Warning::new(Code::HiddenReasoning, message, advice));
        }
        if with_held_call > 0 {
            let message = format!(
                "{with_held_call} of {replies} replies opened with a tool call that the server \
                 held back, so their TTFT includes decoding and they have no prefill or decode \
                 speed"
            );
            let advice = "compare engines by latency_ms, which this does not change";
            warnings.push(Warning::new(Code::HeldToolCalls, message, advice));
        }
        warnings
    }
}
