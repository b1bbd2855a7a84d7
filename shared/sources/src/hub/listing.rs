//! Asks the Hub's API for a repository's commit and files.

use std::time::Duration;

use anyhow::{anyhow, bail};
use regatta_shared::{
    base::{digest::Digest, text::Invalid},
    plan::HubReference,
    spec::model::{Format, ModelFile, ModelSource, part_name},
};
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::Url;

use super::{config::Hub, select};
use crate::{
    cache::Cache,
    http::{cannot_fetch, downloader, header, read_body},
    lookup::Lookup,
    progress::Reporter,
    rate_limit::RateLimitBudget,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGE_BYTES: usize = 32 << 20;
const MAX_PAGES: usize = 20;

pub(crate) struct Lister<'a> {
    pub(crate) hub: &'a Hub,
    pub(crate) cache: &'a Cache,
    pub(crate) progress: &'a Reporter,
    /// Refuse a link to the next page unless it stays on a [`Hub::model_host`].
    pub(crate) model_hosts_only: bool,
}

/// A repository at one commit. The cache stores it as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    commit: String,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: String,
    size: Option<u64>,
    /// Absent for a small file. Git itself stores those, so the commit pins them.
    lfs: Option<Lfs>,
}

#[derive(Serialize, Deserialize)]
struct Lfs {
    /// The file's SHA-256. A gated repository shows asterisks to a user without access.
    oid: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

impl Lister<'_> {
    /// Lists the repository that a reference names. A commit's listing never changes, so it is
    /// fetched once. A branch's is fetched each time.
    ///
    /// An [`Invalid`] error lies in the reference. Any other error lies in reaching the Hub.
    pub(crate) async fn list(&self, reference: &HubReference) -> anyhow::Result<Lookup<Listing>> {
        let HubReference { repository, revision, .. } = reference;
        let key = Digest::of(format!("listing {} {repository} {revision}", self.hub.endpoint()?));
        if let Some(stored) = self.cache.read_note::<Listing>(key)
            && stored.commit == *revision
        {
            return Ok(Lookup { value: stored, notice: None });
        }
        let answer = self.fetch_listing(reference).await;
        Lookup::fresh_or_stored(self.cache, key, repository, answer).map_err(|error| {
            if error.is::<Invalid>() {
                return error;
            }
            let offline_fix = "copy it here and give its path in the plan";
            cannot_fetch(error, &reference.to_string(), offline_fix)
        })
    }

    async fn fetch_listing(&self, reference: &HubReference) -> anyhow::Result<Listing> {
        let HubReference { repository, revision, .. } = reference;
        let section = if reference.is_dataset() { "api" } else { "api/models" };
        let base = join(&self.hub.endpoint()?, &[section, repository]);
        let mut budget = RateLimitBudget::default();

        let response = self.get(&join(&base, &["revision", revision]), &mut budget).await?;
        let commit = read_json::<Revision>(response).await?.sha;

        let mut url = join(&base, &["tree", &commit]);
        url.set_query(Some("recursive=true"));
        let mut entries = Vec::new();
        for _ in 0..MAX_PAGES {
            let response = self.get(&url, &mut budget).await?;
            let next_page = next_page(&response);
            entries.extend(read_json::<Vec<Entry>>(response).await?);
            let Some(next_page) = next_page else { break };
            if self.model_hosts_only && self.hub.model_host(&next_page).is_none() {
                bail!(Invalid(format!(
                    "the repository's listing continues at {}, which a coordinator does not fetch \
                     from; submit the plan with `regatta run`",
                    next_page.origin().ascii_serialization()
                )));
            }
            url = next_page;
        }

        for lfs in entries.iter().filter_map(|entry| entry.lfs.as_ref()) {
            if lfs.oid.starts_with('*') {
                bail!(Invalid(self.hub.explain_gated()));
            }
            lfs.digest()?;
        }
        Ok(Listing { commit, entries })
    }

    async fn get(&self, url: &Url, budget: &mut RateLimitBudget) -> anyhow::Result<Response> {
        self.hub.check_online(url)?;
        let client = downloader(url)?;
        let request = || self.hub.authorize(client.get(url.clone()), url).timeout(REQUEST_TIMEOUT);
        let response = budget.send(request, self.progress).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                bail!(Invalid(self.hub.explain(url, &response)))
            }
            status => bail!("the Hub answered {status}"),
        }
    }
}

impl Listing {
    /// The model that a reference means. If the reference names no file, `quantize` chooses among
    /// the GGUF files.
    pub(crate) fn model(
        &self,
        hub: &Hub,
        reference: &HubReference,
        quantize: Option<&str>,
    ) -> anyhow::Result<ModelSource> {
        let (format, paths) =
            select::model_files(&self.paths(), reference.file.as_deref(), quantize)?;
        let mut files = Vec::new();
        for path in &paths {
            let file = self.file(hub, reference, path)?;
            let name = if format == Format::Safetensors { part_name(path) } else { file.name };
            files.push(ModelFile { name, ..file });
        }
        // A safetensors model is the whole repository, so its origin names no file.
        let named_file = if format == Format::Safetensors { None } else { paths.first().cloned() };
        Ok(ModelSource { format, origin: self.origin(reference, named_file), files })
    }

    /// The one file that a reference names, and the reference pinned to this commit.
    pub(crate) fn named_file(
        &self,
        hub: &Hub,
        reference: &HubReference,
    ) -> anyhow::Result<(ModelFile, String)> {
        let path = select::dataset_file(&self.paths(), reference.file.as_deref())?;
        Ok((self.file(hub, reference, path)?, self.origin(reference, Some(path.to_owned()))))
    }

    fn paths(&self) -> Vec<&str> {
        self.entries.iter().map(|entry| entry.path.as_str()).collect()
    }

    fn origin(&self, reference: &HubReference, file: Option<String>) -> String {
        let repository = reference.repository.clone();
        HubReference { repository, revision: self.commit.clone(), file }.to_string()
    }

    fn file(&self, hub: &Hub, reference: &HubReference, path: &str) -> anyhow::Result<ModelFile> {
        let Some(entry) = self.entries.iter().find(|entry| entry.path == path) else {
            bail!(Invalid(format!("the repository lacks the part {path}")));
        };
        let url = join(&hub.endpoint()?, &[&reference.repository, "resolve", &self.commit, path]);
        Ok(ModelFile {
            name: path.rsplit('/').next().unwrap_or(path).to_owned(),
            size_bytes: entry.size,
            digest: entry.lfs.as_ref().map(Lfs::digest).transpose()?,
            url: Some(url.into()),
        })
    }
}

impl Lfs {
    fn digest(&self) -> anyhow::Result<Digest> {
        self.oid.parse().map_err(|_| anyhow!("the Hub's listing has a hash that is not a SHA-256"))
    }
}

async fn read_json<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    let url = response.url().clone();
    let body = read_body(response, MAX_PAGE_BYTES).await?;
    serde_json::from_slice(&body).map_err(|_| anyhow!("{url} did not answer as the Hub does"))
}

/// Reads `Link: <URL>; rel="next"`.
fn next_page(response: &Response) -> Option<Url> {
    let mut links = header(response.headers(), "link")?.split(',');
    let next = links.find(|link| link.contains("rel=\"next\""))?;
    next.split(['<', '>']).nth(1)?.parse().ok()
}

/// Appends paths to a URL, and escapes every special character in them except `/`.
fn join(base: &Url, paths: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(paths.iter().flat_map(|path| path.split('/')));
    }
    url
}
