//! Describes a machine's hardware. The probe never fails: a fact that it cannot read is recorded as
//! unknown, with the reason.

pub mod android;
mod given_gpus;
mod jetson;
mod linux;
mod mac;
mod nvidia;
mod nvidia_driver;
mod pci;

use regatta_shared::fleet::hardware::Hardware;
use sysinfo::System;

pub use self::given_gpus::has_withheld_gpus;
use crate::{host::Host, system};

/// The instruction sets that inference kernels use. Each row has llama.cpp's name, the flag in
/// Linux's `/proc/cpuinfo`, and the macOS sysctl key, which is empty if there is none.
const FEATURES: [(&str, &str, &str); 18] = [
    ("avx", "avx", "hw.optional.avx1_0"),
    ("avx2", "avx2", "hw.optional.avx2_0"),
    ("fma", "fma", "hw.optional.fma"),
    ("f16c", "f16c", "hw.optional.f16c"),
    ("bmi2", "bmi2", "hw.optional.bmi2"),
    ("avx_vnni", "avx_vnni", ""),
    ("avx512", "avx512f", "hw.optional.avx512f"),
    ("avx512_vbmi", "avx512vbmi", "hw.optional.avx512vbmi"),
    ("avx512_vnni", "avx512_vnni", ""),
    ("avx512_bf16", "avx512_bf16", ""),
    ("amx_int8", "amx_int8", ""),
    ("neon", "asimd", "hw.optional.neon"),
    ("fp16_va", "asimdhp", "hw.optional.arm.FEAT_FP16"),
    ("dotprod", "asimddp", "hw.optional.arm.FEAT_DotProd"),
    ("matmul_int8", "i8mm", "hw.optional.arm.FEAT_I8MM"),
    ("sve", "sve", ""),
    ("sve2", "sve2", ""),
    ("sme", "sme", "hw.optional.arm.FEAT_SME"),
];

impl Host {
    pub fn probe(&self) -> Hardware {
        let mut hardware = Hardware {
            hostname: system::hostname(),
            os: self.os.to_owned(),
            os_version: System::long_os_version(),
            kernel: System::kernel_version(),
            arch: self.arch.to_owned(),
            ..Hardware::default()
        };
        if self.is_mac() {
            mac::probe(self, &mut hardware);
        } else {
            linux::probe(self, &mut hardware);
            pci::probe(self, &mut hardware);
            nvidia::probe(self, &mut hardware);
            jetson::probe(self, &mut hardware);
            nvidia_driver::probe(self, &mut hardware);
        }
        if hardware.cpu.logical_cores == 0 {
            hardware.cpu.logical_cores = system::usable_cores().unwrap_or(1);
        }
        hardware.accelerators.sort_by(|a, b| a.id.cmp(&b.id));
        given_gpus::probe(self, &mut hardware);
        hardware.snapshot = hardware.identify();
        hardware
    }
}

/// Returns the value. If there is none, records the reason in `hardware.unknown`.
fn known<T, E: ToString>(hardware: &mut Hardware, fact: &str, value: Result<T, E>) -> Option<T> {
    value.map_err(|reason| hardware.unknown.insert(fact.to_owned(), reason.to_string())).ok()
}
