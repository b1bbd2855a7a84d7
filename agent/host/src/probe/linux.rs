//! Probes a Linux machine's CPU, memory, hypervisor and container. Of the cores, it counts only
//! those that this process was given.

use std::collections::{BTreeMap, BTreeSet};

use regatta_shared::fleet::hardware::{Container, Hardware};

use super::{FEATURES, known};
use crate::{
    cgroup::Cgroups,
    cpu_set::CpuSet,
    fields::{amount, field},
    host::{Host, name_of},
};

/// The names of Arm's own cores, by part number. On Arm, `/proc/cpuinfo` gives only the number.
const ARM_PARTS: [(&str, &str); 10] = [
    ("0xd08", "Cortex-A72"),
    ("0xd0b", "Cortex-A76"),
    ("0xd0c", "Neoverse-N1"),
    ("0xd40", "Neoverse-V1"),
    ("0xd42", "Cortex-A78AE"),
    ("0xd49", "Neoverse-N2"),
    ("0xd4f", "Neoverse-V2"),
    ("0xd84", "Neoverse-V3"),
    ("0xd85", "Cortex-X925"),
    ("0xd87", "Cortex-A725"),
];

/// Text that a hypervisor puts in its firmware or clock source, and the hypervisor's name. KVM and
/// QEMU come first, because they can also imitate Hyper-V.
const HYPERVISORS: [(&str, &str); 9] = [
    ("kvm", "kvm"),
    ("qemu", "qemu"),
    ("vmware", "vmware"),
    ("virtualbox", "virtualbox"),
    ("xen", "xen"),
    ("parallels", "parallels"),
    ("google compute engine", "kvm"),
    ("hyperv", "hyper-v"),
    ("virtual machine", "hyper-v"),
];

pub(super) fn probe(host: &Host, hardware: &mut Hardware) {
    let read =
        |path: &str| host.try_read(path).map_err(|error| format!("cannot read /{path}: {error}"));
    let cpuinfo = known(hardware, "cpu", read("proc/cpuinfo")).unwrap_or_default();
    let given = host.given_cpus();
    let is_given = |cpu: &str| given.as_ref().is_none_or(|given| given.has(cpu));
    let cores: Vec<_> = cpuinfo
        .split("\n\n")
        .filter(|core| field(core, "processor").is_some_and(is_given))
        .collect();
    let flags: BTreeSet<_> = field(&cpuinfo, "flags")
        .or(field(&cpuinfo, "Features"))
        .unwrap_or_default()
        .split(' ')
        .collect();

    let kinds = core_kinds(host, &cores, given.as_ref());
    let name_from_kinds =
        (!kinds.is_empty()).then(|| kinds.keys().cloned().collect::<Vec<_>>().join(" + "));
    let model = field(&cpuinfo, "model name").map(str::to_owned).or(name_from_kinds);
    hardware.cpu.model = known(hardware, "cpu.model", model.ok_or("the kernel does not name it"));
    hardware.cpu.logical_cores = given.as_ref().map_or(cores.len() as u32, CpuSet::count);
    hardware.cpu.features = FEATURES
        .iter()
        .filter(|(_, flag, _)| flags.contains(flag))
        .map(|(name, ..)| (*name).to_owned())
        .collect();
    if kinds.len() > 1 {
        hardware.cpu.kinds = kinds;
    }
    let cpus = host.list("sys/devices/system/cpu", "cpu");
    let siblings: BTreeSet<_> = cpus
        .iter()
        .filter(|cpu| is_given(name_of(cpu)))
        .filter_map(|cpu| host.read(cpu.join("topology/thread_siblings_list")))
        .collect();
    let count = |count: usize, what| {
        Some(count as u32).filter(|count| *count > 0).ok_or(format!("the kernel shows no {what}"))
    };
    hardware.cpu.physical_cores =
        known(hardware, "cpu.physical_cores", count(siblings.len(), "topology"));
    hardware.cpu.numa_nodes = known(
        hardware,
        "cpu.numa_nodes",
        count(host.list("sys/devices/system/node", "node").len(), "NUMA nodes"),
    );

    let cgroups = Cgroups::of(host);
    let total = read("proc/meminfo")
        .and_then(|text| amount(&text, "MemTotal").ok_or("/proc/meminfo has no MemTotal".into()));
    hardware.memory.total_bytes = known(hardware, "memory.total_bytes", total);
    hardware.memory.available_bytes = known(
        hardware,
        "memory.available_bytes",
        cgroups.available_bytes(host).ok_or("the kernel does not say"),
    );
    hardware.virtualization = known(hardware, "virtualization", virtualization(host, &flags));
    hardware.container = Container {
        runtime: container_runtime(host),
        cpu_limit: cgroups.cpu_limit(host),
        memory_limit_bytes: cgroups.memory_limit(host),
    };
}

/// Counts the cores of each kind, such as performance and efficiency cores.
fn core_kinds(host: &Host, cores: &[&str], given: Option<&CpuSet>) -> BTreeMap<String, u32> {
    let mut kinds = BTreeMap::new();
    for (implementer, part) in
        cores.iter().filter_map(|core| field(core, "CPU implementer").zip(field(core, "CPU part")))
    {
        let is_arm_design = implementer == "0x41";
        let name = match ARM_PARTS.iter().find(|(number, _)| is_arm_design && *number == part) {
            Some((_, name)) => (*name).to_owned(),
            None => format!("{implementer}:{part}"),
        };
        *kinds.entry(name).or_default() += 1;
    }
    for (folder, name) in [("cpu_core", "Performance"), ("cpu_atom", "Efficiency")] {
        let list = host.read(format!("sys/devices/{folder}/cpus"));
        let Some(cpus) = list.as_deref().and_then(CpuSet::parse) else { continue };
        let count = given.map_or(cpus.count(), |given| given.intersection(&cpus).count());
        kinds.extend((count > 0).then(|| (name.to_owned(), count)));
    }
    kinds
}

fn virtualization(host: &Host, flags: &BTreeSet<&str>) -> Result<String, &'static str> {
    const CLOCKS: &str = "sys/devices/system/clocksource/clocksource0/available_clocksource";
    let firmware = ["sys/class/dmi/id/sys_vendor", "sys/class/dmi/id/product_name"]
        .map(|path| host.read(path));
    let markers =
        firmware.iter().cloned().chain([host.read(CLOCKS), host.read("sys/hypervisor/type")]);
    let markers = markers.flatten().collect::<Vec<_>>().join(" ").to_lowercase();
    let named =
        HYPERVISORS.iter().find(|(marker, _)| markers.contains(marker)).map(|(_, name)| *name);
    // Only x86 has a CPU flag that shows a hypervisor.
    let name = match (host.arch, flags.contains("hypervisor")) {
        (_, true) => named.unwrap_or("other"),
        ("x86_64", _) if flags.len() > 1 => "none",
        _ if markers.contains("amazon") && !markers.contains("metal") => "kvm",
        _ if firmware[0].is_some() || host.path("proc/device-tree/model").exists() => {
            named.unwrap_or("none")
        }
        _ => named.ok_or("neither the CPU nor the firmware says")?,
    };
    Ok(name.to_owned())
}

fn container_runtime(host: &Host) -> Option<String> {
    let markers = [
        ("var/run/secrets/kubernetes.io", "kubernetes"),
        ("run/.containerenv", "podman"),
        (".dockerenv", "docker"),
    ];
    let by_file = markers
        .into_iter()
        .find(|(path, _)| host.path(path).exists())
        .map(|(_, name)| name.to_owned());
    let by_variable = std::env::var_os("KUBERNETES_SERVICE_HOST").map(|_| "kubernetes".to_owned());
    by_file.or_else(|| host.read("run/systemd/container")).or(by_variable)
}
