//! Runs an engine's programs in some place: on this machine, or in a container.
//!
//! Adapters describe a command and leave the place to an [`Executor`], so a new place is a new
//! executor and changes no adapter.

mod container;
mod local;
mod workspace;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use regatta_host::Sensors;
use regatta_shared::base::digest::Digest;

pub(crate) use self::{
    container::{ContainerExecutor, Image},
    workspace::{Resources, Workspace},
};
use crate::process::{Invocation, Process};

#[async_trait]
pub(crate) trait Executor: Send + Sync {
    /// Makes a file available under its name in [`Self::folder`], and returns that path.
    async fn stage(&self, file: &LocalFile) -> anyhow::Result<PathBuf>;

    /// Lets programs read and write a folder of the agent's, under the same path.
    fn share_folder(&self, folder: &Path) -> anyhow::Result<()>;

    /// Starts a command. A server that listens on `port` becomes reachable at the same port on the
    /// agent's loopback address.
    async fn spawn(&self, command: Invocation, port: Option<u16>) -> anyhow::Result<Process>;

    /// Opens the sensors of the machine on which the programs run. The call may block.
    fn sensors(&self) -> Sensors;

    /// The folder that holds the staged files, as the programs see it.
    fn folder(&self) -> &Path;

    fn is_container(&self) -> bool {
        false
    }

    /// The address on which a server must listen.
    fn listen_address(&self) -> &'static str;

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
