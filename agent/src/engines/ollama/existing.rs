//! Connects to the user's own Ollama, with the models that it has pulled.

use anyhow::{Context as _, ensure};
use regatta_shared::{
    base::{
        text,
        warning::{Code, Warning},
    },
    queue::task::Round,
    spec::{
        engine::EngineFacts,
        settings::{Setting, Value},
        slots::CONTEXT_STEP,
        workload::Cache,
    },
};
use serde_json::{Value as Json, json};

use super::requests::{device_of, embedding_target, load, load_request, loaded, target, version};
use crate::{
    engines::{adapter::Ready, api::Api, target::PromptFormat},
    executor::Workspace,
};

/// The smallest context asked of the user's server, where prompts cannot be counted beforehand.
const MIN_CONTEXT: u32 = 4_096;
const DEFAULT_PORT: u16 = 11_434;

/// The URL that Ollama's own client would use.
pub(super) fn users_server_url() -> String {
    let host = std::env::var("OLLAMA_HOST").ok().filter(|host| !host.is_empty());
    let host = host.unwrap_or("127.0.0.1".into()).replace("0.0.0.0", "127.0.0.1");
    match host.rsplit_once(':') {
        _ if host.contains("://") => host,
        Some(("", port)) => format!("http://127.0.0.1:{port}"),
        Some((_, port)) if !port.ends_with(']') => format!("http://{host}"),
        _ => format!("http://{host}:{DEFAULT_PORT}"),
    }
}

pub(super) async fn connect(
    workspace: &Workspace,
    round: &Round,
    api: Api,
) -> anyhow::Result<Ready> {
    let Round { engine, workload, .. } = round;
    let version = version(&api).await.context("cannot reach Ollama")?;
    let model = pulled_name(&round.model, &models(&api).await?)?;
    let needed = workload.longest_prompt().unwrap_or(0) + workload.output_tokens;
    let default_context = u64::from(needed.max(MIN_CONTEXT - 1) + 1).next_multiple_of(CONTEXT_STEP);
    let number = |setting: Setting| setting.number_in(&engine.settings);
    let mut fields = load_request(
        &model,
        &engine.settings,
        number(Setting::Context).unwrap_or(default_context),
        number(Setting::Threads),
    );
    let thinking = Setting::Thinking.flag_in(&engine.settings);

    let was_loaded = loaded(&api, &model).await?.is_some();
    let load_ms = load(workspace, round, &api, &fields).await?;
    let running = loaded(&api, &model).await?.unwrap_or_default();
    let context =
        running["context_length"].as_u64().map(|tokens| (Setting::Context, Value::Number(tokens)));
    let facts = EngineFacts {
        build: engine.launch.url().unwrap_or_default().to_owned(),
        version: Some(version),
        device: device_of(&running),
        settings: context.into_iter().collect(),
        served_model: Some(model),
        ..EngineFacts::default()
    };

    let load_ms = (!was_loaded).then_some(load_ms);
    let mut warnings = Vec::new();
    if let Some(target) = embedding_target(&api, round, &fields) {
        return Ok(Ready { target, facts, load_ms, process: None, warnings });
    }
    let target = match template_frame(&api, &fields, thinking).await {
        Some(format) => target(&api, "/api/generate", fields, format)
            .with_chat_fields("/api/chat", json!({"raw": null, "think": thinking})),
        None => {
            let message = "this Ollama does not show its template, so that part of each prompt \
                           may come from its cache";
            let advice = "upgrade Ollama, or leave out `url` for a private server";
            if workload.cache == Cache::Cold {
                warnings.push(Warning::new(Code::CacheUnverified, message, advice));
            }
            fields["raw"] = Json::Null;
            fields["think"] = thinking.into();
            target(&api, "/api/chat", fields, PromptFormat::Chat)
        }
    };
    Ok(Ready { target, facts, load_ms, process: None, warnings })
}

/// Finds the text that the model's template puts around a user's message. Prompts can then be sent
/// raw and differ from their first token, which is the only way to defeat Ollama's cache.
async fn template_frame(api: &Api, fields: &Json, thinking: Option<bool>) -> Option<PromptFormat> {
    const PLACEHOLDER: &str = "REGATTA-PLACEHOLDER";
    let mut request = fields.clone();
    request["messages"] = json!([{"role": "user", "content": PLACEHOLDER}]);
    request["stream"] = false.into();
    request["_debug_render_only"] = true.into();
    request["options"]["num_predict"] = 1.into();
    request["think"] = thinking.into();
    let answer: Json = api.post("/api/chat", &request).await.ok()?;
    let (before, after) =
        answer["_debug_info"]["rendered_template"].as_str()?.split_once(PLACEHOLDER)?;
    Some(PromptFormat::Framed { before: before.to_owned(), after: after.to_owned() })
}

pub(super) async fn models(api: &Api) -> anyhow::Result<Vec<String>> {
    let tags: Json = api.get("/api/tags").await?;
    // llama-server also answers this path, but it adds a `data` key.
    ensure!(tags["data"].is_null(), "it is not an Ollama server");
    let models = tags["models"].as_array().context("it is not an Ollama server")?;
    Ok(models.iter().filter_map(|model| model["name"].as_str()).map(str::to_owned).collect())
}

fn pulled_name(name: &str, pulled: &[String]) -> anyhow::Result<String> {
    let tagged = format!("{name}:latest");
    let is_match =
        |known: &&String| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(&tagged);
    pulled.iter().find(is_match).cloned().with_context(|| {
        let choices = text::suggest(name, &pulled.iter().map(String::as_str).collect::<Vec<_>>());
        format!("Ollama has no model {name}; run `ollama pull {name}` ({choices})")
    })
}
