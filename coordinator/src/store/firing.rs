//! The transactions that fire a schedule.
//!
//! Every coordinator may prepare the same firing, without a lock. Only the one whose transaction
//! moves the schedule's time on stores anything, so each time fires once, and a coordinator that
//! dies on the way leaves the time to another.

use regatta_shared::{
    base::digest::Digest,
    fleet::agent::Agent,
    schedule::{Firing, Outcome, alert::NewAlert, runs::pins},
    spec::run::RunSpec,
};

use super::{Columns as _, Store, Tx, json};
use crate::error::{Error, Result};

/// The cause of the alerts for a schedule that could start no run.
const NO_START: &str = "start";

/// A resolved plan with its agents.
pub(crate) struct ScheduledRun {
    pub(crate) spec: RunSpec,
    pub(crate) agents: Vec<Agent>,
    pub(crate) note: Option<String>,
}

/// What a coordinator has decided to do with a time that is due.
pub(crate) enum Decision {
    Start(Box<ScheduledRun>),
    Busy,
    Unchanged,
    Fail(String),
}

/// A schedule's newest run, leaving out those that confirm.
pub(crate) struct LastRun {
    pub(crate) run: String,
    pub(crate) pins: Digest,
    /// Whether it left no doubt, or else its confirming run did.
    pub(crate) is_settled: bool,
}

impl Store {
    /// Carries out the decision for `due_ms`, unless that time has fired or the schedule has been
    /// paused meanwhile. Returns what was stored.
    pub(crate) async fn fire(
        &self,
        name: &str,
        due_ms: i64,
        next_ms: i64,
        mut decision: Decision,
    ) -> Result<Option<Firing>> {
        let mut tx = self.begin().await?;
        let query = self.sql("UPDATE schedules SET due_ms = $3 WHERE name = $1 AND due_ms = $2");
        let moved = query.bind(name).bind(due_ms).bind(next_ms).execute(&mut *tx).await?;
        if moved.rows_affected() == 0 {
            tx.rollback().await?;
            return Ok(None);
        }
        let open_run = self.open_run_in(&mut tx, name).await?;
        if open_run.is_some() {
            decision = Decision::Busy;
        }
        let (outcome, run, note) = match decision {
            Decision::Start(run) => {
                let id = self.start_run(&mut tx, name, &run).await?;
                (Outcome::Started, Some(id), run.note)
            }
            Decision::Busy => {
                (Outcome::Busy, None, open_run.map(|run| format!("run {run} had not ended")))
            }
            Decision::Unchanged => (Outcome::Unchanged, None, None),
            Decision::Fail(reason) => {
                let alert = NewAlert::failed_start(name, &reason);
                self.raise_in(&mut tx, name, NO_START, &alert).await?;
                (Outcome::Failed, None, Some(reason))
            }
        };
        if matches!(outcome, Outcome::Started | Outcome::Unchanged) {
            self.resolve_failure(&mut tx, name, NO_START).await?;
        }
        let firing = Firing { time_ms: due_ms, outcome, run, note, findings: None };
        self.add_firing(&mut tx, name, firing.clone()).await?;
        self.commit_work(tx, firing.run.as_deref().unwrap_or_default()).await?;
        Ok(Some(firing))
    }

    /// Starts a run between a schedule's times, and returns the run's id. `created_ms` tells the
    /// schedule that was resolved from one that has replaced it meanwhile.
    pub(crate) async fn fire_now(
        &self,
        name: &str,
        created_ms: i64,
        run: ScheduledRun,
    ) -> Result<String> {
        let mut tx = self.begin().await?;
        let lock =
            self.sql("UPDATE schedules SET due_ms = due_ms WHERE name = $1 AND created_ms = $2");
        if lock.bind(name).bind(created_ms).execute(&mut *tx).await?.rows_affected() == 0 {
            return Err(Error::NotFound(format!("the schedule {name} was removed meanwhile")));
        }
        if let Some(open) = self.open_run_in(&mut tx, name).await? {
            return Err(Error::Taken(format!(
                "run {open} of this schedule has not ended; wait for it, or stop it with `regatta \
                 cancel {open}`"
            )));
        }
        let id = self.start_run(&mut tx, name, &run).await?;
        let firing = Firing {
            time_ms: self.now(&mut tx).await?,
            outcome: Outcome::Started,
            run: Some(id.clone()),
            note: run.note,
            findings: None,
        };
        self.add_firing(&mut tx, name, firing).await?;
        self.commit_work(tx, &id).await?;
        Ok(id)
    }

    /// The schedule's run that has not been judged yet. There is at most one.
    pub(crate) async fn open_run(&self, name: &str) -> Result<Option<String>> {
        self.open_run_in(&mut *self.pool.acquire().await?, name).await
    }

    pub(crate) async fn last_run(&self, name: &str) -> Result<Option<LastRun>> {
        let query = self.sql(
            "SELECT run, pins, (
                SELECT MAX(settled) FROM scheduled_runs
                WHERE schedule = $1 AND created_ms >= s.created_ms) AS settled
             FROM scheduled_runs s WHERE schedule = $1 AND pins IS NOT NULL
             ORDER BY created_ms DESC LIMIT 1",
        );
        let Some(row) = query.bind(name).fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(Some(LastRun {
            run: row.text("run")?,
            pins: row.word("pins")?,
            is_settled: row.number::<u8>("settled")? == 1,
        }))
    }

    pub(crate) async fn agents_of_run(&self, run: &str) -> Result<Vec<String>> {
        let query = self.sql(
            "SELECT agent FROM jobs WHERE run = $1
             UNION SELECT agent FROM sharing_agents WHERE run = $1",
        );
        query.bind(run).fetch_all(&self.pool).await?.iter().map(|row| row.text("agent")).collect()
    }

    async fn open_run_in(
        &self,
        db: &mut sqlx::AnyConnection,
        name: &str,
    ) -> Result<Option<String>> {
        let query = self.sql("SELECT run FROM scheduled_runs WHERE schedule = $1 AND judged = 0");
        query.bind(name).fetch_optional(db).await?.map(|row| row.text("run")).transpose()
    }

    async fn start_run(&self, tx: &mut Tx, name: &str, run: &ScheduledRun) -> Result<String> {
        let id = self.submit_in(tx, &run.spec, &Vec::from_iter(&run.agents)).await?;
        let query = self.sql(
            "INSERT INTO scheduled_runs (run, schedule, created_ms, past_ms, pins)
             SELECT id, $2, created_ms, created_ms, $3 FROM runs WHERE id = $1",
        );
        query.bind(&id).bind(name).bind(pins(&run.spec).to_string()).execute(&mut **tx).await?;
        let query = self.sql("UPDATE schedules SET spec = $2 WHERE name = $1");
        query.bind(name).bind(json(&run.spec)?).execute(&mut **tx).await?;
        Ok(id)
    }
}
