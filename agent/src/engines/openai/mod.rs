//! The adapter for any server that already runs and speaks OpenAI's chat API.

mod models;

use async_trait::async_trait;
use regatta_load::{ApiKey, decode::Protocol};
use regatta_shared::{
    base::text,
    queue::task::Round,
    spec::{
        engine::EngineFacts,
        engine_kind::{DefaultFor, EngineKind},
        settings::{Setting, Value},
        workload::{Cache, Operation},
    },
};
use serde_json::{Value as Json, json};
use url::Url;

use self::models::{ListedModel, Served};
use super::{
    adapter::{Adapter, Ready},
    api::Api,
    llama_cpp,
    target::{GenerationParams, NEW_LIMIT, OLD_LIMIT, PromptFormat, TOP_K, Target},
    template::Dropped,
};
use crate::executor::Workspace;

pub(super) struct OpenAi;

/// The servers whose extra fields are known. The `owned_by` of their models identifies them.
#[derive(Clone, Copy, PartialEq)]
enum Server {
    LlamaCpp,
    Vllm,
    Sglang,
    LiteRtLm,
}

const OWNERS: [(&str, Server, &str); 4] = [
    ("llamacpp", Server::LlamaCpp, "llama-cpp"),
    ("vllm", Server::Vllm, "vllm"),
    ("sglang", Server::Sglang, "sglang"),
    ("litert-lm", Server::LiteRtLm, "litert-lm"),
];

/// The fields that a strict server may refuse. Those whose loss changes the replies come last.
const OPTIONAL: &[&str] =
    &[OLD_LIMIT, "ignore_eos", "cache_salt", "seed", "stream_options", "top_p", "temperature"];

#[async_trait]
impl Adapter for OpenAi {
    fn kind(&self) -> EngineKind {
        EngineKind {
            name: "openai",
            private: None,
            existing: Some(&[Setting::Thinking]),
            default_for: Some(DefaultFor::AnyServer),
        }
    }

    async fn connect(
        &self,
        workspace: &Workspace,
        round: &Round,
        url: Url,
        key: Option<ApiKey>,
    ) -> anyhow::Result<Ready> {
        connect(workspace, round, url, key).await
    }

    async fn list_models(
        &self,
        url: &Url,
        key: Option<ApiKey>,
    ) -> anyhow::Result<Option<(Url, Vec<String>)>> {
        let api = api(url, key)?;
        let ids = models::list(&api).await?.into_iter().map(|model| model.id).collect();
        Ok(Some((api.url(""), ids)))
    }
}

/// The URL may be the server's root, its `/v1`, or the whole endpoint.
fn api(url: &Url, key: Option<ApiKey>) -> anyhow::Result<Api> {
    let mut base = url.clone();
    let path = url.path().trim_end_matches('/');
    let path = path.trim_end_matches("/completions").trim_end_matches("/chat");
    base.set_path(if path.is_empty() { "/v1" } else { path });
    Api::new(&base, key)
}

async fn connect(
    workspace: &Workspace,
    round: &Round,
    url: Url,
    key: Option<ApiKey>,
) -> anyhow::Result<Ready> {
    let api = api(&url, key)?;
    workspace.progress.phase("reaching the server");
    let listed = models::list(&api).await?;
    let Served { name: model, entry, warning } = models::find(&api, &round.model, &listed).await?;
    let (server, mut facts, template) = recognize(&api.parent(), entry).await;
    facts.build = api.url("").into();
    facts.served_model = Some(model.clone());

    let dropped = Dropped::by_source(template.as_deref(), &round.workload);
    let warnings = warning.into_iter().chain(dropped.warning()).collect();
    let target = target(&api, model, server, round);
    Ok(Ready { target, facts, load_ms: None, process: None, warnings })
}

/// The endpoint for a round's workload. The base of `api` ends in `/v1`.
fn target(api: &Api, model: String, server: Option<Server>, round: &Round) -> Target {
    match round.workload.info().operation {
        Operation::Embed => {
            return Target::for_batches(api, "/embeddings", json!({"model": model}));
        }
        Operation::Rerank => return Target::for_batches(api, "/rerank", json!({"model": model})),
        Operation::Generate => {}
    }
    let cache = round.workload.cache;
    let thinking = Setting::Thinking.flag_in(&round.engine.settings);
    let fields = move |params| fields(params, &model, server, cache, thinking);
    let mut target =
        Target::new(api, "/chat/completions", Protocol::OpenAi, PromptFormat::Chat, fields);
    target.optional = OPTIONAL;
    target.takes_salt =
        cache != Cache::Warm && matches!(server, Some(Server::Vllm | Server::Sglang));
    target
}

/// Also returns the chat template, if the server shows it. `root` is the server without its `/v1`.
async fn recognize(
    root: &Api,
    model: Option<&ListedModel>,
) -> (Option<Server>, EngineFacts, Option<String>) {
    let owner = model.and_then(|model| model.owned_by.as_deref());
    let Some((_, server, name)) = OWNERS.into_iter().find(|(known, ..)| owner == Some(known))
    else {
        return (None, EngineFacts::default(), None);
    };
    let mut facts = EngineFacts::default();
    let mut template = None;
    let version_paths: &[_] = match server {
        Server::Vllm => &["/version"],
        Server::Sglang => &["/server_info", "/get_server_info"],
        Server::LiteRtLm => &[],
        Server::LlamaCpp => {
            let props: Json = root.get("/props").await.unwrap_or_default();
            facts = llama_cpp::facts_in_props(&props);
            let templates = [&props["chat_template_tool_use"], &props["chat_template"]];
            template = templates.into_iter().find_map(Json::as_str).map(str::to_owned);
            &[]
        }
    };
    for path in version_paths {
        if facts.version.is_none() {
            // SGLang's answer has all its arguments, keys among them, so only the version is kept.
            let answer: Json = root.get(path).await.unwrap_or_default();
            facts.version = answer["version"].as_str().map(|version| text::shorten(version, 100));
        }
    }
    let context = model.and_then(|model| model.max_model_len.as_u64());
    facts.settings.extend(context.map(|tokens| (Setting::Context, Value::Number(tokens))));
    (Some(server), EngineFacts { server: Some(name.to_owned()), ..facts }, template)
}

fn fields(
    params: GenerationParams,
    model: &str,
    server: Option<Server>,
    cache: Cache,
    thinking: Option<bool>,
) -> Json {
    let is_litert = server == Some(Server::LiteRtLm);
    let mut fields = params.openai_fields(if is_litert { NEW_LIMIT } else { OLD_LIMIT });
    fields["model"] = model.into();
    if params.forced {
        fields["ignore_eos"] = true.into();
    }
    // Greedy decoding needs no seed, and a seed makes some servers stop batching.
    if !params.is_greedy() {
        fields["seed"] = params.seed.into();
    }
    match thinking {
        Some(on) if is_litert => {
            fields["reasoning_effort"] = if on { "medium" } else { "none" }.into()
        }
        Some(on) => fields["chat_template_kwargs"] = json!({"enable_thinking": on}),
        None => {}
    }
    // Unless they are set, these come from the model's generation_config.json or the server's defaults.
    match server {
        Some(Server::LlamaCpp) => {
            fields["top_k"] = TOP_K.into();
            fields["min_p"] = 0.into();
            fields["repeat_penalty"] = 1.into();
            fields["cache_prompt"] = cache.is_on().into();
        }
        Some(Server::Vllm | Server::Sglang) => {
            fields["top_k"] = TOP_K.into();
            fields["min_p"] = 0.into();
            fields["repetition_penalty"] = 1.into();
            // A request that the time cap cuts off then has a true token count too.
            fields["stream_options"]["continuous_usage_stats"] = true.into();
        }
        Some(Server::LiteRtLm) | None => {}
    }
    fields
}
