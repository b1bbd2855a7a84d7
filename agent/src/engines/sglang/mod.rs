//! The adapter for a private SGLang.

mod facts;
mod flags;
mod reserved;

use anyhow::ensure;
use async_trait::async_trait;
use regatta_shared::spec::{
    engine_kind::{BuildInfo, EngineKind, PrivateKind, Registry},
    settings::{Setting, Value},
    speculation::Speculation,
    workload::Workload,
};
use serde_json::{Value as Json, json};

use super::{
    adapter::{Adapter, Ready, StartContext},
    llama_cpp,
    logs::between,
    pytorch::{self, Models, Server, Startup, memory::KvCacheSize},
};

const PRIVATE: PrivateKind = PrivateKind {
    registry: Registry::Python,
    package: "sglang",
    version: "1.0.1",
    platforms: pytorch::PLATFORMS,
    program: "sglang",
    has_releases: false,
    settings: &[
        Setting::Parallel,
        Setting::Context,
        Setting::Batch,
        Setting::CacheTypeK,
        Setting::CacheTypeV,
        Setting::Thinking,
        Setting::Speculation,
        Setting::DraftModel,
        Setting::DraftTokens,
        Setting::TensorParallel,
        Setting::PipelineParallel,
        Setting::ExpertParallel,
        Setting::DataParallel,
        Setting::MemoryFraction,
        Setting::KvCacheTokens,
        Setting::Dtype,
        Setting::Quantization,
        Setting::Eager,
        Setting::ChunkedPrefill,
        Setting::AttentionBackend,
    ],
    abilities: pytorch::ABILITIES,
    spills_to_ram: false,
    build: BuildInfo {
        program_prefix: "sglang",
        library_prefixes: &["_C", "common_ops"],
        hidden_variables: &["SGLANG_", "SGL_"],
        // Some of the packages that SGLang needs have only pre-releases.
        extra_requirements: |_, _| vec!["--prerelease=allow".to_owned()],
        version_argument: "version",
        check: reserved::check,
        ..pytorch::BUILD
    },
};

pub(super) struct Sglang;

#[async_trait]
impl Adapter for Sglang {
    fn kind(&self) -> EngineKind {
        EngineKind { name: "sglang", private: Some(PRIVATE), existing: None, default_for: None }
    }

    fn parse_version(&self, output: &str) -> Option<String> {
        between(output, "sglang version:", '\n').map(str::to_owned)
    }

    async fn start(&self, context: StartContext<'_>) -> anyhow::Result<Ready> {
        let round = context.round;
        let settings = &round.engine.settings;
        llama_cpp::check_prompts(context).await?;
        let models = Models::stage(context).await?;
        let slots = pytorch::slots(round);
        let mut arguments = flags::for_server(&models, settings, slots, &round.workload);
        if let Some(size) = KvCacheSize::in_ram(context) {
            arguments.extend(args!["--max-total-tokens", size.tokens]);
        }
        if Setting::Eager.flag_in(settings) == Some(true) {
            arguments.extend(flags::for_eager(self.version(context).await?.as_deref()));
        }
        if pytorch::lacks_tool_parser(round) {
            arguments.extend(args!["--tool-call-parser", "auto"]);
        }
        let startup = Startup {
            arguments,
            variables: variables(&round.workload),
            cache_variables: &["SGLANG_CACHE_DIR"],
            health_paths: &["/ready", "/health"],
        };
        let server = Server::start(context, startup).await?;

        let info: Json = match server.api.get("/server_info").await {
            Ok(info) => info,
            Err(_) => server.api.get("/get_server_info").await.unwrap_or_default(),
        };
        let mut facts = facts::facts(&info);
        let method = Speculation::of(settings);
        ensure!(
            method.is_none() || info.get("speculative_algorithm") != Some(&Json::Null),
            "SGLang started without speculation; see `regatta logs`"
        );
        if let Some(method) = method
            && info["speculative_algorithm"].is_string()
        {
            facts.settings.insert(Setting::Speculation, Value::Word(method.to_string()));
        }
        let extra_fields = method.map(|_| json!({"return_spec_tokens_details": true}));
        Ok(server.ready(context, facts, extra_fields.unwrap_or_default()))
    }
}

fn variables(workload: &Workload) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("SGLANG_HOST_IP", "127.0.0.1".to_owned()),
        // Otherwise a stop waits for the requests of a round that was cancelled.
        ("SGLANG_FORCE_SHUTDOWN", "1".to_owned()),
    ];
    if workload.has_images() && !workload.cache.is_on() {
        variables.push(("SGLANG_VLM_CACHE_SIZE_MB", "0".to_owned()));
    }
    variables
}

impl Sglang {
    async fn version(&self, context: StartContext<'_>) -> anyhow::Result<Option<String>> {
        let StartContext { workspace, program, .. } = context;
        if program.version.is_some() {
            return Ok(program.version.clone());
        }
        let command = program.command().arg(PRIVATE.build.version_argument);
        Ok(self.parse_version(&workspace.output_of(&program.executor, command).await?))
    }
}
