//! Notices the agents that are gone, and delivers alerts.

use std::future::pending;

use tokio::time::{Instant, sleep};

use super::ticker::Ticker;
use crate::ops::Coordinator;

/// A search for gone agents reads the whole fleet, so there are only this many in the time allowed.
const SEARCHES_PER_ABSENCE: u32 = 20;

pub(super) async fn watch_agents(coordinator: &Coordinator) -> ! {
    let gone_after = match coordinator.fleet_settings.gone_after {
        Some(gone_after) => gone_after,
        None => pending().await,
    };
    let mut ticker = Ticker::new("looking for agents that are gone");
    let mut reachable_since = Instant::now();
    loop {
        ticker.tick().await;
        sleep(gone_after / SEARCHES_PER_ABSENCE).await;
        let mut outcome = coordinator.store.resolve_returned_agents().await;
        // While no coordinator ran or the database failed, an agent's silence was not its own.
        if outcome.is_ok() && reachable_since.elapsed() >= gone_after {
            outcome = coordinator.store.raise_gone_agents(gone_after).await;
        }
        if outcome.is_err() {
            reachable_since = Instant::now();
        }
        ticker.report(&outcome);
    }
}

pub(super) async fn deliver(coordinator: &Coordinator) -> ! {
    let webhook = match &coordinator.fleet_settings.webhook {
        Some(webhook) => webhook,
        None => pending().await,
    };
    let mut ticker = Ticker::new("delivering alerts");
    loop {
        ticker.tick().await;
        ticker.report(&webhook.deliver(&coordinator.store).await);
    }
}
