//! The shell scripts that describe an Android phone, and the parsers of what they and `adb` print.
//! Nothing here reads the machine that the agent runs on.

mod hardware;
mod listing;
mod reading;
mod sections;
#[cfg(test)]
mod tests;
mod thermal;

pub use self::{
    hardware::{Description, PROBE_SCRIPT},
    listing::{Listed, State, parse_listing},
    reading::{EngineReading, READING_SCRIPT, Reading},
    thermal::Heat,
};
