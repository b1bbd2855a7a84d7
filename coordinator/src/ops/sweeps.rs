//! Finds the curves over load and over depth: those of one run, or those through one workload.

use std::collections::BTreeSet;

use regatta_shared::{
    base::digest::Digest,
    compare::{
        prices::Prices,
        ranking::sort_best_first,
        sweep::{MAX_CURVES, Sweep},
    },
    results::{filter::Filter, keys::Keys, metrics::Metric, result::JobResult},
};

use super::Coordinator;
use crate::error::Result;

/// The plans of this many of the latest runs say at which other depths a workload was measured.
const MAX_PLANS: usize = 10;
const MAX_DEPTHS: usize = 16;

impl Coordinator {
    pub(crate) async fn sweeps_of_run(
        &self,
        run: String,
        filters: &[Filter],
        prices: &Prices,
    ) -> Result<Vec<Sweep>> {
        let selection = self.select_results(&[run], filters).await?;
        let results = selection.comparable();
        Ok([Sweep::over_load(&results, prices), Sweep::over_depth(&results, prices)].concat())
    }

    /// The curves that have a point at this workload, made of the latest results across runs.
    pub(crate) async fn sweeps_through(
        &self,
        workload: Digest,
        model: Option<String>,
        prices: &Prices,
    ) -> Result<Vec<Sweep>> {
        let standings = self.store.standings(workload, model.clone()).await?;
        let mut sweeps = self.load_sweeps(&standings, prices).await?;
        let other_depths = self.other_depths(&standings).await?;
        let mut at_any_depth = standings;
        for other in other_depths {
            at_any_depth.extend(self.store.standings(other, model.clone()).await?);
        }
        self.store.add_prices(&mut at_any_depth).await?;
        sweeps.extend(Sweep::over_depth(&Vec::from_iter(&at_any_depth), prices));
        Ok(sweeps)
    }

    async fn load_sweeps(&self, standings: &[JobResult], prices: &Prices) -> Result<Vec<Sweep>> {
        let mut starts = Vec::from_iter(standings);
        let metric = Metric::OutputThroughput;
        sort_best_first(&mut starts, metric, |result| result.headline(metric));
        let mut curves = BTreeSet::new();
        starts.retain(|result| curves.insert(Keys::of(result).curve));
        let mut results = Vec::new();
        for start in starts.iter().take(MAX_CURVES) {
            results.extend(self.store.curve(start).await?);
        }
        self.store.add_prices(&mut results).await?;
        let mut sweeps = Sweep::over_load(&Vec::from_iter(&results), prices);
        for sweep in &mut sweeps {
            sweep.total += starts.len().saturating_sub(MAX_CURVES) as u32;
        }
        Ok(sweeps)
    }

    /// The workloads that differ from that of `standings` only in their depth.
    async fn other_depths(&self, standings: &[JobResult]) -> Result<Vec<Digest>> {
        let Some(own) = standings.iter().find_map(|result| result.workload_spec.as_ref()) else {
            return Ok(Vec::new());
        };
        let mut runs = Vec::from_iter(standings.iter().map(|result| &result.run));
        runs.dedup();
        let mut digests = BTreeSet::new();
        for run in runs.into_iter().take(MAX_PLANS) {
            let mut workloads = self.store.spec(run).await?.workloads;
            workloads.retain(|other| {
                other.depth() != own.depth() && other.at_any_depth() == own.at_any_depth()
            });
            digests.extend(workloads.iter().map(|other| other.digest()));
        }
        Ok(digests.into_iter().take(MAX_DEPTHS).collect())
    }
}
