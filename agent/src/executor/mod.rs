//! Runs an engine's programs in some place: on this machine, in a container or on a phone.
//!
//! Adapters describe a command and leave the place to an [`Executor`], so a new place is a new
//! executor and changes no adapter.

mod container;
mod local;
mod machine_monitor;
mod phone;
mod workspace;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use regatta_shared::base::digest::Digest;

pub use self::phone::{Adb, Phone};
pub(crate) use self::{
    container::{ContainerExecutor, Image},
    phone::{NO_PHONE, PhoneExecutor},
    workspace::{Resources, Workspace},
};
use crate::process::{Invocation, Process};

#[async_trait]
pub(crate) trait Executor: Send + Sync {
    /// Makes a file available under its name in [`Self::folder`], and returns that path.
    async fn stage(&self, file: &LocalFile) -> anyhow::Result<PathBuf>;

    /// Lets programs read and write a folder of the agent's, under the same path.
    fn share_folder(&self, folder: &Path) -> anyhow::Result<()>;

    /// Starts a command. A server that listens on the [`Self::listen_port`] for `port` becomes
    /// reachable at `port` on the agent's loopback address.
    async fn spawn(&self, command: Invocation, port: Option<u16>) -> anyhow::Result<Process>;

    /// The folder that holds the staged files, as the programs see it.
    fn folder(&self) -> &Path;

    fn is_container(&self) -> bool {
        false
    }

    /// The address on which a server must listen.
    fn listen_address(&self) -> &'static str;

    /// The port on which a server must listen, to be reached at `port`.
    fn listen_port(&self, port: u16) -> u16 {
        port
    }

    /// The id of the process that does the work of a spawned command, if the agent can see it.
    async fn worker_id(&self, process: &Process) -> Option<u32>;
}

/// A verified file on the agent's disk.
#[derive(Clone)]
pub(crate) struct LocalFile {
    /// The relative path under which programs see the file once it is staged.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) digest: Digest,
}
