//! The column that shows one metric in a table of results.

use regatta_shared::{
    base::text::figure,
    results::{
        metrics::{Metric, Source, Unit},
        result::JobResult,
    },
};

use super::{UNKNOWN, spread};

pub(super) struct Column {
    pub(super) metric: Metric,
}

pub(super) const LOAD: Column = Column { metric: Metric::Load };
pub(super) const TTFT: Column = Column { metric: Metric::Ttft };
pub(super) const PREFILL: Column = Column { metric: Metric::Prefill };
pub(super) const DECODE: Column = Column { metric: Metric::Decode };
pub(super) const THROUGHPUT: Column = Column { metric: Metric::OutputThroughput };
pub(super) const LATENCY: Column = Column { metric: Metric::Latency };
pub(super) const ITEMS: Column = Column { metric: Metric::ItemThroughput };
pub(super) const INPUT_THROUGHPUT: Column = Column { metric: Metric::InputThroughput };
pub(super) const ACCURACY: Column = Column { metric: Metric::Accuracy };

impl Column {
    /// The metric's label. "load time" is cut to "load", which leaves more room for names.
    pub(super) fn heading(&self) -> String {
        self.metric.label().trim_end_matches(" time").to_owned()
    }

    /// The unit of the cells. Two metrics are shown in another unit than they are stored in.
    pub(super) fn unit(&self) -> String {
        match self.metric {
            Metric::Load => Unit::Seconds.to_string(),
            Metric::Accuracy => "% (95% interval)".to_owned(),
            metric => metric.info().map(|info| info.unit.to_string()).unwrap_or_default(),
        }
    }

    /// One cell for each result, padded so that both the values and the intervals line up.
    pub(super) fn cells(&self, results: &[&JobResult]) -> Vec<String> {
        let intervals = results.iter().map(|result| self.interval(result).chars().count());
        let width = intervals.max().unwrap_or(0);
        let cell =
            |result: &&JobResult| format!("{}{:width$}", self.value(result), self.interval(result));
        results.iter().map(cell).collect()
    }

    fn value(&self, result: &JobResult) -> String {
        let is_estimate = result.sources.get(&self.metric) == Some(&Source::Estimate);
        let value = match result.headline(self.metric) {
            None => UNKNOWN.to_owned(),
            Some(share) if self.metric == Metric::Accuracy => format!("{:.1}", 100.0 * share),
            Some(load_ms) if self.metric == Metric::Load => format!("{:.1}", load_ms / 1e3),
            Some(value) => figure(value),
        };
        if is_estimate { format!("~{value}") } else { value }
    }

    fn interval(&self, result: &JobResult) -> String {
        let Some(interval) = result.intervals.get(&self.metric) else { return String::new() };
        match self.metric {
            Metric::Load => String::new(),
            Metric::Accuracy => {
                format!(" ({:.1} to {:.1})", 100.0 * interval.low, 100.0 * interval.high)
            }
            _ => spread(interval),
        }
    }
}
