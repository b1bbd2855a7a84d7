//! Counts and shortens prompt artifacts, which hold one prompt on each line.

use regatta_shared::{
    base::{
        digest::{Digest, Hasher},
        limits,
        text::Invalid,
    },
    spec::{conversation::Conversation, run::RunSpec, workload::Prompts},
};
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, BufReader};

use super::Coordinator;
use crate::error::Result;

const BUFFER_BYTES: usize = 256 << 10;
/// More than any frozen artifact holds. It bounds what one line of an uploaded one can take.
const MAX_BYTES: u64 = 2 * limits::PROMPTS_BYTES as u64;

/// The first lines of an artifact.
struct Prefix {
    lines: u32,
    size_bytes: u64,
    digest: Digest,
}

impl Coordinator {
    /// How many entries the spec's first workload lists. Absent if its prompts are generated.
    pub(crate) async fn count_prompts(&self, spec: &RunSpec) -> Result<Option<u32>> {
        let mut counts = Vec::new();
        for artifact in spec
            .workloads
            .first()
            .map(|first| Vec::from_iter(first.artifacts()))
            .unwrap_or_default()
        {
            counts.push(self.read_prefix(artifact, u32::MAX).await?.lines);
        }
        Ok(counts.into_iter().min())
    }

    /// Gives each workload that lists its prompts an artifact with only those that it sends.
    pub(super) async fn trim_prompts(&self, spec: &mut RunSpec) -> Result<()> {
        for workload in &mut spec.workloads {
            let entries = workload.entries();
            let images = workload.images.as_mut().and_then(|images| images.given.as_mut());
            for artifact in workload.prompts.artifact_mut().into_iter().chain(images) {
                let prefix = self.read_prefix(*artifact, entries).await?;
                if !self.artifacts.has(prefix.digest).await? {
                    self.store_prefix(*artifact, &prefix).await?;
                }
                *artifact = prefix.digest;
            }
            if let Prompts::Conversations(conversations) = workload.prompts {
                workload.requests = self.count_turns(conversations.artifact).await?;
            }
        }
        Ok(())
    }

    async fn count_turns(&self, artifact: Digest) -> Result<u32> {
        let file = self.artifacts.read(artifact, 0).await?;
        let mut lines = BufReader::with_capacity(BUFFER_BYTES, file.take(MAX_BYTES)).lines();
        let mut turns = 0u32;
        while let Some(line) = lines.next_line().await? {
            let session: Conversation = serde_json::from_str(&line)
                .map_err(|error| Invalid(format!("a session is damaged: {error}")))?;
            turns = turns.saturating_add(session.turns.len() as u32);
        }
        Ok(turns)
    }

    async fn read_prefix(&self, artifact: Digest, max_lines: u32) -> Result<Prefix> {
        let file = self.artifacts.read(artifact, 0).await?;
        let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut hasher = Hasher::default();
        let mut lines = 0;
        let mut size_bytes = 0;
        let mut is_within_line = false;
        while lines < max_lines {
            let buffer = file.fill_buf().await?;
            let Some(piece) = buffer.split_inclusive(|byte| *byte == b'\n').next() else { break };
            hasher.update(piece);
            is_within_line = !piece.ends_with(b"\n");
            lines += u32::from(!is_within_line);
            let length = piece.len();
            size_bytes += length as u64;
            file.consume(length);
        }
        // The last line may lack its line feed.
        lines += u32::from(is_within_line);
        Ok(Prefix { lines, size_bytes, digest: hasher.finish() })
    }

    async fn store_prefix(&self, artifact: Digest, prefix: &Prefix) -> Result<()> {
        let mut source = self.artifacts.read(artifact, 0).await?.take(prefix.size_bytes);
        let mut upload = self.artifacts.begin(prefix.digest, prefix.size_bytes).await?;
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = source.read(&mut buffer).await? {
            upload.write(&buffer[..count]).await?;
        }
        upload.finish().await
    }
}
