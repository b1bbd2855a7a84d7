//! The load generator: sends requests on a schedule and times their streams.
//!
//! Any delay on its threads is an error in every latency, so they do as little as possible. Request
//! bodies wait in a script, the clock is read before any byte is parsed, and another thread stores
//! the samples.

mod agenda;
mod api_key;
mod connection;
pub mod decode;
mod ended;
mod endpoint;
mod event_loop;
mod mailbox;
mod pace;
mod read;
mod request;
mod script;
mod stream;
mod tls;

pub use api_key::ApiKey;
pub use endpoint::Endpoint;
pub use event_loop::{Summary, run};
pub use mailbox::Mailbox;
pub use pace::Pace;
pub use read::threads_for;
pub use request::{Exchange, Request, Unmasked};
pub use script::{Body, Script, ScriptWriter, Timing, reply_placeholder};
pub use tls::install_tls_provider;
