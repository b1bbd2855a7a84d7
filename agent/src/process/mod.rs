//! Starts a program on this machine, keeps its log, and stops its whole process tree.

mod invocation;
mod log;

use std::{
    fs::File,
    io::{self, Read as _, Seek as _},
    os::unix::process::ExitStatusExt as _,
    process::{Command, ExitStatus},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow, bail};
use regatta_host::ProcessGroup;
use regatta_sources::blocking;
use tokio::time::{Instant, sleep, timeout};

#[cfg(test)]
pub(crate) use self::log::failure_cause;
use self::{
    invocation::StatusReader,
    log::{ErrorParser, Log},
};
pub(crate) use self::{
    invocation::{Invocation, file_name, find_on_path, is_executable, is_hidden},
    log::parse_plain_error,
};
use crate::sync::{Shared, locked};

/// The time limit for a program that only answers a question, such as `--version`.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
/// Enough to read several hundred gigabytes from a slow disk.
const READY_TIMEOUT: Duration = Duration::from_secs(1_800);
const STOP_GRACE: Duration = Duration::from_secs(3);
/// Workers that are killed leave their shared memory behind. SGLang checks for a stop every 5 seconds.
const WORKERS_STOP_GRACE: Duration = Duration::from_secs(20);
const MAX_STDOUT_BYTES: u64 = 16 << 20;
const SIGKILL: i32 = 9;

/// A program that was started. Dropping it kills the program and all of its children.
pub(crate) struct Process {
    name: String,
    command_line: String,
    id: u32,
    group: Shared<ProcessGroup>,
    log: Shared<Log>,
    stdout: Option<File>,
    parse_error: ErrorParser,
    stop_grace: Duration,
    read_status: Option<StatusReader>,
}

/// Runs a program to its end, and returns its stdout and stderr together.
pub(crate) async fn output_of(invocation: Invocation) -> anyhow::Result<String> {
    let process = Process::spawn(invocation)?;
    process.wait(QUERY_TIMEOUT).await?;
    Ok(process.log())
}

/// Runs a program to its end, and returns its stdout. Its stderr only explains a failure.
pub(crate) async fn stdout_of(invocation: Invocation, limit: Duration) -> anyhow::Result<String> {
    let process = Process::spawn(invocation.capture_stdout())?;
    process.wait(limit).await?;
    Ok(process.read_stdout()?)
}

impl Process {
    pub(crate) fn spawn(invocation: Invocation) -> anyhow::Result<Self> {
        let stop_grace = if invocation.has_workers { WORKERS_STOP_GRACE } else { STOP_GRACE };
        let Invocation {
            program,
            args,
            env,
            folder,
            name,
            captures_stdout,
            cleanup,
            parse_error,
            read_status,
            ..
        } = invocation;
        let mut command_line = file_name(&program);
        command_line.extend(args.iter().map(|argument| format!(" {}", argument.display())));
        let mut command = Command::new(&program);
        command.args(args);
        for (variable, value) in env {
            match value {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
        if let Some(folder) = &folder {
            command.current_dir(folder);
        }

        let (mut reader, writer) = io::pipe()?;
        let stdout = if captures_stdout {
            let file = tempfile::tempfile_in(folder.unwrap_or_else(std::env::temp_dir))?;
            command.stdout(file.try_clone()?);
            Some(file)
        } else {
            command.stdout(writer.try_clone()?);
            None
        };
        command.stderr(writer);
        let group = ProcessGroup::with_cleanup(command, &cleanup)
            .with_context(|| format!("cannot start {}", program.display()))?;

        let log = Shared::<Log>::default();
        let thread_log = log.clone();
        std::thread::Builder::new().name("engine log".into()).spawn(move || {
            let mut buffer = [0; 8 << 10];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                locked(&thread_log).push(&buffer[..count]);
            }
            locked(&thread_log).is_complete = true;
        })?;
        let id = group.id();
        let group = Arc::new(group.into());
        Ok(Self {
            name,
            command_line,
            id,
            group,
            log,
            stdout,
            parse_error,
            stop_grace,
            read_status,
        })
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    pub(crate) fn command_line(&self) -> &str {
        &self.command_line
    }

    pub(crate) fn log(&self) -> String {
        locked(&self.log).text()
    }

    /// Returns the stdout that was captured, and appends it to the log.
    pub(crate) fn read_stdout(&self) -> io::Result<String> {
        let mut bytes = Vec::new();
        if let Some(mut file) = self.stdout.as_ref() {
            file.rewind()?;
            file.take(MAX_STDOUT_BYTES).read_to_end(&mut bytes)?;
        }
        locked(&self.log).push(&bytes);
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the likely cause of a failure that the program survived.
    pub(crate) async fn failure_cause(&self) -> String {
        // Another thread reads the log, and it may not have read the error yet.
        sleep(Duration::from_millis(100)).await;
        log::failure_cause(&self.log(), self.parse_error)
    }

    /// Polls until `is_ready` returns true. Fails with the cause if the program dies first.
    pub(crate) async fn wait_until_ready<F: Future<Output = bool>>(
        &self,
        is_ready: impl Fn() -> F,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            let is_ready = is_ready().await;
            self.check_alive("did not start").await?;
            if is_ready {
                return Ok(());
            }
            if started.elapsed() > READY_TIMEOUT {
                bail!("{} was not ready after {} minutes", self.name, READY_TIMEOUT.as_secs() / 60);
            }
            // This loop measures the load time, so it polls often enough for an error of about 1%.
            let interval = started.elapsed() / 100;
            sleep(interval.clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
        }
    }

    /// Waits for a program that ends by itself. Fails with the cause unless the program succeeds.
    pub(crate) async fn wait(&self, limit: Duration) -> anyhow::Result<()> {
        let exit = async {
            loop {
                match self.exit_status() {
                    Some(status) => return status,
                    None => sleep(Duration::from_millis(10)).await,
                }
            }
        };
        let status =
            timeout(limit, exit).await.map_err(|_| anyhow!("{} did not end in time", self.name))?;
        self.wait_for_log().await;
        if status.success() { Ok(()) } else { self.check_alive("failed").await }
    }

    /// If the program has ended, fails with "NAME `what_happened`" and the cause from its log.
    pub(crate) async fn check_alive(&self, what_happened: &str) -> anyhow::Result<()> {
        let Some(status) = self.exit_status() else { return Ok(()) };
        self.wait_for_log().await;
        let status = match status.signal() {
            Some(SIGKILL) => "killed, perhaps for lack of memory".to_owned(),
            _ => status.to_string(),
        };
        let cause = log::failure_cause(&self.log(), self.parse_error);
        bail!("{} {what_happened} ({status}): {cause}", self.name)
    }

    /// If a call failed because the program died, replaces its error with the cause from the log.
    pub(crate) async fn explain<T>(&self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        if outcome.is_err() {
            self.check_alive("died").await?;
        }
        outcome
    }

    /// Sends SIGTERM to the process tree, and SIGKILL if it has not ended in time.
    pub(crate) async fn stop(&self) {
        let group = self.group.clone();
        let grace = self.stop_grace;
        blocking(move || locked(&group).stop(grace)).await;
        self.wait_for_log().await;
    }

    /// Kills the process tree at once, and blocks until it has gone.
    pub(crate) fn kill(&self) {
        locked(&self.group).stop(Duration::ZERO);
    }

    /// A program that is being stopped does not count as running.
    pub(crate) fn is_running(&self) -> bool {
        self.group.try_lock().is_ok_and(|mut group| group.exit_status().is_none())
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        let status = locked(&self.group).exit_status()?;
        Some(self.read_status.as_ref().map_or(status, |read| read(status)))
    }

    /// Waits half a second at most, because a child that outlives the program can hold the pipe open.
    async fn wait_for_log(&self) {
        for _ in 0..100 {
            if locked(&self.log).is_complete {
                return;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}
