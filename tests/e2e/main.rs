//! End-to-end tests. They drive the real binary, and link once.

mod fake;
mod harness;
mod lab;
mod proxy;

mod bad_input;
mod builds;
mod chaos;
mod checked;
mod datasets;
mod devices;
mod downloads;
mod engines;
mod faults;
mod fleet;
mod instrument;
mod machine;
mod probe;
mod python_engines;
mod security;
mod servers;
mod shipped;
