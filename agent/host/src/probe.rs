//! What this machine is. Whatever cannot be read is unknown; the probe itself never fails.

use std::{env::consts, thread};

use nvml_wrapper::Nvml;
use regatta_shared::machine::{Accelerator, Cpu, Hardware, Memory};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub fn probe() -> Hardware {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted);
    let model = system.cpus().first().map(|cpu| cpu.brand().trim().to_owned());
    let cpu = Cpu {
        model: model.filter(|model| !model.is_empty()),
        logical_cores: system.cpus().len() as u32,
        physical_cores: System::physical_core_count().map(|cores| cores as u32),
        features: cpu_features().into_iter().map(str::to_owned).collect(),
    };
    Hardware {
        hostname: System::host_name().unwrap_or_default(),
        os: consts::OS.to_owned(),
        os_version: System::long_os_version(),
        arch: consts::ARCH.to_owned(),
        memory: Memory { total_bytes: system.total_memory() },
        accelerators: nvidia().into_iter().chain(apple(&cpu)).collect(),
        cpu,
    }
}

/// The cores that this process may use, within its affinity and its container's quota.
pub fn usable_cores() -> Option<u32> {
    thread::available_parallelism().ok().map(|cores| cores.get() as u32)
}

fn nvidia() -> Vec<Accelerator> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    let devices = (0..nvml.device_count().unwrap_or(0)).flat_map(|i| nvml.device_by_index(i));
    let describe = |device: nvml_wrapper::Device<'_>| Accelerator {
        vendor: "nvidia".to_owned(),
        name: device.name().unwrap_or_else(|_| "NVIDIA GPU".to_owned()),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        driver: nvml.sys_driver_version().ok(),
    };
    devices.map(describe).collect()
}

/// Every Apple Silicon chip has a GPU, which shares the CPU's memory.
fn apple(cpu: &Cpu) -> Option<Accelerator> {
    let name = cpu.model.clone().filter(|_| (consts::OS, consts::ARCH) == ("macos", "aarch64"))?;
    Some(Accelerator { vendor: "apple".to_owned(), name, memory_bytes: None, driver: None })
}

/// The instruction sets that inference kernels use, under the names that llama.cpp gives them.
fn cpu_features() -> Vec<&'static str> {
    macro_rules! detected {
        ($detect:ident: $($feature:tt => $name:literal),+) => {
            [$((std::arch::$detect!($feature), $name)),+]
        };
    }
    #[cfg(target_arch = "x86_64")]
    let features = detected!(is_x86_feature_detected:
        "avx" => "avx", "avx2" => "avx2", "fma" => "fma", "f16c" => "f16c",
        "avxvnni" => "avx_vnni", "avx512f" => "avx512", "avx512vnni" => "avx512_vnni"
    );
    #[cfg(target_arch = "aarch64")]
    let features = detected!(is_aarch64_feature_detected:
        "neon" => "neon", "dotprod" => "dotprod", "i8mm" => "matmul_int8", "sve" => "sve"
    );
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let features: [(bool, &str); 0] = [];
    features.into_iter().filter_map(|(present, name)| present.then_some(name)).collect()
}
