//! Ctrl-C and its kin.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Each signal to stop fires the next of these. One more ends the process there and then, and the
/// watchdog of each engine takes that with it.
pub(crate) fn stages<const N: usize>() -> std::io::Result<[CancellationToken; N]> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stages = [(); N].map(|()| CancellationToken::new());
    let mut ahead = stages.clone().into_iter();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            ahead.next().unwrap_or_else(|| std::process::exit(1)).cancel();
        }
    });
    Ok(stages)
}
