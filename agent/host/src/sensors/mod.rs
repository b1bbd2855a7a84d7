//! Reads a machine's current load, memory, temperature and energy. A figure that cannot be read is
//! `None`.

mod cpu_time;
mod drm;
mod linux;
mod mac;
mod meter;
mod nvidia;
mod nvidia_processes;

use regatta_shared::{fleet::hardware::Hardware, results::metrics::Source};

use crate::host::Host;

/// One reading of all sensors. The seconds, joules and swapped bytes are running totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub available_bytes: Option<u64>,
    /// The CPU time of all the cores that this process was given.
    pub busy_seconds: Option<f64>,
    pub stolen_seconds: Option<f64>,
    pub quota_throttled_seconds: Option<f64>,
    pub swapped_bytes: Option<u64>,
    pub cpu_mhz: Option<f64>,
    pub cpu_celsius: Option<f64>,
    pub cpu_too_hot: bool,
    pub cpu_joules: Option<f64>,
    pub gpus: Vec<GpuReading>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuReading {
    pub id: String,
    /// The GPU memory of the engine's processes.
    pub engine_bytes: Option<u64>,
    /// The GPU memory of all processes.
    pub used_bytes: Option<u64>,
    pub percent: Option<f64>,
    /// Absent if the driver cannot tell the engine's work from that of other processes.
    pub other_load: Option<OtherLoad>,
    pub mhz: Option<f64>,
    pub celsius: Option<f64>,
    pub too_hot: bool,
    /// The energy so far, and the part of the machine that it covers.
    pub joules: Option<(f64, Source)>,
}

/// The work of all processes on a GPU except the engine's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherLoad {
    /// The percentage of the time that they keep the GPU busy.
    pub percent: f64,
    /// The name of the busiest of them.
    pub largest: Option<String>,
}

pub struct Sensors {
    host: Host,
    system: System,
    nvidia: Option<nvidia::Gpus>,
    drm: drm::Gpus,
}

enum System {
    Linux(linux::System),
    Mac(Box<mac::System>),
}

impl Host {
    pub fn sensors(&self, hardware: &Hardware) -> Sensors {
        Sensors {
            host: self.clone(),
            system: if self.is_mac() {
                System::Mac(Box::new(mac::System::new()))
            } else {
                System::Linux(linux::System::new(self))
            },
            nvidia: nvidia::Gpus::new(self, hardware),
            drm: drm::Gpus::new(self, hardware),
        }
    }

    /// Describes how the machine is saving power, such as "on battery", if it is.
    pub fn power_saving(&self) -> Option<&'static str> {
        if self.is_mac() { mac::power_saving(self) } else { linux::power_saving(self) }
    }

    /// Always false on Linux. On a Mac this runs a program, so it is not part of each reading.
    pub fn is_under_thermal_pressure(&self) -> bool {
        self.is_mac() && mac::is_under_thermal_pressure(self)
    }
}

impl Sensors {
    /// `engine` holds the ids of the engine's processes.
    pub fn read(&mut self, engine: &[u32]) -> Reading {
        let mut reading = match &mut self.system {
            System::Linux(system) => system.read(&self.host),
            System::Mac(system) => system.read(),
        };
        reading.gpus.extend(self.nvidia.iter_mut().flat_map(|gpus| gpus.read(&self.host, engine)));
        reading.gpus.extend(self.drm.read(&self.host, engine));
        reading
    }
}
