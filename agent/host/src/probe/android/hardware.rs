//! Describes a phone's hardware from its properties and its kernel's files.

use std::collections::BTreeMap;

use regatta_shared::{
    base::{digest::Digest, text},
    fleet::hardware::{Accelerator, Cpu, Hardware, Phone},
};

use super::sections::Sections;
use crate::{
    cpu_set::CpuSet,
    fields::{amount, field},
    probe::{FEATURES, known},
};

pub const PROBE_SCRIPT: &str = "\
exec 2> /dev/null
echo @@properties; getprop
echo @@kernel; uname -r
echo @@cpuinfo; cat /proc/cpuinfo
echo @@cores; cat /sys/devices/system/cpu/present
echo @@clocks; cat /sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq
echo @@memory; cat /proc/meminfo
true";

/// Enough to tell a lab's phones of one model apart, and too few to give away a serial number.
const ID_DIGITS: usize = 6;
const MAX_NAME_CHARS: usize = 48;

/// The maker and the family of a GPU, by the name of its OpenGL driver.
const GPUS: [(&str, &str, &str); 4] = [
    ("adreno", "qualcomm", "Adreno"),
    ("mali", "arm", "Mali"),
    ("powervr", "imagination", "PowerVR"),
    ("samsung", "samsung", "Xclipse"),
];

/// What [`PROBE_SCRIPT`] printed.
pub struct Description<'a>(Sections<'a>);

impl<'a> Description<'a> {
    pub fn new(output: &'a str) -> Self {
        Self(Sections(output))
    }

    /// Returns `None` for a device that does not run Android. The host name is the model and a
    /// short hash of the serial number. `adb_serial` stands in for a number that the phone hides.
    pub fn hardware(&self, adb_serial: &str) -> Option<Hardware> {
        let release = self.property("ro.build.version.release")?;
        let phone = Phone {
            maker: self.property("ro.product.manufacturer").unwrap_or_default(),
            model: self.property("ro.product.marketname").or(self.property("ro.product.model"))?,
            api_level: self.property("ro.build.version.sdk").and_then(|level| level.parse().ok()),
            build: self.property("ro.build.fingerprint"),
        };
        let serial = self.property("ro.serialno").unwrap_or(adb_serial.to_owned());
        let abi = self.property("ro.product.cpu.abi").unwrap_or_default();
        let mut hardware = Hardware {
            hostname: host_name(&phone.model, &serial),
            os: "android".to_owned(),
            os_version: Some(format!("Android {release}")),
            kernel: Some(text::one_line(self.0.get("kernel"))).filter(|kernel| !kernel.is_empty()),
            arch: if abi == "arm64-v8a" { "aarch64".to_owned() } else { abi },
            cpu: self.cpu(),
            accelerators: Vec::from_iter(self.gpu()),
            phone: Some(phone),
            ..Hardware::default()
        };
        let chip = self.property("ro.soc.model").or(self.property("ro.board.platform"));
        hardware.cpu.model =
            known(&mut hardware, "cpu.model", chip.ok_or("the phone does not name its chip"));
        let size = |key| amount(self.0.get("memory"), key).ok_or("the phone does not say");
        hardware.memory.total_bytes = known(&mut hardware, "memory.total_bytes", size("MemTotal"));
        hardware.memory.available_bytes =
            known(&mut hardware, "memory.available_bytes", size("MemAvailable"));
        hardware.snapshot = hardware.identify();
        Some(hardware)
    }

    /// `getprop` prints `[key]: [value]`. An empty value counts as absent.
    fn property(&self, key: &str) -> Option<String> {
        let start = format!("[{key}]: [");
        let mut lines = self.0.get("properties").lines();
        let value =
            lines.find_map(|line| line.trim_end().strip_prefix(&start)?.strip_suffix(']'))?;
        Some(text::one_line(value)).filter(|value| !value.is_empty())
    }

    /// `/proc/cpuinfo` leaves out the cores that are turned off to save power.
    fn cpu(&self) -> Cpu {
        let cpuinfo = self.0.get("cpuinfo");
        let online = cpuinfo.lines().filter(|line| line.starts_with("processor")).count() as u32;
        let cores = CpuSet::parse(self.0.get("cores")).map_or(online, |cores| cores.count());
        let flags = field(cpuinfo, "Features").or(field(cpuinfo, "flags")).unwrap_or_default();
        let features =
            FEATURES.iter().filter(|(_, flag, _)| flags.split(' ').any(|has| has == *flag));
        let mut kinds = BTreeMap::new();
        for khz in self.0.numbers("clocks") {
            *kinds.entry(format!("at {:.2} GHz", khz as f64 / 1e6)).or_default() += 1;
        }
        Cpu {
            logical_cores: cores,
            features: features.map(|(name, ..)| (*name).to_owned()).collect(),
            kinds: if kinds.len() > 1 { kinds } else { BTreeMap::new() },
            ..Cpu::default()
        }
    }

    fn gpu(&self) -> Option<Accelerator> {
        let driver = self.property("ro.hardware.egl")?.to_lowercase();
        let family = GPUS.iter().find(|(word, ..)| driver.contains(word));
        let (vendor, name) =
            family.map_or(("other", &*driver), |(_, vendor, name)| (*vendor, *name));
        Some(Accelerator {
            id: "gpu".to_owned(),
            vendor: vendor.to_owned(),
            name: format!("{name} GPU"),
            unified_memory: true,
            ..Accelerator::default()
        })
    }
}

/// The name is also an agent's and a file's, so it has only letters, digits and dashes.
fn host_name(model: &str, serial: &str) -> String {
    let model: String = model.to_lowercase().chars().take(MAX_NAME_CHARS).collect();
    let mut words: Vec<_> = model.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    words.retain(|word| !word.is_empty());
    let hash = Digest::of(serial).hex();
    words.push(&hash[..ID_DIGITS]);
    words.join("-")
}
