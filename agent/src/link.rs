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
    Config, Machine, builds,
    client::{Backoff, Client, is_passing},
    progress::Reporter,
    task::{self, Attempt},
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
    attempts: Vec<Attempt>,
    task: JoinHandle<()>,
}

impl Agent {
    /// Probes the machine.
    pub async fn new(config: Config, connection: Connection) -> anyhow::Result<Self> {
        let (name, labels) = (config.name.clone(), config.labels.clone());
        let machine = Machine::new(config, Client(connection));
        let hardware = machine.probe().await;
        machine.check_exclusions(&hardware)?;
        let inventory = builds::inventory(&machine, &hardware, builds::installed().await);
        let identity = machine::Agent {
            name,
            labels,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            hardware,
            inventory,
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
            current.attempts.iter().for_each(|attempt| attempt.cancel.cancel());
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
            if self.current.is_none() {
                self.identity.hardware = self.machine.probe().await;
            }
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
                    let has_changed = self.hear_owner();
                    let attempts = self.current.iter().flat_map(|current| &current.attempts);
                    say(link_request::Kind::Heartbeat(link_request::Heartbeat {
                        attempts: attempts.map(|it| (it.id.clone(), it.progress.now().into_wire())).collect(),
                        inventory: has_changed.then(|| self.identity.inventory.clone().into_wire()),
                    }))?;
                    last_beat = Instant::now();
                }
            }
        }
    }

    fn ready(&mut self) -> link_request::Kind {
        let installed = std::mem::take(&mut self.identity.inventory.installed);
        self.identity.inventory =
            builds::inventory(&self.machine, &self.identity.hardware, installed);
        link_request::Kind::Ready(link_request::Ready {
            inventory: self.identity.inventory.clone().into_wire(),
        })
    }

    /// True if the owner has paused or resumed it, or changed its builds, since the last look.
    fn hear_owner(&mut self) -> bool {
        let inventory = &mut self.identity.inventory;
        let (builds, paused) = (self.machine.own_builds.registered(), self.machine.is_paused());
        let has_changed = (&builds, paused) != (&inventory.registered, inventory.paused);
        (inventory.registered, inventory.paused) = (builds, paused);
        has_changed
    }

    fn hear(&mut self, message: v1::LinkResponse) -> Result<(), Status> {
        match (message.kind, &self.current) {
            (Some(link_response::Kind::Cancel(id)), Some(current)) => {
                current.attempts.iter().filter(|it| it.id == id).for_each(|it| it.cancel.cancel());
            }
            (Some(link_response::Kind::Assignment(mut first)), None) => {
                let beside = std::mem::take(&mut first.beside);
                let accept = |assignment: v1::Assignment| {
                    let id = assignment.attempt.clone();
                    let attempt = Attempt {
                        id,
                        progress: Reporter::default(),
                        cancel: CancellationToken::new(),
                    };
                    (attempt, Assignment::from_wire(assignment).map(|assignment| assignment.task))
                };
                let work: Vec<_> = [first].into_iter().chain(beside).map(accept).collect();
                let attempts = work.iter().map(|(attempt, _)| attempt.clone()).collect();
                self.current = Some(Current {
                    attempts,
                    task: tokio::spawn(task::run(self.machine.clone(), work)),
                });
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
