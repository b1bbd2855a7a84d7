//! An engine that each agent builds from source.
//!
//! A repository, a ref and a CMake option all end up on a command line, so each is held to a form
//! that no program can take for an option or a command.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    base::{
        digest::Digest,
        limits,
        text::{self, Invalid},
    },
    spec::model::ModelFile,
};

/// After a ref, this stands for the commit at which the ref branched off. No name in git has a `^`.
pub const BASE_SUFFIX: &str = "^base";
/// How a job's `reason` starts if the commit itself does not build. Any other failure, such as a
/// missing network or tool, says nothing about the commit.
pub const DOES_NOT_BUILD: &str = "cannot compile";
/// How the phase starts in which an agent counts a build's steps.
pub const COMPILING: &str = "compiling";
const SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];
const MAX_REPOSITORY_BYTES: usize = 1_000;
const MAX_REF_BYTES: usize = 200;
const SHORT_COMMIT_CHARS: usize = 9;

/// `spec.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub repository: String,
    pub reference: Option<String>,
    pub commit: Option<String>,
    pub snapshot: Option<ModelFile>,
    pub modified: bool,
}

impl Source {
    /// Another commit of the same repository. It has no snapshot, so an agent reads a folder at the
    /// same path on its own machine.
    pub fn at(&self, commit: &str) -> Self {
        Self {
            repository: self.repository.clone(),
            commit: Some(commit.to_owned()),
            ..Self::default()
        }
    }

    pub fn is_folder(&self) -> bool {
        is_folder(&self.repository)
    }

    /// The commit, and what tells a folder's own changes from any others.
    pub fn revision(&self) -> String {
        let commit = self.commit.as_deref().map(short_commit);
        let files = self.snapshot.as_ref().and_then(|snapshot| snapshot.digest);
        let short = |digest: Digest| short_commit(&digest.hex()).to_owned();
        match (commit, files.map(short)) {
            (Some(commit), Some(files)) if self.modified => {
                format!("{commit} with changes {files}")
            }
            (Some(commit), _) => commit.to_owned(),
            (None, files) => format!("files {}", files.unwrap_or_default()),
        }
    }

    /// Checks a source that freezing has resolved.
    pub fn check(&self) -> Result<(), Invalid> {
        check_repository(&self.repository)?;
        self.reference.as_deref().map_or(Ok(()), check_ref)?;
        match (&self.commit, &self.snapshot) {
            (Some(commit), _) if !is_commit(commit) => {
                Err(Invalid::new("a source's commit is its full hash, in lower case"))
            }
            (None, None) => Err(Invalid::new("a source needs a commit or a snapshot")),
            (_, Some(snapshot)) if snapshot.artifact().is_none() => {
                Err(Invalid::new("a source's snapshot is an artifact, with a digest and no URL"))
            }
            (_, snapshot) => snapshot.iter().try_for_each(ModelFile::check),
        }
    }
}

pub fn short_commit(commit: &str) -> &str {
    commit.get(..SHORT_COMMIT_CHARS).unwrap_or(commit)
}

/// Whether the text is a full SHA-1 hash, as git prints one.
pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// A repository's URL without the endings that make no difference to a host.
pub fn bare_name(repository: &str) -> &str {
    let repository = repository.trim_end_matches('/');
    repository.strip_suffix(".git").unwrap_or(repository)
}

/// Git takes a text with a colon before its first slash for a URL.
pub fn is_folder(repository: &str) -> bool {
    !repository.split('/').next().unwrap_or_default().contains(':')
}

/// Accepts an absolute path, a URL, or ssh's short form `git@HOST:PATH`.
pub fn check_repository(repository: &str) -> Result<(), Invalid> {
    let refuse = |problem: &str| {
        Err(Invalid(format!(
            "{problem}; a source is a folder, or a git URL such as \
             https://github.com/ggml-org/llama.cpp"
        )))
    };
    if repository.len() > MAX_REPOSITORY_BYTES || repository.contains(char::is_control) {
        return refuse("this is too long, or has several lines");
    }
    // An owner's pattern matches the start of the text, so the rest must not lead elsewhere.
    if repository.split(['/', ':']).any(|part| part == "..") {
        return refuse("`..` is not allowed here");
    }
    if repository.starts_with('/') {
        return Ok(());
    }
    let is_plain = repository.chars().all(|c| c.is_ascii_alphanumeric() || "._-~+@:/".contains(c));
    let url = match repository.split_once(':') {
        _ if repository.contains("://") => Url::parse(repository).ok(),
        Some((host, path)) if host.contains('@') && !path.starts_with(['-', ':']) => {
            Url::parse(&format!("ssh://{host}/{path}")).ok()
        }
        _ => None,
    };
    let Some(url) = url.filter(|url| is_plain && SCHEMES.contains(&url.scheme())) else {
        return refuse("git cannot be given this address");
    };
    if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) {
        return Err(Invalid::new(
            "a source is stored with the run, so it cannot hold a user or a token; give those to \
             git's credential helper on each machine",
        ));
    }
    if url.username().starts_with('-') || url.host_str().is_some_and(|host| host.starts_with('-')) {
        return refuse("a user or a host cannot start with a dash");
    }
    Ok(())
}

/// Accepts the name of a tag, a branch or a commit, and nothing else of git's syntax.
pub fn check_ref(reference: &str) -> Result<(), Invalid> {
    let name = reference.strip_suffix(BASE_SUFFIX).unwrap_or(reference);
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-+/".contains(c));
    let starts_well = name.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    if is_plain && starts_well && !name.contains("..") && name.len() <= MAX_REF_BYTES {
        return Ok(());
    }
    Err(Invalid(format!(
        "`{}` is not a ref; give a tag, a branch, a commit, or a pull request as \"pull/123\"",
        text::shorten(&text::one_line(reference), limits::NAME_CHARS)
    )))
}

/// Gives the usual ways to write a pull request the one spelling `pull/123`.
pub fn standard_ref(reference: &str) -> String {
    let reference = reference.trim();
    let name = reference.strip_suffix(BASE_SUFFIX).unwrap_or(reference);
    match pull_request(name) {
        Some(number) => format!("pull/{number}{}", &reference[name.len()..]),
        None => reference.to_owned(),
    }
}

/// The number in `pull/123`, `pr/123`, `#123` or `refs/pull/123/head`.
pub fn pull_request(reference: &str) -> Option<u32> {
    let reference = reference.to_ascii_lowercase();
    let prefixes = ["refs/pull/", "pull/", "pr/", "#"];
    let rest = prefixes.iter().find_map(|prefix| reference.strip_prefix(prefix))?;
    rest.strip_suffix("/head").unwrap_or(rest).parse().ok()
}

pub fn check_cmake_option(name: &str, value: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Err(Invalid(format!(
            "`{name}` is not the name of a CMake option; write it without -D, as in \
             cmake = {{ GGML_RPC = true }}"
        )));
    }
    if value.contains(char::is_control) || name.len() + value.len() > limits::VARIABLE_BYTES {
        return Err(Invalid(format!("the value of {name} must be one line of at most 4 KiB")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures;

    #[test]
    fn a_repository_is_a_path_or_a_url_that_git_only_fetches() {
        for repository in [
            "https://github.com/ggml-org/llama.cpp",
            "git@git.example:lab/llama.cpp.git",
            "ssh://git@git.example:2222/lab/llama.cpp",
            "file:///srv/llama.cpp",
            "/home/a b/llama.cpp",
        ] {
            assert_eq!(check_repository(repository), Ok(()), "{repository}");
        }
        for repository in [
            "",
            "relative/path",
            "--upload-pack=x",
            "ext::sh",
            "helper://git.example/a",
            "ssh://-oOption/a",
            "-o@git.example:a",
            "git@git.example:-a",
            "https://token@git.example/a",
            "https://git.example/allowed/../other",
            "https://git.example/allowed/%2e%2e/other",
            "/srv/allowed/../other",
        ] {
            assert!(check_repository(repository).is_err(), "{repository}");
        }
    }

    #[test]
    fn a_pull_request_has_one_spelling() {
        for written in ["#12", "PR/12", " pull/12 ", "pull/12/head", "refs/pull/12/head"] {
            assert_eq!(standard_ref(written), "pull/12");
        }
        assert_eq!(standard_ref("#12^base"), "pull/12^base");
        assert_eq!(standard_ref("pr/faster"), "pr/faster");
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn no_ref_is_an_option_a_refspec_or_a_range(text in "[-+a1/.:^~@{ =*]{0,6}") {
            if check_ref(&standard_ref(&text)).is_ok() {
                let name = text.trim();
                prop_assert!(!name.starts_with(['-', '+']) && !name.contains(".."));
                prop_assert!(!name.contains([':', '^', '~', '@', ' ', '*']));
            }
        }
    }
}
