//! Runs programs directly on this machine.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use async_trait::async_trait;
use regatta_shared::fleet::hardware::Hardware;
use tempfile::TempDir;

use super::{Executor, LocalFile};
use crate::process::{Invocation, Process};

/// The path of a Unix socket has at most 107 bytes, which the scratch folder's may exceed.
const SHORT_TEMPORARY_FOLDER: &str = "/tmp";

#[derive(Clone)]
pub(super) struct LocalExecutor {
    pub(super) folder: PathBuf,
    pub(super) hardware: Hardware,
    /// The variables that confine a program to its GPUs. `None` removes the variable.
    pub(super) device_variables: Vec<(&'static str, Option<String>)>,
}

#[async_trait]
impl Executor for LocalExecutor {
    async fn stage(&self, file: &LocalFile) -> anyhow::Result<PathBuf> {
        let link = self.folder.join(&file.name);
        fs::create_dir_all(link.parent().unwrap_or(&self.folder))?;
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(&file.path, &link)?;
        Ok(link)
    }

    fn share_folder(&self, _: &Path) -> anyhow::Result<()> {
        Ok(())
    }

    async fn spawn(&self, mut command: Invocation, _: Option<u16>) -> anyhow::Result<Process> {
        if command.is_activated {
            command = with_own_folder_on_path(command)?;
        }
        let temporary = command.has_workers.then(temporary_folder).transpose()?;
        if let Some(folder) = &temporary {
            command = command.env("TMPDIR", folder.path());
            command.cleanup = vec!["rm".into(), "-rf".into(), folder.path().into()];
        }
        // These variables come last, so that neither a plan nor a script can override them.
        for (name, value) in &self.device_variables {
            command.env.push((name.into(), value.as_ref().map(Into::into)));
        }
        let process = Process::spawn(Invocation { folder: Some(self.folder.clone()), ..command })?;
        // From here on, the process's cleanup removes the folder.
        let _ = temporary.map(TempDir::keep);
        Ok(process)
    }

    fn folder(&self) -> &Path {
        &self.folder
    }

    fn listen_address(&self) -> &'static str {
        "127.0.0.1"
    }

    async fn worker_id(&self, process: &Process) -> Option<u32> {
        Some(process.id())
    }
}

fn temporary_folder() -> anyhow::Result<TempDir> {
    let owner_only = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .prefix("regatta-")
        .permissions(owner_only)
        .tempdir_in(SHORT_TEMPORARY_FOLDER);
    folder.with_context(|| format!("cannot make a folder in {SHORT_TEMPORARY_FOLDER}"))
}

fn with_own_folder_on_path(command: Invocation) -> anyhow::Result<Invocation> {
    let changed = command.env.iter().rfind(|(name, _)| name == "PATH");
    let path = changed.map_or_else(|| env::var_os("PATH"), |(_, value)| value.clone());
    let own = command.program.parent().map(Path::to_owned);
    let path = env::join_paths(own.into_iter().chain(path.iter().flat_map(env::split_paths)))?;
    Ok(command.env("PATH", path))
}

#[cfg(test)]
mod tests {
    use regatta_shared::base::digest::Digest;

    use super::*;
    use crate::process::QUERY_TIMEOUT;

    #[tokio::test]
    async fn a_program_sees_its_staged_files_and_cannot_choose_another_gpu() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("blob");
        fs::write(&path, "weights ").unwrap();
        let executor = LocalExecutor {
            folder: folder.path().to_owned(),
            hardware: Hardware::default(),
            device_variables: vec![("GPU", Some("1".into())), ("OTHER_GPU", None)],
        };
        let file = LocalFile { name: "store/model".into(), path, digest: Digest::of("weights ") };
        executor.stage(&file).await.unwrap();

        let script = Invocation::new("sh").args(["-c", "cat store/model; echo $GPU$OTHER_GPU"]);
        let script = script.envs([("GPU", "0"), ("OTHER_GPU", "2")]);
        let process = executor.spawn(script, None).await.unwrap();
        process.wait(QUERY_TIMEOUT).await.unwrap();
        assert_eq!(process.log(), "weights 1\n");
    }

    #[tokio::test]
    async fn workers_get_a_temporary_folder_that_goes_with_them() {
        let folder = tempfile::tempdir().unwrap();
        let executor = LocalExecutor {
            folder: folder.path().to_owned(),
            hardware: Hardware::default(),
            device_variables: Vec::new(),
        };
        let script = Invocation::new("/bin/sh").args(["-c", ": > $TMPDIR/a; echo $TMPDIR $PATH"]);
        let script = Invocation { has_workers: true, is_activated: true, ..script };
        let process = executor.spawn(script.env("PATH", "/other"), None).await.unwrap();
        process.wait(QUERY_TIMEOUT).await.unwrap();
        let log = process.log();
        let (temporary, path) = log.trim().split_once(' ').unwrap();
        assert_eq!(path, "/bin:/other");
        assert!(Path::new(temporary).join("a").exists());
        process.stop().await;
        assert!(!Path::new(temporary).exists());
    }
}
