//! The keys of a plan that say where an engine comes from.

use super::{Located, PlanError, table::Table};
use crate::{
    base::{text::Invalid, url::parse_url},
    spec::{
        engine::{
            Launch,
            release::{Release, check_tag},
            source::{self, Source},
        },
        engine_kind::PrivateKind,
    },
};

/// Freezing replaces this version with the newest one in the package registry.
pub const LATEST: &str = "latest";
const INSTALLED: &str = "installed";

/// A section may have only one of the first six keys. `sha256` goes with `archive`, and the rest
/// with `source`.
pub(super) const KEYS: &[&str] = &[
    "version",
    "release",
    "build",
    "image",
    "archive",
    "source",
    "sha256",
    "ref",
    "cmake",
    "with_base",
];

/// The one key that chooses the build, if there is one.
pub(super) fn chosen_by(section: &Table<'_>) -> Result<Option<&'static str>, PlanError> {
    // A `ref` can stand for its `source`, which a variant or an override takes from its engine.
    let keys = KEYS[..6]
        .iter()
        .map(|key| if *key == "source" && section.has("ref") { "ref" } else { *key });
    let mut given = keys.filter(|key| section.has(key));
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => {
            Err(section.place(second).error(format!("give `{first}` or `{second}`, not both")))
        }
        (first, _) if section.has("sha256") != (first == Some("archive")) => Err(section
            .place(first.unwrap_or("sha256"))
            .error("`archive` and its `sha256` go together")),
        (first, _) => Ok(first),
    }
}

pub(super) fn default_package(kind: PrivateKind) -> Launch {
    let platforms = kind.platforms.iter().map(|platform| platform.to_string()).collect();
    Launch::Package { version: kind.version.to_owned(), platforms, pinned: false }
}

/// The build that a section asks for, if it asks for one. `engine` is the `[[engine]]` section that
/// the section is, or belongs to.
pub(super) fn private(
    section: &Table<'_>,
    engine: &Table<'_>,
    kind: Option<PrivateKind>,
) -> Result<Option<Launch>, PlanError> {
    let Some(key) = chosen_by(section)? else { return Ok(None) };
    let Some((kind, given)) = kind.zip(section.word(key)?) else {
        return Err(section
            .place(key)
            .error("a server that already runs has its own build; remove this or `url`"));
    };
    let word = given.value.trim().to_owned();
    let launch = match (key, section.parsed("sha256")?) {
        ("version", _) => version(&word.to_lowercase(), kind),
        ("source" | "ref", _) if kind.build.cmake.is_none() => {
            return Err(given.error("only llama-cpp can be built from a `source`"));
        }
        ("source" | "ref", _) => return Ok(Some(Launch::Source(read_source(section, engine)?))),
        ("release", _) if kind.build.releases.is_none() => {
            return Err(given.error("only llama-cpp and ollama have a `release`; use `version`"));
        }
        ("release", _) => {
            check_tag(&word).map_err(|invalid| given.error(invalid))?;
            Launch::Release(Release { tag: word.to_lowercase(), ..Release::default() })
        }
        ("build", _) => Launch::Registered { name: word },
        ("image", _) if !kind.takes_image() => {
            return Err(given.error("only llama-cpp, vllm and sglang can come from an `image`"));
        }
        ("archive", _) if !kind.has_releases => {
            return Err(given.error("only llama-cpp can come from an `archive`"));
        }
        (_, Some(digest)) => Launch::Archive { url: word, digest },
        (_, None) => Launch::Image { reference: word },
    };
    if !matches!(&launch, Launch::Package { version, .. } if version == LATEST) {
        launch.check().map_err(|invalid| given.error(invalid))?;
    }
    Ok(Some(launch))
}

/// Freezing makes a folder's path absolute, and finds the commit.
fn read_source(section: &Table<'_>, engine: &Table<'_>) -> Result<Source, PlanError> {
    let missing = || section.place("ref").error("a `ref` needs a `source`: a git URL or a folder");
    let given = section.text("source")?.or(engine.text("source")?).ok_or_else(missing)?;
    let repository = given.value.trim();
    if repository.is_empty() || !source::is_folder(repository) {
        source::check_repository(repository).map_err(|invalid| given.error(invalid))?;
    }
    let standard = |written: &String| {
        let reference = source::standard_ref(written);
        source::check_ref(&reference).map(|()| reference)
    };
    let reference = section.word("ref")?.map(|written| written.try_map(standard)).transpose()?;
    Ok(Source {
        repository: repository.to_owned(),
        reference: reference.map(|reference| reference.value),
        ..Source::default()
    })
}

/// Only the default version's platforms are known here. Freezing looks up those of other versions.
fn version(word: &str, kind: PrivateKind) -> Launch {
    if word == INSTALLED {
        return Launch::Installed;
    }
    // Releases are tagged b9222 and v0.24.0, but packages have the bare number.
    let version = word.trim_start_matches(['b', 'v']).to_owned();
    let platforms = if version == kind.version { kind.platforms } else { &[] };
    let platforms = platforms.iter().map(|platform| platform.to_string()).collect();
    Launch::Package { version, platforms, pinned: true }
}

pub(super) fn existing(section: &Table<'_>, url: Located<&str>) -> Result<Launch, PlanError> {
    let url = url.try_map(|url| parse_url(url))?;
    if let Some((name, _)) = url.value.query_pairs().find(|(name, _)| names_a_secret(name)) {
        return Err(url.error(format!(
            "a URL is stored with the run, so its query cannot hold `{name}`; put a server's key \
             in REGATTA_API_KEY on the agent"
        )));
    }
    let api_key_env = section.text("api_key_env")?.map(|name| name.try_map(|name| variable(name)));
    let api_key_env = api_key_env.transpose()?.map(|name| name.value);
    let text = url.value.as_str();
    let text = if url.value.query().is_some() { text } else { text.trim_end_matches('/') };
    Ok(Launch::Existing { url: text.to_owned(), api_key_env })
}

/// Whether a query's parameter has a name that services use for a key or a signature.
fn names_a_secret(parameter: &str) -> bool {
    let endings = ["key", "token", "secret", "password", "sig", "signature", "code", "auth"];
    endings.iter().any(|ending| parameter.to_lowercase().ends_with(ending))
}

/// Accepts only upper-case names, so that an API key that is pasted here by mistake is refused and
/// never stored.
fn variable(name: &str) -> Result<String, Invalid> {
    let plain = name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_');
    if !plain || name.is_empty() {
        let message = "give the name of a variable, such as \"OPENAI_API_KEY\", not the key itself";
        return Err(Invalid::new(message));
    }
    Ok(name.to_owned())
}
