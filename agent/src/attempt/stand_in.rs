//! The point at which a simulation replaces an agent's hardware and engines. The link, the spool and
//! the cancelling of attempts stay as they are.

use async_trait::async_trait;
use regatta_shared::{
    fleet::hardware::Hardware,
    queue::task::{Outcome, Task},
};

use super::spool::Spool;

#[async_trait]
pub trait StandIn: Send + Sync {
    /// Replaces the probe.
    fn hardware(&self) -> Hardware;

    /// Does a task, and adds its samples to the spool. Cancelling the attempt drops the future.
    async fn perform(&self, attempt: &str, task: &Task, spool: &Spool) -> Outcome;
}
