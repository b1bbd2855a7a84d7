//! Gathers the heartbeats of all links into batches, so that a large fleet costs few statements.
//!
//! A heartbeat is still answered only once it is stored. So an agent notices when its coordinator
//! has lost the database, and tries another.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::oneshot;

use crate::{
    error::{Error, Result},
    store::{Heartbeat, HeartbeatReply, Store},
};

/// The pause in which the next batch gathers. A lone heartbeat is followed by none, so a small
/// fleet never waits.
const GATHERING: Duration = Duration::from_millis(25);
/// The statement compares each link with every other, so its cost grows with this number's square.
const MAX_HEARTBEATS: usize = 500;
/// A batch ends with the heartbeat that brings its agents' own text to this size.
const MAX_TEXT_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Heartbeats {
    store: Store,
    queue: Arc<Mutex<Queue>>,
}

type ReplySender = oneshot::Sender<Result<HeartbeatReply>>;

#[derive(Default)]
struct Queue {
    /// Each link waits for its reply, so it has at most one heartbeat here.
    waiting: VecDeque<(Heartbeat, ReplySender)>,
    has_writer: bool,
}

impl Heartbeats {
    pub(super) fn new(store: Store) -> Self {
        Self { store, queue: Arc::default() }
    }

    /// Returns when the heartbeat has been stored.
    pub(super) async fn record(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        let (sender, reply) = oneshot::channel();
        if self.queue().push(heartbeat, sender) {
            tokio::spawn(self.clone().write_until_empty());
        }
        // The writer drops a sender only when the runtime shuts down.
        reply.await.unwrap_or_else(|_| Err(Error::shutting_down()))
    }

    async fn write_until_empty(self) {
        loop {
            let Some((heartbeats, senders)) = self.queue().next_batch() else { return };
            // Sending a reply fails only if its link has closed.
            match self.store.record_heartbeats(&heartbeats).await {
                Ok(replies) => {
                    for (sender, reply) in senders.into_iter().zip(replies) {
                        let _ = sender.send(Ok(reply));
                    }
                }
                Err(error) => {
                    let error = Arc::new(error);
                    for sender in senders {
                        let _ = sender.send(Err(Error::Batch(error.clone())));
                    }
                }
            }
            if (2..MAX_HEARTBEATS).contains(&heartbeats.len()) {
                tokio::time::sleep(GATHERING).await;
            }
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    /// Returns whether the caller must start a writer.
    fn push(&mut self, heartbeat: Heartbeat, sender: ReplySender) -> bool {
        self.waiting.push_back((heartbeat, sender));
        !std::mem::replace(&mut self.has_writer, true)
    }

    /// Returns `None` if nothing waits. The writer must then stop.
    fn next_batch(&mut self) -> Option<(Vec<Heartbeat>, Vec<ReplySender>)> {
        let mut bytes = 0;
        let has_room = |(heartbeat, _): &&(Heartbeat, ReplySender)| {
            let has_room = bytes < MAX_TEXT_BYTES;
            for (attempt, progress) in &heartbeat.progress {
                bytes += attempt.len() + progress.phase.len();
            }
            has_room
        };
        let count = self.waiting.iter().take(MAX_HEARTBEATS).take_while(has_room).count();
        self.has_writer = count > 0;
        self.has_writer.then(|| self.waiting.drain(..count).unzip())
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::fleet::agent::Progress;

    use super::*;

    /// Queues heartbeats whose phases have these lengths. Returns the size of each batch.
    fn batch_sizes(phase_lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut queue = Queue::default();
        for (position, length) in phase_lengths.into_iter().enumerate() {
            let progress = Progress { phase: "x".repeat(length), ..Progress::default() };
            let progress = [(String::new(), progress)].into();
            let heartbeat = Heartbeat { progress, ..Heartbeat::default() };
            assert_eq!(queue.push(heartbeat, oneshot::channel().0), position == 0);
        }
        let batches = std::iter::from_fn(|| queue.next_batch());
        let sizes = batches.map(|(heartbeats, _)| heartbeats.len()).collect();
        assert!(queue.push(Heartbeat::default(), oneshot::channel().0), "the writer has stopped");
        sizes
    }

    #[test]
    fn a_batch_is_bounded_in_heartbeats_and_in_bytes() {
        assert_eq!(batch_sizes([0; MAX_HEARTBEATS + 1]), [MAX_HEARTBEATS, 1]);
        assert_eq!(batch_sizes([1, MAX_TEXT_BYTES, 2 * MAX_TEXT_BYTES, 1, 1]), [2, 1, 2]);
    }
}
