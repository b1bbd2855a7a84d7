//! The one judge. Comparisons, the gate, rankings, history and studies all get their verdicts here,
//! so two results get the same verdict whichever command asks.

use regatta_shared::{
    compare::{Comparison, Judgement, Options},
    results::result::JobResult,
};

use super::Coordinator;
use crate::error::Result;

impl Coordinator {
    /// Compares two results on the requests that both completed.
    ///
    /// Reading the samples takes a database connection, so never call this inside a transaction.
    pub(super) async fn judge(
        &self,
        baseline: &JobResult,
        candidate: &JobResult,
        options: Options,
    ) -> Result<Comparison> {
        match Judgement::of(baseline, candidate, options) {
            Judgement::Decided(comparison) => Ok(*comparison),
            Judgement::NeedsSamples(undecided) => {
                let common = self.store.common(baseline, candidate).await?;
                for run in [&baseline.run, &candidate.run] {
                    if self.store.lacks_samples(run).await? {
                        return Ok(undecided.without_samples_of(run));
                    }
                }
                Ok(undecided.decide(common.as_ref()))
            }
        }
    }

    /// Judges each pair of a baseline and a candidate, in order.
    pub(super) async fn judge_all(
        &self,
        pairs: Vec<(&JobResult, &JobResult)>,
        options: Options,
    ) -> Result<Vec<Comparison>> {
        let mut comparisons = Vec::new();
        for (baseline, candidate) in pairs {
            comparisons.push(self.judge(baseline, candidate, options).await?);
        }
        Ok(comparisons)
    }
}
