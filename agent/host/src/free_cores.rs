//! Finds the cores on which the load generator can run without slowing an engine.

use crate::{cpu_set::CpuSet, host::Host, system::usable_cores};

#[derive(Clone, Debug, PartialEq)]
pub struct FreeCores {
    count: usize,
    /// Absent if the kernel is left to find the idle ones.
    cpus: Option<CpuSet>,
}

impl FreeCores {
    /// This many cores, whichever are idle.
    pub fn any(count: usize) -> Self {
        Self { count, cpus: None }
    }

    /// Every core that this process may use, as when the engine is on another machine.
    pub fn all() -> Self {
        Self::any(usable_cores().unwrap_or(1) as usize)
    }

    /// The cores that are left beside engines on this machine, given the ids of their processes.
    pub fn beside(engines: &[u32]) -> Self {
        let usable = Self::all().count;
        match Host::this().cpus_apart_from(engines) {
            Some(cpus) => Self { count: usable.min(cpus.count() as usize), cpus: Some(cpus) },
            // An engine that may run anywhere keeps at least half of the cores.
            None => Self::any(usable / 2),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Keeps the calling thread, and all that it starts from now on, to these cores.
    pub fn confine_this_thread(&self) {
        if let Some(cpus) = &self.cpus {
            cpus.confine_this_thread();
        }
    }
}

impl Host {
    /// This process's CPUs, without those to which any thread of `processes` is pinned. Absent if no
    /// thread is pinned, or if no CPU is left.
    fn cpus_apart_from(&self, processes: &[u32]) -> Option<CpuSet> {
        let ours = self.allowed_cpus("proc/self")?.intersection(&self.online_cpus()?);
        let threads = processes.iter().flat_map(|id| self.list(format!("proc/{id}/task"), ""));
        let pinned: Vec<_> = threads
            .filter_map(|thread| self.allowed_cpus(thread))
            .filter(|allowed| ours.without(allowed).count() > 0)
            .collect();
        let left = pinned.iter().fold(ours.clone(), |left, allowed| left.without(allowed));
        if pinned.is_empty() || left.count() == 0 {
            return None;
        }
        // Two CPUs of one physical core slow each other, so whole cores are better if any is left.
        let whole_cores = (ours.without(&left).numbers())
            .filter_map(|cpu| self.siblings(cpu))
            .fold(left.clone(), |left, siblings| left.without(&siblings));
        Some(if whole_cores.count() > 0 { whole_cores } else { left })
    }

    fn siblings(&self, cpu: u32) -> Option<CpuSet> {
        let file = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        CpuSet::parse(&self.read(file)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The CPUs that are left on a machine with 4 cores of 2 CPUs each, beside an engine's threads.
    fn left(ours: &str, threads: &[&str]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("sys/devices/system/cpu/online", "0-7");
        for cpu in 0..8 {
            let file = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            write(&file, &format!("{},{}", cpu % 4, cpu % 4 + 4));
        }
        write("proc/self/status", &format!("Cpus_allowed_list:\t{ours}"));
        for (id, cpus) in threads.iter().enumerate() {
            write(&format!("proc/9/task/{id}/status"), &format!("Cpus_allowed_list:\t{cpus}"));
        }
        let host = Host::in_folder(root.path(), "linux", "x86_64");
        host.cpus_apart_from(&[9]).map(|cpus| cpus.to_string())
    }

    #[test]
    fn the_cores_that_an_engine_is_pinned_to_are_left_to_it() {
        assert_eq!(left("0-7", &["0-1,4-5"]).unwrap(), "2,3,6,7");
        assert_eq!(left("0-7", &["0-7", "0", "1", "2"]).unwrap(), "3,7", "a whole core is left");
        assert_eq!(left("0-7", &["0-3"]).unwrap(), "4,5,6,7", "only siblings are left");
        assert_eq!(left("2-3", &["0-1"]).unwrap(), "2,3");
    }

    #[test]
    fn the_kernel_chooses_if_the_engine_may_run_on_every_core() {
        assert_eq!(left("0-7", &["0-7", "0-63"]), None);
        assert_eq!(left("0-3", &["0-1", "2-3"]), None);
        assert_eq!(left("0-7", &[]), None);
    }
}
