//! Turns a round's settings into the command line of `vllm serve`.

use regatta_shared::spec::{
    settings::{Setting, Settings, Value},
    slots::Slots,
    speculation::Speculation,
    workload::Workload,
};
use serde_json::json;

use super::reserved::RULES;
use crate::engines::{
    logs::numbers,
    pytorch::{MODEL_NAME, Models, flags_for, memory::KvCacheSize},
};

const PLAIN_FLAGS: &[(Setting, &str)] = &[
    (Setting::Batch, "--max-num-batched-tokens"),
    (Setting::TensorParallel, "--tensor-parallel-size"),
    (Setting::PipelineParallel, "--pipeline-parallel-size"),
    (Setting::DataParallel, "--data-parallel-size"),
    (Setting::MemoryFraction, "--gpu-memory-utilization"),
    (Setting::Dtype, "--dtype"),
    (Setting::Quantization, "--quantization"),
];
/// Each of these is turned on by `--NAME`, and off by `--no-NAME`.
const SWITCHES: [(Setting, &str); 3] = [
    (Setting::Eager, "enforce-eager"),
    (Setting::ChunkedPrefill, "enable-chunked-prefill"),
    (Setting::ExpertParallel, "enable-expert-parallel"),
];
/// vLLM's own default for the tokens that must match, which suits the length of a draft too.
const NGRAM_TOKENS: u64 = 5;
const DRAFT_TOKENS: u64 = 3;
/// What a server needs besides its weights and its KV cache.
const BUFFER_BYTES: u64 = 4 << 30;

pub(super) fn for_server(
    models: &Models,
    settings: &Settings,
    slots: Slots,
    workload: &Workload,
) -> Vec<String> {
    let mut flags = args!["serve", models.model.display(), "--served-model-name", MODEL_NAME];
    flags.extend(args!["--max-num-seqs", slots.count, "--max-model-len", slots.tokens]);
    flags.push(switch("enable-prefix-caching", workload.cache.is_on()));
    if workload.has_images() && !workload.cache.is_on() {
        flags.extend(args!["--mm-processor-cache-gb", 0]);
    }
    if !workload.info().generates() {
        flags.extend(args!["--runner", "pooling"]);
    }
    // The model's generation_config.json could add a penalty, or cap the length of replies.
    flags.extend(args!["--generation-config", "vllm", "--enable-prompt-tokens-details"]);
    // A line for each request would push the start of a failure out of the log.
    flags.extend(args!["--disable-uvicorn-access-log"]);
    flags.extend(flags_for(settings, PLAIN_FLAGS));
    for (setting, name) in SWITCHES {
        flags.extend(setting.flag_in(settings).map(|is_on| switch(name, is_on)));
    }
    flags.extend(RULES.cache_type_flag(settings));
    if let Some(mib) = Setting::KvCacheMib.number_in(settings) {
        flags.extend(args!["--kv-cache-memory-bytes", mib << 20]);
    }
    if let Some(backend) = Setting::AttentionBackend.word_in(settings) {
        flags.extend(args!["--attention-backend", backend.to_uppercase()]);
    }
    flags.extend(for_speculation(models, settings));
    flags
}

/// The flags for a KV cache in RAM. `gpu_bytes` is the memory of a GPU that shares the RAM.
pub(super) fn for_ram(
    size: KvCacheSize,
    weights_bytes: u64,
    gpu_bytes: Option<u64>,
) -> Vec<String> {
    let mut flags = args!["--kv-cache-memory-bytes", size.bytes];
    // Even with a fixed cache, vLLM starts on a GPU only if this share of its memory is free.
    if let Some(total) = gpu_bytes {
        let needed = weights_bytes.saturating_add(size.bytes).saturating_add(BUFFER_BYTES);
        let share = (needed as f64 / total as f64).clamp(0.01, 0.9);
        flags.extend(args!["--gpu-memory-utilization", format!("{share:.2}")]);
    }
    flags
}

/// The method and its lengths, with the defaults filled in. Empty if there is no speculation.
pub(super) fn speculation(asked: &Settings) -> Settings {
    let Some(method) = Speculation::of(asked) else { return Settings::new() };
    let given = |setting: Setting, default| setting.number_in(asked).unwrap_or(default);
    let tokens = if method.is_lookup() { NGRAM_TOKENS } else { DRAFT_TOKENS };
    let mut settings = numbers([
        (Setting::DraftTokens, Some(given(Setting::DraftTokens, tokens))),
        (Setting::NgramSize, method.is_lookup().then(|| given(Setting::NgramSize, NGRAM_TOKENS))),
    ]);
    settings.insert(Setting::Speculation, Value::Word(method.to_string()));
    settings
}

fn for_speculation(models: &Models, asked: &Settings) -> Vec<String> {
    let Some((_, method)) = RULES.speculation(asked) else { return Vec::new() };
    let lengths = speculation(asked);
    let tokens = Setting::DraftTokens.number_in(&lengths);
    let mut config = json!({"method": method, "num_speculative_tokens": tokens});
    if let Some(size) = Setting::NgramSize.number_in(&lengths) {
        config["prompt_lookup_min"] = size.into();
        config["prompt_lookup_max"] = size.into();
    }
    if let Some(folder) = &models.draft {
        config["model"] = folder.display().to_string().into();
    }
    args!["--speculative-config", config]
}

fn switch(name: &str, is_on: bool) -> String {
    if is_on { format!("--{name}") } else { format!("--no-{name}") }
}

#[cfg(test)]
mod tests {
    use regatta_shared::fixtures;

    use super::*;

    /// The flags that follow those which every server gets.
    fn line(settings: serde_json::Value, draft: Option<&str>) -> String {
        let models = Models { model: "/m".into(), draft: draft.map(Into::into) };
        let settings = serde_json::from_value(settings).unwrap();
        let slots = Slots { count: 4, tokens: 512 };
        let line = for_server(&models, &settings, slots, &fixtures::workload()).join(" ");
        let (common, rest) = line.split_once("--disable-uvicorn-access-log ").unwrap();
        assert!(common.contains("--max-num-seqs 4 --max-model-len 512 --no-enable-prefix-caching"));
        rest.to_owned()
    }

    #[test]
    fn each_setting_gets_vllm_s_flag_and_word() {
        let settings = json!({
            "tensor_parallel": 2, "expert_parallel": true, "chunked_prefill": false,
            "cache_type_k": "bf16", "kv_cache_mib": 1, "attention_backend": "flash_attn",
        });
        assert_eq!(
            line(settings, None),
            "--tensor-parallel-size 2 --no-enable-chunked-prefill --enable-expert-parallel \
             --kv-cache-dtype bfloat16 --kv-cache-memory-bytes 1048576 --attention-backend FLASH_ATTN"
        );
    }

    #[test]
    fn speculation_is_given_with_all_its_lengths() {
        assert_eq!(
            line(json!({"speculation": "draft"}), Some("/d")),
            r#"--speculative-config {"method":"draft_model","num_speculative_tokens":3,"model":"/d"}"#
        );
        assert!(line(json!({"speculation": "ngram", "ngram_size": 2}), None).ends_with(
            r#""ngram","num_speculative_tokens":5,"prompt_lookup_min":2,"prompt_lookup_max":2}"#
        ));
    }

    #[test]
    fn a_gpu_that_shares_the_ram_is_asked_only_for_what_the_round_needs() {
        let size = KvCacheSize { bytes: 1 << 30, tokens: 0 };
        assert_eq!(
            for_ram(size, 5 << 30, Some(100 << 30))[2..],
            ["--gpu-memory-utilization", "0.10"]
        );
        assert_eq!(for_ram(size, 5 << 30, None), ["--kv-cache-memory-bytes", "1073741824"]);
    }
}
