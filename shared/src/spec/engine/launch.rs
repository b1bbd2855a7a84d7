//! Where an engine's program comes from.

use serde::{Deserialize, Serialize};

use super::{release::Release, source::Source};
use crate::{
    base::{digest::Digest, text::Invalid, url::parse_url},
    fleet::agent::check_word,
};

/// How an agent gets or reaches an engine. `spec.proto` documents each variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    Package { version: String, platforms: Vec<String>, pinned: bool },
    Installed,
    Registered { name: String },
    Archive { url: String, digest: Digest },
    Image { reference: String },
    Existing { url: String, api_key_env: Option<String> },
    Release(Release),
    Source(Source),
}

impl Launch {
    /// Checks the text in each variant, because the text becomes part of a command line or a
    /// folder's name.
    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::Package { version, .. } => check_version(version),
            Self::Installed => Ok(()),
            Self::Release(release) => release.check(),
            Self::Source(source) => source.check(),
            Self::Registered { name } => check_word(name),
            Self::Archive { url, .. } | Self::Existing { url, .. } => parse_url(url).map(drop),
            Self::Image { reference } => {
                let plain =
                    reference.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
                if plain && reference.starts_with(char::is_alphanumeric) && reference.len() <= 500 {
                    return Ok(());
                }
                Err(Invalid::new("an image is NAME, NAME:TAG or NAME@sha256:DIGEST"))
            }
        }
    }

    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Existing { url, .. } => Some(url),
            _ => None,
        }
    }
}

/// Allows only letters, digits and dots, because a version becomes part of a package query and a
/// folder's name.
pub fn check_version(version: &str) -> Result<(), Invalid> {
    let plain = version.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    if plain && version.starts_with(|c: char| c.is_ascii_digit()) && version.len() <= 32 {
        return Ok(());
    }
    Err(Invalid::new(
        "a version looks like \"9222\" or \"0.24.0\", or is \"latest\" or \"installed\"",
    ))
}
