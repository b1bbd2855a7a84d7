//! Reads what vLLM really runs with, from its log and its page of metrics.

use std::time::Duration;

use regatta_shared::{
    base::text,
    results::prometheus::series,
    spec::{
        engine::EngineFacts,
        settings::{Setting, Value, gpus_needed},
    },
};
use serde_json::Value as Json;

use super::reserved::RULES;
use crate::engines::{
    api::Api,
    logs::{between, gib_after, number_after, numbers, words},
};

const METRICS_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_METRICS_BYTES: usize = 4 << 20;

/// `file_bytes` is the size of the model's weights on disk.
pub(super) async fn read(api: &Api, log: &str, slots: u64, file_bytes: Option<u64>) -> EngineFacts {
    let metrics = api.get_text("/metrics", METRICS_TIMEOUT, MAX_METRICS_BYTES).await;
    let answer: Json = api.get("/version").await.unwrap_or_default();
    EngineFacts {
        version: answer["version"].as_str().map(|version| text::shorten(version, 100)),
        ..facts(log, &metrics.unwrap_or_default(), slots, file_bytes)
    }
}

fn facts(log: &str, metrics: &str, slots: u64, file_bytes: Option<u64>) -> EngineFacts {
    let config = between(log, "LLM engine (", '\n').unwrap_or_default();
    // A key may come again further on, within the value of another.
    let value = |key: &str| config.split_once(&format!(" {key}="))?.1.split(',').next();
    let number = |key: &str| value(key)?.parse::<u64>().ok();
    let cache_info = series(metrics, "vllm:cache_config_info").pop();
    let cache_label = |name: &str| cache_info?.label(name);
    let fixed_bytes =
        cache_label("kv_cache_memory_bytes").and_then(|text| text.parse::<u64>().ok());
    let kv_tokens = between(log, "KV cache size:", 't').map(|text| text.replace(',', ""));
    let cache_type = value("kv_cache_dtype").map(|own| RULES.plan_cache_type(own));

    let mut settings = numbers([
        (Setting::Parallel, Some(slots)),
        (Setting::Context, number("max_seq_len").map(|tokens| tokens.saturating_mul(slots))),
        (Setting::Batch, number_after(log, "enabled with max_num_batched_tokens")),
        (Setting::TensorParallel, number("tensor_parallel_size")),
        (Setting::PipelineParallel, number("pipeline_parallel_size")),
        (Setting::DataParallel, number("data_parallel_size")),
        (Setting::KvCacheMib, fixed_bytes.map(|bytes| bytes >> 20)),
        (Setting::KvCacheTokens, kv_tokens.and_then(|text| text.parse().ok())),
    ]);
    let fraction = cache_label("gpu_memory_utilization").map(|text| text.trim_end_matches(".0"));
    settings.extend(words([
        (Setting::Dtype, value("dtype").map(|name| name.trim_start_matches("torch."))),
        (Setting::Quantization, value("quantization").filter(|name| *name != "None")),
        (Setting::CacheTypeK, cache_type),
        (Setting::CacheTypeV, cache_type),
        (Setting::MemoryFraction, fraction.filter(|_| fixed_bytes.is_none())),
    ]));
    settings
        .extend(value("enforce_eager").map(|word| (Setting::Eager, Value::Flag(word == "True"))));

    // The log gives the sizes on one GPU. On a CPU it has none for the weights.
    let gpus = gpus_needed(&settings).unwrap_or(1) as u64;
    let on_all = |bytes: u64| bytes.saturating_mul(gpus);
    let weights = gib_after(log, "Model loading took").map(on_all).or(file_bytes);
    let kv_cache = fixed_bytes
        .or_else(|| gib_after(log, "Available KV cache memory:"))
        .or_else(|| gib_after(log, "Auto set ("))
        // A model that only encodes has no KV cache, whatever size was asked for.
        .filter(|_| settings.contains_key(&Setting::KvCacheTokens));
    let buffers = [("weights", weights), ("kv_cache", kv_cache.map(on_all))];
    EngineFacts {
        device: value("device_config").map(str::to_uppercase),
        buffers: buffers
            .into_iter()
            .filter_map(|(name, bytes)| Some((name.to_owned(), bytes?)))
            .collect(),
        settings,
        ..EngineFacts::default()
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::settings::describe;

    use super::*;

    const LOG: &str = include_str!("../../../../tests/captures/vllm/startup-log.txt");
    const METRICS: &str = include_str!("../../../../tests/captures/vllm/metrics-busy.txt");

    #[test]
    fn a_real_start_on_a_cpu_is_read() {
        let facts = facts(LOG, METRICS, 8, Some(7));
        assert_eq!(facts.is_on_gpu(), Some(false));
        assert_eq!((facts.buffers["weights"], facts.buffers["kv_cache"]), (7, 64 << 20));
        assert_eq!(
            describe(&facts.settings),
            "parallel=8 context=16384 cache_type_k=auto cache_type_v=auto tensor_parallel=1 \
             pipeline_parallel=1 data_parallel=1 kv_cache_mib=64 kv_cache_tokens=2816 \
             dtype=bfloat16 eager=true"
        );
    }

    #[test]
    fn the_sizes_on_one_gpu_count_for_each() {
        let log = LOG
            .replace("device_config=cpu", "device_config=cuda")
            .replace("tensor_parallel_size=1", "tensor_parallel_size=2")
            + "Model loading took 7.5 GiB memory and 3.1 seconds\n\
               Available KV cache memory: 60.0 GiB\n";
        let facts = facts(&log, &METRICS.replace("67108864", "None"), 8, Some(7));
        assert_eq!(facts.is_on_gpu(), Some(true));
        assert_eq!((facts.buffers["weights"], facts.buffers["kv_cache"]), (15 << 30, 120 << 30));
        assert_eq!(Setting::MemoryFraction.word_in(&facts.settings), Some("0.2"));
    }

    #[test]
    fn a_log_in_another_form_claims_no_device() {
        assert_eq!(facts("ready", "", 1, None).is_on_gpu(), None);
    }
}
