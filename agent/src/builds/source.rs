//! Builds an engine from source, for this machine's CPU and GPUs.
//!
//! The cache has one tree for each repository and set of options, in which every commit is compiled.
//! Each commit's programs are then copied out, so that rounds can alternate between commits.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use regatta_shared::{
    base::digest::Digest,
    spec::{
        engine::{
            Variables,
            source::{DOES_NOT_BUILD, Source},
        },
        engine_kind::{CmakeInfo, PrivateKind},
    },
};
use regatta_sources::{blocking, cache, github};

use super::{
    Program, archive,
    cmake::{self, Cmake},
    git::Git,
    tools::{self, Toolchain},
    tree::{self, BUILD_FOLDER},
};
use crate::{executor::Workspace, process::file_name};

/// llama.cpp's tree and a build for the CPU take about half of this.
const NEEDED_DISK_BYTES: u64 = 1 << 30;

struct Builder<'a> {
    workspace: &'a Workspace,
    kind: PrivateKind,
    info: &'a CmakeInfo,
    source: &'a Source,
    options: Variables,
    toolchain: Toolchain,
}

pub(super) async fn program(
    workspace: &Workspace,
    kind: PrivateKind,
    source: &Source,
    asked: &Variables,
) -> anyhow::Result<Program> {
    let info = kind.build.cmake.context("this engine cannot be built from source")?;
    let options = cmake::options(info, asked, &workspace.gpus());
    let backends = cmake::backends(info, &options);
    let toolchain = Toolchain::find(&workspace.fetcher(), &backends, &options).await?;
    let builder = Builder { workspace, kind, info, source, options, toolchain };

    // A snapshot's digest counts too, because nothing proves that it holds the commit that it names.
    let snapshot = source.snapshot.as_ref().and_then(|file| file.digest);
    let key = Digest::of(format!("{} {:?} {snapshot:?}", builder.tree_key(), source.commit));
    let name = format!("built-{}", key.hex());
    let package = workspace.cache.package(&name, |prefix| builder.build_into(prefix)).await?;
    let path = package.prefix.join(kind.program);
    let mut program = Program::new(workspace.executor(), kind.build, path, package.build);
    program.commit = Some(source.commit.clone().unwrap_or_else(|| source.revision()));
    program.search_first(vec![package.prefix])?;
    Ok(program)
}

impl Builder<'_> {
    /// Covers everything that the objects in a tree depend on, apart from the source's files. A
    /// native build suits only its own CPU and GPUs, and machines may share a cache.
    fn tree_key(&self) -> Digest {
        let hardware = self.workspace.hardware();
        let gpus: Vec<_> = hardware.gpus().map(|gpu| &gpu.name).collect();
        let machine = (&hardware.os_version, &hardware.cpu.model, &hardware.cpu.features, gpus);
        let recipe = (&self.source.repository, &self.options, &self.toolchain.description, machine);
        Digest::of(serde_json::json!(recipe).to_string())
    }

    /// Returns the build's description.
    async fn build_into(&self, prefix: PathBuf) -> anyhow::Result<String> {
        let Self { workspace, kind, info, source, .. } = *self;
        let Workspace { cache, progress, .. } = workspace;
        let subject = format!("{}@{}", kind.package, source.revision());
        let cmake = tools::program(&workspace.fetcher(), "cmake").await?;
        let ninja = tools::program(&workspace.fetcher(), "ninja").await?;

        let name = format!("tree-{}", self.tree_key().hex());
        let waiting = || progress.phase("waiting for another build on this machine");
        let _lock = cache::lock(cache.package_folder(&format!(".{name}.lock")), waiting).await?;
        let tree = cache.package_folder(&name);
        cache.check_free_space("the build", NEEDED_DISK_BYTES)?;
        cache.record_use(&tree, &format!("the build tree of {}", source.repository));
        self.check_out(&tree, &subject).await?;

        let mut options = self.options.clone();
        options.insert(info.commit_option.to_owned(), source.revision().replace(' ', "_"));
        let toolchain = &self.toolchain;
        let cmake = Cmake { workspace, toolchain, cmake: &cmake, ninja: &ninja, tree: &tree };
        let compile = async {
            cmake.build(&subject, &options, info.targets).await?;
            let programs = tree.join(BUILD_FOLDER).join("bin");
            ensure!(programs.join(kind.program).exists(), "it makes no bin/{}", kind.program);
            anyhow::Ok(programs)
        };
        let programs = compile.await.with_context(|| {
            format!("{DOES_NOT_BUILD} {subject} (`regatta logs` has the compiler's output)")
        })?;
        blocking(move || tree::update(&prefix, &programs)).await?;

        // A folder's path often holds a user's name, and results get published.
        let origin = if source.is_folder() {
            format!("the folder {}", file_name(Path::new(&source.repository)))
        } else {
            source.repository.clone()
        };
        let flags = cmake::flags(&self.options).join(" ");
        Ok(format!("{subject} from {origin} with {flags}, by {}", toolchain.description))
    }

    async fn check_out(&self, tree: &Path, subject: &str) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir_in(self.workspace.folder())?;
        let archive = match &self.source.snapshot {
            Some(snapshot) => self.workspace.fetcher().fetch(snapshot, "").await?.0,
            None => {
                self.workspace.progress.phase(format!("fetching {subject}"));
                let archive = scratch.path().join("source.tar.gz");
                self.fetch_commit(&archive).await.with_context(|| {
                    format!(
                        "cannot fetch {subject} from {} (an agent with no route there needs a \
                         folder as the `source`)",
                        self.source.repository
                    )
                })?;
                archive
            }
        };
        self.workspace.progress.phase(format!("unpacking {subject}"));
        let tree = tree.to_owned();
        blocking(move || {
            let files = scratch.path().join("files");
            archive::unpack(&archive, &files)?;
            tree::update(&tree, &files)
        })
        .await
    }

    /// The cache keeps the last commit that was fetched, so a nearby one is a small download.
    async fn fetch_commit(&self, archive: &Path) -> anyhow::Result<()> {
        let Source { repository, commit, .. } = self.source;
        let commit = commit.as_deref().context("the source has no commit")?;
        let git = &Git::find(&self.workspace.fetcher(), true).await?;
        let create = |folder: PathBuf| async move {
            fs::create_dir_all(&folder)?;
            git.in_folder(&folder).run(&["init", "--quiet", "--bare"]).await?;
            Ok(format!("commits of {repository}"))
        };
        let name = format!("commits-{}", Digest::of(repository).hex());
        let folder = self.workspace.cache.package(&name, create).await?.prefix;
        let _lock = cache::lock(folder.join("regatta.lock"), || ()).await?;
        // A fetch that was killed leaves this file, which would fail every later one.
        let _ = fs::remove_file(folder.join("shallow.lock"));
        let git = git.in_folder(&folder);
        let url = github::locate(repository)?;
        let refspec = format!("+{commit}:refs/heads/last");
        git.run(&["fetch", "--quiet", "--no-tags", "--depth=1", "--", &url, &refspec]).await?;
        git.archive(commit, archive).await
    }
}
