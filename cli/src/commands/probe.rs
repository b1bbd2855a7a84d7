//! `regatta probe`: prints the hardware of this machine, or of the attached phones.

use regatta_shared::{
    base::text::{bytes, counted, figure},
    fleet::hardware::{Accelerator, Hardware},
};

use crate::{
    phones, places,
    render::{Format, Table},
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta probe --json")]
pub(super) struct Args {
    /// Also measure memory bandwidth, which uses every core for about a second
    #[arg(long)]
    bandwidth: bool,
    /// Describe the Android phones that adb sees, and not this machine
    #[arg(long, conflicts_with = "bandwidth")]
    adb: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: &Args) -> anyhow::Result<()> {
    if args.adb {
        let phones = phones::attached().await?;
        let all: Vec<_> = phones.iter().map(regatta_agent::Phone::hardware).collect();
        let draw_all = || all.iter().copied().map(draw).collect::<Vec<_>>().join("\n");
        return args.format.print(&serde_json::json!({"phones": all}), draw_all);
    }
    let cache = places::cache();
    // The cache only adds the bandwidth that was last measured, so a probe works without it.
    let mut hardware = match &cache {
        Ok(cache) => regatta_agent::probe(cache),
        Err(_) => regatta_host::Host::this().probe(),
    };
    if args.bandwidth {
        regatta_agent::remember_bandwidth(&cache?, &mut hardware, true)?;
    }
    args.format.print(&hardware, || draw(&hardware))
}

fn draw(hardware: &Hardware) -> String {
    let Hardware { os, os_version, kernel, arch, cpu, memory, container, .. } = hardware;
    let mut table = Table::new("<<");
    let mut row = |label: &str, parts: &[Option<String>]| {
        let parts: Vec<_> =
            parts.iter().flatten().filter(|part| !part.is_empty()).cloned().collect();
        if !parts.is_empty() {
            table.row([label, &parts.join(", ")]);
        }
    };
    if let Some(phone) = &hardware.phone {
        row("phone", &[Some(phone.name())]);
        row("agent", &[Some(hardware.hostname.clone())]);
    }
    row(
        "system",
        &[
            Some(os_version.as_ref().unwrap_or(os).clone()),
            kernel.as_ref().map(|kernel| format!("kernel {kernel}")),
            Some(arch.clone()),
        ],
    );
    row("hypervisor", std::slice::from_ref(&hardware.virtualization));
    let limits = [
        container.cpu_limit.map(|cores| format!("at most {cores} cores")),
        container.memory_limit_bytes.map(|size| format!("at most {}", bytes(size))),
    ];
    row("container", &[std::slice::from_ref(&container.runtime), &limits].concat());
    row("CPU", std::slice::from_ref(&cpu.model));
    let kinds: Vec<_> = cpu.kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    row(
        "cores",
        &[
            Some(format!("{} logical", cpu.logical_cores)),
            cpu.physical_cores.map(|cores| format!("{cores} physical")),
            Some(kinds.join(" + ")),
            cpu.numa_nodes.map(|nodes| counted(nodes, "NUMA node")),
        ],
    );
    row("features", &[Some(cpu.features.join(" "))]);
    row(
        "memory",
        &[
            memory.total_bytes.map(bytes),
            memory.available_bytes.map(|size| format!("{} available", bytes(size))),
            memory.bandwidth_gb_s.map(|rate| format!("{} GB/s measured", figure(rate))),
        ],
    );
    for gpu in &hardware.accelerators {
        row("GPU", &gpu_facts(gpu));
    }
    if hardware.accelerators.is_empty() {
        row("GPU", &[Some("none found".to_owned())]);
    }
    for (fact, reason) in &hardware.unknown {
        row("unknown", &[Some(format!("{fact}: {reason}"))]);
    }
    for note in hardware.notes.values() {
        row("note", &[Some(note.clone())]);
    }
    row("snapshot", &[Some(hardware.snapshot.clone())]);
    table.draw()
}

fn gpu_facts(gpu: &Accelerator) -> [Option<String>; 6] {
    [
        Some(format!("{}: {}", gpu.id, gpu.name)),
        gpu.cores.map(|cores| counted(cores, "core")),
        gpu.memory_bytes.map(|size| bytes(size) + if gpu.unified_memory { " unified" } else { "" }),
        gpu.peak.as_ref().map(|peak| format!("{} GB/s at most", figure(peak.bandwidth_gb_s))),
        gpu.driver.as_ref().map(|driver| format!("driver {driver}")),
        gpu.unusable.as_ref().map(|reason| format!("unusable: {reason}")),
    ]
}
