//! The table with one row for each result.
//!
//! Later releases add columns, so readers should find a column by its name.

use super::{
    row::{Cell, Row, count, maybe_text, text},
    unknown_metrics,
};
use crate::{
    base::text::pattern,
    results::{
        metrics::{Figure, Metric},
        result::JobResult,
    },
};

const STATISTICS: [&str; 5] = ["mean", "p50", "p90", "p95", "p99"];

/// A metric's 95% interval is in its `_low` and `_high` columns. The metrics of a later release
/// follow the known ones.
pub struct Summaries(Vec<MetricColumns>);

impl Summaries {
    /// Chooses the columns that these results need.
    pub fn of(results: &[JobResult]) -> Self {
        let metrics = Metric::ALL.iter().copied().chain(unknown_metrics(results));
        Self(metrics.map(|metric| MetricColumns::new(metric, results)).collect())
    }

    /// A row that serves only to give the columns' names and types.
    pub fn columns(&self) -> Row {
        self.row(&JobResult::default())
    }

    pub fn row(&self, result: &JobResult) -> Row {
        let warnings: Vec<_> =
            result.warnings.iter().map(|warning| warning.code.as_str()).collect();
        let is_shared = !result.partners.is_empty();
        let mut row = Row::default();
        row.add_all([
            ("run", text(&result.run)),
            ("job", text(&result.job)),
            ("agent", text(&result.agent)),
            ("device", maybe_text(result.device.text())),
            ("hardware", maybe_text(result.machine())),
            ("model", text(&result.model)),
            ("quantization", maybe_text(result.quantization.as_ref())),
            ("model_sha256", maybe_text(result.model_sha256.as_ref())),
            ("engine", text(&result.engine)),
            ("version", maybe_text(result.version())),
            ("settings", text(result.settings_and_variables().join(" "))),
            ("workload", text(&result.workload)),
            ("workload_digest", text(result.workload_digest)),
            ("concurrency", count(result.streams())),
            ("status", text(result.status)),
            ("reason", maybe_text(result.reason.as_ref())),
            ("void", maybe_text(result.void.as_ref())),
            ("measured_at", Cell::Time(result.measured_ms)),
            ("measured_by", maybe_text(result.sources.get(&result.default_metric()))),
            ("rounds", count(Some(result.rounds))),
            ("completed", count(result.requests.completed)),
            ("failed", count(result.requests.failed)),
            ("input_tokens", count(result.tokens.input)),
            ("output_tokens", count(result.tokens.output)),
            ("cached_tokens", count(result.tokens.cached)),
            ("warnings", text(warnings.join(" "))),
        ]);
        for metric in &self.0 {
            metric.add_to(&mut row, result);
        }
        // These follow the metrics, so that a script that counts columns still finds those of
        // release 0.1.
        row.add_all([
            ("price_per_hour", Cell::Number(result.price_per_hour)),
            ("cost_per_million_tokens", Cell::Number(result.cost_per_million_tokens)),
            ("engine_label", text(&result.engine_label)),
            ("url", maybe_text(server_url(result))),
            ("load_agents", maybe_text(is_shared.then(|| result.agents().join(" ")))),
            ("clock_uncertainty_ms", Cell::Number(result.clock_uncertainty_ms)),
        ]);
        row
    }
}

/// A server that Regatta did not start has its URL as its `build`. A query may hold a key, so it is
/// left out.
fn server_url(result: &JobResult) -> Option<&str> {
    let build = &result.engine_facts.as_ref()?.build;
    let url = pattern!(r"^(https?://[^\s?]+)(\?\S*)?$").captures(build)?;
    Some(url.get(1)?.as_str())
}

/// The columns of one metric.
struct MetricColumns {
    metric: Metric,
    is_distribution: bool,
}

impl MetricColumns {
    fn new(metric: Metric, results: &[JobResult]) -> Self {
        // Only its figures tell whether an unknown metric is a distribution.
        let has_distribution = |result: &JobResult| {
            matches!(result.metrics.get(&metric), Some(Figure::Distribution(_)))
        };
        Self {
            metric,
            is_distribution: metric.is_per_request() || results.iter().any(has_distribution),
        }
    }

    fn add_to(&self, row: &mut Row, result: &JobResult) {
        let metric = self.metric;
        let figure = result.metrics.get(&metric);
        if self.is_distribution {
            let values = match figure {
                Some(Figure::Distribution(all)) => [all.mean, all.p50, all.p90, all.p95, all.p99],
                _ => [None; STATISTICS.len()],
            };
            for (statistic, value) in STATISTICS.into_iter().zip(values) {
                row.add(format!("{metric}_{statistic}"), Cell::Number(value));
            }
        } else {
            row.add(metric.to_string(), Cell::Number(figure.and_then(|figure| figure.headline())));
        }
        let interval = result.intervals.get(&metric);
        row.add(format!("{metric}_low"), Cell::Number(interval.map(|interval| interval.low)));
        row.add(format!("{metric}_high"), Cell::Number(interval.map(|interval| interval.high)));
    }
}
