//! One reading of a phone's sensors. It has no power or energy, because the battery's current says
//! nothing about a phone that is plugged in.

use super::{sections::Sections, thermal::Heat};
use crate::fields::{amount, field};

/// The variable `engine` holds the id of the engine's process, or nothing. The kernel's zones are
/// slow to read, so they are read only if the thermal service has no temperature for the CPU.
pub const READING_SCRIPT: &str = r#"exec 2> /dev/null
echo @@cpu; cat /proc/stat
if [ -n "$engine" ]; then
  echo @@engine_time; cat "/proc/$engine/stat"
  echo @@engine_memory; cat "/proc/$engine/status"
fi
echo @@memory; cat /proc/meminfo
echo @@limits; cat /sys/devices/system/cpu/cpufreq/policy*/scaling_max_freq
echo @@battery; dumpsys battery
echo @@power_saving; settings get global low_power
thermal=$(dumpsys thermalservice)
echo @@thermal; echo "$thermal"
echo @@zones
case $thermal in
*"Current temperatures"*"mType=0,"*"Current cooling"*) ;;
*) for zone in /sys/class/thermal/thermal_zone*; do
    read -r kind < "$zone/type" || continue
    case $kind in *cpu* | *gpu* | *skin*) read -r value < "$zone/temp" && echo "$zone $kind $value" ;; esac
  done ;;
esac
true"#;

const TICKS_PER_SECOND: f64 = 100.0;

/// A value that the phone does not give is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub heat: Heat,
    pub battery_percent: Option<f64>,
    pub battery_celsius: Option<f64>,
    pub is_saving_power: bool,
    pub available_bytes: Option<u64>,
    /// The CPU time of all processes since the phone started.
    pub busy_seconds: Option<f64>,
    /// The highest clocks that the groups of cores are now allowed, summed.
    pub clock_limit_khz: Option<u64>,
    pub engine: Option<EngineReading>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EngineReading {
    pub id: u32,
    pub cpu_seconds: f64,
    pub resident_bytes: Option<u64>,
    /// The kernel's own record, which also covers the time between two readings.
    pub peak_resident_bytes: Option<u64>,
}

impl Reading {
    /// Parses what [`READING_SCRIPT`] printed.
    pub fn parse(output: &str) -> Self {
        let sections = Sections(output);
        let battery = |key| battery_value(sections.get("battery"), key);
        let charge = battery("level").zip(battery("scale").filter(|scale| *scale > 0.0));
        Self {
            heat: Heat::parse(sections.get("thermal"), sections.get("zones")),
            battery_percent: charge.map(|(level, scale)| 100.0 * level / scale),
            battery_celsius: battery("temperature").map(|tenths| tenths / 10.0),
            is_saving_power: sections.get("power_saving") == "1",
            available_bytes: amount(sections.get("memory"), "MemAvailable"),
            busy_seconds: busy_seconds(sections.get("cpu")),
            clock_limit_khz: sections.numbers("limits").reduce(u64::saturating_add),
            engine: engine(sections.get("engine_time"), sections.get("engine_memory")),
        }
    }
}

/// After `UPDATES STOPPED`, the values are simulated.
fn battery_value(dump: &str, key: &str) -> Option<f64> {
    let is_real = !dump.contains("UPDATES STOPPED") && field(dump, "present") != Some("false");
    field(dump, key)?.parse::<i32>().ok().filter(|_| is_real).map(f64::from)
}

fn busy_seconds(stat: &str) -> Option<f64> {
    let ticks = ticks(stat.lines().next()?.strip_prefix("cpu ")?);
    let [user, nice, system, _idle, _io_wait, interrupts, soft_interrupts, ..] = ticks[..] else {
        return None;
    };
    Some((user + nice + system + interrupts + soft_interrupts) / TICKS_PER_SECOND)
}

/// The process's name is in brackets and may hold anything. Its CPU times are the 12th to 15th
/// fields after it.
fn engine(stat: &str, status: &str) -> Option<EngineReading> {
    let ticks = ticks(stat.rsplit_once(')')?.1);
    Some(EngineReading {
        id: stat.split(' ').next()?.parse().ok()?,
        cpu_seconds: ticks.get(11..15)?.iter().sum::<f64>() / TICKS_PER_SECOND,
        resident_bytes: amount(status, "VmRSS"),
        peak_resident_bytes: amount(status, "VmHWM"),
    })
}

fn ticks(fields: &str) -> Vec<f64> {
    fields.split_whitespace().map(|field| field.parse::<u64>().unwrap_or(0) as f64).collect()
}
