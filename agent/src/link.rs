//! The agent's life: stay linked to the coordinator, and run one task at a time.
//!
//! A task does not depend on the link. If that drops, the task goes on and reports afterwards.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use regatta_proto::{
    Connection,
    v1::{self, link_request, link_response},
};
use regatta_shared::{machine, task::Assignment, wire::Wire as _};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::{
    Config, Machine, blocking, builds,
    client::{Backoff, Client, is_passing},
    progress::Reporter,
    task,
};

const BEAT_WHEN_IDLE: Duration = Duration::from_secs(5);
/// Also how soon progress shows and a cancellation is heard.
const BEAT_WHEN_BUSY: Duration = Duration::from_millis(500);
/// The coordinator answers every heartbeat, so this much silence means that the link is dead.
const SILENCE: Duration = Duration::from_secs(20);
/// A restarted agent's name stays taken until the coordinator notices that the old one has gone.
const NAME_WAIT: Duration = Duration::from_secs(30);
/// How long a stopping agent lets its task stop its engine and report.
const STOP_WAIT: Duration = Duration::from_secs(15);

pub struct Agent {
    identity: machine::Agent,
    instance: String,
    machine: Arc<Machine>,
    current: Option<Current>,
    online: watch::Sender<bool>,
}

struct Current {
    attempt: String,
    progress: Reporter,
    cancel: CancellationToken,
    task: JoinHandle<()>,
}

impl Agent {
    /// Probes the machine.
    pub async fn new(config: Config, connection: Connection) -> anyhow::Result<Self> {
        let Config { name, labels, cache, policy, own_builds } = config;
        let hardware = blocking(regatta_host::probe).await;
        let machine = Machine { cache, policy, own_builds, hardware, client: Client(connection) };
        let identity = machine::Agent {
            name,
            labels,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            hardware: machine.hardware.clone(),
            inventory: builds::inventory(&machine, builds::installed().await),
        };
        identity.check()?;
        Ok(Self {
            identity,
            instance: format!("{:x}", getrandom::u64().map_err(anyhow::Error::msg)?),
            machine: Arc::new(machine),
            current: None,
            online: watch::Sender::new(false),
        })
    }

    /// Whether it is registered with its coordinator just now.
    pub fn online(&self) -> watch::Receiver<bool> {
        self.online.subscribe()
    }

    /// Works until `stop`, or until the coordinator refuses it. It leaves no engine running.
    pub async fn run(mut self, stop: CancellationToken) -> anyhow::Result<()> {
        let ended = stop.run_until_cancelled(self.stay_linked()).await;
        if let Some(mut current) = self.current.take() {
            current.cancel.cancel();
            if timeout(STOP_WAIT, &mut current.task).await.is_err() {
                current.task.abort();
            }
        }
        ended.unwrap_or(Ok(()))
    }

    async fn stay_linked(&mut self) -> anyhow::Result<()> {
        let (mut backoff, mut last_online, mut last_fault) =
            (Backoff::default(), Instant::now(), None);
        loop {
            let Err(status) = self.link().await;
            if self.online.send_replace(false) {
                (backoff, last_online, last_fault) = (Backoff::default(), Instant::now(), None);
            }
            let may_clear =
                status.code() == Code::AlreadyExists && last_online.elapsed() < NAME_WAIT;
            let fault = crate::describe(&status);
            if !is_passing(&status) && !may_clear {
                bail!("the coordinator refused this agent: {fault}");
            }
            if last_fault.as_ref() != Some(&fault) {
                tracing::warn!("no link to the coordinator, trying again: {fault}");
                last_fault = Some(fault);
            }
            backoff.wait().await;
        }
    }

    /// One connection, until it fails.
    async fn link(&mut self) -> Result<std::convert::Infallible, Status> {
        let silent = || Status::unavailable(format!("it said nothing for {} s", SILENCE.as_secs()));
        let (outbox, outgoing) = mpsc::channel(16);
        let say =
            |kind| outbox.try_send(v1::LinkRequest { kind: Some(kind) }).map_err(|_| silent());
        let (agent, instance) = (self.identity.clone().into_wire(), self.instance.clone());
        say(link_request::Kind::Hello(link_request::Hello { agent, instance }))?;
        let mut agents = self.machine.client.agents();
        let linked = timeout(SILENCE, agents.link(ReceiverStream::new(outgoing))).await;
        let mut inbox = linked.map_err(|_| silent())??.into_inner();
        tracing::info!("online as {}", self.identity.name);
        self.online.send_replace(true);
        if self.current.is_none() {
            say(self.ready())?;
        }

        let (mut last_heard, mut last_beat) = (Instant::now(), Instant::now());
        loop {
            let pause = if self.current.is_some() { BEAT_WHEN_BUSY } else { BEAT_WHEN_IDLE };
            tokio::select! {
                biased;
                message = inbox.message() => {
                    self.hear(message?.ok_or_else(|| Status::unavailable("it hung up"))?)?;
                    last_heard = Instant::now();
                }
                () = finished(&mut self.current) => say(self.ready())?,
                () = sleep_until(last_heard + SILENCE) => return Err(silent()),
                () = sleep_until(last_beat + pause) => {
                    let has_changed = self.current.is_none() && self.take_stock_of_own_builds();
                    let current = self.current.as_ref();
                    say(link_request::Kind::Heartbeat(link_request::Heartbeat {
                        attempt: current.map(|current| current.attempt.clone()),
                        progress: current.map(|current| current.progress.now().into_wire()),
                        inventory: has_changed.then(|| self.identity.inventory.clone().into_wire()),
                    }))?;
                    last_beat = Instant::now();
                }
            }
        }
    }

    fn ready(&mut self) -> link_request::Kind {
        let installed = std::mem::take(&mut self.identity.inventory.installed);
        self.identity.inventory = builds::inventory(&self.machine, installed);
        link_request::Kind::Ready(link_request::Ready {
            inventory: self.identity.inventory.clone().into_wire(),
        })
    }

    /// True if the owner has added or removed a build since the last look.
    fn take_stock_of_own_builds(&mut self) -> bool {
        let (now, known) =
            (self.machine.own_builds.registered(), &mut self.identity.inventory.registered);
        std::mem::replace(known, now) != *known
    }

    fn hear(&mut self, message: v1::LinkResponse) -> Result<(), Status> {
        match (message.kind, &self.current) {
            (Some(link_response::Kind::Cancel(attempt)), Some(current))
                if attempt == current.attempt =>
            {
                current.cancel.cancel();
            }
            (Some(link_response::Kind::Assignment(assignment)), None) => {
                let attempt = assignment.attempt.clone();
                let (progress, cancel) = (Reporter::default(), CancellationToken::new());
                let task = Assignment::from_wire(assignment).map(|assignment| assignment.task);
                let work = task::run(
                    self.machine.clone(),
                    attempt.clone(),
                    task,
                    progress.clone(),
                    cancel.clone(),
                );
                self.current =
                    Some(Current { attempt, progress, cancel, task: tokio::spawn(work) });
            }
            (Some(link_response::Kind::Assignment(_)), Some(_)) => {
                return Err(Status::internal("it sent a task to a busy agent"));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Waits for the current task to end, and forgets it.
async fn finished(current: &mut Option<Current>) {
    match current {
        Some(running) => drop((&mut running.task).await),
        None => std::future::pending().await,
    }
    *current = None;
}
