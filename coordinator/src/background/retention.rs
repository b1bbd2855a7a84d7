//! Drops old raw samples, if the coordinator's owner has asked for that.

use std::time::Duration;

use super::ticker::Ticker;
use crate::ops::Coordinator;

/// A retention is usually days long, so a pass that comes this late changes nothing.
const MAX_PAUSE: Duration = Duration::from_secs(600);

pub(super) async fn run(coordinator: &Coordinator) -> ! {
    let age = match coordinator.keep_samples {
        Some(age) => age,
        None => std::future::pending().await,
    };
    let mut ticker = Ticker::new("dropping old samples");
    loop {
        ticker.report(&coordinator.store.drop_old_samples(age).await);
        tokio::time::sleep(age.min(MAX_PAUSE)).await;
    }
}
