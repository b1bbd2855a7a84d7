//! Says whether an agent can run a package that has code only for NVIDIA GPUs.

use crate::{
    fleet::agent::Agent,
    spec::engine::{Engine, Launch},
};

/// A package lists its platforms with this ending, as in `linux-64+cuda`.
const ENDING: &str = "+cuda";
/// The default versions are built for CUDA 13. Another version may be built for an older CUDA.
const MIN_DRIVER: u32 = 580;

/// Fails with the reason to skip the job. Returns `None` unless the engine is such a package for
/// the agent's platform.
pub(super) fn check(engine: &Engine, agent: &Agent) -> Option<Result<(), String>> {
    let Launch::Package { version, platforms, pinned } = &engine.launch else { return None };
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
    Some(match driver {
        Some(driver) if driver < MIN_DRIVER && !pinned => Err(format!(
            "{package} needs NVIDIA's driver {MIN_DRIVER} or later, and agent {name} has \
             {driver}; update the driver, {fix}"
        )),
        _ => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, fleet::hardware::Accelerator};

    fn check_on(vendor: &str, driver: &str, pinned: bool) -> Result<(), String> {
        let mut agent = fixtures::agent("a");
        let platforms = vec![format!("{}+cuda", agent.inventory.platform)];
        let engine = Engine::new("e", Launch::Package { version: "1".into(), platforms, pinned });
        agent.hardware.accelerators = vec![Accelerator {
            vendor: vendor.into(),
            driver: Some(driver.into()),
            ..Accelerator::default()
        }];
        check(&engine, &agent).unwrap()
    }

    #[test]
    fn a_cuda_package_needs_an_nvidia_gpu_and_its_default_version_a_new_driver() {
        assert_eq!(check_on("nvidia", "580.65.06", false), Ok(()));
        assert!(check_on("amd", "amdgpu", true).unwrap_err().contains("needs an NVIDIA GPU"));
        assert!(check_on("nvidia", "570.1", false).unwrap_err().contains("has 570; update"));
        assert_eq!(check_on("nvidia", "570.1", true), Ok(()));
        assert_eq!(check(&fixtures::engine("e"), &fixtures::agent("a")), None);
    }
}
