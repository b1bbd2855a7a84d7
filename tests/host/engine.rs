//! Checks that an engine is as fast while Regatta measures it as under a bare client.
//!
//! One llama-server, on every core, serves both clients in turns. Its own counters give the speed.

use std::{
    io::{Read as _, Write as _},
    net::TcpStream,
    process::{Command, Stdio},
};

use anyhow::{Context as _, ensure};
use regatta_host::ProcessGroup;
use regatta_shared::base::stats::LogMean;
use regatta_testkit::{eventually, free_port, install};
use serde_json::json;

use crate::{
    fleet::plan_for,
    model,
    table::{Table, median},
};

const PAIRS: usize = 12;
const TOKENS: u32 = 96;

pub(crate) fn run(table: &mut Table) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let port = free_port();
    let threads = regatta_host::usable_cores().unwrap_or(1);
    let mut command = Command::new(install("llama.cpp", "9222", "cpu*").join("llama-server"));
    let flags =
        format!("--host 127.0.0.1 --port {port} --alias model --metrics -c 512 -t {threads}");
    command.arg("-m").arg(model::fetch(home.path())?).args(flags.split(' ')).stderr(Stdio::null());
    let _server = ProcessGroup::spawn(command)?;
    eventually("llama-server has loaded the model", || call(port, "GET /health", "").ok());

    let plan = plan_for(port, &format!("output_tokens = {TOKENS}\nrequests = 1"));
    std::fs::write(home.path().join("plan.toml"), plan)?;
    let by_regatta = || model::results_of("run plan.toml", home.path()).map(drop);
    let body = json!({
        "messages": [{"role": "user", "content": "word ".repeat(32)}],
        "max_tokens": TOKENS,
        "temperature": 0,
        "top_p": 1,
        "ignore_eos": true,
        "stream": true,
    });
    let by_bare_client = || call(port, "POST /v1/chat/completions", &body.to_string()).map(drop);

    by_bare_client()?;
    let mut bare = Vec::new();
    let mut ours = Vec::new();
    // The order is A B, B A, A B, so that drift affects both alike.
    for turn in 0..2 * PAIRS {
        if matches!(turn % 4, 0 | 3) {
            bare.push(decode_speed(port, by_bare_client)?);
        } else {
            ours.push(decode_speed(port, by_regatta)?);
        }
    }
    let ratios: Vec<_> = ours.iter().zip(&bare).map(|(ours, bare)| ours / bare).collect();
    let ratio = LogMean::of(&ratios).and_then(LogMean::interval).context("a speed is missing")?;
    table.check(
        "llama.cpp's own decode speed (tok/s)",
        &[median(bare), median(ours)],
        &format!(
            "no slower: the ratio is {:.3}, with a 95% interval of {:.3} to {:.3}",
            ratio.estimate, ratio.low, ratio.high
        ),
        ratio.high >= 1.0,
    );
    Ok(())
}

/// The tokens a second that the server counts while `client` runs.
fn decode_speed(port: u16, client: impl Fn() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let (tokens_before, seconds_before) = counters(port)?;
    client()?;
    let (tokens, seconds) = counters(port)?;
    let tokens = tokens - tokens_before;
    ensure!(tokens >= f64::from(TOKENS), "the server decoded only {tokens} tokens");
    let speed = tokens / (seconds - seconds_before);
    eprintln!("{tokens} tokens at {speed:.2} tok/s");
    Ok(speed)
}

/// The tokens that the server has decoded so far, and the seconds that they took.
fn counters(port: u16) -> anyhow::Result<(f64, f64)> {
    let page = call(port, "GET /metrics", "")?;
    let counter = |name: &str| {
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        value.with_context(|| format!("the server has no {name}"))
    };
    let tokens = counter("llamacpp:tokens_predicted_total")?;
    Ok((tokens, counter("llamacpp:tokens_predicted_seconds_total")?))
}

/// The bare client: it sends a request, and reads until the server hangs up.
fn call(port: u16, method_and_path: &str, body: &str) -> anyhow::Result<String> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    let request = format!(
        "{method_and_path} HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes())?;
    let mut response = String::new();
    socket.read_to_string(&mut response)?;
    ensure!(response.starts_with("HTTP/1.1 200"), "the server answered: {response}");
    Ok(response)
}
