//! What differs between PostgreSQL and SQLite: connecting, the clock, locking and wake-ups.

use std::{fs::File, os::unix::fs::OpenOptionsExt as _, path::Path};

use anyhow::Context as _;
use sqlx::{
    AnyPool, SqlSafeStr as _,
    any::AnyPoolOptions,
    migrate::{Migration, MigrationType, Migrator},
};
use sqlx_core::any::driver::AnyDriver;

use super::{notifications::Notifications, postgres};

pub(super) const MIGRATIONS: &[(&str, &str)] = &[
    ("schema", include_str!("../../migrations/0001_schema.sql")),
    ("queue", include_str!("../../migrations/0002_queue.sql")),
    ("studies", include_str!("../../migrations/0003_studies.sql")),
    ("rounds", include_str!("../../migrations/0004_rounds.sql")),
    ("samples", include_str!("../../migrations/0005_samples.sql")),
    ("keys", include_str!("../../migrations/0006_keys.sql")),
    ("drafts", include_str!("../../migrations/0007_drafts.sql")),
    ("sessions", include_str!("../../migrations/0008_sessions.sql")),
    ("schedules", include_str!("../../migrations/0009_schedules.sql")),
    ("alerts", include_str!("../../migrations/0010_alerts.sql")),
    ("prices", include_str!("../../migrations/0011_prices.sql")),
    ("housekeeping", include_str!("../../migrations/0012_housekeeping.sql")),
    ("job names", include_str!("../../migrations/0013_job_names.sql")),
    ("views", include_str!("../../migrations/0014_views.sql")),
    ("standings", include_str!("../../migrations/0015_standings.sql")),
    ("shares", include_str!("../../migrations/0016_shares.sql")),
    ("overview", include_str!("../../migrations/0017_overview.sql")),
];
/// In a migration that is written once for each database, this line ends the part for PostgreSQL.
const SQLITE_PART: &str = "\n-- On SQLite\n";
pub(super) const SQLITE_FILE: &str = "regatta.db";
const DRIVERS: &[AnyDriver] = &[postgres::DRIVER, sqlx::sqlite::any::DRIVER];

#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    /// As a subquery, PostgreSQL reads its clock once and not for each row, and can seek to it.
    pub(super) fn now(self) -> &'static str {
        match self {
            Self::Postgres => {
                "(SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT))"
            }
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        }
    }

    /// SQLite allows one writer. A transaction that upgrades from reading to writing can fail, so
    /// every transaction takes the write lock as it begins.
    pub(super) fn begin(self) -> &'static str {
        match self {
            Self::Postgres => "BEGIN",
            Self::Sqlite => "BEGIN IMMEDIATE",
        }
    }

    pub(super) fn lock_run(self) -> &'static str {
        match self {
            Self::Postgres => "SELECT 1 FROM runs WHERE id = $1 FOR NO KEY UPDATE",
            Self::Sqlite => "SELECT 1 FROM runs WHERE id = $1",
        }
    }

    /// Takes a lock until the transaction ends. It is not a table lock, which autovacuum would delay.
    pub(super) fn lock_standings(self) -> Option<&'static str> {
        matches!(self, Self::Postgres)
            .then_some("SELECT 1 FROM pg_advisory_xact_lock(hashtext('regatta standings'))")
    }

    /// Tests whether a value is in `parameter`, a JSON array of texts. Unlike a join, this leaves
    /// the planner no choice but to look each text up.
    pub(super) fn is_in(self, parameter: &str) -> String {
        match self {
            Self::Postgres => {
                format!("= ANY (ARRAY(SELECT json_array_elements_text(CAST({parameter} AS json))))")
            }
            Self::Sqlite => format!("IN (SELECT value FROM json_each({parameter}))"),
        }
    }

    /// Stores the progress of open attempts. `$1` is a JSON object with a text for each id. It skips
    /// an attempt that a transaction is ending, since a wait would hold up every agent's heartbeat.
    pub(super) fn store_progress(self) -> &'static str {
        match self {
            Self::Postgres => {
                "UPDATE attempts SET progress = (SELECT CAST($1 AS jsonb)) ->> id
                 WHERE id = ANY (ARRAY(
                    SELECT id FROM attempts
                    WHERE id = ANY (ARRAY(SELECT json_object_keys(CAST($1 AS json))))
                        AND (state || '') IN ('running', 'lapsed')
                    FOR NO KEY UPDATE SKIP LOCKED))"
            }
            Self::Sqlite => {
                "UPDATE attempts SET progress = batch.value FROM json_each($1) AS batch
                 WHERE attempts.id = batch.key AND (state || '') IN ('running', 'lapsed')"
            }
        }
    }

    pub(super) fn notify(self) -> Option<&'static str> {
        matches!(self, Self::Postgres).then_some("SELECT 1 FROM pg_notify('regatta', $1)")
    }
}

pub(super) async fn connect(
    url: Option<&str>,
    home: &Path,
    notifications: &Notifications,
) -> anyhow::Result<(Dialect, AnyPool)> {
    install_drivers();
    match url {
        Some(url) => {
            let pool =
                postgres::connect(url, migrator(Dialect::Postgres), notifications.clone()).await;
            Ok((Dialect::Postgres, pool.context("cannot use the database; check --database-url")?))
        }
        None => {
            let file = std::path::absolute(home.join(SQLITE_FILE))?;
            let pool = sqlite(&file).await;
            Ok((Dialect::Sqlite, pool.with_context(|| format!("cannot use {}", file.display()))?))
        }
    }
}

pub(super) fn install_drivers() {
    // This fails only when an earlier call has installed them.
    let _ = sqlx::any::install_drivers(DRIVERS);
}

async fn sqlite(file: &Path) -> anyhow::Result<AnyPool> {
    // SQLite's migrations take no lock of their own, and two first starts can coincide.
    let setup_lock = File::create(file.with_extension("db-setup"))?;
    let _setup_lock =
        tokio::task::spawn_blocking(move || setup_lock.lock().map(|()| setup_lock)).await??;
    // The database holds the key of the certificate authority, so only its owner may read it. An
    // existing file is not opened here, because closing it would drop SQLite's locks on it.
    if !file.exists() {
        File::options().write(true).create_new(true).mode(0o600).open(file)?;
    }
    let pool = AnyPoolOptions::new()
        .max_connections(3)
        .after_connect(|connection, _| {
            let pragmas = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL";
            Box::pin(async move { sqlx::Executor::execute(connection, pragmas).await.map(drop) })
        })
        .connect(&sqlite_url(file, "mode=rwc")?)
        .await?;
    let migrated = migrator(Dialect::Sqlite).run(&pool).await;
    migrated.context("its schema cannot be brought up to this version of Regatta")?;
    Ok(pool)
}

pub(super) fn sqlite_url(file: &Path, options: &str) -> anyhow::Result<String> {
    let address = url::Url::from_file_path(file).ok().context("that is not a file's path")?;
    Ok(format!("sqlite://{}?{options}", address.path()))
}

fn migrator(dialect: Dialect) -> Migrator {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, &(name, sql))| {
        let (for_postgres, for_sqlite) = sql.split_once(SQLITE_PART).unwrap_or((sql, sql));
        let sql = match dialect {
            Dialect::Postgres => for_postgres,
            Dialect::Sqlite => for_sqlite,
        };
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    Migrator::with_migrations(migrations.collect())
}
