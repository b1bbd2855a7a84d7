use regatta_shared::{machine::Hardware, text::bytes};

use crate::render::{Format, Table};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let hardware = regatta_host::probe();
    args.format.print(&hardware, || draw(&hardware))
}

fn draw(Hardware { os, os_version, arch, cpu, memory, accelerators, .. }: &Hardware) -> String {
    let physical =
        cpu.physical_cores.map(|cores| format!(", {cores} physical")).unwrap_or_default();
    let mut table = Table::new("<<");
    table.row(["system", &format!("{}, {arch}", os_version.as_ref().unwrap_or(os))]);
    table.row(["CPU", cpu.model.as_deref().unwrap_or("unknown")]);
    table.row(["cores", &format!("{} logical{physical}", cpu.logical_cores)]);
    table.row(["features", &cpu.features.join(" ")]);
    table.row(["memory", &bytes(memory.total_bytes)]);
    for gpu in accelerators {
        let memory = gpu.memory_bytes.map(|size| format!(", {}", bytes(size))).unwrap_or_default();
        let driver =
            gpu.driver.as_ref().map(|driver| format!(", driver {driver}")).unwrap_or_default();
        table.row(["GPU", &format!("{}{memory}{driver}", gpu.name)]);
    }
    if accelerators.is_empty() {
        table.row(["GPU", "none found"]);
    }
    table.draw()
}
