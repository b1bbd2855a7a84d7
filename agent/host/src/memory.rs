//! The resident memory of a process and its descendants.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// Finding descendants reads every process on the machine, so it is done once in this many samples.
const SAMPLES_A_SEARCH: u32 = 20;

pub struct TreeMemory {
    system: System,
    root: Pid,
    tree: Vec<Pid>,
    samples: u32,
}

impl TreeMemory {
    pub fn new(root: u32) -> Self {
        // Otherwise sysinfo keeps files open for each process, which the streams need.
        sysinfo::set_open_files_limit(0);
        Self { system: System::new(), root: Pid::from_u32(root), tree: Vec::new(), samples: 0 }
    }

    /// The sum of the tree's resident sets. Unknown once the tree has gone.
    pub fn resident_bytes(&mut self) -> Option<u64> {
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        if self.samples.is_multiple_of(SAMPLES_A_SEARCH) {
            self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, nothing);
            self.tree = self.descendants();
        }
        self.samples += 1;
        let tree = ProcessesToUpdate::Some(&self.tree);
        self.system.refresh_processes_specifics(tree, true, nothing.with_memory());
        let processes = self.tree.iter().filter_map(|pid| self.system.process(*pid));
        Some(processes.map(sysinfo::Process::memory).sum()).filter(|bytes| *bytes > 0)
    }

    fn descendants(&self) -> Vec<Pid> {
        let mut tree = vec![self.root];
        let mut searched = 0;
        while let Some(parent) = tree.get(searched).copied() {
            for (pid, process) in self.system.processes() {
                if process.parent() == Some(parent) && !tree.contains(pid) {
                    tree.push(*pid);
                }
            }
            searched += 1;
        }
        tree
    }
}
