//! A phone that has answered a probe, and Regatta's folder on it.
//!
//! In that folder, `files` and `builds` hold what was pushed, under its digest. `work` belongs to the
//! current attempt. Each file in `run` holds the process id of a program that Regatta started.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use regatta_host::android::{Description, PROBE_SCRIPT, READING_SCRIPT, Reading};
use regatta_shared::fleet::hardware::Hardware;
use regatta_sources::Cache;

use super::{link::Link, shell::quote};

/// Removing many gigabytes from flash storage takes a while.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Phone {
    pub(super) link: Link,
    pub(super) root: PathBuf,
    /// The phone as it was when it was attached.
    hardware: Arc<Hardware>,
}

impl Phone {
    pub(super) async fn open(link: Link, root: PathBuf, adb_serial: &str) -> anyhow::Result<Self> {
        let output = link.ask(PROBE_SCRIPT).await?;
        let hardware = Description::new(&output).hardware(adb_serial);
        let hardware = hardware.context("it names no Android version and model in `getprop`")?;
        Ok(Self { link, root, hardware: Arc::new(hardware) })
    }

    /// The name of the phone's agent. It stays the same over any cable and on any computer.
    pub fn name(&self) -> &str {
        &self.hardware.hostname
    }

    pub fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    /// Removes all that Regatta has put on the phone, once no job uses it. Returns the bytes freed.
    pub async fn remove_files(&self, cache: &Cache, on_wait: impl Fn()) -> anyhow::Result<u64> {
        let _lock = cache.lock_phone(self.name(), on_wait).await?;
        self.stop_programs().await?;
        let root = quote(&self.root);
        let script = format!("du -sk {root} 2> /dev/null; rm -rf {root}");
        let usage = self.link.run(&script, REMOVE_TIMEOUT).await?;
        let kib = usage.split_whitespace().next().and_then(|kib| kib.parse::<u64>().ok());
        Ok(kib.unwrap_or(0).saturating_mul(1 << 10))
    }

    /// The platform of the programs that the phone runs.
    pub(crate) fn platform(&self) -> String {
        format!("android-{}", self.hardware.arch.replace("aarch64", "arm64"))
    }

    /// The hardware, with the memory that is available now.
    pub(crate) async fn probe(&self) -> Hardware {
        let mut hardware = self.hardware().clone();
        let reading = self.read_sensors().await.ok();
        hardware.memory.available_bytes = reading.and_then(|reading| reading.available_bytes);
        hardware
    }

    /// Waits until the connection has dropped. A phone that comes back is a new `Phone`.
    pub(crate) async fn lost(&self) {
        self.link.lost.cancelled().await;
    }

    pub(crate) fn mark_lost(&self) {
        self.link.lost.cancel();
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.link.lost.is_cancelled()
    }

    /// Asks the phone, because a failure can be seen before the dropped link that caused it.
    pub(crate) async fn is_gone(&self) -> bool {
        self.link.ask("true").await.is_err() && self.is_lost()
    }

    /// Stops the programs that an attempt left, and removes its files. The caller must hold the
    /// phone's lock.
    pub(crate) async fn reset(&self) -> anyhow::Result<()> {
        self.stop_programs().await?;
        let remove = format!("rm -rf {}", quote(self.work_folder()));
        self.link.run(&remove, REMOVE_TIMEOUT).await.map(drop)
    }

    pub(super) async fn stop_programs(&self) -> anyhow::Result<()> {
        let stopped = self.link.ask(&self.stop_script(None)).await;
        stopped.map(drop).context("cannot stop an engine on the phone; restart the phone")
    }

    pub(super) async fn read_sensors(&self) -> anyhow::Result<Reading> {
        let script = format!(
            "engine=; for file in {}/*; do [ -f \"$file\" ] && read -r engine < \"$file\"; done\n\
             {READING_SCRIPT}",
            quote(self.run_folder())
        );
        Ok(Reading::parse(&self.link.ask(&script).await?))
    }

    /// A script that kills the program with this file in `run`, or else all programs, and waits for
    /// their end. After a restart the id may be another program's, so its command line is checked.
    pub(super) fn stop_script(&self, id_file: Option<&Path>) -> String {
        let files = id_file.map_or_else(|| format!("{}/*", quote(self.run_folder())), quote);
        let root = quote(self.root.join(""));
        format!(
            r#"for file in {files}; do
  [ -f "$file" ] && read -r id < "$file" || continue
  tries=0
  while grep -qF {root} "/proc/$id/cmdline" 2> /dev/null; do
    [ $((tries += 1)) -le 100 ] || exit 1
    kill -9 "$id"
    sleep 0.1
  done
  rm -f "$file"
done"#
        )
    }

    pub(super) fn work_folder(&self) -> PathBuf {
        self.root.join("work")
    }

    pub(super) fn run_folder(&self) -> PathBuf {
        self.root.join("run")
    }
}
