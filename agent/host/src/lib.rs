//! All platform code: the hardware probe, process trees and socket timestamps.
//!
//! It is pure Rust, so it can be type-checked for a platform that is not at hand.

mod memory;
mod probe;
mod process;
pub mod socket;

pub use memory::TreeMemory;
pub use probe::{probe, usable_cores};
pub use process::ProcessGroup;
