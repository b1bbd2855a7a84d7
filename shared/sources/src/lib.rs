//! Finds, downloads and caches models and data sets, and freezes plans.
//!
//! The sources are the Hugging Face Hub, Ollama's library, LocalMaxxing, URLs and local files. The
//! binary must install a TLS provider before it calls this crate.

pub mod cache;
pub mod catalog;
pub mod download;
pub mod freeze;
pub mod github;
pub mod hosts;
pub mod http;
pub mod hub;
mod library;
pub mod localmaxxing;
mod lookup;
mod parquet;
pub mod progress;
pub mod prune;
pub mod rate_limit;
#[cfg(test)]
mod testing;

pub use self::{cache::Cache, parquet::ParquetWriter};

/// Runs blocking work on tokio's blocking threads, so that heartbeats and calls keep flowing.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
