//! What freezing needs to know about engines.

use std::path::PathBuf;

use anyhow::bail;
use async_trait::async_trait;
use regatta_shared::spec::{
    engine::{release::Release, source::Source},
    engine_kind::{EngineKind, PrivateKind, ReleaseInfo},
};

pub use crate::lookup::Lookup;
use crate::{cache::Cache, progress::Reporter};

/// The engine kinds that a plan may name, and their builds. The agent crate implements it, so that
/// this crate and the coordinator need not know any engine.
///
/// A catalog implements only the methods that its kinds call for. Each fails with an `Invalid` if
/// what it was asked for does not exist.
#[async_trait]
pub trait Catalog: Send + Sync {
    fn kinds(&self) -> Vec<EngineKind>;

    /// Looks up a version of an engine's package. `version` may be `latest`.
    async fn find(&self, kind: PrivateKind, version: &str) -> anyhow::Result<PackageVersion>;

    /// Lists the versions of an engine's package, oldest first.
    async fn versions(&self, kind: PrivateKind) -> anyhow::Result<Vec<PackageVersion>> {
        bail!("the versions of {} cannot be listed", kind.package)
    }

    /// Looks up a release of an engine's own project. `tag` may be `latest`.
    async fn release(&self, info: &ReleaseInfo, _tag: &str) -> anyhow::Result<Lookup<Release>> {
        bail!("the releases of {} cannot be listed", info.repository)
    }

    /// Finds the commit that a source's ref names. For a folder, it also makes a snapshot, and
    /// returns the snapshot's path.
    async fn resolve(
        &self,
        source: &Source,
        _context: GitContext<'_>,
    ) -> anyhow::Result<(Source, Option<PathBuf>)> {
        bail!("{} cannot be read", source.repository)
    }

    /// Lists the commits from the ref `first` to the ref `last` along first parents, oldest first
    /// and with both ends.
    async fn commits(
        &self,
        repository: &str,
        _first: &str,
        _last: &str,
        _progress: &Reporter,
    ) -> anyhow::Result<Vec<Commit>> {
        bail!("{repository} cannot be read")
    }
}

/// One version of an engine's package.
#[derive(Clone, Debug, PartialEq)]
pub struct PackageVersion {
    pub version: String,
    /// The platforms that have this version, such as `linux-64`.
    pub platforms: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub hash: String,
    /// The first line of the commit's message.
    pub subject: String,
}

/// How a repository is to be read.
#[derive(Clone, Copy)]
pub struct GitContext<'a> {
    /// Keeps a repository's history and a folder's snapshot.
    pub cache: &'a Cache,
    pub progress: &'a Reporter,
    /// A redirect could lead a coordinator to a host that its owner did not allow.
    pub follows_redirects: bool,
}
