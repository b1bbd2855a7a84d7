//! Reports a run's progress to a client that watches the run.

use std::time::Duration;

use regatta_shared::{
    queue::run_state::{Activity, RunState},
    results::result::job_id,
};
use sqlx::any::AnyRow;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{Columns as _, SILENCE, Store, bigint};
use crate::error::Result;

/// An attempt's progress is stored without a notification, so a watcher also polls this often.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An unchanged state is reported again this often, so that both ends notice a dead connection.
const REPEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Reading a run's state counts all its tasks, so a watcher rests this long for each task before it
/// reads again. Watching then takes the same small share of a core whatever the run's size. The rest
/// is 0.3 s for 6,000 tasks, and 50 s for the largest run. The end of a run is reported at once.
const REST_PER_TASK: Duration = Duration::from_micros(50);
/// Keeps a state within gRPC's usual 4 MiB, although a run can have 10,000 attempts at a time.
const MAX_ACTIVITIES: usize = 2_000;

pub(crate) struct RunWatcher {
    store: Store,
    run: String,
    changes: watch::Receiver<()>,
    reported: Option<RunState>,
    read_at: Instant,
}

impl RunWatcher {
    /// Waits for the next state to report. Returns `None` after the state in which the run has ended.
    pub(crate) async fn next(&mut self) -> Result<Option<RunState>> {
        let Some(reported) = self.reported.clone() else { return self.read().await.map(Some) };
        if reported.summary.status.has_ended() {
            return Ok(None);
        }
        let rest = REST_PER_TASK * reported.tasks_total;
        let repeat_at = Instant::now() + REPEAT_INTERVAL;
        let mut wait = POLL_INTERVAL;
        while Instant::now() < repeat_at {
            let _ = timeout(wait, self.changes.changed()).await;
            let rest_left = rest.saturating_sub(self.read_at.elapsed());
            if !rest_left.is_zero() && self.store.has_open_jobs(&self.run).await? {
                wait = rest_left.min(POLL_INTERVAL);
                continue;
            }
            let state = self.read().await?;
            if state != reported {
                return Ok(Some(state));
            }
            wait = POLL_INTERVAL;
        }
        Ok(Some(reported))
    }

    async fn read(&mut self) -> Result<RunState> {
        let state = self.store.state(&self.run).await?;
        self.reported = Some(state.clone());
        self.read_at = Instant::now();
        Ok(state)
    }
}

impl Store {
    pub(crate) fn watch(&self, run: String) -> RunWatcher {
        RunWatcher {
            store: self.clone(),
            run,
            changes: self.notifications.subscribe_to_changes(),
            reported: None,
            read_at: Instant::now(),
        }
    }

    /// Reads the run's progress. The cost is proportional to the number of the run's tasks.
    pub(crate) async fn state(&self, run: &str) -> Result<RunState> {
        let summary = self.summary(run).await?;
        let query = self.sql(
            "SELECT COUNT(*) AS total, COUNT(CASE WHEN state IN ('done', 'dropped') THEN 1 END) AS ended
             FROM tasks WHERE run = $1",
        );
        let tasks = query.bind(run).fetch_one(&self.pool).await?;
        Ok(RunState {
            summary,
            tasks_done: tasks.number("ended")?,
            tasks_total: tasks.number("total")?,
            activities: self.activities(run).await?,
            notices: self.notices(run).await?,
            waiting_for: self.absent_agents(run).await?,
        })
    }

    async fn has_open_jobs(&self, run: &str) -> Result<bool> {
        let query = self.sql(
            "SELECT agent FROM jobs WHERE run = $1 AND status IN ('queued', 'running')
             ORDER BY agent LIMIT 1",
        );
        Ok(query.bind(run).fetch_optional(&self.pool).await?.is_some())
    }

    async fn activities(&self, run: &str) -> Result<Vec<Activity>> {
        let query = self.sql(
            "SELECT agent, device, number, progress,
                (SELECT title FROM tasks WHERE run = a.run AND number = a.task) AS title,
                (SELECT job FROM tasks WHERE run = a.run AND number = a.task) AS job
             FROM attempts a WHERE run = $1 AND state = 'running' ORDER BY agent, device
             LIMIT $2",
        );
        let activity = |row: &AnyRow| {
            let mut title = row.text("title")?;
            let attempt: u32 = row.number("number")?;
            if attempt > 1 {
                title += &format!(", attempt {attempt}");
            }
            Ok(Activity {
                job: row.maybe_number("job")?.map(|number| job_id(run, number)),
                agent: row.text("agent")?,
                device: row.maybe_text("device")?.into(),
                title,
                progress: row.json("progress")?,
            })
        };
        let rows = query.bind(run).bind(bigint(MAX_ACTIVITIES)).fetch_all(&self.pool).await?;
        rows.iter().map(activity).collect()
    }

    async fn notices(&self, run: &str) -> Result<Vec<String>> {
        let query = self.sql(
            "SELECT DISTINCT notice FROM jobs WHERE run = $1 AND notice IS NOT NULL ORDER BY notice",
        );
        query.bind(run).fetch_all(&self.pool).await?.iter().map(|row| row.text("notice")).collect()
    }

    /// The agents that have open jobs in the run, and are offline or paused.
    async fn absent_agents(&self, run: &str) -> Result<Vec<String>> {
        let query = self.sql(
            "SELECT DISTINCT agent FROM jobs j
             WHERE run = $1 AND status IN ('queued', 'running') AND (
                SELECT 1 FROM agents
                WHERE name = j.agent AND (link IS NULL OR available_ms < {now} - $2)) = 1
             ORDER BY agent",
        );
        let rows = query.bind(run).bind(bigint(SILENCE.as_millis())).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("agent")).collect()
    }
}
