//! Downloads and runs micromamba, the program that solves and installs conda packages.
//!
//! Linking a solver into Regatta would add a third to its build time and to its size.

use std::{env, fs::File, path::PathBuf, time::Duration};

use anyhow::{Context as _, anyhow};
use bzip2::read::BzDecoder;
use regatta_shared::{base::text, spec::model::ModelFile};
use regatta_sources::{
    blocking, cache,
    download::{CONDA_FORGE, Fetcher},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::channel::RelayedChannel;
use crate::process::{Invocation, Process};

const VERSION: &str = "2.9.0";
/// The SHA-256 of conda-forge's micromamba archive for each platform.
pub(super) const ARCHIVES: [(&str, &str); 4] = [
    ("linux-64", "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"),
    ("linux-aarch64", "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f"),
    ("osx-arm64", "500f5074feb8d02c4296ef9921c3650ed2874171805a9fbb8fbb53896433646b"),
    ("osx-64", "0426ecdc41636d369f57b8fe6acbf4385a69eca45b56d9ee7d3a840a9965d44f"),
];
/// A CUDA build and its libraries are about 2 GB, which takes an hour at 5 Mbit/s.
const TIMEOUT: Duration = Duration::from_secs(2 * 3_600);

pub(super) struct Micromamba<'a> {
    program: PathBuf,
    /// Holds conda-forge's index and the packages that were downloaded.
    root: PathBuf,
    /// Absent if this machine reaches conda-forge itself.
    relay: Option<RelayedChannel<'a>>,
    /// Two micromambas that share a root can spoil each other's downloads.
    _lock: File,
}

/// What micromamba prints when it fails.
#[derive(Deserialize)]
struct Failure {
    log_history: Vec<LogEntry>,
}

#[derive(Deserialize)]
struct LogEntry {
    level: String,
    message: String,
}

impl<'a> Micromamba<'a> {
    /// Installs micromamba if the cache lacks it, and waits until no other process is using it.
    pub(super) async fn open(fetcher: &Fetcher<'a>, platform: &str) -> anyhow::Result<Self> {
        let Fetcher { cache, coordinator, progress } = *fetcher;
        let archive = archive_for(platform)?;
        let install = |prefix: PathBuf| async move {
            let offline_fix = "add a build of your own with `regatta engine add`";
            let (path, _) = fetcher.fetch(&archive, offline_fix).await?;
            blocking(|| tar::Archive::new(BzDecoder::new(File::open(path)?)).unpack(prefix))
                .await?;
            Ok(format!("micromamba {VERSION}"))
        };
        let package = cache.package(&format!("micromamba-{VERSION}"), install).await?;
        let waiting = || progress.phase("waiting for another install on this machine");
        let lock = cache::lock(cache.folder("conda.lock"), waiting).await?;
        let root = cache.folder("conda");
        std::fs::create_dir_all(&root)?;
        let relay = match coordinator {
            Some(coordinator) => RelayedChannel::open_if_needed(coordinator).await?,
            None => None,
        };
        Ok(Self { program: package.prefix.join("bin/micromamba"), root, relay, _lock: lock })
    }

    /// Where micromamba puts the archives that it downloads.
    pub(super) fn downloads(&self) -> PathBuf {
        self.root.join("pkgs")
    }

    /// A command that uses only conda-forge. The command neither reads nor changes the user's conda setup.
    pub(super) fn command(&self, name: &str) -> Invocation {
        let mut invocation = Invocation::new(&self.program);
        for (variable, _) in env::vars_os() {
            let text = variable.to_string_lossy();
            let is_setting = ["CONDA", "MAMBA", "XDG_"].iter().any(|start| text.starts_with(start));
            // The overrides tell the solver of a driver or a C library that it cannot detect.
            if is_setting && !text.starts_with("CONDA_OVERRIDE_") {
                invocation.env.push((variable, None));
            }
        }
        let channel = self.relay.as_ref().map_or(CONDA_FORGE, |relay| &relay.url);
        if self.relay.is_some() {
            invocation = invocation.envs([("no_proxy", "127.0.0.1"), ("NO_PROXY", "127.0.0.1")]);
        }
        // Regatta's own downloads trust these roots, so micromamba's must too.
        invocation
            .envs(env::var_os("SSL_CERT_FILE").map(|roots| ("MAMBA_SSL_VERIFY", roots)))
            .args([name, "--json", "--no-rc", "--override-channels", "--channel", channel])
            .env("HOME", &self.root)
            .env("MAMBA_ROOT_PREFIX", &self.root)
    }

    /// Runs a command to its end, and parses the JSON that it prints.
    pub(super) async fn run<T: DeserializeOwned>(&self, command: Invocation) -> anyhow::Result<T> {
        let process = Process::spawn(command.capture_stdout())?;
        let ended = match &self.relay {
            Some(relay) => tokio::select! {
                ended = process.wait(TIMEOUT) => ended,
                Err(error) = relay.serve() => Err(error.into()),
            },
            None => process.wait(TIMEOUT).await,
        };
        let printed = process.read_stdout()?;
        ended.map_err(|error| first_error(&printed).map_or(error, |cause| anyhow!(cause)))?;
        serde_json::from_str(&printed).context("cannot read micromamba's answer")
    }
}

fn archive_for(platform: &str) -> anyhow::Result<ModelFile> {
    let archive = ARCHIVES.iter().find(|(name, _)| *name == platform);
    let (_, digest) = archive.context("conda-forge has no packages for this platform")?;
    let name = format!("micromamba-{VERSION}-0.tar.bz2");
    let url = format!("{CONDA_FORGE}/{platform}/{name}");
    Ok(ModelFile { name, size_bytes: None, digest: Some(digest.parse()?), url: Some(url) })
}

/// The first error is the cause. Later errors only pass the failure on.
fn first_error(printed: &str) -> Option<String> {
    let entries = serde_json::from_str::<Failure>(printed).ok()?.log_history;
    let error = entries.iter().find(|entry| ["error", "critical"].contains(&&*entry.level))?;
    Some(text::shorten(&text::one_line(&error.message), 500))
}
