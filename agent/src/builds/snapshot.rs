//! Packs the source in a user's folder into one file, which reaches every agent as an artifact.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use flate2::{Compression, write::GzEncoder};
use regatta_shared::{
    base::{
        digest::Digest,
        text::{self, Invalid},
    },
    spec::{
        engine::source::{Source, short_commit},
        model::ModelFile,
    },
};
use regatta_sources::{Cache, blocking, catalog::GitContext};
use tempfile::TempPath;
use walkdir::{DirEntry, WalkDir};

use super::{git::Git, history::History};

/// Six times the size of llama.cpp's tree. A larger folder has models in it, or is the wrong one.
const MAX_BYTES: u64 = 1 << 30;
const NAME: &str = "source.tar.gz";

/// Returns the source with its commit and its snapshot, and the snapshot's path. With no ref, the
/// snapshot has the files as they are, committed or not.
pub(crate) async fn take(
    git: &Git,
    named: &Source,
    context: GitContext<'_>,
) -> anyhow::Result<(Source, PathBuf)> {
    let folder = PathBuf::from(&named.repository);
    let git = git.in_folder(&folder);
    let mut source = named.clone();
    context.progress.phase(format!("packing {}", named.repository));
    // Git would also find a repository further up, whose commits are another project's.
    if folder.join(".git").exists() || folder.join("objects/pack").is_dir() {
        let history = History::open(&git, &named.repository, context).await?;
        source.commit = Some(history.resolve(named.reference.as_deref().unwrap_or("HEAD")).await?);
        source.modified = named.reference.is_none()
            && folder.join(".git").exists()
            && !git.run(&["status", "--porcelain", "--untracked-files=normal"]).await?.is_empty();
    } else if named.reference.is_some() {
        bail!(Invalid(format!("{} is not a git repository, so it has no refs", named.repository)));
    } else if !folder.join("CMakeLists.txt").exists() {
        bail!(Invalid(format!("{} has no CMakeLists.txt, so it is no source", named.repository)));
    }

    let cache = context.cache;
    let (path, digest) = match &source.commit {
        Some(commit) if !source.modified => pack_commit(&git, commit, cache).await?,
        Some(_) => {
            let listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
            let names = git.run(&listing).await?.split('\0').map(PathBuf::from).collect();
            pack_files(folder, Some(names), cache.clone()).await?
        }
        None => pack_files(folder, None, cache.clone()).await?,
    };
    let size_bytes = Some(path.metadata()?.len());
    source.snapshot =
        Some(ModelFile { name: NAME.to_owned(), size_bytes, digest: Some(digest), url: None });
    cache.record_use(&path, &format!("{NAME} of {}", source.revision()));
    Ok((source, path))
}

async fn pack_commit(git: &Git, commit: &str, cache: &Cache) -> anyhow::Result<(PathBuf, Digest)> {
    let key = Digest::of(format!("snapshot {commit}"));
    let cache = cache.clone();
    if let Some(digest) = cache.read_note(key)
        && let Some(path) = cache.find(digest)
    {
        return Ok((path, digest));
    }
    let archive = cache.temporary_file()?.into_temp_path();
    let packed = git.archive(commit, &archive).await;
    packed.with_context(|| format!("cannot pack {}", short_commit(commit)))?;
    blocking(move || {
        let (path, digest) = store(archive, &cache)?;
        cache.write_note(key, &digest)?;
        Ok((path, digest))
    })
    .await
}

/// With no `names`, packs every file that is not part of a build.
async fn pack_files(
    folder: PathBuf,
    names: Option<Vec<PathBuf>>,
    cache: Cache,
) -> anyhow::Result<(PathBuf, Digest)> {
    blocking(move || {
        let archive = cache.temporary_file()?;
        let mut names = names.map_or_else(|| list_files(&folder), Ok)?;
        names.sort();
        write_archive(&folder, &names, archive.as_file())?;
        store(archive.into_temp_path(), &cache)
    })
    .await
}

fn list_files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_build =
        |entry: &DirEntry| entry.depth() > 0 && entry.path().join("CMakeCache.txt").exists();
    let entries = WalkDir::new(folder).into_iter().filter_entry(|entry| !is_build(entry));
    entries.map(|entry| Ok(entry?.path().strip_prefix(folder)?.to_owned())).collect()
}

/// The same files give the same bytes, so that a folder that has not changed is not built again.
fn write_archive(folder: &Path, names: &[PathBuf], file: &File) -> anyhow::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    let mut total_bytes = 0;
    for name in names {
        let path = folder.join(name);
        // Git also lists the files that the user has deleted.
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if !metadata.is_file() && !metadata.is_symlink() {
            continue;
        }
        total_bytes += metadata.len();
        ensure!(
            total_bytes <= MAX_BYTES,
            Invalid(format!(
                "{} holds over {} once {} is counted; move large files out of it, or name a `ref`",
                folder.display(),
                text::bytes(MAX_BYTES),
                name.display()
            ))
        );
        let added = archive.append_path_with_name(&path, name);
        added.with_context(|| format!("cannot read {}", path.display()))?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

fn store(archive: TempPath, cache: &Cache) -> anyhow::Result<(PathBuf, Digest)> {
    let digest = Digest::of_reader(File::open(&archive)?)?;
    Ok((cache.insert(&archive, digest)?, digest))
}
