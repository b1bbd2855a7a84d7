//! Gets an engine's Android build onto a phone.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, bail};
use regatta_shared::{
    base::digest::{Digest, Hasher},
    spec::{
        engine::{Engine, Launch},
        engine_kind::{BuildInfo, PrivateKind},
    },
};
use regatta_sources::{Cache, blocking, download::Patience};

use super::{OwnBuilds, Program, archive, fingerprint::Fingerprint};
use crate::{
    executor::{LocalFile, PhoneExecutor, Workspace},
    process::file_name,
};

/// The second is for the libraries of Qualcomm's NPU.
const LIBRARY_VARIABLES: [&str; 2] = ["LD_LIBRARY_PATH", "ADSP_LIBRARY_PATH"];

pub(super) async fn program(
    workspace: &Workspace,
    executor: &Arc<PhoneExecutor>,
    own_builds: &OwnBuilds,
    kind: PrivateKind,
    engine: &Engine,
) -> anyhow::Result<Program> {
    let (path, description) = match &engine.launch {
        Launch::Registered { name } => {
            (own_builds.named(name, &engine.kind, true)?.path, name.clone())
        }
        Launch::Release(release) => {
            let platform = executor.phone().platform();
            let builds = release.builds_for(&platform, &[]);
            let build =
                builds.first().with_context(|| format!("the release has no {platform} build"))?;
            let description = format!("{} {} {}", kind.package, release.tag, build.identity());
            let folder =
                archive::install(workspace, &build.archives, &description, Patience::Long).await?;
            let unpacked = archive::program_in(workspace, kind, &folder, description)?;
            (unpacked.path, unpacked.build)
        }
        Launch::Archive { url, digest } if kind.has_releases => {
            let unpacked = archive::program(workspace, kind, url, *digest).await?;
            (unpacked.path, unpacked.build)
        }
        _ => bail!("{} cannot be started on a phone in that way", engine.kind),
    };

    workspace.progress.phase("hashing the build");
    let cache = workspace.cache.clone();
    let main = path.clone();
    let files = blocking(move || files_of(&cache, &main, kind.build)).await;
    let files = files.with_context(|| format!("cannot use {}", path.display()))?;
    let digest = digest_of(&files);
    let folder = executor.install(digest, &files).await?;

    // The description of an archive has its digest already.
    let is_own = matches!(engine.launch, Launch::Registered { .. });
    let build = if is_own { format!("{description}, {digest}") } else { description };
    let mut program =
        Program::new(executor.clone(), kind.build, folder.join(file_name(&path)), build);
    program.variables = LIBRARY_VARIABLES.map(|name| (name.into(), folder.clone().into())).into();
    program.fingerprint = Some(Fingerprint::of_copy(&path.to_string_lossy(), &digest.hex()));
    Ok(program)
}

/// The main program, the tools beside it, and the libraries beside it or in `../lib`. The call blocks.
fn files_of(cache: &Cache, main: &Path, info: BuildInfo) -> io::Result<Vec<LocalFile>> {
    let folder = main.parent().unwrap_or(main);
    let mut folders = vec![folder.to_owned()];
    if folder.ends_with("bin") {
        folders.insert(0, folder.with_file_name("lib"));
    }
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let is_needed = |path: &PathBuf| {
        let name = file_name(path);
        let is_library = name.ends_with(".so") || name.contains(".so.");
        path.is_file() && (is_library || info.tools.contains(&name.as_str()))
    };
    let paths = entries.map(|entry| entry.path()).filter(is_needed).chain([main.to_owned()]);
    let by_name: BTreeMap<_, _> = paths.map(|path| (file_name(&path), path)).collect();
    let hashed =
        |(name, path): (String, PathBuf)| Ok(LocalFile { digest: cache.hash(&path)?, name, path });
    by_name.into_iter().map(hashed).collect()
}

fn digest_of(files: &[LocalFile]) -> Digest {
    let mut hasher = Hasher::default();
    for LocalFile { name, digest, .. } in files {
        hasher.update(format!("{digest} {name}\n"));
    }
    hasher.finish()
}
