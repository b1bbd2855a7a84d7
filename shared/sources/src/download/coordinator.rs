//! What a download needs from an agent's coordinator.

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use regatta_shared::base::digest::Digest;
use url::Url;

/// The channel that packages come from. A coordinator relays any of its files.
pub const CONDA_FORGE: &str = "https://conda.anaconda.org/conda-forge";

/// The files that an agent can get from its coordinator.
#[async_trait]
pub trait CoordinatorFiles: Sync {
    /// Says how to reach a URL. Fails if the agent's owner does not allow the URL.
    fn route(&self, url: &Url) -> anyhow::Result<Route>;

    /// Streams an artifact, from byte `offset` on.
    async fn artifact(&self, digest: Digest, offset: u64) -> anyhow::Result<Pieces>;

    /// Streams a URL that the coordinator fetches for the agent, from byte `offset` on.
    async fn relay(&self, url: &str, offset: u64) -> anyhow::Result<Pieces>;
}

pub fn is_on_conda_forge(url: &Url) -> bool {
    let path = url.as_str().strip_prefix(CONDA_FORGE);
    path.is_some_and(|path| path.starts_with('/') && !path.contains('%'))
}

/// How a download reaches its URL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Direct,
    /// Directly at first, and through the coordinator if that fails.
    DirectThenRelayed,
    Relayed,
}

pub type Pieces = BoxStream<'static, anyhow::Result<Vec<u8>>>;
