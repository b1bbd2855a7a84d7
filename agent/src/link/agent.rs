//! The agent's main loop: it stays linked to the coordinator, and runs one task at a time.
//!
//! A task does not depend on the link. If the link drops, the task goes on and reports afterwards.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use futures_util::FutureExt as _;
use regatta_client::{AgentClient, Backoff, is_transient};
use regatta_proto::{
    Connection,
    v1::{self, link_request, link_response},
};
use regatta_shared::{fleet::agent, queue::task::Assignment, wire::Wire as _};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::{config::Config, detect::builds_on_path, idle::IdleClock, inventory::inventory};
use crate::{
    attempt::{self, Attempt, Machine, Spool, StandIn},
    executor::Phone,
};

const IDLE_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// This interval also sets how soon progress shows and how soon a cancellation arrives. A
/// coordinator with many busy agents asks for a longer one.
const BUSY_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// The coordinator answers every heartbeat, so this much silence means that the link is dead.
const MAX_SILENCE: Duration = Duration::from_secs(20);
/// A restarted agent's name stays taken until the coordinator notices that the old one has gone.
/// The wait counts from the first refusal, because the coordinator may have been out of reach before.
const NAME_WAIT: Duration = Duration::from_secs(30);
/// How long a stopping agent waits for its task to stop the engine. Finished work is in the spool.
const STOP_WAIT: Duration = Duration::from_secs(5);

pub struct Agent {
    identity: agent::Agent,
    instance: String,
    machine: Arc<Machine>,
    current: Option<Current>,
    online: watch::Sender<bool>,
    /// Absent for an agent that waits for work for ever.
    idle: Option<IdleClock>,
    /// What the coordinator last asked for.
    busy_interval: Duration,
}

/// The attempts that are running or being delivered.
struct Current {
    attempts: Vec<Attempt>,
    task: JoinHandle<()>,
}

impl Agent {
    /// Probes the machine.
    pub async fn new(config: Config, connection: Connection) -> anyhow::Result<Self> {
        Self::open(config, connection, None, None).await
    }

    /// Makes an agent that offers a phone. It runs until the link to the phone drops.
    pub async fn for_phone(
        config: Config,
        connection: Connection,
        phone: Phone,
    ) -> anyhow::Result<Self> {
        // A pulled cable leaves the engine running. If the phone is locked, the engine is another agent's.
        if let Some(Ok(_lock)) = config.cache.lock_phone(phone.name(), || ()).now_or_never() {
            phone.reset().await?;
        }
        // These two settings are about the computer.
        let config = Config { excluded_devices: Vec::new(), reserve_bytes: None, ..config };
        Self::open(config, connection, None, Some(phone)).await
    }

    /// Makes an agent for a simulation, which neither probes this machine nor starts an engine.
    pub async fn with_stand_in(
        config: Config,
        connection: Connection,
        stand_in: Arc<dyn StandIn>,
    ) -> anyhow::Result<Self> {
        Self::open(config, connection, Some(stand_in), None).await
    }

    async fn open(
        config: Config,
        connection: Connection,
        stand_in: Option<Arc<dyn StandIn>>,
        phone: Option<Phone>,
    ) -> anyhow::Result<Self> {
        let is_this_machine = stand_in.is_none() && phone.is_none();
        let installed = if is_this_machine { builds_on_path().await } else { Vec::new() };
        let name = config.name.clone();
        let labels = config.labels.clone();
        let machine = Machine { stand_in, phone, ..config.into_machine(AgentClient(connection)) };
        let hardware = machine.probe().await;
        machine.check_exclusions(&hardware)?;
        let inventory = inventory(&machine, &hardware, installed);
        let identity = agent::Agent {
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
            idle: None,
            busy_interval: BUSY_HEARTBEAT_INTERVAL,
        })
    }

    /// Makes [`run`](Self::run) return once no work has been meant for the agent for this long.
    pub fn exit_when_idle(&mut self, limit: Duration) {
        self.identity.make_ephemeral();
        self.idle = Some(IdleClock::new(limit));
    }

    /// Returns a receiver that shows whether the agent is linked to its coordinator.
    pub fn online(&self) -> watch::Receiver<bool> {
        self.online.subscribe()
    }

    /// Works until the coordinator refuses the agent or a token is cancelled. `drain` stops the
    /// agent once its round is delivered, and `stop` stops it at once. No engine is left running.
    pub async fn run(
        mut self,
        drain: CancellationToken,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        self.deliver_leftovers();
        let phone = self.machine.phone.clone();
        let unplugged = async {
            match &phone {
                Some(phone) => phone.lost().await,
                None => std::future::pending().await,
            }
        };
        // The phone comes first, so that the agent asks for no work once the phone has gone.
        let ended = tokio::select! {
            biased;
            () = unplugged => None,
            ended = stop.run_until_cancelled(self.stay_linked(&drain)) => ended,
        };
        if let Some(mut current) = self.current.take() {
            for attempt in &current.attempts {
                attempt.cancel.cancel();
            }
            if timeout(STOP_WAIT, &mut current.task).await.is_err() {
                current.task.abort();
            }
        }
        ended.unwrap_or(Ok(()))
    }

    /// Starts to deliver what an earlier process left in the spool. The agent must not report that
    /// it is ready before then, because the coordinator would have those rounds measured again.
    fn deliver_leftovers(&mut self) {
        let spools = Spool::left_in(&self.machine.spool);
        let client = self.machine.client.clone();
        let attempts: Vec<_> = spools.iter().map(|spool| Attempt::new(spool.attempt())).collect();
        if !attempts.is_empty() {
            let task = tokio::spawn(async move {
                for spool in spools {
                    spool.deliver(&client, None).await;
                }
            });
            self.current = Some(Current { attempts, task });
        }
    }

    async fn stay_linked(&mut self, drain: &CancellationToken) -> anyhow::Result<()> {
        let mut backoff = Backoff::default();
        let mut name_taken_since = None;
        let mut last_fault = None;
        loop {
            if self.is_idle() && drain.is_cancelled() {
                return Ok(());
            }
            let Err(status) = self.link(drain).await else { return Ok(()) };
            if self.current.is_none() {
                self.identity.hardware = self.machine.probe().await;
            }
            if self.online.send_replace(false) {
                backoff = Backoff::default();
                name_taken_since = None;
                last_fault = None;
            }
            let name_may_free_up = status.code() == Code::AlreadyExists
                && name_taken_since.get_or_insert_with(Instant::now).elapsed() < NAME_WAIT;
            let fault = regatta_client::describe(&status);
            if !is_transient(&status) && !name_may_free_up {
                bail!("the coordinator refused this agent: {fault}");
            }
            if self.gives_up() {
                bail!(
                    "the coordinator stayed out of reach, and nothing is left to deliver: {fault}"
                );
            }
            if last_fault.as_ref() != Some(&fault) {
                tracing::warn!("no link to the coordinator, trying again: {fault}");
                last_fault = Some(fault);
            }
            backoff.wait().await;
        }
    }

    fn is_idle(&self) -> bool {
        self.current.as_ref().is_none_or(|current| current.task.is_finished())
    }

    /// Serves one connection until it fails, or the agent has drained or been idle for too long.
    async fn link(&mut self, drain: &CancellationToken) -> Result<(), Status> {
        let silent =
            || Status::unavailable(format!("it said nothing for {} s", MAX_SILENCE.as_secs()));
        let (outbox, outgoing) = mpsc::channel(16);
        let send =
            |kind| outbox.try_send(v1::LinkRequest { kind: Some(kind) }).map_err(|_| silent());
        let agent = self.identity.clone().into_wire();
        let instance = self.instance.clone();
        send(link_request::Kind::Hello(link_request::Hello { agent, instance }))?;
        let mut agents = self.machine.client.agents();
        let linked = timeout(MAX_SILENCE, agents.link(ReceiverStream::new(outgoing))).await;
        let mut inbox = linked.map_err(|_| silent())??.into_inner();
        tracing::info!("online as {}", self.identity.name);
        self.online.send_replace(true);
        if self.current.is_none() {
            send(self.ready())?;
        }

        let mut last_received = Instant::now();
        let mut last_heartbeat = Instant::now();
        loop {
            let is_idle = self.current.is_none();
            let next_heartbeat = self.next_heartbeat(last_heartbeat);
            tokio::select! {
                biased;
                message = inbox.message() => {
                    let message = message?.ok_or_else(|| Status::unavailable("it hung up"))?;
                    if self.may_leave(&message) {
                        tracing::info!("leaving, because no work is left for this agent");
                        return Ok(());
                    }
                    self.handle(message)?;
                    last_received = Instant::now();
                }
                () = drain.cancelled(), if is_idle => return Ok(()),
                () = finished(&mut self.current) => if !drain.is_cancelled() { send(self.ready())? },
                () = sleep_until(last_received + MAX_SILENCE) => return Err(silent()),
                () = sleep_until(next_heartbeat) => {
                    send(self.heartbeat())?;
                    last_heartbeat = Instant::now();
                }
            }
        }
    }

    /// An agent that may leave sends a heartbeat when its time is up, to get the answer that lets it.
    fn next_heartbeat(&self, last: Instant) -> Instant {
        let soonest = last + BUSY_HEARTBEAT_INTERVAL;
        let latest = last + IDLE_HEARTBEAT_INTERVAL;
        match (&self.current, self.idle.as_ref().and_then(IdleClock::deadline)) {
            (Some(_), _) => (last + self.busy_interval).clamp(soonest, latest),
            (None, Some(deadline)) => deadline.clamp(soonest, latest),
            (None, None) => latest,
        }
    }

    /// The agent leaves only on a fresh answer that no work is meant for it. A task includes the
    /// delivery of its spool, so an agent with no task has nothing left to deliver.
    fn may_leave(&mut self, message: &v1::LinkResponse) -> bool {
        let Some(idle) = &mut self.idle else { return false };
        let is_unneeded = matches!(message.kind, Some(link_response::Kind::Heartbeat(answer)) if !answer.has_work);
        if is_unneeded && self.current.is_none() {
            return idle.note_no_work();
        }
        idle.note_work();
        false
    }

    /// Whether an agent that leaves when idle should stop dialling. It never does so with a task.
    fn gives_up(&mut self) -> bool {
        let has_task = !self.is_idle();
        let Some(idle) = &mut self.idle else { return false };
        if has_task {
            idle.note_work();
        }
        idle.has_lost_coordinator()
    }

    fn ready(&mut self) -> link_request::Kind {
        let installed = std::mem::take(&mut self.identity.inventory.installed);
        self.identity.inventory = inventory(&self.machine, &self.identity.hardware, installed);
        link_request::Kind::Ready(link_request::Ready {
            inventory: self.identity.inventory.clone().into_wire(),
        })
    }

    /// The inventory is included only if the owner has paused or resumed the agent, or changed its builds.
    fn heartbeat(&mut self) -> link_request::Kind {
        let inventory = &mut self.identity.inventory;
        let registered = self.machine.registered_builds();
        let paused = self.machine.is_paused();
        let resumes_ms = self.machine.resumes_ms();
        let has_changed = registered != inventory.registered
            || paused != inventory.paused
            || resumes_ms != inventory.resumes_ms;
        inventory.resumes_ms = resumes_ms;
        inventory.registered = registered;
        inventory.paused = paused;
        let attempts = self.current.iter().flat_map(|current| &current.attempts);
        link_request::Kind::Heartbeat(link_request::Heartbeat {
            attempts: attempts
                .map(|attempt| (attempt.id.clone(), attempt.progress.now().into_wire()))
                .collect(),
            inventory: has_changed.then(|| inventory.clone().into_wire()),
        })
    }

    fn handle(&mut self, message: v1::LinkResponse) -> Result<(), Status> {
        match (message.kind, &self.current) {
            (Some(link_response::Kind::Heartbeat(answer)), _) => {
                self.busy_interval = Duration::from_millis(answer.busy_interval_ms.into());
            }
            (Some(link_response::Kind::Cancel(id)), Some(current)) => {
                for attempt in current.attempts.iter().filter(|attempt| attempt.id == id) {
                    attempt.cancel.cancel();
                }
            }
            (Some(link_response::Kind::Assignment(mut first)), None) => {
                let beside = std::mem::take(&mut first.beside);
                let accept = |assignment: v1::Assignment| {
                    (
                        Attempt::new(&assignment.attempt),
                        Assignment::from_wire(assignment).map(|assignment| assignment.task),
                    )
                };
                let work: Vec<_> = [first].into_iter().chain(beside).map(accept).collect();
                let attempts = work.iter().map(|(attempt, _)| attempt.clone()).collect();
                self.current = Some(Current {
                    attempts,
                    task: tokio::spawn(attempt::run(self.machine.clone(), work)),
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
