//! Lists the assets of a release on GitHub, and sends requests for GitHub to a mirror.
//!
//! A run always stores GitHub's own addresses. Each machine turns them into those of its mirror.

use std::{
    env,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, anyhow, bail};
use regatta_shared::{
    base::{digest::Digest, text::Invalid, url::parse_url},
    plan::LATEST,
    spec::{
        engine::release::{Release, check_tag},
        engine_kind::ReleaseInfo,
        model::ModelFile,
    },
};
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use url::Url;

use crate::{
    cache::Cache,
    http::{downloader, header, read_body, root_cause},
    lookup::Lookup,
};

pub const GITHUB: &str = "https://github.com";
const API: &str = "https://api.github.com";
pub(crate) const MIRROR_VARIABLE: &str = "REGATTA_GITHUB_URL";
const TOKEN_VARIABLE: &str = "REGATTA_GITHUB_TOKEN";
/// GitHub answers within a second, and a plan that names no build can do without the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// GitHub allows an address 60 calls an hour without a token, and a release rarely changes.
const MAX_LISTING_AGE: Duration = Duration::from_secs(24 * 3_600);
/// Long enough for all the engines of one plan to wait for a silent host only once.
const PAUSE_AFTER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LISTING_BYTES: usize = 8 << 20;

pub struct GitHub {
    cache: Cache,
    timed_out_at: Mutex<Option<Instant>>,
}

#[derive(Serialize, Deserialize)]
struct Listing {
    tag_name: String,
    assets: Vec<Asset>,
}

#[derive(Serialize, Deserialize)]
struct Asset {
    name: String,
    size: u64,
    /// Absent for an asset that was uploaded before June 2025.
    digest: Option<String>,
}

impl GitHub {
    pub fn new(cache: Cache) -> Self {
        Self { cache, timed_out_at: Mutex::default() }
    }

    /// Lists the builds of a release that have digests. `tag` may be `latest`. The error is an
    /// [`Invalid`] if there is no such release.
    pub async fn release(&self, info: &ReleaseInfo, tag: &str) -> anyhow::Result<Lookup<Release>> {
        let mut listing = self.listing(info.repository, tag).await?;
        let has_asset = |name: &&str| listing.value.assets.iter().any(|asset| asset.name == *name);
        if let Some(name) = info.tag_asset.filter(has_asset) {
            let url = locate(&asset_url(info.repository, &listing.value.tag_name, name))?;
            let tag = String::from_utf8(self.get(parse_url(&url)?, None).await?)?;
            listing = self.listing(info.repository, tag.trim()).await?;
        }
        let Listing { tag_name: tag, assets } = listing.value;
        check_tag(&tag)?;
        let with_digest = |asset: Asset| {
            Some(ModelFile {
                size_bytes: Some(asset.size),
                digest: Some(asset.digest?.parse().ok()?),
                url: Some(asset_url(info.repository, &tag, &asset.name)),
                name: asset.name,
            })
        };
        let files: Vec<_> = assets.into_iter().filter_map(with_digest).collect();
        let release = Release { builds: (info.builds)(&files), tag, ..Release::default() };
        release.check()?;
        Ok(Lookup { value: release, notice: listing.notice })
    }

    async fn listing(&self, repository: &str, tag: &str) -> anyhow::Result<Lookup<Listing>> {
        check_tag(tag)?;
        // A mirror has the layout of GitHub Enterprise.
        let api = mirror()?.map_or(API.to_owned(), |mirror| format!("{mirror}/api/v3"));
        let which = if tag == LATEST { tag.to_owned() } else { format!("tags/{tag}") };
        let url = parse_url(&format!("{api}/repos/{repository}/releases/{which}"))?;
        let key = Digest::of(format!("release {url}"));
        if let Some((listed_at, listing)) = self.cache.read_note::<(SystemTime, Listing)>(key)
            && listed_at.elapsed().is_ok_and(|age| age < MAX_LISTING_AGE)
            && tag != LATEST
        {
            return Ok(Lookup { value: listing, notice: None });
        }
        let token = env::var(TOKEN_VARIABLE).ok().filter(|token| !token.trim().is_empty());
        let answer = self.get(url, token).await.and_then(|body| {
            let listing: Listing =
                serde_json::from_slice(&body).context("the answer is not a release")?;
            Ok((SystemTime::now(), listing))
        });
        let subject = format!("the release {tag} of {repository}");
        let Lookup { value: (_, value), notice } =
            Lookup::fresh_or_stored(&self.cache, key, &subject, answer)?;
        Ok(Lookup { value, notice })
    }

    async fn get(&self, url: Url, token: Option<String>) -> anyhow::Result<Vec<u8>> {
        let host = url.host_str().unwrap_or_default().to_owned();
        let silent = || anyhow!("{host} did not answer within {} s", TIMEOUT.as_secs());
        if self.timed_out_at.lock().await.is_some_and(|at| at.elapsed() < PAUSE_AFTER_TIMEOUT) {
            return Err(silent());
        }
        let mut request = downloader(&url)?.get(url);
        if let Some(token) = token {
            request = request.bearer_auth(token.trim());
        }
        let exchange = async {
            let sent = request.send().await.map_err(root_cause);
            let response = sent.with_context(|| format!("cannot reach {host}"))?;
            let is_used_up = header(response.headers(), "x-ratelimit-remaining") == Some("0");
            match response.status() {
                StatusCode::OK => read_body(response, MAX_LISTING_BYTES).await,
                StatusCode::NOT_FOUND => bail!(Invalid(format!("{host} has no such release"))),
                status if is_used_up || status == StatusCode::TOO_MANY_REQUESTS => {
                    bail!("the rate limit of {host} is used up; set {TOKEN_VARIABLE} to raise it")
                }
                status => bail!("{host} answered HTTP {status}"),
            }
        };
        let Ok(answer) = tokio::time::timeout(TIMEOUT, exchange).await else {
            *self.timed_out_at.lock().await = Some(Instant::now());
            return Err(silent());
        };
        answer
    }
}

/// Where this machine finds `address`: at its mirror, if the address is GitHub's.
pub fn locate(address: &str) -> anyhow::Result<String> {
    let Some(path) = address.strip_prefix(GITHUB).filter(|path| path.starts_with('/')) else {
        return Ok(address.to_owned());
    };
    Ok(format!("{}{path}", mirror()?.as_deref().unwrap_or(GITHUB)))
}

/// Whether the URL is that of an asset of any project's release.
pub fn is_release_asset(url: &Url) -> bool {
    let parts: Vec<_> = url.path_segments().into_iter().flatten().collect();
    url.origin().ascii_serialization() == GITHUB
        && !url.path().contains('%')
        && matches!(parts[..], [_, _, "releases", "download", _, _])
}

/// The URL is not taken from the listing, because a mirror's listing may name the mirror.
fn asset_url(repository: &str, tag: &str, name: &str) -> String {
    format!("{GITHUB}/{repository}/releases/download/{tag}/{name}")
}

fn mirror() -> anyhow::Result<Option<String>> {
    let text = env::var(MIRROR_VARIABLE).unwrap_or_default();
    let mirror = text.trim().trim_end_matches('/');
    if mirror.is_empty() || mirror == GITHUB {
        return Ok(None);
    }
    // Not an `Invalid`, which callers would report as a mistake in the plan.
    parse_url(mirror).map_err(|error| anyhow!("{MIRROR_VARIABLE}: {error}"))?;
    Ok(Some(mirror.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_s_asset_on_github_counts_as_one() {
        for (url, expected) in [
            ("https://github.com/a/b/releases/download/v1/c.tgz", true),
            ("https://github.com/a/b/archive/refs/heads/c.tgz", false),
            ("https://github.com/a/b/releases/download/v1/..%2f..%2fc", false),
            ("https://github.com.example/a/b/releases/download/v1/c.tgz", false),
            ("http://github.com/a/b/releases/download/v1/c.tgz", false),
        ] {
            assert_eq!(is_release_asset(&url.parse().unwrap()), expected, "{url}");
        }
    }
}
