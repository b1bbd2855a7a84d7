//! The machines of a lab: their hardware, their agents, the selectors that pick them, and tokens.

pub mod agent;
pub mod devices;
pub mod hardware;
pub mod hours;
pub mod peaks;
pub mod selector;
pub mod token;
