//! Finds the tasks that an agent may start next. Each step is one seek in an index.

use regatta_shared::{fleet::devices::Devices, queue::states::TaskState};
use sqlx::{AnyConnection, any::AnyRow};

use super::{Columns as _, Store, Tx};
use crate::error::Result;

pub(super) struct QueuedTask {
    pub(super) run: String,
    pub(super) number: i64,
    /// Absent for a preparation.
    pub(super) round: Option<JobRound>,
    pub(super) devices: Devices,
    pub(super) earlier_attempts: i64,
}

#[derive(Clone, Copy)]
pub(super) struct JobRound {
    pub(super) job: i64,
    pub(super) round: u32,
}

/// Where the preparations that an agent needs in one run stand.
enum Preparations {
    Done,
    /// The first preparation that no agent has taken.
    Queued(QueuedTask),
    /// Other agents are running all the preparations that remain.
    Running,
}

impl Store {
    /// Returns the agent's next task: from the oldest run that has one, in that run's order. A
    /// person's run goes ahead of every scheduled run. Rounds wait for all the preparations that the
    /// agent needs, so that the rounds stay interleaved.
    pub(super) async fn next_task(
        &self,
        db: &mut AnyConnection,
        agent: &str,
    ) -> Result<Option<QueuedTask>> {
        let mut after_ms = i64::MIN;
        let mut after_run = String::new();
        let mut first_scheduled = None;
        loop {
            // No task has the number `$4`, so the seek lands on the first round of the next run.
            let query = self.sql(
                "SELECT run, number, job, round, device, attempts, queued_ms,
                    (SELECT schedule FROM scheduled_runs WHERE run = t.run) AS schedule
                 FROM tasks t
                 WHERE state = 'queued' AND agent = $1 AND (queued_ms, run, number) > ($2, $3, $4)
                 ORDER BY queued_ms, run, number LIMIT 1",
            );
            let query = query.bind(agent).bind(after_ms).bind(&after_run).bind(i64::MAX);
            let Some(row) = query.fetch_optional(&mut *db).await? else {
                return Ok(first_scheduled);
            };
            let round = QueuedTask::from_row(&row)?;
            after_ms = row.number("queued_ms")?;
            after_run.clone_from(&round.run);
            let is_scheduled = row.maybe_text("schedule")?.is_some();
            if is_scheduled && first_scheduled.is_some() {
                continue;
            }
            let task = match self.preparations_for(db, agent, &round.run).await? {
                Preparations::Done => round,
                Preparations::Queued(preparation) => preparation,
                Preparations::Running => continue,
            };
            if !is_scheduled {
                return Ok(Some(task));
            }
            first_scheduled = Some(task);
        }
    }

    /// Returns the first queued round on each of the agent's sets of devices, in the run's order.
    pub(super) async fn next_pinned_rounds(
        &self,
        tx: &mut Tx,
        agent: &str,
        run: &str,
    ) -> Result<Vec<QueuedTask>> {
        let mut rounds = Vec::new();
        let mut after_device = String::new();
        loop {
            let query = self.sql(
                "SELECT run, number, job, round, device, attempts FROM tasks
                 WHERE state = 'queued' AND agent = $1 AND run = $2 AND device > $3
                 ORDER BY device, number LIMIT 1",
            );
            let query = query.bind(agent).bind(run).bind(&after_device);
            let Some(row) = query.fetch_optional(&mut **tx).await? else { break };
            after_device = row.text("device")?;
            rounds.push(QueuedTask::from_row(&row)?);
        }
        rounds.sort_unstable_by_key(|round| round.number);
        Ok(rounds)
    }

    async fn preparations_for(
        &self,
        db: &mut AnyConnection,
        agent: &str,
        run: &str,
    ) -> Result<Preparations> {
        let mut found = Preparations::Done;
        let mut after_task: i64 = -1;
        loop {
            let query = self.sql(
                "SELECT run, number, job, round, device, attempts, state FROM tasks
                 WHERE run = $2 AND number = (
                    SELECT preparation FROM waiting_jobs
                    WHERE agent = $1 AND run = $2 AND preparation > $3 ORDER BY preparation LIMIT 1)",
            );
            let query = query.bind(agent).bind(run).bind(after_task);
            let Some(row) = query.fetch_optional(&mut *db).await? else { return Ok(found) };
            match row.word("state")? {
                TaskState::Queued => return Ok(Preparations::Queued(QueuedTask::from_row(&row)?)),
                TaskState::Running => found = Preparations::Running,
                TaskState::Done | TaskState::Dropped => {}
            }
            after_task = row.number("number")?;
        }
    }
}

impl QueuedTask {
    fn from_row(row: &AnyRow) -> Result<Self> {
        let round = match row.maybe_number("job")? {
            Some(job) => Some(JobRound { job, round: row.number("round")? }),
            None => None,
        };
        Ok(Self {
            run: row.text("run")?,
            number: row.number("number")?,
            round,
            devices: row.maybe_text("device")?.into(),
            earlier_attempts: row.number("attempts")?,
        })
    }
}
