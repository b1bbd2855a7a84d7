//! The coordinator: gRPC services over a store that holds all shared state.
//!
//! It keeps nothing in memory that a restart would lose, and it never starts an engine.

mod api;
mod background;
mod error;
mod ops;
mod random;
mod store;

pub use self::{
    api::{server::Certificate, web},
    error::next_disk_failure,
    ops::{
        Config, Coordinator, DEFAULT_QUOTA_BYTES, FleetSettings, Webhook, authority::ServerIdentity,
    },
};
