//! Tells freezing which engines there are, and looks up their versions, releases and commits.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use regatta_shared::{
    base::text::Invalid,
    plan::LATEST,
    spec::{
        engine::{
            release::Release,
            source::{Source, is_commit},
        },
        engine_kind::{EngineKind, PrivateKind, Registry, ReleaseInfo},
    },
};
use regatta_sources::{
    Cache,
    catalog::{Catalog, Commit, GitContext, Lookup, PackageVersion},
    download::Fetcher,
    github::GitHub,
    progress::Reporter,
};
use tokio::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::builds::{Git, History, conda, python, snapshot};

/// Long enough for a sweep of versions to ask conda-forge once, and short enough for `latest` to
/// stay true in a coordinator that runs for months.
const MAX_LISTING_AGE: Duration = Duration::from_secs(60);
const MAX_VERSIONS_SUGGESTED: usize = 12;

pub struct EngineCatalog {
    cache: Cache,
    github: GitHub,
    /// For each conda package, when it was looked up and its versions, oldest first.
    listings: Mutex<BTreeMap<&'static str, (Instant, Vec<PackageVersion>)>>,
}

impl EngineCatalog {
    pub fn new(cache: Cache) -> Self {
        Self { github: GitHub::new(cache.clone()), cache, listings: Mutex::default() }
    }

    async fn git(&self, context: GitContext<'_>) -> anyhow::Result<Git> {
        let fetcher = Fetcher { cache: &self.cache, coordinator: None, progress: context.progress };
        Git::find(&fetcher, context.follows_redirects).await
    }

    async fn conda_versions(&self, package: &'static str) -> anyhow::Result<Vec<PackageVersion>> {
        let mut listings = self.listings.lock().await;
        if let Some((listed_at, versions)) = listings.get(package)
            && listed_at.elapsed() < MAX_LISTING_AGE
        {
            return Ok(versions.clone());
        }
        let versions = conda::versions(&self.cache, package).await?.into_iter();
        let versions: Vec<_> =
            versions.map(|(version, platforms)| PackageVersion { version, platforms }).collect();
        listings.insert(package, (Instant::now(), versions.clone()));
        Ok(versions)
    }

    async fn find_in_conda(
        &self,
        package: &'static str,
        version: &str,
    ) -> anyhow::Result<PackageVersion> {
        let versions = match self.conda_versions(package).await {
            Ok(versions) => versions,
            // Without a network, a version that is installed here can still run here.
            Err(_)
                if self.cache.installed_versions(package).iter().any(|known| known == version) =>
            {
                return Ok(PackageVersion {
                    version: version.to_owned(),
                    platforms: vec![conda::platform().to_owned()],
                });
            }
            Err(error) => return Err(error.context(format!("cannot look up {package} {version}"))),
        };
        if let Some(found) =
            versions.iter().rfind(|found| version == LATEST || found.version == version)
        {
            return Ok(found.clone());
        }
        let newest =
            versions.iter().rev().take(MAX_VERSIONS_SUGGESTED).map(|found| &*found.version);
        let newest = Vec::from_iter(newest).join(", ");
        Err(Invalid(format!(
            "conda-forge has no such version of {package}; the newest are {newest}"
        ))
        .into())
    }

    async fn find_in_python(
        &self,
        kind: PrivateKind,
        version: &str,
    ) -> anyhow::Result<PackageVersion> {
        let version = match version {
            LATEST => python::latest(&self.cache, kind.package)
                .await
                .with_context(|| format!("cannot look up {} {version}", kind.package))?,
            _ => version.to_owned(),
        };
        Ok(PackageVersion {
            version,
            platforms: kind.platforms.iter().map(|platform| platform.to_string()).collect(),
        })
    }
}

#[async_trait]
impl Catalog for EngineCatalog {
    fn kinds(&self) -> Vec<EngineKind> {
        super::catalog()
    }

    async fn find(&self, kind: PrivateKind, version: &str) -> anyhow::Result<PackageVersion> {
        match kind.registry {
            Registry::CondaForge => self.find_in_conda(kind.package, version).await,
            Registry::Python => self.find_in_python(kind, version).await,
        }
    }

    async fn versions(&self, kind: PrivateKind) -> anyhow::Result<Vec<PackageVersion>> {
        if kind.registry != Registry::CondaForge {
            bail!(Invalid(format!("the versions of {} cannot be listed", kind.package)));
        }
        self.conda_versions(kind.package).await
    }

    async fn release(&self, info: &ReleaseInfo, tag: &str) -> anyhow::Result<Lookup<Release>> {
        self.github.release(info, tag).await
    }

    async fn resolve(
        &self,
        named: &Source,
        context: GitContext<'_>,
    ) -> anyhow::Result<(Source, Option<PathBuf>)> {
        if named.is_folder() {
            let (source, path) = snapshot::take(&self.git(context).await?, named, context).await?;
            return Ok((source, Some(path)));
        }
        let reference = named.reference.as_deref().unwrap_or("HEAD");
        // A whole hash needs no lookup, so a plan that has one works wherever its build is cached.
        let commit = if is_commit(reference) {
            reference.to_owned()
        } else {
            let history =
                History::open(&self.git(context).await?, &named.repository, context).await?;
            history.resolve(reference).await?
        };
        Ok((Source { commit: Some(commit), ..named.clone() }, None))
    }

    async fn commits(
        &self,
        repository: &str,
        first: &str,
        last: &str,
        progress: &Reporter,
    ) -> anyhow::Result<Vec<Commit>> {
        let context = GitContext { cache: &self.cache, progress, follows_redirects: true };
        let history = History::open(&self.git(context).await?, repository, context).await?;
        history.commits(first, last).await
    }
}
