//! Holds what an engine says that it did against what was asked and what the machine has.

use regatta_shared::{
    engine::EngineFacts,
    machine::Hardware,
    settings::{Setting, Settings, Value},
    warning::{Code, Warning},
};

pub(crate) fn doubts(asked: &Settings, facts: &EngineFacts, hardware: &Hardware) -> Vec<Warning> {
    let on_cpu = Setting::GpuLayers.number_in(&facts.settings) == Some(0);
    let cpu = unused_cpu_features(facts, hardware).filter(|_| on_cpu);
    let gpu = unused_gpu(asked, hardware).filter(|_| on_cpu);
    [cpu, gpu, changed_settings(asked, &facts.settings)].into_iter().flatten().collect()
}

fn unused_cpu_features(facts: &EngineFacts, hardware: &Hardware) -> Option<Warning> {
    let used = &facts.cpu_features;
    // Builds with AVX-512 VNNI have no use for the narrower kind.
    let is_used = |feature: &str| {
        used.iter().any(|it| it == feature || (feature, &**it) == ("avx_vnni", "avx512_vnni"))
    };
    let unused: Vec<_> = hardware.cpu.features.iter().filter(|it| !is_used(it)).cloned().collect();
    (!used.is_empty() && !unused.is_empty()).then(|| {
        Warning::new(
            Code::UnusedCpuFeatures,
            format!("this build leaves the CPU's {} unused, so a comparison shows the build, not the engine", unused.join(", ")),
            "use one of llama.cpp's own releases (`archive` and `sha256` in the plan), which suit any CPU, or add your own build with `regatta engine add`",
        )
    })
}

fn unused_gpu(asked: &Settings, hardware: &Hardware) -> Option<Warning> {
    let message = match (Setting::GpuLayers.number_in(asked), hardware.accelerators.first()) {
        (Some(0), _) | (None, None) => return None,
        (_, Some(gpu)) => {
            format!("the engine ran on the CPU, although the machine has a {}", gpu.name)
        }
        (Some(layers), None) => {
            format!("{layers} GPU layers were asked for, but the engine ran on the CPU")
        }
    };
    let advice =
        "use a build for the GPU (`regatta engine add`), or set gpu_layers = 0 if that was meant";
    Some(Warning::new(Code::UnusedGpu, message, advice))
}

fn changed_settings(asked: &Settings, in_effect: &Settings) -> Option<Warning> {
    let change = |(setting, wanted): (&Setting, &Value)| {
        let found = in_effect.get(setting).filter(|found| *found != wanted)?;
        // Context is rounded up, and a model has only so many layers.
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

/// Of these settings, the ones that have a number.
pub(super) fn numbers<const N: usize>(all: [(Setting, Option<u64>); N]) -> Settings {
    all.into_iter()
        .filter_map(|(setting, number)| Some((setting, Value::Number(number?))))
        .collect()
}

/// The number that follows the last `label` in a log, past any spaces and `=`.
pub(super) fn number_after(log: &str, label: &str) -> Option<u64> {
    let rest = log.rsplit_once(label)?.1.trim_start_matches([' ', '=']);
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The text between the last `label` in a log and the next `end`.
pub(super) fn between<'a>(log: &'a str, label: &str, end: char) -> Option<&'a str> {
    log.rsplit_once(label)?.1.split([end, '\n']).next().map(str::trim)
}

/// The instruction sets among a build's flags, in lower case and without repeats.
pub(super) fn cpu_features<'a>(flags: impl Iterator<Item = &'a str>) -> Vec<String> {
    const OTHER: [&str; 6] =
        ["llamafile", "openmp", "repack", "accelerate", "kleidiai", "aarch64_repack"];
    let mut features: Vec<String> = Vec::new();
    for flag in flags.map(|flag| flag.trim().to_lowercase()) {
        if !OTHER.contains(&flag.as_str()) && !features.contains(&flag) {
            features.push(flag);
        }
    }
    features
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(used: &[&str], layers: u64, asked: &[(Setting, u64)]) -> Vec<Code> {
        let numbers =
            |all: &[(Setting, u64)]| all.iter().map(|(k, n)| (*k, Value::Number(*n))).collect();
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
        doubts(&numbers(asked), &facts, &hardware).iter().map(|warning| warning.code).collect()
    }

    #[test]
    fn what_an_engine_left_unused_or_changed_is_reported() {
        assert_eq!(codes(&["sse3", "avx2"], 0, &[(Setting::Context, 500)]), []);
        assert_eq!(codes(&["sse3"], 0, &[]), [Code::UnusedCpuFeatures]);
        assert_eq!(codes(&["sse3"], 31, &[(Setting::GpuLayers, 99)]), []);
        assert_eq!(codes(&["avx2"], 0, &[(Setting::GpuLayers, 99)]), [Code::UnusedGpu]);
        assert_eq!(codes(&["avx2"], 0, &[(Setting::Parallel, 4)]), [Code::SettingChanged]);
    }
}
