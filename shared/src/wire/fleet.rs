//! The messages for agents, their hardware and tokens.

use regatta_proto::v1;

use super::{Wire, in_field};
use crate::{
    base::text::Invalid,
    fleet::{agent, devices::Devices, hardware, peaks, token},
};

records! {
    token::TokenInfo => TokenInfo { id, role, name, agent, status, created_ms, ends_ms }
    agent::Agent => Agent { name, labels, version, hardware, inventory }
    agent::AgentStatus => AgentStatus { agent, online, last_seen_ms, run, task, progress }
    hardware::Hardware => Hardware {
        snapshot, hostname, os, os_version, kernel, arch, virtualization, container, cpu, memory,
        accelerators, unknown, notes, phone
    }
    hardware::Phone => Phone { maker, model, api_level, build }
    hardware::Container => Container { runtime, cpu_limit, memory_limit_bytes }
    hardware::Cpu => Cpu { model, logical_cores, physical_cores, kinds, numa_nodes, features }
    hardware::Memory => Memory { total_bytes, available_bytes, bandwidth_gb_s }
    hardware::Accelerator => Accelerator {
        id, uuid, pci_id, vendor, name, cores, memory_bytes, unified_memory, driver, peak, unusable
    }
    peaks::Peak => Peak { bandwidth_gb_s, tflops, source }
    agent::Inventory => Inventory {
        platform, packages, installed, cached, renderer, converters, registered, flavour, paused,
        capabilities, resumes_ms
    }
    agent::RegisteredBuild => RegisteredBuild { name, engine }
    agent::Build => Build { engine, version }
    agent::Progress => Progress { phase, done, total, bytes }
}

impl Wire<Option<String>> for Devices {
    fn into_wire(self) -> Option<String> {
        self.text()
    }

    fn from_wire(wire: Option<String>) -> Result<Self, Invalid> {
        Option::<String>::from_wire(wire).map(Self::from)
    }
}
