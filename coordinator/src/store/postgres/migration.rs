//! Migrates the schema under the lock that every release takes, and bounds the wait for that lock.

use std::{pin::pin, time::Duration};

use anyhow::Context as _;
use sqlx::{
    Connection as _, PgConnection,
    migrate::{Migrate as _, Migrator},
};
use tokio::time::timeout;

use super::{
    connection::WatchedConnection,
    server::{Server, within},
    session::Session,
};

const MAX_LOCK_WAIT: Duration = Duration::from_secs(600);

pub(super) async fn run(server: &Server, mut migrator: Migrator) -> anyhow::Result<()> {
    let WatchedConnection { mut inner, session, .. } = WatchedConnection::open(server).await?;
    lock(&mut inner, &session).await?;
    migrator.set_locking(false);
    let outcome = session.watch(migrator.run_direct(None, &mut inner, false)).await;
    // Behind a pooler the session outlives this connection, so closing may not free the lock.
    let _ = within(server.connect_timeout, inner.unlock()).await;
    let _ = within(server.connect_timeout, inner.close()).await;
    outcome.context("its schema cannot be brought up to this version of Regatta")
}

async fn lock(connection: &mut PgConnection, session: &Session) -> anyhow::Result<()> {
    let mut locking = pin!(session.watch(connection.lock()));
    if let Ok(outcome) = timeout(session.server.check_interval(), locking.as_mut()).await {
        return Ok(outcome?);
    }
    tracing::warn!("waiting for another Regatta to finish migrating the database");
    let outcome = timeout(MAX_LOCK_WAIT, locking).await.context(
        "another session has held the migration's lock for 10 minutes; try again when its \
         migration is done, or end the session if `pg_locks` shows an idle one with an advisory lock",
    )?;
    Ok(outcome?)
}
