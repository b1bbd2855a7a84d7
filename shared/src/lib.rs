//! Regatta's domain: plans, workloads, metrics, statistics and comparisons.
//!
//! Nothing here opens a socket, a database or a process. Only [`wire`] knows the protocol.

#[macro_use]
pub mod base;

pub mod compare;
pub mod doctor;
pub mod exchange;
pub mod fleet;
pub mod plan;
pub mod queue;
pub mod results;
pub mod schedule;
pub mod spec;
pub mod study;
pub mod wire;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
