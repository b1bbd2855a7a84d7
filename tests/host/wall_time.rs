//! Divides the wall time of a command, with everything in the cache, between the engine and Regatta.

use std::{fs, path::Path, time::Instant};

use anyhow::{Context as _, ensure};
use serde_json::Value;

use crate::{
    fleet::{regatta, stdout_of},
    model,
    table::Table,
};

const MAX_OWN_PERCENT: f64 = 5.0;

pub(crate) fn of_bench(table: &mut Table) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    measure(table, "`regatta bench`", &format!("bench {}", model::SOURCE), home.path())
}

/// The rounds are short, so that what each costs shows more.
pub(crate) fn of_sweep(table: &mut Table) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let plan = format!(
        "rounds = 2\n[[model]]\nsource = '{}'\nquantize = 'Q8_0'\n[[engine]]\nkind = 'llama-cpp'\n\
         settings = {{ micro_batch = [32, 64, 128] }}\n[[workload]]\nkind = 'fixed'\n\
         prompt_tokens = 128\noutput_tokens = 48\nrequests = 3\n",
        model::SOURCE
    );
    fs::write(home.path().join("plan.toml"), plan)?;
    measure(table, "A sweep", "run plan.toml", home.path())
}

fn measure(table: &mut Table, name: &str, line: &str, home: &Path) -> anyhow::Result<()> {
    model::fetch(home)?;
    let began = Instant::now();
    let results = model::results_of(line, home)?;
    let wall = began.elapsed().as_secs_f64();
    let loading = total(&results, "load_ms")? / 1e3;
    let measured = total(&results, "duration_s")?;
    let logs = stdout_of(regatta("logs", home, &regatta_testkit::cache()))?;
    let answering = answering_seconds(&logs);
    ensure!(answering > measured, "llama-server's log lacks the times of its requests");
    let warming_up = answering - measured;

    table.show(&format!("{name}: wall time (s)"), &[None, Some(wall)]);
    let percent = |seconds: f64| 100.0 * seconds / wall;
    for (part, seconds) in [("loads", loading), ("warms up", warming_up), ("is measured", measured)]
    {
        table.show(&format!("{name}: the engine {part} (%)"), &[None, Some(percent(seconds))]);
    }
    let own = percent(wall - loading - answering);
    let what = format!("{name}: everything else (%)");
    table.check(&what, &[None, Some(own)], "under 5", own < MAX_OWN_PERCENT);
    Ok(())
}

/// The sum over all rounds of a metric that results give as a mean over their rounds.
fn total(results: &[Value], metric: &str) -> anyhow::Result<f64> {
    let of =
        |result: &Value| Some(result["metrics"][metric].as_f64()? * result["rounds"].as_f64()?);
    results.iter().map(of).sum::<Option<f64>>().with_context(|| format!("a result has no {metric}"))
}

/// The time for all requests, as llama-server logs it. They are sent one at a time.
fn answering_seconds(logs: &str) -> f64 {
    let times = logs.split("total time =").skip(1);
    times.filter_map(|rest| rest.split_whitespace().next()?.parse::<f64>().ok()).sum::<f64>() / 1e3
}
