//! The `regatta` binary. It parses flags, calls a library or the coordinator, and prints the answer.

mod commands;
mod dashboard;
mod failure;
mod follow;
mod freeze;
mod help;
mod phones;
mod places;
mod plan_text;
mod render;
mod report;
mod run_results;
mod session;
mod signals;
mod study;
mod submit;
mod usage;

use std::{process::ExitCode, time::Duration};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::commands::Cli;

/// Room for the 10,000 streams that a plan may ask for. Older versions of macOS allow no more.
const OPEN_FILES: u64 = 10_240;

fn main() -> ExitCode {
    let cli = match usage::parse() {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    // Engines inherit this limit, which starts at 256 on macOS. A load that needs more says so.
    let _ = regatta_host::socket::allow_open_files(OPEN_FILES);
    // This comes before the runtime starts, so that every thread and engine inherits the affinity.
    regatta_host::Host::this().keep_to_slurm_allocation();
    regatta_load::install_tls_provider();
    start_logging(&cli);
    run(cli).unwrap_or_else(failure::report)
}

fn start_logging(cli: &Cli) {
    let level = if cli.is_service() { Level::INFO } else { Level::WARN };
    let log = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = if cli.log_json { log.json().flatten_event(true).boxed() } else { log.boxed() };
    tracing_subscriber::registry()
        .with(log)
        .with(Targets::new().with_target("regatta", level))
        .init();
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // An agent shares its machine with the engine that it measures, so one worker has to do.
    if !cli.is_coordinator() {
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(cli.run());
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}
