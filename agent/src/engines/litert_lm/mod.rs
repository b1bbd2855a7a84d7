//! The adapter for Google's LiteRT-LM: `litert-lm serve`, and the API behind `litert-lm benchmark`.

mod android;
mod android_log;
mod options;

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use regatta_load::decode::Protocol;
use regatta_shared::{
    base::{
        digest::Digest,
        warning::{Code, Warning},
    },
    queue::task::Round,
    spec::{
        engine::{Abilities, EngineFacts},
        engine_kind::{BuildInfo, DefaultFor, EngineKind, PrivateKind, Registry},
        model::Format,
        settings::Setting,
    },
};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use self::{
    android::Android,
    options::{BENCHMARK_SETTINGS, Options},
};
use super::{
    adapter::{Adapter, PromptRunner, Ready, Repeat, StartContext, Tool},
    api::Api,
    logs::{between, number_after},
    target::{GenerationParams, PromptFormat, TOP_K, Target},
};
use crate::{
    builds::Program,
    executor::LocalFile,
    process::{Invocation, QUERY_TIMEOUT, parse_plain_error},
};

const PRIVATE: PrivateKind = PrivateKind {
    registry: Registry::Python,
    package: "litert-lm",
    version: "0.18.1",
    platforms: &["linux-64", "linux-aarch64", "osx-arm64"],
    program: "litert-lm",
    has_releases: false,
    settings: &[Setting::Backend, Setting::Threads, Setting::Context, Setting::Thinking],
    abilities: Abilities {
        format: Some(Format::LiteRtLm),
        split_files: false,
        cache_off: true,
        native: true,
        native_depth: false,
        images: false,
        embeddings: false,
        rerank: false,
    },
    spills_to_ram: true,
    build: BuildInfo {
        library_prefixes: &["liblitert"],
        hidden_variables: &["LITERT_"],
        parse_error: Some(parse_error),
        ..BuildInfo::PLAIN
    },
};

/// A private model registry. It also keeps out the user's config.json, which would change settings.
const REGISTRY: &str = ".litert-lm";

/// The name under which the private registry knows its one model.
const MODEL: &str = "regatta";

/// `litert-lm benchmark` prints only means and the requested lengths. The API that it calls
/// gives each run, with the lengths that were really processed.
const BENCHMARK: &str = "\
import json, sys, litert_lm
path, backend, *numbers = sys.argv[1:]
threads, prefill, decode, context, runs = map(int, numbers)
device = litert_lm.Backend.GPU() if backend == 'gpu' else litert_lm.Backend.CPU(thread_count=threads)
for _ in range(runs):
    run = litert_lm.Benchmark(path, device, prefill, decode, max_num_tokens=context, cache_dir=':nocache').run()
    print(json.dumps(vars(run)), flush=True)";

pub(super) struct LiteRtLm;

#[async_trait]
impl Adapter for LiteRtLm {
    fn kind(&self) -> EngineKind {
        let default_for = Some(DefaultFor::File(Format::LiteRtLm));
        EngineKind { name: "litert-lm", private: Some(PRIVATE), existing: None, default_for }
    }

    fn parse_version(&self, output: &str) -> Option<String> {
        between(output, ", version", '\n').map(str::to_owned)
    }

    fn phone_program(&self) -> Option<&'static str> {
        Some(android::PROGRAM)
    }

    fn serves_on_phone(&self) -> bool {
        false
    }

    async fn prompt_runner<'a>(
        &self,
        context: StartContext<'a>,
    ) -> anyhow::Result<Box<dyn PromptRunner + 'a>> {
        Ok(Box::new(Android::new(context).await?))
    }

    async fn start(&self, context: StartContext<'_>) -> anyhow::Result<Ready> {
        start(context).await
    }

    async fn tool(&self, context: StartContext<'_>) -> anyhow::Result<Tool> {
        match context.workspace.phone {
            Some(_) => Android::new(context).await?.tool(),
            None => tool(context).await,
        }
    }
}

/// The native library logs an error as `E0000 ... FILE] MESSAGE` or `ERROR: [FILE] MESSAGE`.
fn parse_error(line: &str) -> Option<&str> {
    match line.split_once("] ") {
        Some((_, message)) if line.starts_with("E0000 ") || line.starts_with("ERROR: [") => {
            Some(message)
        }
        _ => parse_plain_error(line),
    }
}

/// A model in a private registry, and how it is to be run.
struct Setup {
    registry: PathBuf,
    bundle: PathBuf,
    options: Options,
    version: Option<String>,
}

impl Setup {
    async fn new(start: StartContext<'_>) -> anyhow::Result<Self> {
        let StartContext { workspace, program, .. } = start;
        let model = start.fetch_model().await?.remove(0);
        let name = format!("{REGISTRY}/models/{MODEL}/model.litertlm");
        let bundle = program.executor.stage(&LocalFile { name, ..model }).await?;
        let registry = program.executor.folder().join(REGISTRY);
        let command = || program.command().env("LITERT_LM_DIR", &registry);
        let version = workspace.output_of(&program.executor, command().arg("--version")).await?;

        // Older releases cannot describe a model. If the model is corrupt, loading it reports that.
        let description =
            output_if_successful(program, command().arg("describe").arg(&bundle)).await;
        let limit = description.and_then(|text| number_after(&text, "Max Context Tokens:"));
        let limit = limit.filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let options = Options::new(start, limit)?;
        Ok(Self { registry, bundle, options, version: LiteRtLm.parse_version(&version) })
    }

    fn facts(&self, command: String) -> EngineFacts {
        EngineFacts { version: self.version.clone(), ..self.options.facts(command) }
    }

    fn with_registry(&self, invocation: Invocation) -> Invocation {
        invocation.env("LITERT_LM_DIR", &self.registry).env("PYTHONUNBUFFERED", "1")
    }
}

async fn start(context: StartContext<'_>) -> anyhow::Result<Ready> {
    let StartContext { workspace, round, program, .. } = context;
    let setup = Setup::new(context).await?;
    let (api, port) = Api::on_free_port()?;
    // With the cache of packed weights off, every load is alike and nothing is written beside the model.
    let config = json!({"default": {
        "backend": setup.options.backend,
        "cpu_thread_count": setup.options.threads,
        "max_num_tokens": setup.options.context,
        "cache": "no",
    }})
    .to_string();
    let path = workspace.folder().join(".litert-lm.json");
    fs::write(&path, &config)?;
    let name = format!("{REGISTRY}/config.json");
    program.executor.stage(&LocalFile { name, path, digest: Digest::of(&config) }).await?;

    let thinks = Setting::Thinking.flag_in(&round.engine.settings).unwrap_or(false);
    let fields = move |params: GenerationParams| {
        // The server ignores `max_tokens`, and without `top_k` it ignores the temperature.
        let mut fields = params.openai_fields("max_completion_tokens");
        fields["model"] = MODEL.into();
        fields["seed"] = params.seed.into();
        fields["top_k"] = if params.is_greedy() { 1 } else { TOP_K }.into();
        fields["reasoning_effort"] = if thinks { "medium" } else { "none" }.into();
        fields
    };
    let mut target =
        Target::new(&api, "/v1/chat/completions", Protocol::OpenAi, PromptFormat::Chat, fields);
    target.silent_context = setup.options.context.try_into().ok();

    workspace.progress.phase("starting litert-lm");
    let arguments = args!["serve", "--host", program.executor.listen_address(), "--port", port];
    let command = setup.with_registry(program.command().args(arguments));
    let process = workspace.spawn(&program.executor, command, Some(port)).await?;
    process.wait_until_ready(|| async { api.get::<Json>("/v1/models").await.is_ok() }).await?;
    workspace.progress.phase("loading the model");
    let started = Instant::now();
    if let Err(error) = process.explain(target.generate_one_token().await).await {
        bail!(
            "litert-lm cannot run the model on the {}: {} ({})",
            setup.options.backend.to_uppercase(),
            process.failure_cause().await,
            error.root_cause()
        );
    }
    let load_ms = Some(started.elapsed().as_secs_f64() * 1e3);
    let facts = setup.facts(format!("litert-lm serve # config.json {config}"));
    Ok(Ready { target, facts, load_ms, process: Some(process), warnings: warnings(round, thinks) })
}

async fn output_if_successful(program: &Program, command: Invocation) -> Option<String> {
    let process = program.executor.spawn(command, None).await.ok()?;
    process.wait(QUERY_TIMEOUT).await.ok()?;
    Some(process.log())
}

fn warnings(round: &Round, thinks: bool) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if !round.workload.info().is_load_test() {
        return warnings;
    }
    if round.workload.streams() > 1 {
        warnings.push(Warning::new(
            Code::QueuedRequests,
            "litert-lm serves one request at a time, so with more streams TTFT measures its queue",
            "set concurrency = 1",
        ));
    }
    if thinks {
        warnings.push(Warning::new(
            Code::HiddenReasoning,
            "litert-lm counts its thinking but does not stream it, so TTFT and decode speed both \
             read high",
            "set thinking = false to measure speed",
        ));
    }
    warnings
}

async fn tool(start: StartContext<'_>) -> anyhow::Result<Tool> {
    let setup = Setup::new(start).await?;
    let workload = &start.round.workload;
    let Options { backend, threads, context } = &setup.options;
    let (prefill, decode) = setup.options.benchmark_lengths(workload)?;
    let warmup = workload.warmup as usize;
    let runs = workload.requests;
    let facts = setup.facts(format!(
        "litert-lm benchmark MODEL -p {prefill} -d {decode} --runs {runs} --backend {backend} \
         --cpu-thread-count {threads} --max-num-tokens {context} --cache no"
    ));
    let arguments = args![backend, threads, prefill, decode, context, workload.warmup + runs];
    let python = start.program.tool("python").args(["-I", "-c", BENCHMARK]).arg(&setup.bundle);
    Ok(Tool {
        invocation: Invocation {
            name: "litert-lm benchmark".into(),
            ..setup.with_registry(python.args(arguments))
        },
        settings: BENCHMARK_SETTINGS,
        read: Box::new(move |stdout, _| {
            Ok((repeats(stdout)?.into_iter().skip(warmup).collect(), facts))
        }),
    })
}

fn repeats(stdout: &str) -> anyhow::Result<Vec<Repeat>> {
    #[derive(Deserialize)]
    struct Run {
        last_prefill_token_count: u32,
        last_prefill_tokens_per_second: f64,
        last_decode_token_count: u32,
        last_decode_tokens_per_second: f64,
    }
    let repeat = |line| {
        let run: Run = serde_json::from_str(line)
            .context("this release reports its benchmark in another form")?;
        Ok(Repeat {
            prompt_tokens: run.last_prefill_token_count,
            prefill_tok_s: run.last_prefill_tokens_per_second,
            output_tokens: run.last_decode_token_count,
            decode_tok_s: run.last_decode_tokens_per_second,
        })
    };
    stdout.lines().filter(|line| line.starts_with('{')).map(repeat).collect()
}
