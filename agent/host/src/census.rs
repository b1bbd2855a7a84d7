//! Divides CPU time among the engine, the agent and all other processes, and measures the engine's
//! memory.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// Scanning every process is the costly part of sampling. The pause after a scan is this many times
/// as long as the scan, so scans use at most 0.25% of a core.
const SCAN_PAUSE_FACTOR: u32 = 400;
const MIN_SCAN_PAUSE: Duration = Duration::from_secs(1);
const MAX_NAMES: usize = 10_000;

pub struct Census {
    system: System,
    engine: Vec<Pid>,
    /// The agent, its child processes and the engines of its other jobs.
    ours: Vec<Pid>,
    /// Each process's CPU time when it was last seen. Absent before the first scan.
    seen_ms: Option<HashMap<Pid, u64>>,
    count: Count,
    other_seconds_by_name: BTreeMap<String, f64>,
    next_scan: Instant,
}

/// The resources that processes have used. The CPU times are running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    /// The sum of the engine's resident sets. Unknown while there is no engine.
    pub resident_bytes: Option<u64>,
    pub engine_seconds: f64,
    pub our_seconds: f64,
    /// The CPU time of other processes. It misses any that started and ended between two scans.
    pub other_seconds: f64,
}

impl Default for Census {
    fn default() -> Self {
        // By default sysinfo keeps files open for each process, using up descriptors that the load
        // generator needs.
        sysinfo::set_open_files_limit(0);
        Self {
            system: System::new(),
            engine: Vec::new(),
            ours: Vec::new(),
            seen_ms: None,
            count: Count::default(),
            other_seconds_by_name: BTreeMap::new(),
            next_scan: Instant::now(),
        }
    }
}

impl Census {
    /// Makes the next call of [`Self::count`] scan every process.
    pub fn scan_next(&mut self) {
        self.next_scan = Instant::now();
    }

    /// Updates the totals. `engine` and `neighbours` hold the ids of the roots of process trees.
    pub fn count(&mut self, engine: &[u32], neighbours: &[u32]) -> Count {
        let began = Instant::now();
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu();
        let is_scan = began >= self.next_scan;
        if is_scan {
            self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
            let agent = std::process::id();
            self.engine = self.descendants(engine, &[Pid::from_u32(agent)]);
            self.ours = self.descendants(&[neighbours, &[agent]].concat(), &self.engine);
            self.next_scan =
                Instant::now() + (began.elapsed() * SCAN_PAUSE_FACTOR).max(MIN_SCAN_PAUSE);
        }
        let known = [&self.engine[..], &self.ours].concat();
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&known),
            true,
            wanted.with_memory(),
        );

        let is_first = self.seen_ms.is_none();
        let seen_ms = self.seen_ms.get_or_insert_default();
        let all = if is_scan { self.system.processes().keys().copied().collect() } else { known };
        for process in all.iter().filter_map(|id| self.system.process(*id)) {
            let id = process.pid();
            let now_ms = process.accumulated_cpu_time();
            // A process that appears after the first scan is new, so all its CPU time counts.
            let before_ms = seen_ms.insert(id, now_ms).unwrap_or(if is_first { now_ms } else { 0 });
            let seconds = now_ms.saturating_sub(before_ms) as f64 / 1e3;
            if self.engine.contains(&id) {
                self.count.engine_seconds += seconds;
            } else if self.ours.contains(&id) {
                self.count.our_seconds += seconds;
            } else if seconds > 0.0 {
                self.count.other_seconds += seconds;
                if self.other_seconds_by_name.len() < MAX_NAMES {
                    let name = process.name().to_string_lossy().into_owned();
                    *self.other_seconds_by_name.entry(name).or_default() += seconds;
                }
            }
        }
        if is_scan {
            seen_ms.retain(|id, _| self.system.process(*id).is_some());
        }
        let resident = self
            .engine
            .iter()
            .filter_map(|id| self.system.process(*id))
            .map(sysinfo::Process::memory);
        Count { resident_bytes: Some(resident.sum()).filter(|bytes| *bytes > 0), ..self.count }
    }

    pub fn engine(&self) -> Vec<u32> {
        self.engine.iter().map(|id| id.as_u32()).collect()
    }

    /// The processes in the trees under `roots`, as of the last scan, without the agent's own.
    pub fn processes_under(&self, roots: &[u32]) -> Vec<u32> {
        let agent = Pid::from_u32(std::process::id());
        self.descendants(roots, &[agent]).into_iter().map(Pid::as_u32).collect()
    }

    /// Returns the name and CPU seconds of the busiest other program since the last call.
    pub fn take_largest_other(&mut self) -> Option<(String, f64)> {
        std::mem::take(&mut self.other_seconds_by_name)
            .into_iter()
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The processes in the trees under `roots`, without the trees under `excluded`.
    fn descendants(&self, roots: &[u32], excluded: &[Pid]) -> Vec<Pid> {
        let mut tree: Vec<_> =
            roots.iter().map(|id| Pid::from_u32(*id)).filter(|id| !excluded.contains(id)).collect();
        let mut searched = 0;
        while let Some(parent) = tree.get(searched).copied() {
            for (id, process) in self.system.processes() {
                if process.parent() == Some(parent) && !tree.contains(id) && !excluded.contains(id)
                {
                    tree.push(*id);
                }
            }
            searched += 1;
        }
        tree
    }
}
