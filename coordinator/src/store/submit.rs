//! Stores a new run with its jobs and tasks.

use std::collections::BTreeMap;

use regatta_shared::{
    fleet::agent::Agent,
    queue::{
        jobs::{self, Job, PreparationKey},
        states::TaskState,
    },
    results::result::JobResult,
    spec::run::RunSpec,
};

use super::{
    Columns as _, Store, Tx,
    batch::{BatchInsert, Value},
    bigint, json,
};
use crate::error::{Error, Result};

/// A run's id has only 32 bits so that people can type it, and a random id may be taken.
const MAX_ID_TRIES: usize = 8;

impl Store {
    /// Returns the id of the new run.
    pub(crate) async fn submit(&self, spec: &RunSpec, agents: &[&Agent]) -> Result<String> {
        let mut tx = self.begin().await?;
        let run = self.submit_in(&mut tx, spec, agents).await?;
        self.commit_work(tx, &run).await?;
        Ok(run)
    }

    pub(super) async fn submit_in(
        &self,
        tx: &mut Tx,
        spec: &RunSpec,
        agents: &[&Agent],
    ) -> Result<String> {
        let jobs = jobs::expand(spec, agents)?;
        let mut preparations: Vec<_> = jobs.iter().filter_map(Job::preparation).collect();
        preparations.sort_unstable();
        preparations.dedup();

        let id = self.add_run(tx, &spec.name, Some(spec)).await?;
        let artifacts = spec.prompt_artifacts().chain(spec.model_artifacts()).collect();
        self.pin(tx, &id, artifacts).await?;
        let query = self.sql("SELECT created_ms FROM runs WHERE id = $1").bind(&id);
        let created_ms = query.fetch_one(&mut **tx).await?.number("created_ms")?;

        let run = NewRun { id, created_ms, spec, jobs, preparations };
        run.insert_jobs(tx, agents).await?;
        run.insert_preparations(tx).await?;
        run.insert_rounds(tx).await?;
        self.add_waiting_jobs(tx, &run.id).await?;
        if spec.share_load {
            self.add_sharing_agents(tx, &run.id, agents).await?;
        }
        Ok(run.id)
    }

    /// Inserts the row of a run and returns its id. A run of imported results has no spec.
    pub(super) async fn add_run(
        &self,
        tx: &mut Tx,
        name: &str,
        spec: Option<&RunSpec>,
    ) -> Result<String> {
        for _ in 0..MAX_ID_TRIES {
            let id = hex::encode(crate::random::bytes::<4>());
            let added = self
                .sql(
                    "INSERT INTO runs (id, name, created_ms, opened_ms, spec, wait_ms)
                     VALUES ($1, $2, {now}, {now}, $3, $4) ON CONFLICT DO NOTHING",
                )
                .bind(&id)
                .bind(name)
                .bind(json(&spec)?)
                .bind(spec.map_or(0, |spec| bigint(spec.guard.wait_for_agent().as_millis())))
                .execute(&mut **tx)
                .await?;
            if added.rows_affected() == 1 {
                self.record_submitter(tx, &id).await?;
                return Ok(id);
            }
        }
        Err(Error::Full("the database has run out of run ids".to_owned()))
    }
}

struct NewRun<'a> {
    id: String,
    created_ms: i64,
    spec: &'a RunSpec,
    jobs: Vec<Job>,
    /// Sorted. A key's position is the number of its task, and the rounds are numbered after these.
    preparations: Vec<PreparationKey>,
}

impl NewRun<'_> {
    async fn insert_jobs(&self, tx: &mut Tx, agents: &[&Agent]) -> Result<()> {
        let hardware_by_agent: BTreeMap<_, _> =
            agents.iter().map(|agent| (&agent.name, &agent.hardware)).collect();
        let columns = [
            "run",
            "number",
            "agent",
            "preparation",
            "status",
            "reason",
            "job",
            "result",
            "look",
            "model",
            "engine",
            "workload",
        ];
        let mut insert = BatchInsert::new("jobs", columns);
        for (number, job) in self.jobs.iter().enumerate() {
            let hardware = hardware_by_agent[&job.agent].clone();
            let result = JobResult::new(&self.id, number, self.spec, job, hardware);
            let preparation =
                job.preparation().and_then(|key| self.preparations.binary_search(&key).ok());
            let row = [
                self.id.as_str().into(),
                bigint(number).into(),
                job.agent.as_str().into(),
                Value::Number(preparation.map(bigint)),
                result.status.as_str().into(),
                Value::Text(result.reason.clone()),
                json(job)?.into(),
                json(&result)?.into(),
                Value::Text(job.auto_rounds(self.spec).map(|_| "later".to_owned())),
                result.model.into(),
                result.engine.into(),
                result.workload.into(),
            ];
            insert.push(tx, row).await?;
        }
        insert.finish(tx).await
    }

    async fn insert_preparations(&self, tx: &mut Tx) -> Result<()> {
        let mut insert =
            BatchInsert::new("tasks", ["run", "number", "title", "queued_ms", "state"]);
        for (number, key) in self.preparations.iter().enumerate() {
            let row = [
                self.id.as_str().into(),
                bigint(number).into(),
                format!("preparing {}", self.spec.models[key.model].name).into(),
                self.created_ms.into(),
                TaskState::Queued.as_str().into(),
            ];
            insert.push(tx, row).await?;
        }
        insert.finish(tx).await
    }

    async fn insert_rounds(&self, tx: &mut Tx) -> Result<()> {
        let order = jobs::interleave(self.spec, &self.jobs);
        let rounds = order.into_iter().map(|(number, round)| (number, &self.jobs[number], round));
        let new_rounds = NewRounds {
            run: &self.id,
            spec: self.spec,
            queued_ms: self.created_ms,
            first_task: self.preparations.len(),
        };
        new_rounds.insert(tx, rounds.collect()).await
    }
}

/// Where rounds go in a run's queue.
pub(super) struct NewRounds<'a> {
    pub(super) run: &'a str,
    pub(super) spec: &'a RunSpec,
    /// When the run was created, which sets its place among an agent's runs.
    pub(super) queued_ms: i64,
    pub(super) first_task: usize,
}

impl NewRounds<'_> {
    /// Each round is given as its job's number, its job, and its own number.
    pub(super) async fn insert(&self, tx: &mut Tx, rounds: Vec<(usize, &Job, u32)>) -> Result<()> {
        let columns =
            ["run", "number", "job", "round", "agent", "device", "title", "queued_ms", "state"];
        let mut insert = BatchInsert::new("tasks", columns);
        for (number, (job_number, job, round)) in (self.first_task..).zip(rounds) {
            let row = [
                self.run.into(),
                bigint(number).into(),
                bigint(job_number).into(),
                bigint(round).into(),
                job.agent.as_str().into(),
                Value::Text(job.device.text()),
                round_title(self.spec, job, round).into(),
                self.queued_ms.into(),
                TaskState::Queued.as_str().into(),
            ];
            insert.push(tx, row).await?;
        }
        insert.finish(tx).await
    }
}

/// The title names the model only if the run has several.
fn round_title(spec: &RunSpec, job: &Job, round: u32) -> String {
    let engine = &job.engine.label;
    let workload = &spec.workloads[job.workload].name;
    let title = match job.auto_rounds(spec) {
        Some(auto) => format!("{engine}, {workload}, round {round} of up to {}", auto.max_rounds),
        None => format!("{engine}, {workload}, round {round}/{}", job.rounds(spec)),
    };
    match spec.models.len() {
        1 => title,
        _ => format!("{}, {title}", spec.models[job.model].name),
    }
}
