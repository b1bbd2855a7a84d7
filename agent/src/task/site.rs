//! Where an attempt works: the machine to itself, a scratch folder and the processes that it started.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use regatta_shared::{digest::Digest, model::ModelFile, task::Round};

use super::Process;
use crate::{
    Machine,
    builds::Invocation,
    locked,
    progress::Reporter,
    provision::{cache::Turn, download::Fetcher},
};

/// Choosing a pre-tokenizer starts many servers. The last ones tell how it ended.
const LOGS_KEPT: usize = 4;

pub(crate) struct Site {
    pub(crate) machine: Arc<Machine>,
    pub(crate) progress: Reporter,
    processes: Mutex<Vec<Arc<Process>>>,
    turn: Turn,
}

/// A verified file in the cache, which the scratch folder links to under its name.
pub(crate) struct LocalFile {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) digest: Digest,
}

impl Site {
    pub(super) fn new(machine: Arc<Machine>, turn: Turn, progress: Reporter) -> Self {
        Self { machine, progress, processes: Mutex::default(), turn }
    }

    /// Its own files start with a dot, which no model's file does.
    pub(crate) fn folder(&self) -> &Path {
        self.turn.folder.path()
    }

    pub(crate) fn fetcher(&self) -> Fetcher<'_> {
        Fetcher {
            cache: &self.machine.cache,
            client: Some(&self.machine.client),
            progress: &self.progress,
        }
    }

    /// Fetches a model's files. The parts of a split model find each other by name.
    pub(crate) async fn lay_out(&self, files: &[ModelFile]) -> anyhow::Result<Vec<LocalFile>> {
        anyhow::ensure!(!files.is_empty(), "the model has no files");
        let mut local = Vec::new();
        for file in files {
            let offline_fix = "copy the file here and give its path as the model's `source`";
            let (path, digest) = self.fetcher().fetch(file, offline_fix).await?;
            let link = self.folder().join(&file.name);
            let _ = std::fs::remove_file(&link);
            std::os::unix::fs::symlink(&path, link)?;
            local.push(LocalFile { name: file.name.clone(), path, digest });
        }
        Ok(local)
    }

    pub(crate) async fn lay_out_model(&self, round: &Round) -> anyhow::Result<Vec<LocalFile>> {
        self.lay_out(round.weights.as_ref().map_or(&[], |weights| &weights.files)).await
    }

    /// The files that have been laid out, each as its link and what that points to.
    pub(crate) fn links(&self) -> Vec<(PathBuf, PathBuf)> {
        let entries = self.folder().read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.path(), entry.path().read_link().ok()?))).collect()
    }

    pub(crate) fn spawn(&self, invocation: Invocation) -> anyhow::Result<Arc<Process>> {
        self.spawn_with(invocation, None)
    }

    pub(super) fn spawn_with(
        &self,
        mut invocation: Invocation,
        stdout: Option<File>,
    ) -> anyhow::Result<Arc<Process>> {
        invocation.command.current_dir(self.folder());
        let process = Arc::new(Process::spawn(invocation, stdout)?);
        locked(&self.processes).push(process.clone());
        Ok(process)
    }

    /// Stops whatever still runs, gives the machine up, and returns what the processes wrote.
    pub(super) async fn clear(self) -> String {
        self.progress.phase("stopping");
        let processes = std::mem::take(&mut *locked(&self.processes));
        for process in &processes {
            process.stop().await;
        }
        let logs = processes[processes.len().saturating_sub(LOGS_KEPT)..].iter();
        let log: String = logs
            .map(|process| format!("$ {}\n{}", process.command_line(), process.log()))
            .collect();
        log.replace(&format!("{}/", self.folder().display()), "")
    }
}
