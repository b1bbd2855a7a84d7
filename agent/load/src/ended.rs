//! Turns what the load thread recorded of a request into an [`Exchange`]. This work is done on the
//! thread that reads the mailbox, so it delays no measurement.

use std::fmt::Write as _;

use regatta_shared::{base::text::shorten, results::sample::Sample};

use crate::{
    decode::{Output, read_batch},
    endpoint::Endpoint,
    request::{Exchange, Unmasked},
};

const MAX_ERROR_CHARS: usize = 500;
const MAX_FINISH_REASON_CHARS: usize = 40;
/// Figures depend on these finish reasons, so they stay whole even if a short key is part of one.
const KNOWN_FINISH_REASONS: [&str; 3] = ["stop", "length", "tool_calls"];

/// A request as the load thread leaves it. The server's words in it are not masked yet.
pub(crate) struct Ended {
    pub(crate) sample: Sample,
    pub(crate) output: Output,
}

impl Ended {
    pub(crate) fn into_exchange(self, endpoint: &Endpoint) -> Exchange {
        let Self { mut sample, output: Output { text, tool_calls, counters, batch } } = self;
        if let Some(body) = batch.filter(|_| sample.error_kind.is_none()) {
            read_batch(&body, &mut sample);
        }
        let unmasked = Unmasked { text, tool_calls, error: sample.error_message.take() };
        let sanitise = |text: &str, limit| shorten(&endpoint.redact(text), limit);
        sample.error_message =
            unmasked.error.as_ref().map(|message| sanitise(message, MAX_ERROR_CHARS));
        if let Some(reason) = &mut sample.finish_reason
            && !KNOWN_FINISH_REASONS.contains(&reason.as_str())
        {
            *reason = sanitise(reason, MAX_FINISH_REASON_CHARS);
        }
        let mut shown = unmasked.text.clone();
        for call in &unmasked.tool_calls {
            let separator = if shown.is_empty() { "" } else { "\n" };
            let _ = write!(shown, "{separator}{}({})", call.name, call.arguments);
        }
        let counters = counters.map(|event| endpoint.redact(&event));
        Exchange { sample, text: endpoint.redact(&shown), counters, unmasked }
    }
}
