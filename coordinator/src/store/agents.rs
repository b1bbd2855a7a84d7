//! The registered agents, and whether each is online.

use std::time::Duration;

use regatta_shared::fleet::agent::{Agent, AgentStatus, Inventory};

use super::{Columns as _, Store, bigint, json};
use crate::error::{Error, Result};

/// An agent is offline after this long without a message, which allows for three missed heartbeats.
pub(crate) const SILENCE: Duration = Duration::from_secs(20);

impl Store {
    /// Makes `link` the agent's connection, unless another process is online under its name.
    pub(crate) async fn register(&self, agent: &Agent, instance: &str, link: &str) -> Result<()> {
        let registered = self
            .sql(
                "INSERT INTO agents (name, agent, instance, link, seen_ms, available_ms)
                 VALUES ($1, $2, $3, $4, {now}, {now})
                 ON CONFLICT (name) DO UPDATE
                 SET agent = $2, instance = $3, link = $4, seen_ms = {now}, retired = 0
                 WHERE agents.instance = $3 OR agents.link IS NULL OR agents.seen_ms < {now} - $5",
            )
            .bind(&agent.name)
            .bind(json(agent)?)
            .bind(instance)
            .bind(link)
            .bind(bigint(SILENCE.as_millis()))
            .execute(&self.pool)
            .await?;
        if registered.rows_affected() == 0 {
            let name = &agent.name;
            return Err(Error::Taken(format!("another process is online as {name}")));
        }
        Ok(())
    }

    /// Stores the agent's new inventory, if `link` is still its connection.
    pub(crate) async fn update_inventory(
        &self,
        name: &str,
        link: &str,
        inventory: Inventory,
    ) -> Result<()> {
        let Some(status) = self.agent(name).await? else { return Ok(()) };
        let agent = Agent { inventory, ..status.agent };
        let query = self.sql("UPDATE agents SET agent = $3 WHERE name = $1 AND link = $2");
        query.bind(name).bind(link).bind(json(&agent)?).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn unlink(&self, name: &str, link: &str) -> Result<()> {
        let query = self.sql("UPDATE agents SET link = NULL WHERE name = $1 AND link = $2");
        query.bind(name).bind(link).execute(&self.pool).await?;
        Ok(())
    }

    /// Revokes the agent's key and fails its open jobs, and returns how many it had. The agent is no
    /// longer listed or selected, until a machine enrols under its name.
    pub(crate) async fn retire(&self, name: &str) -> Result<u32> {
        let mut tx = self.begin().await?;
        let retire =
            self.sql("UPDATE agents SET retired = 1, link = NULL WHERE name = $1 AND retired = 0");
        if retire.bind(name).execute(&mut *tx).await?.rows_affected() == 0 {
            let message = format!("there is no agent `{name}`; `regatta agents` lists them");
            return Err(Error::NotFound(message));
        }
        let revoke = self
            .sql("UPDATE tokens SET revoked = 1, ends_ms = {now} WHERE agent = $1 AND revoked = 0");
        revoke.bind(name).execute(&mut *tx).await?;
        let count = self.sql(
            "SELECT COUNT(*) AS jobs FROM jobs WHERE agent = $1 AND status IN ('queued', 'running')",
        );
        let open_jobs = count.bind(name).fetch_one(&mut *tx).await?.number("jobs")?;
        tx.commit().await?;
        // If the coordinator stops here, the jobs fail later, as those of any absent agent do.
        self.abandon(name, &format!("agent {name} was removed")).await?;
        self.release(name).await?;
        Ok(open_jobs)
    }

    /// Up to `limit` agents whose names come after `after` and contain `search`.
    pub(crate) async fn agents(
        &self,
        after: &str,
        search: &str,
        limit: usize,
    ) -> Result<Vec<AgentStatus>> {
        self.agents_from(after, after, search, limit).await
    }

    pub(crate) async fn agent(&self, name: &str) -> Result<Option<AgentStatus>> {
        let first = self.agents_from(name, "", "", 1).await?.pop();
        Ok(first.filter(|status| status.agent.name == name))
    }

    /// Returns the number of registered agents, and the number that are online.
    pub(crate) async fn count_agents(&self) -> Result<(u32, u32)> {
        let query = self.sql(
            "SELECT COUNT(*) AS total,
                COUNT(CASE WHEN link IS NOT NULL AND seen_ms >= {now} - $1 THEN 1 END) AS online
             FROM agents WHERE retired = 0",
        );
        let row = query.bind(bigint(SILENCE.as_millis())).fetch_one(&self.pool).await?;
        Ok((row.number("total")?, row.number("online")?))
    }

    /// Lists agents in name order from `first` on, without the agent named `except`.
    async fn agents_from(
        &self,
        first: &str,
        except: &str,
        search: &str,
        limit: usize,
    ) -> Result<Vec<AgentStatus>> {
        let query = self.sql(
            "SELECT a.agent, a.seen_ms, r.run, r.progress, t.title,
                CASE WHEN a.link IS NOT NULL AND a.seen_ms >= {now} - $3 THEN 1 ELSE 0 END AS online
             FROM agents a
             LEFT JOIN attempts r ON r.id = (
                SELECT MIN(id) FROM attempts WHERE agent = a.name AND state = 'running')
             LEFT JOIN tasks t ON t.run = r.run AND t.number = r.task
             WHERE a.name >= $1 AND a.name <> $4 AND a.retired = 0
                AND ($5 = '' OR REPLACE(LOWER(a.name), $5, '') <> LOWER(a.name))
             ORDER BY a.name LIMIT $2",
        );
        let query = query.bind(first).bind(bigint(limit)).bind(bigint(SILENCE.as_millis()));
        let rows =
            query.bind(except).bind(search.trim().to_lowercase()).fetch_all(&self.pool).await?;
        let status = |row: &sqlx::any::AnyRow| {
            Ok(AgentStatus {
                agent: row.json("agent")?,
                online: row.number::<u8>("online")? == 1,
                last_seen_ms: row.number("seen_ms")?,
                run: row.maybe_text("run")?,
                task: row.maybe_text("title")?,
                progress: row.json("progress")?,
            })
        };
        rows.iter().map(status).collect()
    }
}
