//! Gets one file: looks in the cache, downloads with retries, and checks the SHA-256.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context as _, anyhow, bail};
use futures_util::{TryFutureExt as _, TryStreamExt as _};
use regatta_client::Backoff;
use regatta_shared::{
    base::{
        digest::Digest,
        text,
        url::{parse_url, without_query},
    },
    spec::model::ModelFile,
};
use reqwest::{
    Response, StatusCode,
    header::{IF_RANGE, RANGE},
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    coordinator::{CoordinatorFiles, Pieces, Route},
    partial::Partial,
};
use crate::{
    blocking,
    cache::{self, Cache},
    github,
    http::{READ_TIMEOUT, Refused, cannot_fetch, downloader, header, root_cause},
    hub::Hub,
    progress::Reporter,
    rate_limit::{RateLimitBudget, describe_wait},
};

pub(crate) struct Transfer<'a> {
    pub(crate) cache: &'a Cache,
    pub(crate) coordinator: Option<&'a dyn CoordinatorFiles>,
    pub(crate) progress: &'a Reporter,
    pub(crate) hub: &'a Hub,
    pub(crate) limits: Limits,
    pub(crate) file: &'a ModelFile,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_bytes: u64,
    /// Whether a file outside the cache that has the right digest may replace the download. Such
    /// files are the user's own, and those in the cache of the Hub's clients.
    pub(crate) use_outside_files: bool,
    /// Whether anything that is already on this machine may replace any part of the download.
    pub(crate) use_copies: bool,
    pub(crate) patience: Patience,
}

/// How long a download waits for a host that sends nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    Long,
    /// For a file that the caller can do without.
    Short,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        max_bytes: 2 << 40,
        use_outside_files: true,
        use_copies: true,
        patience: Patience::Long,
    };
}

impl Patience {
    /// The download fails once this many tries have brought no new bytes.
    fn max_stalled_tries(self) -> u32 {
        if self == Self::Long { 3 } else { 1 }
    }

    /// Waits for a host's next bytes.
    async fn wait<T>(self, next: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let limit = if self == Self::Long { READ_TIMEOUT } else { Duration::from_secs(10) };
        let silent = |_| anyhow!("nothing arrived for {} s", limit.as_secs());
        tokio::time::timeout(limit, next).await.map_err(silent)?
    }
}

/// A file's path on this machine, and its digest.
type Stored = (PathBuf, Digest);

/// What the cache knows about a URL whose content no digest pins.
#[derive(Default, Serialize, Deserialize)]
struct UrlNote {
    /// The ETag or modification date, which tells whether the URL still has the same file.
    version: Option<String>,
    /// Absent while the download is partial.
    digest: Option<Digest>,
}

/// How one try ended.
enum Outcome {
    Complete,
    /// The copy in the cache is still current.
    Unchanged,
    /// The host's rate limit was hit, and the wait that it asked for is over.
    Waited,
    /// The transfer broke, and another try may work.
    Broken(anyhow::Error),
    /// Another try on the same route would fail too.
    Blocked(anyhow::Error),
}

impl Transfer<'_> {
    pub(crate) async fn run(&self, offline_fix: &str) -> anyhow::Result<Stored> {
        let ModelFile { name, url, digest, .. } = self.file;
        self.file.check()?;
        let lock_file = self.partial_path().with_extension("lock");
        let on_wait = || self.progress.phase(format!("waiting for another download of {name}"));
        let _lock = cache::lock(lock_file, on_wait).await?;

        self.progress.phase(format!("checking {name}"));
        let stored = match (self.find_copy().await, url) {
            (Some(copy), _) if digest.is_some() => copy,
            (copy, Some(url)) => self
                .download(copy)
                .await
                .map_err(|error| cannot_fetch(error, without_query(url), offline_fix))?,
            (_, None) => self.download(None).await.with_context(|| {
                format!("cannot get {name}, which may have changed since the run was submitted")
            })?,
        };
        self.cache.record_use(&stored.0, name);
        Ok(stored)
    }

    /// Finds the file on this machine. If no digest pins the file, the copy may be out of date.
    async fn find_copy(&self) -> Option<Stored> {
        let digest = self.file.digest.or(self.url_note().digest);
        let digest = digest.filter(|_| self.limits.use_copies)?;
        let cache = self.cache.clone();
        let hub_copy = self.hub.cached_copy(self.file);
        let use_outside_files = self.limits.use_outside_files;
        let path = blocking(move || {
            if !use_outside_files {
                return cache.find_blob(digest);
            }
            let is_intact = |path: &PathBuf| cache.register_file(path).ok() == Some(digest);
            cache.find(digest).or_else(|| hub_copy.filter(is_intact))
        });
        Some((path.await?, digest))
    }

    async fn download(&self, copy: Option<Stored>) -> anyhow::Result<Stored> {
        let mut partial = self.open_partial()?;
        let url = self.file.url.as_deref().map(parse_url).transpose()?;
        let mut route = match (self.coordinator, &url) {
            (Some(coordinator), Some(url)) => coordinator.route(url)?,
            _ => Route::Direct,
        };
        let mut backoff = Backoff::default();
        let mut budget = RateLimitBudget::default();
        let mut stalled_tries = 0;
        let mut max_length = partial.length;
        loop {
            let outcome = match &url {
                None => self.try_artifact(&mut partial).await?,
                Some(_) if route == Route::Relayed => self.try_relay(&mut partial).await?,
                Some(url) => self.try_url(url, &mut partial, copy.is_some(), &mut budget).await?,
            };
            let (cause, may_retry) = match outcome {
                Outcome::Complete => return self.verify_and_store(partial.path).await,
                Outcome::Unchanged => return copy.context("the cache has no copy"),
                Outcome::Waited => continue,
                Outcome::Broken(cause) => (cause, true),
                Outcome::Blocked(cause) => (cause, false),
            };
            // Offline, an earlier copy from the same URL is good enough: the result names its hash.
            if let Some(copy) = &copy
                && partial.length == 0
            {
                return Ok(copy.clone());
            }
            if partial.length > max_length {
                max_length = partial.length;
            } else if route == Route::DirectThenRelayed {
                route = Route::Relayed;
            } else {
                stalled_tries += 1;
                if !may_retry || stalled_tries == self.limits.patience.max_stalled_tries() {
                    return Err(cause);
                }
            }
            backoff.wait().await;
        }
    }

    fn open_partial(&self) -> anyhow::Result<Partial<'_>> {
        let max_bytes = self.file.size_bytes.unwrap_or(self.limits.max_bytes);
        if max_bytes > self.limits.max_bytes {
            let limit = text::bytes(self.limits.max_bytes);
            bail!(Refused(format!("the file is larger than the limit of {limit}")));
        }
        let partial = Partial::open(self.partial_path(), max_bytes, self.progress)?;
        if let Some(size) = self.file.size_bytes {
            self.cache.check_free_space("the download", size.saturating_sub(partial.length))?;
        }
        Ok(partial)
    }

    /// A download that may use no copy resumes only from what its own URL sent.
    fn partial_path(&self) -> PathBuf {
        let key = self.file.cache_key();
        let of_url = || Digest::of(format!("{:?} {key}", self.file.url));
        self.cache.partial(if self.limits.use_copies { key } else { of_url() })
    }

    async fn verify_and_store(&self, download: PathBuf) -> anyhow::Result<Stored> {
        self.progress.phase(format!("checking {}", self.file.name));
        let path = download.clone();
        let digest = blocking(move || Digest::of_reader(fs::File::open(path)?)).await?;
        if let Some(expected) = self.file.digest
            && expected != digest
        {
            fs::remove_file(&download)?;
            bail!(
                "its SHA-256 is {}, not {}; the download was discarded",
                digest.hex(),
                expected.hex()
            );
        }
        let path = self.cache.insert(&download, digest)?;
        if self.file.digest.is_none() {
            let note = UrlNote { digest: Some(digest), ..self.url_note() };
            self.cache.write_note(self.file.cache_key(), &note)?;
        }
        Ok((path, digest))
    }

    async fn try_url(
        &self,
        url: &Url,
        partial: &mut Partial<'_>,
        has_copy: bool,
        budget: &mut RateLimitBudget,
    ) -> anyhow::Result<Outcome> {
        if let Err(offline) = self.hub.check_online(url) {
            return Ok(Outcome::Blocked(offline));
        }
        let url = &parse_url(&github::locate(url.as_str())?)?;
        let known_version = self.url_note().version;
        let mut request = self.hub.authorize(downloader(url)?.get(url.clone()), url);
        if partial.length > 0 {
            let rest = format!("bytes={}-", partial.length);
            // Only a digest would catch a mixture of two versions. Without one, the download
            // resumes only if the server confirms that the version is the same.
            if self.file.digest.is_some() {
                request = request.header(RANGE, rest);
            } else if let Some(version) = &known_version {
                request = request.header(RANGE, rest).header(IF_RANGE, version);
            }
        }
        let response = match self.limits.patience.wait(request.send().map_err(root_cause)).await {
            Ok(response) => response,
            Err(error) => return Ok(Outcome::Broken(error)),
        };

        let headers = response.headers();
        let version =
            header(headers, "etag").or(header(headers, "last-modified")).map(str::to_owned);
        let is_resumed = header(headers, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {}-", partial.length)));
        match response.status() {
            StatusCode::OK if has_copy && version.is_some() && version == known_version => {
                return Ok(Outcome::Unchanged);
            }
            StatusCode::OK => partial.restart()?,
            StatusCode::PARTIAL_CONTENT if is_resumed => {}
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                partial.restart()?;
                return Ok(Outcome::Broken(anyhow!("the server cannot resume the download")));
            }
            StatusCode::TOO_MANY_REQUESTS if self.limits.patience == Patience::Long => {
                let wait = match budget.spend(headers) {
                    Ok(wait) => wait,
                    Err(used_up) => return Ok(Outcome::Blocked(used_up.into())),
                };
                self.progress.transferring(describe_wait(url, wait), self.file.size_bytes);
                self.progress.done(partial.length);
                tokio::time::sleep(wait).await;
                return Ok(Outcome::Waited);
            }
            status if status.is_server_error() => {
                return Ok(Outcome::Broken(anyhow!("HTTP {status}")));
            }
            _ => bail!(Refused(self.hub.explain(url, &response))),
        }
        if self.file.digest.is_none() {
            self.cache.write_note(self.file.cache_key(), &UrlNote { version, digest: None })?;
        }
        self.receive_body(response, partial).await
    }

    async fn receive_body(
        &self,
        mut response: Response,
        partial: &mut Partial<'_>,
    ) -> anyhow::Result<Outcome> {
        let remaining = response.content_length();
        self.cache.check_free_space("the download", remaining.unwrap_or(0))?;
        let total = remaining.map(|remaining| partial.length.saturating_add(remaining));
        let phase = format!("downloading {}", self.file.name);
        self.progress.transferring(phase, self.file.size_bytes.or(total));
        loop {
            match self.limits.patience.wait(response.chunk().map_err(root_cause)).await {
                Ok(Some(chunk)) => partial.append(&chunk)?,
                Ok(None) => return Ok(Outcome::Complete),
                Err(error) => return Ok(Outcome::Broken(error)),
            }
        }
    }

    async fn try_artifact(&self, partial: &mut Partial<'_>) -> anyhow::Result<Outcome> {
        let coordinator = self.coordinator.context("the file has no URL")?;
        let pieces = coordinator.artifact(self.file.cache_key(), partial.length).await?;
        self.receive_pieces(pieces, partial).await
    }

    async fn try_relay(&self, partial: &mut Partial<'_>) -> anyhow::Result<Outcome> {
        let coordinator = self.coordinator.context("there is no coordinator")?;
        // The coordinator looks for this exact text in the run, so the parsed URL would not do.
        let url = self.file.url.as_deref().context("the file has no URL")?;
        // Without a digest, nothing would catch a mixture of two versions.
        if self.file.digest.is_none() {
            partial.restart()?;
        }
        let pieces = coordinator.relay(url, partial.length).await?;
        self.receive_pieces(pieces, partial).await
    }

    /// Appends what the coordinator streams to the partial file.
    async fn receive_pieces(
        &self,
        mut pieces: Pieces,
        partial: &mut Partial<'_>,
    ) -> anyhow::Result<Outcome> {
        self.progress.transferring(format!("fetching {}", self.file.name), self.file.size_bytes);
        loop {
            match self.limits.patience.wait(pieces.try_next()).await {
                Ok(Some(piece)) => partial.append(&piece)?,
                Ok(None) => return Ok(Outcome::Complete),
                Err(error) => return Ok(Outcome::Broken(error)),
            }
        }
    }

    fn url_note(&self) -> UrlNote {
        self.cache.read_note(self.file.cache_key()).unwrap_or_default()
    }
}
