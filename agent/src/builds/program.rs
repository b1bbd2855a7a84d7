//! An engine's build that is ready to run, joined to the executor that runs it.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use regatta_shared::{base::warning::Warning, spec::engine_kind::BuildInfo};

use super::fingerprint::Fingerprint;
use crate::{
    executor::{Executor, LocalFile, Workspace},
    process::{Invocation, parse_plain_error},
};

pub(crate) struct Program {
    /// The path of the main program, as the executor sees it.
    pub(super) path: PathBuf,
    info: BuildInfo,
    /// The build's description in results.
    pub(crate) build: String,
    /// The package's version, because a repackaged build may not know its own.
    pub(crate) version: Option<String>,
    /// The full hash, for a build from source.
    pub(crate) commit: Option<String>,
    /// Set if this package took the place of the engine's own release.
    pub(crate) fallback: Option<Warning>,
    pub(crate) executor: Arc<dyn Executor>,
    pub(super) variables: Vec<(OsString, OsString)>,
    /// Absent for a build in the cache, where nothing changes it.
    pub(super) fingerprint: Option<Fingerprint>,
}

impl Program {
    pub(super) fn new(
        executor: Arc<dyn Executor>,
        info: BuildInfo,
        path: PathBuf,
        build: String,
    ) -> Self {
        Self {
            path,
            info,
            build,
            version: None,
            commit: None,
            fallback: None,
            executor,
            variables: Vec::new(),
            fingerprint: None,
        }
    }

    /// Makes the programs look for libraries in these folders before any other.
    pub(super) fn search_first(&mut self, mut folders: Vec<PathBuf>) -> anyhow::Result<()> {
        folders.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
        self.variables.push(("LD_LIBRARY_PATH".into(), env::join_paths(folders)?));
        Ok(())
    }

    /// A command that runs the main program.
    pub(crate) fn command(&self) -> Invocation {
        command_for(&self.path, self.info).envs(self.variables.clone())
    }

    /// A command that runs another program of the same build.
    pub(crate) fn tool(&self, name: &str) -> Invocation {
        command_for(&self.path.with_file_name(name), self.info).envs(self.variables.clone())
    }

    /// Puts files where the build's programs can read them, and returns their paths there. The
    /// files share a folder, so the parts of a split model find each other by name.
    pub(crate) async fn stage_files(&self, files: &[LocalFile]) -> anyhow::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for file in files {
            paths.push(self.executor.stage(file).await?);
        }
        Ok(paths)
    }

    /// Fails if the build has changed since this run first used it.
    pub(crate) async fn check_unchanged(
        &self,
        workspace: &Workspace,
        run: &str,
    ) -> anyhow::Result<()> {
        match &self.fingerprint {
            Some(fingerprint) => fingerprint.check(&workspace.cache, run).await,
            None => Ok(()),
        }
    }
}

/// A command for one of an engine's programs, without the variables that the engine hides.
pub(crate) fn command_for(path: &Path, info: BuildInfo) -> Invocation {
    let parse_error = info.parse_error.unwrap_or(parse_plain_error);
    Invocation { parse_error, ..Invocation::new(path).hide(info.hidden_variables) }
}
