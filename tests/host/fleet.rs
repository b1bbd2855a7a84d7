//! A coordinator and one agent, each in a process of its own.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context as _, ensure};
use regatta_host::ProcessGroup;
use regatta_testkit::{eventually, free_port};
use tempfile::TempDir;

pub(crate) struct Fleet {
    agent: ProcessGroup,
    _coordinator: ProcessGroup,
    login: Login,
}

struct Login {
    address: String,
    token: String,
    home: TempDir,
}

impl Fleet {
    /// Returns once the agent is online.
    pub(crate) fn start() -> anyhow::Result<Self> {
        let address = format!("127.0.0.1:{}", free_port());
        let mut login = Login { address, token: String::new(), home: tempfile::tempdir()? };
        login.token = stdout_of(login.command("token create --role admin"))?;
        let listen = format!("coordinator --listen {}", login.address);
        let coordinator = ProcessGroup::spawn(login.service(&listen))?;
        let agent = ProcessGroup::spawn(login.service("agent --name bench"))?;
        eventually("the agent is online", || {
            stdout_of(login.command("agents")).ok().filter(|agents| agents.contains("idle"))
        });
        Ok(Self { agent, _coordinator: coordinator, login })
    }

    /// Runs a plan to its end.
    pub(crate) fn run(&self, plan: &str) -> anyhow::Result<String> {
        fs::write(self.login.home.path().join("plan.toml"), plan)?;
        stdout_of(self.login.command("run plan.toml --json"))
    }

    pub(crate) fn agent_id(&self) -> u32 {
        self.agent.id()
    }

    /// A size in the agent's `/proc/PID/status`, such as `VmRSS`.
    pub(crate) fn agent_mb(&self, field: &str) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.agent.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        let kib = line.and_then(|line| line.split_whitespace().nth(1));
        Ok(kib.context("the agent has exited")?.parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Login {
    fn command(&self, line: &str) -> Command {
        let mut command = regatta(line, self.home.path(), self.home.path());
        command.envs([("REGATTA_COORDINATOR", &self.address), ("REGATTA_TOKEN", &self.token)]);
        command
    }

    fn service(&self, line: &str) -> Command {
        let mut command = self.command(line);
        command.stderr(Stdio::null());
        command
    }
}

/// A command of the binary, in local mode.
pub(crate) fn regatta(line: &str, home: &Path, cache: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_regatta"));
    command
        .args(line.split(' '))
        .current_dir(home)
        .envs([("REGATTA_HOME", home), ("REGATTA_CACHE", cache)])
        .env_remove("REGATTA_COORDINATOR")
        .env_remove("REGATTA_DATABASE_URL")
        // A round that was run again would add its time to every figure.
        .env("REGATTA_REMEASURE", "0");
    command
}

pub(crate) fn stdout_of(mut command: Command) -> anyhow::Result<String> {
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}

/// A plan of one round for the server on a port. `keys` are those of its one workload.
pub(crate) fn plan_for(port: u16, keys: &str) -> String {
    format!(
        "rounds = 1\n[[model]]\nname = 'model'\n[[engine]]\nkind = 'openai'\n\
         url = 'http://127.0.0.1:{port}/v1'\n[[workload]]\nkind = 'fixed'\nprompt_tokens = 32\n\
         warmup = 0\n{keys}\n"
    )
}
