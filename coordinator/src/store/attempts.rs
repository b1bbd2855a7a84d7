//! Attempts that have not ended: locking one, and changing its state.

use regatta_shared::queue::states::{AttemptEvent, AttemptState, Event as _, TaskEvent};
use sqlx::AnyExecutor;

use super::{Columns as _, Store, Tx};
use crate::error::{Error, Result};

/// An attempt that is running or has lapsed.
pub(super) struct OpenAttempt {
    pub(super) id: String,
    pub(super) run: String,
    pub(super) task: i64,
    pub(super) agent: String,
    /// Absent for a preparation.
    pub(super) job: Option<i64>,
    pub(super) state: AttemptState,
    pub(super) number: i64,
    /// Whether other agents send a part of the round's requests.
    pub(super) is_share: bool,
}

impl Store {
    /// Returns the run of an attempt, if the attempt exists. Fails if it belongs to another agent.
    pub(crate) async fn run_of(&self, agent: &str, attempt: &str) -> Result<Option<String>> {
        let query = self.sql("SELECT run, agent FROM attempts WHERE id = $1").bind(attempt);
        let Some(row) = query.fetch_optional(&self.pool).await? else { return Ok(None) };
        if row.text("agent")? != agent {
            return Err(Error::Refused("that attempt is another agent's".into()));
        }
        row.text("run").map(Some)
    }

    /// Locks the attempt's run. Returns `None` if the attempt has ended or belongs to another agent.
    pub(super) async fn lock_attempt(
        &self,
        agent: &str,
        id: &str,
    ) -> Result<Option<(Tx, OpenAttempt)>> {
        let Some(unlocked) = self.open_attempt(&self.pool, agent, id).await? else {
            return Ok(None);
        };
        let mut tx = self.lock_run(&unlocked.run).await?;
        let attempt = self.open_attempt(&mut *tx, agent, id).await?;
        Ok(attempt.map(|attempt| (tx, attempt)))
    }

    pub(super) async fn open_attempt(
        &self,
        db: impl AnyExecutor<'_>,
        agent: &str,
        id: &str,
    ) -> Result<Option<OpenAttempt>> {
        let query = self.sql(
            "SELECT run, task, number, share, state,
                (SELECT job FROM tasks WHERE run = a.run AND number = a.task) AS job
             FROM attempts a WHERE id = $1 AND agent = $2 AND state IN ('running', 'lapsed')",
        );
        let Some(row) = query.bind(id).bind(agent).fetch_optional(db).await? else {
            return Ok(None);
        };
        Ok(Some(OpenAttempt {
            id: id.to_owned(),
            run: row.text("run")?,
            task: row.number("task")?,
            agent: agent.to_owned(),
            job: row.maybe_number("job")?,
            state: row.word("state")?,
            number: row.number("number")?,
            is_share: row.maybe_number::<i64>("share")?.is_some(),
        }))
    }

    /// Counts the attempt, which finishes its task. `output` is the task's output as JSON.
    pub(super) async fn count_attempt(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        output: String,
    ) -> Result<()> {
        self.change_attempt(tx, &attempt.id, AttemptEvent::Count).await?;
        let query = self.transition(
            TaskEvent::Finish,
            "UPDATE tasks SET state = {next}, output = $3
             WHERE run = $1 AND number = $2 AND {allowed}",
        );
        query.bind(&attempt.run).bind(attempt.task).bind(output).execute(&mut **tx).await?;
        Ok(())
    }

    /// Applies an event that leaves the attempt's task without an output, and queues the task again.
    pub(super) async fn requeue_attempt(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        event: AttemptEvent,
    ) -> Result<()> {
        self.change_attempt(tx, &attempt.id, event).await?;
        // A lapsed attempt gave up its task when it lapsed.
        if attempt.state == AttemptState::Running {
            let query = self.transition(
                TaskEvent::Requeue,
                "UPDATE tasks SET state = {next} WHERE run = $1 AND number = $2 AND {allowed}",
            );
            query.bind(&attempt.run).bind(attempt.task).execute(&mut **tx).await?;
            // The other shares met less load than was planned, so none of them may count.
            if attempt.is_share {
                self.cancel_attempt_of(tx, &attempt.run, attempt.task).await?;
            }
        }
        Ok(())
    }

    /// Cancels the running attempt of a task, or every share of it that is under way.
    pub(super) async fn cancel_attempt_of(&self, tx: &mut Tx, run: &str, task: i64) -> Result<()> {
        let query = self.sql("SELECT id, state FROM attempts WHERE run = $1 AND task = $2");
        for row in query.bind(run).bind(task).fetch_all(&mut **tx).await? {
            if AttemptEvent::Cancel.transition().from.contains(&row.word("state")?) {
                self.change_attempt(tx, &row.text("id")?, AttemptEvent::Cancel).await?;
            }
        }
        Ok(())
    }

    /// Every change of a started attempt's state comes through here. None leads back to `running`, so
    /// the attempt's devices become free.
    pub(super) async fn change_attempt(
        &self,
        tx: &mut Tx,
        id: &str,
        event: AttemptEvent,
    ) -> Result<()> {
        let query = self.transition(
            event,
            "UPDATE attempts SET state = {next}, ended_ms = {now}, progress = NULL
             WHERE id = $1 AND {allowed} RETURNING agent, device",
        );
        let row = query.bind(id).fetch_one(&mut **tx).await?;
        if !row.text("device")?.is_empty() {
            let query = self.sql("DELETE FROM attempt_devices WHERE agent = $1 AND attempt = $2");
            query.bind(row.text("agent")?).bind(id).execute(&mut **tx).await?;
        }
        Ok(())
    }
}
