//! The requests that a private vLLM or SGLang gets.

use regatta_load::decode::Protocol;
use regatta_shared::queue::task::Round;
use serde_json::Value as Json;

use super::MODEL_NAME;
use crate::engines::{
    api::Api,
    target::{GenerationParams, OLD_LIMIT, PromptFormat, TOP_K, Target},
};

pub(super) fn target(api: &Api, _round: &Round, extra_fields: Json) -> Target {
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
    Target::new(api, "/v1/completions", Protocol::OpenAi, PromptFormat::Rendered, fields)
}
