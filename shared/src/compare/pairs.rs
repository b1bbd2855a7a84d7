//! Chooses which result is compared with which. Only results that succeeded and are not void take
//! part.

use std::collections::BTreeMap;

use super::likeness;
use crate::{
    base::text::Invalid,
    results::{filter::Filter, result::JobResult},
};

/// A baseline and a candidate.
type Pair<'a> = (&'a JobResult, &'a JobResult);

/// Of the baselines of one case, only this many are offered to the candidates of other agents. To
/// offer all would make 100 million pairs of two runs on the largest fleet.
const MAX_SHARED_PER_CASE: usize = 16;
/// No baseline of another agent has a smaller [`distance`], because the agent is a difference.
pub(super) const NEAREST_ON_ANOTHER_AGENT: (bool, usize, bool) = (false, 1, false);

/// Pairs each candidate with the baseline that differs least from it. Of equals, one on the
/// candidate's own agent is taken.
///
/// The baselines are the results that pass `baseline_filters`. Without filters, they are the
/// results of the first run, or for a single run, the first result of each workload.
pub fn pairs<'a>(
    results: &'a [JobResult],
    runs: &[String],
    baseline_filters: &[Filter],
) -> Result<Vec<Pair<'a>>, Invalid> {
    let results: Vec<_> = results.iter().filter(|result| result.is_comparable()).collect();
    if baseline_filters.is_empty() && runs.len() < 2 {
        return Ok(pairs_within_run(&results));
    }
    let is_baseline = |result: &&JobResult| match baseline_filters {
        [] => result.run == runs[0],
        filters => filters.iter().all(|filter| filter.passes(result)),
    };
    let (baselines, candidates): (Vec<_>, Vec<_>) = results.into_iter().partition(is_baseline);
    if baselines.is_empty() && !baseline_filters.is_empty() {
        return Err(Invalid::new("no result that succeeded passes the baseline's filters"));
    }
    Ok(pairs_with_closest(&baselines, &candidates))
}

fn pairs_with_closest<'a>(
    baselines: &[&'a JobResult],
    candidates: &[&'a JobResult],
) -> Vec<Pair<'a>> {
    let mut by_agent = BTreeMap::<_, Vec<_>>::new();
    let mut count_by_case = BTreeMap::<_, usize>::new();
    let mut shared = Vec::new();
    for &baseline in baselines {
        by_agent.entry(&baseline.agent).or_default().push(baseline);
        let case = (baseline.workload_digest, &baseline.model, &baseline.engine_label);
        let count = count_by_case.entry(case).or_default();
        *count += 1;
        // The rows of an imported table share their case and differ in much else.
        if *count <= MAX_SHARED_PER_CASE || baseline.imported.is_some() {
            shared.push(baseline);
        }
    }
    let with_closest = |candidate: &'a JobResult| {
        let distance_to = |baseline: &&JobResult| distance(baseline, candidate);
        let own = by_agent.get(&candidate.agent).into_iter().flatten().copied();
        let closest = match own.min_by_key(distance_to) {
            Some(own) if distance_to(&own) <= NEAREST_ON_ANOTHER_AGENT => own,
            own => own.into_iter().chain(shared.iter().copied()).min_by_key(distance_to)?,
        };
        Some((closest, candidate))
    };
    candidates.iter().copied().filter_map(with_closest).collect()
}

fn pairs_within_run<'a>(results: &[&'a JobResult]) -> Vec<Pair<'a>> {
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for &result in results {
        by_workload.entry(result.workload_digest).or_default().push(result);
    }
    let with_first = |candidate: &'a JobResult| {
        // Figures from an engine's own tool can be compared only with figures from the same tool.
        let peers = by_workload[&candidate.workload_digest].iter().filter(|other| {
            other.engine == candidate.engine || !likeness::uses_engine_tool(candidate)
        });
        // The rows of an imported table may share a workload and differ in their load.
        let at_same_load = peers.clone().find(|other| other.streams() == candidate.streams());
        let first =
            at_same_load.filter(|first| first.job != candidate.job).or(peers.clone().next())?;
        (first.job != candidate.job).then_some((*first, candidate))
    };
    results.iter().copied().filter_map(with_first).collect()
}

/// Prefers the same workload, then the fewest differences, then the same engine label.
pub(super) fn distance(baseline: &JobResult, candidate: &JobResult) -> (bool, usize, bool) {
    (
        baseline.workload_digest != candidate.workload_digest,
        likeness::differences(baseline, candidate).len(),
        baseline.engine_label != candidate.engine_label,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::decoding;

    #[test]
    fn each_agent_of_a_large_fleet_is_paired_with_itself_and_a_new_one_with_the_first() {
        let model = decoding("r-1", &[1.0], |_| ());
        let result = |run: &str, number: usize| JobResult {
            run: run.into(),
            agent: format!("a{number}"),
            ..model.clone()
        };
        let count = 2 * MAX_SHARED_PER_CASE;
        let mut results = Vec::from_iter((0..count).map(|number| result("old", number)));
        results.extend((0..=count).map(|number| result("new", number)));

        let pairs = pairs(&results, &["old".into(), "new".into()], &[]).unwrap();
        let baselines = Vec::from_iter(pairs.iter().map(|(baseline, _)| baseline.agent.clone()));
        assert_eq!(
            baselines,
            Vec::from_iter((0..count).chain([0]).map(|number| format!("a{number}")))
        );
    }
}
