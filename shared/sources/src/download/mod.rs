//! Fetches a file into the cache, from a URL or from the coordinator. A broken transfer resumes,
//! and no file is used before its SHA-256 has been checked.

mod coordinator;
mod partial;
mod start;
#[cfg(test)]
mod tests;
mod transfer;

use std::path::PathBuf;

use regatta_shared::{base::digest::Digest, spec::model::ModelFile};

pub use self::{
    coordinator::{CONDA_FORGE, CoordinatorFiles, Pieces, Route, is_on_conda_forge},
    transfer::Patience,
};
pub(crate) use self::{
    start::FileStart,
    transfer::{Limits, Transfer},
};
use crate::{cache::Cache, hub::Hub, progress::Reporter};

pub struct Fetcher<'a> {
    pub cache: &'a Cache,
    /// Absent if every file has a URL that this machine fetches by itself.
    pub coordinator: Option<&'a dyn CoordinatorFiles>,
    pub progress: &'a Reporter,
}

impl Fetcher<'_> {
    /// Returns the file's path on this machine and its digest. If the network fails, the error
    /// includes `offline_fix`, which tells the user how to do without one.
    pub async fn fetch(
        &self,
        file: &ModelFile,
        offline_fix: &str,
    ) -> anyhow::Result<(PathBuf, Digest)> {
        self.transfer(file, Limits::DEFAULT, offline_fix).await
    }

    /// Fetches an archive of programs. An agent's owner allows such a file by its URL, so a copy
    /// with the same digest counts only if it came from that URL, and not if it came as a model.
    pub async fn fetch_code(
        &self,
        file: &ModelFile,
        patience: Patience,
        offline_fix: &str,
    ) -> anyhow::Result<PathBuf> {
        let origin = Digest::of(format!("origin {:?} {}", file.url, file.cache_key()));
        let use_copies = self.cache.read_note(origin).unwrap_or(false);
        let limits = Limits { use_copies, patience, ..Limits::DEFAULT };
        let (path, _) = self.transfer(file, limits, offline_fix).await?;
        self.cache.write_note(origin, &true)?;
        Ok(path)
    }

    pub async fn fetch_artifact(&self, name: &str, digest: Digest) -> anyhow::Result<PathBuf> {
        let file =
            ModelFile { name: name.to_owned(), size_bytes: None, digest: Some(digest), url: None };
        let (path, _) = self.fetch(&file, "").await?;
        Ok(path)
    }

    async fn transfer(
        &self,
        file: &ModelFile,
        limits: Limits,
        offline_fix: &str,
    ) -> anyhow::Result<(PathBuf, Digest)> {
        let Self { cache, coordinator, progress } = *self;
        let hub = &Hub::from_env();
        Transfer { cache, coordinator, progress, hub, limits, file }.run(offline_fix).await
    }
}
