//! Ranks results: those of some runs, or the latest results of one workload across all runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use regatta_shared::{
    base::digest::Digest,
    compare::{
        Comparison, Options,
        prices::Prices,
        ranking::{Entrant, LoadPoint, Ranking, Rules},
    },
    results::{keys::Keys, metrics::Metric, result::JobResult},
};

use super::Coordinator;
use crate::error::{Error, Result};

/// Judging may read all of a result's samples. So a ranking across all runs judges at most this
/// many of the best results before it puts them in order, and the others when their page is asked for.
const MAX_JUDGED_FOR_ORDER: usize = 100;

/// `GetRankingRequest` in `result_service.proto` documents each field.
pub(crate) struct RankingQuery {
    pub(crate) workload: Digest,
    pub(crate) model: Option<String>,
    pub(crate) metric: Option<Metric>,
    pub(crate) baseline: Option<String>,
    pub(crate) prices: Prices,
}

impl Coordinator {
    /// Returns a ranking with only the places at the positions in `page`, counted from 0.
    pub(crate) async fn ranking(&self, query: RankingQuery, page: Range<usize>) -> Result<Ranking> {
        let no_results =
            || Error::NotFound("there are no results for that workload and model".into());
        let standings = self.store.shared_standings(query.workload, query.model).await?;
        let options = Options::new(query.metric, None)?;
        let metric = options.metric_for(standings.first().ok_or_else(no_results)?);
        let mut results = Vec::from_iter(standings.iter().map(Arc::as_ref));
        let rules = Rules::new(&results, metric);
        rules.sort(&mut results);
        let by_job = by_job(&results);
        let chosen = query.baseline.and_then(|job| by_job.get(job.as_str()).copied());
        let baseline =
            chosen.or_else(|| rules.default_baseline(&results)).ok_or_else(no_results)?;
        let options = options.or_metric(metric, baseline)?;

        let mut entrants = Vec::new();
        for (position, &result) in results.iter().enumerate() {
            let mut comparison = None;
            if position < MAX_JUDGED_FOR_ORDER && rules.needs_comparison(baseline, result) {
                comparison = self.judge_unless_baseline(baseline, result, options).await?;
            }
            entrants.push(Entrant { result, comparison });
        }
        let mut ranking = Ranking::page(baseline, entrants, &rules, &query.prices, page);
        let stored_prices = self.store.prices().await?;
        for place in &mut ranking.places {
            let result = by_job[place.side.job.as_str()];
            if place.comparison.is_none() {
                place.comparison = self.judge_unless_baseline(baseline, result, options).await?;
            }
            place.curve = LoadPoint::curve(&self.store.curve(result).await?);
            let mut priced = result.clone();
            stored_prices.add_to(&mut priced);
            place.set_price(&priced, &query.prices);
        }
        Ok(ranking)
    }

    /// Returns a ranking for each workload of the results. Its baseline is the baseline of the
    /// comparisons, or else the workload's first result. Each place shows its own comparison.
    pub(super) async fn rank_each_workload(
        &self,
        results: &[&JobResult],
        comparisons: &[Comparison],
        options: Options,
        prices: &Prices,
    ) -> Result<Vec<Ranking>> {
        let mut baselines = BTreeSet::new();
        let mut by_candidate = BTreeMap::new();
        for comparison in comparisons {
            baselines.insert(&comparison.baseline.job);
            by_candidate.insert(&comparison.candidate.job, comparison);
        }
        let mut baselines_first = results.to_vec();
        baselines_first.sort_by_key(|result| !baselines.contains(&result.job));
        let mut workloads = BTreeSet::new();
        baselines_first.retain(|result| workloads.insert(result.workload_digest));

        let mut rankings = Vec::new();
        for baseline in baselines_first {
            let mut peers = results.to_vec();
            peers.retain(|result| result.workload_digest == baseline.workload_digest);
            let rules = Rules::new(&peers, options.metric_for(baseline));
            let mut entrants = Vec::new();
            for result in peers {
                let comparison = match by_candidate.get(&result.job) {
                    Some(&known) if known.baseline.job == baseline.job => Some(known.clone()),
                    _ => self.judge_unless_baseline(baseline, result, options).await?,
                };
                entrants.push(Entrant { result, comparison });
            }
            rankings.push(Ranking::new(baseline, entrants, &rules, prices));
        }

        let curves = curves(results);
        for place in rankings.iter_mut().flat_map(|ranking| &mut ranking.places) {
            place.comparison = by_candidate.get(&place.side.job).copied().cloned();
            place.curve.clone_from(&curves[place.side.job.as_str()]);
        }
        Ok(rankings)
    }

    async fn judge_unless_baseline(
        &self,
        baseline: &JobResult,
        result: &JobResult,
        options: Options,
    ) -> Result<Option<Comparison>> {
        if result.job == baseline.job {
            return Ok(None);
        }
        self.judge(baseline, result, options).await.map(Some)
    }
}

fn by_job<'a>(results: &[&'a JobResult]) -> BTreeMap<&'a str, &'a JobResult> {
    results.iter().map(|&result| (result.job.as_str(), result)).collect()
}

/// The load curve of each job, made from `results` alone.
fn curves<'a>(results: &[&'a JobResult]) -> BTreeMap<&'a str, Vec<LoadPoint>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &result in results {
        groups.entry(Keys::of(result).curve).or_default().push(result);
    }
    let mut curves = BTreeMap::new();
    for group in groups.into_values() {
        let curve = LoadPoint::curve(group.iter().copied());
        curves.extend(group.into_iter().map(|result| (result.job.as_str(), curve.clone())));
    }
    curves
}
