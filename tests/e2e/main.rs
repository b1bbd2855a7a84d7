//! End-to-end tests. They drive the real binary, and link once.

mod fake;
mod harness;

mod bad_input;
mod downloads;
mod engines;
mod fleet;
mod instrument;
mod servers;
