//! Measures every client at one number of streams, and checks Regatta against its targets. Most
//! targets are relative to the other clients in the same run, so they hold on any machine.

use crate::{
    clients::{Client, Load, Outcome, Server, TOKENS},
    table::{Table, median},
};

const RUNS: usize = 5;
const REQUESTS_PER_STREAM: usize = 5;
/// The CPU per token is the difference between a full run and a run with this many requests per
/// stream, so the cost of starting up cancels out.
const FEW_REQUESTS: usize = 1;
/// In the order of the table's columns.
const CLIENTS: [Client; 4] =
    [Client::Floor, Client::VllmBench, Client::Regatta, Client::OldRegatta];

/// Each client's runs. A client that did not take part has none.
type Runs = [Vec<Outcome>; CLIENTS.len()];
/// One figure for each client.
type Row = [Option<f64>; CLIENTS.len()];

/// `cpu_factor` is the most CPU that Regatta may use for a token, as a multiple of the floor's.
pub(crate) fn against_peers(
    table: &mut Table,
    streams: usize,
    cpu_factor: f64,
) -> anyhow::Result<()> {
    let load = Load { streams, requests_per_stream: REQUESTS_PER_STREAM, server: Server::USUAL };
    let [full, short] =
        measure([load, Load { requests_per_stream: FEW_REQUESTS, ..load }], &CLIENTS, RUNS)?;

    let row @ [_, peer, ours, _] = worst_p99_errors(&full);
    let (target, limit) = match peer {
        Some(peer) => ("under 1, and a tenth of vllm-bench's", (peer / 10.0).min(1.0)),
        None => ("under 1", 1.0),
    };
    let what = format!("{streams} streams: TTFT p99 error, worst run (ms)");
    table.check(&what, &row, target, is_within(ours, Some(limit)));
    show_usual_errors(table, streams, &full);

    let [_, _, ours, _] = &full;
    let limited = ours.iter().filter(|outcome| outcome.is_client_limited).count();
    let what = format!("{streams} streams: runs with `client_limited`");
    table.check(&what, &[None, None, Some(limited as f64), None], "none", limited == 0);

    let tokens = (streams * (REQUESTS_PER_STREAM - FEW_REQUESTS) * TOKENS) as f64;
    let full_us = medians(&full, |outcome| outcome.cpu_us);
    let short_us = medians(&short, |outcome| outcome.cpu_us);
    let row @ [floor, _, ours, _]: Row =
        std::array::from_fn(|client| Some((full_us[client]? - short_us[client]?) / tokens));
    table.check(
        &format!("{streams} streams: CPU a token (µs)"),
        &row,
        &format!("within {cpu_factor} times the floor's"),
        is_within(ours, floor.map(|floor| cpu_factor * floor)),
    );

    let row @ [_, peer, ours, _] = medians(&full, |outcome| outcome.peak_mb);
    let what = format!("{streams} streams: peak memory (MB)");
    match peer {
        Some(_) => table.check(&what, &row, "below vllm-bench's", is_within(ours, peer)),
        None => table.show(&what, &row),
    }
    Ok(())
}

/// With thousands of streams a server is slower, and sends a token every 40 ms.
pub(crate) fn against_floor(table: &mut Table, streams: usize) -> anyhow::Result<()> {
    let server = Server { gap_ms: 40, ..Server::USUAL };
    let load = Load { streams, requests_per_stream: 2, server };
    let [runs] = measure([load], &[Client::Floor, Client::Regatta, Client::OldRegatta], RUNS)?;
    let row @ [floor, _, ours, _] = worst_p99_errors(&runs);
    let what = format!("{streams} streams: TTFT p99 error, worst run (ms)");
    table.check(&what, &row, "no worse than the floor's", is_within(ours, floor));
    show_usual_errors(table, streams, &runs);
    Ok(())
}

/// A client that takes the role for a token is wrong by the whole TTFT, so one short run shows it.
/// The floor parses nothing, and cannot take part.
pub(crate) fn with_early_role(table: &mut Table) -> anyhow::Result<()> {
    let server = Server { early_role: true, ..Server::USUAL };
    let load = Load { streams: 256, requests_per_stream: 2, server };
    let [runs] = measure([load], &CLIENTS[1..], 1)?;
    let row @ [_, _, ours, _] = medians(&runs, |outcome| outcome.p50_error_ms.abs());
    let what = "256 streams, early role: TTFT p50 error (ms)";
    table.check(what, &row, "under 0.3", is_within(ours, Some(0.3)));
    Ok(())
}

fn show_usual_errors(table: &mut Table, streams: usize, runs: &Runs) {
    let what = format!("{streams} streams: TTFT p99 error, median run (ms)");
    table.show(&what, &medians(runs, |outcome| outcome.p99_error_ms.abs()));
    let row @ [_, _, ours, _] = medians(runs, |outcome| outcome.p50_error_ms.abs());
    let what = format!("{streams} streams: TTFT p50 error, median run (ms)");
    table.check(&what, &row, "under 0.3", is_within(ours, Some(0.3)));
}

/// Returns the runs of each load. The clients and the loads take turns.
fn measure<const N: usize>(
    loads: [Load; N],
    clients: &[Client],
    repeats: usize,
) -> anyhow::Result<[Runs; N]> {
    let takes_part = CLIENTS.map(|client| clients.contains(&client) && client.is_installed());
    let mut runs = loads.map(|_| Runs::default());
    for _ in 0..repeats {
        for column in (0..CLIENTS.len()).filter(|column| takes_part[*column]) {
            for (load, runs) in loads.into_iter().zip(&mut runs) {
                runs[column].push(CLIENTS[column].measure(load)?);
            }
        }
    }
    Ok(runs)
}

fn is_within(value: Option<f64>, limit: Option<f64>) -> bool {
    value.zip(limit).is_some_and(|(value, limit)| value <= limit)
}

fn worst_p99_errors(runs: &Runs) -> Row {
    runs.each_ref().map(|runs| runs.iter().map(|run| run.p99_error_ms.abs()).reduce(f64::max))
}

fn medians(runs: &Runs, of: fn(&Outcome) -> f64) -> Row {
    runs.each_ref().map(|runs| median(runs.iter().map(of)))
}
