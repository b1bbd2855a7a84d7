//! The client side of the coordinator's API: dialling, retrying and uploading.

mod agent;
mod dial;
mod pinned_authority;
mod retry;
mod upload;

pub use self::{
    agent::{AgentClient, enrol},
    dial::{connect, connect_through},
    retry::{Backoff, describe, is_transient},
    upload::upload_artifact,
};
