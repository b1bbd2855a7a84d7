//! What the adapters of vLLM and SGLang share. Both are servers built on PyTorch that run several
//! workers, compile kernels as they start, and take their memory at the start.

mod compile_cache;
mod failure;
pub(super) mod memory;
pub(super) mod options;
mod requests;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use regatta_shared::{
    base::warning::{Code, Warning},
    queue::task::Round,
    spec::{
        engine::{Abilities, EngineFacts, arguments},
        engine_kind::BuildInfo,
        model::{Format, part_path},
        settings::{Setting, Settings},
        slots::{CONTEXT_STEP, Slots},
    },
};
use reqwest::StatusCode;
use serde_json::Value as Json;

use self::compile_cache::CompileCache;
use super::{
    adapter::{self, Ready, StartContext},
    api::{Api, Refused},
};
use crate::{
    executor::LocalFile,
    process::{Invocation, Process},
};

pub(super) const PLATFORMS: &[&str] = &["linux-64+cuda", "linux-aarch64+cuda"];
pub(super) const ABILITIES: Abilities = Abilities {
    format: Some(Format::Safetensors),
    split_files: true,
    cache_off: true,
    native: false,
    native_depth: false,
    images: true,
    embeddings: true,
    rerank: true,
};
pub(super) const BUILD: BuildInfo = BuildInfo {
    has_images: true,
    // The images have their programs on the PATH.
    image_folder: "",
    is_large: true,
    needs_rendered_input: true,
    parse_error: Some(failure::parse_error),
    takes_args: true,
    ..BuildInfo::PLAIN
};
/// The model's name in the server.
pub(super) const MODEL_NAME: &str = "model";

const DRAFT_FOLDER: &str = ".draft";
const LOOPBACK_INTERFACE: &str = if cfg!(target_os = "macos") { "lo0" } else { "lo" };
/// SGLang's `/health` generates a token before it answers.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEALTH_BYTES: usize = 64 << 10;

/// How one engine's server is started.
pub(super) struct Startup {
    /// Everything but the address.
    pub(super) arguments: Vec<String>,
    pub(super) variables: Vec<(&'static str, String)>,
    /// The variables that name folders for compiled kernels.
    pub(super) cache_variables: &'static [&'static str],
    /// The first of these that the server has tells whether it is ready.
    pub(super) health_paths: &'static [&'static str],
}

/// The folders of a round's models, as the server sees them.
pub(super) struct Models {
    pub(super) model: PathBuf,
    pub(super) draft: Option<PathBuf>,
}

/// A server that has become ready.
pub(super) struct Server {
    pub(super) api: Api,
    pub(super) process: Arc<Process>,
    command: String,
    load_ms: f64,
    warnings: Vec<Warning>,
}

impl Models {
    pub(super) async fn stage(context: StartContext<'_>) -> anyhow::Result<Self> {
        let StartContext { workspace, round, program, .. } = context;
        for file in context.fetch_model().await? {
            program.executor.stage(&LocalFile { name: part_path(&file.name), ..file }).await?;
        }
        let model = program.executor.folder().to_owned();
        let Some(source) = round.engine.draft_model() else {
            return Ok(Self { model, draft: None });
        };
        for file in workspace.fetch_files(&source.files).await? {
            let name = format!("{DRAFT_FOLDER}/{}", part_path(&file.name));
            program.executor.stage(&LocalFile { name, ..file }).await?;
        }
        Ok(Self { draft: Some(model.join(DRAFT_FOLDER)), model })
    }
}

impl Server {
    pub(super) async fn start(context: StartContext<'_>, startup: Startup) -> anyhow::Result<Self> {
        let StartContext { workspace, round, program, .. } = context;
        let Startup { mut arguments, variables, cache_variables, health_paths } = startup;
        let kind = &round.engine.kind;
        arguments.extend(round.engine.args.clone());
        let cache = CompileCache::open(workspace, program, kind).await?;
        let (api, port) = Api::on_free_port()?;
        let command = without_network(program.command(), program.executor.folder())
            .envs(variables)
            .envs(cache.variables(cache_variables))
            .args(&arguments)
            .args(args!["--host", program.executor.listen_address(), "--port", port]);
        let command = Invocation { has_workers: true, is_activated: true, ..command };

        workspace.progress.phase(format!("starting {kind}, which can take minutes"));
        let started = Instant::now();
        let process = workspace.spawn(&program.executor, command, Some(port)).await?;
        let outcome = process.wait_until_ready(|| is_ready(&api, health_paths)).await;
        outcome.map_err(|error| anyhow!(failure::with_fix(format!("{error:#}"))))?;
        let load_ms = started.elapsed().as_secs_f64() * 1e3;

        let command = describe(kind, &arguments, program.executor.folder());
        let warnings = Vec::from_iter(cache.warning().await);
        Ok(Self { api, process, command, load_ms, warnings })
    }

    /// `extra_fields` go into every request that generates text.
    pub(super) fn ready(
        mut self,
        context: StartContext<'_>,
        facts: EngineFacts,
        extra_fields: Json,
    ) -> Ready {
        if facts.is_on_gpu() == Some(false) {
            self.warnings.extend(context.workspace.gpus().first().map(|gpu| {
                let message =
                    format!("the engine ran on the CPU, although the machine has a {}", gpu.name);
                Warning::new(Code::UnusedGpu, message, "use a build or an `image` for the GPU")
            }));
        }
        if facts.device.is_none() {
            let message = "this version does not report its device and its settings as expected";
            let advice = "`regatta logs` shows what it ran with";
            self.warnings.push(Warning::new(Code::UnknownSettings, message, advice));
        }
        Ready {
            target: requests::target(&self.api, context.round, extra_fields),
            facts: EngineFacts { command: Some(self.command), ..facts },
            load_ms: Some(self.load_ms),
            process: Some(self.process),
            warnings: self.warnings,
        }
    }
}

/// The requests that each replica runs at once, and the most tokens that one may have.
pub(super) fn slots(round: &Round) -> Slots {
    let slots = adapter::slots(round);
    if round.engine.settings.contains_key(&Setting::Context) {
        return slots;
    }
    // SGLang keeps some tokens of a request's context for itself and for drafts. Neither engine
    // sets memory aside for the context, so the margin costs nothing.
    let limit = round.weights.as_ref().and_then(|weights| weights.shape?.max_context);
    Slots { tokens: (slots.tokens + CONTEXT_STEP).min(limit.unwrap_or(u64::MAX)), ..slots }
}

/// Whether the round sends tools to the chat endpoint, which needs a parser for the model's calls,
/// and the plan's `args` name none.
pub(super) fn lacks_tool_parser(round: &Round) -> bool {
    let workload = &round.workload;
    let is_parsed = workload.uses_tools() && (workload.info().graded || workload.has_images());
    is_parsed && arguments::flag_names(&round.engine.args).all(|flag| flag != "--tool-call-parser")
}

/// The flag and the value for each of these settings that the plan gives.
pub(super) fn flags_for(settings: &Settings, flags: &[(Setting, &str)]) -> Vec<String> {
    let given =
        flags.iter().filter_map(|(setting, flag)| Some(args![flag, settings.get(setting)?]));
    given.flatten().collect()
}

/// Keeps the workers' own sockets on loopback, and the server away from the Hub. With an empty Hub
/// cache, a model cannot load code from elsewhere.
pub(super) fn without_network(command: Invocation, folder: &Path) -> Invocation {
    let hub = folder.join(".hub");
    command
        .envs([("HF_HOME", &hub), ("HF_HUB_CACHE", &hub)])
        .envs([("HF_HUB_OFFLINE", "1"), ("DO_NOT_TRACK", "1"), ("PYTHONUNBUFFERED", "1")])
        .envs([
            ("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACE),
            ("NCCL_SOCKET_IFNAME", LOOPBACK_INTERFACE),
        ])
        // SGLang sends its warm-up to itself, which must not go through the machine's proxy.
        .env("no_proxy", no_proxy())
}

fn no_proxy() -> String {
    let inherited = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY"));
    inherited.map_or("127.0.0.1".to_owned(), |hosts| format!("127.0.0.1,{hosts}"))
}

async fn is_ready(api: &Api, paths: &[&str]) -> bool {
    for path in paths {
        let Err(error) = api.get_text(path, HEALTH_TIMEOUT, MAX_HEALTH_BYTES).await else {
            return true;
        };
        let status = error.downcast_ref::<Refused>().map(|refused| refused.status);
        if status != Some(StatusCode::NOT_FOUND) {
            break;
        }
    }
    false
}

/// The command line without this machine's paths.
fn describe(program: &str, words: &[String], folder: &Path) -> String {
    let draft = folder.join(DRAFT_FOLDER).display().to_string();
    let model = folder.display().to_string();
    let words =
        words.iter().map(|word| word.replace(&draft, "DRAFT_MODEL").replace(&model, "MODEL"));
    format!("{program} {}", arguments::describe(&Vec::from_iter(words)))
}
