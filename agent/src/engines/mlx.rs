//! The adapter for Apple's MLX: the server and the benchmark of `mlx_lm`.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use regatta_load::decode::Protocol;
use regatta_shared::{
    fleet::agent::Flavour,
    queue::task::Round,
    spec::{
        engine::{Abilities, EngineFacts},
        engine_kind::{BuildInfo, EngineKind, PrivateKind, Registry},
        model::Format,
        settings::Setting,
        workload::Cache,
    },
};
use reqwest::StatusCode;
use serde_json::{Map, Value as Json, json};

use super::{
    adapter::{Adapter, Ready, Repeat, StartContext, Tool, slots},
    api::{Api, Refused},
    logs::{between, number_after, numbers},
    target::{GenerationParams, PromptFormat, TOP_K, Target},
    template::Dropped,
};
use crate::{
    builds::{self, Program},
    executor::{LocalFile, Workspace},
    process::Invocation,
};

const PRIVATE: PrivateKind = PrivateKind {
    registry: Registry::Python,
    package: "mlx-lm",
    version: "0.32.2",
    platforms: &["linux-64", "linux-aarch64", "osx-arm64"],
    program: "mlx_lm",
    has_releases: false,
    settings: &[Setting::Parallel, Setting::Batch, Setting::Thinking],
    abilities: Abilities {
        format: Some(Format::Safetensors),
        split_files: true,
        cache_off: true,
        native: true,
        native_depth: false,
        images: false,
        embeddings: false,
        rerank: false,
    },
    spills_to_ram: true,
    build: BuildInfo {
        library_prefixes: &["libmlx"],
        extra_requirements: mlx_requirement,
        ..BuildInfo::PLAIN
    },
};

/// mlx-lm accepts any newer mlx, so each version of mlx-lm that was tested pins its mlx.
const MLX_PINS: [(&str, &str); 1] = [("0.32.2", "==0.32.5")];

/// The most prompts that the server prefills together by default.
const PROMPT_CONCURRENCY: u64 = 8;

pub(super) struct Mlx;

#[async_trait]
impl Adapter for Mlx {
    fn kind(&self) -> EngineKind {
        EngineKind { name: "mlx", private: Some(PRIVATE), existing: None, default_for: None }
    }

    fn parse_version(&self, output: &str) -> Option<String> {
        let is_version = |line: &&str| line.starts_with(|first: char| first.is_ascii_digit());
        output.lines().rfind(is_version).map(str::to_owned)
    }

    async fn start(&self, context: StartContext<'_>) -> anyhow::Result<Ready> {
        start(context).await
    }

    async fn tool(&self, context: StartContext<'_>) -> anyhow::Result<Tool> {
        tool(context).await
    }
}

/// The `mlx` package does the computing, and has an extra for each back end.
fn mlx_requirement(version: &str, flavour: Flavour) -> Vec<String> {
    let pin = MLX_PINS.iter().find(|(mlx_lm, _)| *mlx_lm == version).map_or("", |(_, pin)| pin);
    let extra = match flavour {
        Flavour::Metal => "",
        Flavour::Cuda => "[cuda12]",
        Flavour::Vulkan | Flavour::Cpu | Flavour::Unknown(_) => "[cpu]",
    };
    vec![format!("mlx{extra}{pin}")]
}

/// A subcommand that runs the staged model. With no Hub and an empty Hub cache, the model cannot
/// load code from elsewhere.
fn offline_command(program: &Program, subcommand: &str) -> Invocation {
    let folder = program.executor.folder();
    let hub = folder.join(".hub");
    program
        .command()
        .args([subcommand, "--model"])
        .arg(folder)
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HOME", &hub)
        .env("HF_HUB_CACHE", &hub)
        .env("PYTHONUNBUFFERED", "1")
}

/// Reads one of the model's JSON files. A bad file reads as null, because loading the model will
/// report the fault.
fn config(files: &[LocalFile], name: &str) -> Json {
    let bytes =
        files.iter().find(|file| file.name == name).and_then(|file| fs::read(&file.path).ok());
    serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
}

/// The source of the model's chat template, which is in one of two files.
fn chat_template(files: &[LocalFile]) -> Option<String> {
    match files.iter().find(|file| file.name == "chat_template.jinja") {
        Some(file) => fs::read_to_string(&file.path).ok(),
        None => config(files, "tokenizer_config.json")["chat_template"].as_str().map(str::to_owned),
    }
}

/// The model's context size. MLX itself checks no length against it.
fn context_limit(files: &[LocalFile]) -> Option<u32> {
    let config = config(files, "config.json");
    let limit = [&config, &config["text_config"]]
        .into_iter()
        .find_map(|section| section["max_position_embeddings"].as_u64());
    limit?.try_into().ok()
}

/// The server ignores `ignore_eos`, but a logit bias stops it from choosing an end token.
fn end_token_bias(files: &[LocalFile]) -> Map<String, Json> {
    let ids = ["config.json", "generation_config.json"]
        .map(|name| config(files, name)["eos_token_id"].take());
    let ids =
        ids.iter().flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    ids.filter_map(Json::as_u64).map(|id| (id.to_string(), (-100).into())).collect()
}

fn batch_flag(round: &Round) -> Vec<String> {
    match Setting::Batch.number_in(&round.engine.settings) {
        Some(size) => args!["--prefill-step-size", size],
        None => Vec::new(),
    }
}

async fn start(context: StartContext<'_>) -> anyhow::Result<Ready> {
    let StartContext { workspace, round, program, .. } = context;
    let files = context.fetch_model().await?;
    program.stage_files(&files).await?;
    let (api, port) = Api::on_free_port()?;
    let slots = slots(round).count;
    let mut arguments =
        args!["--decode-concurrency", slots, "--prompt-concurrency", slots.min(PROMPT_CONCURRENCY)];
    if round.workload.cache == Cache::Cold {
        arguments.extend(args!["--prompt-cache-size", 0]);
    }
    arguments.extend(batch_flag(round));
    let bias = end_token_bias(&files);
    let thinking = Setting::Thinking.flag_in(&round.engine.settings);
    let fields = move |params: GenerationParams| {
        let mut fields = params.openai_fields("max_tokens");
        // The server would try to load a model of any other name.
        fields["model"] = "default_model".into();
        fields["top_k"] = TOP_K.into();
        if params.forced {
            fields["logit_bias"] = bias.clone().into();
        }
        // With a seed, the server stops batching.
        if !params.is_greedy() && slots == 1 {
            fields["seed"] = params.seed.into();
        }
        if let Some(on) = thinking {
            fields["chat_template_kwargs"] = json!({"enable_thinking": on});
        }
        fields
    };
    let mut target =
        Target::new(&api, "/v1/chat/completions", Protocol::OpenAi, PromptFormat::Chat, fields);
    target.silent_context = context_limit(&files);

    workspace.progress.phase("starting mlx_lm");
    let command = offline_command(program, "server").args(&arguments);
    let command = command.args(args!["--host", program.executor.listen_address(), "--port", port]);
    let process = workspace.spawn(&program.executor, command, Some(port)).await?;
    let started = Instant::now();
    process.wait_until_ready(|| async { health(&api).await.is_some() }).await?;
    // When the model cannot be loaded, the server lives on, and a request may wait for ever.
    let unhealthy = async {
        while health(&api).await == Some(StatusCode::OK) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let reply = tokio::select! {
        reply = target.generate_one_token() => reply.ok(),
        () = unhealthy => None,
    };
    let load_ms = Some(started.elapsed().as_secs_f64() * 1e3);
    let Some(reply) = reply else {
        bail!("mlx_lm cannot run the model: {}", process.failure_cause().await)
    };

    // The fingerprint holds the versions of mlx-lm and mlx, the platform, and the device's architecture.
    let fingerprint = reply["system_fingerprint"].as_str().unwrap_or_default();
    let facts = EngineFacts {
        version: fingerprint.split_once('-').map(|(version, _)| version.to_owned()),
        device: device(workspace, program),
        settings: numbers([(Setting::Parallel, Some(slots))]),
        command: Some(format!("mlx_lm server --model MODEL {}", arguments.join(" "))),
        ..EngineFacts::default()
    };
    let dropped = Dropped::by_source(chat_template(&files).as_deref(), &round.workload);
    let warnings = Vec::from_iter(dropped.warning());
    Ok(Ready { target, facts, load_ms, process: Some(process), warnings })
}

/// The status of `/health`, or `None` while nothing listens.
async fn health(api: &Api) -> Option<StatusCode> {
    match api.get::<Json>("/health").await {
        Ok(_) => Some(StatusCode::OK),
        Err(error) => error.downcast_ref::<Refused>().map(|refused| refused.status),
    }
}

/// A package has one back end, which was chosen for this machine. For other builds it is unknown.
fn device(workspace: &Workspace, program: &Program) -> Option<String> {
    let has_gpu = matches!(builds::flavour(workspace.gpus()), Flavour::Cuda | Flavour::Metal);
    let device = if has_gpu { "GPU" } else { "CPU" };
    program.version.is_some().then(|| device.to_owned())
}

async fn tool(context: StartContext<'_>) -> anyhow::Result<Tool> {
    let StartContext { workspace, round, program, .. } = context;
    let files = context.fetch_model().await?;
    program.stage_files(&files).await?;
    let workload = &round.workload;
    let prompt_tokens = workload.prompts.tokens().unwrap_or(0);
    let output_tokens = workload.output_tokens;
    if let Some(limit) = context_limit(&files)
        && prompt_tokens + output_tokens > limit
    {
        bail!(
            "{prompt_tokens} tokens in and {output_tokens} out do not fit in the model's \
             context of {limit}; lower them"
        );
    }
    let mut arguments = args!["-p", prompt_tokens, "-g", output_tokens, "-n", workload.requests];
    arguments.extend(batch_flag(round));
    let mut version = program.version.clone();
    if version.is_none() {
        let command = program.command().arg("--version");
        version = Mlx.parse_version(&workspace.output_of(&program.executor, command).await?);
    }
    let facts = EngineFacts {
        version,
        device: device(workspace, program),
        command: Some(format!("mlx_lm benchmark --model MODEL {}", arguments.join(" "))),
        ..EngineFacts::default()
    };
    Ok(Tool {
        invocation: offline_command(program, "benchmark").args(arguments),
        settings: &[Setting::Batch],
        read: Box::new(move |stdout, _| Ok((repeats(stdout)?, facts))),
    })
}

fn repeats(stdout: &str) -> anyhow::Result<Vec<Repeat>> {
    let repeat = |line: &str| {
        let count = |label| u32::try_from(number_after(stdout, label)?).ok();
        let rate = |label| between(line, label, ',')?.parse::<f64>().ok();
        let output_tokens = count("generation_tokens")?;
        Some(Repeat {
            prompt_tokens: count("prompt_tokens")?,
            prefill_tok_s: rate("prompt_tps=")?,
            output_tokens,
            // The tool divides all tokens by the time since the first, which counts one step too many.
            decode_tok_s: rate("generation_tps=")? * (1.0 - 1.0 / f64::from(output_tokens)),
        })
    };
    let trials = stdout.lines().filter(|line| line.starts_with("Trial "));
    trials
        .map(|line| repeat(line).context("this release reports its benchmark in another form"))
        .collect()
}

#[cfg(test)]
mod tests {
    use regatta_shared::fixtures::assert_near;

    use super::*;

    #[test]
    fn a_real_benchmark_is_read_and_its_decode_speed_counts_steps() {
        let repeats = repeats(include_str!("../../../tests/captures/mlx/benchmark.txt")).unwrap();
        assert_eq!(
            (repeats.len(), repeats[0].prompt_tokens, repeats[0].prefill_tok_s),
            (2, 16, 8.554)
        );
        assert_near(Some(repeats[1].decode_tok_s), 3.423 * 7.0 / 8.0, 1e-9);
    }
}
