//! Makes a source tree equal to another, and leaves alone each file that is equal already.
//!
//! A build tool recompiles what has a new modification time. So a nearby commit builds in seconds,
//! and a changed file is never missed, whatever time its archive gave it.

use std::{
    fs, io,
    os::unix::fs::{PermissionsExt as _, symlink},
    path::Path,
};

use walkdir::{DirEntry, WalkDir};

/// The folder within a tree that holds the build. It is no part of the source.
pub(super) const BUILD_FOLDER: &str = "build";

pub(super) fn update(tree: &Path, wanted: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(tree)?;
    let present: Vec<_> = entries(tree).collect::<Result<_, _>>()?;
    for entry in present {
        let path = entry.path();
        // The entry is gone already if its folder was removed.
        let Ok(metadata) = path.symlink_metadata() else { continue };
        match is_same(path, &wanted.join(path.strip_prefix(tree)?)) {
            Ok(true) => {}
            _ if metadata.is_dir() => fs::remove_dir_all(path)?,
            _ => fs::remove_file(path)?,
        }
    }
    for entry in entries(wanted) {
        let entry = entry?;
        let path = tree.join(entry.path().strip_prefix(wanted)?);
        if path.symlink_metadata().is_err() {
            create(&path, &entry)?;
        }
    }
    Ok(())
}

/// Each folder comes before its contents, and no link is followed.
fn entries(root: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let is_build = |entry: &DirEntry| entry.depth() == 1 && entry.file_name() == BUILD_FOLDER;
    WalkDir::new(root).min_depth(1).into_iter().filter_entry(move |entry| !is_build(entry))
}

fn is_same(present: &Path, wanted: &Path) -> io::Result<bool> {
    let ours = present.symlink_metadata()?;
    let theirs = wanted.symlink_metadata()?;
    let is_executable = |metadata: &fs::Metadata| metadata.permissions().mode() & 0o100 != 0;
    Ok(match ours.file_type() {
        kind if kind != theirs.file_type() => false,
        kind if kind.is_dir() => true,
        kind if kind.is_symlink() => present.read_link()? == wanted.read_link()?,
        _ => {
            is_executable(&ours) == is_executable(&theirs)
                && fs::read(present)? == fs::read(wanted)?
        }
    })
}

/// `fs::copy` will not do, because on a Mac it keeps the modification time.
fn create(path: &Path, model: &DirEntry) -> io::Result<()> {
    match model.file_type() {
        kind if kind.is_dir() => fs::create_dir(path),
        kind if kind.is_symlink() => symlink(model.path().read_link()?, path),
        _ => {
            io::copy(&mut fs::File::open(model.path())?, &mut fs::File::create(path)?)?;
            fs::set_permissions(path, model.metadata()?.permissions())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn write_old_files(root: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
    }

    #[test]
    fn only_what_differs_gets_a_new_time_and_the_build_stays() {
        let root = tempfile::tempdir().unwrap();
        let [tree, wanted, outside] =
            ["tree", "wanted", "outside"].map(|name| root.path().join(name));
        write_old_files(
            &tree,
            &[("a/same", "1"), ("a/edited", "1"), ("b/gone", ""), ("build/o", "")],
        );
        write_old_files(&wanted, &[("a/same", "1"), ("a/edited", "2"), ("link/new", "3")]);
        fs::create_dir(&outside).unwrap();
        symlink(&outside, tree.join("link")).unwrap();

        update(&tree, &wanted).unwrap();

        let is_old = |name| {
            tree.join(name).metadata().unwrap().modified().unwrap() == SystemTime::UNIX_EPOCH
        };
        assert_eq!(
            ["a/same", "a/edited", "link/new", "build/o"].map(is_old),
            [true, false, false, true]
        );
        assert_eq!(fs::read_to_string(tree.join("a/edited")).unwrap(), "2");
        assert!(!tree.join("b").exists() && !outside.join("new").exists());
    }
}
