//! Makes the coordinators' `sqlite:` URLs lead to the simulated database.
//!
//! sqlx keeps the first drivers that a process installs, which are these. It asks for a whole
//! `Database`, but a pool uses only the options and the connection, so the other types have no values.

use std::{
    borrow::Cow,
    cell::RefCell,
    str::FromStr,
    sync::{Arc, Weak},
    time::Duration,
};

use log::LevelFilter;
use sqlx::{
    Arguments, Column, ColumnIndex, ConnectOptions, Either, Row, SqlStr, Statement, Transaction,
    Type, Value, ValueRef, any::AnyConnectOptions, encode::Encode, error::BoxDynError,
    sqlite::SqliteTypeInfo,
};
use sqlx_core::{
    any::{AnyConnectionBackend, driver::AnyDriver},
    transaction::TransactionManager,
};
use url::Url;

use super::{Database, connection::Connection};

const DRIVERS: &[AnyDriver] = &[AnyDriver::without_migrate::<Driver>()];

thread_local! {
    static DATABASE: RefCell<Weak<Database>> = const { RefCell::new(Weak::new()) };
}

/// Gives this database to each coordinator that this thread runs.
pub(crate) fn install(database: &Arc<Database>) {
    // This fails only when an earlier simulation has installed them.
    let _ = sqlx::any::install_drivers(DRIVERS);
    DATABASE.set(Arc::downgrade(database));
}

#[derive(Debug)]
pub(super) enum Driver {}

#[derive(Clone, Debug)]
pub(super) struct Options;

#[derive(Clone, Debug)]
pub(super) enum Unused {}

#[derive(Default)]
pub(super) struct NoArguments;

impl sqlx::Database for Driver {
    type Connection = Connection;
    type TransactionManager = Self;
    type Row = Unused;
    type QueryResult = ();
    type Column = Unused;
    type TypeInfo = SqliteTypeInfo;
    type Value = Unused;
    type ValueRef<'r> = Unused;
    type Arguments = NoArguments;
    type ArgumentBuffer = ();
    type Statement = Unused;

    const NAME: &'static str = "SQLite";
    const URL_SCHEMES: &'static [&'static str] = &["sqlite"];
}

impl FromStr for Options {
    type Err = sqlx::Error;

    fn from_str(_: &str) -> sqlx::Result<Self> {
        Ok(Self)
    }
}

impl TryFrom<&AnyConnectOptions> for Options {
    type Error = sqlx::Error;

    fn try_from(options: &AnyConnectOptions) -> sqlx::Result<Self> {
        Self::from_url(&options.database_url)
    }
}

impl ConnectOptions for Options {
    type Connection = Connection;

    fn from_url(_: &Url) -> sqlx::Result<Self> {
        Ok(Self)
    }

    async fn connect(&self) -> sqlx::Result<Connection> {
        Ok(Connection::new(DATABASE.with_borrow(Weak::upgrade).expect("a database is installed")))
    }

    fn log_statements(self, _: LevelFilter) -> Self {
        self
    }

    fn log_slow_statements(self, _: LevelFilter, _: Duration) -> Self {
        self
    }
}

impl sqlx::Connection for Connection {
    type Database = Driver;
    type Options = Options;

    async fn close(self) -> sqlx::Result<()> {
        AnyConnectionBackend::close(Box::new(self)).await
    }

    async fn close_hard(self) -> sqlx::Result<()> {
        AnyConnectionBackend::close_hard(Box::new(self)).await
    }

    async fn ping(&mut self) -> sqlx::Result<()> {
        AnyConnectionBackend::ping(self).await
    }

    fn begin(
        &mut self,
    ) -> impl Future<Output = sqlx::Result<Transaction<'_, Self::Database>>> + Send + '_ {
        Transaction::<Driver>::begin(self, None)
    }

    fn shrink_buffers(&mut self) {
        AnyConnectionBackend::shrink_buffers(self);
    }

    async fn flush(&mut self) -> sqlx::Result<()> {
        AnyConnectionBackend::flush(self).await
    }

    fn should_flush(&self) -> bool {
        AnyConnectionBackend::should_flush(self)
    }
}

impl TransactionManager for Driver {
    type Database = Self;

    async fn begin(connection: &mut Connection, sql: Option<SqlStr>) -> sqlx::Result<()> {
        AnyConnectionBackend::begin(connection, sql).await
    }

    async fn commit(connection: &mut Connection) -> sqlx::Result<()> {
        AnyConnectionBackend::commit(connection).await
    }

    async fn rollback(connection: &mut Connection) -> sqlx::Result<()> {
        AnyConnectionBackend::rollback(connection).await
    }

    fn start_rollback(connection: &mut Connection) {
        AnyConnectionBackend::start_rollback(connection);
    }

    fn get_transaction_depth(connection: &Connection) -> usize {
        AnyConnectionBackend::get_transaction_depth(connection)
    }
}

impl Arguments for NoArguments {
    type Database = Driver;

    fn reserve(&mut self, _additional: usize, _size: usize) {}

    fn add<'t, T>(&mut self, _value: T) -> Result<(), BoxDynError>
    where
        T: Encode<'t, Self::Database> + Type<Self::Database>,
    {
        Err("this driver takes its queries from an AnyPool".into())
    }

    fn len(&self) -> usize {
        0
    }
}

impl Row for Unused {
    type Database = Driver;

    fn columns(&self) -> &[Self] {
        match *self {}
    }

    fn try_get_raw<I>(&self, _index: I) -> sqlx::Result<Self>
    where
        I: ColumnIndex<Self>,
    {
        match *self {}
    }
}

impl Column for Unused {
    type Database = Driver;

    fn ordinal(&self) -> usize {
        match *self {}
    }

    fn name(&self) -> &str {
        match *self {}
    }

    fn type_info(&self) -> &SqliteTypeInfo {
        match *self {}
    }
}

impl Value for Unused {
    type Database = Driver;

    fn as_ref(&self) -> Self {
        match *self {}
    }

    fn type_info(&self) -> Cow<'_, SqliteTypeInfo> {
        match *self {}
    }

    fn is_null(&self) -> bool {
        match *self {}
    }
}

impl ValueRef<'_> for Unused {
    type Database = Driver;

    fn to_owned(&self) -> Self {
        match *self {}
    }

    fn type_info(&self) -> Cow<'_, SqliteTypeInfo> {
        match *self {}
    }

    fn is_null(&self) -> bool {
        match *self {}
    }
}

impl Statement for Unused {
    type Database = Driver;

    fn into_sql(self) -> SqlStr {
        match self {}
    }

    fn sql(&self) -> &SqlStr {
        match *self {}
    }

    fn parameters(&self) -> Option<Either<&[SqliteTypeInfo], usize>> {
        match *self {}
    }

    fn columns(&self) -> &[Self] {
        match *self {}
    }

    sqlx_core::impl_statement_query!(NoArguments);
}
