//! End-to-end tests. They drive the real binary, and link once.

mod fake;
mod harness;

mod bad_input;
mod builds;
mod checked;
mod datasets;
mod devices;
mod downloads;
mod engines;
mod fleet;
mod instrument;
mod machine;
mod probe;
mod python_engines;
mod servers;
mod shipped;
