//! Any server that already runs and speaks OpenAI's chat API.

use anyhow::{Context as _, bail};
use futures_util::future::BoxFuture;
use regatta_load::{ApiKey, decode::Protocol};
use regatta_shared::{
    engine::{EngineFacts, EngineKind},
    task::Round,
    text,
    warning::{Code, Warning},
    workload::Cache,
};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use url::Url;

use super::{Adapter, Api, Form, Ready, Target, api::Refused, llama_cpp};
use crate::task::Site;

pub(super) struct OpenAi;

#[derive(Deserialize)]
pub(super) struct Listed {
    pub(super) id: String,
    owned_by: Option<String>,
}

impl Adapter for OpenAi {
    fn kind(&self) -> EngineKind {
        EngineKind { name: "openai", private: None, existing: Some(&[]) }
    }

    fn start<'a>(&self, site: &'a Site, round: &'a Round) -> BoxFuture<'a, anyhow::Result<Ready>> {
        Box::pin(reach(site, round))
    }
}

/// People give the server's root, its `/v1`, or the whole endpoint.
pub(super) fn api(url: &Url, key: Option<ApiKey>) -> anyhow::Result<Api> {
    let (mut base, path) = (url.clone(), url.path().trim_end_matches('/'));
    let path = path.trim_end_matches("/completions").trim_end_matches("/chat");
    base.set_path(if path.is_empty() { "/v1" } else { path });
    Api::new(&base, key)
}

/// The models that a server lists. Not every server does.
pub(super) async fn models(api: &Api) -> anyhow::Result<Vec<Listed>> {
    let error = match api.get::<Json>("/models").await {
        Ok(mut list) => return Ok(serde_json::from_value(list["data"].take()).unwrap_or_default()),
        Err(error) => error,
    };
    match error.downcast_ref::<Refused>().map(|refused| refused.status) {
        Some(StatusCode::UNAUTHORIZED) => Err(error.context(
            "the server wants an API key; set REGATTA_API_KEY, or the variable in `api_key_env`, where the agent runs",
        )),
        Some(_) => Ok(Vec::new()),
        None => Err(error.context("cannot reach the server; check that it runs, and `url`")),
    }
}

async fn reach(site: &Site, round: &Round) -> anyhow::Result<Ready> {
    let workload = &round.workload;
    let (url, key) =
        super::existing(site, &round.engine.launch)?.context("the engine has no `url`")?;
    let api = api(&url, key.clone())?;
    site.progress.phase("reaching the server");
    let listed = models(&api).await?;
    let (model, warning) = served_name(&round.model, &listed)?;

    let mut fields = json!({
        "model": model,
        "stream": true,
        "stream_options": {"include_usage": true},
        "max_tokens": workload.output_tokens,
        "temperature": workload.sampling.temperature,
        "top_p": workload.sampling.top_p,
    });
    if workload.forces_length() {
        fields["ignore_eos"] = true.into();
    }
    // Greedy decoding needs no seed, and with one some servers stop batching.
    if workload.sampling.temperature > 0.0 {
        fields["seed"] = workload.seed.into();
    }
    let mut facts = EngineFacts::default();
    if listed.iter().any(|model| model.owned_by.as_deref() == Some("llamacpp")) {
        fields["cache_prompt"] = (workload.cache == Cache::Warm).into();
        let root = Api::new(&api.url("/").join("..")?, key.clone())?;
        facts = llama_cpp::facts_in_props(&root.get("/props").await.unwrap_or_default());
    }
    (facts.build, facts.served_model) = (api.url("").into(), Some(model));
    let target = Target {
        url: api.url("/chat/completions"),
        key,
        protocol: Protocol::OpenAi,
        fields,
        optional: &["ignore_eos", "stream_options", "seed"],
        form: Form::Chat,
    };
    Ok(Ready {
        target,
        facts,
        load_ms: None,
        process: None,
        warnings: warning.into_iter().collect(),
    })
}

/// Some servers answer to any name, so a result could carry the name of a model that never ran.
fn served_name(name: &str, listed: &[Listed]) -> anyhow::Result<(String, Option<Warning>)> {
    let ids: Vec<_> = listed.iter().map(|model| model.id.as_str()).collect();
    let same = ids
        .iter()
        .find(|id| id.trim_end_matches(":latest").eq_ignore_ascii_case(name) || **id == name);
    match (same, &ids[..]) {
        (Some(id), _) => Ok((id.to_string(), None)),
        (None, []) => Ok((name.to_owned(), None)),
        (None, [only]) => {
            let message =
                format!("the server has only the model {only}, so that was measured as {name}");
            let advice = "give the model that name in the plan if it is the right one";
            Ok((only.to_string(), Some(Warning::new(Code::ModelName, message, advice))))
        }
        (None, _) => bail!("the server has no model {name}; {}", text::suggest(name, &ids)),
    }
}
