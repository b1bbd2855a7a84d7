//! Lists what this machine has, so that the coordinator can preview a run without asking the agent.

use regatta_shared::{
    fleet::{
        agent::{Build, Inventory},
        hardware::Hardware,
    },
    queue::capabilities,
};

use crate::{
    attempt::Machine,
    builds::{conda, flavour},
    engines,
    executor::Phone,
    prompts,
};

/// `installed` holds the builds on the PATH.
pub(super) fn inventory(
    machine: &Machine,
    hardware: &Hardware,
    installed: Vec<Build>,
) -> Inventory {
    let catalog = engines::catalog();
    let mut packages = Vec::new();
    for kind in &catalog {
        let Some(private) = kind.private else { continue };
        for version in machine.cache.installed_versions(private.package) {
            packages.push(Build { engine: kind.name.into(), version });
        }
    }
    Inventory {
        platform: machine
            .phone
            .as_ref()
            .map_or_else(|| conda::platform().to_owned(), Phone::platform),
        flavour: flavour(hardware.gpus().filter(|_| machine.phone.is_none())),
        paused: machine.is_paused(),
        resumes_ms: machine.resumes_ms(),
        packages,
        installed,
        registered: machine.registered_builds(),
        cached: machine.cache.keys(),
        converters: prompts::converters(),
        renderer: prompts::renderer(),
        capabilities: capabilities::offered(&catalog),
    }
}
