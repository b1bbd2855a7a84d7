//! The agents of the attached phones in a local run.

use std::{
    collections::BTreeSet,
    fs::{self, OpenOptions},
    io::Write as _,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use regatta_agent::{Adb, Agent, Config, Phone, serve_phones};
use regatta_coordinator::Coordinator;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::pipe;

/// Lists the phones that a command has made agents, so that the next one can end their work if
/// that command is killed.
const NAMES_FILE: &str = "local.phones";
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// What each phone's agent is made from.
#[derive(Clone)]
pub(super) struct LocalPhones {
    pub(super) coordinator: Coordinator,
    /// That of this machine's own agent.
    pub(super) config: Config,
    pub(super) home: PathBuf,
    pub(super) stop: CancellationToken,
}

impl LocalPhones {
    /// Returns once each of `phones` is online. The task ends when `stop` has ended all agents.
    pub(super) async fn start(self, phones: &[Phone]) -> anyhow::Result<JoinHandle<()>> {
        let (online, mut names) = watch::channel(BTreeSet::new());
        let stop = self.stop.clone();
        let serve = move |phone| self.clone().run(phone, online.clone());
        let task = tokio::spawn(serve_phones(Adb::find()?, stop, serve));
        let are_online =
            |names: &BTreeSet<String>| phones.iter().all(|phone| names.contains(phone.name()));
        let started = tokio::time::timeout(START_TIMEOUT, names.wait_for(are_online)).await;
        started
            .ok()
            .and_then(Result::ok)
            .context("a phone's agent did not start; try `regatta probe --adb`")?;
        Ok(task)
    }

    async fn run(self, phone: Phone, names: watch::Sender<BTreeSet<String>>) -> anyhow::Result<()> {
        let Self { coordinator, config, home, stop } = self;
        let name = phone.name().to_owned();
        let mut list = OpenOptions::new().create(true).append(true).open(home.join(NAMES_FILE))?;
        list.write_all(format!("{name}\n").as_bytes())?;

        let connection = pipe::connect(coordinator.serve_local_agent(&name)?);
        let config =
            Config { name: name.clone(), spool: home.join(format!("spool-{name}")), ..config };
        let agent = Agent::for_phone(config, connection, phone).await?;
        let mut online = agent.online();
        tokio::spawn(async move {
            if online.wait_for(|online| *online).await.is_ok() {
                names.send_modify(|names| names.extend([name]));
            }
        });
        agent.run(stop.clone(), stop).await
    }
}

/// Ends the work that the phones of an earlier local run left open. The caller must hold the local
/// agent's lock.
pub(super) async fn forget_work(coordinator: &Coordinator, home: &Path) -> anyhow::Result<()> {
    let file = home.join(NAMES_FILE);
    let Ok(names) = fs::read_to_string(&file) else { return Ok(()) };
    for name in BTreeSet::from_iter(names.lines()) {
        coordinator.forget_local_work(name).await?;
    }
    Ok(fs::remove_file(file)?)
}
