//! Makes agents take turns at the database.
//!
//! A whole fleet may link, claim or report at the same moment. If all those calls waited for the
//! pool, heartbeats and people's calls would wait behind them until they timed out. So each kind of
//! call waits here, and only a few of each kind reach the pool at a time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Claims and outcomes can wait for a run's lock. Together they leave 4 of PostgreSQL's 10
/// connections to other calls.
const AT_A_TIME: usize = 3;

#[derive(Default)]
pub(super) struct Turns {
    pub(super) links: Line,
    pub(super) claims: Line,
    pub(super) uploads: Line,
    pub(super) outcomes: Line,
}

/// The calls of one kind, in the order of their arrival.
pub(super) struct Line(Arc<Semaphore>);

/// The right to use the database, until this value is dropped.
pub(crate) struct Turn {
    _permit: OwnedSemaphorePermit,
}

impl Default for Line {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_A_TIME)))
    }
}

impl Line {
    pub(super) async fn wait(&self) -> Turn {
        let permit = self.0.clone().acquire_owned().await;
        Turn { _permit: permit.expect("the semaphore is never closed") }
    }
}
