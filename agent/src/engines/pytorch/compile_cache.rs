//! Keeps the kernels that a server compiles, so that only its first start pays for them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regatta_shared::base::warning::{Code, Warning};
use regatta_sources::blocking;
use walkdir::WalkDir;

use crate::{builds::Program, executor::Workspace};

const MAX_ENTRIES_COUNTED: usize = 1_000_000;

/// The engines key what they store by build, model, settings and GPU, so one folder serves all.
pub(super) struct CompileCache {
    folder: PathBuf,
    files_before: usize,
}

impl CompileCache {
    pub(super) async fn open(
        workspace: &Workspace,
        program: &Program,
        kind: &str,
    ) -> anyhow::Result<Self> {
        // A container may write its files as root, so it shares no folder with other builds.
        let place = if program.executor.is_container() { "-images" } else { "" };
        let folder = workspace.cache.package_folder(&format!("kernels-of-{kind}{place}"));
        fs::create_dir_all(&folder)?;
        workspace.cache.record_use(&folder, &format!("the kernels that {kind} compiled"));
        program.executor.share_folder(&folder)?;
        Ok(Self { files_before: count_files(&folder).await, folder })
    }

    /// Gives each variable a folder of its own.
    pub(super) fn variables(&self, names: &[&'static str]) -> Vec<(&'static str, PathBuf)> {
        names.iter().map(|name| (*name, self.folder.join(name.to_lowercase()))).collect()
    }

    /// Warns if the server has added to the cache since it was opened.
    pub(super) async fn warning(&self) -> Option<Warning> {
        (count_files(&self.folder).await > self.files_before).then(|| {
            Warning::new(
                Code::ColdCompileCache,
                "the engine filled its compile cache as it started, so its load time reads high",
                "for the load time with a warm cache, run the plan again",
            )
        })
    }
}

async fn count_files(folder: &Path) -> usize {
    let folder = folder.to_owned();
    blocking(move || {
        let entries = WalkDir::new(folder).into_iter().flatten().take(MAX_ENTRIES_COUNTED);
        // Every start may open a log of its own.
        let is_log = |path: &Path| path.extension().is_some_and(|extension| extension == "log");
        entries.filter(|entry| entry.file_type().is_file() && !is_log(entry.path())).count()
    })
    .await
}
