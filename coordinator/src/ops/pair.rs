//! Compares two results on every metric that can have a verdict.

use regatta_shared::{
    compare::{Comparison, Options},
    results::{metrics::Metric, result::JobResult},
};

use super::Coordinator;
use crate::error::Result;

/// Judging a metric may read all the samples of both results, so only the main ones are judged.
const JUDGED: [Metric; 10] = [
    Metric::Accuracy,
    Metric::Decode,
    Metric::Prefill,
    Metric::Ttft,
    Metric::Tpot,
    Metric::Latency,
    Metric::OutputThroughput,
    Metric::ItemThroughput,
    Metric::Goodput,
    Metric::Load,
];

impl Coordinator {
    /// Returns no comparison if either result is void or did not succeed.
    pub(crate) async fn judge_pair(
        &self,
        baseline: &JobResult,
        candidate: &JobResult,
    ) -> Result<Vec<Comparison>> {
        let mut comparisons = Vec::new();
        for metric in JUDGED {
            let has_metric =
                |result: &JobResult| result.is_comparable() && result.headline(metric).is_some();
            if has_metric(baseline) && has_metric(candidate) {
                let options = Options::new(Some(metric), None)?;
                comparisons.push(self.judge(baseline, candidate, options).await?);
            }
        }
        Ok(comparisons)
    }
}
