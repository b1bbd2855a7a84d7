//! A simulated process: a tokio runtime whose clock moves only when the simulation says so.
//!
//! Dropping a process kills it. All its tasks end where they are, and nothing that they spawn on the
//! way out gets to run.

use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::{Instant, advance, sleep_until},
};

use crate::world::World;

/// Processes take turns of this length, and the network moves bytes between two turns.
pub(crate) const TURN_MS: u64 = 25;

pub(crate) struct Process<T = ()> {
    name: &'static str,
    runtime: Runtime,
    main: JoinHandle<anyhow::Result<T>>,
    started_at: Instant,
    started_ms: u64,
}

impl<T: Send + 'static> Process<T> {
    pub(crate) fn start(
        world: &World,
        name: &'static str,
        main: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Self {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let started_at = runtime.block_on(async { Instant::now() });
        Self { name, main: runtime.spawn(main), runtime, started_at, started_ms: world.now_ms() }
    }

    /// Runs the process for one turn. Returns what its main task returned, if that has ended.
    pub(crate) fn take_turn(&mut self, world: &World) -> Option<anyhow::Result<T>> {
        world.give_turn_to(self.name);
        // The jitter of the product's back-off comes from this generator.
        fastrand::seed(world.random(self.name).u64(..));
        let turn_start = self.started_at + Duration::from_millis(world.now_ms() - self.started_ms);
        self.runtime.block_on(async {
            // A process that was frozen finds that its timers have all expired at once.
            let missed = turn_start - Instant::now();
            if !missed.is_zero() {
                advance(missed).await;
            }
            sleep_until(turn_start + Duration::from_millis(TURN_MS)).await;
        });
        let ended = (&mut self.main).now_or_never()?;
        Some(ended.unwrap_or_else(|panic| Err(panic.into())))
    }
}
