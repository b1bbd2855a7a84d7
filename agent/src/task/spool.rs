//! Carries samples from the measuring thread to the coordinator by way of the disk, so that a slow
//! or absent coordinator neither holds up the measurement nor fills the agent's memory.

use std::{fs, path::PathBuf};

use anyhow::anyhow;
use prost::Message as _;
use regatta_proto::v1;
use regatta_shared::{sample::Sample, wire};
use tokio::sync::watch;

use crate::{client::Client, describe};

/// Batches are files, numbered in order. Each is removed once the coordinator has committed it.
pub(super) struct Spool {
    folder: PathBuf,
    attempt: String,
    /// How many batches there are, and whether that is all of them.
    written: watch::Sender<(u64, bool)>,
}

impl Spool {
    pub(super) fn create(folder: PathBuf, attempt: &str) -> std::io::Result<Self> {
        fs::create_dir(&folder)?;
        Ok(Self { folder, attempt: attempt.to_owned(), written: watch::Sender::default() })
    }

    pub(super) fn add(&self, samples: Vec<Sample>) -> std::io::Result<()> {
        for samples in wire::batches(samples) {
            let batch = v1::UploadSamplesRequest { attempt: self.attempt.clone(), samples };
            let number = self.written.borrow().0;
            fs::write(self.folder.join(number.to_string()), batch.encode_to_vec())?;
            self.written.send_modify(|(written, _)| *written += 1);
        }
        Ok(())
    }

    pub(super) fn close(&self) {
        self.written.send_modify(|(_, is_closed)| *is_closed = true);
    }

    /// Uploads batches as they come, until the spool is closed and empty.
    pub(super) async fn upload(&self, client: &Client) -> anyhow::Result<()> {
        let mut written = self.written.subscribe();
        for number in 0.. {
            if written.wait_for(|(written, is_closed)| *written > number || *is_closed).await?.0
                == number
            {
                break;
            }
            let path = self.folder.join(number.to_string());
            let batch = v1::UploadSamplesRequest::decode(fs::read(&path)?.as_slice())?;
            let uploaded = client.upload_samples(batch).await;
            uploaded.map_err(|status| anyhow!("cannot upload samples: {}", describe(&status)))?;
            fs::remove_file(path)?;
        }
        Ok(())
    }
}
