//! Reads what a model says of itself, without downloading the model.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read as _},
    path::PathBuf,
};

use anyhow::Context as _;
use regatta_shared::{
    base::{digest::Digest, url::parse_url},
    spec::{
        gguf::{self, HeaderError},
        model::{CONFIG, Format, MAX_CONFIG_BYTES, Model, ModelFile, parse_config},
    },
};
use serde_json::Value;

use super::Freezer;
use crate::{blocking, download::FileStart};

/// A header is read in steps that double, from this size to four times the largest known header.
const FIRST_HEADER_BYTES: usize = 1 << 20;
const MAX_HEADER_BYTES: usize = 64 << 20;

type ReadHeader<T> = fn(&mut dyn BufRead) -> Result<Option<T>, HeaderError>;

impl Freezer<'_> {
    /// The most tokens that the model holds, if any of its sources can be read here and says so.
    pub(super) async fn find_max_context(&self, model: &Model) -> Option<u64> {
        for source in &model.sources {
            let file = match source.format {
                Format::Gguf => source.files.first(),
                Format::Safetensors => source.files.iter().find(|file| file.name == CONFIG),
                Format::LiteRtLm => None,
            };
            if let Some(file) = file
                && let Some(tokens) = self.read_max_context(file).await
            {
                return Some(tokens);
            }
        }
        None
    }

    async fn read_max_context(&self, file: &ModelFile) -> Option<u64> {
        let key = Digest::of(format!("max context {}", file.cache_key()));
        if let Some(tokens) = self.cache.read_note(key) {
            return Some(tokens);
        }
        let tokens = if file.name == CONFIG {
            let config = self.read_config(file).await.ok()?;
            config.get("text_config").unwrap_or(&config)["max_position_embeddings"].as_u64()?
        } else {
            self.read_header(file, |start| gguf::max_context(start)).await.ok()??
        };
        // Without the note, the file is only read again.
        let _ = self.cache.write_note(key, &tokens);
        Some(tokens)
    }

    pub(super) async fn read_config(&self, file: &ModelFile) -> anyhow::Result<Value> {
        let mut bytes = Vec::new();
        if let Some(path) = self.local_copy(file).await {
            File::open(path)?.take(MAX_CONFIG_BYTES as u64).read_to_end(&mut bytes)?;
        } else {
            let mut start = self.open_start(file, MAX_CONFIG_BYTES).await?;
            bytes.extend_from_slice(start.first(MAX_CONFIG_BYTES).await?);
        }
        parse_config(&bytes).context("it is not JSON")
    }

    /// A damaged header gives nothing. The agent that prepares the model reports the damage.
    pub(super) async fn read_header<T: Send + 'static>(
        &self,
        file: &ModelFile,
        read: ReadHeader<T>,
    ) -> anyhow::Result<Option<T>> {
        if let Some(path) = self.local_copy(file).await {
            let mut reader = BufReader::new(File::open(path)?);
            return Ok(blocking(move || read(&mut reader)).await.unwrap_or_default());
        }
        let mut start = self.open_start(file, MAX_HEADER_BYTES).await?;
        let mut length = FIRST_HEADER_BYTES;
        loop {
            let bytes = start.first(length).await?.to_vec();
            let may_have_more = bytes.len() == length;
            match blocking(move || read(&mut &bytes[..])).await {
                Err(HeaderError::Truncated) if may_have_more => length *= 2,
                outcome => return Ok(outcome.unwrap_or_default()),
            }
        }
    }

    async fn local_copy(&self, file: &ModelFile) -> Option<PathBuf> {
        let digest = file.digest?;
        let cache = self.cache.clone();
        blocking(move || cache.find(digest)).await
    }

    async fn open_start(&self, file: &ModelFile, max_bytes: usize) -> anyhow::Result<FileStart> {
        let url = parse_url(file.url.as_deref().context("the file has changed")?)?;
        self.mode.check_host("source", &url, &self.hub)?;
        FileStart::open(&self.hub, self.progress, &url, max_bytes).await
    }
}
