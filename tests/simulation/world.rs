//! What all parts of one simulation share: its clock, its randomness and its trace.

use std::{
    hash::{DefaultHasher, Hash, Hasher as _},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fastrand::Rng;

use crate::{sabotage::Sabotage, trace::Line};

pub(crate) struct World {
    seed: u64,
    pub(crate) sabotage: Option<Sabotage>,
    now_ms: AtomicU64,
    /// Whose turn it is. The trace gives this name to each line.
    actor: Mutex<&'static str>,
    trace: Mutex<Vec<Line>>,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let now_ms = AtomicU64::new(0);
        Self { seed, sabotage, now_ms, actor: Mutex::default(), trace: Mutex::default() }
    }

    /// The simulated time since the start.
    pub(crate) fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }

    pub(crate) fn advance(&self, ms: u64) {
        self.now_ms.fetch_add(ms, Relaxed);
    }

    pub(crate) fn give_turn_to(&self, actor: &'static str) {
        *self.actor.lock().unwrap() = actor;
    }

    /// Random numbers that depend only on the seed, the time and `purpose`. With one shared stream,
    /// two tasks that swapped places would change everything after them.
    pub(crate) fn random(&self, purpose: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, self.now_ms(), purpose).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }

    pub(crate) fn note(&self, text: impl Into<String>) {
        let actor = *self.actor.lock().unwrap();
        self.trace.lock().unwrap().push(Line { ms: self.now_ms(), actor, text: text.into() });
    }

    pub(crate) fn take_trace(&self) -> Vec<Line> {
        std::mem::take(&mut self.trace.lock().unwrap())
    }
}
