//! Finds the CPUs that this process was given, as by `taskset`, a cpuset cgroup or Slurm.

use std::path::Path;

use crate::{cpu_set::CpuSet, fields::field, host::Host};

impl Host {
    /// The CPUs that this process may run on. Absent if it may run on all of them.
    pub fn given_cpus(&self) -> Option<CpuSet> {
        let online = self.online_cpus()?;
        let given = self.allowed_cpus("proc/self")?.intersection(&online);
        (1..online.count()).contains(&given.count()).then_some(given)
    }

    /// Slurm enforces an allocation only if it has a task plugin. Without one, this keeps the
    /// calling thread, and all that it starts from now on, to as many CPUs as Slurm allocated.
    pub fn keep_to_slurm_allocation(&self) {
        let allocated = self.variable("SLURM_CPUS_ON_NODE");
        let allocated = allocated.and_then(|count| count.parse::<usize>().ok());
        if let Some(allocated @ 1..) = allocated
            && self.given_cpus().is_none()
            && let Some(online) = self.online_cpus()
        {
            online.first(allocated).confine_this_thread();
        }
    }

    /// The CPUs of the process or thread that has this folder in `/proc`. The kernel narrows an
    /// affinity to its cpuset cgroup, so this covers both.
    pub(crate) fn allowed_cpus(&self, folder: impl AsRef<Path>) -> Option<CpuSet> {
        CpuSet::parse(field(&self.read(folder.as_ref().join("status"))?, "Cpus_allowed_list")?)
    }

    pub(crate) fn online_cpus(&self) -> Option<CpuSet> {
        CpuSet::parse(&self.read("sys/devices/system/cpu/online")?)
    }
}
