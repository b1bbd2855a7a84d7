//! Watches an engine while it works.

use std::{sync::Arc, time::Duration};

use regatta_host::TreeMemory;

use super::Process;

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Asking for a container's process costs a call to its service, so that is given up in time.
const MOST_SEARCHES: u32 = 8;

#[derive(Default)]
pub(super) struct Monitor {
    /// Absent for a server that somebody else runs.
    pub(super) process: Option<Arc<Process>>,
    memory: Option<TreeMemory>,
    searches: u32,
    pub(super) peak_memory_bytes: Option<u64>,
}

impl Monitor {
    pub(super) fn new(process: Option<Arc<Process>>) -> Self {
        Self { process, ..Self::default() }
    }

    pub(super) async fn look(&mut self) {
        if let Some(process) =
            self.process.as_ref().filter(|_| self.memory.is_none() && self.searches < MOST_SEARCHES)
        {
            self.searches += 1;
            self.memory = process.id().await.map(TreeMemory::new);
        }
        let resident = self.memory.as_mut().and_then(TreeMemory::resident_bytes);
        self.peak_memory_bytes = self.peak_memory_bytes.max(resident);
    }
}
