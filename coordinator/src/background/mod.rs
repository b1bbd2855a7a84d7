//! The loops that run for as long as the coordinator serves. An error in one does not affect another.

mod alerts;
mod deadlines;
mod looks;
mod retention;
mod schedules;
mod studies;
mod ticker;
mod tokens;
mod wake_ups;

use crate::ops::{Coordinator, schedules::Scheduler};

/// The loops of a fleet's coordinator. A local command, which may share its database, runs only
/// those of [`run`].
pub(crate) async fn run_for_fleet(scheduler: &Scheduler) -> ! {
    let coordinator = &scheduler.coordinator;
    tokio::select! {
        never = run(coordinator) => never,
        never = schedules::fire(scheduler) => never,
        never = schedules::judge(scheduler) => never,
        never = alerts::watch_agents(coordinator) => never,
        never = alerts::deliver(coordinator) => never,
    }
}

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
