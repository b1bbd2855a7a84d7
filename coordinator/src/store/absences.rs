//! Agents that are away: outside their owners' hours, or gone.

use std::time::Duration;

use regatta_shared::schedule::alert::{Kind, NewAlert};

use super::{Columns as _, SILENCE, Store, bigint};
use crate::error::Result;

/// Hours repeat every week, so an agent cannot excuse itself for longer. An agent that has been
/// silent for longer still is not news, as in a database that was upgraded.
const MAX_ABSENCE: Duration = Duration::from_secs(8 * 86_400);

impl Store {
    /// Records when an agent's hours begin. Until then scheduled jobs wait for it, and it is not gone.
    pub(crate) async fn expect_agent(&self, agent: &str, resumes_ms: i64) -> Result<()> {
        let query = self.sql(
            "INSERT INTO agent_hours (agent, resumes_ms)
             VALUES ($1, CASE WHEN $2 < {now} + $3 THEN $2 ELSE {now} END)
             ON CONFLICT (agent) DO UPDATE SET resumes_ms = excluded.resumes_ms",
        );
        let query = query.bind(agent).bind(resumes_ms).bind(bigint(MAX_ABSENCE.as_millis()));
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Forgets the hours that an agent declared before it came back early, as after a restart.
    pub(crate) async fn stop_expecting_agent(&self, agent: &str) -> Result<()> {
        let query = self.sql(
            "UPDATE agent_hours SET resumes_ms = {now} WHERE agent = $1 AND resumes_ms > {now}",
        );
        query.bind(agent).execute(&self.pool).await?;
        Ok(())
    }

    /// Raises an alert for each agent that has been offline for `gone_after`. An agent without a
    /// key is a local command's, or has been shut out on purpose.
    pub(crate) async fn raise_gone_agents(&self, gone_after: Duration) -> Result<()> {
        let query = self.sql(
            "SELECT name, {now} - seen_ms AS silent_ms FROM agents a
             WHERE seen_ms <= {now} - $1 AND seen_ms > {now} - $1 - $2
                AND (link IS NULL OR seen_ms < {now} - $3)
                AND COALESCE((SELECT resumes_ms FROM agent_hours WHERE agent = a.name), 0) <= {now} - $1
                AND EXISTS (SELECT 1 FROM tokens WHERE agent = a.name AND revoked = 0)
                AND NOT EXISTS (
                    SELECT 1 FROM alerts WHERE kind = $4 AND subject = a.name AND resolved_ms IS NULL)",
        );
        let query =
            query.bind(bigint(gone_after.as_millis())).bind(bigint(MAX_ABSENCE.as_millis()));
        let query = query.bind(bigint(SILENCE.as_millis())).bind(Kind::AgentGone.to_string());
        for row in query.fetch_all(&self.pool).await? {
            let name = row.text("name")?;
            // A retired agent is not found.
            if self.agent(&name).await?.is_none_or(|status| status.agent.is_ephemeral()) {
                continue;
            }
            let alert = NewAlert::agent_gone(&name, row.number::<u64>("silent_ms")? / 1_000);
            let mut tx = self.begin().await?;
            self.raise_in(&mut tx, &name, "", &alert).await?;
            tx.commit().await?;
            tracing::warn!(agent = name, "an agent is gone");
        }
        Ok(())
    }

    /// Resolves the alerts of the agents that have come back, so that each can be missed again.
    pub(crate) async fn resolve_returned_agents(&self) -> Result<()> {
        let query = self.sql(
            "UPDATE alerts SET resolved_ms = {now} WHERE kind = $1 AND resolved_ms IS NULL
                AND created_ms < (SELECT seen_ms FROM agents WHERE name = alerts.subject)",
        );
        query.bind(Kind::AgentGone.to_string()).execute(&self.pool).await?;
        Ok(())
    }
}
