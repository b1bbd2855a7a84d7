//! One connection to a phone. Once it has dropped or gone silent, it is never used again.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::shell::{exited, script_status, with_exit_code};
use crate::process::{Invocation, stdout_of};

/// A phone that has frozen is still listed, and only this limit shows that it is gone.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const LOST: &str = "the phone stopped answering; check its cable and `adb devices`";

#[derive(Clone)]
pub(super) struct Link {
    adb: PathBuf,
    /// Unlike the serial number, adb's number for the connection may appear in a log.
    transport: String,
    pub(super) lost: CancellationToken,
}

impl Link {
    pub(super) fn new(adb: &Path, transport: u64) -> Self {
        Self {
            adb: adb.to_owned(),
            transport: transport.to_string(),
            lost: CancellationToken::new(),
        }
    }

    /// The command that runs a script on the phone, and that ends as the script does.
    pub(super) fn shell(&self, script: &str) -> Invocation {
        let lost = self.lost.clone();
        let read_status = move |status| {
            script_status(status).unwrap_or_else(|| {
                lost.cancel();
                exited(1)
            })
        };
        Invocation {
            name: "the phone's shell".to_owned(),
            read_status: Some(Box::new(read_status)),
            ..self.command().args(["shell", "-n", &with_exit_code(script)])
        }
    }

    /// Runs a script that takes no time, and returns its stdout.
    pub(super) async fn ask(&self, script: &str) -> anyhow::Result<String> {
        self.run(script, ANSWER_TIMEOUT).await
    }

    pub(super) async fn run(&self, script: &str, limit: Duration) -> anyhow::Result<String> {
        self.call(self.shell(script), limit).await
    }

    pub(super) async fn push(&self, from: &Path, to: &Path, limit: Duration) -> anyhow::Result<()> {
        self.call(self.command().arg("push").arg(from).arg(to), limit).await.map(drop)
    }

    /// Makes a port on the phone's loopback address reachable on this machine's.
    pub(super) async fn forward(&self, port: u16, phone_port: u16) -> anyhow::Result<()> {
        let ends = [port, phone_port].map(|port| format!("tcp:{port}"));
        let forward = self.command().args(["forward", "--no-rebind"]).args(ends);
        self.call(forward, ANSWER_TIMEOUT).await.map(drop)
    }

    /// A command line for this machine that stops forwarding `port`, and then runs a script on the
    /// phone.
    pub(super) fn cleanup(&self, port: Option<u16>, script: &str) -> Vec<OsString> {
        let line =
            r#"[ -z "$2" ] || "$0" -t "$1" forward --remove "$2"; exec "$0" -t "$1" shell -n "$3""#;
        let forward = port.map(|port| format!("tcp:{port}")).unwrap_or_default();
        let mut words = Vec::from(["/bin/sh", "-c", line].map(OsString::from));
        words.push(self.adb.clone().into());
        words.extend([self.transport.as_str(), forward.as_str(), script].map(OsString::from));
        words
    }

    fn command(&self) -> Invocation {
        Invocation::new(&self.adb).args(["-t", &self.transport])
    }

    async fn call(&self, command: Invocation, limit: Duration) -> anyhow::Result<String> {
        ensure!(!self.lost.is_cancelled(), LOST);
        match tokio::time::timeout(limit, stdout_of(command, 2 * limit)).await {
            Ok(Err(_)) if self.lost.is_cancelled() => Err(anyhow!(LOST)),
            Ok(outcome) => outcome,
            Err(_) => {
                self.lost.cancel();
                bail!(LOST)
            }
        }
    }
}
