//! Handles the faults that no agent reports: an agent restarts, goes silent, or overruns a deadline.

use std::time::Duration;

use regatta_shared::{
    queue::states::{AttemptEvent, AttemptState},
    results::status::Status,
};

use super::{Columns as _, SILENCE, Store, Tx, attempts::OpenAttempt, bigint, jobs::JobScope};
use crate::error::Result;

/// An agent that dies on a task this often is probably being killed by the task.
const MAX_LOSSES: i64 = 3;

impl Store {
    /// Call this when the agent has delivered all that it had. Each attempt of the agent that is
    /// still open is then lost, and its task is tried again.
    pub(crate) async fn release(&self, agent: &str) -> Result<()> {
        let query =
            self.sql("SELECT id FROM attempts WHERE agent = $1 AND state IN ('running', 'lapsed')");
        let rows = query.bind(agent).fetch_all(&self.pool).await?;
        let attempts = rows.iter().map(|row| row.text("id")).collect::<Result<Vec<_>>>()?;
        self.release_attempts(agent, &attempts).await
    }

    /// Does what [`release`](Self::release) does, to these attempts only.
    pub(crate) async fn release_attempts(&self, agent: &str, attempts: &[String]) -> Result<()> {
        for id in attempts {
            if let Some((mut tx, attempt)) = self.lock_attempt(agent, id).await? {
                self.lose_attempt(&mut tx, &attempt).await?;
                self.commit_work(tx, &attempt.run).await?;
            }
        }
        Ok(())
    }

    /// Fails all of an agent's open jobs, and marks the agent offline.
    pub(crate) async fn abandon(&self, agent: &str, reason: &str) -> Result<()> {
        // Every local command calls this as it starts. On SQLite even an update of no rows waits for
        // the write lock, so this reads first.
        let query = self.sql("SELECT link FROM agents WHERE name = $1 AND link IS NOT NULL");
        if let Some(row) = query.bind(agent).fetch_optional(&self.pool).await? {
            self.unlink(agent, &row.text("link")?).await?;
        }
        let query = self.sql(
            "SELECT DISTINCT run FROM jobs WHERE agent = $1 AND status IN ('queued', 'running')",
        );
        for row in query.bind(agent).fetch_all(&self.pool).await? {
            self.stop_waiting(agent, &row.text("run")?, reason).await?;
        }
        Ok(())
    }

    /// Acts on every time limit that has passed. `reachable_for` is how long agents have been able
    /// to reach the database through this coordinator. Earlier silence may not be an agent's fault.
    pub(crate) async fn enforce_deadlines(&self, reachable_for: Duration) -> Result<()> {
        let reachable_ms = bigint(reachable_for.as_millis());
        self.give_up_on_absent_agents(reachable_ms).await?;
        self.give_up_on_absent_partners(reachable_ms).await?;
        self.end_stuck_attempts(reachable_ms).await
    }

    /// Fails the jobs whose agent has been offline or paused for as long as their run waits. For a
    /// scheduled run, the wait starts only when the agent's hours begin.
    async fn give_up_on_absent_agents(&self, reachable_ms: i64) -> Result<()> {
        // The query finds one such run for each agent, and reads only the jobs of absent agents.
        // Giving up ends the agent's jobs in that run, so each pass finds other runs, or none.
        loop {
            let query = self.sql(
                "SELECT name, run, (SELECT wait_ms FROM runs WHERE id = absent.run) AS wait_ms FROM (
                    SELECT name, (
                        SELECT run FROM jobs j
                        WHERE agent = a.name AND status IN ('queued', 'running') AND (
                            SELECT 1 FROM runs WHERE id = j.run AND wait_ms <= $1
                                AND opened_ms <= {now} - wait_ms
                                AND a.available_ms <= {now} - wait_ms
                                AND COALESCE((
                                    SELECT resumes_ms FROM agent_hours WHERE agent = a.name
                                        AND (SELECT 1 FROM scheduled_runs WHERE run = j.run) = 1
                                ), 0) <= {now} - wait_ms) = 1
                        LIMIT 1) AS run
                    FROM agents a WHERE link IS NULL OR available_ms <= {now} - $2) AS absent
                 WHERE run IS NOT NULL",
            );
            let query = query.bind(reachable_ms).bind(bigint(SILENCE.as_millis()));
            let rows = query.fetch_all(&self.pool).await?;
            if rows.is_empty() {
                return Ok(());
            }
            for row in rows {
                let agent = row.text("name")?;
                let run = row.text("run")?;
                let reason = absence_reason(&agent, &run, row.number("wait_ms")?);
                tracing::warn!(agent, run, "gave up waiting for an agent");
                self.stop_waiting(&agent, &run, &reason).await?;
            }
        }
    }

    /// Fails the runs in which a shared round has waited too long for one of its agents. Every job of
    /// such a run has the same agents.
    async fn give_up_on_absent_partners(&self, reachable_ms: i64) -> Result<()> {
        let query = self.sql(
            "SELECT agent, run, wait_ms FROM (
                SELECT agent, run, state, started_ms,
                    (SELECT wait_ms FROM runs WHERE id = a.run) AS wait_ms
                FROM attempts a
                WHERE share IS NOT NULL AND state IN ('offered', 'running', 'delivered')) AS held
             WHERE state <> 'delivered' AND wait_ms <= $1 AND started_ms <= {now} - wait_ms AND (
                SELECT 1 FROM agents WHERE name = held.agent AND available_ms <= {now} - held.wait_ms
                    AND (link IS NULL OR available_ms <= {now} - $2)) = 1",
        );
        let query = query.bind(reachable_ms).bind(bigint(SILENCE.as_millis()));
        for row in query.fetch_all(&self.pool).await? {
            let agent = row.text("agent")?;
            let run = row.text("run")?;
            let reason = absence_reason(&agent, &run, row.number("wait_ms")?);
            tracing::warn!(agent, run, "gave up waiting for an agent");
            self.refresh_results(&run, JobScope::All).await?;
            let mut tx = self.lock_run(&run).await?;
            self.end_jobs(&mut tx, &run, JobScope::All, Status::Failed, &reason).await?;
            self.commit_work(tx, &run).await?;
        }
        Ok(())
    }

    /// Ends two kinds of attempt. A silent agent loses a preparation that another agent waits for.
    /// An online agent's job fails when its attempt passes the deadline.
    async fn end_stuck_attempts(&self, reachable_ms: i64) -> Result<()> {
        let query = self.sql(
            "SELECT a.id, a.agent, CASE WHEN g.seen_ms <= {now} - $2 THEN 1 ELSE 0 END AS silent
             FROM attempts a JOIN agents g ON g.name = a.agent WHERE a.state = 'running' AND (
                $1 >= $2 AND g.seen_ms <= {now} - $2 AND (
                    SELECT 1 FROM waiting_jobs
                    WHERE run = a.run AND preparation = a.task AND agent <> a.agent LIMIT 1) = 1
                OR a.deadline_ms <= {now} AND g.link IS NOT NULL AND g.seen_ms > {now} - $2)",
        );
        let query = query.bind(reachable_ms).bind(bigint(SILENCE.as_millis()));
        for row in query.fetch_all(&self.pool).await? {
            let locked = self.lock_attempt(&row.text("agent")?, &row.text("id")?).await?;
            let Some((mut tx, attempt)) = locked else { continue };
            if row.number::<u8>("silent")? == 1 {
                self.lose_attempt(&mut tx, &attempt).await?;
            } else {
                self.end_overdue_attempt(&mut tx, &attempt).await?;
            }
            self.commit_work(tx, &attempt.run).await?;
        }
        Ok(())
    }

    /// A round only lapses, and the agent's next heartbeat stops it. It may have ended in time and
    /// been kept on the agent's disk by an outage, and then it still counts when it arrives.
    async fn end_overdue_attempt(&self, tx: &mut Tx, attempt: &OpenAttempt) -> Result<()> {
        let reason = "it passed its deadline; raise [guard] deadline_seconds";
        match attempt.job {
            None => self.fail_attempt(tx, attempt, Status::Failed, reason).await,
            // Another coordinator came first.
            Some(_) if attempt.state == AttemptState::Lapsed => Ok(()),
            Some(job) => {
                self.requeue_attempt(tx, attempt, AttemptEvent::Lapse).await?;
                self.end_jobs(tx, &attempt.run, JobScope::One(job), Status::Failed, reason).await
            }
        }
    }

    /// Fails the agent's open jobs in one run. A round that the agent is still measuring, or has on
    /// its disk, counts when it arrives. A preparation passes to another agent.
    async fn stop_waiting(&self, agent: &str, run: &str, reason: &str) -> Result<()> {
        let scope = JobScope::OfAgent(agent);
        self.refresh_results(run, scope).await?;
        let mut tx = self.lock_run(run).await?;
        let query = self.sql("SELECT id FROM attempts WHERE agent = $1 AND state = 'running'");
        for row in query.bind(agent).fetch_all(&mut *tx).await? {
            if let Some(attempt) = self.open_attempt(&mut *tx, agent, &row.text("id")?).await?
                && attempt.run == run
            {
                let is_round = attempt.job.is_some();
                let event = if is_round { AttemptEvent::Lapse } else { AttemptEvent::Lose };
                self.requeue_attempt(&mut tx, &attempt, event).await?;
            }
        }
        self.end_jobs(&mut tx, run, scope, Status::Failed, reason).await?;
        self.commit_work(tx, run).await
    }

    async fn lose_attempt(&self, tx: &mut Tx, attempt: &OpenAttempt) -> Result<()> {
        let OpenAttempt { agent, run, task, .. } = attempt;
        let query = self.sql(
            "UPDATE tasks SET losses = losses + 1 WHERE run = $1 AND number = $2 RETURNING losses",
        );
        let losses: i64 =
            query.bind(run).bind(*task).fetch_one(&mut **tx).await?.number("losses")?;
        tracing::info!(agent, run, task, "an attempt was lost");
        if losses < MAX_LOSSES || attempt.state == AttemptState::Lapsed {
            return self.requeue_attempt(tx, attempt, AttemptEvent::Lose).await;
        }
        let reason = format!("agent {agent} stopped during each of {MAX_LOSSES} attempts");
        self.fail_attempt(tx, attempt, Status::Failed, &reason).await
    }
}

fn absence_reason(agent: &str, run: &str, wait_ms: u64) -> String {
    format!(
        "agent {agent} was offline or paused for {} s; `regatta retry {run}` runs what is missing",
        wait_ms / 1_000
    )
}
