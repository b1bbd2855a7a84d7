//! Carries an attempt's samples and outcome to the coordinator through files. A file is removed
//! only once the coordinator has committed it, so neither a slow link nor a restart loses data.
//!
//! Each attempt has a folder with its name. In it, `0`, `1`, ... are `UploadSamplesRequest`s, and
//! `outcome`, which is written last, is a `FinishAttemptRequest`.

use std::{
    fs::{self, File},
    io::{self, Write as _},
    path::{Path, PathBuf},
};

use prost::Message;
use regatta_client::{AgentClient, describe};
use regatta_proto::v1;
use regatta_shared::{
    base::digest::Digest,
    queue::task::Outcome,
    results::sample::Sample,
    wire::{self, Wire as _},
};
use regatta_sources::blocking;
use tokio::sync::watch;
use tonic::{Code, Status};

const OUTCOME: &str = "outcome";
/// Marks an attempt that the coordinator refused. Its folder is kept for people to inspect, and is
/// not delivered again.
const REFUSED: &str = "refused";

pub struct Spool {
    folder: PathBuf,
    attempt: String,
    /// The number of batches that have been written.
    written: watch::Sender<u64>,
    is_held: watch::Sender<bool>,
}

impl Spool {
    pub(crate) fn new(root: &Path, attempt: &str) -> Self {
        let is_plain = attempt.starts_with(char::is_alphanumeric)
            && attempt.chars().all(|c| c.is_alphanumeric() || c == '.');
        let folder =
            root.join(if is_plain { attempt.to_owned() } else { Digest::of(attempt).hex() });
        Self::in_folder(folder, attempt.to_owned())
    }

    fn in_folder(folder: PathBuf, attempt: String) -> Self {
        Self { folder, attempt, written: Default::default(), is_held: Default::default() }
    }

    /// Returns the attempts that an earlier process finished but did not deliver, and removes those
    /// that it did not finish. Only a missing outcome file means that an attempt is unfinished.
    pub(crate) fn left_in(root: &Path) -> Vec<Self> {
        let mut spools = Vec::new();
        for entry in root.read_dir().into_iter().flatten().flatten() {
            let folder = entry.path();
            if !folder.is_dir() || folder.join(REFUSED).exists() {
                continue;
            }
            match read_message::<v1::FinishAttemptRequest>(&folder.join(OUTCOME)) {
                Ok(outcome) => spools.push(Self::in_folder(folder, outcome.attempt)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    let _ = fs::remove_dir_all(&folder);
                }
                Err(error) => tracing::error!(
                    "cannot read the outcome in {}, so the folder is kept and not delivered: \
                     {error}; make the file readable and restart the agent",
                    folder.display()
                ),
            }
        }
        spools
    }

    pub(crate) fn attempt(&self) -> &str {
        &self.attempt
    }

    pub fn add(&self, samples: Vec<Sample>) -> io::Result<()> {
        for samples in wire::batches(samples) {
            let batch = v1::UploadSamplesRequest { attempt: self.attempt.clone(), samples };
            fs::create_dir_all(&self.folder)?;
            fs::write(self.folder.join(self.written.borrow().to_string()), batch.encode_to_vec())?;
            self.written.send_modify(|written| *written += 1);
        }
        Ok(())
    }

    /// While uploads are held, batches are still written, but `upload_as_written` starts
    /// no upload. Delivery ignores the hold.
    pub fn hold_uploads(&self, is_held: bool) {
        self.is_held.send_replace(is_held);
    }

    /// Uploads each batch once it is written. Returns only if the coordinator refuses a batch.
    pub(crate) async fn upload_as_written(&self, client: &AgentClient) -> Status {
        let mut written = self.written.subscribe();
        let mut is_held = self.is_held.subscribe();
        for number in 0.. {
            let _ = written.wait_for(|written| *written > number).await;
            let _ = is_held.wait_for(|is_held| !is_held).await;
            if let Err(status) = self.upload(client, number).await {
                return status;
            }
        }
        Status::internal("there are too many batches")
    }

    /// Writes the outcome and syncs the folder. The attempt then survives a crash or a power cut.
    pub(crate) async fn seal(&self, outcome: Outcome, log: String) -> io::Result<()> {
        let request = v1::FinishAttemptRequest {
            attempt: self.attempt.clone(),
            outcome: outcome.into_wire(),
            log,
        };
        let folder = self.folder.clone();
        blocking(move || {
            fs::create_dir_all(&folder)?;
            for number in batches_in(&folder) {
                File::open(folder.join(number.to_string()))?.sync_all()?;
            }
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&request.encode_to_vec())?;
            file.as_file().sync_all()?;
            file.persist(folder.join(OUTCOME))?;
            folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        })
        .await
    }

    /// Delivers the remaining batches and the outcome, however long that takes. `unsealed` is an
    /// outcome that could not be written to the disk.
    pub(crate) async fn deliver(
        self,
        client: &AgentClient,
        unsealed: Option<v1::FinishAttemptRequest>,
    ) {
        let deliver = async {
            for number in batches_in(&self.folder) {
                self.upload(client, number).await?;
            }
            client.finish(unsealed.map_or_else(|| self.read(OUTCOME), Ok)?).await
        };
        match deliver.await {
            Ok(()) => self.discard(),
            Err(status) => {
                tracing::error!(
                    attempt = self.attempt,
                    "cannot deliver; it stays in {}: {}",
                    self.folder.display(),
                    describe(&status)
                );
                // An agent that gets a new key can still deliver the attempt.
                if status.code() != Code::Unauthenticated {
                    let _ = fs::write(self.folder.join(REFUSED), status.message());
                }
            }
        }
    }

    pub(crate) fn discard(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    async fn upload(&self, client: &AgentClient, number: u64) -> Result<(), Status> {
        client.upload_samples(self.read(&number.to_string())?).await?;
        let _ = fs::remove_file(self.folder.join(number.to_string()));
        Ok(())
    }

    fn read<M: Message + Default>(&self, name: &str) -> Result<M, Status> {
        read_message(&self.folder.join(name)).map_err(|error| {
            Status::data_loss(format!("cannot read the spool's file {name}: {error}"))
        })
    }
}

fn read_message<M: Message + Default>(path: &Path) -> io::Result<M> {
    M::decode(&*fs::read(path)?).map_err(io::Error::other)
}

fn batches_in(folder: &Path) -> Vec<u64> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut numbers: Vec<_> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tempfile::{TempDir, tempdir};
    use tokio::time::timeout;

    use super::*;
    use crate::attempt::fake_coordinator::FakeCoordinator;

    /// A spool of the attempt `a`, with a batch of 2 samples and a batch of 3.
    fn unsealed() -> (TempDir, Spool) {
        let root = tempdir().unwrap();
        let spool = Spool::new(root.path(), "a");
        spool.add(vec![Sample::default(); 2]).unwrap();
        spool.add(vec![Sample::default(); 3]).unwrap();
        (root, spool)
    }

    async fn sealed() -> (TempDir, Spool) {
        let (root, spool) = unsealed();
        spool.seal(Outcome::Failed("reason".into()), String::new()).await.unwrap();
        (root, spool)
    }

    fn cut_last_byte(path: &Path) {
        let bytes = fs::read(path).unwrap();
        fs::write(path, &bytes[..bytes.len() - 1]).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_whose_acknowledgement_is_lost_is_sent_again() {
        let lost = || Err(Status::unavailable("the connection broke"));
        let coordinator = FakeCoordinator::start(vec![lost(), Ok(()), Ok(()), lost()]);
        let (root, spool) = sealed().await;
        spool.deliver(&coordinator.client, None).await;
        assert_eq!(
            coordinator.calls(),
            ["a: 2 samples", "a: 2 samples", "a: 3 samples", "a: outcome", "a: outcome"]
        );
        assert!(!root.path().join("a").exists());
    }

    #[tokio::test(start_paused = true)]
    async fn a_restart_delivers_only_what_was_not_acknowledged() {
        let mut answers = vec![Err(Status::unavailable("down")); 1_000];
        answers[0] = Ok(());
        let failing = FakeCoordinator::start(answers);
        let (root, spool) = sealed().await;
        let delivery = spool.deliver(&failing.client, None);
        assert!(timeout(Duration::from_secs(60), delivery).await.is_err());

        let coordinator = FakeCoordinator::start(Vec::new());
        Spool::left_in(root.path()).remove(0).deliver(&coordinator.client, None).await;
        assert_eq!(coordinator.calls(), ["a: 3 samples", "a: outcome"]);
    }

    #[test]
    fn a_crash_while_a_batch_is_written_leaves_nothing_to_deliver() {
        let (root, _) = unsealed();
        cut_last_byte(&root.path().join("a/1"));
        assert!(Spool::left_in(root.path()).is_empty());
        assert!(!root.path().join("a").exists());
    }

    #[tokio::test(start_paused = true)]
    async fn a_round_with_a_half_written_batch_is_kept_and_never_reported_as_finished() {
        let coordinator = FakeCoordinator::start(Vec::new());
        let (root, spool) = sealed().await;
        cut_last_byte(&root.path().join("a/1"));
        spool.deliver(&coordinator.client, None).await;
        assert_eq!(coordinator.calls(), ["a: 2 samples"]);
        assert!(root.path().join("a/1").exists());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_upload_is_kept_and_offered_again_only_if_the_key_was_at_fault() {
        for (code, offered_again) in [(Code::InvalidArgument, 0), (Code::Unauthenticated, 1)] {
            let coordinator = FakeCoordinator::start(vec![Err(Status::new(code, "no"))]);
            let (root, spool) = sealed().await;
            spool.deliver(&coordinator.client, None).await;
            assert_eq!(coordinator.calls(), ["a: 2 samples"]);
            assert_eq!(Spool::left_in(root.path()).len(), offered_again);
            assert_eq!(batches_in(&root.path().join("a")), [0, 1]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_during_the_round_is_returned_to_the_round() {
        let coordinator = FakeCoordinator::start(vec![Ok(()), Err(Status::not_found("no"))]);
        let (root, spool) = unsealed();
        assert_eq!(spool.upload_as_written(&coordinator.client).await.code(), Code::NotFound);
        assert_eq!(batches_in(&root.path().join("a")), [1]);
    }

    #[tokio::test(start_paused = true)]
    async fn held_uploads_wait_until_they_are_let_go() {
        let coordinator = FakeCoordinator::start(Vec::new());
        let (_root, spool) = unsealed();
        let mut uploads = std::pin::pin!(spool.upload_as_written(&coordinator.client));
        for (is_held, calls) in [(true, 0), (false, 2)] {
            spool.hold_uploads(is_held);
            assert!(timeout(Duration::from_secs(60), &mut uploads).await.is_err());
            assert_eq!(coordinator.calls().len(), calls);
        }
    }

    #[test]
    fn an_outcome_that_cannot_be_read_keeps_its_folder() {
        let (root, _) = unsealed();
        // Even root cannot read a folder as a file.
        fs::create_dir(root.path().join("a").join(OUTCOME)).unwrap();
        assert!(Spool::left_in(root.path()).is_empty());
        assert_eq!(batches_in(&root.path().join("a")), [0, 1]);
    }
}
