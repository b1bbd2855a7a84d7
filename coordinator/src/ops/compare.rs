//! Compares the results of runs with their baselines.

use regatta_shared::{
    base::limits,
    compare::{
        self, Comparison, Options,
        prices::{Host, Prices},
        ranking::Ranking,
    },
    results::{
        filter::{self, Filter},
        result::JobResult,
    },
};

use super::{
    Coordinator,
    matching::{Held, Match},
};
use crate::error::{Result, invalid};

const MAX_RUNS: usize = 50;
const MAX_RESULTS: usize = 2 * limits::JOBS;

/// The results of some runs that pass some filters.
pub(crate) struct Selection {
    /// The runs' full ids, in the order that they were named.
    pub(crate) runs: Vec<String>,
    pub(crate) results: Vec<JobResult>,
}

/// Where the baselines of a comparison come from.
pub(crate) enum Baselines {
    Stored,
    /// The selected results that pass these filters. With no filter, the first run's results.
    Selected(Vec<Filter>),
}

impl Coordinator {
    /// Each name is a run's id, the start of an id, or `latest`.
    pub(crate) async fn select_results(
        &self,
        names: &[String],
        filters: &[Filter],
    ) -> Result<Selection> {
        if !(1..=MAX_RUNS).contains(&names.len()) {
            return Err(invalid(format!("name 1 to {MAX_RUNS} runs")));
        }
        let mut runs = Vec::new();
        let mut results = Vec::new();
        for name in names {
            let run = self.store.find_run(name).await?;
            if runs.contains(&run) {
                return Err(invalid(format!("run {run} is named twice")));
            }
            results.extend(self.store.results(&run, 0, limits::JOBS).await?);
            if results.len() > MAX_RESULTS {
                return Err(invalid(format!(
                    "these runs have over {MAX_RESULTS} results; name fewer"
                )));
            }
            runs.push(run);
        }
        self.store.add_prices(&mut results).await?;
        Ok(Selection { runs, results: filter::apply(filters, results)? })
    }

    /// Returns the comparisons, and a ranking for each workload.
    pub(crate) async fn compare_and_rank(
        &self,
        selection: &Selection,
        baselines: &Baselines,
        options: Options,
        prices: &Prices,
    ) -> Result<(Vec<Comparison>, Vec<Ranking>)> {
        prices.check_used(&Vec::from_iter(selection.results.iter().map(Host::of)))?;
        let comparisons = self.comparisons(selection, baselines, options).await?;
        let rankings =
            self.rank_each_workload(&selection.comparable(), &comparisons, options, prices).await?;
        Ok((comparisons, rankings))
    }

    async fn comparisons(
        &self,
        selection: &Selection,
        baselines: &Baselines,
        options: Options,
    ) -> Result<Vec<Comparison>> {
        if let Baselines::Selected(filters) = baselines {
            let pairs = compare::pairs(&selection.results, &selection.runs, filters)?;
            return self.judge_all(pairs, options).await;
        }
        let mut comparisons = Vec::new();
        for Match { result, baseline } in self.match_stored(&selection.comparable()).await? {
            let Ok(Held { baseline, stored_metric }) = baseline else { continue };
            let metric = stored_metric.unwrap_or(baseline.default_metric());
            let options = options.or_metric(metric, &baseline)?;
            comparisons.push(self.judge(&baseline, result, options).await?);
        }
        Ok(comparisons)
    }
}

impl Selection {
    pub(super) fn comparable(&self) -> Vec<&JobResult> {
        self.results.iter().filter(|result| result.is_comparable()).collect()
    }
}
