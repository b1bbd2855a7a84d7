//! Stores files by digest, within a quota. To make room, it evicts the least recently used files
//! that no open run and no schedule needs.

use std::{
    io::{ErrorKind, SeekFrom},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use regatta_shared::base::{
    digest::{Digest, Hasher},
    text::{Invalid, bytes},
};
use tempfile::TempPath;
use tokio::{
    fs::{self, File},
    io::{AsyncSeekExt as _, AsyncWriteExt as _},
    sync::Mutex,
};

use super::folder::create_folder;
use crate::{
    error::{Error, Result},
    store::Store,
};

/// An artifact is uploaded before its run is submitted, so it is not evicted for this long. A
/// partial upload that has been idle for this long was left by a crash, and is deleted.
const GRACE: Duration = Duration::from_secs(600);
const PARTIAL_PREFIX: &str = "partial-";

#[derive(Clone)]
pub(crate) struct Artifacts {
    folder: PathBuf,
    quota_bytes: u64,
    grace: Duration,
    store: Store,
    /// Keeps two uploads from both claiming the last of the quota.
    admission: Arc<Mutex<()>>,
}

/// An upload under way. Dropping it leaves nothing behind.
pub(crate) struct Upload<'a> {
    artifacts: &'a Artifacts,
    digest: Digest,
    size_bytes: u64,
    written: u64,
    hasher: Hasher,
    file: File,
    path: TempPath,
}

impl Artifacts {
    pub(crate) fn open(folder: PathBuf, quota_bytes: u64, store: Store) -> anyhow::Result<Self> {
        create_folder(&folder)?;
        for entry in std::fs::read_dir(&folder)?.flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX)
                && age() > Some(GRACE)
            {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(Self::new(folder, quota_bytes, store))
    }

    /// Unlike [`open`](Self::open), this neither creates nor cleans the folder.
    pub(super) fn new(folder: PathBuf, quota_bytes: u64, store: Store) -> Self {
        Self { folder, quota_bytes, grace: GRACE, store, admission: Arc::default() }
    }

    /// Says whether the artifact is stored. Asking counts as a use, which delays its eviction.
    pub(crate) async fn has(&self, digest: Digest) -> Result<bool> {
        Ok(self.store.touch_artifact(digest).await? && fs::try_exists(self.path(digest)).await?)
    }

    pub(crate) async fn read(&self, digest: Digest, offset: u64) -> Result<File> {
        if !self.has(digest).await? {
            return Err(Error::NotFound(format!("the coordinator does not have {digest}")));
        }
        let mut file = File::open(self.path(digest)).await?;
        let size = file.metadata().await?.len();
        file.seek(SeekFrom::Start(offset.min(size))).await?;
        Ok(file)
    }

    pub(crate) async fn begin(&self, digest: Digest, size_bytes: u64) -> Result<Upload<'_>> {
        self.make_room(digest, size_bytes).await?;
        let (file, path) =
            tempfile::NamedTempFile::with_prefix_in(PARTIAL_PREFIX, &self.folder)?.into_parts();
        let file = File::from_std(file);
        let hasher = Hasher::default();
        Ok(Upload { artifacts: self, digest, size_bytes, written: 0, hasher, file, path })
    }

    async fn make_room(&self, digest: Digest, size_bytes: u64) -> Result<()> {
        let used = self.store.artifact_bytes_beside(digest).await?;
        let mut excess = used.saturating_add(size_bytes).saturating_sub(self.quota_bytes);
        if excess == 0 {
            return Ok(());
        }
        let mut spare = self.store.spare_artifacts(self.grace).await?;
        spare.retain(|(other, _)| *other != digest);
        if spare.iter().map(|(_, size)| size).sum::<u64>() < excess {
            return Err(Error::Full(format!(
                "{} does not fit in the coordinator's quota of {}, of which {} is in use; \
                 raise --quota-gib, or let agents fetch the model from a URL",
                bytes(size_bytes),
                bytes(self.quota_bytes),
                bytes(used),
            )));
        }
        for (digest, size) in spare {
            if excess > 0 {
                self.store.remove_artifact(digest).await?;
                match fs::remove_file(self.path(digest)).await {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                    _ => excess = excess.saturating_sub(size),
                }
            }
        }
        Ok(())
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.hex())
    }
}

impl Upload<'_> {
    pub(crate) async fn write(&mut self, data: &[u8]) -> Result<()> {
        self.written += data.len() as u64;
        if self.written > self.size_bytes {
            return Err(Invalid::new("the upload is longer than its stated size").into());
        }
        self.hasher.update(data);
        Ok(self.file.write_all(data).await?)
    }

    pub(crate) async fn finish(mut self) -> Result<()> {
        let Self { artifacts, digest, written, .. } = self;
        if self.hasher.finish() != digest {
            let message = format!("the upload is not {digest}; did the file change meanwhile?");
            return Err(Invalid(message).into());
        }
        self.file.flush().await?;
        self.file.sync_all().await?;
        let _admission = artifacts.admission.lock().await;
        artifacts.make_room(digest, written).await?;
        self.path.persist(artifacts.path(digest)).map_err(|failed| failed.error)?;
        artifacts.store.add_artifact(digest, written).await
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::{
        fixtures,
        schedule::{Settings, Timing},
        spec::workload::Prompts,
    };

    use super::*;

    async fn put(artifacts: &Artifacts, claimed: &str, text: &str) -> Result<()> {
        let mut upload = artifacts.begin(Digest::of(claimed), text.len() as u64).await?;
        upload.write(text.as_bytes()).await?;
        upload.finish().await
    }

    #[tokio::test]
    async fn the_quota_evicts_only_what_no_open_run_needs() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(None, home.path()).await.unwrap();
        let opened = Artifacts::open(home.path().join("a"), 10, store.clone()).unwrap();
        let artifacts = Artifacts { grace: Duration::ZERO, ..opened.clone() };
        let mut spec = fixtures::spec();
        spec.workloads[0].prompts = Prompts::Listed(Digest::of("used"));
        for text in ["used", "idle"] {
            put(&artifacts, text, text).await.unwrap();
        }
        store.submit(&spec, &[&fixtures::agent("a")]).await.unwrap();

        assert!(matches!(put(&opened, "next", "next").await, Err(Error::Full(_))), "too recent");
        assert!(matches!(put(&artifacts, "too big", "too big").await, Err(Error::Full(_))));
        assert!(artifacts.has(Digest::of("idle")).await.unwrap(), "a refusal evicts nothing");
        put(&artifacts, "next", "next").await.unwrap();
        for (text, kept) in [("used", true), ("idle", false), ("next", true)] {
            assert_eq!(artifacts.has(Digest::of(text)).await.unwrap(), kept, "{text}");
        }

        assert!(matches!(put(&artifacts, "a", "b").await, Err(Error::Invalid(_))));
        assert_eq!(std::fs::read_dir(&artifacts.folder).unwrap().count(), 2);
    }

    #[tokio::test]
    async fn a_schedule_keeps_its_files_until_it_is_removed() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(None, home.path()).await.unwrap();
        let opened = Artifacts::open(home.path().join("a"), 6, store.clone()).unwrap();
        let artifacts = Artifacts { grace: Duration::ZERO, ..opened };
        let mut spec = fixtures::spec();
        spec.workloads[0].prompts = Prompts::Listed(Digest::of("kept"));
        put(&artifacts, "kept", "kept").await.unwrap();
        let timing = Timing { every_seconds: Some(60), ..Timing::default() };
        let settings = Settings { name: "night".into(), timing, ..Settings::default() };
        store.add_schedule(&settings, &spec).await.unwrap();

        assert!(matches!(put(&artifacts, "next", "next").await, Err(Error::Full(_))));
        store.remove_schedule("night").await.unwrap();
        put(&artifacts, "next", "next").await.unwrap();
        assert!(!artifacts.has(Digest::of("kept")).await.unwrap());
    }
}
