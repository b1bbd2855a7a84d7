//! Copies the product's log into the trace, and notices panics, which tokio would swallow.

use std::{
    cell::Cell,
    io, panic,
    sync::{Arc, Once},
};

use tracing::{Level, subscriber::DefaultGuard};

use crate::world::World;

thread_local! {
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Captures this thread's log until the guard is dropped.
pub(crate) fn capture(world: Arc<World>) -> DefaultGuard {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.set(Some(panic.to_string()));
            print(panic);
        }));
    });
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::INFO)
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_writer(move || TraceWriter(world.clone()));
    tracing::subscriber::set_default(subscriber.finish())
}

/// The panic on this thread since the last call, if there was one.
pub(crate) fn take_panic() -> Option<String> {
    PANIC.take()
}

struct TraceWriter(Arc<World>);

impl io::Write for TraceWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.note(format!("log: {}", String::from_utf8_lossy(line).trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
