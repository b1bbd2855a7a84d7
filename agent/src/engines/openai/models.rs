//! Reads a server's list of models, and finds the name under which it serves the plan's model.

use anyhow::bail;
use regatta_shared::base::{
    text,
    warning::{Code, Warning},
};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::engines::{
    api::{Api, Refused},
    target::{NEW_LIMIT, OLD_LIMIT},
};

/// A name that no server has a model for.
const UNKNOWN_MODEL: &str = "regatta-no-such-model";

#[derive(Deserialize)]
pub(super) struct ListedModel {
    pub(super) id: String,
    pub(super) owned_by: Option<String>,
    #[serde(default)]
    pub(super) max_model_len: Json,
    #[serde(default)]
    aliases: Json,
    #[serde(default)]
    meta: Json,
}

/// The model that a round's requests ask for.
pub(super) struct Served<'a> {
    pub(super) name: String,
    /// Absent for a model that the server does not list.
    pub(super) entry: Option<&'a ListedModel>,
    pub(super) warning: Option<Warning>,
}

impl ListedModel {
    /// Ollama adds `:latest` to the names in its list, and Gemini puts `models/` before them.
    fn is_called(&self, name: &str) -> bool {
        let bare = self.id.trim_end_matches(":latest").trim_start_matches("models/");
        self.id == name || bare.eq_ignore_ascii_case(name)
    }

    fn has_alias(&self, name: &str) -> bool {
        let lists = [&self.aliases, &self.meta["llamaswap"]["aliases"]];
        lists.into_iter().filter_map(Json::as_array).flatten().any(|alias| alias == name)
    }
}

/// The models that a server lists. The list is empty for a server that has no `/models`, or that
/// does not show it to this key.
pub(super) async fn list(api: &Api) -> anyhow::Result<Vec<ListedModel>> {
    let error = match api.get::<Json>("/models").await {
        Ok(list) => return Ok(parse_list(&list)),
        Err(error) => error,
    };
    match error.downcast_ref::<Refused>().map(|refused| refused.status) {
        Some(StatusCode::UNAUTHORIZED) if api.key.is_none() => Err(error.context(
            "the server wants an API key; set REGATTA_API_KEY, or the variable in \
             `api_key_env`, where the agent runs",
        )),
        // A key may be allowed to generate but not to list. A wrong key fails the first request.
        Some(_) => Ok(Vec::new()),
        None => Err(error.context("cannot reach the server; check that it runs, and `url`")),
    }
}

/// Together sends the list with no `data` around it. LiteLLM also lists patterns, such as `openai/*`.
fn parse_list(list: &Json) -> Vec<ListedModel> {
    let entries = list.get("data").unwrap_or(list).as_array().into_iter().flatten();
    let models = entries.filter_map(|entry| ListedModel::deserialize(entry).ok());
    models.filter(|model| !model.id.contains('*')).collect()
}

/// Finds the server's name for the plan's model.
///
/// Some servers answer to any name, so a result could carry the name of a model that never ran.
pub(super) async fn find<'a>(
    api: &Api,
    name: &str,
    listed: &'a [ListedModel],
) -> anyhow::Result<Served<'a>> {
    let served = |name: &str, entry| Served { name: name.to_owned(), entry, warning: None };
    if let Some(entry) = listed.iter().find(|model| model.is_called(name)) {
        return Ok(served(&entry.id, Some(entry)));
    }
    // An alias is sent as it was given, because it can choose other parameters than its model's.
    let aliased = listed.iter().find(|model| model.has_alias(name));
    if aliased.is_some() || listed.is_empty() {
        return Ok(served(name, aliased));
    }
    if let [only] = listed {
        let message =
            format!("the server has only the model {}, so that was measured as {name}", only.id);
        let advice = "give the model that name in the plan if it is the right one";
        let warning = Some(Warning::new(Code::ModelName, message, advice));
        return Ok(Served { warning, ..served(&only.id, Some(only)) });
    }
    if serves_unlisted(api, name).await {
        return Ok(served(name, None));
    }
    let ids: Vec<_> = listed.iter().map(|model| model.id.as_str()).collect();
    bail!("the server has no model {name}; {}", text::suggest(name, &ids))
}

/// Whether the server answers to this name and refuses one that it cannot know. The lists of
/// Fireworks, OpenRouter and llama-swap leave out names that work.
async fn serves_unlisted(api: &Api, name: &str) -> bool {
    for limit in [OLD_LIMIT, NEW_LIMIT] {
        if greet(api, name, limit).await.is_ok() {
            let refusal = greet(api, UNKNOWN_MODEL, limit).await.err();
            let status = refusal.and_then(|error| Some(error.downcast_ref::<Refused>()?.status));
            // A rate limit says nothing about the name.
            return status.is_some_and(|status| {
                status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS
            });
        }
    }
    false
}

/// Asks a model for a few tokens. `limit` is the name of the field that limits them.
async fn greet(api: &Api, model: &str, limit: &str) -> anyhow::Result<String> {
    let body =
        json!({"model": model, "messages": [{"role": "user", "content": "Hello"}], limit: 16});
    api.post_for_text("/chat/completions", &body).await
}
