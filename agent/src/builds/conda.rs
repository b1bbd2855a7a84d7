//! Installs pinned packages from conda-forge, each in a prefix of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    env::consts::{ARCH, OS},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use regatta_shared::{base::digest::Digest, spec::engine::check_version};
use regatta_sources::{Cache, cache::Package, download::Fetcher, progress::Reporter};
use serde::{Deserialize, de::IgnoredAny};
use walkdir::WalkDir;

use super::micromamba::{ARCHIVES, Micromamba};

/// A package takes about this many times its download's size once it is unpacked.
const UNPACKED_FACTOR: u64 = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// What `micromamba create --dry-run` would do.
#[derive(Deserialize)]
struct Solution {
    actions: Actions,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
struct Actions {
    /// The packages that are not downloaded yet.
    #[serde(default)]
    fetch: Vec<Record>,
    link: Vec<Record>,
}

#[derive(Deserialize)]
struct Search {
    result: Matches,
}

#[derive(Deserialize)]
struct Matches {
    pkgs: Vec<Record>,
}

/// One build of a package in conda-forge's index.
#[derive(Deserialize)]
struct Record {
    name: String,
    version: String,
    build: String,
    #[serde(rename = "fn")]
    file: String,
    size: u64,
}

/// This machine's platform, such as `linux-64`.
pub fn platform() -> &'static str {
    match (OS, ARCH) {
        ("linux", "x86_64") => "linux-64",
        ("linux", "aarch64") => "linux-aarch64",
        ("macos", "aarch64") => "osx-arm64",
        ("macos", "x86_64") => "osx-64",
        _ => "unknown",
    }
}

/// The versions of a package on offer, oldest first, each with the platforms that have it.
pub async fn versions(cache: &Cache, name: &str) -> anyhow::Result<Vec<(String, Vec<String>)>> {
    let fetcher = Fetcher { cache, coordinator: None, progress: &Reporter::default() };
    let micromamba = Micromamba::open(&fetcher, platform()).await?;
    let mut platforms_by_version = BTreeMap::<String, BTreeSet<String>>::new();
    for (platform, _) in ARCHIVES {
        let command = micromamba.command("search").args(["--platform", platform, name]);
        let search: Search = micromamba.run(command).await.context("cannot reach conda-forge")?;
        for record in search.result.pkgs {
            platforms_by_version.entry(record.version).or_default().insert(platform.to_owned());
        }
    }
    let mut versions: Vec<_> = platforms_by_version
        .into_iter()
        .map(|(version, platforms)| (version, Vec::from_iter(platforms)))
        .collect();
    versions.sort_by_cached_key(|(version, _)| numbers(version));
    Ok(versions)
}

/// Installs a version of a package, unless the cache has it. `builds` holds patterns of build
/// names, and the first pattern that can be solved on this machine is used.
pub async fn install(
    cache: &Cache,
    name: &str,
    version: &str,
    builds: &[&str],
) -> anyhow::Result<Package> {
    install_with(cache, name, version, builds, &Reporter::default()).await
}

pub(crate) async fn install_with(
    cache: &Cache,
    name: &str,
    version: &str,
    builds: &[&str],
    progress: &Reporter,
) -> anyhow::Result<Package> {
    install_from(&Fetcher { cache, coordinator: None, progress }, name, version, builds).await
}

/// Like [`install`], but goes through the fetcher's coordinator if this machine has no route.
pub(super) async fn install_from(
    fetcher: &Fetcher<'_>,
    name: &str,
    version: &str,
    builds: &[&str],
) -> anyhow::Result<Package> {
    check_version(version)?;
    let alternatives: Vec<_> =
        builds.iter().map(|build| vec![spec(name, version, build)]).collect();
    let install = |prefix: PathBuf| async move {
        let records = create(fetcher, &prefix, &format!("{name} {version}"), &alternatives).await?;
        let main = records.iter().find(|record| record.name == name);
        Ok(format!("{name} {version} {}", main.context("the solver left it out")?.build))
    };
    let flavour = builds.first().map_or("", |build| build.trim_end_matches('*'));
    fetcher
        .cache
        .package(format!("{name}-{version}-{flavour}").trim_end_matches('-'), install)
        .await
}

/// Installs packages together, in the newest versions that suit this machine, unless the cache has
/// them in any version.
pub(super) async fn install_newest(
    fetcher: &Fetcher<'_>,
    names: &[&str],
) -> anyhow::Result<Package> {
    let subject = names.join(", ");
    let specs = names.iter().map(|name| name.to_string()).collect();
    let install = |prefix: PathBuf| async move {
        create(fetcher, &prefix, &subject, &[specs]).await?;
        Ok(format!("tools: {subject}"))
    };
    // conda can write only a short path into a package's programs.
    let key = Digest::of(names.join(" ")).hex();
    fetcher.cache.package(&format!("tools-{}", &key[..12]), install).await
}

/// Fills `prefix` with the first list of specs that can be solved, and returns its packages.
async fn create(
    fetcher: &Fetcher<'_>,
    prefix: &Path,
    subject: &str,
    alternatives: &[Vec<String>],
) -> anyhow::Result<Vec<Record>> {
    let Fetcher { cache, progress, .. } = *fetcher;
    let micromamba = Micromamba::open(fetcher, platform()).await?;
    progress.phase(format!("looking up {subject}"));
    let Actions { fetch, link } = solve(&micromamba, prefix, alternatives).await?;
    let download_bytes: u64 = fetch.iter().map(|record| record.size).sum();
    cache.check_free_space("it", (1 + UNPACKED_FACTOR) * download_bytes)?;

    progress.transferring(format!("installing {subject}"), Some(download_bytes));
    // Link scripts stay off, so that installing runs no code from a package.
    let flags = ["--yes", "--skip-run-link-scripts", "--no-pyc", "--prefix"];
    let pinned = link.iter().map(|record| spec(&record.name, &record.version, &record.build));
    let command = micromamba.command("create").args(flags).arg(prefix).args(pinned);
    let mut create = std::pin::pin!(micromamba.run::<IgnoredAny>(command));
    loop {
        match tokio::time::timeout(PROGRESS_INTERVAL, &mut create).await {
            Ok(created) => return created.map(|_| link),
            Err(_) => progress.done(downloaded_bytes(&micromamba.downloads(), &fetch)),
        }
    }
}

async fn solve(
    micromamba: &Micromamba<'_>,
    prefix: &Path,
    alternatives: &[Vec<String>],
) -> anyhow::Result<Actions> {
    let mut failure = anyhow!("no build was asked for");
    for specs in alternatives {
        let command = micromamba.command("create").args(["--dry-run", "--prefix"]).arg(prefix);
        match micromamba.run::<Solution>(command.args(specs)).await {
            Ok(solution) => return Ok(solution.actions),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn spec(name: &str, version: &str, build: &str) -> String {
    format!("{name} =={version} {build}")
}

/// How much of these packages has arrived. micromamba reports no progress of its own in JSON.
fn downloaded_bytes(downloads: &Path, records: &[Record]) -> u64 {
    let is_unpacked_package = |path: &Path| path.join("info").exists();
    WalkDir::new(downloads)
        .into_iter()
        .filter_entry(|entry| !is_unpacked_package(entry.path()))
        .flatten()
        .filter(|entry| records.iter().any(|record| entry.file_name() == record.file.as_str()))
        .filter_map(|entry| Some(entry.metadata().ok()?.len()))
        .sum()
}

/// Orders versions by their numbers, so that 0.24.0 comes after 0.9.6.
fn numbers(version: &str) -> Vec<u64> {
    version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
}
