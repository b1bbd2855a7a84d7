//! Decides when an agent that was told to exit when idle has waited long enough.

use std::time::Duration;

use tokio::time::Instant;

/// An agent with no link cannot know whether work waits for it, so it tries for at least this long.
/// That outlasts the restart of a coordinator.
const MIN_WAIT_FOR_LINK: Duration = Duration::from_secs(300);

pub(super) struct IdleClock {
    limit: Duration,
    /// When the agent leaves. Absent until the coordinator has said that it has no work.
    deadline: Option<Instant>,
    /// When the agent last had a task or a message from the coordinator.
    last_active: Instant,
}

impl IdleClock {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, deadline: None, last_active: Instant::now() }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The agent has a task, or the coordinator has work that is meant for it.
    pub(super) fn note_work(&mut self) {
        self.last_active = Instant::now();
        self.deadline = None;
    }

    /// The coordinator has no work for the agent. Returns whether that has lasted long enough.
    pub(super) fn note_no_work(&mut self) -> bool {
        self.last_active = Instant::now();
        self.last_active >= *self.deadline.get_or_insert(self.last_active + self.limit)
    }

    pub(super) fn has_lost_coordinator(&self) -> bool {
        self.last_active.elapsed() >= self.limit.max(MIN_WAIT_FOR_LINK)
    }
}
