//! Warns where an engine's own report differs from the plan, or leaves hardware unused.

use regatta_shared::{
    base::warning::{Code, Warning},
    fleet::hardware::Hardware,
    spec::{
        engine::EngineFacts,
        settings::{Setting, Settings, Value},
    },
};

use super::logs::number_after;

/// The instruction sets without which a build is much slower.
const SPEED_FEATURES: [&str; 10] = [
    "avx",
    "avx2",
    "fma",
    "f16c",
    "avx_vnni",
    "avx512",
    "avx512_vnni",
    "neon",
    "dotprod",
    "matmul_int8",
];

pub(crate) fn engine_warnings(
    asked: &Settings,
    facts: &EngineFacts,
    hardware: &Hardware,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if Setting::GpuLayers.number_in(&facts.settings) == Some(0) {
        warnings.extend(unused_cpu_features(facts, hardware));
        warnings.extend(unused_gpu(asked, hardware));
    }
    warnings.extend(unused_tensor_units(facts, hardware));
    warnings.extend(changed_settings(asked, &facts.settings));
    warnings
}

fn unused_cpu_features(facts: &EngineFacts, hardware: &Hardware) -> Option<Warning> {
    let used = &facts.cpu_features;
    // Builds with AVX-512 VNNI have no use for the narrower kind.
    let is_used = |feature: &str| {
        used.iter().any(|name| name == feature || (feature == "avx_vnni" && name == "avx512_vnni"))
    };
    let unused: Vec<_> = hardware
        .cpu
        .features
        .iter()
        .filter(|feature| SPEED_FEATURES.contains(&feature.as_str()) && !is_used(feature))
        .cloned()
        .collect();
    (!used.is_empty() && !unused.is_empty()).then(|| {
        Warning::new(
            Code::UnusedCpuFeatures,
            format!(
                "this build leaves the CPU's {} unused, so a comparison shows the build, not \
                 the engine",
                unused.join(", ")
            ),
            "choose the engine's own `release`, which suits any CPU, or build llama.cpp for this \
             CPU from a `source`",
        )
    })
}

fn unused_gpu(asked: &Settings, hardware: &Hardware) -> Option<Warning> {
    if asked.contains_key(&Setting::GpuLayers) {
        return None;
    }
    let gpu = hardware.gpus().next()?;
    let message = format!("the engine ran on the CPU, although the machine has a {}", gpu.name);
    let advice =
        "use a build for the GPU (`regatta engine add`), or set gpu_layers = 0 if that was meant";
    Some(Warning::new(Code::UnusedGpu, message, advice))
}

/// Apple's GPUs have tensor units from the M5 on. Only a build that was made with the macOS 26 SDK
/// can use them.
fn unused_tensor_units(facts: &EngineFacts, hardware: &Hardware) -> Option<Warning> {
    if facts.tensor_units != Some(false) || facts.is_on_gpu() != Some(true) {
        return None;
    }
    let gpu = hardware.gpus().find(|gpu| number_after(&gpu.name, "Apple M") >= Some(5))?;
    Some(Warning::new(
        Code::UnusedGpuFeatures,
        format!(
            "this build leaves the tensor units of the {} unused, so its prefill is slow",
            gpu.name
        ),
        "on macOS 26, use llama.cpp's own `release` or a `version` from 9596 on, or build it from \
         a `source`",
    ))
}

fn changed_settings(asked: &Settings, in_effect: &Settings) -> Option<Warning> {
    let change = |(setting, wanted): (&Setting, &Value)| {
        let found = in_effect.get(setting).filter(|found| *found != wanted)?;
        // An engine rounds the context up, and caps `gpu_layers` at the model's number of layers.
        let is_expected = match setting {
            Setting::Context => setting.number_in(in_effect) > setting.number_in(asked),
            other => *other == Setting::GpuLayers,
        };
        (!is_expected).then(|| format!("{setting} {found}, not {wanted}"))
    };
    let changes: Vec<_> = asked.iter().filter_map(change).collect();
    let message = format!("the engine ran with {}", changes.join("; "));
    let advice = "`regatta logs` may show why; engine_facts in --json has all that was in effect";
    (!changes.is_empty()).then(|| Warning::new(Code::SettingChanged, message, advice))
}

#[cfg(test)]
mod tests {
    use regatta_shared::fleet::hardware::Accelerator;

    use super::*;
    use crate::engines::llama_cpp::facts_in_log;

    #[test]
    fn a_build_that_leaves_an_m5_s_tensor_units_unused_is_reported() {
        for (chip, has_tensor, expected) in [
            ("Apple M5 Max", false, &[Code::UnusedGpuFeatures][..]),
            ("Apple M5 Max", true, &[]),
            ("Apple M4", false, &[]),
        ] {
            let facts = facts_in_log(&format!(
                "ggml_metal_device_init: has tensor            = {has_tensor}\n\
                 load: using device MTL0 ({chip}) (unknown id) - 9 MiB free\n\
                 load_tensors: offloaded 31/31 layers to GPU\n"
            ));
            let gpu = Accelerator { name: chip.into(), ..Accelerator::default() };
            let hardware = Hardware { accelerators: vec![gpu], ..Hardware::default() };
            let warnings = engine_warnings(&Settings::new(), &facts, &hardware);
            assert_eq!(Vec::from_iter(warnings.iter().map(|warning| warning.code)), expected);
        }
    }

    fn codes(used: &[&str], layers: u64, asked: &[(Setting, u64)]) -> Vec<Code> {
        let numbers = |all: &[(Setting, u64)]| {
            all.iter().map(|(key, number)| (*key, Value::Number(*number))).collect()
        };
        let mut hardware = Hardware::default();
        hardware.cpu.features = vec!["avx2".into()];
        let facts = EngineFacts {
            cpu_features: used.iter().map(|feature| feature.to_string()).collect(),
            settings: numbers(&[
                (Setting::GpuLayers, layers),
                (Setting::Context, 512),
                (Setting::Parallel, 1),
            ]),
            ..EngineFacts::default()
        };
        engine_warnings(&numbers(asked), &facts, &hardware)
            .iter()
            .map(|warning| warning.code)
            .collect()
    }

    #[test]
    fn what_an_engine_left_unused_or_changed_is_reported() {
        assert_eq!(codes(&["sse3", "avx2"], 0, &[(Setting::Context, 500)]), []);
        assert_eq!(codes(&["sse3"], 0, &[]), [Code::UnusedCpuFeatures]);
        assert_eq!(codes(&["sse3"], 31, &[(Setting::GpuLayers, 99)]), []);

        assert_eq!(codes(&["avx2"], 0, &[(Setting::Parallel, 4)]), [Code::SettingChanged]);
    }
}
