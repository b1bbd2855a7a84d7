//! Runs one client against a new reference server. Each is pinned to its own core.

use std::{
    env, fs,
    io::{Read as _, Write as _},
    net::TcpStream,
    path::Path,
    process::Command,
};

use anyhow::{Context as _, ensure};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike as _,
    },
    unistd::Pid,
};
use regatta_host::ProcessGroup;
use regatta_testkit::{eventually, free_port};
use serde_json::Value;

pub(crate) const TOKENS: usize = 128;
const TTFT_MS: &str = "100";
/// This variable names a program to use in place of the reference server. The program must take the
/// arguments `PORT TTFT_MS GAP_MS [early-role]`, and answer `/truth` in the same way.
const OTHER_SERVER: &str = "REGATTA_BENCH_SERVER";
/// This variable names another build of Regatta, which is measured in turns with this one.
const OLD_BINARY: &str = "REGATTA_OLD_BINARY";
const COST_FILE: &str = "cost.json";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Client {
    Floor,
    Regatta,
    OldRegatta,
    VllmBench,
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) streams: usize,
    pub(crate) requests_per_stream: usize,
    pub(crate) server: Server,
}

/// How the reference server answers.
#[derive(Clone, Copy)]
pub(crate) struct Server {
    pub(crate) gap_ms: u32,
    pub(crate) early_role: bool,
}

impl Server {
    pub(crate) const USUAL: Self = Self { gap_ms: 10, early_role: false };
}

#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) p50_error_ms: f64,
    pub(crate) p99_error_ms: f64,
    pub(crate) cpu_us: f64,
    pub(crate) peak_mb: f64,
    pub(crate) is_client_limited: bool,
}

impl Client {
    fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Regatta => "regatta",
            Self::OldRegatta => "old regatta",
            Self::VllmBench => "vllm-bench",
        }
    }

    pub(crate) fn is_installed(self) -> bool {
        match self {
            Self::Floor | Self::Regatta => true,
            Self::OldRegatta => env::var_os(OLD_BINARY).is_some(),
            Self::VllmBench => Command::new(self.name()).arg("--help").output().is_ok(),
        }
    }

    pub(crate) fn measure(self, load: Load) -> anyhow::Result<Outcome> {
        let folder = tempfile::tempdir()?;
        let (_server, port) = start_server(load.server)?;
        let streams = load.streams;
        let requests = streams * load.requests_per_stream;
        let mut command = pinned(1, folder.path())?;
        let line = match self {
            Self::Floor => {
                command.arg(env::current_exe()?);
                format!("floor {port} {streams} {requests}")
            }
            Self::Regatta | Self::OldRegatta => {
                fs::write(folder.path().join("plan.toml"), plan(port, load))?;
                match self {
                    Self::OldRegatta => command.arg(fs::canonicalize(env::var(OLD_BINARY)?)?),
                    _ => command.arg(env!("CARGO_BIN_EXE_regatta")),
                };
                "run plan.toml --json".to_owned()
            }
            Self::VllmBench => {
                fs::write(folder.path().join("tokenizer.json"), tokenizer().to_string())?;
                format!(
                    "vllm-bench --backend openai-chat --base-url http://127.0.0.1:{port} \
                     --model metronome --tokenizer . --dataset-name random --random-input-len 32 \
                     --random-output-len {TOKENS} --num-prompts {requests} --max-concurrency \
                     {streams} --ready-check-timeout-sec 0 --disable-tqdm --save-result \
                     --result-filename result.json"
                )
            }
        };
        let output = command.args(line.split(' ')).output()?;
        ensure!(
            output.status.success(),
            "{} failed: {}",
            self.name(),
            String::from_utf8_lossy(&output.stderr)
        );

        let (report, p50, p99) = match self {
            Self::Floor => (output.stdout, "/p50", "/p99"),
            Self::Regatta | Self::OldRegatta => {
                (output.stdout, "/results/0/metrics/ttft_ms/p50", "/results/0/metrics/ttft_ms/p99")
            }
            Self::VllmBench => {
                (fs::read(folder.path().join("result.json"))?, "/median_ttft_ms", "/p99_ttft_ms")
            }
        };
        let report: Value = serde_json::from_slice(&report)?;
        let truth = truth(port)?;
        let failed = report.pointer("/results/0/requests/failed").or(report.get("failed"));
        ensure!(failed.is_none_or(|failed| failed == 0), "{} had failed requests", self.name());
        let number = |json: &Value, at: &str| {
            json.pointer(at).and_then(Value::as_f64).context("a figure is missing")
        };
        let (cpu_us, peak_mb) = cost(folder.path())?;
        let p50_error_ms = number(&report, p50)? - number(&truth, "/ttft_ms/p50")?;
        let p99_error_ms = number(&report, p99)? - number(&truth, "/ttft_ms/p99")?;
        let mut warnings = report["results"][0]["warnings"].as_array().into_iter().flatten();
        let is_client_limited = warnings.any(|warning| warning["code"] == "client_limited");
        eprintln!(
            "{}, {requests} requests on {streams} streams: TTFT is off by {p50_error_ms:.3} ms at \
             p50 and {p99_error_ms:.3} ms at p99, with {:.0} ms of CPU{}",
            self.name(),
            cpu_us / 1e3,
            if is_client_limited { ", client_limited" } else { "" },
        );
        Ok(Outcome { p50_error_ms, p99_error_ms, cpu_us, peak_mb, is_client_limited })
    }
}

/// Runs a program pinned to one core, and writes its CPU time and peak memory to [`COST_FILE`].
/// `core` is an index into the cores that this process may use.
pub(crate) fn run_pinned(core: usize, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
    let this_process = Pid::from_raw(0);
    let mut one_core = CpuSet::new();
    let allowed = sched_getaffinity(this_process)?;
    let mut cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true));
    one_core.set(cores.nth(core).context("this benchmark needs two cores")?)?;
    sched_setaffinity(this_process, &one_core)?;
    regatta_host::socket::allow_open_files(10_240)?;
    ensure!(Command::new(program).args(arguments).status()?.success(), "{program} failed");
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu_us = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(fs::write(COST_FILE, serde_json::to_vec(&(cpu_us, usage.max_rss() as f64 * 1024.0 / 1e6))?)?)
}

/// The CPU time in microseconds and the peak memory in MB of a program that ran pinned in `folder`.
pub(crate) fn cost(folder: &Path) -> anyhow::Result<(f64, f64)> {
    Ok(serde_json::from_slice(&fs::read(folder.join(COST_FILE))?)?)
}

fn plan(port: u16, Load { streams, requests_per_stream, .. }: Load) -> String {
    let keys = format!(
        "kind = 'fixed'\nprompt_tokens = 32\noutput_tokens = {TOKENS}\nconcurrency = {streams}\n\
         requests = {}",
        streams * requests_per_stream
    );
    plan_for(port, &keys)
}

/// A plan for the reference server. `keys` are those of its one workload.
pub(crate) fn plan_for(port: u16, keys: &str) -> String {
    format!(
        "rounds = 1\n[[model]]\nname = 'metronome'\n[[engine]]\nkind = 'openai'\n\
         url = 'http://127.0.0.1:{port}/v1'\n[[workload]]\nwarmup = 0\n{keys}\n"
    )
}

/// A tiny tokenizer for vllm-bench, so that a real vocabulary does not count in its memory.
fn tokenizer() -> Value {
    let words: serde_json::Map<_, _> = (0..1000).map(|id| (format!("w{id}"), id.into())).collect();
    let model = serde_json::json!({"type": "WordLevel", "unk_token": "w0", "vocab": words});
    serde_json::json!({"pre_tokenizer": {"type": "Whitespace"}, "model": model})
}

pub(crate) fn start_server(server: Server) -> anyhow::Result<(ProcessGroup, u16)> {
    let mut command = pinned(0, &env::temp_dir())?;
    let port = free_port();
    match env::var_os(OTHER_SERVER) {
        Some(program) => command.arg(program),
        None => command.arg(env::current_exe()?).arg("server"),
    };
    command.args([&port.to_string(), TTFT_MS, &server.gap_ms.to_string()]);
    command.args(server.early_role.then_some("early-role"));
    let server = ProcessGroup::spawn(command)?;
    eventually("the reference server answers", || truth(port).ok());
    Ok((server, port))
}

pub(crate) fn truth(port: u16) -> anyhow::Result<Value> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    let mut answer = [0; 1024];
    socket.write_all(b"GET /truth HTTP/1.1\r\n\r\n")?;
    let length = socket.read(&mut answer)?;
    Ok(str::from_utf8(&answer[..length])?.split_once("\r\n\r\n").context("no answer")?.1.parse()?)
}

pub(crate) fn pinned(core: usize, folder: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["pinned", &core.to_string()])
        .current_dir(folder)
        .envs([("REGATTA_HOME", folder), ("REGATTA_CACHE", folder)])
        .env_remove("REGATTA_COORDINATOR")
        .env_remove("REGATTA_DATABASE_URL")
        // The server's own load would count as a disturbance, and the round would run again.
        .env("REGATTA_REMEASURE", "0");
    Ok(command)
}
