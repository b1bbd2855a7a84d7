//! A connection of the pool, on which no operation waits for ever on a dead link.

use std::time::Duration;

use futures_util::{
    FutureExt as _, StreamExt as _, TryStreamExt as _,
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};
use sqlx::{
    Either, PgConnection, SqlStr,
    any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
};
use sqlx_core::any::{AnyConnectionBackend, AnyValueKind};
use tokio::time::Instant;

use super::{
    server::{Server, within},
    session::{Session, process_id},
};

/// The timeout stops a coordinator that vanishes in a transaction from keeping a run locked.
///
/// The other settings make the planner use indexes. A submit can multiply the size of a table, and
/// a plan that was chosen for the small table would read all of the large one for every round. JIT
/// is off because a statement with no index to use now looks costly enough to be compiled.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '60s';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off";

/// The pool pings a connection before and after each use, which would triple the round trips of a
/// busy coordinator. So a connection that was pinged this recently is taken to be alive.
const MIN_PING_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct WatchedConnection {
    pub(super) inner: PgConnection,
    pub(super) session: Session,
    pinged_at: Instant,
    /// Stays set if a `COPY` is cut short. The replies to it would be taken for a later query's.
    is_copying: bool,
}

impl WatchedConnection {
    pub(super) async fn open(server: &Server) -> sqlx::Result<Self> {
        let mut inner = server.dial().await?;
        let process_id = process_id(server, &mut inner).await?;
        within(server.connect_timeout, sqlx::Executor::execute(&mut inner, SETTINGS)).await?;
        let session = Session { server: server.clone(), process_id };
        Ok(Self { inner, session, pinged_at: Instant::now(), is_copying: false })
    }

    /// Runs a `COPY ... FROM STDIN`. An `AnyPool` has no call for that, so the data comes as the
    /// statement's only argument.
    async fn copy_in(&mut self, statement: SqlStr, arguments: AnyArguments) -> sqlx::Result<u64> {
        let [AnyValueKind::Blob(data)] = arguments.values.0.as_slice() else {
            return Err(sqlx::Error::InvalidArgument("COPY takes its data as one argument".into()));
        };
        let connection = &mut self.inner;
        let copying = async {
            let mut copy = connection.copy_in_raw(statement.as_str()).await?;
            copy.send(data.as_slice()).await?;
            copy.finish().await
        };
        self.is_copying = true;
        let outcome = self.session.watch(copying).await;
        if matches!(outcome, Ok(_) | Err(sqlx::Error::Database(_))) {
            self.is_copying = false;
        }
        outcome
    }
}

impl AnyConnectionBackend for WatchedConnection {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>> {
        let limit = self.session.server.check_interval();
        within(limit, Box::new(self.inner).close()).boxed()
    }

    fn close_hard(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>> {
        let limit = self.session.server.check_interval();
        within(limit, Box::new(self.inner).close_hard()).boxed()
    }

    /// The pool replaces a connection whose ping fails.
    fn ping(&mut self) -> BoxFuture<'_, sqlx::Result<()>> {
        if self.is_copying {
            return future::err(sqlx::Error::Protocol("a COPY was cut short".into())).boxed();
        }
        let limit = self.session.server.check_interval();
        if self.pinged_at.elapsed() < MIN_PING_INTERVAL {
            // This still sends a pending rollback, and waits for every reply that is due.
            return within(limit, self.inner.flush()).boxed();
        }
        self.pinged_at = Instant::now();
        within(limit, self.inner.ping()).boxed()
    }

    fn begin(&mut self, statement: Option<SqlStr>) -> BoxFuture<'_, sqlx::Result<()>> {
        self.session.watch(self.inner.begin(statement)).boxed()
    }

    fn commit(&mut self) -> BoxFuture<'_, sqlx::Result<()>> {
        self.session.watch(self.inner.commit()).boxed()
    }

    fn rollback(&mut self) -> BoxFuture<'_, sqlx::Result<()>> {
        self.session.watch(self.inner.rollback()).boxed()
    }

    fn start_rollback(&mut self) {
        self.inner.start_rollback();
    }

    fn get_transaction_depth(&self) -> usize {
        self.inner.get_transaction_depth()
    }

    fn shrink_buffers(&mut self) {
        self.inner.shrink_buffers();
    }

    fn flush(&mut self) -> BoxFuture<'_, sqlx::Result<()>> {
        self.session.watch(self.inner.flush()).boxed()
    }

    fn should_flush(&self) -> bool {
        self.inner.should_flush()
    }

    /// Each row is watched by itself, so a slow reader of many rows is not mistaken for silence.
    fn fetch_many(
        &mut self,
        query: SqlStr,
        persistent: bool,
        arguments: Option<AnyArguments>,
    ) -> BoxStream<'_, sqlx::Result<Either<AnyQueryResult, AnyRow>>> {
        if query.as_str().starts_with("COPY ") {
            let copied = self.copy_in(query, arguments.unwrap_or_default());
            let result = |rows_affected| AnyQueryResult { rows_affected, last_insert_id: None };
            return stream::once(copied).map_ok(result).map_ok(Either::Left).boxed();
        }
        let session = &self.session;
        let rows = self.inner.fetch_many(query, persistent, arguments);
        stream::try_unfold(rows, move |mut rows| async move {
            let next = session.watch(rows.try_next()).await?;
            Ok::<_, sqlx::Error>(next.map(|row| (row, rows)))
        })
        .boxed()
    }

    fn fetch_optional(
        &mut self,
        query: SqlStr,
        persistent: bool,
        arguments: Option<AnyArguments>,
    ) -> BoxFuture<'_, sqlx::Result<Option<AnyRow>>> {
        self.session.watch(self.inner.fetch_optional(query, persistent, arguments)).boxed()
    }

    fn prepare_with<'c, 'q: 'c>(
        &'c mut self,
        sql: SqlStr,
        parameters: &[AnyTypeInfo],
    ) -> BoxFuture<'c, sqlx::Result<AnyStatement>> {
        self.session.watch(self.inner.prepare_with(sql, parameters)).boxed()
    }
}
