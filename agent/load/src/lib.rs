//! The load generator: one thread that sends requests on a schedule and times their streams.
//!
//! Any delay on this thread is an error in every latency, so the thread does as little as possible.
//! Request bodies wait in a script, the clock is read before any byte is parsed, and another
//! thread stores the samples.

mod agenda;
mod api_key;
mod connection;
pub mod decode;
mod ended;
mod endpoint;
mod event_loop;
mod mailbox;
mod nap;
mod pace;
mod request;
mod script;
mod stream;
mod tls;

pub use api_key::ApiKey;
pub use endpoint::Endpoint;
pub use event_loop::{Summary, run};
pub use mailbox::Mailbox;
pub use pace::Pace;
pub use request::{Exchange, Request, Unmasked};
pub use script::{Body, Script, ScriptWriter, Timing, reply_placeholder};
pub use tls::install_tls_provider;
