//! Times the calls that read a long history, at 10,000 results and again at 100,000 or a million.

use std::time::Instant;

use anyhow::{Context as _, ensure};
use regatta_proto::v1::{
    self, alert_service_client::AlertServiceClient, overview_service_client::OverviewServiceClient,
    result_service_client::ResultServiceClient, run_service_client::RunServiceClient,
};
use regatta_shared::base::{stats::Distribution, text::figure};

use crate::{
    history::{FIRST_RUN_PERIOD, History, JOBS_A_RUN, MACHINES, MODELS, REQUESTS, id_of_copy},
    lab,
    table::Table,
};

const CALLS: usize = 200;
/// The calls that take the longest are sent less often.
const SLOW_CALLS: usize = 40;
/// As the dashboard's Runs page asks for.
const RUNS_A_PAGE: usize = 25;
/// A prime, so that its multiples visit the copies in a scattered order.
const STRIDE: usize = 7_919;

#[derive(Clone, Copy)]
pub(crate) struct Parts {
    pub(crate) runs: bool,
    pub(crate) ranking: bool,
}

pub(crate) async fn measure(table: &mut Table, parts: Parts) -> anyhow::Result<()> {
    let mut history = History::start().await?;
    history.grow_to(10_000).await?;
    let first_ranking = rank(&history, 1).await?;
    let short_ranking = rank(&history, CALLS).await?;
    if parts.runs {
        measure_runs(table, &mut history).await?;
    }
    if parts.ranking {
        history.grow_to(1_000_000).await?;
        let what = "A page of a ranking of 1,000 machines, with a million results, p95 (ms)";
        check_growth(table, what, short_ranking, rank(&history, CALLS).await?, 50);
        table.show("The first such ranking after a coordinator starts (ms)", first_ranking);
    }
    Ok(())
}

async fn measure_runs(table: &mut Table, history: &mut History) -> anyhow::Result<()> {
    let short_comparison = compare(history).await?;
    let short_page = page_through_runs(history).await?;
    history.grow_to(100_000).await?;
    let what = "A comparison of two runs, p95 (ms)";
    check_growth(table, what, short_comparison, compare(history).await?, 100);
    check_growth(
        table,
        "A page of runs, p95 (ms)",
        short_page,
        page_through_runs(history).await?,
        100,
    );
    let what = "The slowest search of the runs that finds none, p95 (ms)";
    table.check_under(what, search_in_vain(history).await?, 100);
    table.check_under("The overview's three calls, p95 (ms)", open_overview(history).await?, 1_000);
    table.show("A history of 200 results, p95 (ms)", read_history(history).await?);
    Ok(())
}

fn check_growth(table: &mut Table, what: &str, short_ms: f64, long_ms: f64, limit_ms: u32) {
    let target = format!("under {limit_ms}, and under twice the {} at 10,000", figure(short_ms));
    table.check(what, long_ms, &target, long_ms < f64::from(limit_ms).min(2.0 * short_ms));
}

/// Asks for the first four pages in turn, and every other time for the baseline that the dashboard
/// starts with.
async fn rank(history: &History, calls: usize) -> anyhow::Result<f64> {
    let mut client = ResultServiceClient::new(history.lab.admin.clone());
    let workload_digest = lab::spec(0..0, 1, REQUESTS)?.workloads[0].digest().to_string();
    p95_ms(calls, async |turn| {
        let request = v1::GetRankingRequest {
            workload_digest: workload_digest.clone(),
            model: Some(MODELS[0].0.into()),
            page_token: (turn / 2 % 4 * 25).to_string(),
            first_as_baseline: turn % 2 == 1,
            ..Default::default()
        };
        let ranking = client.get_ranking(request).await?.into_inner().ranking.unwrap_or_default();
        let ranked = ranking.places.iter().filter(|place| place.rank.is_some()).count();
        Ok(ranking.total as usize == MACHINES && ranked == 25)
    })
    .await
}

async fn compare(history: &History) -> anyhow::Result<f64> {
    let mut client = RunServiceClient::new(history.lab.admin.clone());
    let count = history.copies / FIRST_RUN_PERIOD;
    let copy_of_first = |turn: usize| id_of_copy(FIRST_RUN_PERIOD * (1 + turn * STRIDE % count));
    p95_ms(CALLS, async |turn| {
        let runs = vec![copy_of_first(turn), copy_of_first(turn + 1)];
        let request = v1::CompareRunsRequest { runs, ..Default::default() };
        Ok(client.compare_runs(request).await?.into_inner().comparisons.len() == JOBS_A_RUN)
    })
    .await
}

async fn page_through_runs(history: &History) -> anyhow::Result<f64> {
    let mut client = RunServiceClient::new(history.lab.admin.clone());
    p95_ms(CALLS, async |turn| {
        let request = v1::ListRunsRequest {
            page_token: id_of_copy(1 + turn * STRIDE % (history.copies - 2 * RUNS_A_PAGE)),
            page_size: RUNS_A_PAGE as u32,
            ..Default::default()
        };
        Ok(client.list_runs(request).await?.into_inner().runs.len() == RUNS_A_PAGE)
    })
    .await
}

/// A filter that no run passes is the slowest, because the page never fills.
async fn search_in_vain(history: &History) -> anyhow::Result<f64> {
    let mut client = RunServiceClient::new(history.lab.admin.clone());
    let absent = || Some("absent".to_owned());
    let mut slowest: f64 = 0.0;
    for filter in [
        v1::RunFilter { tags: Vec::from_iter(absent()), ..Default::default() },
        v1::RunFilter { search: absent(), ..Default::default() },
        v1::RunFilter { status: Some("failed".into()), ..Default::default() },
        v1::RunFilter { agent: Some("a0".into()), model: absent(), ..Default::default() },
    ] {
        let time = p95_ms(SLOW_CALLS, async |_| {
            let request =
                v1::ListRunsRequest { filter: Some(filter.clone()), ..Default::default() };
            Ok(client.list_runs(request).await?.into_inner().runs.is_empty())
        });
        slowest = slowest.max(time.await?);
    }
    Ok(slowest)
}

/// Makes the calls of the dashboard's first page, one after another.
async fn open_overview(history: &History) -> anyhow::Result<f64> {
    let mut overviews = OverviewServiceClient::new(history.lab.admin.clone());
    let mut runs = RunServiceClient::new(history.lab.admin.clone());
    let mut alerts = AlertServiceClient::new(history.lab.admin.clone());
    p95_ms(SLOW_CALLS, async |_| {
        let overview = overviews.get_overview(v1::GetOverviewRequest::default()).await?;
        let filter = Some(v1::RunFilter { status: Some("running".into()), ..Default::default() });
        runs.list_runs(v1::ListRunsRequest { filter, ..Default::default() }).await?;
        alerts.list_alerts(v1::ListAlertsRequest::default()).await?;
        let grid = overview.into_inner().grid.unwrap_or_default();
        Ok(grid.total_machines as usize == MACHINES && grid.models.len() == MODELS.len())
    })
    .await
}

async fn read_history(history: &History) -> anyhow::Result<f64> {
    let mut client = ResultServiceClient::new(history.lab.admin.clone());
    p95_ms(SLOW_CALLS, async |_| {
        let request = v1::GetHistoryRequest {
            run: history.originals[0].clone(),
            filters: vec!["agent=a0".into()],
            metric: None,
        };
        let histories = client.get_history(request).await?.into_inner().histories;
        Ok(histories.first().is_some_and(|history| history.entries.len() == 200))
    })
    .await
}

/// Returns the 95th percentile of a call's time. `ask` makes the call, and returns whether the
/// answer was right.
async fn p95_ms(
    calls: usize,
    mut ask: impl AsyncFnMut(usize) -> anyhow::Result<bool>,
) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for turn in 0..calls {
        let began = Instant::now();
        ensure!(ask(turn).await?, "an answer was wrong");
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Distribution::of(times).p95.context("nothing was asked")
}
