//! A running `llama-server`, and the calls that use its template and its tokenizer.

use std::{path::Path, sync::Arc, time::Instant};

use anyhow::{Context as _, ensure};
use regatta_load::decode::Protocol;
use serde_json::{Value as Json, json};

use super::flags::{Flags, pre_tokenizer_flags};
use crate::{
    builds::Program,
    engines::{api::Api, prompt::Chat},
    executor::Workspace,
    process::Process,
};

pub(crate) struct Server {
    pub(super) api: Api,
    pub(crate) process: Arc<Process>,
    /// The server's answer to `/props`.
    pub(super) props: Json,
    pub(super) ready_at: Instant,
}

impl Server {
    /// `model` is the path of a staged file.
    pub(super) async fn start(
        workspace: &Workspace,
        program: &Program,
        model: &Path,
        arguments: &[String],
    ) -> anyhow::Result<Self> {
        let (api, port) = Api::on_free_port()?;
        let command = program.command().arg("-m").arg(model).args(arguments);
        let command = command.args(["--host", program.executor.listen_address()]);
        let command = command.args(args!["--port", program.executor.listen_port(port)]);
        let process = workspace.spawn(&program.executor, command, Some(port)).await?;
        process.wait_until_ready(|| async { api.get::<Json>("/health").await.is_ok() }).await?;
        let ready_at = Instant::now();
        let props: Json = api.get("/props").await?;
        let is_ours = props["model_path"].as_str().is_none_or(|path| Path::new(path) == model);
        ensure!(is_ours, "another server took port {port}; run it again");
        Ok(Self { api, process, props, ready_at })
    }

    /// Starts a server that only applies the template and tokenises, so it loads very little.
    pub(crate) async fn for_tokens(
        workspace: &Workspace,
        program: &Program,
        model: &Path,
        pre_tokenizer: Option<&str>,
    ) -> anyhow::Result<Self> {
        let mut arguments = Flags::of(workspace, program, program.command()).await?.for_tokens();
        arguments.extend(pre_tokenizer.into_iter().flat_map(pre_tokenizer_flags));
        Self::start(workspace, program, model, &arguments).await
    }

    /// Another program that answers llama-server's calls for the template and the tokenizer.
    pub(in crate::engines) fn for_stand_in(api: Api, process: Arc<Process>) -> Self {
        Self { api, process, props: Json::Null, ready_at: Instant::now() }
    }

    /// Renders messages with the model's own chat template.
    pub(crate) async fn apply_template(
        &self,
        chat: &Chat,
        thinking: Option<bool>,
    ) -> anyhow::Result<String> {
        let mut body = json!({});
        chat.add_to(&mut body, Protocol::OpenAi);
        if let Some(on) = thinking {
            body["chat_template_kwargs"] = json!({"enable_thinking": on});
        }
        let rendered: Json = self.api.post("/apply-template", &body).await?;
        Ok(rendered["prompt"].as_str().context("the template gave no prompt")?.to_owned())
    }

    /// A text's tokens. `as_prompt` adds the start token, if the model has one.
    pub(crate) async fn tokenize(&self, text: &str, as_prompt: bool) -> anyhow::Result<Vec<u32>> {
        let mut answer: Json =
            self.api.post("/tokenize", &json!({"content": text, "add_special": as_prompt})).await?;
        Ok(serde_json::from_value(answer["tokens"].take())?)
    }

    /// The context that the model was trained for.
    pub(crate) async fn context_limit(&self) -> Option<u32> {
        let models: Json = self.api.get("/v1/models").await.ok()?;
        models["data"][0]["meta"]["n_ctx_train"]
            .as_u64()?
            .try_into()
            .ok()
            .filter(|limit| *limit > 0)
    }
}
