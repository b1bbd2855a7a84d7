//! Runs git in one repository.
//!
//! Every URL and ref must have passed the checks in `spec::engine::source`, so that git cannot take
//! it for an option.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use regatta_shared::spec::engine::source::is_commit;
use regatta_sources::download::Fetcher;

use super::tools;
use crate::process::{Invocation, stdout_of};

/// A whole clone of llama.cpp is 400 MB, which takes 11 minutes at 5 Mbit/s.
const TIMEOUT: Duration = Duration::from_secs(1_800);
/// These are set inside a git hook, and would lead git to another repository.
const HIDDEN: &[&str] = &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"];
const VARIABLES: [(&str, &str); 7] = [
    // The protocols that are left out run a command that the URL names.
    ("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file"),
    // Nobody is there to type a password.
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("SSH_ASKPASS", "false"),
    // A transfer ends after a minute of silence.
    ("GIT_HTTP_LOW_SPEED_LIMIT", "1"),
    ("GIT_HTTP_LOW_SPEED_TIME", "60"),
    // Reading a user's repository must not write its index.
    ("GIT_OPTIONAL_LOCKS", "0"),
];

#[derive(Clone)]
pub(crate) struct Git {
    program: PathBuf,
    folder: PathBuf,
    follows_redirects: bool,
}

impl Git {
    /// Installs git if the machine lacks it.
    pub(crate) async fn find(
        fetcher: &Fetcher<'_>,
        follows_redirects: bool,
    ) -> anyhow::Result<Self> {
        let program = tools::program(fetcher, "git").await?;
        Ok(Self { program, folder: fetcher.cache.folder(""), follows_redirects })
    }

    pub(super) fn in_folder(&self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self.clone() }
    }

    /// Returns what git prints.
    pub(super) async fn run(&self, arguments: &[&str]) -> anyhow::Result<String> {
        stdout_of(self.command(arguments), TIMEOUT).await
    }

    /// The commit that a revision names, if there is one.
    pub(super) async fn commit_of(&self, revision: &str) -> Option<String> {
        let peeled = format!("{revision}^{{commit}}");
        let printed = self.run(&["rev-parse", "--verify", &peeled]).await.ok()?;
        Some(printed.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    /// Writes a commit's files to `archive`, as a .tar.gz.
    pub(super) async fn archive(&self, commit: &str, archive: &Path) -> anyhow::Result<()> {
        let command = self.command(&["archive", "--format=tar.gz", "-1", "--output"]);
        stdout_of(command.arg(archive).arg(commit), TIMEOUT).await.map(drop)
    }

    fn command(&self, arguments: &[&str]) -> Invocation {
        let mut git = Invocation::new(&self.program).hide(HIDDEN).envs(VARIABLES);
        if !self.follows_redirects {
            git = git.args(["-c", "http.followRedirects=false"]);
        }
        // Maintenance would go on in the background, during a measurement.
        let git = git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false", "-C"]);
        Invocation { parse_error, ..git.arg(&self.folder).args(arguments) }
    }
}

fn parse_error(line: &str) -> Option<&str> {
    line.strip_prefix("fatal: ").or(line.strip_prefix("error: "))
}
