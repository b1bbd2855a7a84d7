//! The coordinator's side of one agent's link: it registers the agent and assigns it tasks.

use std::{collections::BTreeMap, sync::Arc};

use regatta_shared::{
    fleet::agent::{Agent, Inventory, Progress},
    queue::task::Assignment,
};
use tokio::sync::Notify;

use super::heartbeats::{Answer, Heartbeat};
use crate::{
    error::{Error, Result},
    ops::Coordinator,
    random,
};

/// The agent is online for as long as its session exists.
pub(crate) struct Session {
    coordinator: Coordinator,
    agent: Agent,
    link: String,
    notifier: Arc<Notify>,
    /// Whether the agent is waiting for a task.
    is_ready: bool,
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
        coordinator.store.register(&agent, instance, &link).await?;
        if agent.inventory.resumes_ms.is_none() {
            coordinator.store.stop_expecting_agent(&agent.name).await?;
        }
        tracing::info!(agent = agent.name, "an agent is online");
        let notifier = coordinator.links.notifier(&agent.name);
        Ok(Self { coordinator: coordinator.clone(), agent, link, notifier, is_ready: false })
    }

    pub(crate) async fn receive(&mut self, message: AgentMessage) -> Result<Answer> {
        let AgentMessage { is_ready, inventory, progress } = message;
        let has_new_inventory = inventory.is_some();
        if let Some(inventory) = inventory {
            self.agent.inventory = inventory;
        }
        let heartbeat =
            Heartbeat { agent: &self.agent, link: &self.link, has_new_inventory, progress };
        let answer = self.coordinator.record_heartbeat(heartbeat).await?;
        if is_ready && matches!(answer, Answer::Acknowledged { .. }) {
            self.coordinator.store.release(&self.agent.name).await?;
            self.is_ready = true;
        }
        Ok(answer)
    }

    /// Whether the agent would leave when idle, and must not yet. Other agents cost no query.
    pub(crate) async fn must_stay(&self) -> Result<bool> {
        Ok(self.agent.is_ephemeral()
            && self.coordinator.store.has_work_for(&self.agent.name).await?)
    }

    /// Completes when the agent is waiting for a task and work may have been queued for it.
    pub(crate) async fn work_queued(&self) {
        if self.is_ready { self.notifier.notified().await } else { std::future::pending().await }
    }

    /// Claims a task if the agent is waiting for one and is not paused.
    pub(crate) async fn assign(&mut self) -> Result<Option<Assignment>> {
        if !self.is_ready || self.agent.inventory.paused {
            return Ok(None);
        }
        let assignment = self.coordinator.store.claim(&self.agent.name).await?;
        self.is_ready = assignment.is_none();
        Ok(assignment)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let store = self.coordinator.store.clone();
        let agent = self.agent.name.clone();
        let link = self.link.clone();
        // If this write fails, the agent still counts as offline once it has been silent for 20 s.
        tokio::spawn(async move {
            tracing::info!(agent, "an agent is offline");
            store.unlink(&agent, &link).await
        });
    }
}
