//! Samples a phone for as long as an attempt lasts, and stops an engine before it takes the last of
//! the memory. Android would kill the owner's apps first, because it protects whatever adb starts.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use regatta_host::android::Reading;
use regatta_shared::base::{text::bytes, warning::Warning};
use regatta_sources::progress::Reporter;
use tokio::time::sleep;

use super::{
    attached::Phone,
    record::{Record, Snapshot, is_busy, why_hot},
};
use crate::{
    monitor::{MemoryLimits, Observed},
    process::Process,
    sync::locked,
};

/// Each reading starts several programs on the phone, so readings are far rarer than on a computer.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct PhoneMonitor(Arc<Inner>);

struct Inner {
    phone: Phone,
    limits: MemoryLimits,
    /// Held during a reading, so that readings are recorded in the order in which they were taken.
    turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    record: Record,
    /// The `adb` that runs the latest engine.
    process: Option<Arc<Process>>,
    engines_started: u32,
    stop_reason: Option<String>,
    /// The cores that other work used up to the latest reading.
    other_cores: Option<f64>,
    latest: Reading,
}

impl PhoneMonitor {
    pub(in crate::executor) async fn start(phone: Phone, limits: MemoryLimits) -> Self {
        let inner =
            Arc::new(Inner { phone, limits, turn: Default::default(), state: Mutex::default() });
        inner.sample().await;
        let weak = Arc::downgrade(&inner);
        tokio::spawn(async move {
            loop {
                sleep(SAMPLE_INTERVAL).await;
                let Some(inner) = weak.upgrade() else { return };
                inner.sample().await;
            }
        });
        Self(inner)
    }

    /// Waits at most `limit` until the phone is cool and idle. If it is still hot then, the round
    /// gets a warning.
    pub(crate) async fn wait_until_cool(&self, limit: Duration, progress: &Reporter) {
        let started = Instant::now();
        self.0.sample().await;
        while started.elapsed() < limit {
            // Two readings this far apart show the CPU's load, without that of what came before.
            sleep(SAMPLE_INTERVAL.min(limit)).await;
            self.0.sample().await;
            let Some(cause) = locked(&self.0.state).why_not_ready() else { break };
            progress.phase(format!("waiting for the phone to rest ({cause})"));
        }
        locked(&self.0.state).record.end_wait();
    }

    pub(in crate::executor) fn watch(&self, process: Arc<Process>) {
        let mut state = locked(&self.0.state);
        state.process = Some(process);
        state.engines_started += 1;
    }

    pub(in crate::executor) fn stop_reason(&self) -> Option<String> {
        locked(&self.0.state).stop_reason.clone()
    }

    pub(in crate::executor) async fn begin_period(&self) {
        self.0.sample().await;
        locked(&self.0.state).record.begin_period();
    }

    pub(in crate::executor) async fn end_period(&self) {
        self.0.sample().await;
        locked(&self.0.state).record.end_period();
    }

    pub(in crate::executor) fn observed(&self, origin: Instant, is_on_gpu: bool) -> Observed {
        let gpus = self.0.phone.hardware().gpus().filter(|_| is_on_gpu);
        Observed {
            usage: locked(&self.0.state).record.usage(origin, is_on_gpu),
            gpus: gpus.map(|gpu| gpu.id.clone()).collect(),
            ..Observed::default()
        }
    }

    /// What disturbed the phone before and during the period.
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        locked(&self.0.state).record.warnings()
    }
}

impl Inner {
    /// A reading fails only with the link, and that ends the attempt.
    async fn sample(&self) {
        let _turn = self.turn.lock().await;
        let ended_before = locked(&self.state).engines_ended();
        // The script reads the CPU's counters first, so they belong to the start of the call.
        let at = Instant::now();
        let Ok(reading) = self.phone.read_sensors().await else { return };
        let excess = self.exceeded_limit(&reading);
        locked(&self.state).add(at, reading, ended_before);
        if let Some(excess) = excess {
            let reason = format!("out of memory: the watchdog stopped the engine, as {excess}");
            locked(&self.state).stop_reason.get_or_insert(reason);
            let _ = self.phone.stop_programs().await;
        }
    }

    /// Describes the memory limit that a running engine has passed, if it has passed one.
    fn exceeded_limit(&self, reading: &Reading) -> Option<String> {
        let MemoryLimits { reserve_bytes, engine_bytes } = self.limits;
        let engine = reading.engine?;
        if let Some(available) = reading.available_bytes.filter(|bytes| *bytes < reserve_bytes) {
            return Some(format!(
                "the phone had only {} available and keeps {} in reserve; use a smaller model or \
                 `context`",
                bytes(available),
                bytes(reserve_bytes),
            ));
        }
        let (used, limit) = engine.resident_bytes.zip(engine_bytes)?;
        (used > limit).then(|| {
            format!(
                "it had taken {} and the plan's `memory_limit_mib` is {}",
                bytes(used),
                bytes(limit)
            )
        })
    }
}

impl State {
    /// `ended_before` is what [`Self::engines_ended`] returned before the reading was taken.
    fn add(&mut self, at: Instant, reading: Reading, ended_before: Option<u32>) {
        let engines_ended = self.engines_ended().filter(|_| self.engines_ended() == ended_before);
        self.latest = reading.clone();
        self.other_cores = self.record.add(Snapshot { at, reading, engines_ended });
    }

    fn engines_ended(&self) -> Option<u32> {
        let is_running = self.process.as_ref().is_some_and(|process| process.is_running());
        (!is_running).then_some(self.engines_started)
    }

    fn why_not_ready(&self) -> Option<String> {
        let is_busy = self.other_cores.is_some_and(is_busy);
        why_hot(self.latest.heat).or_else(|| is_busy.then(|| "other apps are busy".to_owned()))
    }
}
