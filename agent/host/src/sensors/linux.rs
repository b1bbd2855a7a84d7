//! Reads the CPU and memory sensors of a Linux machine. If this process was given only some CPUs,
//! the readings cover only those.

use std::path::PathBuf;

use nix::unistd::{SysconfVar, sysconf};

use super::Reading;
use crate::{
    cgroup::Cgroups,
    cpu_set::CpuSet,
    fields::amount,
    host::{Host, name_of},
};

/// `/proc/stat` counts in hundredths of a second on every supported architecture.
const TICKS_PER_SECOND: f64 = 100.0;
/// Reading a core's frequency can interrupt that core, so only a few cores are sampled.
const SAMPLED_CORES: usize = 4;
const CPU_THERMOMETERS: [&str; 4] = ["coretemp", "k10temp", "cpu_thermal", "acpitz"];

pub(super) struct System {
    cgroups: Cgroups,
    given: Option<CpuSet>,
    cores: Vec<PathBuf>,
    thermometer: Option<PathBuf>,
    throttle_count: Option<u64>,
    zones: Vec<Zone>,
}

/// One of RAPL's energy counters. A counter can wrap around within minutes.
struct Zone {
    folder: PathBuf,
    last_uj: Option<u64>,
    total_uj: u64,
}

impl System {
    pub(super) fn new(host: &Host) -> Self {
        let mut cores = host.list("sys/devices/system/cpu", "cpu");
        cores.retain(|core| name_of(core)[3..].parse::<u32>().is_ok());
        let given = host.given_cpus();
        cores.retain(|core| given.as_ref().is_none_or(|given| given.has(name_of(core))));
        let step = cores.len().div_ceil(SAMPLED_CORES).max(1);
        let monitors = host.list("sys/class/hwmon", "");
        let name = |folder: &PathBuf| host.read(folder.join("name"));
        let named =
            |wanted: &str| monitors.iter().find(|monitor| name(monitor).as_deref() == Some(wanted));
        // Only the package and DRAM zones are summed. The core and `psys` zones overlap with them.
        let mut zones = host.list("sys/class/powercap", "intel-rapl:");
        zones.retain(|zone| {
            name(zone).is_some_and(|name| name.starts_with("package") || name == "dram")
        });
        if given.is_some() {
            // A zone's energy would include the work on other people's cores.
            zones.clear();
        }
        Self {
            cgroups: Cgroups::of(host),
            given,
            cores: cores.into_iter().step_by(step).collect(),
            thermometer: CPU_THERMOMETERS
                .into_iter()
                .find_map(named)
                .map(|monitor| monitor.join("temp1_input")),
            throttle_count: None,
            zones: zones
                .into_iter()
                .map(|folder| Zone { folder, last_uj: None, total_uj: 0 })
                .collect(),
        }
    }

    pub(super) fn read(&mut self, host: &Host) -> Reading {
        let ticks = self.ticks(&host.read("proc/stat").unwrap_or_default());
        let vmstat = host.read("proc/vmstat").unwrap_or_default();
        let page_bytes =
            sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |bytes| bytes as u64);
        let read_per_core = |file: &str| {
            self.cores.iter().filter_map(|core| host.number(core.join(file))).collect::<Vec<f64>>()
        };
        let throttle_count = read_per_core("thermal_throttle/package_throttle_count")
            .into_iter()
            .sum::<f64>() as u64;
        let joules =
            self.zones.iter_mut().map(|zone| zone.joules(host)).reduce(|a, b| Some(a? + b?));
        Reading {
            available_bytes: self.cgroups.available_bytes(host),
            // User, nice and system time. Interrupts are left out, because the benchmark's own
            // traffic causes most of them.
            busy_seconds: ticks.get(..3).map(|busy| busy.iter().sum::<f64>() / TICKS_PER_SECOND),
            stolen_seconds: ticks.get(7).map(|stolen| stolen / TICKS_PER_SECOND),
            quota_throttled_seconds: self.cgroups.throttled_seconds(host),
            swapped_bytes: amount(&vmstat, "pswpin").zip(amount(&vmstat, "pswpout")).map(
                |(pages_in, pages_out)| {
                    pages_in.saturating_add(pages_out).saturating_mul(page_bytes)
                },
            ),
            cpu_mhz: regatta_shared::base::stats::mean(&read_per_core("cpufreq/scaling_cur_freq"))
                .map(|khz| khz / 1e3),
            cpu_celsius: self
                .thermometer
                .as_ref()
                .and_then(|file| host.number::<f64>(file))
                .map(|millidegrees| millidegrees / 1e3),
            cpu_too_hot: self
                .throttle_count
                .replace(throttle_count)
                .is_some_and(|before| throttle_count > before),
            cpu_joules: joules.flatten(),
            gpus: Vec::new(),
        }
    }

    /// The columns of `/proc/stat`, summed over the CPUs that this process was given.
    fn ticks(&self, stat: &str) -> Vec<f64> {
        let is_wanted = |name: &str| match &self.given {
            Some(given) => given.has(name),
            None => name == "cpu",
        };
        let rows = stat.lines().filter_map(|line| line.split_once(' '));
        rows.filter(|(name, _)| is_wanted(name))
            .map(|(_, row)| row.split_whitespace().map_while(|word| word.parse().ok()).collect())
            .reduce(|sums: Vec<f64>, row| {
                sums.iter().zip(row).map(|(sum, ticks)| sum + ticks).collect()
            })
            .unwrap_or_default()
    }
}

impl Zone {
    fn joules(&mut self, host: &Host) -> Option<f64> {
        let now: u64 = host.number(self.folder.join("energy_uj"))?;
        let before = self.last_uj.replace(now).unwrap_or(now);
        self.total_uj += match now.checked_sub(before) {
            Some(spent) => spent,
            None => {
                host.number::<u64>(self.folder.join("max_energy_range_uj"))?.saturating_sub(before)
                    + now
            }
        };
        Some(self.total_uj as f64 / 1e6)
    }
}

pub(super) fn power_saving(host: &Host) -> Option<&'static str> {
    let file_is = |supply: &PathBuf, file: &str, word: &str| {
        host.read(supply.join(file)).as_deref() == Some(word)
    };
    // A battery with the scope `Device` belongs to a peripheral, such as a mouse.
    let is_discharging = |supply: &PathBuf| {
        file_is(supply, "type", "Battery")
            && file_is(supply, "status", "Discharging")
            && !file_is(supply, "scope", "Device")
    };
    if host.list("sys/class/power_supply", "").iter().any(is_discharging) {
        return Some("on battery");
    }
    file_is(&host.path("sys/firmware/acpi"), "platform_profile", "low-power")
        .then_some("in low-power mode")
}
