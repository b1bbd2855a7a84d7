//! The settings with which an owner starts an agent.

use std::{collections::BTreeMap, path::PathBuf};

use regatta_client::AgentClient;
use regatta_sources::Cache;

use crate::{
    attempt::{Machine, Pause},
    builds::OwnBuilds,
    policy::Policy,
};

#[derive(Clone)]
pub struct Config {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub cache: Cache,
    pub policy: Policy,
    pub own_builds: OwnBuilds,
    /// The folder for results that are not delivered yet. No other agent may use it.
    pub spool: PathBuf,
    /// Whether models always come through the coordinator, and never straight from their hosts.
    pub via_coordinator: bool,
    /// Absent for an agent that cannot be paused, such as that of a local run.
    pub pause: Option<Pause>,
    /// The ids of the GPUs that no job may use.
    pub excluded_devices: Vec<String>,
    /// The RAM that an engine must leave available. By default 5% of the machine's RAM.
    pub reserve_bytes: Option<u64>,
}

impl Config {
    pub(super) fn into_machine(self, client: AgentClient) -> Machine {
        Machine {
            cache: self.cache,
            policy: self.policy,
            own_builds: self.own_builds,
            client,
            spool: self.spool,
            via_coordinator: self.via_coordinator,
            pause: self.pause,
            excluded_devices: self.excluded_devices,
            reserve_bytes: self.reserve_bytes,
            phone: None,
            stand_in: None,
        }
    }
}
