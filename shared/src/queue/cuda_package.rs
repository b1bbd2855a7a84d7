//! Says whether an agent can run a package that has code only for NVIDIA GPUs.

use crate::{
    fleet::agent::Agent,
    spec::engine::{Engine, Launch},
};

/// A package lists its platforms with this ending, as in `linux-64+cuda`.
const ENDING: &str = "+cuda";
const DRIVER_FOR_CUDA_12: u32 = 525;
const DRIVER_FOR_CUDA_13: u32 = 580;
/// The first version of each engine whose package is built for CUDA 13.
const FIRST_FOR_CUDA_13: [(&str, &[u32]); 2] = [("vllm", &[0, 20]), ("sglang", &[0, 5, 11])];

/// Fails with the reason to skip the job. Returns `None` unless the engine is such a package for
/// the agent's platform.
pub(super) fn check(engine: &Engine, agent: &Agent) -> Option<Result<(), String>> {
    let Launch::Package { version, platforms, .. } = &engine.launch else { return None };
    if !platforms.contains(&format!("{}{ENDING}", agent.inventory.platform)) {
        return None;
    }
    let package = format!("the package of {} {version}", engine.kind);
    let name = &agent.name;
    let fix = "give its makers' `image` for this hardware, or add an environment with `regatta \
               engine add`";
    let Some(gpu) = agent.hardware.gpus().find(|gpu| gpu.vendor == "nvidia") else {
        return Some(Err(format!(
            "{package} needs an NVIDIA GPU, and agent {name} has none; {fix}"
        )));
    };
    let driver = gpu.driver.as_deref().and_then(|text| text.split('.').next()?.parse::<u32>().ok());
    let needed = oldest_driver(&engine.kind, version);
    Some(match driver {
        Some(driver) if driver < needed => Err(format!(
            "{package} needs NVIDIA's driver {needed} or later, and agent {name} has \
             {driver}; update the driver, {fix}"
        )),
        _ => Ok(()),
    })
}

fn oldest_driver(kind: &str, version: &str) -> u32 {
    // The numbers end at a part such as `post1`.
    let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let is_older = |(engine, first): &(&str, &[u32])| *engine == kind && numbers[..] < **first;
    if FIRST_FOR_CUDA_13.iter().any(is_older) { DRIVER_FOR_CUDA_12 } else { DRIVER_FOR_CUDA_13 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, fleet::hardware::Accelerator};

    fn check_on(vendor: &str, driver: &str, version: &str) -> Result<(), String> {
        let mut agent = fixtures::agent("a");
        let platforms = vec![format!("{}+cuda", agent.inventory.platform)];
        let engine = Engine::new(
            "vllm",
            Launch::Package { version: version.into(), platforms, pinned: true },
        );
        agent.hardware.accelerators = vec![Accelerator {
            vendor: vendor.into(),
            driver: Some(driver.into()),
            ..Accelerator::default()
        }];
        check(&engine, &agent).unwrap()
    }

    #[test]
    fn a_cuda_package_needs_an_nvidia_gpu_with_a_driver_for_its_version() {
        assert_eq!(check_on("nvidia", "580.65.06", "0.32.0"), Ok(()));
        assert!(check_on("amd", "amdgpu", "0.32.0").unwrap_err().contains("needs an NVIDIA GPU"));
        assert!(check_on("nvidia", "570.1", "0.20.0").unwrap_err().contains("has 570; update"));
        assert_eq!(check_on("nvidia", "570.1", "0.19.1"), Ok(()));
        assert_eq!(check(&fixtures::engine("e"), &fixtures::agent("a")), None);
    }

    #[test]
    fn versions_are_compared_by_their_numbers() {
        for (version, driver) in
            [("0.5.9", 525), ("0.5.10.post1", 525), ("0.5.11", 580), ("1.0.1", 580)]
        {
            assert_eq!(oldest_driver("sglang", version), driver, "{version}");
        }
    }
}
