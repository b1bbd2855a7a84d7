//! Writes results as tables of typed rows, as CSV, as Markdown and as a chart.

mod chart;
mod comment;
mod csv;
mod markdown;
mod requests;
mod row;
mod summaries;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use self::{
    chart::{Drawing, main_chart},
    comment::{comparison_comment, gate_comment},
    csv::{csv_header, csv_line},
    markdown::{markdown, markdown_table, markdown_text},
    requests::{request_columns, request_row},
    row::{Cell, Row},
    summaries::Summaries,
};
use crate::results::{metrics::Metric, result::JobResult};

/// The metrics in `results` that come from a later release.
fn unknown_metrics(results: &[JobResult]) -> BTreeSet<Metric> {
    let metrics = results.iter().flat_map(|result| result.metrics.keys().copied());
    metrics.filter(|metric| matches!(metric, Metric::Unknown(_))).collect()
}

/// A missing value is an empty cell.
fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
