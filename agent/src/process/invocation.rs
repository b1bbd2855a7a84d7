//! Describes a command as plain data, so that an executor can run it here or somewhere else.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    process::ExitStatus,
};

use regatta_sources::hub::TOKEN_VARIABLES;

use super::log::{ErrorParser, parse_plain_error};

/// Prefixes of the variables that no program inherits, besides the Hub's [`TOKEN_VARIABLES`]. They
/// hold the agent's secrets, or would load other code into a Python environment.
const ALWAYS_HIDDEN: &[&str] = &["PYTHONPATH", "PYTHONHOME", "REGATTA_", "LMX_API_KEY"];

/// Turns the exit status of a client, such as `adb`, into that of the program that it ran.
pub(crate) type StatusReader = Box<dyn Fn(ExitStatus) -> ExitStatus + Send + Sync>;

pub(crate) struct Invocation {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    /// Changes to the inherited environment, applied in order. `None` removes the variable.
    pub(crate) env: Vec<(OsString, Option<OsString>)>,
    /// The working directory. By default the agent's own.
    pub(crate) folder: Option<PathBuf>,
    /// The program's name in messages.
    pub(crate) name: String,
    /// Whether stdout is kept apart from the log, for `Process::read_stdout`.
    pub(crate) captures_stdout: bool,
    /// A command line that runs after the program has ended, even if the agent was killed.
    pub(crate) cleanup: Vec<OsString>,
    pub(crate) parse_error: ErrorParser,
    /// Whether the program starts workers, which talk through sockets and shared memory. It then
    /// gets a temporary folder of its own, and more time to stop.
    pub(crate) has_workers: bool,
    /// Whether the program's folder leads the PATH, as in an activated Python environment.
    pub(crate) is_activated: bool,
    pub(crate) read_status: Option<StatusReader>,
}

impl Invocation {
    pub(crate) fn new(program: impl AsRef<Path>) -> Self {
        let invocation = Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            env: Vec::new(),
            folder: None,
            name: file_name(program.as_ref()),
            captures_stdout: false,
            cleanup: Vec::new(),
            parse_error: parse_plain_error,
            has_workers: false,
            is_activated: false,
            read_status: None,
        };
        invocation.hide(ALWAYS_HIDDEN).hide(&TOKEN_VARIABLES)
    }

    pub(crate) fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub(crate) fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), Some(value.as_ref().to_owned())));
        self
    }

    pub(crate) fn envs(
        self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        variables.into_iter().fold(self, |invocation, (name, value)| invocation.env(name, value))
    }

    /// Removes the inherited variables whose names start with any of the prefixes.
    pub(crate) fn hide(mut self, prefixes: &[&str]) -> Self {
        let hidden = env::vars_os().filter(|(name, _)| has_prefix(name, prefixes));
        self.env.extend(hidden.map(|(name, _)| (name, None)));
        self
    }

    pub(crate) fn capture_stdout(self) -> Self {
        Self { captures_stdout: true, ..self }
    }
}

/// Whether a variable is hidden from a program that also hides `prefixes`.
pub(crate) fn is_hidden(name: &str, prefixes: &[&str]) -> bool {
    let lists = [ALWAYS_HIDDEN, &TOKEN_VARIABLES, prefixes];
    lists.iter().any(|prefixes| has_prefix(name.as_ref(), prefixes))
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub(crate) fn find_on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| is_executable(path))
}

fn has_prefix(name: &OsStr, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_from_every_program() {
        for name in ["REGATTA_API_KEY", "HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN"] {
            assert!(is_hidden(name, &[]), "{name}");
        }
        assert!(!is_hidden("PATH", &[]));
    }
}
