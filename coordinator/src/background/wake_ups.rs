//! Wakes the linked agents of a run that may have new work.
//!
//! This only saves time: an agent that is not woken finds the work at its next heartbeat. So a
//! missed notification and a failed query are both ignored.

use std::collections::BTreeSet;

use crate::ops::Coordinator;

pub(super) async fn run(coordinator: &Coordinator) -> ! {
    let mut notifications = coordinator.store.subscribe_to_work();
    loop {
        let mut runs = BTreeSet::from_iter(notifications.recv().await.ok());
        // Each agent that leaves a run announces it, and listing a large run's agents takes a while.
        runs.extend(std::iter::from_fn(|| notifications.try_recv().ok()));
        for run in runs {
            if let Ok(agents) = coordinator.store.agents_with_open_jobs(&run).await {
                coordinator.links.wake(&agents);
            }
        }
    }
}
