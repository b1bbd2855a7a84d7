//! Checks that the rows of one run are such as a coordinator stores for a run that has ended.
//!
//! `rerun` and `retry` turn these rows into new work, and every report reads them. So a row must
//! pass the checks that the API makes, and may refer only to earlier rows of its own run.

use std::collections::{BTreeMap, BTreeSet};

use super::row::Row;
use crate::{
    base::{
        digest::Digest,
        keyword::Keyword as _,
        limits::{self, check_name, within},
        text::Invalid,
    },
    compare::Options,
    queue::{
        annotations::{check_note, check_tag, check_tag_count},
        jobs::Job,
        states::{AttemptState, TaskState},
        task::Prepared,
    },
    results::{
        report::RoundReport,
        result::{JobResult, job_id},
        status::Status,
    },
    spec::{model::ModelFile, run::RunSpec},
    study::{self, Abort},
};

const RUN_ID_DIGITS: usize = 8;
/// Every round of the largest run, and a preparation for each of its jobs.
const MAX_TASKS: usize = limits::JOBS * (*limits::ROUNDS.end() as usize + 1);
const MAX_ATTEMPTS: usize = 2_000_000;
const TWICE: &str = "the archive has this row twice";

pub(super) struct RunCheck {
    pub(super) id: String,
    /// Absent for a run of results that other tools measured.
    spec: Option<RunSpec>,
    /// Each job's number, with the number of the task that prepares its model.
    jobs: BTreeMap<i64, Option<i64>>,
    tasks: BTreeMap<i64, Task>,
    /// The job and the number of each round.
    rounds: BTreeSet<(i64, i64)>,
    /// The id of each attempt.
    attempts: BTreeSet<String>,
    has_study: bool,
    tags: usize,
}

struct Task {
    is_preparation: bool,
    is_done: bool,
    attempts: i64,
}

impl RunCheck {
    /// Starts with the run's row of `runs`.
    pub(super) fn start(row: &Row) -> Result<Self, Invalid> {
        check_run_id(&row.run)?;
        check_name(row.text("name"))?;
        let spec: Option<RunSpec> = row.json("spec")?;
        spec.iter().try_for_each(RunSpec::check)?;
        Ok(Self {
            id: row.run.clone(),
            spec,
            jobs: BTreeMap::new(),
            tasks: BTreeMap::new(),
            rounds: BTreeSet::new(),
            attempts: BTreeSet::new(),
            has_study: false,
            tags: 0,
        })
    }

    pub(super) fn prompt_artifacts(&self) -> impl Iterator<Item = Digest> {
        self.spec.iter().flat_map(RunSpec::prompt_artifacts)
    }

    pub(super) fn add(&mut self, row: &Row) -> Result<(), Invalid> {
        match row.table.name {
            "tags" => {
                self.tags += 1;
                check_tag_count(self.tags).and(check_tag(row.text("tag")))
            }
            "notes" => check_note(row.text("note")),
            "jobs" => self.add_job(row),
            "tasks" => self.add_task(row),
            "attempts" => self.add_attempt(row),
            "samples" => self.check_sample(row),
            "studies" => self.add_study(row),
            "study_runs" => {
                require(self.has_study, "its study is missing")?;
                check_run_id(row.text("run"))
            }
            "imports" | "baselines" | "receipts" => self.check_job_exists(number(row, "job")),
            _ => Ok(()),
        }
    }

    pub(super) fn finish(&self) -> Result<(), Invalid> {
        let id = &self.id;
        let last_job = self.jobs.keys().next_back();
        if last_job != Some(&(self.jobs.len() as i64 - 1)) {
            return Err(Invalid(format!("run {id} lacks a job")));
        }
        let is_preparation = |task| self.tasks.get(task).is_some_and(|task| task.is_preparation);
        if !self.jobs.values().flatten().all(is_preparation) {
            return Err(Invalid(format!("run {id} lacks the preparation of a job")));
        }
        Ok(())
    }

    fn add_job(&mut self, row: &Row) -> Result<(), Invalid> {
        let number = within("a job's number", number(row, "number"), &(0..=last(limits::JOBS)))?;
        require(Status::read(row.text("status"))?.has_ended(), "the job has not ended")?;
        let result: JobResult = row.json("result")?;
        Options::new(None, result.stopping.map(|stopping| stopping.margin))?;
        let is_own_result =
            result.run == self.id && result.job == job_id(&self.id, number as usize);
        require(is_own_result, "its result is another job's")?;
        // Rankings keep these texts in columns of their own.
        let texts = [&result.model, &result.workload, &result.shape()];
        require(!texts.iter().any(|text| text.contains('\0')), "a name has a NUL character")?;
        let has_looks = self.spec.as_ref().is_some_and(|spec| spec.auto_rounds.is_some());
        let is_look_valid = match row.text("look") {
            "later" | "due" => has_looks,
            other => other.is_empty(),
        };
        require(is_look_valid, "`look` does not fit the run's plan")?;
        match (&self.spec, row.json::<Option<Job>>("job")?) {
            (Some(spec), Some(job)) => check_measured_job(spec, &job, &result)?,
            (None, None) => require(
                result.imported.is_some() && result.workload_spec.is_none(),
                "a run with no plan holds only imported results",
            )?,
            _ => return Err(Invalid::new("a job has a case if, and only if, its run has a plan")),
        }
        require(self.jobs.insert(number, row.number("preparation")).is_none(), TWICE)
    }

    fn add_task(&mut self, row: &Row) -> Result<(), Invalid> {
        require(self.spec.is_some(), "a run with no plan has no tasks")?;
        let attempts = number(row, "attempts");
        let number = within("a task's number", number(row, "number"), &(0..=last(MAX_TASKS)))?;
        let is_done = match TaskState::read(row.text("state"))? {
            TaskState::Done => true,
            TaskState::Dropped => false,
            TaskState::Queued | TaskState::Running => {
                return Err(Invalid::new("the task has not ended"));
            }
        };
        let has_output = match (row.number("job"), row.number("round")) {
            (Some(job), Some(round)) => {
                self.check_job_exists(job)?;
                within("a round's number", round as u32, &limits::ROUNDS)?;
                require(self.rounds.insert((job, round)), TWICE)?;
                row.json::<Option<RoundReport>>("output")?.is_some()
            }
            (None, None) => {
                let prepared: Option<Prepared> = row.json("output")?;
                let mut files = prepared.iter().flat_map(|prepared| &prepared.weights.files);
                files.try_for_each(ModelFile::check)?;
                prepared.is_some()
            }
            _ => return Err(Invalid::new("a round needs both `job` and `round`")),
        };
        require(has_output == is_done, "a task has an output if, and only if, it is done")?;
        let task = Task { is_preparation: row.number("job").is_none(), is_done, attempts };
        require(self.tasks.insert(number, task).is_none(), TWICE)
    }

    fn add_attempt(&mut self, row: &Row) -> Result<(), Invalid> {
        let key = (number(row, "task"), number(row, "number"));
        let task = self.tasks.get(&key.0).ok_or_else(|| Invalid::new("its task is missing"))?;
        let share = row.number("share").map(|share| format!(".{share}")).unwrap_or_default();
        let id = format!("{}.{}.{}{share}", self.id, key.0, key.1);
        require(row.text("id") == id, "its id is another attempt's")?;
        // The next attempt at the task would be given this attempt's id.
        require(key.1 <= task.attempts, "its task had fewer attempts")?;
        match AttemptState::read(row.text("state"))? {
            AttemptState::Offered | AttemptState::Running | AttemptState::Delivered => {
                return Err(Invalid::new("the attempt has not ended"));
            }
            AttemptState::Counted => require(task.is_done, "it counts, but its task is not done")?,
            _ => {}
        }
        row.json::<Option<RoundReport>>("report")?;
        require(self.attempts.insert(id), TWICE)?;
        within("a run's attempts", self.attempts.len(), &(0..=MAX_ATTEMPTS)).map(drop)
    }

    fn check_sample(&self, row: &Row) -> Result<(), Invalid> {
        require(self.attempts.contains(row.text("attempt")), "its attempt is missing")
    }

    fn add_study(&mut self, row: &Row) -> Result<(), Invalid> {
        require(row.text("outcome") != "running", "the study has not ended")?;
        row.json::<Option<Abort>>("abort_reason")?;
        study::restore(row.text("kind"), row.text("state"))
            .map_err(|error| Invalid(format!("`state` cannot be read: {error}")))?;
        require(!std::mem::replace(&mut self.has_study, true), TWICE)
    }

    fn check_job_exists(&self, job: i64) -> Result<(), Invalid> {
        require(self.jobs.contains_key(&job), "its job is missing")
    }
}

fn check_measured_job(spec: &RunSpec, job: &Job, result: &JobResult) -> Result<(), Invalid> {
    let has_source = |sources: usize| job.source.is_none_or(|source| source < sources);
    let is_in_spec = job.workload < spec.workloads.len()
        && spec.models.get(job.model).is_some_and(|model| has_source(model.sources.len()));
    require(is_in_spec, "its model or its workload is not in the run's plan")?;
    job.engine.check()?;
    let workload = result.workload_spec.as_ref().filter(|_| result.imported.is_none());
    workload.ok_or_else(|| Invalid::new("its result is not that of a plan's workload"))?.check()?;
    within("a result's rounds", result.rounds, &(0..=*limits::ROUNDS.end()))?;
    require(result.by_round.len() == result.rounds as usize, "its result miscounts its rounds")
}

fn check_run_id(id: &str) -> Result<(), Invalid> {
    let is_hex = id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    require(is_hex && id.len() == RUN_ID_DIGITS, "a run's id is 8 hex digits")
}

/// Reads a column that [`Row`] has already required.
fn number(row: &Row, column: &str) -> i64 {
    row.number(column).unwrap_or_default()
}

/// The highest number that one of `count` things may have, if they are numbered from 0.
fn last(count: usize) -> i64 {
    count as i64 - 1
}

fn require(holds: bool, otherwise: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(otherwise)) }
}
