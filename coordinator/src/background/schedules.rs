//! Fires the schedules that are due, and judges their runs when those have ended.

use tokio::time::Instant;

use super::ticker::Ticker;
use crate::{error::Error, ops::schedules::Scheduler};

pub(super) async fn fire(scheduler: &Scheduler) -> ! {
    let mut ticker = Ticker::new("firing schedules");
    let mut reachable_since = Instant::now();
    loop {
        ticker.tick().await;
        let outcome = scheduler.fire_due(reachable_since.elapsed()).await;
        if matches!(outcome, Err(Error::Database(_))) {
            reachable_since = Instant::now();
        }
        ticker.report(&outcome);
    }
}

pub(super) async fn judge(scheduler: &Scheduler) -> ! {
    let mut ticker = Ticker::new("judging scheduled runs");
    loop {
        ticker.tick().await;
        ticker.report(&scheduler.judge_ended_runs(None).await);
    }
}
