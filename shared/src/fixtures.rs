//! Small valid values for tests, here and in the crates that build on this one.

use crate::{
    base::digest::Digest,
    fleet::{
        agent::{Agent, Inventory},
        hardware::{Cpu, Hardware},
    },
    queue::jobs,
    results::{
        report::RoundReport,
        result::JobResult,
        sample::{Sample, TokenSource},
        share::ShareReport,
        status::Status,
        tally::Tally,
    },
    spec::{
        engine::{Abilities, Engine, Launch},
        engine_kind::{BuildInfo, EngineKind, PrivateKind, Registry},
        model::{Format, Model, ModelFile, ModelSource},
        run::RunSpec,
        settings::Setting,
        workload::{Arrival, Cache, Prompts, Sampling, Timeouts, Workload},
    },
};

const ABILITIES: Abilities = Abilities {
    format: Some(Format::Gguf),
    split_files: true,
    cache_off: true,
    native: true,
    native_depth: true,
    images: true,
    embeddings: true,
    rerank: true,
};

pub const CATALOG: &[EngineKind] = &[
    EngineKind {
        name: "llama-cpp",
        private: Some(PrivateKind {
            registry: Registry::CondaForge,
            has_releases: true,
            package: "llama.cpp",
            version: "9222",
            platforms: &["linux-64"],
            program: "llama-server",
            settings: Setting::ALL,
            abilities: ABILITIES,
            spills_to_ram: false,
            build: BuildInfo::PLAIN,
        }),
        existing: None,
        default_for: None,
    },
    EngineKind { name: "openai", private: None, existing: Some(&[]), default_for: None },
];

/// Makes a property test try the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1851),
        failure_persistence: None,
        ..Default::default()
    }
}

#[track_caller]
pub fn assert_near(value: Option<f64>, expected: f64, within: f64) {
    let is_near = value.is_some_and(|value| (value - expected).abs() <= within);
    assert!(is_near, "{value:?} is not within {within} of {expected}");
}

pub fn agent(name: &str) -> Agent {
    let cpu = Cpu { logical_cores: 8, ..Cpu::default() };
    Agent {
        name: name.into(),
        labels: Default::default(),
        version: "0.1.0".into(),
        hardware: Hardware {
            hostname: name.into(),
            os: "linux".into(),
            cpu,
            ..Hardware::default()
        },
        inventory: Inventory { platform: "linux-64".into(), ..Inventory::default() },
    }
}

/// What a real phone printed, from beside the project. If the file is missing, this prints that the
/// test was skipped and returns nothing. In CI a missing file fails the test.
pub fn android_sample(name: &str) -> Option<String> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/hardware/samples/android");
    let text = std::fs::read_to_string(format!("{folder}/{name}")).ok();
    if text.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{folder}/{name} is missing");
        let note = format!("skipped a test: the sample {name} is not beside the project\n");
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    text
}

pub fn engine(label: &str) -> Engine {
    let platforms = vec!["linux-64".into()];
    let launch = Launch::Package { version: "9222".into(), platforms, pinned: false };
    Engine { label: label.into(), abilities: ABILITIES, ..Engine::new("llama-cpp", launch) }
}

/// Two requests of 100 tokens in and 11 out.
pub fn workload() -> Workload {
    Workload {
        name: "fixed".into(),
        prompts: Prompts::GeneratedTokens(100),
        requests: 2,
        warmup: 1,
        output_tokens: 11,
        arrival: Arrival::CLOSED,
        concurrency: 1,
        max_seconds: None,
        sampling: Sampling { temperature: 0.0, top_p: 1.0 },
        cache: Cache::Cold,
        seed: 0,
        goodput: None,
        timeouts: Timeouts::default(),
        dataset: None,
        source_digest: None,
        images: None,
    }
}

pub fn spec() -> RunSpec {
    let file = ModelFile {
        name: "m.gguf".into(),
        size_bytes: Some(5),
        digest: Some(Digest::of("model")),
        url: Some("http://127.0.0.1/m.gguf".into()),
    };
    let source = ModelSource { format: Format::Gguf, origin: "m.gguf".into(), files: vec![file] };
    RunSpec {
        name: "test".into(),
        rounds: 2,
        agents: Vec::new(),
        models: vec![Model { name: "m".into(), sources: vec![source], quantize: None }],
        engines: vec![engine("llama-cpp")],
        workloads: vec![workload()],
        plan: String::new(),
        canary: None,
        devices: Vec::new(),
        side_by_side: false,
        guard: Default::default(),
        spread: false,
        auto_rounds: None,
        remeasure: 0,
        share_load: false,
    }
}

/// A run whose agents share the load on the server at `url`.
pub fn shared_spec(url: &str) -> RunSpec {
    let launch = Launch::Existing { url: url.into(), api_key_env: None };
    RunSpec { engines: vec![Engine::new("openai", launch)], share_load: true, ..spec() }
}

/// A completed request with a prompt of 100 tokens. Times are seconds.
pub fn sample(sent: f64, first_token: f64, last_token: f64, output_tokens: u32) -> Sample {
    let ns = |seconds: f64| (seconds * 1e9).round() as u64;
    Sample {
        planned_ns: ns(sent),
        sent_ns: Some(ns(sent)),
        first_token_ns: Some(ns(first_token)),
        last_token_ns: Some(ns(last_token)),
        ended_ns: ns(last_token),
        input_tokens: Some(100),
        cached_tokens: Some(0),
        output_tokens,
        token_source: TokenSource::Server,
        ..Sample::default()
    }
}

pub fn report(samples: u32) -> RoundReport {
    RoundReport { input_digest: Digest::of("input"), samples, ..RoundReport::default() }
}

/// One agent's report of a shared round of 10 s. Its clock was right to within 2 ms.
pub fn share_report(agent: &str, samples: u32) -> RoundReport {
    let share = ShareReport {
        agent: agent.into(),
        requests: samples.into(),
        duration_s: 10.0,
        clock_error_ms: 2.0,
        ..ShareReport::default()
    };
    RoundReport { shares: vec![share], ..report(samples) }
}

/// The result of a job that succeeded with these rounds.
pub fn result(workload: Workload, rounds: &[Vec<Sample>]) -> JobResult {
    let spec = RunSpec { workloads: vec![workload.clone()], ..spec() };
    let agent = agent("a");
    let job = jobs::expand(&spec, &[&agent]).expect("one job is within the limit").remove(0);
    let mut result = JobResult::new("run", 0, &spec, &job, agent.hardware);
    let mut tally = Tally::new(workload);
    for (round, samples) in (1..).zip(rounds) {
        for sample in samples {
            tally.add(sample);
        }
        tally.end_round(round, report(samples.len() as u32));
    }
    tally.finish(&mut result);
    JobResult { status: Status::Succeeded, ..result }
}

/// A job with one request a round, which decodes at the given speeds. The run's id is the part of
/// the job's id before the first `-`.
pub fn decoding(job: &str, speeds: &[f64], change: impl Fn(&mut Sample)) -> JobResult {
    let round = |speed: &f64| {
        let mut sample = sample(0.0, 0.1, 0.1 + 10.0 / speed, 11);
        change(&mut sample);
        vec![sample]
    };
    let rounds: Vec<_> = speeds.iter().map(round).collect();
    let run = job.split('-').next();
    let result = result(Workload { requests: 1, ..workload() }, &rounds);
    JobResult { job: job.into(), run: run.unwrap_or(job).into(), ..result }
}
