//! Runs the `regatta` binary as a user would, and checks what it prints.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use nix::{sys::signal::Signal, unistd::Pid};
use regatta_testkit::eventually;
use serde_json::Value;
use tempfile::TempDir;

/// A temporary working folder, with its own Regatta home, cache and environment variables.
pub(crate) struct User {
    folder: TempDir,
    program: PathBuf,
    variables: Vec<(String, String)>,
}

/// A running command. Dropping this value kills the command.
pub(crate) struct Running {
    child: Child,
    line: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// A finished command.
pub(crate) struct Output {
    line: String,
    code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl User {
    pub(crate) fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            program: env!("CARGO_BIN_EXE_regatta").into(),
            variables: Vec::new(),
        }
    }

    /// Sets an environment variable for every later command.
    pub(crate) fn with(mut self, variable: &str, value: &str) -> Self {
        self.variables.push((variable.to_owned(), value.to_owned()));
        self
    }

    /// Runs another release's binary in place of this one.
    pub(crate) fn with_program(self, program: &Path) -> Self {
        Self { program: program.to_owned(), ..self }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Writes an executable shell script.
    pub(crate) fn write_program(&self, name: &str, script: &str) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        // A shell writes the file. If this process did, a child that another test forks meanwhile
        // would inherit the open file, and running the script would fail with "Text file busy".
        let write = Command::new("sh")
            .args(["-c", r#"printf '#!/bin/sh\n%s' "$1" > "$0" && chmod +x "$0""#])
            .arg(self.path(name))
            .arg(script)
            .status();
        assert!(write.unwrap().success());
        self
    }

    /// Starts `regatta` with the arguments in `line`, which are split at spaces.
    pub(crate) fn start(&self, line: &str) -> Running {
        self.start_with_stdout(line, Stdio::from)
    }

    /// Runs a command whose stdout is a pipe that nothing reads any more.
    pub(crate) fn run_into_closed_pipe(&self, line: &str) -> Output {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        self.start_with_stdout(line, |_| writer.into()).wait()
    }

    /// `redirect` gets the file that [`Running`] reads as the command's stdout.
    fn start_with_stdout(&self, line: &str, redirect: impl FnOnce(File) -> Stdio) -> Running {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let stdout = self.path(&format!("stdout-{number}"));
        let stderr = self.path(&format!("stderr-{number}"));
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("REGATTA_")) {
            command.env_remove(name);
        }
        let child = command
            .args(line.split(' '))
            .current_dir(&self.folder)
            .envs([("REGATTA_HOME", self.path("home")), ("REGATTA_CACHE", self.path("cache"))])
            // Other tests keep the machine busy, so rounds would be measured again at random.
            .env("REGATTA_REMEASURE", "0")
            // No test calls GitHub. Nothing listens on this port, so engines come from conda-forge.
            .env("REGATTA_GITHUB_URL", "http://127.0.0.1:1")
            .envs(self.variables.clone())
            .stdin(Stdio::null())
            .stdout(redirect(File::create(&stdout).unwrap()))
            .stderr(File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        Running { child, line: line.to_owned(), stdout, stderr }
    }

    pub(crate) fn run(&self, line: &str) -> Output {
        self.start(line).wait()
    }

    pub(crate) fn run_plan(&self, plan: &str) -> Output {
        self.write("plan.toml", plan).run("run plan.toml --json")
    }

    /// The raw samples of the latest run.
    pub(crate) fn samples(&self) -> Vec<Value> {
        self.run("show --samples")
            .exits(0)
            .stdout
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    }
}

impl Running {
    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// Waits until the command prints `text` on stderr, and returns the rest of that line.
    pub(crate) fn says(&mut self, text: &str) -> String {
        eventually(&format!("`{}` prints {text}", self.line), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let stderr = fs::read_to_string(&self.stderr).unwrap();
            let rest = stderr
                .split_once(text)
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(
                rest.is_some() || !has_ended,
                "`{}` ended without printing {text}:\n{stderr}",
                self.line
            );
            rest
        })
    }

    /// The first line on stdout, once the command has printed all of it.
    pub(crate) fn printed(&self) -> Option<String> {
        Some(fs::read_to_string(&self.stdout).unwrap().split_once('\n')?.0.to_owned())
    }

    pub(crate) fn wait(mut self) -> Output {
        let status =
            eventually(&format!("`{}` ends", self.line), || self.child.try_wait().unwrap());
        let stdout = fs::read_to_string(&self.stdout).unwrap();
        let stderr = fs::read_to_string(&self.stderr).unwrap();
        Output { line: self.line.clone(), code: status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!(
                "`regatta {}` printed:\n{}",
                self.line,
                fs::read_to_string(&self.stderr).unwrap_or_default()
            );
        }
    }
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "regatta {}\n{:.3000}\n{}",
            self.line,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts the exit code, and that stderr contains `text`.
    #[track_caller]
    pub(crate) fn complains(self, code: i32, text: &str) -> Self {
        assert_has(&self.stderr, text);
        self.exits(code)
    }

    pub(crate) fn json(&self) -> Value {
        self.stdout.parse().unwrap()
    }

    pub(crate) fn results(&self) -> Vec<Value> {
        self.json()["results"].as_array().unwrap().clone()
    }

    /// The first result in the JSON on stdout.
    pub(crate) fn result(&self) -> Value {
        self.results().remove(0)
    }
}

#[track_caller]
pub(crate) fn assert_has(whole: impl ToString, part: &str) {
    let whole = whole.to_string();
    assert!(whole.contains(part), "`{part}` is not in:\n{whole}");
}
