//! Local mode: a coordinator and an agent in this process, which talk through the same gRPC
//! services as a fleet's, over an in-memory pipe.

use std::{
    fs::{File, TryLockError},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context as _, anyhow, ensure};
use regatta_agent::{Agent, Phone, Policy};
use regatta_coordinator::Coordinator;
use regatta_proto::Connection;
use tokio::{io::DuplexStream, sync::mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    phones::{self, LocalPhones},
    pipe,
};
use crate::{places, render};

pub(crate) const AGENT: &str = "local";
/// The command that is the local agent holds a lock on this file in the home.
const LOCK_FILE: &str = "local.lock";
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Local {
    coordinator: Coordinator,
    streams: mpsc::Sender<DuplexStream>,
    home: PathBuf,
    /// Why the home could be opened only for reading, if so.
    write_error: Option<anyhow::Error>,
    /// The phones that are agents beside this machine.
    pub(super) phones: Vec<Phone>,
}

impl Local {
    pub(super) async fn open(home: PathBuf) -> anyhow::Result<Self> {
        let config = regatta_coordinator::Config {
            home: home.clone(),
            database_url: None,
            artifacts: None,
            quota_bytes: regatta_coordinator::DEFAULT_QUOTA_BYTES,
        };
        let (coordinator, write_error) = match Coordinator::open(config).await {
            Ok(coordinator) => (coordinator, None),
            Err(error) => match Coordinator::open_read_only(home.clone()).await {
                Ok(coordinator) => (coordinator, Some(error)),
                Err(_) => return Err(error),
            },
        };
        let streams = coordinator.clone().serve_locally(AGENT)?;
        let local = Self { coordinator, streams, home, write_error, phones: Vec::new() };
        // Taking the lock ends a run whose command was killed, which would show as running forever.
        // That takes a write, and a command that only reads can do without it.
        let _ = local.try_lock().await;
        Ok(local)
    }

    /// Explains that the home can only be read. Returns `None` if it can be written.
    pub(super) fn read_only_notice(&self) -> Option<String> {
        let cause = self.write_error.as_ref()?.root_cause();
        Some(format!(
            "{} can only be read ({cause}); set REGATTA_HOME to a folder that you can write to",
            self.home.display()
        ))
    }

    pub(super) fn connect(&self) -> Connection {
        pipe::connect(self.streams.clone())
    }

    pub(super) async fn with_agent<T>(
        &self,
        needs_own_agent: bool,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        if let Some(notice) = self.read_only_notice() {
            ensure!(!needs_own_agent, notice);
            // The local agent cannot come online, which is then the likely cause of any error.
            return work.await.context(notice);
        }
        let mut lock = self.try_lock().await?;
        if lock.is_none() && !needs_own_agent && self.phones.is_empty() {
            return work.await;
        }
        if lock.is_none() {
            render::note("Waiting for another run on this machine to end.");
        }
        while lock.is_none() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            lock = self.try_lock().await?;
        }

        let config = regatta_agent::Config {
            name: AGENT.to_owned(),
            labels: Default::default(),
            cache: places::cache()?,
            policy: Policy::Open,
            own_builds: places::own_builds()?,
            pause: None,
            excluded_devices: Vec::new(),
            reserve_bytes: None,
            spool: self.home.join("spool"),
            via_coordinator: false,
        };
        let agent = Agent::new(config.clone(), self.connect()).await?;
        let mut online = agent.online();
        let stop = CancellationToken::new();
        let agent = tokio::spawn(agent.run(stop.clone(), stop.clone()));
        let mut phone_agents = None;
        let outcome = async {
            let started =
                tokio::time::timeout(START_TIMEOUT, online.wait_for(|online| *online)).await;
            started.ok().and_then(Result::ok).context("the local agent did not start")?;
            if !self.phones.is_empty() {
                let coordinator = self.coordinator.clone();
                let agents = LocalPhones {
                    coordinator,
                    config,
                    home: self.home.clone(),
                    stop: stop.clone(),
                };
                phone_agents = Some(agents.start(&self.phones).await?);
            }
            work.await
        };
        let outcome = tokio::select! {
            biased;
            failure = regatta_coordinator::next_disk_failure() => Err(anyhow!(
                "cannot store results in {}: {failure}; finished rounds are kept, and once there is \
                 room `regatta retry` runs the rest",
                self.home.display()
            )),
            outcome = outcome => outcome,
        };
        stop.cancel();
        let stopped = agent.await?;
        if let Some(agents) = phone_agents {
            agents.await?;
        }
        // If this write fails, the next command makes it.
        let _ = self.forget_work().await;
        let value = outcome?;
        stopped.map(|()| value)
    }

    async fn forget_work(&self) -> anyhow::Result<()> {
        self.coordinator.forget_local_work(AGENT).await?;
        phones::forget_work(&self.coordinator, &self.home).await
    }

    /// Takes the local agent's lock, and cancels the work that its last holder left behind.
    /// Returns `None` if another command holds the lock.
    async fn try_lock(&self) -> anyhow::Result<Option<File>> {
        let lock = File::create(self.home.join(LOCK_FILE))?;
        match lock.try_lock() {
            Ok(()) => {
                self.forget_work().await?;
                Ok(Some(lock))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}
