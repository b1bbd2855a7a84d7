//! Samples the machine on a thread of its own for as long as an attempt lasts, and stops an engine
//! before it takes the last of the memory.

mod gpu_loads;
mod hardware;
mod record;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use regatta_host::{Awake, Census, Host, Sensors};
use regatta_shared::{
    base::text::bytes,
    fleet::{
        devices::Devices,
        hardware::{Hardware, MEMORY_POOLS_NOTE},
    },
    results::conditions::Conditions,
};
use regatta_sources::blocking;

pub use self::hardware::{probe, remember_bandwidth};
pub(crate) use self::record::{Observed, Window};
use self::record::{Record, Snapshot};
use crate::{
    process::Process,
    sync::{Shared, locked},
};

/// An engine can take a gigabyte or two between two samples. The reserve has room for that.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Monitor(Shared<State>);

#[derive(Clone, Copy)]
pub(crate) struct MemoryLimits {
    /// The RAM that must stay available on the machine.
    pub(crate) reserve_bytes: u64,
    /// The most RAM that the engine may use.
    pub(crate) engine_bytes: Option<u64>,
}

struct State {
    census: Census,
    sensors: Sensors,
    /// The root of each of the engine's process trees. Empty while they are unknown.
    engine: Vec<u32>,
    /// The roots of the process trees of all engines that run side by side.
    all_engines: Shared<Vec<u32>>,
    /// Absent unless the agent started the engine.
    process: Option<Arc<Process>>,
    limits: MemoryLimits,
    record: Record,
    stop_reason: Option<String>,
    is_measuring: bool,
}

/// A period that has begun, and whose conditions are wanted. The machine stays awake during it.
pub(crate) struct Period {
    snapshot: Snapshot,
    awake: Awake,
}

impl Monitor {
    /// `allowed_gpus` holds the ids of the GPUs that the attempt may use. `open_sensors` may block.
    pub(crate) async fn start(
        hardware: Hardware,
        allowed_gpus: Vec<String>,
        open_sensors: impl FnOnce() -> Sensors + Send + 'static,
        limits: MemoryLimits,
        all_engines: Shared<Vec<u32>>,
    ) -> std::io::Result<Self> {
        let state = blocking(move || {
            let mut state = State {
                census: Census::default(),
                sensors: open_sensors(),
                engine: Vec::new(),
                all_engines,
                process: None,
                limits,
                record: Record::new(hardware, allowed_gpus),
                stop_reason: None,
                is_measuring: false,
            };
            state.sample();
            Arc::new(Mutex::new(state))
        });
        let monitor = Self(state.await);
        let state = Arc::downgrade(&monitor.0);
        thread::Builder::new().name("monitor".into()).spawn(move || {
            while let Some(state) = state.upgrade() {
                locked(&state).sample();
                // The thread ends when the last `Monitor` is dropped, so it must not sleep on a handle.
                drop(state);
                thread::sleep(SAMPLE_INTERVAL);
            }
        })?;
        Ok(monitor)
    }

    /// Begins a new record for a program that has just been started.
    pub(crate) fn watch(&self, process: Arc<Process>) {
        let mut state = locked(&self.0);
        state.process = Some(process);
        state.engine.clear();
        state.record.restart();
    }

    /// Sets the roots of the engine's process trees, once they are known.
    pub(crate) fn follow(&self, engine: Vec<u32>) {
        let mut state = locked(&self.0);
        locked(&state.all_engines).extend(&engine);
        state.engine = engine;
        state.census.scan_next();
    }

    /// The processes of this engine, and of those that run side by side with it.
    pub(crate) fn engine_processes(&self) -> Vec<u32> {
        let state = locked(&self.0);
        state.census.processes_under(&locked(&state.all_engines))
    }

    /// Why the watchdog stopped the engine, if it did.
    pub(crate) fn stop_reason(&self) -> Option<String> {
        locked(&self.0).stop_reason.clone()
    }

    /// The memory that all processes now use on each GPU whose driver says so.
    pub(crate) async fn used_gpu_bytes(&self) -> BTreeMap<String, u64> {
        let state = self.0.clone();
        let gpus = blocking(move || locked(&state).sample().reading.gpus).await;
        gpus.into_iter().filter_map(|gpu| Some((gpu.id, gpu.used_bytes?))).collect()
    }

    pub(crate) async fn begin_period(&self) -> Period {
        let state = self.0.clone();
        blocking(move || {
            let awake = Awake::keep();
            let mut state = locked(&state);
            let snapshot = state.sample();
            state.is_measuring = true;
            state.census.take_largest_other();
            state.record.take_too_hot();
            state.record.gpu_loads.take();
            Period { snapshot, awake }
        })
        .await
    }

    /// Returns what else happened on the machine during the period.
    pub(crate) async fn end_period(&self, period: Period) -> Conditions {
        let state = self.0.clone();
        blocking(move || {
            let mut state = locked(&state);
            state.census.scan_next();
            let now = state.sample();
            state.is_measuring = false;
            let mut conditions = state.record.conditions(&period.snapshot, &now);
            conditions.largest_other = state.census.take_largest_other();
            conditions.too_hot.extend(Host::this().is_under_thermal_pressure().then_some("chip"));
            Conditions {
                power_saving: Host::this().power_saving(),
                slept_seconds: period.awake.slept().as_secs_f64(),
                ..conditions
            }
        })
        .await
    }

    /// Returns `None` if the engine's processes are unknown, as for a server on another machine.
    pub(crate) fn observed(
        &self,
        window: Window,
        is_on_gpu: Option<bool>,
        pinned: &Devices,
    ) -> Option<Observed> {
        let state = locked(&self.0);
        (!state.engine.is_empty()).then(|| state.record.observed(window, is_on_gpu, pinned))
    }
}

impl State {
    fn sample(&mut self) -> Snapshot {
        // An engine starts its workers while it loads. Before timing starts, a scan disturbs nothing.
        if !self.is_measuring {
            self.census.scan_next();
        }
        let count = self.census.count(&self.engine, &locked(&self.all_engines).clone());
        let reading = self.sensors.read(&self.census.engine());
        let snapshot = Snapshot { reading, count, at: Instant::now() };
        self.record.add(snapshot.clone());
        if let Some(excess) = self.exceeded_limit(&snapshot)
            && let Some(process) = self.process.take_if(|process| process.is_running())
        {
            let reason = format!("out of memory: the watchdog stopped the engine, as {excess}");
            self.stop_reason.get_or_insert(reason);
            process.kill();
        }
        snapshot
    }

    /// Describes the memory limit that the engine has passed, if it has passed one.
    fn exceeded_limit(&self, now: &Snapshot) -> Option<String> {
        let MemoryLimits { reserve_bytes, engine_bytes } = self.limits;
        if let Some(available) = now.reading.available_bytes
            && available < reserve_bytes
        {
            let pools = self.record.hardware.notes.get(MEMORY_POOLS_NOTE);
            return Some(format!(
                "the machine had only {} available and keeps {} in reserve; use a smaller \
                 model, `context` or `parallel`{}",
                bytes(available),
                bytes(reserve_bytes),
                pools.map(|note| format!(" ({note})")).unwrap_or_default(),
            ));
        }
        let limit = engine_bytes?;
        let used = self.record.engine_ram_bytes(now).filter(|used| *used > limit)?;
        Some(format!(
            "it had taken {} and the plan's `memory_limit_mib` is {}",
            bytes(used),
            bytes(limit)
        ))
    }
}
