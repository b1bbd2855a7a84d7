//! The agent's connection to its coordinator, and what the agent tells it about this machine.

mod agent;
mod config;
mod detect;
mod idle;
mod inventory;
mod phones;
#[cfg(test)]
mod tests;

pub use self::{agent::Agent, config::Config, phones::serve_phones};
