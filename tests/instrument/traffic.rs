//! Checks that traces and long conversations are sent as exactly as short prompts are.

use std::{fs, path::Path};

use anyhow::{Context as _, ensure};
use regatta_shared::base::text::figure;
use serde_json::{Value, json};

use crate::{
    clients::{Server, TOKENS, cost, pinned, plan_for, start_server, truth},
    table::{Table, median},
};

/// Each figure is the median of this many runs.
const REPEATS: usize = 3;
const SESSIONS: usize = 256;
const TURNS: usize = 4;
const BLOCK_TOKENS: usize = 512;

/// What one run of Regatta showed.
struct Outcome {
    p99_late_ms: f64,
    p50_error_ms: f64,
    p99_error_ms: f64,
    peak_mb: f64,
}

pub(crate) fn run(table: &mut Table) -> anyhow::Result<()> {
    let fast = measure("kind = 'trace'\nrequests = 10000", &trace(10_000, 1, 256), 10_000)?;
    let large = measure("kind = 'trace'\nrequests = 300", &trace(300, 10, 14_336), 300)?;
    let keys = format!(
        "kind = 'conversation'\nsessions = {SESSIONS}\nconcurrency = {SESSIONS}\nmax_tokens = {TOKENS}"
    );
    let short = measure(&keys, &conversations(32), SESSIONS * TURNS)?;
    let long = measure(&keys, &conversations(32_000), SESSIONS * TURNS)?;

    let short_p99 = median_of(&short, |run| run.p99_error_ms);
    let mut check = |what: &str, value: f64, target: &str, limit: f64| {
        table.check(what, &[None, None, Some(value), None], target, value <= limit);
    };
    let what = "Trace of 1,000 requests a second: p99 lateness (ms)";
    check(what, median_of(&fast, |run| run.p99_late_ms), "under 2", 2.0);
    let what = "Trace of 4.3 million tokens: peak memory (MB)";
    check(what, median_of(&large, |run| run.peak_mb), "under 100", 100.0);
    let what = "256 sessions of 32,000 tokens: TTFT p50 error (ms)";
    check(what, median_of(&long, |run| run.p50_error_ms), "under 0.3", 0.3);
    let what = "256 sessions of 32,000 tokens: TTFT p99 error (ms)";
    let target = format!("within 1 of the {} with 32 tokens", figure(short_p99));
    check(what, median_of(&long, |run| run.p99_error_ms), &target, short_p99 + 1.0);
    Ok(())
}

fn median_of(runs: &[Outcome], of: fn(&Outcome) -> f64) -> f64 {
    median(runs.iter().map(|run| of(run).abs())).unwrap_or(f64::NAN)
}

/// A trace in Mooncake's format, whose rows share their first block.
fn trace(rows: usize, gap_ms: usize, prompt_tokens: usize) -> String {
    let blocks = prompt_tokens.div_ceil(BLOCK_TOKENS);
    let row = |row: usize| {
        let ids: Vec<_> =
            (0..blocks).map(|block| if block == 0 { 0 } else { row * blocks + block }).collect();
        let row = json!({
            "timestamp": row * gap_ms,
            "input_length": prompt_tokens,
            "output_length": 8,
            "hash_ids": ids,
        });
        format!("{row}\n")
    };
    (0..rows).map(row).collect()
}

/// Conversations that open with `tokens` words, and share none of them.
fn conversations(tokens: usize) -> String {
    let conversation = |session: usize| {
        let mut messages = Vec::new();
        for turn in 0..TURNS {
            let words = if turn == 0 { tokens } else { 8 };
            messages.push(
                json!({"role": "user", "content": format!("{session}{}", " word".repeat(words))}),
            );
            messages.push(json!({"role": "assistant", "content": "Yes."}));
        }
        format!("{}\n", json!({"messages": messages}))
    };
    (0..SESSIONS).map(conversation).collect()
}

fn measure(keys: &str, dataset: &str, requests: usize) -> anyhow::Result<Vec<Outcome>> {
    let run = |_| {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("data.jsonl"), dataset)?;
        run_once(folder.path(), &format!("{keys}\ndataset = 'data.jsonl'"), requests)
    };
    (0..REPEATS).map(run).collect()
}

fn run_once(folder: &Path, keys: &str, requests: usize) -> anyhow::Result<Outcome> {
    let (_server, port) = start_server(Server::USUAL)?;
    fs::write(folder.join("plan.toml"), plan_for(port, keys))?;
    let mut command = pinned(1, folder)?;
    let output =
        command.args([env!("CARGO_BIN_EXE_regatta"), "run", "plan.toml", "--json"]).output()?;
    ensure!(output.status.success(), "regatta failed: {}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let result = &report["results"][0];
    ensure!(
        result["requests"]["completed"] == requests,
        "not all completed: {}",
        result["requests"]
    );
    let truth = truth(port)?;
    let number = |value: &Value| value.as_f64().context("a figure is missing");
    let error = |percentile: &str| {
        anyhow::Ok(
            number(&result["metrics"]["ttft_ms"][percentile])?
                - number(&truth["ttft_ms"][percentile])?,
        )
    };
    let outcome = Outcome {
        p99_late_ms: number(&result["metrics"]["send_delay_ms"]["p99"])?,
        p50_error_ms: error("p50")?,
        p99_error_ms: error("p99")?,
        peak_mb: cost(folder)?.1,
    };
    let Outcome { p99_late_ms, p50_error_ms, p99_error_ms, peak_mb } = outcome;
    eprintln!(
        "{requests} requests: {p99_late_ms:.3} ms late at p99, TTFT off by {p50_error_ms:.3} ms at p50 \
         and {p99_error_ms:.3} ms at p99, {peak_mb:.0} MB"
    );
    Ok(outcome)
}
