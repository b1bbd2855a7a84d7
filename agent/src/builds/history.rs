//! Finds the commits that refs name, in a user's folder or in a copy of a remote's history.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use regatta_shared::{
    base::{
        digest::Digest,
        text::{self, Invalid},
    },
    spec::engine::source::{self, BASE_SUFFIX},
};
use regatta_sources::{
    cache,
    catalog::{Commit, GitContext},
    github,
};

use super::git::Git;

/// llama.cpp had about this many commits after three years.
const MAX_COMMITS: usize = 10_000;
/// Where GitHub and GitLab keep the commits of a pull request.
const PULL_REQUEST_FOLDERS: [&str; 2] = ["refs/pull", "refs/merge-requests"];

pub(crate) struct History {
    git: Git,
    repository: String,
    /// Held for a remote's copy, which other processes may want to update.
    _lock: Option<File>,
}

impl History {
    /// Of a remote, only the commits are fetched and not their files: 10 MB for llama.cpp.
    pub(crate) async fn open(
        git: &Git,
        repository: &str,
        context: GitContext<'_>,
    ) -> anyhow::Result<Self> {
        source::check_repository(repository)?;
        if source::is_folder(repository) {
            let git = git.in_folder(Path::new(repository));
            let opened = git.run(&["rev-parse", "--git-dir"]).await;
            opened.map_err(|error| Invalid(format!("cannot read {repository}: {error:#}")))?;
            return Ok(Self { git, repository: repository.to_owned(), _lock: None });
        }
        context.progress.phase(format!("reading the history of {repository}"));
        let url = &github::locate(repository)?;
        let name = format!("history-{}", Digest::of(url).hex());
        let clone = |folder: PathBuf| async move {
            let folder = folder.to_string_lossy();
            git.run(&["clone", "--quiet", "--bare", "--filter=tree:0", "--", url, &folder]).await?;
            Ok(format!("the history of {repository}"))
        };
        let cannot_fetch = || format!("cannot fetch {repository}");
        let copy = context.cache.package(&name, clone).await.with_context(cannot_fetch)?;
        let lock = cache::lock(copy.prefix.join("regatta.lock"), || ()).await?;
        let git = git.in_folder(&copy.prefix);
        let history = Self { git, repository: repository.to_owned(), _lock: Some(lock) };
        history.fetch(&["refs/heads/*", "refs/tags/*"]).await.with_context(cannot_fetch)?;
        Ok(history)
    }

    pub(crate) async fn resolve(&self, reference: &str) -> anyhow::Result<String> {
        let reference = source::standard_ref(reference);
        source::check_ref(&reference)?;
        match reference.strip_suffix(BASE_SUFFIX) {
            Some(name) => self.base_of(name).await,
            None => self.commit_named(&reference).await,
        }
    }

    /// Lists the commits from `first` to `last` along first parents, oldest first, with both ends.
    pub(crate) async fn commits(&self, first: &str, last: &str) -> anyhow::Result<Vec<Commit>> {
        let oldest = self.resolve(first).await?;
        let newest = self.resolve(last).await?;
        let limit = format!("--max-count={MAX_COMMITS}");
        let format = "--format=%H %<(200,trunc)%s";
        let arguments =
            ["log", "--first-parent", "--no-show-signature", &limit, format, &newest, "--"];
        let mut commits = Vec::new();
        for line in self.git.run(&arguments).await?.lines() {
            let Some((hash, subject)) = line.split_once(' ') else { continue };
            commits.push(Commit { hash: hash.to_owned(), subject: text::one_line(subject.trim()) });
            if hash == oldest {
                commits.reverse();
                return Ok(commits);
            }
        }
        bail!(Invalid(format!(
            "{first} is not among the {} that lead to {last}; give the older one first, and both \
             from one branch",
            text::counted(commits.len(), "commit")
        )))
    }

    async fn commit_named(&self, name: &str) -> anyhow::Result<String> {
        let commit = match source::pull_request(name) {
            Some(number) => self.pull_request(number, "head").await,
            None => self.git.commit_of(name).await,
        };
        let missing = match source::pull_request(name) {
            Some(number) if source::is_folder(&self.repository) => {
                format!("pull request {number}; give the repository's URL as the `source`")
            }
            Some(number) => format!("pull request {number}; set `ref` to one that exists"),
            None if name.starts_with("pull/") => {
                format!("{name}; set `ref` to a pull request's number, as in pull/123")
            }
            None => format!("tag, branch or commit named {name}"),
        };
        Ok(commit.ok_or_else(|| Invalid(format!("{} has no {missing}", self.repository)))?)
    }

    /// `part` is `head` for the pull request itself, or `merge` for its trial merge. The ref is
    /// fetched each time, because an earlier copy may be out of date.
    async fn pull_request(&self, number: u32, part: &str) -> Option<String> {
        for folder in PULL_REQUEST_FOLDERS {
            let name = format!("{folder}/{number}/{part}");
            if (source::is_folder(&self.repository) || self.fetch(&[&name]).await.is_ok())
                && let Some(commit) = self.git.commit_of(&name).await
            {
                return Some(commit);
            }
        }
        None
    }

    /// The commit at which `name` left the branch that it is to be merged into. The branch's tip
    /// would not do, because it has other people's changes too.
    async fn base_of(&self, name: &str) -> anyhow::Result<String> {
        let commit = self.commit_named(name).await?;
        let no_base = |cause: &str| {
            Invalid(format!("{name} {cause}, so it has no base; list both commits in `ref`"))
        };
        let target = self.target_of(name).await;
        let target = target.ok_or_else(|| no_base("is in a repository with no main branch"))?;
        let base = self.git.run(&["merge-base", &target, &commit]).await;
        let base = base.map_err(|_| no_base("shares no commit with the main branch"))?;
        // A folder's HEAD is the base of the changes that are not committed yet.
        if base.trim() == commit && !(name == "HEAD" && source::is_folder(&self.repository)) {
            bail!(no_base("is already part of the main branch"));
        }
        Ok(base.trim().to_owned())
    }

    /// The tip of the branch that `name` is to be merged into.
    async fn target_of(&self, name: &str) -> Option<String> {
        let mut candidates = Vec::new();
        if let Some(number) = source::pull_request(name) {
            let merge = self.pull_request(number, "merge").await;
            candidates.extend(merge.map(|merge| format!("{merge}^1")));
        }
        // In a user's folder, HEAD is the branch that they work on.
        let is_folder = source::is_folder(&self.repository);
        let main: &[&str] = if is_folder { &["origin/HEAD", "main", "master"] } else { &["HEAD"] };
        candidates.extend(main.iter().map(|name| name.to_string()));
        for candidate in candidates {
            if let Some(commit) = self.git.commit_of(&candidate).await {
                return Some(commit);
            }
        }
        None
    }

    async fn fetch(&self, names: &[&str]) -> anyhow::Result<()> {
        let refspecs: Vec<_> = names.iter().map(|name| format!("+{name}:{name}")).collect();
        let mut arguments = vec!["fetch", "--quiet", "--prune", "--", "origin"];
        arguments.extend(refspecs.iter().map(String::as_str));
        self.git.run(&arguments).await.map(drop)
    }
}
