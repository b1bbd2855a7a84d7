//! Decides when Ollama should use a GPU, and explains why it does not.

use regatta_shared::{
    fleet::hardware::Accelerator,
    spec::{
        engine::{Engine, Launch},
        settings::Setting,
    },
};

/// From this version, conda-forge's recipe leaves out a library that the CUDA code needs.
const FIRST_BROKEN_CUDA_PACKAGE: [u64; 3] = [0, 18, 1];
/// Nothing is known about later packages.
const LAST_KNOWN_PACKAGE: [u64; 3] = [0, 24, 0];
const ASK_FOR_CPU: &str = "set gpu_layers = 0 to measure the CPU";

/// Returns a GPU that the engine should use, unless the plan asks for the CPU.
pub(super) fn expected_gpu<'a>(
    engine: &Engine,
    gpus: impl IntoIterator<Item = &'a Accelerator>,
) -> Option<&'a Accelerator> {
    if Setting::GpuLayers.number_in(&engine.settings) == Some(0) {
        return None;
    }
    // Where there is an NVIDIA card, the package is chosen for it.
    gpus.into_iter().filter(|gpu| gpu.is_faster_than_cpu()).min_by_key(|gpu| gpu.vendor != "nvidia")
}

/// The cause and the cure, if the plan can only give the job a package that will not use its GPU.
pub(super) fn foreseen_fault(engine: &Engine, platform: &str, gpu: &Accelerator) -> Option<String> {
    let Launch::Package { version, .. } = &engine.launch else { return None };
    let Some(release) = &engine.preferred_release else { return package_fault(version, gpu, None) };
    if !release.builds_for(platform, &[gpu]).is_empty() {
        return None;
    }
    let cause = release.unavailable.as_deref().unwrap_or("it lists no build for this machine");
    package_fault(version, gpu, Some(&format!("Ollama's own release cannot be used ({cause})")))
}

/// The cause and the cure, if this version's package is known not to use this GPU. `fallback` says
/// why the package stands in for Ollama's own release.
fn package_fault(version: &str, gpu: &Accelerator, fallback: Option<&str>) -> Option<String> {
    let numbers: Vec<u64> = version.split('.').map(|part| part.parse().unwrap_or(0)).collect();
    let cause = match gpu.vendor.as_str() {
        _ if numbers[..] > LAST_KNOWN_PACKAGE[..] => return None,
        "nvidia" if numbers[..] >= FIRST_BROKEN_CUDA_PACKAGE[..] => "has no CUDA code that works",
        "amd" | "intel" => "has no code for AMD or Intel GPUs",
        _ => return None,
    };
    let cure = match fallback {
        Some(fallback) => format!(
            "{fallback}; install Ollama's own release by hand and set version = \"installed\""
        ),
        None => format!("use Ollama's own release with release = \"v{version}\""),
    };
    Some(format!("conda-forge's package of Ollama {version} {cause}; {cure}, or {ASK_FOR_CPU}"))
}

/// The error for a round that ran on the CPU beside `gpu`. `package` is the version of the
/// package, if one ran, and `log` is the server's.
pub(super) fn explain_cpu_run(
    package: Option<&str>,
    fallback: Option<&str>,
    gpu: &Accelerator,
    log: &str,
) -> String {
    let mut devices = log.lines().filter(|line| line.contains("msg=\"inference compute\""));
    let cause = if devices.any(|line| !line.contains(" library=cpu")) {
        format!(
            "it found the GPU but put no layer on it; free the GPU's memory, lower `context` or \
             `parallel`, or {ASK_FOR_CPU}"
        )
    } else {
        let fault = package.and_then(|version| package_fault(version, gpu, fallback));
        fault.unwrap_or_else(|| {
            format!(
                "it found no GPU that it can use; check the driver and that this build of Ollama \
                 supports the GPU (`regatta logs` shows its search), or {ASK_FOR_CPU}"
            )
        })
    };
    format!("Ollama ran on the CPU and not on the {}: {cause}", gpu.name)
}

#[cfg(test)]
mod tests {
    use regatta_shared::{fixtures, spec::settings::Value};

    use super::*;

    fn gpu(vendor: &str, unified_memory: bool) -> Accelerator {
        Accelerator { vendor: vendor.into(), unified_memory, ..Accelerator::default() }
    }

    fn package(version: &str) -> Engine {
        let launch =
            Launch::Package { version: version.into(), platforms: Vec::new(), pinned: true };
        Engine { launch, ..fixtures::engine("ollama") }
    }

    #[test]
    fn a_gpu_is_expected_unless_it_is_small_and_integrated_or_the_plan_asks_for_the_cpu() {
        let mut engine = package("0.24.0");
        let gpus = [gpu("intel", true), gpu("amd", false), gpu("nvidia", false)];
        assert_eq!(expected_gpu(&engine, &gpus[..1]), None);
        assert_eq!(expected_gpu(&engine, &gpus[..2]), Some(&gpus[1]));
        assert_eq!(expected_gpu(&engine, &gpus), Some(&gpus[2]));
        assert!(expected_gpu(&engine, [&gpu("apple", true)]).is_some());
        engine.settings.insert(Setting::GpuLayers, Value::Number(0));
        assert_eq!(expected_gpu(&engine, &gpus), None);
    }

    #[test]
    fn only_the_packages_that_are_known_to_fail_are_blamed() {
        for (version, vendor, is_blamed) in [
            ("0.24.0", "nvidia", true),
            ("0.18.1", "nvidia", true),
            ("0.9.6", "nvidia", false),
            ("0.9.6", "amd", true),
            ("0.24.0", "intel", true),
            ("0.24.0", "apple", false),
            ("0.30.0", "amd", false),
        ] {
            let fault = foreseen_fault(&package(version), "linux-64", &gpu(vendor, false));
            assert_eq!(fault.is_some(), is_blamed, "{version} on {vendor}");
        }
    }

    #[test]
    fn the_log_tells_a_gpu_that_was_not_found_from_one_that_was_full() {
        let card = gpu("nvidia", false);
        let no_gpu = include_str!("../../../../tests/captures/ollama/serve-log-start-and-load.txt");
        let of_package = explain_cpu_run(Some("0.24.0"), Some("no route"), &card, no_gpu);
        assert!(of_package.contains("no CUDA code that works; no route;"), "{of_package}");
        assert!(explain_cpu_run(None, None, &card, no_gpu).contains("found no GPU"));
        let found = no_gpu.replace("library=cpu", "library=CUDA");
        assert!(explain_cpu_run(None, None, &card, &found).contains("put no layer"));
    }
}
