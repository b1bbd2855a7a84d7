//! Measures a coordinator's memory and response times with a large fleet and a long history.
//! `docs/performance.md` has the method and the figures.
//!
//! The arguments name the parts to measure. With none, all of [`PARTS`] are measured.

mod agent;
mod cpu;
mod fleet;
mod history;
mod lab;
mod queries;
mod samples;
mod table;

use std::process::ExitCode;

use anyhow::ensure;

use crate::table::Table;

const PARTS: [&str; 4] = ["fleet", "samples", "queries", "ranking"];
/// Measures nothing, and keeps the lab of `queries` running for a browser.
const SERVE: &str = "serve";

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    // Cargo adds the flag `--bench`.
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with("--")));
    if named == [SERVE] {
        return history::serve().await.map(|()| ExitCode::SUCCESS);
    }
    for name in &named {
        ensure!(PARTS.contains(&name.as_str()), "name some of {PARTS:?}, or only {SERVE:?}");
    }
    let is_wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);

    let mut table = Table::start();
    if is_wanted("fleet") {
        fleet::measure(&mut table).await?;
    }
    if is_wanted("samples") {
        samples::measure(&mut table).await?;
    }
    let parts = queries::Parts { runs: is_wanted("queries"), ranking: is_wanted("ranking") };
    if parts.runs || parts.ranking {
        queries::measure(&mut table, parts).await?;
    }
    Ok(if table.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
