//! Gets a build that comes as .tar.gz, .tar.zst or .zip files.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek as _},
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use flate2::read::GzDecoder;
use regatta_shared::{
    base::{digest::Digest, text, url::without_query},
    spec::{engine_kind::PrivateKind, model::ModelFile},
};
use regatta_sources::{blocking, download::Patience};
use ruzstd::decoding::StreamingDecoder;
use walkdir::{DirEntry, WalkDir};

use super::Program;
use crate::{executor::Workspace, process::file_name};

/// A release with its GPU libraries is a few gigabytes.
const MAX_UNPACKED_BYTES: u64 = 16 << 30;
/// A release takes about this many times its archive's size once it is unpacked.
const UNPACKED_FACTOR: u64 = 3;

pub(super) async fn program(
    workspace: &Workspace,
    kind: PrivateKind,
    url: &str,
    digest: Digest,
) -> anyhow::Result<Program> {
    let name = "the archive".to_owned();
    let file = ModelFile { name, size_bytes: None, digest: Some(digest), url: Some(url.into()) };
    let description = format!("{}, {digest}", without_query(url));
    let folder = install(workspace, &[file], &description, Patience::Long).await?;
    program_in(workspace, kind, &folder, description)
}

/// Unpacks archives into one folder of the cache, unless it has them, and returns the folder.
pub(super) async fn install(
    workspace: &Workspace,
    archives: &[ModelFile],
    description: &str,
    patience: Patience,
) -> anyhow::Result<PathBuf> {
    let cache = &workspace.cache;
    let unpack_all = |folder: PathBuf| async move {
        for file in archives {
            let offline_fix = "unpack it here and use `regatta engine add`";
            let archive = workspace.fetcher().fetch_code(file, patience, offline_fix).await?;
            cache.check_free_space("unpacking", UNPACKED_FACTOR * archive.metadata()?.len())?;
            workspace.progress.phase(format!("unpacking {}", file.name));
            let folder = folder.clone();
            let unpacked = blocking(move || unpack(&archive, &folder)).await;
            unpacked.with_context(|| format!("cannot unpack {}", file.name))?;
        }
        Ok(description.to_owned())
    };
    let digests: Vec<_> = archives.iter().map(|file| file.cache_key().hex()).collect();
    let name = format!("unpacked-{}", Digest::of(digests.concat()).hex());
    Ok(cache.package(&name, unpack_all).await?.prefix)
}

/// Finds the engine's program among what [`install`] has unpacked.
pub(super) fn program_in(
    workspace: &Workspace,
    kind: PrivateKind,
    folder: &Path,
    description: String,
) -> anyhow::Result<Program> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let files: Vec<_> = entries.filter(|entry| entry.file_type().is_file()).collect();
    let found = files.iter().find(|file| file.file_name() == kind.program);
    let path = found.with_context(|| format!("the archive has no {} in it", kind.program))?.path();
    // Some archives keep no permissions.
    for file in files.iter().filter(|file| file.path().parent() == path.parent()) {
        fs::set_permissions(file.path(), fs::Permissions::from_mode(0o755))?;
    }
    // Some builds do not look beside themselves for libraries, and an archive that holds only
    // libraries unpacks to a folder of its own.
    let is_library = |file: &&DirEntry| file.depth() <= 2 && file_name(file.path()).contains(".so");
    let needed = [path].into_iter().chain(files.iter().filter(is_library).map(DirEntry::path));
    let mut folders: Vec<_> = needed.filter_map(Path::parent).map(Path::to_owned).collect();
    folders.dedup();
    let mut program = Program::new(workspace.executor(), kind.build, path.to_owned(), description);
    program.search_first(folders)?;
    Ok(program)
}

/// Nothing is written outside `folder`, whatever the entries' names and links say.
pub(super) fn unpack(archive: &Path, folder: &Path) -> anyhow::Result<()> {
    let mut file = BufReader::new(File::open(archive)?);
    let mut magic = [0; 2];
    file.read_exact(&mut magic)?;
    file.rewind()?;
    fs::create_dir_all(folder)?;
    match &magic {
        b"\x1f\x8b" => unpack_tar(GzDecoder::new(file), folder),
        b"\x28\xb5" => unpack_tar(StreamingDecoder::new(file)?, folder),
        b"PK" => unpack_zip(file, folder),
        _ => bail!("it is not a .tar.gz, .tar.zst or .zip file"),
    }
}

fn unpack_tar(reader: impl Read, folder: &Path) -> anyhow::Result<()> {
    let mut total_bytes = 0;
    for entry in tar::Archive::new(reader).entries()? {
        let mut entry = entry?;
        add_size(&mut total_bytes, entry.size())?;
        ensure!(entry.unpack_in(folder)?, "{} lies outside its folder", entry.path()?.display());
    }
    Ok(())
}

fn unpack_zip(file: BufReader<File>, folder: &Path) -> anyhow::Result<()> {
    let mut zip = zip::ZipArchive::new(file)?;
    let mut total_bytes = 0;
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index)?;
        let size = entry.size();
        add_size(&mut total_bytes, size)?;
        ensure!(
            io::copy(&mut (&mut entry).take(size + 1), &mut io::sink())? == size,
            "an entry is not the size that the archive states"
        );
    }
    Ok(zip.extract(folder)?)
}

fn add_size(total_bytes: &mut u64, size: u64) -> anyhow::Result<()> {
    *total_bytes = total_bytes.saturating_add(size);
    let limit = text::bytes(MAX_UNPACKED_BYTES);
    ensure!(*total_bytes <= MAX_UNPACKED_BYTES, "it unpacks to more than {limit}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use super::*;

    /// Each entry is a file, or a link if it has a target.
    fn archives(entries: &[(&str, Option<&str>)]) -> [Vec<u8>; 2] {
        let mut tar =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default();
        for (name, target) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(0);
            header.set_mode(0o644);
            if let Some(target) = target {
                header.set_entry_type(tar::EntryType::Symlink);
                header.set_link_name(target).unwrap();
                zip.add_symlink(name, target, options).unwrap();
            } else {
                zip.start_file(name, options).unwrap();
                zip.write_all(b"x").unwrap();
            }
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        [tar.into_inner().unwrap().finish().unwrap(), zip.finish().unwrap().into_inner()]
    }

    #[test]
    fn an_archive_cannot_unpack_outside_its_folder() {
        for (entries, is_valid) in [
            (&[("bin/a.so.1", None), ("bin/a.so", Some("a.so.1"))][..], true),
            (&[("../escaped", None)], false),
            (&[("up", Some("..")), ("up/escaped", None)], false),
        ] {
            for bytes in archives(entries) {
                let root = tempfile::tempdir().unwrap();
                fs::write(root.path().join("archive"), bytes).unwrap();
                let unpacked = unpack(&root.path().join("archive"), &root.path().join("inside"));
                assert!(!root.path().join("escaped").exists(), "{entries:?}");
                assert_eq!(
                    unpacked.is_ok() && root.path().join("inside/bin/a.so").is_file(),
                    is_valid,
                    "{entries:?}"
                );
            }
        }
    }
}
