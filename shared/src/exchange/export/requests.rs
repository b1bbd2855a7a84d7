//! The table with one row for each request.

use super::row::{Cell, Row, count, maybe_text, text};
use crate::results::{metrics::request, result::JobResult, sample::Sample};

/// A row that serves only to give the columns' names and types.
pub fn request_columns() -> Row {
    request_row(&JobResult::default(), 0, &Sample::default())
}

pub fn request_row(result: &JobResult, round: u32, sample: &Sample) -> Row {
    let mut row = Row::default();
    row.add_all([
        ("job", text(&result.job)),
        ("agent", text(&result.agent)),
        ("model", text(&result.model)),
        ("engine", text(&result.engine_label)),
        ("workload", text(&result.workload)),
        ("round", count(Some(round))),
        ("request", count(Some(sample.request))),
        ("sent_ms", Cell::Number(sample.sent_ns.map(request::ms))),
        ("input_tokens", count(sample.input_tokens)),
        ("cached_tokens", count(sample.cached_tokens)),
        ("output_tokens", count(Some(sample.output_tokens))),
        ("token_source", text(sample.token_source)),
        ("finish_reason", maybe_text(sample.finish_reason.as_ref())),
        ("error_kind", maybe_text(sample.error_kind)),
        ("error_message", maybe_text(sample.error_message.as_ref())),
    ]);
    for metric in request::PER_REQUEST {
        // A result leaves out a metric that would mislead, so its requests leave the metric out too.
        let workload = result.headline(metric).and(result.workload_spec.as_ref());
        let value = workload.and_then(|workload| request::value(metric, sample, workload));
        row.add(metric.to_string(), Cell::Number(value));
    }
    row.add_all([
        ("draft_tokens", count(sample.draft_tokens)),
        ("accepted_draft_tokens", count(sample.accepted_draft_tokens)),
        ("session", count(sample.session)),
        ("turn", count(sample.turn)),
        ("asked_input_tokens", count(sample.asked_input_tokens)),
        ("asked_output_tokens", count(sample.asked_output_tokens)),
        ("ideal_cached_tokens", count(sample.ideal_cached_tokens)),
        ("tool_calls", count(sample.tool_calls)),
        ("items", count(sample.items)),
    ]);
    row
}
