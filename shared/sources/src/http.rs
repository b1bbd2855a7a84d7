//! HTTP clients, with the timeouts and limits that every download shares.

use std::time::Duration;

use regatta_shared::base::url::is_loopback;

use crate::hosts::redirect_policy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A mirror can take 5 minutes to fetch a file that it does not have yet.
pub const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// A request that failed although the network may work: the host turned the request down, the disk
/// is full, or the user asked to stay offline. The message names the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refused(pub(crate) String);

/// Starts an HTTP client that trusts the system's root certificates and follows proxy variables.
pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("regatta/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
}

/// Builds a client for downloads from `url`. Loopback never goes through a proxy.
pub fn downloader(url: &url::Url) -> reqwest::Result<reqwest::Client> {
    let mut builder = builder().read_timeout(READ_TIMEOUT).redirect(redirect_policy(url));
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    builder.build()
}

/// Keeps only an error's innermost cause. For a network fault, the outer ones add nothing.
pub fn root_cause(error: impl Into<anyhow::Error>) -> anyhow::Error {
    anyhow::Error::msg(error.into().root_cause().to_string())
}

/// Reads a response's body, and fails if the body is longer than `limit` bytes.
pub async fn read_body(mut response: reqwest::Response, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= limit, "the response is longer than {limit} bytes");
    }
    Ok(body)
}

pub(crate) fn header<'a>(headers: &'a reqwest::header::HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Says what could not be fetched. Adds `offline_fix` only if the network may be at fault.
pub(crate) fn cannot_fetch(error: anyhow::Error, what: &str, offline_fix: &str) -> anyhow::Error {
    if error.is::<Refused>() {
        return error.context(format!("cannot fetch {what}"));
    }
    error.context(format!("cannot fetch {what} (without a network, {offline_fix})"))
}
