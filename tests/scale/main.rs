//! Measures a coordinator's memory and response times with a large fleet and a long history.
//! `docs/performance.md` has the method and the figures.

mod agent;
mod lab;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use regatta_proto::v1::{
    self, fleet_service_client::FleetServiceClient, result_service_client::ResultServiceClient,
    run_service_client::RunServiceClient,
};
use regatta_shared::{
    base::{stats::Distribution, text::figure},
    fixtures,
    spec::workload::Workload,
};
use regatta_testkit::Postgres;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection};
use tokio_stream::StreamExt as _;

use crate::lab::Lab;

const AGENTS: usize = 1_000;
const DISPATCHES: usize = 500;
const SAMPLES: u32 = 50_000;
const JOBS_A_RUN: usize = 10;
const QUERIES: usize = 300;

/// What was measured, its figure, its target, and whether that is met.
type Row = (String, f64, String, bool);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let postgres = Postgres::with_settings("");
    let mut lab = Lab::start(AGENTS, Some(&postgres)).await?;
    let mut db = PgConnection::connect(&postgres.url).await?;
    let mut fleet = FleetServiceClient::new(lab.admin.clone());
    tokio::time::sleep(Duration::from_secs(10)).await;
    let mut waits = Vec::new();
    for number in (0..DISPATCHES).map(|turn| turn * 37 % AGENTS) {
        let began = Instant::now();
        waits.push(ms(lab.run(number..number + 1, 1, 2).await?.1[0].assigned - began));
    }
    let p99 = Distribution::of(waits).p99.context("nothing was dispatched")?;
    let began = Instant::now();
    lab.run(0..AGENTS, 1, 8).await?;
    let everywhere = began.elapsed().as_secs_f64();
    let megabytes = lab.megabytes()?;
    let mut rows: Vec<Row> = vec![
        ("Memory with 1,000 agents (MB)".into(), megabytes, "under 300".into(), megabytes < 300.0),
        ("From submitting to the agent, p99 (ms)".into(), p99, "under 100".into(), p99 < 100.0),
        ("One short round on all 1,000 (s)".into(), everywhere, String::new(), true),
    ];
    let (ours, copy) = ingest(&mut lab, &mut db).await?;
    rows.push((
        "Samples stored a second".into(),
        ours,
        format!("a third of `COPY`'s {}", figure(copy)),
        ours >= copy / 3.0,
    ));
    rows.extend(queries(&mut lab, &mut db).await?);
    ensure!(
        fleet.list_agents(v1::ListAgentsRequest::default()).await?.into_inner().online as usize
            == AGENTS,
        "agents dropped out"
    );

    println!("| | Regatta | Target | |\n|---|--:|---|---|");
    for (what, value, target, met) in &rows {
        println!(
            "| {what} | {} | {target} | {} |",
            figure(*value),
            if *met { "" } else { "missed" }
        );
    }
    Ok(if rows.iter().all(|row| row.3) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the samples stored per second through one agent's uploads, and through PostgreSQL's
/// `COPY` of the same rows. Each is the median of five runs, taken in turns.
async fn ingest(lab: &mut Lab, db: &mut PgConnection) -> anyhow::Result<(f64, f64)> {
    let mut ours = Vec::new();
    let mut copies = Vec::new();
    for _ in 0..5 {
        sqlx::raw_sql("TRUNCATE samples; CHECKPOINT").execute(&mut *db).await?;
        ours.push(
            f64::from(SAMPLES) / lab.run(0..1, 1, SAMPLES).await?.1[0].uploading.as_secs_f64(),
        );
        let rows: Vec<_> =
            db.copy_out_raw("COPY samples TO STDOUT").await?.collect::<Result<_, _>>().await?;
        let text = rows.concat();
        sqlx::raw_sql("TRUNCATE samples; CHECKPOINT").execute(&mut *db).await?;
        let began = Instant::now();
        let mut copy = db.copy_in_raw("COPY samples FROM STDIN").await?;
        for piece in text.chunks(1 << 20) {
            copy.send(piece).await?;
        }
        ensure!(copy.finish().await? == u64::from(SAMPLES), "samples are missing");
        copies.push(f64::from(SAMPLES) / began.elapsed().as_secs_f64());
    }
    Distribution::of(ours).p50.zip(Distribution::of(copies).p50).context("nothing was stored")
}

async fn queries(lab: &mut Lab, db: &mut PgConnection) -> anyhow::Result<Vec<Row>> {
    let (model, _) = lab.run(0..JOBS_A_RUN, 3, 8).await?;
    let mut runs = RunServiceClient::new(lab.admin.clone());
    let mut results = ResultServiceClient::new(lab.admin.clone());
    let mut figures = Vec::new();
    for stored in [10_000, 100_000] {
        let count = stored / JOBS_A_RUN;
        copy_run(db, &model, count).await?;
        let id = |turn: usize| format!("{:08x}", 1 + turn * 7_919 % count);
        let comparing = p95(async |turn| {
            let request =
                v1::CompareRunsRequest { runs: vec![id(turn), id(turn + 1)], ..Default::default() };
            Ok(runs.compare_runs(request).await?.into_inner().comparisons.len() == JOBS_A_RUN)
        });
        let comparing = comparing.await?;
        let paging = p95(async |turn| {
            let request = v1::ListRunsRequest {
                page_token: format!("{:08x}", 1 + turn * 7_919 % (count - 20)),
                ..Default::default()
            };
            Ok(runs.list_runs(request).await?.into_inner().runs.len() == 20)
        });
        figures.push([comparing, paging.await?]);
    }
    let mut rows = Vec::new();
    for (at, what) in ["A comparison of two runs", "A page of runs"].iter().enumerate() {
        let few = figures[0][at];
        let many = figures[1][at];
        let target = format!("under 100, and twice the {} at 10,000", figure(few));
        rows.push((
            format!("{what}, 100,000 results, p95 (ms)"),
            many,
            target,
            many < 100.0 && many < 2.0 * few,
        ));
    }
    // A filter that no run passes is the slowest, because the page never fills.
    let absent = || Some("absent".to_owned());
    let filters = [
        v1::RunFilter { tags: Vec::from_iter(absent()), ..Default::default() },
        v1::RunFilter { search: absent(), ..Default::default() },
        v1::RunFilter { status: Some("failed".into()), ..Default::default() },
        v1::RunFilter { agent: Some("a0".into()), model: absent(), ..Default::default() },
    ];
    let filtering = p95(async |turn| {
        let filter = Some(filters[turn % filters.len()].clone());
        let request = v1::ListRunsRequest { filter, ..Default::default() };
        Ok(runs.list_runs(request).await?.into_inner().runs.is_empty())
    });
    let filtering = filtering.await?;
    let what = "A search of the runs that finds none, p95 (ms)";
    rows.push((what.into(), filtering, "under 100".into(), filtering < 100.0));
    let workload_digest = Workload { requests: 8, ..fixtures::workload() }.digest().to_string();
    let ranking = p95(async |_| {
        let request = v1::GetRankingRequest {
            workload_digest: workload_digest.clone(),
            ..Default::default()
        };
        Ok(results
            .get_ranking(request)
            .await?
            .into_inner()
            .ranking
            .is_some_and(|ranking| ranking.total as usize == AGENTS))
    });
    rows.push((
        "A page of a ranking of 1,000, p95 (ms)".into(),
        ranking.await?,
        String::new(),
        true,
    ));
    let history = p95(async |_| {
        let request = v1::GetHistoryRequest {
            run: model.clone(),
            filters: vec!["agent=a0".into()],
            metric: None,
        };
        Ok(results.get_history(request).await?.into_inner().histories[0].entries.len() == 200)
    });
    rows.push(("A history of 200, p95 (ms)".into(), history.await?, String::new(), true));
    Ok(rows)
}

/// Copies a run's results until there are `count` copies, with the ids 1 to `count` in hex.
async fn copy_run(db: &mut PgConnection, run: &str, count: usize) -> anyhow::Result<()> {
    let statements = format!(
        "CREATE TEMPORARY TABLE ids AS SELECT n, lpad(to_hex(n), 8, '0') AS new
            FROM generate_series(1, {count}) n;
         DELETE FROM ids WHERE new IN (SELECT id FROM runs);
         INSERT INTO runs SELECT new, name, created_ms - n, opened_ms, wait_ms, spec
            FROM runs, ids WHERE id = '{run}';
         INSERT INTO jobs (run, number, agent, status, job, result, series, contender, measured_ms,
                model, engine, workload)
            SELECT new, number, agent, status, job, replace(result, '{run}', new), series,
                contender, measured_ms - n, model, engine, workload
            FROM jobs, ids WHERE run = '{run}';
         DROP TABLE ids; ANALYZE; CHECKPOINT"
    );
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(db).await?;
    Ok(())
}

/// Returns the 95th percentile of a query's time in milliseconds. `ask` runs the query, and returns
/// whether the answer was right.
async fn p95(mut ask: impl AsyncFnMut(usize) -> anyhow::Result<bool>) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for turn in 0..QUERIES {
        let began = Instant::now();
        ensure!(ask(turn).await?, "an answer was wrong");
        times.push(ms(began.elapsed()));
    }
    Distribution::of(times).p95.context("nothing was asked")
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
