//! What was measured: samples, round reports, metrics and a job's result.

mod ceiling;
pub mod conditions;
pub mod filter;
pub mod imported;
pub mod keys;
pub mod merge;
pub mod metrics;
pub mod prometheus;
pub mod report;
pub mod result;
pub mod round;
pub mod sample;
pub mod share;
pub mod status;
pub mod stopping;
pub mod tally;
pub mod telemetry;
pub mod turn;
