//! The adapter for Ollama, as a private server or as the user's own. It sends raw prompts to
//! Ollama's native API.
//!
//! Ollama's OpenAI-style endpoints ignore options, and its chat endpoint picks another template, so
//! neither would do the same work as llama.cpp.

mod existing;
mod facts;
mod gpu;
mod releases;
mod requests;
mod server;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use regatta_load::ApiKey;
use regatta_shared::{
    base::{
        digest::Digest,
        warning::{Code, Warning},
    },
    fleet::agent::Agent,
    queue::{preview::JobPreview, task::Round},
    spec::{
        engine::{Abilities, EngineFacts},
        engine_kind::{BuildInfo, DefaultFor, EngineKind, PrivateKind, Registry},
        model::Format,
        run::RunSpec,
        settings::Setting,
    },
};
use url::Url;

pub(crate) use self::server::Server;
use self::{
    existing::{connect, models, users_server_url},
    requests::{device_of, embedding_target, load, load_request, loaded, target, version},
    server::MODEL,
};
use super::{
    adapter::{Adapter, Ready, StartContext, slots},
    api::Api,
    llama_cpp,
    logs::between,
    target::PromptFormat,
};
use crate::executor::{LocalFile, Workspace};

pub(crate) const NAME: &str = "ollama";
pub(crate) const PRIVATE: PrivateKind = PrivateKind {
    registry: Registry::CondaForge,
    package: "ollama",
    version: "0.24.0",
    platforms: &["linux-64", "linux-aarch64", "osx-arm64", "osx-64"],
    program: "ollama",
    has_releases: false,
    settings: &[
        Setting::Parallel,
        Setting::Context,
        Setting::Threads,
        Setting::GpuLayers,
        Setting::PipelineParallel,
        Setting::Batch,
        Setting::FlashAttention,
        Setting::CacheTypeK,
        Setting::CacheTypeV,
        Setting::Thinking,
    ],
    abilities: Abilities {
        format: Some(Format::Gguf),
        split_files: false,
        cache_off: false,
        native: false,
        native_depth: false,
        images: true,
        embeddings: true,
        rerank: false,
    },
    spills_to_ram: true,
    // Ollama embeds llama.cpp and MLX, so it has their libraries and reads llama.cpp's variables.
    build: BuildInfo {
        release_urls: &["https://github.com/ollama/ollama/releases/download/*"],
        releases: Some(&releases::RELEASES),
        library_prefixes: &["libggml", "libllama", "libmtmd", "libmlx"],
        hidden_variables: &["OLLAMA_", "LLAMA_"],
        check: |engine| {
            llama_cpp::check_cache_types(&engine.settings)
                .and_then(|()| llama_cpp::check_variables(engine))
        },
        ..BuildInfo::PLAIN
    },
};

/// The settings that travel with a request. The others are fixed when a server starts.
const PER_REQUEST: &[Setting] =
    &[Setting::Context, Setting::Threads, Setting::GpuLayers, Setting::Batch, Setting::Thinking];
pub(super) struct Ollama;

#[async_trait]
impl Adapter for Ollama {
    fn kind(&self) -> EngineKind {
        let default_for = Some(DefaultFor::ModelName { server_url: users_server_url });
        EngineKind { name: NAME, private: Some(PRIVATE), existing: Some(PER_REQUEST), default_for }
    }

    fn parse_version(&self, output: &str) -> Option<String> {
        between(output, "version is", '\n').map(str::to_owned)
    }

    async fn start(&self, context: StartContext<'_>) -> anyhow::Result<Ready> {
        start(context).await
    }

    async fn connect(
        &self,
        workspace: &Workspace,
        round: &Round,
        url: Url,
        key: Option<ApiKey>,
    ) -> anyhow::Result<Ready> {
        connect(workspace, round, Api::new(&url, key)?).await
    }

    async fn list_models(
        &self,
        url: &Url,
        key: Option<ApiKey>,
    ) -> anyhow::Result<Option<(Url, Vec<String>)>> {
        // A URL with a path, such as `/v1`, asks for the OpenAI-style API.
        if url.path() != "/" {
            return Ok(None);
        }
        Ok(models(&Api::new(url, key)?).await.ok().map(|models| (url.clone(), models)))
    }
}

async fn start(context: StartContext<'_>) -> anyhow::Result<Ready> {
    let StartContext { workspace, round, program, .. } = context;
    let settings = &round.engine.settings;
    let slots = slots(round);
    let key_type = Setting::CacheTypeK.word_in(settings);
    ensure!(
        key_type.unwrap_or("f16") == Setting::CacheTypeV.word_in(settings).unwrap_or("f16"),
        "Ollama has one KV cache type; give cache_type_k and cache_type_v the same"
    );
    let mut files = context.fetch_model().await?;
    let mut variables = vec![("OLLAMA_NUM_PARALLEL", slots.count.to_string())];
    if let Some(on) = Setting::FlashAttention.flag_in(settings) {
        variables.push(("OLLAMA_FLASH_ATTENTION", on.to_string()));
    }
    if let Some(word) = key_type {
        variables.push(("OLLAMA_KV_CACHE_TYPE", word.to_owned()));
    }
    // Otherwise Ollama keeps a model that fits on one GPU there, and the job's other GPUs idle.
    if round.device.ids().len() > 1 {
        variables.push(("OLLAMA_SCHED_SPREAD", "true".to_owned()));
    }

    workspace.progress.phase("starting ollama");
    let server = Server::start(workspace, program, &variables).await?;
    // The second file is the projector, which only a round with images needs.
    files.truncate(if round.workload.has_images() { 2 } else { 1 });
    // Adding a model changes its file's modification time. So Ollama gets the cache's copy and
    // never a user's own file, and the cache then records the new time.
    for file in &mut files {
        let cache = workspace.cache.clone();
        let LocalFile { path, digest, .. } = file.clone();
        file.path = regatta_sources::blocking(move || cache.copy_in(&path, digest)).await?;
    }
    let digest = files[0].digest;
    let served = server.add_gguf(&files).await?;
    for file in &files {
        workspace.cache.insert(&file.path, file.digest)?;
    }

    let request = load_request(MODEL, settings, slots.tokens, context.threads());
    let load_ms =
        Some(server.process.explain(load(workspace, round, &server.api, &request).await).await?);
    let variables: Vec<_> =
        variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let command = format!("{} ollama serve # options {}", variables.join(" "), request["options"]);
    let log = server.process.log();
    let mut facts = EngineFacts {
        version: Some(version(&server.api).await?),
        command: Some(command),
        ..facts::facts(&log)
    };
    if facts.is_on_gpu().is_none() {
        facts.device = loaded(&server.api, MODEL).await?.as_ref().and_then(device_of);
    }
    if facts.is_on_gpu() == Some(false)
        && let Some(gpu) = gpu::expected_gpu(&round.engine, workspace.gpus())
    {
        let fallback = program.fallback.as_ref().map(|warning| warning.message.as_str());
        bail!(gpu::explain_cpu_run(program.version.as_deref(), fallback, gpu, &log));
    }
    let warnings =
        facts::unknown_settings(&facts).into_iter().chain(changed_model(digest, served)).collect();
    let target = embedding_target(&server.api, round, &request)
        .unwrap_or_else(|| target(&server.api, "/api/generate", request, PromptFormat::Rendered));
    Ok(Ready { target, facts, load_ms, process: Some(server.process), warnings })
}

fn changed_model(given: Digest, served: Digest) -> Option<Warning> {
    let message = format!("Ollama served the file {served}, not the run's own {given}");
    let advice = "leave out `version` and `build` for the tested Ollama, which changes no file";
    (served != given).then(|| Warning::new(Code::ModelChanged, message, advice))
}

/// Whether [`idle_gpu_warning`] may have anything to say about this job.
pub fn may_leave_gpu_idle(job: &JobPreview) -> bool {
    job.engine == NAME && job.skipped.is_none()
}

/// Says before a run that a job's build would leave its GPU idle, and how to cure that.
pub fn idle_gpu_warning(spec: &RunSpec, job: &JobPreview, agent: &Agent) -> Option<String> {
    let planned = spec.engines.iter().find(|engine| engine.label == job.engine_label);
    let engine = planned.filter(|_| may_leave_gpu_idle(job))?.on(agent);
    let gpus = agent.hardware.gpus().filter(|gpu| job.device.allows(&gpu.id));
    let gpu = gpu::expected_gpu(&engine, gpus)?;
    let fault = gpu::foreseen_fault(&engine, &agent.inventory.platform, gpu)?;
    Some(format!(
        "Ollama would run on the CPU and not on the {}, so its jobs would fail: {fault}",
        gpu.name
    ))
}
