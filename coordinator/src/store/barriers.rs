//! The barriers at which the agents of a shared round wait for each other.

use regatta_shared::queue::share::Barrier;

use super::{Columns as _, Store};
use crate::error::{Error, Result};

/// The load starts this long after the last agent is ready, so that every agent learns the time
/// before it comes.
const START_LEAD_MS: i64 = 1_000;

/// `ReachBarrierResponse` in `share_service.proto` documents each field.
#[derive(Debug, PartialEq)]
pub(crate) struct BarrierState {
    pub(crate) missing: Vec<String>,
    pub(crate) start_ms: Option<i64>,
}

impl Store {
    /// Records that the agent's attempt has reached a barrier. Reaching it again changes nothing.
    pub(crate) async fn reach_barrier(
        &self,
        agent: &str,
        attempt: &str,
        barrier: u32,
    ) -> Result<BarrierState> {
        let query = self.sql(
            "SELECT run, task, number, barrier FROM attempts
             WHERE id = $1 AND agent = $2 AND state = 'running' AND share IS NOT NULL",
        );
        let own = query.bind(attempt).bind(agent).fetch_optional(&self.pool).await?;
        let own = own.ok_or_else(|| Error::NotFound("that shared round has ended".into()))?;
        // Agents ask ten times a second, and on SQLite even an update of no rows takes the lock.
        if own.maybe_number("barrier")? < Some(barrier) {
            let query = self.sql(
                "UPDATE attempts SET barrier = $2, barrier_ms = {now}
                 WHERE id = $1 AND COALESCE(barrier, 0) < $2",
            );
            query.bind(attempt).bind(i64::from(barrier)).execute(&self.pool).await?;
        }

        let query = self.sql(
            "SELECT agent, barrier, barrier_ms FROM attempts
             WHERE run = $1 AND task = $2 AND number = $3 ORDER BY share",
        );
        let query = query.bind(own.text("run")?).bind(own.number::<i64>("task")?);
        let mut missing = Vec::new();
        let mut last_ms: Option<i64> = None;
        for row in query.bind(own.number::<i64>("number")?).fetch_all(&self.pool).await? {
            if row.maybe_number("barrier")? < Some(barrier) {
                missing.push(row.text("agent")?);
            }
            last_ms = last_ms.max(row.maybe_number("barrier_ms")?);
        }
        let all_are_ready = missing.is_empty() && barrier == Barrier::Ready as u32;
        let start_ms = last_ms.filter(|_| all_are_ready).map(|last_ms| last_ms + START_LEAD_MS);
        Ok(BarrierState { missing, start_ms })
    }
}
