//! Every metric, defined once. `docs/metrics.md` gives the formulas to users.

#[cfg(test)]
mod dashboard_table;
pub(super) mod delivery;
mod figure;
pub(super) mod info;
pub mod request;
mod source;
pub mod sustained;
mod table;

pub use figure::Figure;
pub use info::{Direction, MetricInfo, Unit};
pub use source::Source;
pub use table::Metric;

use crate::spec::workload::{Cache, Kind, KindInfo, Workload};
use info::{Aggregation, OtherWorkload};

/// The version of the formulas. Results of different versions are not compared, so raise it
/// whenever an ordinary stream would get another figure than before.
pub const VERSION: u32 = 1;

impl Metric {
    /// The metric's label as it is written inside a sentence or in a heading of lower case, such as
    /// `decode` or `TTFT`. A metric from a later release is called by its key.
    pub fn label(self) -> String {
        let Some(MetricInfo { label, .. }) = self.info() else { return self.to_string() };
        let starts_with_acronym = label.chars().nth(1).is_some_and(char::is_uppercase);
        if starts_with_acronym { (*label).to_owned() } else { label.to_lowercase() }
    }

    /// Whether a larger value is faster. Returns `None` for a metric that does not measure speed.
    pub(crate) fn rises_with_speed(self) -> Option<bool> {
        let info = self.info().filter(|info| info.is_speed)?;
        Some(info.better? == Direction::Higher)
    }

    /// Whether the metric's figure is a distribution rather than one value.
    pub(crate) fn is_per_request(self) -> bool {
        matches!(self.aggregation(), Some(Aggregation::PerRequest | Aggregation::PerChunk))
    }

    /// Returns the metric that best sums up a workload.
    pub(crate) fn default_for(workload: &Workload) -> Self {
        let info = workload.info();
        if info.graded {
            Self::Accuracy
        } else if !info.generates() {
            if workload.arrival.rate().is_some() { Self::Latency } else { Self::ItemThroughput }
        } else if matches!(workload.kind(), Kind::Conversation | Kind::Trace) {
            // Think time and the trace's own times set the throughput, and decode speed would not
            // show what the cache saves.
            Self::Latency
        } else if workload.output_tokens < 2 {
            // Prefill speed leaves out the cached tokens, so it would not show that either.
            if workload.cache == Cache::Shared { Self::Ttft } else { Self::Prefill }
        } else if workload.streams() == 1 {
            Self::Decode
        } else {
            Self::OutputThroughput
        }
    }

    pub(super) const fn aggregation(self) -> Option<Aggregation> {
        match self.info() {
            Some(info) => Some(info.aggregation),
            None => None,
        }
    }

    pub(crate) fn applies_to(self, workload: KindInfo) -> bool {
        let Some(info) = self.info() else { return false };
        if !workload.generates() {
            info.also_for.contains(&OtherWorkload::Batches)
        } else if workload.is_load_test() {
            true
        } else if workload.graded {
            info.also_for.contains(&OtherWorkload::Graded)
        } else {
            info.also_for.contains(&OtherWorkload::EngineTool)
        }
    }
}
