//! Engines as a run knows them. The adapters that drive them live in the agent.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    model::Format,
    settings::{Setting, Settings},
    text::Invalid,
};

/// An engine with one choice of settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    pub kind: String,
    pub label: String,
    pub launch: Launch,
    pub settings: Settings,
    pub abilities: Abilities,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    Package { version: String, platforms: Vec<String> },
    Installed,
    Existing { url: String, api_key_env: Option<String> },
}

impl Launch {
    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Existing { url, .. } => Some(url),
            _ => None,
        }
    }
}

/// What an engine can do when an agent starts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    pub format: Option<Format>,
    pub split_files: bool,
    pub cache_off: bool,
}

/// What an adapter declares, so that plans can be checked against it.
#[derive(Clone, Copy, Debug)]
pub struct EngineKind {
    pub name: &'static str,
    /// Absent if agents cannot start it.
    pub private: Option<PrivateKind>,
    /// The settings that a server which already runs can take. Absent if `url` is not supported.
    pub existing: Option<&'static [Setting]>,
}

/// How an agent gets and starts an engine.
#[derive(Clone, Copy, Debug)]
pub struct PrivateKind {
    pub package: &'static str,
    /// The version that this release was tested with.
    pub version: &'static str,
    /// The platforms that have that version.
    pub platforms: &'static [&'static str],
    pub program: &'static str,
    pub settings: &'static [Setting],
    pub abilities: Abilities,
}

/// What an engine said about itself once it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineFacts {
    pub build: String,
    pub version: Option<String>,
    pub commit: Option<String>,
    pub cpu_features: Vec<String>,
    pub device: Option<String>,
    pub settings: Settings,
    pub served_model: Option<String>,
    pub command: Option<String>,
}

/// Parses the address of a server or a download. Runs store it, so it may hold no password.
pub fn parse_url(text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
        .ok_or_else(|| Invalid::new("a URL starts with http:// or https:// and a host"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Invalid::new(
            "a URL is stored with the run, so it cannot hold a user or password; \
             put a server's key in REGATTA_API_KEY on the agent",
        ));
    }
    Ok(url)
}

/// Whether the URL names the machine that uses it.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// A version becomes part of a package query and a folder's name, so it must be plain.
pub fn check_version(version: &str) -> Result<(), Invalid> {
    let plain = version.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    if plain && version.starts_with(|c: char| c.is_ascii_digit()) && version.len() <= 32 {
        return Ok(());
    }
    Err(Invalid::new(
        "a version looks like \"9222\" or \"0.24.0\", or is \"latest\" or \"installed\"",
    ))
}
