//! The calls that a private Ollama and the user's own have in common.

use std::time::Instant;

use anyhow::Context as _;
use regatta_load::decode::Protocol;
use regatta_shared::{
    queue::task::Round,
    spec::settings::{Setting, Settings},
};
use serde_json::{Value as Json, json};

use crate::{
    engines::{
        api::Api,
        target::{GenerationParams, PromptFormat, TOP_K, Target},
    },
    executor::Workspace,
};

const EMBED_PATH: &str = "/api/embed";

/// The request that loads the model. Every later request has the same fields, because
/// Ollama restarts its runner when an option changes.
pub(super) fn load_request(
    model: &str,
    settings: &Settings,
    slot_tokens: u64,
    threads: Option<u64>,
) -> Json {
    let number = |setting: Setting| setting.number_in(settings);
    let mut options = json!({"num_ctx": slot_tokens, "top_k": TOP_K, "min_p": 0, "repeat_penalty": 1, "stop": []});
    let chosen = [
        ("num_thread", threads),
        ("num_gpu", number(Setting::GpuLayers)),
        ("num_batch", number(Setting::Batch)),
    ];
    for (option, value) in chosen.into_iter().filter(|(_, value)| value.is_some()) {
        options[option] = value.into();
    }
    // By default Ollama silently truncates a prompt that does not fit.
    json!({"model": model, "raw": true, "truncate": false, "shift": false, "options": options})
}

pub(super) fn target(api: &Api, path: &str, load_request: Json, format: PromptFormat) -> Target {
    Target::new(api, path, Protocol::Ollama, format, move |params: GenerationParams| {
        let mut fields = load_request.clone();
        let options = &mut fields["options"];
        options["num_predict"] = params.output_tokens.into();
        options["seed"] = params.seed.into();
        options["temperature"] = params.sampling.temperature.into();
        options["top_p"] = params.sampling.top_p.into();
        fields
    })
}

/// Absent unless the round embeds texts.
pub(super) fn embedding_target(api: &Api, round: &Round, load_request: &Json) -> Option<Target> {
    let embeds = !round.workload.info().generates();
    embeds.then(|| Target::for_batches(api, EMBED_PATH, embedding_fields(load_request)))
}

/// Ollama fails on a text that does not fit in one batch.
fn embedding_fields(load_request: &Json) -> Json {
    let mut options = load_request["options"].clone();
    if options["num_batch"].is_null() {
        options["num_batch"] = options["num_ctx"].clone();
    }
    json!({"model": load_request["model"], "truncate": false, "options": options})
}

/// Loads the model, and returns how many milliseconds that took.
pub(super) async fn load(
    workspace: &Workspace,
    round: &Round,
    api: &Api,
    fields: &Json,
) -> anyhow::Result<f64> {
    let (path, fields) = if round.workload.info().generates() {
        ("/api/generate", fields.clone())
    } else {
        (EMBED_PATH, embedding_fields(fields))
    };
    workspace.progress.phase("loading the model");
    let started = Instant::now();
    api.post::<Json>(path, &fields).await.context("Ollama cannot load the model")?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

pub(super) async fn version(api: &Api) -> anyhow::Result<String> {
    let answer: Json = api.get("/api/version").await?;
    Ok(answer["version"].as_str().context("it is not an Ollama server")?.to_owned())
}

pub(super) async fn loaded(api: &Api, model: &str) -> anyhow::Result<Option<Json>> {
    let running: Json = api.get("/api/ps").await?;
    Ok(running["models"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|entry| entry["name"] == model)
        .cloned())
}

/// Whether a model that [`loaded`] returned is on a "GPU" or on the "CPU".
pub(super) fn device_of(running: &Json) -> Option<String> {
    running["size_vram"].as_u64().map(|vram| if vram > 0 { "GPU" } else { "CPU" }.into())
}
