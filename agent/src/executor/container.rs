//! Runs programs in a container, with Docker or Podman.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::ensure;
use async_trait::async_trait;
use regatta_host::Host;

use super::{Executor, LocalFile, Workspace, local::LocalExecutor};
use crate::{
    process::{Invocation, Process, stdout_of},
    sync::locked,
};

const INSPECT_TIMEOUT: Duration = Duration::from_secs(60);
/// Some storage drivers copy the whole image before a container's process appears.
const MAX_WORKER_SEARCH: Duration = Duration::from_secs(1_800);
const WORKER_SEARCH_INTERVAL: Duration = Duration::from_millis(250);
/// The default of 64 MB is too little for PyTorch's workers. Only the part in use takes RAM.
const SHARED_MEMORY_SIZE: &str = "32g";

/// A container sees the staged files, read-only, and the shared folders. They keep their paths.
pub(crate) struct ContainerExecutor {
    image: Image,
    host: LocalExecutor,
    gpu_flags: Vec<&'static str>,
    /// The `--volume` argument for each staged file and each shared folder.
    mounts: Mutex<BTreeMap<PathBuf, String>>,
    /// The name of each container, by the process id of the client that runs it.
    names: Mutex<BTreeMap<u32, String>>,
}

/// An image that is on this machine.
pub(crate) struct Image {
    /// The path of `docker` or `podman`.
    pub(crate) runtime: PathBuf,
    /// Unlike a tag, the id always means the same image.
    pub(crate) id: String,
    /// How the names of the image's programs start.
    pub(crate) program_prefix: &'static str,
}

impl ContainerExecutor {
    pub(crate) fn new(workspace: &Workspace, image: Image) -> Self {
        let vendors: Vec<_> = workspace.gpus().into_iter().map(|gpu| gpu.vendor.as_str()).collect();
        Self {
            gpu_flags: gpu_flags(&vendors, image.runtime.ends_with("podman")),
            host: LocalExecutor::clone(&workspace.local),
            image,
            mounts: Mutex::default(),
            names: Mutex::default(),
        }
    }

    fn mount(&self, source: &Path, path: &Path, mode: &str) -> anyhow::Result<()> {
        let mount = format!("{}:{}:{mode}", source.display(), path.display());
        ensure!(mount.matches(':').count() == 2, "a path with a colon cannot be mounted: {mount}");
        locked(&self.mounts).insert(path.to_owned(), mount);
        Ok(())
    }

    /// The id of a container's first process, once it has one.
    async fn first_process_id(&self, name: &str) -> Option<u32> {
        let inspect = Invocation::new(&self.image.runtime);
        let inspect = inspect.args(["inspect", "--format", "{{.State.Pid}}", name]);
        let id: u32 = stdout_of(inspect, INSPECT_TIMEOUT).await.ok()?.trim().parse().ok()?;
        (id != 0).then_some(id)
    }

    /// A Mac's containers are in a virtual machine, and a daemon may be on another machine. Here,
    /// the same id is then another process.
    fn is_engine(&self, id: u32) -> bool {
        let command_line = std::fs::read_to_string(format!("/proc/{id}/cmdline"));
        command_line.is_ok_and(|line| line.contains(self.image.program_prefix))
    }
}

#[async_trait]
impl Executor for ContainerExecutor {
    async fn stage(&self, file: &LocalFile) -> anyhow::Result<PathBuf> {
        let path = self.host.stage(file).await?;
        self.mount(&file.path, &path, "ro")?;
        Ok(path)
    }

    fn share_folder(&self, folder: &Path) -> anyhow::Result<()> {
        self.mount(folder, folder, "rw")
    }

    async fn spawn(&self, command: Invocation, port: Option<u16>) -> anyhow::Result<Process> {
        let runtime = &self.image.runtime;
        let name = format!("regatta-{:016x}", getrandom::u64().map_err(anyhow::Error::msg)?);
        let mut run = Invocation::new(runtime).args(["run", "--rm", "--name", &name]);
        run = run.args(&self.gpu_flags);
        // Docker's daemon does not inherit the agent's affinity, as Podman does.
        if let Some(cpus) = Host::this().given_cpus().filter(|_| runtime.ends_with("docker")) {
            run = run.args(["--cpuset-cpus", &cpus.to_string()]);
        }
        if command.has_workers {
            run = run.args(["--shm-size", SHARED_MEMORY_SIZE]);
        }
        if let Some(port) = port {
            run = run.args(["--publish", &format!("127.0.0.1:{port}:{port}")]);
        }
        for mount in locked(&self.mounts).values() {
            run = run.args(["--volume", mount]);
        }
        // A container inherits no variable, so there is none to remove.
        for (variable, value) in &command.env {
            if let Some(value) = value {
                run = run.args(["--env", &format!("{}={}", variable.display(), value.display())]);
            }
        }
        for (variable, value) in &self.host.device_variables {
            if let Some(value) = value {
                run = run.args(["--env", &format!("{variable}={value}")]);
            }
        }
        run = run.arg("--entrypoint").arg(&command.program).arg(&self.image.id).args(&command.args);

        let process = Process::spawn(Invocation {
            program: run.program,
            args: run.args,
            env: run.env,
            folder: Some(self.host.folder.clone()),
            // Killing the client would leave the container running.
            cleanup: vec![runtime.into(), "rm".into(), "--force".into(), name.as_str().into()],
            ..command
        })?;
        locked(&self.names).insert(process.id(), name);
        Ok(process)
    }

    fn folder(&self) -> &Path {
        self.host.folder()
    }

    fn is_container(&self) -> bool {
        true
    }

    /// The server listens on all of the container's addresses. Its port is published on loopback only.
    fn listen_address(&self) -> &'static str {
        "0.0.0.0"
    }

    async fn worker_id(&self, process: &Process) -> Option<u32> {
        let name = locked(&self.names).get(&process.id())?.clone();
        let started = Instant::now();
        while started.elapsed() < MAX_WORKER_SEARCH {
            tokio::time::sleep(WORKER_SEARCH_INTERVAL).await;
            let id = self.first_process_id(&name).await;
            if !process.is_running() {
                break;
            }
            if let Some(id) = id {
                // The runtime may not have replaced its own program with the engine yet.
                tokio::time::sleep(WORKER_SEARCH_INTERVAL).await;
                return self.is_engine(id).then_some(id);
            }
        }
        None
    }
}

fn gpu_flags(vendors: &[&str], is_podman: bool) -> Vec<&'static str> {
    let has = |vendor| vendors.contains(&vendor);
    let has_rocm = has("amd") && Path::new("/dev/kfd").exists();
    let flags = [
        (has("nvidia") && is_podman, ["--device", "nvidia.com/gpu=all"]),
        (has("nvidia") && !is_podman, ["--gpus", "all"]),
        (has_rocm, ["--device", "/dev/kfd"]),
        (has_rocm, ["--group-add", "video"]),
        (has("amd") || has("intel"), ["--device", "/dev/dri"]),
    ];
    flags.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, flags)| flags).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_the_machines_gpus() {
        assert_eq!(gpu_flags(&["nvidia"], false), ["--gpus", "all"]);
        assert_eq!(
            gpu_flags(&["nvidia", "intel"], true),
            ["--device", "nvidia.com/gpu=all", "--device", "/dev/dri"]
        );
        assert!(gpu_flags(&["apple"], false).is_empty());
    }
}
