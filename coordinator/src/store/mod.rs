//! All shared state, in PostgreSQL or SQLite. One set of SQL serves both, and [`dialect`] holds
//! what differs.
//!
//! Whatever changes a run does so in a transaction that first locks the run, so the run's jobs,
//! tasks and attempts always agree.
//!
//! The cost of a round must not depend on the size of its run, even when PostgreSQL's statistics
//! are stale. So a statement that runs for every round reads one table through one index, and
//! reaches other tables by scalar subqueries. A planner can reorder a join, but not a subquery.

mod absences;
mod agents;
mod alerts;
mod annotations;
mod archive;
mod artifacts;
mod attempt_records;
mod attempts;
mod barriers;
mod baselines;
mod batch;
mod cache;
mod claim;
mod columns;
mod deletion;
mod derivation;
mod dialect;
mod faults;
mod findings;
mod firing;
mod first_standing;
mod gauges;
mod heartbeats;
mod imports;
mod job_names;
mod jobs;
mod keys;
mod looks;
mod next_task;
mod notifications;
mod offers;
mod outcomes;
mod overview;
mod pending_work;
mod postgres;
mod preparations;
mod prices;
mod read_only;
mod receipts;
mod remeasure;
mod results;
mod retention;
mod run_list;
mod runs;
mod samples;
mod schedules;
mod settings;
mod shares;
mod standings;
mod studies;
mod study_queries;
mod submit;
mod submitters;
#[cfg(test)]
mod tests;
mod tokens;
mod watcher;

use std::{path::Path, sync::Arc};

use regatta_shared::{
    queue::{
        states::{Event, Transition},
        task::Prepared,
    },
    results::result::JobResult,
    spec::run::RunSpec,
};
use sqlx::{Any, AnyPool, AssertSqlSafe, Transaction, any::AnyArguments};
use tempfile::TempDir;
use tokio::sync::broadcast;

pub(crate) use self::{
    agents::SILENCE,
    alerts::Delivery,
    archive::{Restore, Restored},
    findings::{EndedRun, Findings},
    firing::{Decision, ScheduledRun},
    heartbeats::{Heartbeat, HeartbeatReply},
    looks::Next,
    schedules::StoredSchedule,
    studies::{DueStudy, Effects, ReadyRun},
    submitters::on_behalf_of,
};
use self::{
    cache::JsonCache,
    columns::{Columns, bigint, json},
    dialect::Dialect,
    notifications::Notifications,
};
use crate::error::Result;

type Tx = Transaction<'static, Any>;
type Query = sqlx::query::Query<'static, Any, AnyArguments>;

#[derive(Clone)]
pub(crate) struct Store {
    pool: AnyPool,
    dialect: Dialect,
    notifications: Notifications,
    /// The specs of runs, by run.
    specs: JsonCache<String, RunSpec>,
    /// The outputs of finished preparations, by run and task.
    prepared: JsonCache<(String, i64), Prepared>,
    /// The results of standings, by revision.
    standing_results: JsonCache<String, JobResult>,
    /// Holds the copy that a read-only store reads, if it needs one.
    _copy: Option<Arc<TempDir>>,
}

impl Store {
    /// Opens PostgreSQL at `url`, or else SQLite in `home`.
    pub(crate) async fn open(url: Option<&str>, home: &Path) -> anyhow::Result<Self> {
        let notifications = Notifications::new();
        let (dialect, pool) = dialect::connect(url, home, &notifications).await?;
        let store = Self::new(pool, dialect, notifications);
        store.update_old_keys().await?;
        Ok(store)
    }

    /// Opens SQLite in `home` without writing there. Every write to the store fails.
    pub(crate) async fn open_read_only(home: &Path) -> anyhow::Result<Self> {
        let (pool, copy) = read_only::connect(home).await?;
        let store = Self::new(pool, Dialect::Sqlite, Notifications::new());
        Ok(Self { _copy: copy.map(Arc::new), ..store })
    }

    fn new(pool: AnyPool, dialect: Dialect, notifications: Notifications) -> Self {
        Self {
            pool,
            dialect,
            notifications,
            specs: JsonCache::new(),
            prepared: JsonCache::new(),
            standing_results: JsonCache::new(),
            _copy: None,
        }
    }

    /// Yields the id of each run that may have new work for an idle agent. It can miss a run.
    pub(crate) fn subscribe_to_work(&self) -> broadcast::Receiver<String> {
        self.notifications.subscribe_to_work()
    }

    /// Builds a query in which `{now}` is the database's clock.
    fn sql(&self, text: &'static str) -> Query {
        self.with_clock(text)
    }

    /// Builds a query in which `{in $1}` tests whether a value is in `$1`, a JSON array of texts. So
    /// one prepared statement serves lists of any length.
    fn with_lists(&self, text: &'static str) -> Query {
        let mut text = text.to_owned();
        while let Some((before, rest)) = text.split_once("{in ")
            && let Some((parameter, after)) = rest.split_once('}')
        {
            text = format!("{before}{}{after}", self.dialect.is_in(parameter));
        }
        self.with_clock(&text)
    }

    /// Builds an `UPDATE` that applies `event` to tasks or attempts. In its text, `{next}` is the new
    /// state, and `{allowed}` is true for the rows whose state the event can change.
    fn transition(&self, event: impl Event, text: &'static str) -> Query {
        let Transition { from, to } = event.transition();
        let from: Vec<_> = from.iter().map(|state| format!("'{state}'")).collect();
        // The concatenation stops the planner from searching a partial index on `state`, which can
        // hold the whole queue, in place of the key that the statement gives.
        let allowed = format!("(state || '') IN ({})", from.join(", "));
        self.with_clock(&text.replace("{next}", &format!("'{to}'")).replace("{allowed}", &allowed))
    }

    /// `text` must be made of constants. Values are bound as parameters.
    fn with_clock(&self, text: &str) -> Query {
        sqlx::query(AssertSqlSafe(text.replace("{now}", self.dialect.now())))
    }

    async fn now(&self, tx: &mut Tx) -> Result<i64> {
        self.sql("SELECT {now} AS now_ms").fetch_one(&mut **tx).await?.number("now_ms")
    }

    async fn begin(&self) -> Result<Tx> {
        Ok(self.pool.begin_with(self.dialect.begin()).await?)
    }

    async fn lock_run(&self, run: &str) -> Result<Tx> {
        let mut tx = self.begin().await?;
        self.sql(self.dialect.lock_run()).bind(run).execute(&mut *tx).await?;
        Ok(tx)
    }

    /// Runs share rows of `standings`, so a run's lock is not enough to change them. To avoid a
    /// deadlock, take this lock after a run's lock, and before changing a job that has ended.
    async fn lock_standings(&self, tx: &mut Tx) -> Result<()> {
        if let Some(lock) = self.dialect.lock_standings() {
            self.sql(lock).execute(&mut **tx).await?;
        }
        Ok(())
    }

    /// Commits, and wakes the watchers of runs in every coordinator.
    async fn commit(&self, tx: Tx) -> Result<()> {
        self.commit_work(tx, "").await
    }

    /// Commits, and wakes the watchers of runs and the idle agents of `run` in every coordinator.
    async fn commit_work(&self, mut tx: Tx, run: &str) -> Result<()> {
        if let Some(notify) = self.dialect.notify() {
            self.sql(notify).bind(run).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        self.notifications.publish(run);
        Ok(())
    }
}
