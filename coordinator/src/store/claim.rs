//! Starts an attempt at an agent's next task, and builds the assignment for the agent.

use regatta_shared::{
    base::digest::Digest,
    fleet::devices::Devices,
    queue::{
        jobs::Job,
        states::{AttemptState, TaskEvent},
        task::{Assignment, Round, Task},
    },
    spec::run::RunSpec,
};

use super::{
    Columns as _, Store, Tx, bigint,
    next_task::{JobRound, QueuedTask},
};
use crate::error::Result;

impl Store {
    /// Starts the agent's next task, if it has one. A run with `side_by_side` also gets a round on
    /// each other set of devices that overlaps no running attempt.
    pub(crate) async fn claim(&self, agent: &str) -> Result<Option<Assignment>> {
        if self.has_share(agent).await? {
            return self.accept_offer(agent).await;
        }
        // Idle agents ask at every heartbeat, so search without a lock first.
        let unlocked = self.next_task(&mut *self.pool.acquire().await?, agent).await?;
        let Some(QueuedTask { run, .. }) = unlocked else { return Ok(None) };
        let mut tx = self.lock_run(&run).await?;
        let task = match self.next_task(&mut tx, agent).await? {
            Some(task) if task.run == run => task,
            // Another claim came first. The caller asks again at the next heartbeat.
            _ => return Ok(None),
        };
        if !self.are_idle(&mut tx, agent, &task.devices).await? {
            return Ok(None);
        }
        let spec = self.cached_spec(&mut tx, &run).await?;
        if spec.share_load {
            self.offer_round(tx, &task).await?;
            return self.accept_offer(agent).await;
        }
        let mut assignment = self.start_attempt(&mut tx, agent, &spec, &task).await?;
        if spec.side_by_side && task.devices.is_pinned() {
            for round in self.next_pinned_rounds(&mut tx, agent, &run).await? {
                if self.are_idle(&mut tx, agent, &round.devices).await? {
                    assignment
                        .beside
                        .push(self.start_attempt(&mut tx, agent, &spec, &round).await?);
                }
            }
        }
        self.commit(tx).await?;
        Ok(Some(assignment))
    }

    /// Whether no running attempt of the agent holds any of these devices.
    async fn are_idle(&self, tx: &mut Tx, agent: &str, devices: &Devices) -> Result<bool> {
        if !devices.is_pinned() {
            return Ok(true);
        }
        let query = self.sql("SELECT device FROM attempt_devices WHERE agent = $1");
        for row in query.bind(agent).fetch_all(&mut **tx).await? {
            if devices.allows(&row.text("device")?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn start_attempt(
        &self,
        tx: &mut Tx,
        agent: &str,
        spec: &RunSpec,
        task: &QueuedTask,
    ) -> Result<Assignment> {
        let run = &task.run;
        let attempt_number = self.claim_task(tx, task).await?;
        let attempt = format!("{run}.{}.{attempt_number}", task.number);
        self.sql(
            "INSERT INTO attempts
                (id, run, task, number, agent, device, state, started_ms, deadline_ms)
             VALUES ($1, $2, $3, $4, $5, $6, $7, {now}, {now} + $8)",
        )
        .bind(&attempt)
        .bind(run)
        .bind(task.number)
        .bind(attempt_number)
        .bind(agent)
        .bind(task.devices.to_string())
        .bind(AttemptState::Running.as_str())
        .bind(bigint(spec.guard.deadline().as_millis()))
        .execute(&mut **tx)
        .await?;
        for device in Vec::from_iter(task.devices.ids()) {
            let query = self
                .sql("INSERT INTO attempt_devices (agent, device, attempt) VALUES ($1, $2, $3)");
            query.bind(agent).bind(device).bind(&attempt).execute(&mut **tx).await?;
        }
        let task = match task.round {
            Some(round) => {
                Task::Round(Box::new(self.start_round(tx, run, spec, round, attempt_number).await?))
            }
            None => {
                Task::Preparation(Box::new(self.preparation(tx, run, spec, task.number).await?))
            }
        };
        Ok(Assignment { attempt, task, beside: Vec::new() })
    }

    /// Takes a task from the queue, and returns the number of its next attempt.
    pub(super) async fn claim_task(&self, tx: &mut Tx, task: &QueuedTask) -> Result<i64> {
        let attempt_number = task.earlier_attempts + 1;
        let query = self.transition(
            TaskEvent::Claim,
            "UPDATE tasks SET state = {next}, attempts = $3
             WHERE run = $1 AND number = $2 AND {allowed}",
        );
        query.bind(&task.run).bind(task.number).bind(attempt_number).execute(&mut **tx).await?;
        Ok(attempt_number)
    }

    pub(super) async fn start_round(
        &self,
        tx: &mut Tx,
        run: &str,
        spec: &RunSpec,
        JobRound { job, round }: JobRound,
        attempt_number: i64,
    ) -> Result<Round> {
        let query = self.sql(
            "UPDATE jobs SET status = 'running' WHERE run = $1 AND number = $2
             RETURNING job, preparation",
        );
        let row = query.bind(run).bind(job).fetch_one(&mut **tx).await?;
        let job: Job = row.json("job")?;
        let prepared = self.prepared_model(tx, run, row.maybe_number("preparation")?).await?;
        let prepared = prepared.as_deref();
        Ok(Round {
            run: run.to_owned(),
            model: spec.models[job.model].name.clone(),
            workload: spec.workloads[job.workload].clone(),
            canary: spec.canary.clone(),
            warnings: job.warnings(spec),
            input: prepared.and_then(|model| model.inputs.get(job.input_position(spec)).cloned()),
            canary_input: prepared.and_then(|model| model.canary_input.clone()),
            weights: prepared.map(|model| model.weights.clone()),
            engine: job.engine,
            device: job.device,
            guard: spec.guard,
            share: None,
            marker_seed: Digest::of(format!("{run} {round} {attempt_number} {}", job.turn)).seed(),
        })
    }
}
