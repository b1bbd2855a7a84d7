//! All platform code: the hardware probe, sensors, process trees and socket timestamps.
//!
//! The crate is pure Rust, so it can be type-checked for other platforms. It reads everything
//! through a [`Host`], so a test can replace the machine with a folder of files.

mod awake;
mod bandwidth;
mod census;
mod cgroup;
mod cpu_set;
mod fields;
mod free_cores;
mod given_cpus;
mod host;
mod listener;
mod mac_memory;
mod pin;
mod probe;
mod process;
mod sensors;
pub mod socket;
mod system;

pub use awake::Awake;
pub use bandwidth::measure_bandwidth;
pub use census::{Census, Count};
pub use cpu_set::CpuSet;
pub use free_cores::FreeCores;
pub use host::Host;
pub use probe::{android, has_withheld_gpus};
pub use process::ProcessGroup;
pub use sensors::{GpuReading, OtherLoad, Reading, Sensors};
pub use system::{hostname, usable_cores};
