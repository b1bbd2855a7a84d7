//! The endpoint that a round sends its requests to, and the body that each request needs.

use std::{io, sync::Arc};

use regatta_load::decode::Protocol;
use regatta_shared::{
    base::warning::{Code, Warning},
    results::sample::{ErrorKind, Sample},
    spec::workload::{Cache, Prompts, Sampling, Workload},
};
use serde_json::{Value, json};
use url::Url;

use super::{
    api::Api,
    prompt::{Chat, Prompt, ollama_images},
};

/// The usual default. Without a bound, sampling would sort the whole vocabulary for each token.
pub(super) const TOP_K: u32 = 40;
/// The two names of the limit on output tokens. OpenAI's reasoning models take only the new one,
/// and Mistral takes only the old one.
pub(super) const OLD_LIMIT: &str = "max_tokens";
pub(super) const NEW_LIMIT: &str = "max_completion_tokens";

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) api: Api,
    pub(crate) url: Url,
    pub(crate) protocol: Protocol,
    format: PromptFormat,
    /// The chat endpoint of a server that is otherwise sent raw text, and the fields that it needs
    /// besides the usual ones.
    chat: Option<(Url, Value)>,
    /// Builds a request's JSON object without its prompt.
    fields: Arc<dyn Fn(GenerationParams) -> Value + Send + Sync>,
    /// The fields that a strict server may refuse, in the order in which they are given up. A
    /// refused [`OLD_LIMIT`] is never left out, but sent as [`NEW_LIMIT`].
    pub(super) optional: &'static [&'static str],
    refused: Vec<&'static str>,
    /// A `cache_salt` keeps a request out of the server's prefix cache, including its template.
    pub(super) takes_salt: bool,
    /// The context size of a server that does not report a full or an overflowed context.
    pub(super) silent_context: Option<u32>,
}

/// The form in which a server wants its prompts.
#[derive(Clone)]
pub(super) enum PromptFormat {
    /// Raw text from the run's rendered input.
    Rendered,
    /// Raw text: a user's message between the two halves of the server's own template.
    Framed { before: String, after: String },
    /// Chat messages, to which the server applies its template.
    Chat,
    /// Texts to embed or to rank.
    Batch,
}

/// How a reply is to be generated.
#[derive(Clone, Copy)]
pub(crate) struct GenerationParams {
    pub(crate) output_tokens: u32,
    /// The engine must ignore the end token.
    pub(crate) forced: bool,
    pub(crate) sampling: Sampling,
    pub(crate) seed: u32,
}

impl GenerationParams {
    pub(crate) fn greedy(output_tokens: u32) -> Self {
        Self {
            output_tokens,
            forced: false,
            sampling: Sampling { temperature: 0.0, top_p: 1.0 },
            seed: 0,
        }
    }

    pub(super) fn is_greedy(self) -> bool {
        self.sampling.temperature == 0.0
    }

    /// The fields of every OpenAI-style request. `limit` is the server's name for the limit on tokens.
    pub(super) fn openai_fields(self, limit: &str) -> Value {
        json!({
            "stream": true,
            "stream_options": {"include_usage": true},
            limit: self.output_tokens,
            "temperature": self.sampling.temperature,
            "top_p": self.sampling.top_p,
        })
    }
}

impl From<&Workload> for GenerationParams {
    fn from(workload: &Workload) -> Self {
        let Workload { output_tokens, sampling, seed, .. } = *workload;
        Self { output_tokens, forced: workload.info().forces_length, sampling, seed }
    }
}

impl Target {
    pub(super) fn new(
        api: &Api,
        path: &str,
        protocol: Protocol,
        format: PromptFormat,
        fields: impl Fn(GenerationParams) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self {
            api: api.clone(),
            url: api.url(path),
            protocol,
            format,
            chat: None,
            fields: Arc::new(fields),
            optional: &[],
            refused: Vec::new(),
            takes_salt: false,
            silent_context: None,
        }
    }

    /// An endpoint that embeds or ranks texts. `fields` are those of every request.
    pub(super) fn for_batches(api: &Api, path: &str, fields: Value) -> Self {
        Self::new(api, path, Protocol::Batch, PromptFormat::Batch, move |_| fields.clone())
    }

    /// Names the server's chat endpoint, for the requests that raw text cannot carry.
    pub(super) fn with_chat(self, path: &str) -> Self {
        self.with_chat_fields(path, json!({}))
    }

    /// Like [`Self::with_chat`], for an endpoint that needs more fields or other values.
    pub(super) fn with_chat_fields(self, path: &str, fields: Value) -> Self {
        Self { chat: Some((self.api.url(path), fields)), ..self }
    }

    /// Whether a workload should go to the chat endpoint, if there is one. Only that endpoint takes
    /// images and finds the tool calls in a reply, and a frame holds only a lone user message.
    pub(crate) fn needs_chat(&self, workload: &Workload) -> bool {
        let is_rich = workload.has_images() || (workload.info().graded && workload.uses_tools());
        let has_messages =
            matches!(workload.prompts, Prompts::Conversations(_) | Prompts::Graded(_));
        match self.format {
            PromptFormat::Rendered => is_rich,
            PromptFormat::Framed { .. } => is_rich || has_messages,
            PromptFormat::Chat | PromptFormat::Batch => false,
        }
    }

    /// Warns, for a target from [`Self::to_chat`], if a cold workload can now hit a cache unseen. A
    /// marker follows the start of the template there, and Ollama's cache cannot be turned off.
    pub(crate) fn unmarked_template_warning(&self, workload: &Workload) -> Option<Warning> {
        let is_marked = workload.cache == Cache::Cold && !workload.info().graded;
        let message = "these prompts went to Ollama's chat endpoint, so the start of its template \
                       may come from its cache";
        let advice = "leave out `url` for a private server";
        (is_marked && self.protocol == Protocol::Ollama)
            .then(|| Warning::new(Code::CacheUnverified, message, advice))
    }

    /// The same server's chat endpoint, if this one takes raw text.
    pub(crate) fn to_chat(&self) -> Option<Self> {
        let (url, extra) = self.chat.clone()?;
        let usual = self.fields.clone();
        let fields = Arc::new(move |params: GenerationParams| {
            let mut fields = usual(params);
            for (name, value) in extra.as_object().into_iter().flatten() {
                fields[name] = value.clone();
            }
            fields
        });
        Some(Self { url, format: PromptFormat::Chat, chat: None, fields, ..self.clone() })
    }

    /// Builds a request's body. Requests can share a server's cache only if `salt` returns the same
    /// text for them.
    pub(crate) fn body(
        &self,
        params: GenerationParams,
        prompt: &Prompt,
        salt: impl FnOnce() -> String,
    ) -> Value {
        let mut body = (self.fields)(params);
        match prompt {
            Prompt::Chat(chat) => chat.add_to(&mut body, self.protocol),
            Prompt::Text(text) if self.is_chat() => {
                Chat::of_user(text).add_to(&mut body, self.protocol)
            }
            Prompt::Text(text) => body["prompt"] = text.as_str().into(),
            Prompt::TextWithImages { text, images } => {
                body["prompt"] = text.as_str().into();
                body["images"] = ollama_images(images);
            }
            Prompt::Embed { inputs } => body["input"] = json!(inputs),
            Prompt::Rerank { query, documents } => {
                body["query"] = json!(query);
                body["documents"] = json!(documents);
            }
        }
        if self.takes_salt {
            body["cache_salt"] = salt().into();
        }
        if self.refused.contains(&OLD_LIMIT) {
            body[NEW_LIMIT] = params.output_tokens.into();
        }
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, _| !self.refused.contains(&name.as_str()));
        }
        body
    }

    /// Whether the server applies a chat template itself.
    pub(crate) fn is_chat(&self) -> bool {
        matches!(self.format, PromptFormat::Chat)
    }

    /// Whether the server gets the run's rendered input, if there is one.
    pub(crate) fn takes_rendered(&self) -> bool {
        matches!(self.format, PromptFormat::Rendered | PromptFormat::Batch)
    }

    /// Puts a chat into the form that this server wants.
    pub(crate) fn prompt_for(&self, chat: &Chat) -> io::Result<Prompt> {
        match (&self.format, chat.as_user_text()) {
            (PromptFormat::Framed { before, after }, Some(text)) => {
                Ok(Prompt::Text(format!("{before}{text}{after}")))
            }
            (_, Some(text)) => Ok(Prompt::Text(text.to_owned())),
            (PromptFormat::Chat, None) => Ok(Prompt::Chat(chat.clone())),
            (_, None) => Err(io::Error::other(
                "this server's template is known only for a lone user message; leave out `url` \
                 for a private server, or use the engine `openai`",
            )),
        }
    }

    /// Stops sending the first optional field that an error names. Returns false if it names none.
    /// Only one field goes at a time, because an error may quote fields that are not at fault.
    pub(crate) fn drop_refused(&mut self, params: GenerationParams, error: &str) -> bool {
        let sent = self.body(params, &Prompt::Text(String::new()), String::new);
        let is_named =
            |field: &str| error.contains(if field == OLD_LIMIT { NEW_LIMIT } else { field });
        let refused =
            self.optional.iter().find(|field| sent.get(field).is_some() && is_named(field));
        self.refused.extend(refused);
        refused.is_some()
    }

    /// Warns if the server refused a sampling value that would have changed the replies.
    pub(crate) fn sampling_warning(&self, params: GenerationParams) -> Option<Warning> {
        let Sampling { temperature, top_p } = params.sampling;
        let mut lost = Vec::new();
        if self.refused.contains(&"temperature") {
            lost.push(format!("temperature {temperature}"));
        }
        if self.refused.contains(&"top_p") && top_p < 1.0 && !params.is_greedy() {
            lost.push(format!("top_p {top_p}"));
        }
        let message = format!(
            "the server refused {}, so it sampled with its own default",
            lost.join(" and ")
        );
        let advice = "give the plan values that the server takes, so that all engines sample alike";
        (!lost.is_empty()).then(|| Warning::new(Code::SettingChanged, message, advice))
    }

    /// Fills in the finish reason or the context overflow for a server that reports neither.
    pub(crate) fn infer_finish_reason(&self, params: GenerationParams, sample: &mut Sample) {
        let Some(context) = self.silent_context else { return };
        if sample.error_kind.is_some() {
            return;
        }
        let used = sample.input_tokens.unwrap_or(0).saturating_add(sample.output_tokens);
        let limit = sample.asked_output_tokens.unwrap_or(params.output_tokens);
        if used > context {
            sample.error_kind = Some(ErrorKind::ContextOverflow);
            sample.error_message =
                Some(format!("it took {used} tokens, and the context holds {context}"));
        } else if used == context || sample.output_tokens >= limit {
            sample.finish_reason = Some("length".to_owned());
        }
    }

    /// Generates one token. For some servers, nothing else shows that the model has loaded.
    pub(super) async fn generate_one_token(&self) -> anyhow::Result<Value> {
        let prompt = Prompt::Text("Hello".to_owned());
        let mut body = self.body(GenerationParams::greedy(1), &prompt, String::new);
        body["stream"] = false.into();
        body["stream_options"] = Value::Null;
        self.api.post(self.url.path(), &body).await
    }
}

#[cfg(test)]
impl Target {
    /// A chat endpoint whose bodies hold only the prompt.
    pub(crate) fn bare_chat() -> Self {
        regatta_load::install_tls_provider();
        let (api, _) = Api::on_free_port().unwrap();
        Self::new(&api, "/chat", Protocol::OpenAi, PromptFormat::Chat, |_| json!({}))
    }
}
