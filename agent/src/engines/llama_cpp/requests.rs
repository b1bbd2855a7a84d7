//! The requests that a private llama-server gets.

use regatta_load::decode::Protocol;
use regatta_shared::{
    queue::task::Round,
    spec::{settings::Setting, workload::Operation},
};
use serde_json::json;

use crate::engines::{
    api::Api,
    target::{GenerationParams, PromptFormat, TOP_K, Target},
};

pub(super) fn target(api: &Api, round: &Round) -> Target {
    match round.workload.info().operation {
        Operation::Embed => return Target::for_batches(api, "/v1/embeddings", json!({})),
        Operation::Rerank => return Target::for_batches(api, "/v1/rerank", json!({})),
        Operation::Generate => {}
    }
    let is_cache_on = round.workload.cache.is_on();
    let fields = move |params: GenerationParams| {
        json!({
            "stream": true,
            "max_tokens": params.output_tokens,
            "ignore_eos": params.forced,
            "cache_prompt": is_cache_on,
            "temperature": params.sampling.temperature,
            "top_p": params.sampling.top_p,
            "top_k": TOP_K,
            "min_p": 0,
            "repeat_penalty": 1,
            "seed": params.seed,
        })
    };
    let target =
        Target::new(api, "/v1/completions", Protocol::OpenAi, PromptFormat::Rendered, fields);
    match Setting::Thinking.flag_in(&round.engine.settings) {
        Some(on) => {
            let fields = json!({"chat_template_kwargs": {"enable_thinking": on}});
            target.with_chat_fields("/v1/chat/completions", fields)
        }
        None => target.with_chat("/v1/chat/completions"),
    }
}
