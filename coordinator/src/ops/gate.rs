//! Gathers the comparisons that the regression gate decides on.

use regatta_shared::{
    compare::{
        Options,
        gate::{Gate, GateReport},
    },
    results::{filter::Filter, result::JobResult},
};

use super::{
    Coordinator,
    matching::{Held, Match, match_earlier},
};
use crate::error::Result;

impl Coordinator {
    /// Checks `run` for regressions against another run, or else against the stored baselines.
    pub(crate) async fn gate(
        &self,
        run: &str,
        against: Option<String>,
        filters: &[Filter],
        options: Options,
    ) -> Result<GateReport> {
        let run = self.store.find_run(run).await?;
        let names: Vec<_> = against.iter().cloned().chain([run.clone()]).collect();
        let selected = self.select_results(&names, filters).await?.results;
        let (results, earlier): (Vec<_>, Vec<_>) =
            selected.into_iter().partition(|result| result.run == run);
        let candidates: Vec<_> = results.iter().filter(|result| result.is_comparable()).collect();
        let matches = if against.is_some() {
            let earlier: Vec<_> = earlier.iter().filter(|result| result.is_comparable()).collect();
            match_earlier(&earlier, &candidates)
        } else {
            self.match_stored(&candidates).await?
        };

        let mut gate = Gate::new(&results, options);
        for Match { result, baseline } in matches {
            match baseline {
                Err(reason) => gate.add_unmatched(result, reason),
                Ok(Held { baseline, .. })
                    if self.hides_lost_requests(&baseline, result).await? =>
                {
                    let reason = "some of its requests did not complete, and the raw samples that \
                                  would show whether the baseline completed them were dropped";
                    gate.add_unmatched(result, reason.to_owned());
                }
                Ok(Held { baseline, stored_metric }) => {
                    let mut comparisons = Vec::new();
                    for options in gate.checks(&baseline, stored_metric)? {
                        comparisons.push(self.judge(&baseline, result, options).await?);
                    }
                    let lost_requests = self.store.lost_requests(&baseline, result).await?;
                    gate.add_compared(&baseline, result, comparisons, lost_requests);
                }
            }
        }
        Ok(gate.report())
    }

    /// Whether the result may have lost requests that can no longer be counted.
    async fn hides_lost_requests(&self, baseline: &JobResult, result: &JobResult) -> Result<bool> {
        let has_losses = result.requests.failed > Some(0) || result.requests.cut_off > 0;
        Ok(has_losses
            && (self.store.lacks_samples(&baseline.run).await?
                || self.store.lacks_samples(&result.run).await?))
    }
}
