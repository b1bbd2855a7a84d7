//! The requests that a private vLLM or SGLang gets.

use regatta_load::decode::Protocol;
use regatta_shared::{
    queue::task::Round,
    spec::{settings::Setting, workload::Operation},
};
use serde_json::{Value as Json, json};

use super::MODEL_NAME;
use crate::engines::{
    api::Api,
    target::{GenerationParams, OLD_LIMIT, PromptFormat, TOP_K, Target},
};

pub(super) fn target(api: &Api, round: &Round, extra_fields: Json) -> Target {
    let model = json!({"model": MODEL_NAME});
    match round.workload.info().operation {
        Operation::Embed => return Target::for_batches(api, "/v1/embeddings", model),
        Operation::Rerank => return Target::for_batches(api, "/v1/rerank", model),
        Operation::Generate => {}
    }
    let fields = move |params: GenerationParams| {
        let mut fields = params.openai_fields(OLD_LIMIT);
        fields["model"] = MODEL_NAME.into();
        fields["ignore_eos"] = params.forced.into();
        fields["top_k"] = TOP_K.into();
        fields["min_p"] = 0.into();
        fields["repetition_penalty"] = 1.into();
        // A special token has no text, so only the running count shows when it came.
        fields["stream_options"]["continuous_usage_stats"] = true.into();
        if !params.is_greedy() {
            fields["seed"] = params.seed.into();
        }
        for (name, value) in extra_fields.as_object().into_iter().flatten() {
            fields[name] = value.clone();
        }
        fields
    };
    // llama-server turns thinking on unless it is told otherwise, and so does the rendered input.
    let is_thinking = Setting::Thinking.flag_in(&round.engine.settings).unwrap_or(true);
    let chat_fields = json!({"chat_template_kwargs": {"enable_thinking": is_thinking}});
    Target::new(api, "/v1/completions", Protocol::OpenAi, PromptFormat::Rendered, fields)
        .with_chat_fields("/v1/chat/completions", chat_fields)
}
