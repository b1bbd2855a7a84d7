//! Tracks the agents that are linked to this coordinator, so that new work wakes only its own agents.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use tokio::sync::Notify;

/// The heartbeats that all busy agents together may send in a second. It is what 10,000 idle agents
/// send.
const MAX_BUSY_HEARTBEAT_RATE: u32 = 2_000;

#[derive(Clone, Default)]
pub(crate) struct Links {
    notifiers: Arc<Mutex<HashMap<String, Weak<Notify>>>>,
    /// Each busy agent's session holds a clone of the mark.
    busy: Arc<BusyMark>,
}

/// Counts an agent as busy until it is dropped.
#[derive(Clone, Default)]
pub(super) struct BusyMark(Arc<()>);

impl Links {
    pub(crate) fn count(&self) -> usize {
        self.notifiers().values().filter(|notifier| notifier.strong_count() > 0).count()
    }

    pub(super) fn has(&self, agent: &str) -> bool {
        self.notifiers().get(agent).is_some_and(|notifier| notifier.strong_count() > 0)
    }

    /// Fires the notifier of each of these agents that is linked to this coordinator.
    pub(crate) fn wake(&self, agents: &[String]) {
        let notifiers = self.notifiers();
        for agent in agents {
            if let Some(notifier) = notifiers.get(agent).and_then(Weak::upgrade) {
                notifier.notify_one();
            }
        }
    }

    /// Returns a notifier that fires when work is queued for this agent. Dropping it unsubscribes.
    pub(super) fn notifier(&self, agent: &str) -> Arc<Notify> {
        let notifier = Arc::default();
        self.notifiers().insert(agent.to_owned(), Arc::downgrade(&notifier));
        notifier
    }

    pub(super) fn mark_busy(&self) -> BusyMark {
        BusyMark::clone(&self.busy)
    }

    /// The least time that each busy agent should leave between its heartbeats.
    pub(super) fn busy_interval(&self) -> Duration {
        let busy = Arc::strong_count(&self.busy.0) - 1;
        Duration::from_secs(busy as u64) / MAX_BUSY_HEARTBEAT_RATE
    }

    fn notifiers(&self) -> MutexGuard<'_, HashMap<String, Weak<Notify>>> {
        self.notifiers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_slow_down_with_the_number_of_busy_agents() {
        let links = Links::default();
        let same_links = links.clone();
        let mut marks = Vec::from_iter((0..10_000).map(|_| same_links.mark_busy()));
        assert_eq!(links.busy_interval(), Duration::from_secs(5));
        marks.truncate(1_000);
        assert_eq!(links.busy_interval(), Duration::from_millis(500));
    }
}
