//! Builds the overview's grid, and the run that fills a gap in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use regatta_shared::{
    base::digest::Digest,
    compare::{
        Options, Side,
        grid::{self, Grid, Row},
    },
    fleet::agent::AgentStatus,
    queue::gap::spec_for_gap,
    results::metrics::Metric,
    spec::run::RunSpec,
};

use super::Coordinator;
use crate::error::{Error, Result, invalid};

const MAX_MODELS: usize = 10;
/// Five for each cell of a full page. Reading results is most of the time that a page takes.
const MAX_RESULTS: usize = 1_000;
/// A gap is filled like the best of this many of the model's newest results.
const MAX_EXAMPLES: usize = 200;

/// `GetOverviewRequest` in `overview_service.proto` documents each field.
pub(crate) struct GridQuery {
    pub(crate) workload: Digest,
    pub(crate) metric: Option<Metric>,
    pub(crate) agent_search: String,
    pub(crate) model_search: String,
}

impl Coordinator {
    /// Returns a grid with only the rows at the positions in `page`, counted from 0.
    pub(crate) async fn grid(
        &self,
        query: &GridQuery,
        fleet: &[AgentStatus],
        page: Range<usize>,
    ) -> Result<Grid> {
        let newest = self.store.newest_standings(query.workload, None, 1).await?.pop();
        let newest = newest
            .ok_or_else(|| Error::NotFound("there are no results for that workload".into()))?;
        let metric = Options::new(query.metric, None)?.metric_for(&newest);
        let members = self.members(fleet);
        let can_fill = |agent: &str| newest.imported.is_none() && members.contains(agent);

        let measured = BTreeSet::from_iter(self.store.machines_with(query.workload).await?);
        let unmeasured =
            members.iter().filter(|agent| can_fill(agent) && !measured.contains(**agent));
        let mut agents = Vec::from_iter(measured.iter().cloned());
        agents.extend(unmeasured.map(|agent| (*agent).to_owned()));
        keep_matching(&mut agents, &query.agent_search);
        let total_machines = agents.len() as u32;
        let agents = Vec::from_iter(agents.into_iter().take(page.end).skip(page.start));

        let mut models = self.store.models_with(query.workload).await?;
        keep_matching(&mut models, &query.model_search);
        let total_models = models.len() as u32;
        models.truncate(MAX_MODELS);

        let results = self
            .store
            .standings_of_cells(query.workload, &agents, &models, MAX_RESULTS + 1)
            .await?;
        let hardware: BTreeMap<_, _> =
            fleet.iter().map(|status| (&status.agent.name, &status.agent.hardware)).collect();
        let row = |agent: String| Row {
            hardware: hardware.get(&agent).copied().cloned(),
            can_fill: can_fill(&agent),
            agent,
            cells: Vec::new(),
        };
        let mut grid = Grid {
            workload: newest.workload.clone(),
            workload_digest: query.workload,
            shape: newest.shape(),
            metric,
            metrics: Vec::new(),
            models,
            rows: agents.into_iter().map(row).collect(),
            total_machines,
            total_models,
            truncated: results.len() > MAX_RESULTS,
        };
        grid.fill(&results, Options::new(Some(metric), None)?);
        Ok(grid)
    }

    /// Returns the spec that measures a model on `agent`, and the result whose run it comes from.
    pub(crate) async fn plan_for_gap(
        &self,
        workload: Digest,
        model: String,
        agent: &str,
    ) -> Result<(RunSpec, Side)> {
        let mut results = self.store.newest_standings(workload, Some(model), MAX_EXAMPLES).await?;
        results.retain(|result| result.imported.is_none());
        let like = results.first().and_then(|first| grid::best(&results, first.default_metric()));
        let like = like.ok_or_else(|| {
            Error::NotFound("Regatta has not measured that workload with that model".into())
        })?;
        // The spec may have come from an archive, so it is checked like a submitted one.
        let spec = self.store.spec(&like.run).await?.standardized()?;
        let jobs = self.store.jobs_of(&like.run).await?;
        let job = jobs.get(like.number()).ok_or_else(|| invalid("the result's job is missing"))?;
        Ok((spec_for_gap(&spec, job, agent)?, Side::of(like)))
    }

    /// The agents that a run could use, now or when they return.
    fn members<'a>(&self, fleet: &'a [AgentStatus]) -> BTreeSet<&'a str> {
        let is_member = |status: &&AgentStatus| match &self.local_agent {
            Some(local) => status.agent.name == *local,
            None => status.online || !status.agent.is_ephemeral(),
        };
        fleet.iter().filter(is_member).map(|status| status.agent.name.as_str()).collect()
    }
}

fn keep_matching(names: &mut Vec<String>, search: &str) {
    let search = search.trim().to_lowercase();
    names.retain(|name| name.to_lowercase().contains(&search));
}
