//! Runs plans by the clock, and judges their results. Only a fleet's coordinator does this.

mod firing;
mod judging;

use std::sync::Arc;

use regatta_shared::{
    schedule::{Schedule, Settings, runs},
    spec::run::RunSpec,
};
use regatta_sources::catalog::Catalog;

use super::{Coordinator, freeze::PlanFreezer};
use crate::error::{Error, Result, invalid};

#[derive(Clone)]
pub(crate) struct Scheduler {
    pub(crate) coordinator: Coordinator,
    freezer: Arc<PlanFreezer>,
}

impl Scheduler {
    pub(crate) fn new(coordinator: Coordinator, catalog: Arc<dyn Catalog>) -> Self {
        Self { freezer: Arc::new(PlanFreezer::new(coordinator.clone(), catalog)), coordinator }
    }

    /// Stores a schedule, and returns it with what its author should know.
    pub(crate) async fn add(
        &self,
        settings: Settings,
        mut spec: RunSpec,
    ) -> Result<(Schedule, Vec<String>)> {
        settings.check()?;
        spec.name.clone_from(&settings.name);
        self.coordinator.check_artifacts(&spec).await?;
        let mut refreshed = self.freezer.refresh(spec).await?;
        if settings.if_changed && !refreshed.can_move {
            return Err(invalid(
                "the coordinator finds nothing in this plan that can change, so the schedule would \
                 run only once; use version = \"latest\" or a branch, or leave out --if-changed",
            ));
        }
        // The machines may come online later, so this is no error.
        match self.select_agents(&refreshed.spec, i64::MAX).await {
            Ok(agents) => {
                refreshed.notices.extend(runs::unmatched(&refreshed.spec.agents, &agents))
            }
            Err(error) => refreshed.notices.push(format!("a run could not start now: {error}")),
        }
        let store = &self.coordinator.store;
        store.add_schedule(&settings, &refreshed.spec).await?;
        tracing::info!(schedule = settings.name, "a schedule is added");
        Ok((store.schedule(&settings.name).await?, refreshed.notices))
    }

    pub(crate) async fn set_paused(&self, name: &str, paused: bool) -> Result<Schedule> {
        let store = &self.coordinator.store;
        if paused {
            store.pause_schedule(name).await?;
        } else {
            let Schedule { settings, created_ms, .. } = store.schedule(name).await?;
            let due_ms = settings.timing.next_ms(created_ms, store.clock_ms().await?)?;
            store.resume_schedule(name, due_ms).await?;
        }
        store.schedule(name).await
    }
}

/// Whether a background loop should simply try again. Any other error would repeat for ever.
fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Database(_) | Error::Disk(_))
}
