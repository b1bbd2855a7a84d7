//! Finds the CPUs that this process was given, as by `taskset`, a cpuset cgroup or Slurm.

use crate::{cpu_set::CpuSet, fields::field, host::Host};

impl Host {
    /// The CPUs that this process may run on. Absent if it may run on all of them.
    pub fn given_cpus(&self) -> Option<CpuSet> {
        // The kernel narrows a process's affinity to its cpuset cgroup, so this covers both.
        let allowed = CpuSet::parse(field(&self.read("proc/self/status")?, "Cpus_allowed_list")?)?;
        let online = self.online_cpus()?;
        let given = allowed.intersection(&online);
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
            set_affinity(online.numbers().take(allocated));
        }
    }

    fn online_cpus(&self) -> Option<CpuSet> {
        CpuSet::parse(&self.read("sys/devices/system/cpu/online")?)
    }
}

/// A failure needs no report, because the probe describes the affinity that is in effect.
#[cfg(target_os = "linux")]
fn set_affinity(mut cpus: impl Iterator<Item = u32>) {
    let mut mask = nix::sched::CpuSet::new();
    if cpus.all(|cpu| mask.set(cpu as usize).is_ok()) {
        let _ = nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &mask);
    }
}

#[cfg(not(target_os = "linux"))]
fn set_affinity(_: impl Iterator<Item = u32>) {}
