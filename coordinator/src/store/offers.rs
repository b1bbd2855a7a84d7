//! Gathers the agents of a round whose load is shared.
//!
//! The round is a task of its job's first agent. Claiming it offers an attempt to every agent of the
//! job, or else to none. An agent that has an offer starts nothing else, and accepts the offer when
//! all of those agents are free.

use regatta_shared::{
    fleet::agent::Agent,
    queue::{
        jobs::Job,
        share::Share,
        states::{AttemptEvent, AttemptState},
        task::{Assignment, Round, Task},
    },
};

use super::{
    Columns as _, Store, Tx, bigint,
    next_task::{JobRound, QueuedTask},
};
use crate::error::Result;

impl Store {
    pub(super) async fn add_sharing_agents(
        &self,
        tx: &mut Tx,
        run: &str,
        agents: &[&Agent],
    ) -> Result<()> {
        for agent in agents {
            let query = self.sql("INSERT INTO sharing_agents (run, agent) VALUES ($1, $2)");
            query.bind(run).bind(&agent.name).execute(&mut **tx).await?;
        }
        Ok(())
    }

    /// Whether a shared round holds the agent. It does so until the last share is delivered, because
    /// the agent's next task may load the same server.
    pub(super) async fn has_share(&self, agent: &str) -> Result<bool> {
        let query = self.sql(
            "SELECT id FROM attempts
             WHERE agent = $1 AND share IS NOT NULL AND state IN ('offered', 'running', 'delivered')",
        );
        Ok(query.bind(agent).fetch_optional(&self.pool).await?.is_some())
    }

    /// Offers a round to all agents of its job, unless one of them must do something else first.
    pub(super) async fn offer_round(&self, mut tx: Tx, task: &QueuedTask) -> Result<()> {
        let run = &task.run;
        let query = self.sql("SELECT job FROM jobs WHERE run = $1 AND number = $2");
        let query = query.bind(run).bind(task.round.map(|round| round.job));
        let job: Job = query.fetch_one(&mut *tx).await?.json("job")?;
        for partner in &job.partners {
            if !self.is_turn_of(&mut tx, run, partner).await? {
                return Ok(tx.rollback().await?);
            }
        }
        let number = self.claim_task(&mut tx, task).await?;
        let mut shares = Vec::from_iter(job.agents().into_iter().zip(0_i64..));
        // Two rounds that want the same agents take them in the same order, and so cannot deadlock.
        shares.sort_unstable();
        for (agent, position) in shares {
            let query = self.sql(
                "INSERT INTO attempts
                    (id, run, task, number, agent, share, state, device, started_ms, deadline_ms)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, '', {now}, {now}) ON CONFLICT DO NOTHING",
            );
            let id = format!("{run}.{}.{number}.{position}", task.number);
            let query = query.bind(id).bind(run).bind(task.number).bind(number).bind(agent);
            let query = query.bind(position).bind(AttemptState::Offered.as_str());
            if query.execute(&mut *tx).await?.rows_affected() == 0 {
                return Ok(tx.rollback().await?);
            }
        }
        self.commit_work(tx, run).await
    }

    /// Starts the attempt that the agent was offered, if no agent of that round has another task.
    pub(super) async fn accept_offer(&self, agent: &str) -> Result<Option<Assignment>> {
        let query = self.sql(
            "SELECT id, run, number, share,
                (SELECT job FROM tasks WHERE run = a.run AND number = a.task) AS job,
                (SELECT round FROM tasks WHERE run = a.run AND number = a.task) AS round,
                (SELECT COUNT(*) FROM attempts
                    WHERE run = a.run AND task = a.task AND number = a.number) AS agents
             FROM attempts a WHERE agent = $1 AND state = 'offered' AND (
                SELECT 1 FROM attempts peer
                WHERE run = a.run AND task = a.task AND number = a.number AND (
                    SELECT 1 FROM attempts
                    WHERE agent = peer.agent AND state = 'running' AND share IS NULL LIMIT 1) = 1
                LIMIT 1) IS NULL",
        );
        let Some(row) = query.bind(agent).fetch_optional(&self.pool).await? else {
            return Ok(None);
        };
        let attempt = row.text("id")?;
        let run = row.text("run")?;
        let mut tx = self.lock_run(&run).await?;
        let spec = self.cached_spec(&mut tx, &run).await?;
        let accept = self.transition(
            AttemptEvent::Accept,
            "UPDATE attempts SET state = {next}, started_ms = {now}, deadline_ms = {now} + $2
             WHERE id = $1 AND {allowed}",
        );
        let accept = accept.bind(&attempt).bind(bigint(spec.guard.deadline().as_millis()));
        if accept.execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(None);
        }
        let round = JobRound { job: row.number("job")?, round: row.number("round")? };
        let round = self.start_round(&mut tx, &run, &spec, round, row.number("number")?).await?;
        let share = Some(Share { position: row.number("share")?, agents: row.number("agents")? });
        self.commit_work(tx, &run).await?;
        let task = Task::Round(Box::new(Round { share, ..round }));
        Ok(Some(Assignment { attempt, task, beside: Vec::new() }))
    }

    /// Whether the partner would take a task of this run next, if the run were in its own queue. A
    /// scheduled run also waits for the partner's hours.
    async fn is_turn_of(&self, tx: &mut Tx, run: &str, partner: &str) -> Result<bool> {
        let query = self.sql(
            "SELECT 1 FROM agent_hours WHERE agent = $1 AND resumes_ms > {now}
                AND (SELECT 1 FROM scheduled_runs WHERE run = $2) = 1",
        );
        if query.bind(partner).bind(run).fetch_optional(&mut **tx).await?.is_some() {
            return Ok(false);
        }
        let Some(own) = self.next_task(tx, partner).await? else { return Ok(true) };
        let query = self.sql(
            "SELECT id FROM runs r WHERE id IN ($1, $2)
             ORDER BY (SELECT COUNT(*) FROM scheduled_runs WHERE run = r.id), created_ms, id LIMIT 1",
        );
        Ok(query.bind(run).bind(own.run).fetch_one(&mut **tx).await?.text("id")? == run)
    }
}
