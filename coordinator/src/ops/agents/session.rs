//! The coordinator's side of one agent's link: it registers the agent and assigns it tasks.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use regatta_shared::{
    base::digest::Digest,
    fleet::agent::{Agent, Inventory, Progress},
    queue::task::Assignment,
};
use tokio::sync::Notify;

use crate::{
    error::{Error, Result},
    ops::{Coordinator, links::BusyMark, turns::Turn},
    random,
    store::Heartbeat,
};

/// The agent is online for as long as its session exists.
pub(crate) struct Session {
    coordinator: Coordinator,
    name: String,
    is_ephemeral: bool,
    is_paused: bool,
    /// An inventory takes some 10 KB, which is too much to keep for each of thousands of links.
    inventory_digest: Digest,
    link: String,
    notifier: Arc<Notify>,
    /// Whether the agent is waiting for a task.
    is_ready: bool,
    /// Held while the agent reports attempts.
    _busy: Option<BusyMark>,
}

/// What an agent says after its hello.
#[derive(Default)]
pub(crate) struct AgentMessage {
    /// The agent has delivered all that it had, and asks for a task.
    pub(crate) is_ready: bool,
    /// Present if the inventory may have changed.
    pub(crate) inventory: Option<Inventory>,
    /// The progress of the agent's attempts, by attempt id.
    pub(crate) progress: BTreeMap<String, Progress>,
}

pub(crate) enum Answer {
    /// The link stays.
    Acknowledged {
        /// The ids of the attempts that the agent must stop.
        cancelled: Vec<String>,
        /// The least time that a busy agent should leave between its heartbeats.
        busy_interval: Duration,
    },
    /// The agent has a newer link, so this link must close.
    Replaced,
}

impl Session {
    /// `key_owner` is the agent whose key made the call. `instance` identifies the agent's process.
    pub(crate) async fn open(
        coordinator: &Coordinator,
        key_owner: &str,
        agent: Agent,
        instance: &str,
    ) -> Result<Self> {
        agent.check()?;
        if agent.name != key_owner {
            return Err(Error::Refused(format!("this key is for the agent {key_owner}")));
        }
        let link = hex::encode(random::bytes::<8>());
        let _turn = coordinator.turns.links.wait().await;
        coordinator.store.register(&agent, instance, &link).await?;
        if agent.inventory.resumes_ms.is_none() {
            coordinator.store.stop_expecting_agent(&agent.name).await?;
        }
        tracing::info!(agent = agent.name, "an agent is online");
        let notifier = coordinator.links.notifier(&agent.name);
        Ok(Self {
            coordinator: coordinator.clone(),
            is_ephemeral: agent.is_ephemeral(),
            is_paused: agent.inventory.paused,
            inventory_digest: digest_of(&agent.inventory),
            name: agent.name,
            link,
            notifier,
            is_ready: false,
            _busy: None,
        })
    }

    pub(crate) async fn receive(&mut self, message: AgentMessage) -> Result<Answer> {
        let AgentMessage { is_ready, inventory, progress } = message;
        if let Some(inventory) = inventory {
            self.update_inventory(inventory).await?;
        }
        self.is_ready |= is_ready;
        let Coordinator { store, links, heartbeats, .. } = &self.coordinator;
        self._busy = (!progress.is_empty()).then(|| links.mark_busy());
        let heartbeat = Heartbeat {
            agent: self.name.clone(),
            link: self.link.clone(),
            is_paused: self.is_paused,
            progress,
        };
        let reply = heartbeats.record(heartbeat).await?;
        if !reply.is_linked {
            return Ok(Answer::Replaced);
        }
        // A ready agent has no attempt. One that is open was lost, or was claimed by an older link
        // that had not yet noticed its end.
        let has_lost_attempts = self.is_ready && !reply.open_attempts.is_empty();
        if has_lost_attempts {
            Box::pin(store.release_attempts(&self.name, &reply.open_attempts)).await?;
        }
        if has_lost_attempts || self.is_ready && reply.may_have_task {
            self.notifier.notify_one();
        }
        Ok(Answer::Acknowledged {
            cancelled: reply.cancelled,
            busy_interval: links.busy_interval(),
        })
    }

    async fn update_inventory(&mut self, inventory: Inventory) -> Result<()> {
        let store = &self.coordinator.store;
        if let Some(resumes_ms) = inventory.resumes_ms {
            store.expect_agent(&self.name, resumes_ms).await?;
        }
        self.is_paused = inventory.paused;
        let digest = digest_of(&inventory);
        if digest != self.inventory_digest {
            Box::pin(store.update_inventory(&self.name, &self.link, inventory)).await?;
            self.inventory_digest = digest;
        }
        Ok(())
    }

    /// Whether the agent would leave when idle, and must not yet. Other agents cost no query.
    pub(crate) async fn must_stay(&self) -> Result<bool> {
        Ok(self.is_ephemeral && self.coordinator.store.has_work_for(&self.name).await?)
    }

    /// Completes when the agent wants a task, may have one, and has its turn to claim it.
    ///
    /// Dropping the future loses nothing if a message follows, as that looks for tasks again.
    pub(crate) async fn turn_to_claim(&self) -> Turn {
        if !self.is_ready || self.is_paused {
            return std::future::pending().await;
        }
        self.notifier.notified().await;
        self.coordinator.turns.claims.wait().await
    }

    pub(crate) async fn assign(&mut self, _turn: Turn) -> Result<Option<Assignment>> {
        // The box keeps the future of every link small.
        let assignment = Box::pin(self.coordinator.store.claim(&self.name)).await?;
        self.is_ready = assignment.is_none();
        Ok(assignment)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let coordinator = self.coordinator.clone();
        let agent = self.name.clone();
        let link = self.link.clone();
        // If this write fails, the agent still counts as offline once it has been silent for 20 s.
        tokio::spawn(async move {
            tracing::info!(agent, "an agent is offline");
            let _turn = coordinator.turns.links.wait().await;
            coordinator.store.unlink(&agent, &link).await
        });
    }
}

fn digest_of(inventory: &Inventory) -> Digest {
    Digest::of(format!("{inventory:?}"))
}
