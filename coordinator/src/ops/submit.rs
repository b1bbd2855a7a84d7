//! Turns a spec into a queued run: selects its agents and checks its artifacts.

use std::collections::{BTreeSet, HashMap};

use regatta_shared::{
    fleet::{
        agent::{Agent, AgentStatus},
        selector,
    },
    spec::run::RunSpec,
};

use crate::{
    error::{Error, Result},
    ops::Coordinator,
};

/// Up to this many agents are looked up by name, which avoids reading a large fleet.
const MAX_LOOKUPS_BY_NAME: usize = 16;

impl Coordinator {
    /// The agents that a spec selects.
    pub(crate) async fn agents_for(&self, spec: &RunSpec) -> Result<Vec<Agent>> {
        let mut fleet = self.candidate_agents(spec).await?;
        if let Some(local) = &self.local_agent {
            // The database may be a fleet's too. Only this machine's phones link to this process.
            fleet
                .retain(|status| status.agent.name == *local || self.links.has(&status.agent.name));
        }
        let chosen = selector::select(&spec.agents, &fleet)?;
        let names = Vec::from_iter(chosen.into_iter().map(|agent| agent.name.clone()));
        // The agents are moved, because a copy of a large fleet takes over 100 MB.
        let by_name = |status: AgentStatus| (status.agent.name.clone(), status.agent);
        let mut fleet = HashMap::<_, _>::from_iter(fleet.into_iter().map(by_name));
        Ok(names.iter().filter_map(|name| fleet.remove(name)).collect())
    }

    /// The few agents that a spec names, or else the whole fleet.
    pub(super) async fn candidate_agents(&self, spec: &RunSpec) -> Result<Vec<AgentStatus>> {
        let names: Option<BTreeSet<_>> =
            spec.agents.iter().map(|selector| selector.name()).collect();
        let names = names.unwrap_or_default();
        if (1..=MAX_LOOKUPS_BY_NAME).contains(&names.len()) {
            let mut named = Vec::new();
            for name in &names {
                named.extend(self.store.agent(name).await?);
            }
            // If a name is unknown, the error lists the agents that exist.
            if named.len() == names.len() {
                return Ok(named);
            }
        }
        self.store.agents("", "", usize::MAX).await
    }

    /// Fails unless the coordinator has every artifact that the spec's agents will ask it for.
    pub(crate) async fn check_artifacts(&self, spec: &RunSpec) -> Result<()> {
        let mut needed: Vec<_> = spec.prompt_artifacts().collect();
        if self.local_agent.is_none() {
            needed.extend(spec.model_artifacts());
        }
        for digest in needed {
            if !self.artifacts.has(digest).await? {
                return Err(Error::NotFound(format!(
                    "the coordinator lacks the artifact {digest}; running the plan uploads it"
                )));
            }
        }
        Ok(())
    }

    pub(crate) async fn submit(&self, spec: &RunSpec) -> Result<String> {
        // `rerun` submits a stored spec, which release 0.1 may have imported unchecked.
        spec.check()?;
        let agents = self.agents_for(spec).await?;
        self.check_artifacts(spec).await?;
        let run = self.store.submit(spec, &Vec::from_iter(&agents)).await?;
        tracing::info!(run, "a run is queued");
        Ok(run)
    }
}
