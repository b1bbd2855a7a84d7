//! The machine that an agent runs on, as its owner offers it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use regatta_client::AgentClient;
use regatta_shared::{
    base::text::Invalid,
    fleet::{
        agent::RegisteredBuild,
        hardware::Hardware,
        hours::{self, Hours},
    },
    queue::task::Task,
};
use regatta_sources::{Cache, blocking};

use super::stand_in::StandIn;
use crate::{builds::OwnBuilds, executor::Phone, monitor::probe, policy::Policy};

/// By default 5% of the RAM is reserved for the system itself, within these bounds.
const MIN_RESERVE_BYTES: u64 = 256 << 20;
const MAX_RESERVE_BYTES: u64 = 6 << 30;

/// What every task on this agent works with.
pub(crate) struct Machine {
    pub(crate) cache: Cache,
    pub(crate) policy: Policy,
    pub(crate) own_builds: OwnBuilds,
    pub(crate) client: AgentClient,
    pub(crate) spool: PathBuf,
    pub(crate) via_coordinator: bool,
    pub(crate) pause: Option<Pause>,
    pub(crate) excluded_devices: Vec<String>,
    pub(crate) reserve_bytes: Option<u64>,
    /// Set if the agent offers this phone, and not the computer that it runs on.
    pub(crate) phone: Option<Phone>,
    pub(crate) stand_in: Option<Arc<dyn StandIn>>,
}

/// The owner's ways to stop the agent from taking work.
#[derive(Clone)]
pub struct Pause {
    /// The switch is a file, so that it survives a restart.
    file: PathBuf,
    /// Unless this is empty, the agent is paused outside these hours.
    hours: Vec<Hours>,
}

impl Machine {
    /// Describes the machine that the agent offers.
    pub(crate) async fn probe(&self) -> Hardware {
        match &self.phone {
            Some(phone) => phone.probe().await,
            None => self.probe_host().await,
        }
    }

    /// Describes the computer that the agent runs on.
    pub(super) async fn probe_host(&self) -> Hardware {
        if let Some(stand_in) = &self.stand_in {
            return stand_in.hardware();
        }
        let cache = self.cache.clone();
        let mut hardware = blocking(move || probe(&cache)).await;
        for gpu in &mut hardware.accelerators {
            if self.excluded_devices.iter().any(|name| gpu.is_named(name)) {
                gpu.unusable = Some("the agent's owner keeps it out of reach".to_owned());
            }
        }
        hardware
    }

    /// Fails on an excluded device that does not exist, because a mistyped id would leave the GPU in use.
    pub(crate) fn check_exclusions(&self, hardware: &Hardware) -> Result<(), Invalid> {
        match self
            .excluded_devices
            .iter()
            .find(|name| hardware.accelerators.iter().all(|gpu| !gpu.is_named(name)))
        {
            Some(name) => Err(Invalid(format!(
                "this machine has no device `{name}`; `regatta probe` lists their ids"
            ))),
            None => Ok(()),
        }
    }

    /// The phone that a task runs on. A phone's agent prepares models on its own computer.
    pub(super) fn phone_for(&self, task: &Task) -> Option<&Phone> {
        self.phone.as_ref().filter(|_| matches!(task, Task::Round(_)))
    }

    pub(crate) fn registered_builds(&self) -> Vec<RegisteredBuild> {
        self.own_builds.registered(self.phone.is_some())
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.file.exists()) || self.resumes_ms().is_some()
    }

    /// When the owner's hours next begin, if nothing else pauses the agent.
    pub(crate) fn resumes_ms(&self) -> Option<i64> {
        let pause = self.pause.as_ref().filter(|pause| !pause.hours.is_empty())?;
        let opening = hours::next_opening(&pause.hours, &jiff::Zoned::now())?;
        (!pause.file.exists()).then(|| opening.as_millisecond())
    }

    pub(crate) fn reserve_bytes(&self, hardware: &Hardware) -> u64 {
        let limits = [hardware.memory.total_bytes, hardware.container.memory_limit_bytes];
        let ram = limits.into_iter().flatten().min().unwrap_or(0);
        self.reserve_bytes.unwrap_or((ram / 20).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES))
    }
}

impl Pause {
    pub fn in_home(home: &Path) -> Self {
        Self { file: home.join("paused"), hours: Vec::new() }
    }

    pub fn outside(self, hours: Vec<Hours>) -> Self {
        Self { hours, ..self }
    }

    pub fn set(&self, paused: bool) -> io::Result<()> {
        fs::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
        fs::write(&self.file, "")?;
        if paused { Ok(()) } else { fs::remove_file(&self.file) }
    }
}
