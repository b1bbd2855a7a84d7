//! One coordinator's connection to the simulated database.

use std::{fmt, future::ready, mem, sync::Arc, time::Duration};

use futures_util::{
    FutureExt as _, StreamExt as _, TryFutureExt as _,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use sqlx::{
    Either, SqlStr,
    any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
    migrate::{AppliedMigration, Migrate, MigrateError, Migration},
};
use sqlx_core::any::AnyConnectionBackend;

use super::{
    Database, Sqlite,
    error::{broken, refused},
    statement,
};

type Call<'a, T = ()> = BoxFuture<'a, sqlx::Result<T>>;
type MigrateCall<'a, T = ()> = BoxFuture<'a, Result<T, MigrateError>>;

pub(super) struct Connection {
    database: Arc<Database>,
    transaction: Option<Sqlite>,
}

impl Connection {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self { database, transaction: None }
    }

    async fn run(
        &mut self,
        sql: SqlStr,
        arguments: Option<AnyArguments>,
    ) -> sqlx::Result<(Vec<AnyRow>, u64)> {
        let sql = self.database.sabotaged(sql.as_str());
        let arguments = arguments.unwrap_or_default().values.0;
        self.database.reach(&sql).await?;
        // The product's pragmas are about files and threads.
        if sql.starts_with("PRAGMA") {
            return Ok((Vec::new(), 0));
        }
        if let Some(sqlite) = &self.transaction {
            return statement::run(sqlite, &sql, &arguments).map_err(refused);
        }
        let sqlite = self.database.lock().await;
        let outcome = statement::run(&sqlite, &sql, &arguments);
        self.database.end_transaction(outcome.is_ok());
        outcome.map_err(refused)
    }
}

impl AnyConnectionBackend for Connection {
    fn begin(&mut self, _: Option<SqlStr>) -> Call<'_> {
        assert!(self.transaction.is_none(), "the store nests no transactions");
        Box::pin(async move {
            self.database.reach("BEGIN").await?;
            let sqlite = self.database.lock().await;
            self.transaction.insert(sqlite).execute_batch("BEGIN").map_err(refused)
        })
    }

    fn commit(&mut self) -> Call<'_> {
        Box::pin(async move {
            self.database.reach("COMMIT").await?;
            let sqlite = self.transaction.as_ref().expect("a transaction has begun");
            sqlite.execute_batch("COMMIT").map_err(refused)?;
            self.transaction = None;
            self.database.end_transaction(true);
            if mem::take(&mut self.database.health().loses_next_commit_reply) {
                return Err(broken("the reply to a commit was lost"));
            }
            Ok(())
        })
    }

    fn rollback(&mut self) -> Call<'_> {
        self.start_rollback();
        done(())
    }

    fn start_rollback(&mut self) {
        if let Some(sqlite) = self.transaction.take() {
            sqlite.execute_batch("ROLLBACK").unwrap();
            self.database.end_transaction(false);
        }
    }

    fn get_transaction_depth(&self) -> usize {
        self.transaction.is_some().into()
    }

    fn fetch_many(
        &mut self,
        sql: SqlStr,
        _: bool,
        arguments: Option<AnyArguments>,
    ) -> BoxStream<'_, sqlx::Result<Either<AnyQueryResult, AnyRow>>> {
        let items = |(rows, rows_affected): (Vec<AnyRow>, u64)| {
            let end = Either::Left(AnyQueryResult { rows_affected, last_insert_id: None });
            stream::iter(rows.into_iter().map(Either::Right).chain([end]).map(Ok))
        };
        self.run(sql, arguments).map_ok(items).try_flatten_stream().boxed()
    }

    fn fetch_optional(
        &mut self,
        sql: SqlStr,
        _: bool,
        arguments: Option<AnyArguments>,
    ) -> Call<'_, Option<AnyRow>> {
        self.run(sql, arguments).map_ok(|(rows, _)| rows.into_iter().next()).boxed()
    }

    fn prepare_with<'c, 'q: 'c>(
        &'c mut self,
        _: SqlStr,
        _: &[AnyTypeInfo],
    ) -> Call<'c, AnyStatement> {
        ready(Err(broken("the store prepares no statement by hand"))).boxed()
    }

    fn as_migrate(&mut self) -> sqlx::Result<&mut (dyn Migrate + Send + 'static)> {
        Ok(self)
    }

    fn name(&self) -> &str {
        "simulated SQLite"
    }

    fn close(self: Box<Self>) -> Call<'static> {
        done(())
    }

    fn close_hard(self: Box<Self>) -> Call<'static> {
        done(())
    }

    fn ping(&mut self) -> Call<'_> {
        done(())
    }

    fn flush(&mut self) -> Call<'_> {
        done(())
    }

    fn should_flush(&self) -> bool {
        false
    }

    fn shrink_buffers(&mut self) {}
}

/// The schema is made before any fault, by one process, so migrations need no lock and no table.
impl Migrate for Connection {
    fn apply<'e>(&'e mut self, _: &'e str, migration: &'e Migration) -> MigrateCall<'e, Duration> {
        let database = &self.database;
        let sql = database.sabotaged(migration.sql.as_str());
        database.sqlite.try_lock().unwrap().execute_batch(&sql).unwrap();
        let checksum = migration.checksum.clone();
        let applied = AppliedMigration { version: migration.version, checksum };
        database.migrations.lock().unwrap().push(applied);
        done(Duration::ZERO)
    }

    fn list_applied_migrations<'e>(
        &'e mut self,
        _: &'e str,
    ) -> MigrateCall<'e, Vec<AppliedMigration>> {
        done(self.database.migrations.lock().unwrap().clone())
    }

    fn revert<'e>(&'e mut self, _: &'e str, _: &'e Migration) -> MigrateCall<'e, Duration> {
        ready(Err(broken("the store reverts no migration").into())).boxed()
    }

    fn create_schema_if_not_exists<'e>(&'e mut self, _: &'e str) -> MigrateCall<'e> {
        done(())
    }

    fn ensure_migrations_table<'e>(&'e mut self, _: &'e str) -> MigrateCall<'e> {
        done(())
    }

    fn dirty_version<'e>(&'e mut self, _: &'e str) -> MigrateCall<'e, Option<i64>> {
        done(None)
    }

    fn lock(&mut self) -> MigrateCall<'_> {
        done(())
    }

    fn unlock(&mut self) -> MigrateCall<'_> {
        done(())
    }
}

/// The database rolls back the transaction of a coordinator that dies.
impl Drop for Connection {
    fn drop(&mut self) {
        self.start_rollback();
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn done<'a, T: Send + 'a, E: Send + 'a>(value: T) -> BoxFuture<'a, Result<T, E>> {
    ready(Ok(value)).boxed()
}
