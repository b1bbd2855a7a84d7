//! Reads what SGLang really runs with, from its answer to `/server_info`.

use regatta_shared::{
    base::text,
    spec::{
        engine::EngineFacts,
        settings::{Setting, Value, gpus_needed},
    },
};
use serde_json::Value as Json;

use super::reserved::RULES;
use crate::engines::logs::{from_gib, numbers, words};

pub(super) fn facts(info: &Json) -> EngineFacts {
    let number = |key: &str| info[key].as_u64();
    let replica = &info["internal_states"][0];
    // SGLang lowers this number if the KV cache is too small for it.
    let slots = replica["effective_max_running_requests_per_dp"].as_u64();
    let slots = slots.or(number("max_running_requests"));
    let context = number("context_length").zip(slots);
    let is_speculating = info["speculative_algorithm"].is_string();
    let draft_tokens = number("speculative_num_draft_tokens").filter(|_| is_speculating);
    let mut settings = numbers([
        (Setting::Parallel, slots),
        (Setting::Context, context.map(|(tokens, slots)| tokens.saturating_mul(slots))),
        (Setting::Batch, number("chunked_prefill_size")),
        (Setting::DraftTokens, draft_tokens.map(|tokens| tokens.saturating_sub(1))),
        (Setting::TensorParallel, number("tp_size")),
        (Setting::PipelineParallel, number("pp_size")),
        (Setting::DataParallel, number("dp_size")),
        (Setting::KvCacheTokens, number("max_total_num_tokens")),
    ]);
    let cache_type = info["kv_cache_dtype"].as_str().map(|own| RULES.plan_cache_type(own));
    let fraction = info["mem_fraction_static"].as_f64().map(|fraction| fraction.to_string());
    settings.extend(words([
        (Setting::Dtype, info["dtype"].as_str()),
        (Setting::Quantization, info["quantization"].as_str()),
        (Setting::AttentionBackend, info["attention_backend"].as_str()),
        (Setting::CacheTypeK, cache_type),
        (Setting::CacheTypeV, cache_type),
        (Setting::MemoryFraction, fraction.as_deref()),
    ]));
    let is_chunked = info["chunked_prefill_size"].as_i64().map(|size| size > 0);
    settings.extend(is_chunked.map(|is_on| (Setting::ChunkedPrefill, Value::Flag(is_on))));

    // These are the sizes on one GPU.
    let gpus = gpus_needed(&settings).unwrap_or(1) as u64;
    let size = |(name, key): (&str, &str)| {
        let bytes = from_gib(replica["memory_usage"][key].as_f64()?)?;
        Some((name.to_owned(), bytes.saturating_mul(gpus)))
    };
    let short = |key: &str| info[key].as_str().map(|word| text::shorten(word, 100));
    EngineFacts {
        version: short("version"),
        device: short("device").map(|device| device.to_uppercase()),
        buffers: [("weights", "weight"), ("kv_cache", "kvcache")]
            .into_iter()
            .filter_map(size)
            .collect(),
        settings,
        ..EngineFacts::default()
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::settings::describe;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_settings_are_those_in_effect_and_the_sizes_cover_all_gpus() {
        let facts = facts(&json!({
            "device": "cuda", "tp_size": 2, "max_running_requests": 64, "context_length": 512,
            "chunked_prefill_size": -1, "mem_fraction_static": 0.85, "api_key": "secret",
            "speculative_algorithm": "EAGLE", "speculative_num_draft_tokens": 4,
            "internal_states": [{
                "effective_max_running_requests_per_dp": 8,
                "memory_usage": {"weight": 7.5, "kvcache": 60.0},
            }],
        }));
        assert_eq!(
            describe(&facts.settings),
            "parallel=8 context=4096 draft_tokens=3 tensor_parallel=2 memory_fraction=0.85 \
             chunked_prefill=false"
        );
        assert_eq!((facts.buffers["weights"], facts.buffers["kv_cache"]), (15 << 30, 120 << 30));
        assert_eq!(facts.is_on_gpu(), Some(true));
    }

    #[test]
    fn an_answer_in_another_form_claims_nothing() {
        assert_eq!(facts(&json!([1])), EngineFacts::default());
    }
}
