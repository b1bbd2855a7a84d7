//! The folder that holds this machine's engines and models. Several processes may share it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write as _},
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use regatta_shared::base::{digest::Digest, text};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::{NamedTempFile, TempDir};

use crate::http::Refused;

pub(crate) const BLOBS: &str = "blobs";
/// Holds small JSON files, named by key. A note says which file has a digest, or what a URL or a
/// conversion produced.
const NOTES: &str = "notes";
pub(crate) const PARTIAL: &str = "partial";
const WORK: &str = "work";
pub(crate) const PACKAGES: &str = "packages";
/// An install writes this file last, with the build's name. A package without the file is broken.
const BUILD_FILE: &str = "regatta-build";
const MAX_KEYS: usize = 5_000;
/// Ollama sets the times of a model that it imports, which looks like a change to another process
/// that is hashing the same file.
const MAX_HASH_TRIES: usize = 3;
/// Left free, because a full disk breaks logs, databases and other people's work.
const SPARE_DISK_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

/// The state of a file when it was hashed. The file is hashed again only if this state changes.
#[derive(PartialEq, Serialize, Deserialize)]
struct Verified {
    path: PathBuf,
    size: u64,
    /// The ctime in seconds and nanoseconds. Unlike the mtime, a user cannot set it back.
    changed: (i64, i64),
}

/// An installed package.
pub struct Package {
    pub prefix: PathBuf,
    /// Such as `llama.cpp 9222 cpu_mkl_h261e0c4_0`.
    pub build: String,
}

/// Exclusive use of the machine. One task runs at a time, among all processes that share the cache.
pub struct MachineLock {
    /// Scratch space. The field comes first, so that it is deleted before the lock is released.
    pub folder: TempDir,
    _lock: File,
}

impl Cache {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let open = || {
            for name in [BLOBS, NOTES, PARTIAL] {
                fs::create_dir_all(root.join(name))?;
            }
            root.canonicalize()
        };
        let root = open().with_context(|| {
            format!(
                "cannot create {}; set REGATTA_CACHE to a folder you can write to",
                root.display()
            )
        })?;
        Ok(Self { root })
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Waits until the machine is free, and calls `on_wait` every 100 ms meanwhile.
    pub async fn lock_machine(&self, on_wait: impl Fn()) -> io::Result<MachineLock> {
        self.lock_work("machine.lock", WORK, on_wait).await
    }

    /// Like [`Self::lock_machine`], for an attached phone. Its jobs do not wait for this machine's.
    pub async fn lock_phone(&self, name: &str, on_wait: impl Fn()) -> io::Result<MachineLock> {
        self.lock_work(&format!("phone-{name}.lock"), &format!("{WORK}-{name}"), on_wait).await
    }

    async fn lock_work(
        &self,
        file: &str,
        work: &str,
        on_wait: impl Fn(),
    ) -> io::Result<MachineLock> {
        let lock = lock(self.root.join(file), on_wait).await?;
        // Anything in the work folder was left by a process that was killed.
        let work = self.folder(work);
        let _ = fs::remove_dir_all(&work);
        fs::create_dir_all(&work)?;
        Ok(MachineLock { folder: TempDir::new_in(work)?, _lock: lock })
    }

    pub fn check_free_space(&self, what: &str, needed: u64) -> anyhow::Result<()> {
        let needed = needed.saturating_add(SPARE_DISK_BYTES);
        if let Some(free) = free_disk_bytes(&self.root)
            && free < needed
        {
            anyhow::bail!(Refused(format!(
                "{what} needs {} and the disk of {} has {} free; run `regatta cache prune`, or \
                 set REGATTA_CACHE",
                text::bytes(needed),
                self.root.display(),
                text::bytes(free),
            )));
        }
        Ok(())
    }

    pub fn package_folder(&self, name: &str) -> PathBuf {
        self.folder(PACKAGES).join(name)
    }

    /// Returns the package of this name. If the package is missing, `install` fills its folder and
    /// returns the build's name.
    pub async fn package<F: Future<Output = anyhow::Result<String>>>(
        &self,
        name: &str,
        install: impl FnOnce(PathBuf) -> F,
    ) -> anyhow::Result<Package> {
        let prefix = self.package_folder(name);
        fs::create_dir_all(self.folder(PACKAGES))?;
        let _lock = lock(self.package_folder(&format!(".{name}.lock")), || ()).await?;
        if let Ok(build) = fs::read_to_string(prefix.join(BUILD_FILE)) {
            self.record_use(&prefix, &build);
            return Ok(Package { prefix, build });
        }
        let _ = fs::remove_dir_all(&prefix);
        let build = install(prefix.clone()).await?;
        fs::write(prefix.join(BUILD_FILE), &build)?;
        self.record_use(&prefix, &build);
        Ok(Package { prefix, build })
    }

    /// The versions of a package that are installed.
    pub fn installed_versions(&self, name: &str) -> Vec<String> {
        let prefixes = fs::read_dir(self.folder(PACKAGES)).into_iter().flatten().flatten();
        let builds =
            prefixes.filter_map(|prefix| fs::read_to_string(prefix.path().join(BUILD_FILE)).ok());
        let version = |build: String| {
            Some(build.strip_prefix(name)?.strip_prefix(' ')?.split(' ').next()?.to_owned())
        };
        builds.filter_map(version).collect()
    }

    /// Returns a file's digest. Blocks to hash the file, unless it is unchanged since the last time.
    pub fn hash(&self, path: &Path) -> io::Result<Digest> {
        self.verify(path).map(|(_, digest)| digest)
    }

    fn verify(&self, path: &Path) -> io::Result<(Verified, Digest)> {
        for _ in 0..MAX_HASH_TRIES {
            if let Some(verified) = self.try_verify(path)? {
                return Ok(verified);
            }
        }
        Err(io::Error::other("the file changed while it was read"))
    }

    /// Returns `None` if the file changed while it was hashed.
    fn try_verify(&self, path: &Path) -> io::Result<Option<(Verified, Digest)>> {
        let before = Verified::of(&path.canonicalize()?)?;
        let by_path = Digest::of(before.path.as_os_str().as_encoded_bytes());
        if let Some(known) =
            self.read_note::<(Verified, Digest)>(by_path).filter(|known| known.0 == before)
        {
            return Ok(Some(known));
        }
        let digest = Digest::of_reader(File::open(path)?)?;
        if !before.is_unchanged() {
            return Ok(None);
        }
        self.write_note(by_path, &(&before, digest))?;
        Ok(Some((before, digest)))
    }

    /// Hashes a user's file and records its path, so that the file is never copied. Blocks.
    pub fn register_file(&self, path: &Path) -> io::Result<Digest> {
        let (before, digest) = self.verify(path)?;
        if !self.read_note::<Verified>(digest).is_some_and(|other| other.is_unchanged()) {
            self.write_note(digest, &before)?;
        }
        Ok(digest)
    }

    /// Finds a file with this digest. Blocks if a candidate has to be hashed again.
    pub fn find(&self, digest: Digest) -> Option<PathBuf> {
        let noted = self.read_note::<Verified>(digest);
        if let Some(noted) = noted.as_ref().filter(|noted| noted.is_unchanged()) {
            return Some(noted.path.clone());
        }
        let candidates = noted.map(|noted| noted.path).into_iter().chain([self.blob(digest)]);
        candidates.into_iter().find(|path| self.register_file(path).ok() == Some(digest))
    }

    /// Like [`Self::find`], but looks only at the cache's own files.
    pub(crate) fn find_blob(&self, digest: Digest) -> Option<PathBuf> {
        let blob = self.blob(digest);
        (self.hash(&blob).ok()? == digest).then_some(blob)
    }

    /// Turns a file elsewhere in the cache into the blob for `digest`, which the caller has checked.
    pub fn insert(&self, file: &Path, digest: Digest) -> io::Result<PathBuf> {
        let blob = self.blob(digest);
        fs::rename(file, &blob)?;
        self.write_note(digest, &Verified::of(&blob)?)?;
        Ok(blob)
    }

    /// Returns the cache's own copy of a verified file. Blocks to copy the file if it is the user's.
    pub fn copy_in(&self, file: &Path, digest: Digest) -> anyhow::Result<PathBuf> {
        if file == self.blob(digest) {
            return Ok(file.to_owned());
        }
        self.check_free_space("a copy of the model", file.metadata()?.len())?;
        let copy = self.temporary_file()?.into_temp_path();
        fs::copy(file, &copy)?;
        // Without this, the kernel would write the copy to disk during a measurement.
        File::open(&copy)?.sync_all()?;
        Ok(self.insert(&copy, digest)?)
    }

    /// The path of an unfinished download. The next try resumes from this file.
    pub fn partial(&self, key: Digest) -> PathBuf {
        self.folder(PARTIAL).join(key.hex())
    }

    /// A new file that can be moved into the cache, and is deleted otherwise.
    pub fn temporary_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.folder(PARTIAL))
    }

    /// An unreadable note counts as missing, so the caller does the work again.
    pub fn read_note<T: DeserializeOwned>(&self, key: Digest) -> Option<T> {
        serde_json::from_slice(&fs::read(self.folder(NOTES).join(key.hex())).ok()?).ok()
    }

    pub fn write_note(&self, key: Digest, note: &impl Serialize) -> io::Result<()> {
        let mut file = self.temporary_file()?;
        file.write_all(&serde_json::to_vec(note)?)?;
        file.persist(self.folder(NOTES).join(key.hex()))?;
        Ok(())
    }

    pub(crate) fn remove_note(&self, key: Digest) {
        let _ = fs::remove_file(self.folder(NOTES).join(key.hex()));
    }

    /// The keys of at most 5,000 notes: the digests, URLs and conversions that the cache knows.
    pub fn keys(&self) -> Vec<Digest> {
        let notes = fs::read_dir(self.folder(NOTES)).into_iter().flatten().flatten();
        notes.filter_map(|note| note.file_name().to_str()?.parse().ok()).take(MAX_KEYS).collect()
    }

    fn blob(&self, digest: Digest) -> PathBuf {
        self.folder(BLOBS).join(digest.hex())
    }
}

/// Waits for an exclusive lock on a file, and calls `on_wait` every 100 ms meanwhile.
pub async fn lock(path: PathBuf, on_wait: impl Fn()) -> io::Result<File> {
    let lock = File::create(path)?;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => on_wait(),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Verified {
    fn is_unchanged(&self) -> bool {
        Self::of(&self.path).is_ok_and(|now| now == *self)
    }

    fn of(path: &Path) -> io::Result<Self> {
        let file = fs::metadata(path)?;
        Ok(Self {
            path: path.to_owned(),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

/// The free space that this user has on the disk that holds `path`.
fn free_disk_bytes(path: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    // The types differ from one platform to another.
    u64::try_from(u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changed_is_not_found_under_its_old_digest() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let file = folder.path().join("m.gguf");
        fs::write(&file, "one").unwrap();
        let digest = cache.register_file(&file).unwrap();
        assert_eq!(cache.find(digest), Some(file.canonicalize().unwrap()));
        fs::write(&file, "other").unwrap();
        assert_eq!(cache.find(digest), None);
        assert_eq!(cache.register_file(&file).unwrap(), Digest::of("other"));
    }
}
