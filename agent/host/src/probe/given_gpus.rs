//! Marks the GPUs that a variable such as `CUDA_VISIBLE_DEVICES` keeps from this process.
//!
//! The variables bind only the GPU runtimes. NVML and sysfs go on listing every GPU, and pinning a
//! job replaces the variables, so a job could otherwise take a GPU that Slurm gave to someone else.

use regatta_shared::fleet::hardware::{Accelerator, Hardware};

use crate::host::Host;

/// Each variable with its vendor. HIP chooses among the GPUs that ROCr has left, so it comes later.
const VARIABLES: [(&str, &str); 4] = [
    ("CUDA_VISIBLE_DEVICES", "nvidia"),
    ("ROCR_VISIBLE_DEVICES", "amd"),
    ("HIP_VISIBLE_DEVICES", "amd"),
    ("ZE_AFFINITY_MASK", "intel"),
];
const LEAVES_IT_OUT: &str = "leaves it out";

/// Whether the machine has a GPU that this process was not given.
pub fn has_withheld_gpus(hardware: &Hardware) -> bool {
    let mut reasons = hardware.accelerators.iter().filter_map(|gpu| gpu.unusable.as_ref());
    reasons.any(|reason| reason.ends_with(LEAVES_IT_OUT))
}

/// The accelerators must be in the order of their PCI addresses.
pub(super) fn probe(host: &Host, hardware: &mut Hardware) {
    for (variable, vendor) in VARIABLES {
        let Some(list) = host.variable(variable) else { continue };
        // Level Zero reads an empty mask as no mask. The other runtimes then hide every GPU.
        if vendor == "intel" && list.is_empty() {
            continue;
        }
        let numbered = numbered_boards(host, hardware, vendor);
        // A runtime ignores the rest of a list from the first entry that names no GPU.
        let given: Vec<_> = list
            .split(',')
            .map_while(|entry| named(host, hardware, &numbered, entry.trim()))
            .collect();
        for gpu in hardware.accelerators.iter_mut().filter(|gpu| gpu.vendor == vendor) {
            if !given.iter().any(|id| *id == gpu.id || id == board_of(gpu)) {
                gpu.unusable.get_or_insert_with(|| format!("{variable} {LEAVES_IT_OUT}"));
            }
        }
    }
}

/// The ids of the vendor's boards that its runtime can open, in the runtime's order.
fn numbered_boards(host: &Host, hardware: &Hardware, vendor: &str) -> Vec<String> {
    let mut gpus: Vec<_> = hardware.gpus().filter(|gpu| gpu.vendor == vendor).collect();
    if vendor == "amd" {
        gpus.sort_by_key(|gpu| host.rocm_index(gpu).unwrap_or(usize::MAX));
    }
    let mut boards: Vec<_> = gpus.into_iter().map(|gpu| board_of(gpu).to_owned()).collect();
    boards.dedup();
    boards
}

/// The id of the GPU that an entry names: by its number, or by the start of its UUID.
fn named(host: &Host, hardware: &Hardware, numbered: &[String], entry: &str) -> Option<String> {
    // Level Zero names one tile of a GPU as `0.1`.
    let (number, _tile) = entry.split_once('.').unwrap_or((entry, ""));
    if let Ok(number) = number.parse::<usize>() {
        return numbered.get(number).cloned();
    }
    let has_uuid = |gpu: &&Accelerator| {
        let rocm_uuid =
            || Some(format!("GPU-{}", host.read(host.pci_folder(&gpu.id).join("unique_id"))?));
        let uuid = gpu.uuid.clone().or_else(rocm_uuid);
        !entry.is_empty() && uuid.is_some_and(|uuid| uuid.starts_with(entry))
    };
    hardware.accelerators.iter().find(has_uuid).map(|gpu| gpu.id.clone())
}

/// The id of a MIG slice's board, or else the GPU's own id.
fn board_of(gpu: &Accelerator) -> &str {
    gpu.id.split_once('/').map_or(gpu.id.as_str(), |(board, _)| board)
}
