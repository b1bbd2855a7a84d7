//! Restricts an engine to chosen GPUs. Each GPU runtime has its own variable and its own numbering.

use regatta_shared::fleet::hardware::{Accelerator, Hardware};

use crate::{
    fields::amount,
    host::{Host, name_of},
};

/// No runtime has a device with this number, so selecting it hides all of them.
const NO_DEVICE: &str = "9999";
const SELECTORS: [&str; 10] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ONEAPI_DEVICE_SELECTOR",
    "ZE_AFFINITY_MASK",
    "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    "GGML_VK_VISIBLE_DEVICES",
    "DRI_PRIME",
];

impl Host {
    /// Returns every variable that selects devices, with its value. `None` means that the variable
    /// must be removed.
    pub fn pin(
        &self,
        hardware: &Hardware,
        chosen: &[&Accelerator],
    ) -> Vec<(&'static str, Option<String>)> {
        let has_vendor =
            |vendor: &str| hardware.accelerators.iter().any(|gpu| gpu.vendor == vendor);
        let list = |vendor: &str, name: &dyn Fn(&Accelerator) -> Option<String>| {
            let names: Vec<_> = chosen
                .iter()
                .filter(|gpu| gpu.vendor == vendor)
                .filter_map(|gpu| name(gpu))
                .collect();
            has_vendor(vendor)
                .then(|| if names.is_empty() { NO_DEVICE.to_owned() } else { names.join(",") })
        };
        // Level Zero numbers every GPU that has an Intel driver, including those that the owner
        // excluded.
        let intel_index = |gpu: &Accelerator| {
            let has_intel_driver = |other: &&Accelerator| {
                let driver = other.driver.as_deref().unwrap_or_default();
                driver.starts_with("xe") || driver.starts_with("i915")
            };
            hardware
                .accelerators
                .iter()
                .filter(has_intel_driver)
                .position(|other| other.id == gpu.id)
                .map(|index| index.to_string())
        };
        // CUDA knows a UUID by its prefix. A Jetson's GPU has none, so it goes by its number.
        let cuda_name = |gpu: &Accelerator| {
            let has_prefix = |uuid: &String| uuid.starts_with("GPU-") || uuid.starts_with("MIG-");
            let is_only_gpu = hardware.accelerators.len() == 1;
            gpu.uuid.clone().filter(has_prefix).or_else(|| is_only_gpu.then(|| "0".to_owned()))
        };
        let value = |variable| match variable {
            "CUDA_VISIBLE_DEVICES" => list("nvidia", &cuda_name),
            "CUDA_DEVICE_ORDER" => has_vendor("nvidia").then(|| "PCI_BUS_ID".to_owned()),
            "ROCR_VISIBLE_DEVICES" => {
                list("amd", &|gpu| self.rocm_index(gpu).map(|index| index.to_string()))
            }
            "ZE_AFFINITY_MASK" => list("intel", &intel_index),
            "ZE_ENABLE_PCI_ID_DEVICE_ORDER" => has_vendor("intel").then(|| "1".to_owned()),
            "ONEAPI_DEVICE_SELECTOR" => has_vendor("intel").then(|| "level_zero:*".to_owned()),
            // Vulkan's numbering is unknown, but Mesa's layer can select one device by its PCI
            // address.
            "DRI_PRIME" => match chosen {
                [only] if only.pci_id.is_some() => {
                    Some(format!("pci-{}!", only.id.replace([':', '.'], "_")))
                }
                _ => None,
            },
            _ => None,
        };
        SELECTORS.map(|variable| (variable, value(variable))).into()
    }

    /// The GPU's index among the GPU nodes of ROCm's topology.
    pub(crate) fn rocm_index(&self, gpu: &Accelerator) -> Option<usize> {
        let render = self.list(self.pci_folder(&gpu.id).join("drm"), "renderD").pop()?;
        let minor: u64 = name_of(&render).trim_start_matches("renderD").parse().ok()?;
        let mut nodes = self.list("sys/class/kfd/kfd/topology/nodes", "");
        nodes.sort_by_key(|node| name_of(node).parse::<u32>().ok());
        let minors = nodes
            .iter()
            .filter_map(|node| amount(&self.read(node.join("properties"))?, "drm_render_minor"));
        minors.filter(|minor| *minor > 0).position(|other| other == minor)
    }
}
