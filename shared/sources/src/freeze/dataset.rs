//! Finds the file of a data set, and reads it into an artifact.

use std::{
    fs::File,
    io::{BufRead as _, BufReader, BufWriter},
    path::PathBuf,
};

use anyhow::bail;
use regatta_shared::{
    base::{digest::Digest, text::Invalid},
    plan::{Located, Reference},
    spec::{
        grade::Grader,
        model::ModelFile,
        workload::dataset::{self, Counts, DatasetError, Extract, TraceCounts, TraceOptions},
    },
};
use url::Url;

use super::{Freezer, locate_error};
use crate::{blocking, download::Transfer, parquet};

/// A data set on this machine. Its methods block.
#[derive(Clone)]
pub(super) struct DatasetFile {
    path: PathBuf,
    /// What results call the data set: a file name, a URL or a pinned Hub reference.
    pub(super) origin: String,
    /// What error messages call the data set.
    label: String,
}

impl Freezer<'_> {
    /// Finds a data set on this machine, or downloads it into the cache.
    pub(super) async fn find_dataset(
        &mut self,
        place: &Located<Reference>,
        sha256: Option<Digest>,
    ) -> anyhow::Result<DatasetFile> {
        let mistake = |error: Invalid| place.error(error);
        let (mut file, origin) = match &place.value {
            Reference::Path(path) => {
                let path = self.mode.resolve_path("dataset", path).map_err(mistake)?;
                let file = blocking(move || DatasetFile::local(path, sha256)).await;
                return Ok(file.map_err(mistake)?);
            }
            Reference::Url(url) => {
                self.mode.check_host("dataset", url, &self.hub).map_err(mistake)?;
                // The query may hold a signature, which must not appear in a result.
                (file_at_url(url), url[..url::Position::AfterPath].to_owned())
            }
            Reference::Hub(reference) => {
                let listing = self.list_repository(reference).await;
                listing
                    .and_then(|listing| listing.named_file(&self.hub, reference))
                    .map_err(|error| locate_error(place, error))?
            }
            Reference::Library(_) => {
                bail!(place.error("a data set is a file, a URL or hf://datasets/OWNER/REPO/FILE"))
            }
        };
        file.digest = sha256.or(file.digest);
        let transfer = Transfer {
            cache: self.cache,
            coordinator: None,
            progress: self.progress,
            hub: &self.hub,
            limits: self.mode.download_limits(),
            file: &file,
        };
        let (path, _) = transfer.run("copy the file here and give its path as `dataset`").await?;
        self.progress.clear();
        Ok(DatasetFile { path, label: origin.clone(), origin })
    }
}

impl DatasetFile {
    /// Checks a file of the user's against the plan's `sha256`.
    fn local(path: PathBuf, sha256: Option<Digest>) -> Result<Self, Invalid> {
        let label = path.display().to_string();
        if let Some(expected) = sha256 {
            let actual = File::open(&path)
                .and_then(Digest::of_reader)
                .map_err(|error| Invalid(format!("cannot use {label}: {error}")))?;
            if actual != expected {
                return Err(Invalid(format!("the file's SHA-256 is {}", actual.hex())));
            }
        }
        let origin = path.file_name().unwrap_or_default().display().to_string();
        Ok(Self { path, origin, label })
    }

    pub(super) fn name(&self) -> &str {
        file_name(&self.origin)
    }

    /// Returns `None` for a pipe, which can be read only once.
    pub(super) fn digest(&self) -> Result<Option<Digest>, Invalid> {
        let hash = || File::open(&self.path).and_then(Digest::of_reader);
        self.path.is_file().then(hash).transpose().map_err(|error| self.unusable(error))
    }

    /// Writes an artifact of up to `wanted` lines to `output`. If `may_guess`, questions whose
    /// answers are not numbers get the grader that suits them. Returns what was extracted.
    pub(super) fn copy_entries(
        &self,
        extract: Extract,
        may_guess: bool,
        wanted: u32,
        output: &File,
    ) -> Result<(Extract, Counts), Invalid> {
        let copy = |extract: Extract| {
            let mut input = BufReader::new(File::open(&self.path)?);
            let output = BufWriter::new(rewound(output)?);
            let counts = if input.fill_buf()?.starts_with(parquet::SIGNATURE) {
                parquet::read(input.into_inner(), extract, wanted, output)
            } else {
                dataset::read(input, self.name(), extract, wanted, output)
            };
            counts.map(|counts| (extract, counts))
        };
        let outcome = match copy(extract) {
            other if !may_guess || !self.path.is_file() => other,
            Err(DatasetError::MultipleChoice) => copy(Extract::Questions(Grader::Choice)),
            Err(DatasetError::NoNumbers(grader)) => copy(Extract::Questions(grader)),
            other => other,
        };
        outcome.map_err(|error| self.unusable(error))
    }

    pub(super) fn copy_trace(
        &self,
        options: TraceOptions,
        wanted: Option<u32>,
        output: File,
    ) -> Result<TraceCounts, Invalid> {
        let mut input =
            BufReader::new(File::open(&self.path).map_err(|error| self.unusable(error))?);
        if input.fill_buf().is_ok_and(|start| start.starts_with(parquet::SIGNATURE)) {
            return Err(self.unusable("it is Parquet, and a trace is JSON, JSON Lines or CSV"));
        }
        dataset::read_trace(input, options, wanted, BufWriter::new(output))
            .map_err(|error| self.unusable(error))
    }

    fn unusable(&self, cause: impl std::fmt::Display) -> Invalid {
        Invalid(format!("cannot use {}: {cause}", self.label))
    }
}

/// Empties a file, so that it can be written again.
fn rewound(mut file: &File) -> std::io::Result<&File> {
    file.set_len(0)?;
    std::io::Seek::rewind(&mut file)?;
    Ok(file)
}

fn file_at_url(url: &Url) -> ModelFile {
    let name = file_name(url.path());
    let name = if name.starts_with(char::is_alphanumeric) { name } else { "the data set" };
    ModelFile { name: name.to_owned(), size_bytes: None, digest: None, url: Some(url.to_string()) }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
