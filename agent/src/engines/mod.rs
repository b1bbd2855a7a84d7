//! Engine adapters. To add an engine, write its module and add a line to [`ADAPTERS`].

/// A list of command-line arguments, from values of any types that can be displayed.
macro_rules! args {
    ($($argument:expr),* $(,)?) => { vec![$($argument.to_string()),*] };
}

mod adapter;
mod api;
mod litert_lm;
pub(crate) mod llama_cpp;
mod logs;
pub(crate) mod metrics_page;
mod mlx;
pub(crate) mod ollama;
mod openai;
mod prompt;
mod pytorch;
mod reserved;
mod sglang;
mod target;
mod template;
pub(crate) mod transformers;
mod versions;
mod vllm;
mod warnings;

use anyhow::Context as _;
use regatta_load::ApiKey;
use regatta_shared::spec::engine_kind::EngineKind;
use url::Url;

pub use self::versions::EngineCatalog;
pub(crate) use self::{
    adapter::{Adapter, Answered, PromptRunner, Ready, Repeat, StartContext, Tool, slots},
    prompt::{Chat, ChatMessage, Prompt, image_tag},
    target::{GenerationParams, Target},
    template::Dropped,
    warnings::engine_warnings,
};
use crate::policy::Policy;

/// [`served_models`] tries the adapters in this order, so the one that accepts any server is last.
pub(crate) const ADAPTERS: &[&dyn Adapter] = &[
    &llama_cpp::LlamaCpp,
    &ollama::Ollama,
    &litert_lm::LiteRtLm,
    &mlx::Mlx,
    &vllm::Vllm,
    &sglang::Sglang,
    &openai::OpenAi,
];

/// The engines that a plan may name.
pub fn catalog() -> Vec<EngineKind> {
    ADAPTERS.iter().map(|adapter| adapter.kind()).collect()
}

/// For a server that already runs, returns its engine kind, its base URL and its models.
pub async fn served_models(url: &Url) -> anyhow::Result<(&'static str, Url, Vec<String>)> {
    let key = Policy::Open.api_key(None)?;
    for adapter in ADAPTERS {
        if let Some((base, models)) = adapter.list_models(url, key.clone()).await? {
            // The caller sends one of these names back to the server, so only a long key is masked.
            let models = match key.filter(ApiKey::is_long) {
                Some(key) => models.iter().map(|model| key.redact_name(model)).collect(),
                None => models,
            };
            return Ok((adapter.kind().name, base, models));
        }
    }
    anyhow::bail!("no engine recognises the server at {url}")
}

pub(crate) fn adapter(kind: &str) -> anyhow::Result<&'static dyn Adapter> {
    let adapter = ADAPTERS.iter().copied().find(|adapter| adapter.kind().name == kind);
    adapter.with_context(|| format!("this agent does not know the engine {kind}; upgrade it"))
}
