//! The loops that run for as long as the coordinator serves. An error in one does not affect another.

mod deadlines;
mod looks;
mod retention;
mod studies;
mod ticker;
mod tokens;
mod wake_ups;

use crate::ops::Coordinator;

pub(crate) async fn run(coordinator: &Coordinator) -> ! {
    tokio::select! {
        never = deadlines::run(&coordinator.store) => never,
        never = tokens::run(coordinator) => never,
        never = looks::run(coordinator) => never,
        never = studies::run(coordinator) => never,
        never = retention::run(coordinator) => never,
        never = wake_ups::run(coordinator) => never,
    }
}
