//! Checks that cost grows with the work and no faster: ten times the rounds, the jobs or the
//! requests may take at most 15 times the CPU time, on SQLite and on PostgreSQL.
//!
//! The coordinator runs as a process of its own, with one simulated agent and one client that
//! watches the run. With PostgreSQL, the server's CPU time is measured and checked too.

#[expect(dead_code, reason = "only the scale benchmark times single rounds")]
#[path = "../scale/agent.rs"]
mod agent;
#[path = "../scale/cpu.rs"]
mod cpu;
#[expect(dead_code, reason = "only the scale benchmark times single rounds")]
#[path = "../scale/lab.rs"]
mod lab;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context as _, ensure};
use regatta_proto::v1::{self, run_service_client::RunServiceClient};
use regatta_shared::{
    queue::run_state::RunState,
    results::status::Status,
    spec::{model::Model, run::RunSpec},
    wire::Wire as _,
};
use regatta_testkit::Postgres;

use crate::{cpu::CpuClock, lab::Lab};

const MAX_RATIO: f64 = 15.0;
/// Ends a run that would take hours. The largest run takes about a minute on a release build.
const RUN_TIMEOUT: Duration = Duration::from_secs(1_800);

#[derive(Clone, Copy)]
struct Size {
    jobs: usize,
    rounds: u32,
    requests: u32,
}

/// What grows, a size, and that size with ten times as much. The larger sizes have the most rounds
/// and the most cases that a plan may have.
const CASES: [(&str, Size, Size); 3] = [
    (
        "10 to 100 rounds",
        Size { jobs: 1, rounds: 10, requests: 1_000 },
        Size { jobs: 1, rounds: 100, requests: 1_000 },
    ),
    (
        "200 to 2,000 jobs",
        Size { jobs: 200, rounds: 3, requests: 1 },
        Size { jobs: 2_000, rounds: 3, requests: 1 },
    ),
    (
        "5,000 to 50,000 requests",
        Size { jobs: 1, rounds: 2, requests: 5_000 },
        Size { jobs: 1, rounds: 2, requests: 50_000 },
    ),
];

/// Runs before each measurement, so that one-time costs do not inflate the smaller size's time.
const WARM_UP: Size = Size { jobs: 2, rounds: 2, requests: 100 };

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    println!("| Database | Growth | Process | CPU before (s) | CPU after (s) | Ratio | |");
    println!("|---|---|---|--:|--:|--:|---|");
    let mut exit_code = ExitCode::SUCCESS;
    for (database, uses_postgres) in [("SQLite", false), ("PostgreSQL", true)] {
        for (growth, small, large) in CASES {
            let before = measure(small, uses_postgres).await?;
            let after = measure(large, uses_postgres).await?;
            for ((process, before), (_, after)) in before.into_iter().zip(after) {
                let ratio = after / before;
                let is_met = ratio <= MAX_RATIO;
                let verdict = if is_met { "" } else { "missed" };
                println!(
                    "| {database} | {growth} | {process} | {before:.2} | {after:.2} | {ratio:.1} | \
                     {verdict} |"
                );
                if !is_met {
                    exit_code = ExitCode::FAILURE;
                }
            }
        }
    }
    Ok(exit_code)
}

/// Carries out one run on a new database. Returns each process's name and its CPU seconds.
async fn measure(size: Size, uses_postgres: bool) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let postgres = uses_postgres.then(Postgres::start);
    let lab = Lab::start(1, postgres.as_ref()).await?;
    run(&lab, WARM_UP).await?;

    let mut clocks = vec![("coordinator", CpuClock::start(lab.coordinator.id()))];
    clocks.extend(postgres.as_ref().map(|server| ("database", CpuClock::start(server.id()))));
    tokio::time::timeout(RUN_TIMEOUT, run(&lab, size)).await.context("the run did not end")??;
    Ok(clocks.into_iter().map(|(process, clock)| (process, clock.seconds())).collect())
}

/// Submits a run and watches it to its end, as `regatta run` does. Fails unless every job succeeds.
async fn run(lab: &Lab, Size { jobs, rounds, requests }: Size) -> anyhow::Result<()> {
    let spec = lab::spec(0..1, rounds, requests)?;
    let model = |number| Model { name: format!("m{number}"), ..spec.models[0].clone() };
    let models = (0..jobs).map(model).collect();
    let run = lab.submit(RunSpec { models, ..spec }).await?;

    let mut client = RunServiceClient::new(lab.admin.clone());
    let mut states = client.watch_run(v1::WatchRunRequest { run }).await?.into_inner();
    let mut succeeded = 0;
    while let Some(state) = states.message().await? {
        let counts = RunState::from_wire(state)?.summary.jobs;
        succeeded = counts.get(&Status::Succeeded).copied().unwrap_or_default() as usize;
    }
    ensure!(succeeded == jobs, "only {succeeded} of {jobs} jobs succeeded");
    Ok(())
}
