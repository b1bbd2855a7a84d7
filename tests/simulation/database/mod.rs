//! The fleet's database: SQLite in memory, on the simulation's thread and on its clock.
//!
//! The coordinators run their own SQL against it, through a driver that takes the place of sqlx's.
//! That one runs queries on other threads, so tokio's paused clock would jump ahead of each.

mod connection;
mod driver;
mod error;
mod statement;

use std::{
    borrow::Cow,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rusqlite::{functions::FunctionFlags, types::FromSql};
use sqlx::migrate::AppliedMigration;
use tokio::{sync::OwnedMutexGuard, time::sleep};

pub(crate) use self::driver::install;
use self::error::broken;
use crate::world::World;

/// The date at which every simulation starts, in milliseconds since 1970.
const START_MS: u64 = 1_800_000_000_000;
/// A statement takes up to this long, so that tasks interleave and a kill can fall inside a transaction.
const MAX_LATENCY_MS: u64 = 3;
const MAX_SLOW_LATENCY_MS: u64 = 200;
/// Waiters poll for the lock. A queue would hand it to a process whose turn has not come.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Each trigger describes a change for the trace.
const TRIGGERS: [(&str, &str); 6] = [
    ("INSERT ON runs", "new.id || ' is queued: ' || new.name"),
    ("INSERT ON attempts", "new.id || ' is assigned to ' || new.agent"),
    ("UPDATE OF state ON attempts", "new.id || ' is ' || new.state"),
    (
        "UPDATE OF status ON jobs WHEN new.status <> old.status",
        "new.run || '-' || (new.number + 1) || ' is ' || new.status || COALESCE(': ' || new.reason, '')",
    ),
    (
        "UPDATE ON studies",
        "'the study ' || new.id || ' is ' || new.outcome || ' at step ' || new.step",
    ),
    (
        "INSERT ON firings",
        "'the schedule fires for ' || (new.time_ms % 1e9) || ': ' || new.outcome",
    ),
];

type Sqlite = OwnedMutexGuard<rusqlite::Connection>;

pub(crate) struct Database {
    world: Arc<World>,
    /// A transaction holds this lock from its beginning to its end.
    sqlite: Arc<tokio::sync::Mutex<rusqlite::Connection>>,
    /// The triggers' lines, which reach the trace only if their transaction commits.
    uncommitted: Arc<Mutex<Vec<String>>>,
    migrations: Mutex<Vec<AppliedMigration>>,
    health: Mutex<Health>,
}

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) down_until_ms: u64,
    pub(crate) slow_until_ms: u64,
    /// The next commit succeeds, but its caller gets an error.
    pub(crate) loses_next_commit_reply: bool,
}

impl Database {
    pub(crate) fn new(world: Arc<World>) -> rusqlite::Result<Self> {
        let sqlite = rusqlite::Connection::open_in_memory()?;
        sqlite.execute_batch("PRAGMA foreign_keys = ON")?;
        sqlite.set_prepared_statement_cache_capacity(1_000);
        let clock = world.clone();
        // The half keeps the product's rounding down from losing a millisecond.
        sqlite.create_scalar_function("unixepoch", 1, FunctionFlags::SQLITE_UTF8, move |_| {
            Ok(((START_MS + clock.now_ms()) as f64 + 0.5) / 1e3)
        })?;
        let uncommitted = Arc::<Mutex<Vec<String>>>::default();
        let lines = uncommitted.clone();
        sqlite.create_scalar_function("note", 1, FunctionFlags::SQLITE_UTF8, move |call| {
            lines.lock().unwrap().push(call.get(0)?);
            Ok(true)
        })?;
        Ok(Self {
            world,
            sqlite: Arc::new(sqlite.into()),
            uncommitted,
            migrations: Mutex::default(),
            health: Mutex::default(),
        })
    }

    /// Starts to trace the changes of the queue. The schema must exist.
    pub(crate) fn trace_changes(&self) -> anyhow::Result<()> {
        let sqlite = self.sqlite.try_lock()?;
        for (number, (event, line)) in TRIGGERS.iter().enumerate() {
            sqlite.execute_batch(&format!(
                "CREATE TEMP TRIGGER trace_{number} AFTER {event} BEGIN SELECT note({line}); END"
            ))?;
        }
        Ok(())
    }

    pub(crate) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap()
    }

    /// Reads one column for a check, untouched by faults. Returns `None` during a transaction.
    pub(crate) fn peek<T: FromSql>(&self, sql: &str) -> Option<Vec<T>> {
        let sqlite = self.sqlite.try_lock().ok()?;
        let mut statement = sqlite.prepare_cached(sql).unwrap();
        Some(statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect())
    }

    /// Waits for as long as a statement takes to arrive, and fails if the database is then down.
    async fn reach(&self, sql: &str) -> sqlx::Result<()> {
        let is_slow = self.world.now_ms() < self.health().slow_until_ms;
        let most_ms = if is_slow { MAX_SLOW_LATENCY_MS } else { MAX_LATENCY_MS };
        sleep(Duration::from_millis(self.world.random(sql.len()).u64(..=most_ms))).await;
        if self.world.now_ms() < self.health().down_until_ms {
            return Err(broken("the database is down"));
        }
        Ok(())
    }

    async fn lock(&self) -> Sqlite {
        loop {
            if let Ok(sqlite) = self.sqlite.clone().try_lock_owned() {
                return sqlite;
            }
            sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    fn sabotaged<'a>(&self, sql: &'a str) -> Cow<'a, str> {
        self.world.sabotage.map_or(sql.into(), |sabotage| sabotage.rewrite(sql).into())
    }

    fn end_transaction(&self, has_committed: bool) {
        for line in self.uncommitted.lock().unwrap().drain(..).filter(|_| has_committed) {
            self.world.note(line);
        }
    }
}
