//! Watches the machine on which an attempt's programs run. For a phone, no sensor of this machine is
//! opened, so none of its figures can reach the phone's result.

use std::{collections::BTreeMap, sync::Arc};

use regatta_host::Awake;
use regatta_shared::{fleet::devices::Devices, results::conditions::Conditions};
use regatta_sources::blocking;

use super::phone::PhoneMonitor;
use crate::{
    monitor::{self, Monitor, Observed, Window},
    process::Process,
};

/// [`Monitor`] documents each method.
#[derive(Clone)]
pub(crate) enum MachineMonitor {
    Host(Monitor),
    Phone(PhoneMonitor),
}

pub(crate) enum Period {
    Host(Monitor, Box<monitor::Period>),
    /// This machine stays awake too, because it holds the link and may time the requests.
    Phone(PhoneMonitor, Awake),
}

impl MachineMonitor {
    pub(crate) fn of_phone(&self) -> Option<&PhoneMonitor> {
        match self {
            Self::Host(_) => None,
            Self::Phone(monitor) => Some(monitor),
        }
    }

    pub(super) fn watch(&self, process: Arc<Process>) {
        match self {
            Self::Host(monitor) => monitor.watch(process),
            Self::Phone(monitor) => monitor.watch(process),
        }
    }

    pub(crate) fn follow(&self, engine: Vec<u32>) {
        if let Self::Host(monitor) = self {
            monitor.follow(engine);
        }
    }

    /// The engine's processes on this machine.
    pub(crate) fn engine_processes(&self) -> Vec<u32> {
        match self {
            Self::Host(monitor) => monitor.engine_processes(),
            Self::Phone(_) => Vec::new(),
        }
    }

    pub(crate) fn stop_reason(&self) -> Option<String> {
        match self {
            Self::Host(monitor) => monitor.stop_reason(),
            Self::Phone(monitor) => monitor.stop_reason(),
        }
    }

    pub(crate) async fn used_gpu_bytes(&self) -> BTreeMap<String, u64> {
        match self {
            Self::Host(monitor) => monitor.used_gpu_bytes().await,
            Self::Phone(_) => BTreeMap::new(),
        }
    }

    pub(crate) async fn begin_period(&self) -> Period {
        match self {
            Self::Host(monitor) => {
                Period::Host(monitor.clone(), Box::new(monitor.begin_period().await))
            }
            Self::Phone(monitor) => {
                monitor.begin_period().await;
                Period::Phone(monitor.clone(), blocking(Awake::keep).await)
            }
        }
    }

    /// A phone's own conditions are in [`PhoneMonitor::warnings`].
    pub(crate) async fn end_period(&self, period: Period) -> Conditions {
        match period {
            Period::Host(monitor, period) => monitor.end_period(*period).await,
            Period::Phone(monitor, awake) => {
                monitor.end_period().await;
                Conditions { slept_seconds: awake.slept().as_secs_f64(), ..Conditions::default() }
            }
        }
    }

    pub(crate) fn observed(
        &self,
        window: Window,
        is_on_gpu: Option<bool>,
        pinned: &Devices,
    ) -> Option<Observed> {
        match self {
            Self::Host(monitor) => monitor.observed(window, is_on_gpu, pinned),
            Self::Phone(monitor) => Some(monitor.observed(window.origin, is_on_gpu == Some(true))),
        }
    }
}
