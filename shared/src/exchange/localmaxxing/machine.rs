//! Describes the hardware that a result ran on, as the site's `hardware` object.

use serde_json::{Value, json};

use super::names::Words;
use crate::{
    base::text::pattern,
    fleet::{
        devices::Devices,
        hardware::{Accelerator, Hardware},
    },
};

pub(super) const GIB: f64 = (1u64 << 30) as f64;

/// The driver's name for a GPU, and the site's, where their words differ.
const SITE_NAMES: [(&str, &str); 4] = [
    ("NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB SXM"),
    ("NVIDIA H200", "NVIDIA H200 SXM"),
    ("NVIDIA GB10", "NVIDIA GB10 Grace Blackwell"),
    ("NVIDIA GB10 (DGX Spark)", "NVIDIA GB10 Grace Blackwell"),
];

pub(super) struct Machine {
    pub(super) json: Value,
    /// The name of the GPU or chip before any correction. Absent for a run on the CPU.
    pub(super) own_name: Option<String>,
}

/// `corrected_name` replaces the name of the GPU or chip, unless it means other hardware.
pub(super) fn machine(
    hardware: &Hardware,
    devices: &Devices,
    on_gpu: bool,
    corrected_name: Option<&str>,
) -> Result<Machine, String> {
    let gib = |bytes: Option<u64>| bytes.map(|bytes| (bytes as f64 / GIB).round());
    let gpus: Vec<_> = hardware.gpus().filter(|gpu| on_gpu && devices.allows(&gpu.id)).collect();
    let own_name = gpus.first().map(|gpu| name_of(gpu, hardware));
    let name = match (corrected_name, &own_name) {
        (Some(_), None) => return Err("it ran on the CPU; remove --gpu-name".to_owned()),
        (Some(name), Some(own)) if Words::of(own).contradicts(&Words::of(name)) => {
            return Err(format!(
                "it ran on {own}, and {name} is other hardware; --gpu-name only corrects a spelling"
            ));
        }
        (name, own) => name.or(own.as_deref()).unwrap_or_default(),
    };
    let mut json = match gpus[..] {
        [] if !on_gpu => json!({"hwClass": "CPU_ONLY"}),
        [gpu] if gpu.unified_memory => {
            let vendor = gpu.name.split(' ').next().unwrap_or(&gpu.vendor);
            let variant = name.strip_prefix(vendor).unwrap_or(name).trim();
            json!({
                "hwClass": "UNIFIED",
                "chipVendor": vendor,
                "chipFamily": family_of(variant),
                "chipVariant": variant,
                "unifiedMemoryGb": gib(hardware.memory.total_bytes),
            })
        }
        // The site's `vramGb` is the memory of one card.
        [gpu, ..] if gpus.len() == devices.ids().len().max(1) => {
            let model = |gpu: &Accelerator| (gpu.name.clone(), gib(gpu.memory_bytes));
            if gpus.iter().any(|other| other.unified_memory || model(other) != model(gpu)) {
                return Err(
                    "it ran on GPUs that differ, and only cards of one model are sent".to_owned()
                );
            }
            json!({
                "hwClass": "DISCRETE_GPU",
                "gpuName": name,
                "gpuCount": gpus.len(),
                "vramGb": gib(gpu.memory_bytes),
            })
        }
        _ => return Err("which GPUs it used is unknown; pin it with `devices`".to_owned()),
    };
    json["cpu"] = json!(hardware.cpu.model);
    json["ramGb"] = json!(gib(hardware.memory.total_bytes));
    json["os"] = json!(hardware.os_version.as_ref().unwrap_or(&hardware.os));
    Ok(Machine { json, own_name })
}

/// An AMD or Intel GPU that shares the RAM is part of the processor, and goes by its name.
fn name_of(gpu: &Accelerator, hardware: &Hardware) -> String {
    if gpu.unified_memory
        && ["amd", "intel"].contains(&gpu.vendor.as_str())
        && let Some(cpu) = &hardware.cpu.model
    {
        // "AMD RYZEN AI MAX+ PRO 395 w/ Radeon 8060S" is the same chip as the one without PRO.
        return pattern!(r"\((R|TM)\)| PRO\b| (w/|with) .*").replace_all(cpu, "").into_owned();
    }
    let site_name = SITE_NAMES.iter().find(|(own, _)| *own == gpu.name);
    site_name.map_or(gpu.name.clone(), |(_, name)| (*name).to_owned())
}

/// "M4" for "M4 Max", and "Ryzen AI Max" for "Ryzen AI Max+ 395".
fn family_of(variant: &str) -> String {
    let words: Vec<_> = variant.split(' ').collect();
    let number = words.iter().position(|word| word.contains(|c: char| c.is_ascii_digit()));
    words[..number.unwrap_or(words.len()).max(1)].join(" ").replace('+', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(gpu: (&str, &str, bool), corrected_name: Option<&str>) -> Result<Value, String> {
        let (vendor, name, unified_memory) = gpu;
        let gpu = Accelerator {
            vendor: vendor.into(),
            name: name.into(),
            unified_memory,
            ..Accelerator::default()
        };
        let mut hardware = Hardware { accelerators: vec![gpu], ..Hardware::default() };
        hardware.cpu.model = Some("AMD RYZEN AI MAX+ PRO 395 w/ Radeon 8060S".into());
        machine(&hardware, &Devices::default(), true, corrected_name).map(|machine| machine.json)
    }

    #[test]
    fn a_chip_is_named_by_its_vendor_family_and_variant() {
        for (gpu, expected) in [
            (("apple", "Apple M4 Max", true), ["Apple", "M4", "M4 Max"]),
            (("nvidia", "NVIDIA GB10", true), ["NVIDIA", "GB10", "GB10 Grace Blackwell"]),
            (
                ("amd", "AMD Radeon 8060S (Strix Halo)", true),
                ["AMD", "RYZEN AI MAX", "RYZEN AI MAX+ 395"],
            ),
        ] {
            let json = describe(gpu, None).unwrap();
            assert_eq!(["chipVendor", "chipFamily", "chipVariant"].map(|key| &json[key]), expected);
        }
    }

    #[test]
    fn several_cards_are_counted_if_they_are_known_and_of_one_model() {
        let card = |(id, name, gib): (&str, &str, u64)| Accelerator {
            id: id.into(),
            name: name.into(),
            memory_bytes: Some(gib << 30),
            ..Accelerator::default()
        };
        let cards = [("a", "A100", 40), ("b", "A100", 40), ("c", "A100", 80), ("d", "A40", 40)];
        let hardware = Hardware { accelerators: cards.map(card).into(), ..Hardware::default() };
        let on = |ids: &str| {
            machine(&hardware, &ids.split('+').collect(), true, None).map(|machine| machine.json)
        };
        let pair = on("a+b").unwrap();
        assert_eq!([&pair["gpuCount"], &pair["vramGb"]], [&json!(2), &json!(40.0)]);
        for (ids, cause) in
            [("a+c", "differ"), ("a+d", "differ"), ("", "unknown"), ("a+x", "unknown")]
        {
            assert!(on(ids).unwrap_err().contains(cause), "{ids}");
        }
    }

    #[test]
    fn a_correction_cannot_name_another_card() {
        let h100 = ("nvidia", "NVIDIA H100 80GB HBM3", false);
        assert_eq!(describe(h100, None).unwrap()["gpuName"], "NVIDIA H100 80GB SXM");
        assert_eq!(describe(h100, Some("H100 SXM5")).unwrap()["gpuName"], "H100 SXM5");
        for other in ["NVIDIA H200 SXM", "NVIDIA H100 PCIe", ""] {
            assert!(describe(h100, Some(other)).unwrap_err().contains("other hardware"), "{other}");
        }
    }
}
