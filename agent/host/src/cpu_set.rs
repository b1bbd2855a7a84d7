//! Sets of logical CPUs, as the kernel lists them.

use std::{collections::BTreeSet, fmt};

/// The kernel supports at most 8,192 CPUs.
const MAX_CPU: u32 = 8_191;

#[derive(Clone, Debug, PartialEq)]
pub struct CpuSet(BTreeSet<u32>);

impl CpuSet {
    /// Reads a list such as `0-7,16`.
    pub(crate) fn parse(list: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let last = last.parse().ok().filter(|last| *last <= MAX_CPU)?;
            cpus.extend(first.parse::<u32>().ok()?..=last);
        }
        (!cpus.is_empty()).then_some(Self(cpus))
    }

    pub(crate) fn count(&self) -> u32 {
        self.0.len() as u32
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }

    /// Whether the set has the CPU with this name, such as `cpu3`, or with this number.
    pub(crate) fn has(&self, cpu: &str) -> bool {
        cpu.trim_start_matches("cpu").parse().is_ok_and(|number| self.0.contains(&number))
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    pub(crate) fn first(&self, count: usize) -> Self {
        Self(self.numbers().take(count).collect())
    }

    /// Keeps the calling thread, and all that it starts from now on, to these CPUs. Where the system
    /// cannot, the thread runs where it did before.
    pub(crate) fn confine_this_thread(&self) {
        #[cfg(target_os = "linux")]
        {
            let mut mask = nix::sched::CpuSet::new();
            if self.numbers().all(|cpu| mask.set(cpu as usize).is_ok()) {
                let _ = nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &mask);
            }
        }
    }
}

/// Writes the numbers with commas between them, as `taskset` and Docker take them.
impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<_> = self.numbers().map(|number| number.to_string()).collect();
        f.write_str(&numbers.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_whole_or_not_at_all() {
        assert_eq!(CpuSet::parse("0-2,8").unwrap().to_string(), "0,1,2,8");
        for list in ["", "3-1", "0,x", "0-4294967295"] {
            assert_eq!(CpuSet::parse(list), None, "{list}");
        }
    }
}
