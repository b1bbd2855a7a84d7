//! Passes finished requests from the load thread to another thread, and a stop signal back.

use std::{
    io,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::{ended::Ended, endpoint::Endpoint, request::Exchange};

/// The only state that the load thread shares. The reader polls the mailbox, so the load thread
/// never spends time on waking it.
#[derive(Default)]
pub struct Mailbox {
    ended: Mutex<Vec<Ended>>,
    stopped: AtomicBool,
}

impl Mailbox {
    /// Removes and returns the requests that have ended since the last call.
    pub fn take(&self, endpoint: &Endpoint) -> Vec<Exchange> {
        let ended = std::mem::take(&mut *self.ended.lock().unwrap_or_else(PoisonError::into_inner));
        ended.into_iter().map(|ended| ended.into_exchange(endpoint)).collect()
    }

    /// Tells the load to close its connections and return. It sees this signal within 25 ms.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub(crate) fn put(&self, ended: Ended) {
        self.ended.lock().unwrap_or_else(PoisonError::into_inner).push(ended);
    }

    pub(crate) fn check_not_stopped(&self) -> io::Result<()> {
        let stopped = self.stopped.load(Ordering::Relaxed);
        if stopped { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}
