//! The adapter for a private vLLM.

mod facts;
mod flags;
mod reserved;

use anyhow::ensure;
use async_trait::async_trait;
use regatta_shared::spec::{
    engine_kind::{BuildInfo, EngineKind, PrivateKind, Registry},
    settings::Setting,
};
use serde_json::Value as Json;

use super::{
    adapter::{Adapter, Ready, StartContext},
    pytorch::{self, Models, Server, Startup, memory::KvCacheSize},
};

pub(super) const PRIVATE: PrivateKind = PrivateKind {
    registry: Registry::Python,
    package: "vllm",
    version: "0.32.0",
    platforms: pytorch::PLATFORMS,
    program: "vllm",
    has_releases: false,
    settings: &[
        Setting::Parallel,
        Setting::Context,
        Setting::Threads,
        Setting::Batch,
        Setting::CacheTypeK,
        Setting::CacheTypeV,
        Setting::Thinking,
        Setting::Speculation,
        Setting::DraftModel,
        Setting::DraftTokens,
        Setting::NgramSize,
        Setting::TensorParallel,
        Setting::PipelineParallel,
        Setting::ExpertParallel,
        Setting::DataParallel,
        Setting::MemoryFraction,
        Setting::KvCacheMib,
        Setting::Dtype,
        Setting::Quantization,
        Setting::Eager,
        Setting::ChunkedPrefill,
        Setting::AttentionBackend,
    ],
    abilities: pytorch::ABILITIES,
    spills_to_ram: false,
    build: BuildInfo {
        program_prefix: "vllm",
        library_prefixes: &["_C", "_moe_C"],
        hidden_variables: &["VLLM_"],
        takes_torch_for_driver: true,
        kernels_argument: Some("download-kernels"),
        check: reserved::check,
        ..pytorch::BUILD
    },
};

const CACHE_VARIABLES: &[&str] = &[
    "VLLM_CACHE_ROOT",
    "FLASHINFER_WORKSPACE_BASE",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
];

pub(super) struct Vllm;

#[async_trait]
impl Adapter for Vllm {
    fn kind(&self) -> EngineKind {
        EngineKind { name: "vllm", private: Some(PRIVATE), existing: None, default_for: None }
    }

    fn parse_version(&self, output: &str) -> Option<String> {
        let is_version = |line: &&str| line.starts_with(|first: char| first.is_ascii_digit());
        output.lines().rfind(is_version).map(str::to_owned)
    }

    async fn start(&self, context: StartContext<'_>) -> anyhow::Result<Ready> {
        let StartContext { workspace, round, .. } = context;
        let settings = &round.engine.settings;
        ensure!(
            !pytorch::lacks_tool_parser(round),
            "vLLM finds tool calls only with a parser for the model; name one, as in args = \
             [\"--enable-auto-tool-choice\", \"--tool-call-parser\", \"hermes\"]"
        );
        let models = Models::stage(context).await?;
        let slots = pytorch::slots(round);
        let weights_bytes = round.weights.as_ref().and_then(|weights| weights.shape);
        let weights_bytes = weights_bytes.map(|shape| shape.weights_bytes);
        let mut arguments = flags::for_server(&models, settings, slots, &round.workload);
        if let Some(size) = KvCacheSize::in_ram(context) {
            let gpu_bytes = workspace.gpus().first().and_then(|gpu| gpu.memory_bytes);
            arguments.extend(flags::for_ram(size, weights_bytes.unwrap_or(0), gpu_bytes));
        }
        let startup = Startup {
            arguments,
            variables: variables(context),
            cache_variables: CACHE_VARIABLES,
            health_paths: &["/health"],
        };
        let server = Server::start(context, startup).await?;

        let log = server.process.log();
        let mut facts = facts::read(&server.api, &log, slots.count, weights_bytes).await;
        let speculation = flags::speculation(settings);
        ensure!(
            speculation.is_empty() || !log.contains("speculative_config=None"),
            "vLLM started without speculation; see `regatta logs`"
        );
        facts.settings.extend(speculation);
        Ok(server.ready(context, facts, Json::Null))
    }
}

fn variables(context: StartContext<'_>) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("VLLM_NO_USAGE_STATS", "1".to_owned()),
        ("VLLM_HOST_IP", "127.0.0.1".to_owned()),
        // The agent has its own limit on a start.
        ("VLLM_ENGINE_READY_TIMEOUT_S", "3600".to_owned()),
    ];
    // Unless its threads are left unbound, the CPU build chooses their number itself.
    if let Some(threads) = Setting::Threads.number_in(&context.round.engine.settings) {
        variables.push(("VLLM_CPU_OMP_THREADS_BIND", "nobind".to_owned()));
        variables.push(("OMP_NUM_THREADS", threads.to_string()));
    }
    variables
}
