//! Stores the heartbeats of many agents with a few statements.

use std::collections::{BTreeMap, HashMap};

use regatta_shared::fleet::agent::Progress;

use super::{Columns as _, Store, json};
use crate::error::Result;

/// A sign of life from an agent. Every message on a link is one.
#[derive(Default)]
pub(crate) struct Heartbeat {
    pub(crate) agent: String,
    pub(crate) link: String,
    pub(crate) is_paused: bool,
    /// The progress of the agent's attempts, by attempt id.
    pub(crate) progress: BTreeMap<String, Progress>,
}

/// What the store holds for the agent that sent a heartbeat.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct HeartbeatReply {
    /// False if the link is no longer the agent's. Then only `cancelled` is filled in.
    pub(crate) is_linked: bool,
    /// If false, a claim would find nothing.
    pub(crate) may_have_task: bool,
    /// They are read together with the link, so none of them was given out over a newer link.
    pub(crate) open_attempts: Vec<String>,
    /// The heartbeat's attempts that the agent must stop.
    pub(crate) cancelled: Vec<String>,
}

impl Store {
    /// Returns one reply for each heartbeat, in order. No two heartbeats may share a link.
    pub(crate) async fn record_heartbeats(
        &self,
        heartbeats: &[Heartbeat],
    ) -> Result<Vec<HeartbeatReply>> {
        let mut replies = self.mark_seen(heartbeats).await?;
        let owners = self.record_progress(heartbeats).await?;
        let reply = |heartbeat: &Heartbeat| {
            let mut cancelled = Vec::from_iter(heartbeat.progress.keys().cloned());
            cancelled.retain(|attempt| owners.get(attempt) != Some(&heartbeat.agent));
            HeartbeatReply { cancelled, ..replies.remove(&heartbeat.link).unwrap_or_default() }
        };
        Ok(heartbeats.iter().map(reply).collect())
    }

    /// Returns a reply for each link that is still its agent's.
    async fn mark_seen(&self, heartbeats: &[Heartbeat]) -> Result<HashMap<String, HeartbeatReply>> {
        let agents = Vec::from_iter(heartbeats.iter().map(|heartbeat| &heartbeat.agent));
        let links = Vec::from_iter(heartbeats.iter().map(|heartbeat| &heartbeat.link));
        let paused = heartbeats.iter().filter(|heartbeat| heartbeat.is_paused);
        let paused_links = Vec::from_iter(paused.map(|heartbeat| &heartbeat.link));
        // A link's id is random, so it cannot match the row of another agent in the list.
        let query = self.with_lists(
            "UPDATE agents SET seen_ms = {now},
                available_ms = CASE WHEN link {in $3} THEN available_ms ELSE {now} END
             WHERE name {in $1} AND link {in $2}
             RETURNING link,
                COALESCE(
                    (SELECT number FROM tasks WHERE state = 'queued' AND agent = agents.name LIMIT 1),
                    (SELECT task FROM attempts WHERE state = 'offered' AND agent = agents.name LIMIT 1)
                ) AS waiting_task,
                (SELECT string_agg(id, ',') FROM attempts
                    WHERE agent = agents.name AND state IN ('running', 'lapsed')) AS open_attempts",
        );
        let query = query.bind(json(&agents)?).bind(json(&links)?).bind(json(&paused_links)?);
        let mut replies = HashMap::new();
        for row in query.fetch_all(&self.pool).await? {
            let open_attempts = row.maybe_text("open_attempts")?.unwrap_or_default();
            let reply = HeartbeatReply {
                is_linked: true,
                may_have_task: row.maybe_number::<i64>("waiting_task")?.is_some(),
                open_attempts: open_attempts.split_terminator(',').map(str::to_owned).collect(),
                cancelled: Vec::new(),
            };
            replies.insert(row.text("link")?, reply);
        }
        Ok(replies)
    }

    /// Stores the progress that has changed. Returns the agent of each attempt that may go on: it
    /// is running, or has lapsed and is within its deadline.
    async fn record_progress(&self, heartbeats: &[Heartbeat]) -> Result<HashMap<String, String>> {
        let mut reported = HashMap::new();
        for Heartbeat { agent, progress, .. } in heartbeats {
            for (attempt, progress) in progress {
                reported.insert((agent.as_str(), attempt.as_str()), progress);
            }
        }
        let mut owners = HashMap::new();
        if reported.is_empty() {
            return Ok(owners);
        }
        let attempts = Vec::from_iter(reported.keys().map(|(_, attempt)| attempt));
        let query = self.with_lists(
            "SELECT id, agent, progress FROM attempts
             WHERE id {in $1}
                AND ((state || '') = 'running' OR (state || '') = 'lapsed' AND deadline_ms > {now})",
        );
        let mut changed = BTreeMap::new();
        for row in query.bind(json(&attempts)?).fetch_all(&self.pool).await? {
            let attempt = row.text("id")?;
            let agent = row.text("agent")?;
            let progress =
                reported.get(&(agent.as_str(), attempt.as_str())).map(json).transpose()?;
            if let Some(progress) = progress
                && row.maybe_text("progress")?.as_ref() != Some(&progress)
            {
                changed.insert(attempt.clone(), progress);
            }
            owners.insert(attempt, agent);
        }
        if !changed.is_empty() {
            let query = self.sql(self.dialect.store_progress());
            query.bind(json(&changed)?).execute(&self.pool).await?;
        }
        Ok(owners)
    }
}
