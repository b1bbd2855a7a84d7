//! Stores heartbeats. Every write that a heartbeat causes is made here, and nowhere else.

use std::collections::BTreeMap;

use regatta_shared::fleet::agent::{Agent, Progress};

use crate::{error::Result, ops::Coordinator};

/// A sign of life from an agent. Every message on a link is one.
pub(super) struct Heartbeat<'a> {
    pub(super) agent: &'a Agent,
    pub(super) link: &'a str,
    pub(super) has_new_inventory: bool,
    /// The progress of the agent's attempts, by attempt id.
    pub(super) progress: BTreeMap<String, Progress>,
}

pub(crate) enum Answer {
    /// The link stays. The agent must stop the attempts with these ids.
    Acknowledged { cancelled: Vec<String> },
    /// The agent has a newer link, so this link must close.
    Replaced,
}

impl Coordinator {
    pub(super) async fn record_heartbeat(&self, heartbeat: Heartbeat<'_>) -> Result<Answer> {
        let Heartbeat { agent, link, has_new_inventory, progress } = heartbeat;
        let mut cancelled = Vec::new();
        for (attempt, progress) in progress {
            if !self.store.record_progress(&agent.name, &attempt, &progress).await? {
                cancelled.push(attempt);
            }
        }
        if has_new_inventory && let Some(resumes_ms) = agent.inventory.resumes_ms {
            self.store.expect_agent(&agent.name, resumes_ms).await?;
        }
        if !self.store.mark_seen(agent, link, has_new_inventory).await? {
            return Ok(Answer::Replaced);
        }
        Ok(Answer::Acknowledged { cancelled })
    }
}
