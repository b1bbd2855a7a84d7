//! Regatta's domain: plans, workloads, metrics, statistics and comparisons.
//!
//! Nothing here opens a socket, a database or a process. Only [`wire`] knows the protocol.

#[macro_use]
mod keyword;

pub mod canary;
pub mod capacity;
pub mod compare;
pub mod digest;
pub mod engine;
pub mod estimate;
pub mod export;
pub mod filter;
pub mod gguf;
pub mod hardware;
pub mod history;
pub mod import;
pub mod jobs;
pub mod limits;
pub mod localmaxxing;
pub mod machine;
pub mod metrics;
pub mod model;
pub mod peaks;
pub mod plan;
pub mod preview;
pub mod ranking;
pub mod result;
pub mod round;
pub mod run;
pub mod sample;
pub mod selector;
pub mod settings;
pub mod slots;
pub mod stats;
pub mod task;
pub mod telemetry;
pub mod text;
pub mod token;
pub mod trust;
pub mod tuning;
pub mod version;
pub mod warning;
pub mod wire;
pub mod workload;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
