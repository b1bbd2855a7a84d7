//! Decides what to do when a schedule's time has come.

use std::time::Duration;

use futures_util::{StreamExt as _, stream};
use regatta_shared::{
    base::text::shorten, fleet::agent::Agent, queue::jobs, schedule::runs, spec::run::RunSpec,
};

use super::{Scheduler, is_transient};
use crate::{
    error::{Error, Result},
    store::{Decision, ScheduledRun, StoredSchedule},
};

/// A firing waits this long for the machines of the last run. After a coordinator has stopped or
/// restarted, they need a few seconds to connect again.
const RECONNECT_WAIT: Duration = Duration::from_secs(30);
/// A lookup that fails for the network is tried again after each of these waits.
const LOOKUP_WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
/// A slow lookup for one schedule does not hold up the others that are due at the same time.
const MAX_FIRINGS_AT_ONCE: usize = 2;
const MAX_NOTE_CHARS: usize = 2_000;

impl Scheduler {
    /// Fires each schedule that is due. `reachable_for` is how long agents have been able to reach
    /// the database through this coordinator. Returns the first error.
    pub(crate) async fn fire_due(&self, reachable_for: Duration) -> Result<()> {
        let names = self.coordinator.store.due_schedules().await?;
        let firings = stream::iter(names).map(|name: String| self.fire(name, reachable_for));
        let outcomes: Vec<_> = firings.buffer_unordered(MAX_FIRINGS_AT_ONCE).collect().await;
        outcomes.into_iter().collect()
    }

    /// Starts a run at a person's wish, and returns its id.
    pub(crate) async fn run_now(&self, name: &str) -> Result<String> {
        let store = &self.coordinator.store;
        let schedule = store.stored_schedule(name).await?;
        self.judge_ended_runs(Some(name)).await?;
        let next_ms = self.next_ms(&schedule).await?;
        store
            .fire_now(name, schedule.created_ms, self.resolve(&schedule.spec, next_ms).await?)
            .await
    }

    pub(super) async fn select_agents(&self, spec: &RunSpec, next_ms: i64) -> Result<Vec<Agent>> {
        let fleet = self.coordinator.candidate_agents(spec).await?;
        Ok(runs::select_agents(&spec.agents, fleet, next_ms)?)
    }

    async fn fire(&self, name: String, reachable_for: Duration) -> Result<()> {
        let store = &self.coordinator.store;
        let schedule = match store.stored_schedule(&name).await {
            Err(Error::NotFound(_)) => return Ok(()),
            found => found?,
        };
        let now_ms = store.clock_ms().await?;
        let Some(due_ms) = schedule.due_ms.filter(|due_ms| *due_ms <= now_ms) else {
            return Ok(());
        };
        let waited = reachable_for.min(Duration::from_millis(now_ms.abs_diff(due_ms)));
        // A run that has only just ended must not cost the schedule this time.
        self.judge_ended_runs(Some(&name)).await?;

        let decision = if store.open_run(&name).await?.is_some() {
            Decision::Busy
        } else if waited < RECONNECT_WAIT && self.misses_agents(&name).await? {
            return Ok(());
        } else {
            match self.decide(&schedule).await {
                Err(error) if !is_transient(&error) => {
                    Decision::Fail(shorten(&error.to_string(), MAX_NOTE_CHARS))
                }
                decided => decided?,
            }
        };
        // The next time follows the present, so all the times that were missed share this firing.
        let next_ms = self.next_ms(&schedule).await?;
        if let Some(firing) = store.fire(&name, due_ms, next_ms, decision).await? {
            let outcome = firing.outcome.as_str();
            tracing::info!(schedule = name, outcome, run = firing.run, "a schedule has fired");
        }
        Ok(())
    }

    /// Whether an agent of the schedule's last run is offline, or before the first run every agent.
    async fn misses_agents(&self, name: &str) -> Result<bool> {
        let store = &self.coordinator.store;
        let Some(last) = store.last_run(name).await? else {
            let (_, online) = store.count_agents().await?;
            return Ok(online == 0);
        };
        for agent in store.agents_of_run(&last.run).await? {
            let status = store.agent(&agent).await?;
            if status.is_some_and(|status| !status.online && !status.agent.is_ephemeral()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn decide(&self, schedule: &StoredSchedule) -> Result<Decision> {
        let next_ms = self.next_ms(schedule).await?;
        let mut resolved = self.resolve(&schedule.spec, next_ms).await;
        for wait in LOOKUP_WAITS {
            if matches!(resolved, Err(Error::Upstream(_))) {
                tokio::time::sleep(wait).await;
                resolved = self.resolve(&schedule.spec, next_ms).await;
            }
        }
        let run = resolved?;
        let store = &self.coordinator.store;
        if schedule.settings.if_changed
            && let Some(last) = store.last_run(&schedule.settings.name).await?
            && last.pins == runs::pins(&run.spec)
            && last.is_settled
        {
            return Ok(Decision::Unchanged);
        }
        Ok(Decision::Start(Box::new(run)))
    }

    /// Finds every reason why the run could not be queued, so that storing it cannot fail for one.
    async fn resolve(&self, spec: &RunSpec, next_ms: i64) -> Result<ScheduledRun> {
        let refreshed = self.freezer.refresh(spec.clone()).await?;
        let spec = refreshed.spec;
        self.coordinator.check_artifacts(&spec).await?;
        let agents = self.select_agents(&spec, next_ms).await?;
        jobs::expand(&spec, &Vec::from_iter(&agents))?;
        let notices = [runs::unmatched(&spec.agents, &agents), refreshed.notices].concat();
        let note = shorten(&notices.join("; "), MAX_NOTE_CHARS);
        Ok(ScheduledRun { spec, agents, note: Some(note).filter(|note| !note.is_empty()) })
    }

    async fn next_ms(&self, schedule: &StoredSchedule) -> Result<i64> {
        let now_ms = self.coordinator.store.clock_ms().await?;
        Ok(schedule.settings.timing.next_ms(schedule.created_ms, now_ms)?)
    }
}
