//! Notices a build that changes during a run, because its figures would then mix two builds.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use regatta_shared::{
    base::digest::{Digest, Hasher},
    spec::engine_kind::BuildInfo,
};
use regatta_sources::{Cache, blocking};
use walkdir::WalkDir;

use crate::process::{Invocation, file_name, stdout_of};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// A Python package keeps its libraries up to this many folders below `lib`.
const MAX_SEARCH_DEPTH: usize = 5;
const MAX_SEARCH_ENTRIES: usize = 200_000;
/// An agent's runs overlap only while one of them waits for a preparation, so 32 is plenty.
const MAX_RUNS_REMEMBERED: usize = 32;
const LDD_TIMEOUT: Duration = Duration::from_secs(60);

/// The digest of a build when a round began.
pub(super) struct Fingerprint {
    /// A program's path, or an image's name.
    name: PathBuf,
    digest: Digest,
    /// Absent for a copy, which cannot change while it runs.
    files: Option<BuildFiles>,
}

/// What is needed to list a build's files again.
#[derive(Clone)]
struct BuildFiles {
    program: PathBuf,
    /// The libraries that the loader links the program to, apart from the system's.
    linked: Vec<PathBuf>,
    info: BuildInfo,
}

impl Fingerprint {
    pub(super) async fn of_files(
        cache: &Cache,
        info: BuildInfo,
        program: &Path,
        variables: &[(OsString, OsString)],
    ) -> anyhow::Result<Self> {
        let ldd = Invocation::new("ldd").arg(program).envs(variables.to_vec());
        // Macs have no ldd, and ldd fails on a script. The nearby libraries are found without it.
        let listing = stdout_of(ldd, LDD_TIMEOUT).await.unwrap_or_default();
        let linked = listing
            .lines()
            .filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (")?.0)))
            .filter(|path| !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)))
            .collect();
        let files = BuildFiles { program: program.to_owned(), linked, info };
        let digest = files.clone().hash(cache.clone()).await?;
        Ok(Self { name: program.to_owned(), digest, files: Some(files) })
    }

    /// For a build that runs from a copy, such as an image or a folder on a phone.
    pub(super) fn of_copy(name: &str, id: &str) -> Self {
        Self { name: name.into(), digest: Digest::of(id), files: None }
    }

    pub(super) fn digest(&self) -> Digest {
        self.digest
    }

    /// Fails if the build has changed since this round began, or since the run's first round.
    pub(super) async fn check(&self, cache: &Cache, run: &str) -> anyhow::Result<()> {
        let now = match &self.files {
            Some(files) => files.clone().hash(cache.clone()).await.ok(),
            None => Some(self.digest),
        };
        let key = Digest::of(format!("build {}", self.name.display()));
        let mut runs: Vec<(String, Digest)> = cache.read_note(key).unwrap_or_default();
        let first = runs.iter().find(|(other, _)| other == run).map(|(_, digest)| *digest);
        ensure!(
            now == Some(self.digest) && first.is_none_or(|first| first == self.digest),
            "{} or one of its libraries was rebuilt or replaced during the run, so the figures \
             would mix two builds; run it again, and leave the build alone meanwhile",
            self.name.display(),
        );
        if first.is_none() {
            runs.insert(0, (run.to_owned(), self.digest));
            runs.truncate(MAX_RUNS_REMEMBERED);
            cache.write_note(key, &runs)?;
        }
        Ok(())
    }
}

impl BuildFiles {
    /// The digest depends on the files' contents, and not on their paths.
    async fn hash(self, cache: Cache) -> anyhow::Result<Digest> {
        blocking(move || {
            let mut digests = BTreeSet::new();
            for file in self.nearby().iter().chain(&self.linked).chain([&self.program]) {
                let digest = cache.hash(file);
                digests.insert(digest.with_context(|| format!("cannot hash {}", file.display()))?);
            }
            let mut hasher = Hasher::default();
            for digest in digests {
                hasher.update(digest.hex());
            }
            Ok(hasher.finish())
        })
        .await
    }

    /// The tools and libraries beside the program, and the engine's libraries under `../lib`.
    fn nearby(&self) -> Vec<PathBuf> {
        let list = |folder: PathBuf, depth| {
            let entries = WalkDir::new(folder).max_depth(depth).into_iter().flatten();
            entries.take(MAX_SEARCH_ENTRIES).map(walkdir::DirEntry::into_path)
        };
        let is_library = |path: &Path| {
            [".so", ".dylib", ".metallib"].iter().any(|ending| file_name(path).contains(ending))
        };
        let is_tool = |path: &Path| self.info.tools.iter().any(|tool| path.ends_with(tool));
        let is_engines = |path: &Path| {
            self.info.library_prefixes.iter().any(|prefix| file_name(path).starts_with(prefix))
        };
        let folder = self.program.parent().unwrap_or(&self.program);
        let beside = list(folder.to_owned(), 1).filter(|path| is_library(path) || is_tool(path));
        let under_lib = list(folder.join("../lib"), MAX_SEARCH_DEPTH)
            .filter(|path| is_library(path) && is_engines(path));
        beside.chain(under_lib).filter(|path| path.is_file()).collect()
    }
}
