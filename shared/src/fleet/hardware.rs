//! A machine's hardware. `machine.proto` documents each field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::devices::Devices;
use crate::{
    base::{digest::Digest, text},
    fleet::peaks::Peak,
};

/// The key of the note that CUDA's device file is missing.
pub const UVM_NOTE: &str = "nvidia.uvm";
/// The key of the note that the GPU's driver keeps freed RAM.
pub const MEMORY_POOLS_NOTE: &str = "nvidia.memory_pools";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub snapshot: String,
    pub hostname: String,
    pub os: String,
    pub os_version: Option<String>,
    pub kernel: Option<String>,
    pub arch: String,
    pub virtualization: Option<String>,
    pub container: Container,
    pub cpu: Cpu,
    pub memory: Memory,
    pub accelerators: Vec<Accelerator>,
    pub unknown: BTreeMap<String, String>,
    #[serde(default)]
    pub notes: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phone: Option<Phone>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Phone {
    pub maker: String,
    pub model: String,
    pub api_level: Option<u32>,
    pub build: Option<String>,
}

impl Phone {
    /// The maker and the model. Some models' names begin with their maker's.
    pub fn name(&self) -> String {
        let Self { maker, model, .. } = self;
        let has_maker = model.to_lowercase().starts_with(&maker.to_lowercase());
        if has_maker { model.clone() } else { format!("{maker} {model}") }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub runtime: Option<String>,
    pub cpu_limit: Option<f64>,
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub model: Option<String>,
    pub logical_cores: u32,
    pub physical_cores: Option<u32>,
    pub kinds: BTreeMap<String, u32>,
    pub numa_nodes: Option<u32>,
    pub features: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub total_bytes: Option<u64>,
    pub available_bytes: Option<u64>,
    pub bandwidth_gb_s: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accelerator {
    pub id: String,
    pub uuid: Option<String>,
    pub pci_id: Option<String>,
    pub vendor: String,
    pub name: String,
    pub cores: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub unified_memory: bool,
    pub driver: Option<String>,
    pub peak: Option<Peak>,
    pub unusable: Option<String>,
}

impl Accelerator {
    /// False for a small integrated GPU, which may be no faster than the CPU.
    pub fn is_faster_than_cpu(&self) -> bool {
        !self.unified_memory || self.peak.is_some() || self.vendor == "apple"
    }
}

impl Hardware {
    /// The GPUs that a job may run on.
    pub fn gpus(&self) -> impl Iterator<Item = &Accelerator> {
        self.accelerators.iter().filter(|gpu| gpu.unusable.is_none())
    }

    /// Whether the GPU's driver keeps the RAM that an engine frees, and hands it to the next engine.
    /// The available RAM then shows neither what an engine uses nor what it can get.
    pub fn has_memory_pools(&self) -> bool {
        self.notes.contains_key(MEMORY_POOLS_NOTE)
    }

    /// Phones with the same chip differ in their cooling, so a phone's name is part of this one.
    fn processor_name(&self) -> String {
        let cpu = self.cpu.model.as_deref().unwrap_or(&self.arch);
        match &self.phone {
            Some(phone) => format!("{}, {cpu}", phone.name()),
            None => cpu.to_owned(),
        }
    }

    /// Describes the CPU, memory and GPUs in one line.
    pub fn describe(&self) -> String {
        let usable: Vec<_> = self.gpus().collect();
        let gpus = usable.chunk_by(|a, b| a.name == b.name).map(|same| match same.len() {
            1 => same[0].name.clone(),
            count => format!("{count} x {}", same[0].name),
        });
        let mut parts = vec![self.processor_name(), text::counted(self.cpu.logical_cores, "core")];
        parts.extend(self.memory.total_bytes.map(text::bytes));
        parts.extend(gpus);
        parts.join(", ")
    }

    /// Names the CPU and the GPUs that a job on `devices` may use.
    pub fn class(&self, devices: &Devices) -> String {
        let mut counts = BTreeMap::<&str, u32>::new();
        for gpu in self.gpus().filter(|gpu| devices.allows(&gpu.id)) {
            *counts.entry(&gpu.name).or_default() += 1;
        }
        let cpu = self.processor_name();
        let mut parts = vec![format!("{cpu}, {} cores", self.cpu.logical_cores)];
        parts.extend(counts.into_iter().map(|(name, count)| match count {
            1 => name.to_owned(),
            _ => format!("{count} x {name}"),
        }));
        parts.join(", ")
    }

    /// The class, and the sizes that can differ under the same names. Machines that agree in this
    /// text share a baseline. It leaves out drivers, so that after a driver upgrade, results are
    /// still compared with the earlier baseline. It is part of the keys of stored results.
    pub(crate) fn class_and_sizes(&self, devices: &Devices) -> String {
        let gpu_size = |gpu: &Accelerator| {
            let own_memory = gpu.memory_bytes.filter(|_| !gpu.unified_memory);
            let gib = own_memory.unwrap_or(0).div_ceil(1 << 30);
            format!("{} cores and {gib} GiB", gpu.cores.unwrap_or(0))
        };
        let gpus = self.gpus().filter(|gpu| devices.allows(&gpu.id));
        let mut gpu_sizes: Vec<_> = gpus.map(gpu_size).collect();
        gpu_sizes.sort();
        let memory = self.memory.total_bytes.into_iter().chain(self.container.memory_limit_bytes);
        format!(
            "{}; {} GiB; CPU limit {}; {}",
            self.class(devices),
            installed_gib(memory.min().unwrap_or(0)),
            self.container.cpu_limit.unwrap_or(0.0),
            gpu_sizes.join(", ")
        )
    }

    /// A digest of the hardware, its container limits and its drivers. Values that vary, such as
    /// free memory, are left out. Stored results are matched by this digest, so the hashed text
    /// must not change.
    pub fn identify(&self) -> String {
        let Self { os, arch, kernel, cpu, container, .. } = self;
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        // Round to GiB, because the memory that the kernel reserves varies slightly between boots.
        let gib = |bytes: Option<u64>| bytes.map_or(0, |bytes| bytes.div_ceil(1 << 30));
        let mut lines = vec![
            format!("{os} {arch} {} {}", text(kernel), text(&self.virtualization)),
            format!("{} {} {}", text(&cpu.model), cpu.logical_cores, gib(self.memory.total_bytes)),
            format!(
                "{} {}",
                container.cpu_limit.unwrap_or(0.0),
                container.memory_limit_bytes.unwrap_or(0)
            ),
        ];
        for gpu in &self.accelerators {
            lines.push(format!(
                "{} {} {} {}",
                gpu.id,
                text(&gpu.uuid),
                gpu.name,
                text(&gpu.driver)
            ));
        }
        // A phone's drivers come with its Android build.
        let phone = self.phone.as_ref();
        lines.extend(phone.map(|phone| format!("{} {}", phone.name(), text(&phone.build))));
        Digest::of(lines.join("\n")).hex()[..16].to_owned()
    }
}

/// Rounds up to one of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. Equal machines report different
/// sizes, because firmware and the kernel each reserve a few percent.
fn installed_gib(usable_bytes: u64) -> u64 {
    let gib = usable_bytes.div_ceil(1 << 30);
    let power = gib.next_power_of_two();
    let step_below = power / 4 * 3;
    if gib <= step_below { step_below } else { power }
}

impl Accelerator {
    /// Whether `name` is this GPU's id or UUID. A PCI address may leave out the domain `0000:`.
    pub fn is_named(&self, name: &str) -> bool {
        let names = [Some(&*self.id), self.id.strip_prefix("0000:"), self.uuid.as_deref()];
        names.into_iter().flatten().any(|known| known.eq_ignore_ascii_case(name.trim()))
    }
}
