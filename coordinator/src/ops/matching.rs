//! Finds the baseline that each result of a run is held to.

use std::collections::BTreeMap;

use regatta_shared::{
    compare::baseline,
    results::{metrics::Metric, result::JobResult},
};

use super::Coordinator;
use crate::error::Result;

pub(super) struct Match<'a> {
    pub(super) result: &'a JobResult,
    /// The baseline, or why the result has none.
    pub(super) baseline: Result<Held, String>,
}

pub(super) struct Held {
    pub(super) baseline: JobResult,
    /// The metric that a stored baseline was chosen by.
    pub(super) stored_metric: Option<Metric>,
}

impl Coordinator {
    pub(super) async fn match_stored<'a>(
        &self,
        results: &[&'a JobResult],
    ) -> Result<Vec<Match<'a>>> {
        let mut matches = Vec::new();
        for &result in results {
            let baseline = match self.store.baseline(result).await? {
                Some((stored, metric)) => {
                    Ok(Held { baseline: stored.result, stored_metric: Some(metric) })
                }
                None => Err("it has no baseline; see `regatta baseline set`".to_owned()),
            };
            matches.push(Match { result, baseline });
        }
        Ok(drop_unlike(matches))
    }
}

/// Holds each result to the most similar result of an earlier run.
pub(super) fn match_earlier<'a>(
    earlier: &[&JobResult],
    results: &[&'a JobResult],
) -> Vec<Match<'a>> {
    let with_closest = |(&result, closest): (&&'a JobResult, Option<&JobResult>)| {
        let baseline = match closest {
            Some(closest) => Ok(Held { baseline: closest.clone(), stored_metric: None }),
            None => Err("the earlier run has no result with its hardware, model and engine".into()),
        };
        Match { result, baseline }
    };
    drop_unlike(
        results.iter().zip(baseline::closest_to_each(earlier, results)).map(with_closest).collect(),
    )
}

/// Takes the baseline away from each result that must not be held to it.
fn drop_unlike(mut matches: Vec<Match<'_>>) -> Vec<Match<'_>> {
    let mut rivals = BTreeMap::<_, Vec<_>>::new();
    for Match { result, baseline } in &matches {
        if let Ok(held) = baseline {
            rivals
                .entry((held.baseline.job.clone(), result.workload_digest, result.agent.clone()))
                .or_default()
                .push(*result);
        }
    }
    for Match { result, baseline } in &mut matches {
        let Ok(held) = baseline else { continue };
        let rivals =
            &rivals[&(held.baseline.job.clone(), result.workload_digest, result.agent.clone())];
        if let Some(reason) = baseline::why_not_held_to(&held.baseline, result, rivals) {
            *baseline = Err(reason);
        }
    }
    matches
}
