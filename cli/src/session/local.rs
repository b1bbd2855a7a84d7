//! Local mode: a coordinator and an agent in this process, joined by the same gRPC services as a
//! fleet's, over memory.

use std::{
    fs::{File, TryLockError},
    io,
    path::PathBuf,
    time::Duration,
};

use anyhow::Context as _;
use hyper_util::rt::TokioIo;
use regatta_agent::{Agent, Policy};
use regatta_coordinator::Coordinator;
use regatta_proto::{Bearer, Connection};
use tokio::{io::DuplexStream, sync::mpsc};
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;

use crate::{places, render};

const AGENT: &str = "local";
const PIPE_BYTES: usize = 256 << 10;
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Local {
    coordinator: Coordinator,
    streams: mpsc::Sender<DuplexStream>,
    /// Held by the command that is the local agent.
    lock: PathBuf,
}

impl Local {
    pub(super) async fn open() -> anyhow::Result<Self> {
        let home = places::home()?;
        let lock = home.join("local.lock");
        let quota_bytes = regatta_coordinator::DEFAULT_QUOTA_BYTES;
        let coordinator = Coordinator::open(regatta_coordinator::Config {
            home,
            database_url: None,
            artifacts: None,
            quota_bytes,
        })
        .await?;
        let local = Self { streams: coordinator.clone().serve_locally(AGENT)?, coordinator, lock };
        // So that a run whose command was killed does not show as running for ever.
        local.try_turn().await?;
        Ok(local)
    }

    pub(super) fn connect(&self) -> Connection {
        let streams = self.streams.clone();
        let connect = tower::service_fn(move |_| {
            let (streams, (ours, theirs)) = (streams.clone(), tokio::io::duplex(PIPE_BYTES));
            async move {
                streams.send(theirs).await.map(|()| TokioIo::new(ours)).map_err(io::Error::other)
            }
        });
        Connection::new(
            Endpoint::from_static("http://local").connect_with_connector_lazy(connect),
            Bearer::default(),
        )
    }

    pub(super) async fn with_agent<T>(
        &self,
        must_be_ours: bool,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let mut turn = self.try_turn().await?;
        if turn.is_none() && !must_be_ours {
            return work.await;
        }
        if turn.is_none() {
            render::note("Waiting for another run on this machine to end.");
        }
        while turn.is_none() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            turn = self.try_turn().await?;
        }

        let (name, labels) = (AGENT.to_owned(), Default::default());
        let config = regatta_agent::Config {
            name,
            labels,
            cache: places::cache()?,
            policy: Policy::Open,
            own_builds: places::own_builds()?,
            pause: None,
            excluded_devices: Vec::new(),
            reserve_bytes: None,
            spool: self.lock.with_file_name("spool"),
            via_coordinator: false,
        };
        let agent = Agent::new(config, self.connect()).await?;
        let (mut online, stop) = (agent.online(), CancellationToken::new());
        let agent = tokio::spawn(agent.run(stop.clone(), stop.clone()));
        let outcome = async {
            let started =
                tokio::time::timeout(START_TIMEOUT, online.wait_for(|online| *online)).await;
            started.ok().and_then(Result::ok).context("the local agent did not start")?;
            work.await
        };
        let outcome = outcome.await;
        stop.cancel();
        agent.await??;
        self.coordinator.forget_local_work(AGENT).await?;
        outcome
    }

    /// The right to be the local agent, unless another command has it.
    async fn try_turn(&self) -> anyhow::Result<Option<File>> {
        let lock = File::create(&self.lock)?;
        match lock.try_lock() {
            Ok(()) => self.coordinator.forget_local_work(AGENT).await.map(|()| Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}
