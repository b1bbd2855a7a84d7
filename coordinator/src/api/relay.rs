//! Relays a model or an engine to an agent, and keeps no copy.
//!
//! The relay fetches only from the Hub, Ollama's library, GitHub's releases and conda-forge,
//! so a plan cannot use it to reach the coordinator's own network.

use std::time::Duration;

use regatta_shared::{
    base::url::{parse_url, without_query},
    spec::{
        engine::{Engine, Launch},
        run::RunSpec,
    },
};
use regatta_sources::{
    download::is_on_conda_forge, github, http, hub::Hub, progress::Reporter,
    rate_limit::RateLimitBudget,
};
use reqwest::{Client, RequestBuilder, Response, StatusCode, header};
use tonic::Status;
use url::Url;

/// An agent can fall back on another build, so a silent host must not hold it up.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// A download in progress.
pub(crate) struct Relay {
    source: Source,
    response: Response,
    /// How much of the body to drop, because the host ignored the request for a range.
    bytes_to_skip: u64,
}

/// The part of a file that an agent asked for.
struct Source {
    hub: Hub,
    client: Client,
    url: Url,
    offset: u64,
}

impl Relay {
    /// Starts to download a file that the run needs, from `offset` on.
    pub(crate) async fn open(spec: &RunSpec, url: &str, offset: u64) -> Result<Self, Status> {
        let hub = Hub::from_env();
        let is_model = spec.model_files().any(|file| file.url.as_deref() == Some(url));
        let is_archive = spec.engines.iter().any(|engine| has_archive(engine, url));
        let started = match parse_url(url) {
            Ok(url) if is_model && hub.model_host(&url).is_some() => {
                Self::start(hub, url, offset).await
            }
            Ok(url) if is_on_conda_forge(&url) => Self::start(hub, url, offset).await,
            Ok(url) if is_archive && github::is_release_asset(&url) => {
                let start = tokio::time::timeout(RELEASE_TIMEOUT, Self::start(hub, url, offset));
                start.await.unwrap_or_else(|_| Err(anyhow::anyhow!("the host did not answer")))
            }
            _ => {
                return Err(Status::permission_denied(
                    "the coordinator relays only this run's models, from the Hub or Ollama's \
                     library, and its engines, from GitHub's releases or conda-forge",
                ));
            }
        };
        started.map_err(|error| cannot_fetch(url, &error))
    }

    async fn start(hub: Hub, url: Url, offset: u64) -> anyhow::Result<Self> {
        let url = parse_url(&github::locate(url.as_str())?)?;
        hub.check_online(&url)?;
        let source = Source { hub, client: http::downloader(&url)?, url, offset };
        let response = source.request().send().await?;
        // The agent's call would time out during a rate limit, so the stream does the waiting.
        let bytes_to_skip = match response.status() {
            StatusCode::TOO_MANY_REQUESTS => 0,
            _ => source.bytes_to_skip(&response)?,
        };
        Ok(Self { source, response, bytes_to_skip })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, Status> {
        if self.response.status() == StatusCode::TOO_MANY_REQUESTS {
            let waited = self.wait_for_rate_limit().await;
            waited.map_err(|error| cannot_fetch(self.source.url.as_str(), &error))?;
        }
        let chunk = self.response.chunk().await;
        let chunk =
            chunk.map_err(|_| Status::unavailable("the coordinator's download broke off"))?;
        Ok(chunk.map(|chunk| {
            let skipped = self.bytes_to_skip.min(chunk.len() as u64);
            self.bytes_to_skip -= skipped;
            chunk[skipped as usize..].to_vec()
        }))
    }

    async fn wait_for_rate_limit(&mut self) -> anyhow::Result<()> {
        let source = &self.source;
        let progress = Reporter::default();
        self.response = RateLimitBudget::default().send(|| source.request(), &progress).await?;
        self.bytes_to_skip = source.bytes_to_skip(&self.response)?;
        Ok(())
    }
}

impl Source {
    fn request(&self) -> RequestBuilder {
        let request = self.hub.authorize(self.client.get(self.url.clone()), &self.url);
        match self.offset {
            0 => request,
            offset => request.header(header::RANGE, format!("bytes={offset}-")),
        }
    }

    fn bytes_to_skip(&self, response: &Response) -> anyhow::Result<u64> {
        match response.status() {
            StatusCode::OK => Ok(self.offset),
            StatusCode::PARTIAL_CONTENT => Ok(0),
            // The agent already has the whole file, and the body is only an error page.
            StatusCode::RANGE_NOT_SATISFIABLE => Ok(u64::MAX),
            _ => anyhow::bail!(self.hub.explain(&self.url, response)),
        }
    }
}

fn has_archive(engine: &Engine, wanted: &str) -> bool {
    engine.build_files().iter().any(|file| file.url.as_deref() == Some(wanted))
        || engine
            .launches()
            .any(|launch| matches!(launch, Launch::Archive { url, .. } if url == wanted))
}

fn cannot_fetch(url: &str, error: &anyhow::Error) -> Status {
    Status::failed_precondition(format!(
        "the coordinator cannot fetch {} either: {}",
        without_query(url),
        error.root_cause()
    ))
}
