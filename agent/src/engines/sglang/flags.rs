//! Turns a round's settings into the command line of `sglang serve`.

use regatta_shared::spec::{
    settings::{Setting, Settings},
    slots::Slots,
    speculation::Speculation,
    workload::Workload,
};

use super::reserved::RULES;
use crate::engines::pytorch::{MODEL_NAME, Models, flags_for};

const PLAIN_FLAGS: &[(Setting, &str)] = &[
    (Setting::Batch, "--chunked-prefill-size"),
    (Setting::TensorParallel, "--tp-size"),
    (Setting::PipelineParallel, "--pp-size"),
    (Setting::DataParallel, "--dp-size"),
    (Setting::MemoryFraction, "--mem-fraction-static"),
    (Setting::KvCacheTokens, "--max-total-tokens"),
    (Setting::Dtype, "--dtype"),
    (Setting::Quantization, "--quantization"),
    (Setting::AttentionBackend, "--attention-backend"),
];
/// SGLang's own default.
const NGRAM_DRAFT_TOKENS: u64 = 11;
const DRAFT_TOKENS: u64 = 3;

pub(super) fn for_server(
    models: &Models,
    settings: &Settings,
    slots: Slots,
    workload: &Workload,
) -> Vec<String> {
    let mut flags = args!["serve", "--model-path", models.model.display()];
    flags.extend(args!["--served-model-name", MODEL_NAME]);
    flags.extend(args!["--max-running-requests", slots.count, "--context-length", slots.tokens]);
    if !workload.cache.is_on() {
        flags.extend(args!["--disable-radix-cache"]);
    }
    if !workload.info().generates() {
        flags.extend(args!["--is-embedding"]);
    }
    // The model's generation_config.json could add a penalty.
    flags.extend(args!["--sampling-defaults", "openai", "--random-seed", workload.seed]);
    flags.extend(args!["--enable-cache-report", "--enable-metrics"]);
    flags.extend(flags_for(settings, PLAIN_FLAGS));
    if Setting::ChunkedPrefill.flag_in(settings) == Some(false) {
        flags.extend(args!["--chunked-prefill-size", -1]);
    }
    if Setting::ExpertParallel.flag_in(settings) == Some(true) {
        flags.extend(flags_for(settings, &[(Setting::TensorParallel, "--ep-size")]));
    }
    flags.extend(RULES.cache_type_flag(settings));
    flags.extend(for_speculation(models, settings));
    flags
}

/// Release 1.0 split the flag in two, and refuses the old one.
pub(super) fn for_eager(version: Option<&str>) -> Vec<String> {
    if version.is_some_and(|version| version.starts_with("0.") && !version.starts_with("0.0.")) {
        return args!["--disable-cuda-graph"];
    }
    args!["--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"]
}

fn for_speculation(models: &Models, settings: &Settings) -> Vec<String> {
    let Some((method, algorithm)) = RULES.speculation(settings) else { return Vec::new() };
    let default = if method.is_lookup() { NGRAM_DRAFT_TOKENS } else { DRAFT_TOKENS };
    let tokens = Setting::DraftTokens.number_in(settings).unwrap_or(default);
    // SGLang's count includes the token from which the draft starts.
    let mut flags =
        args!["--speculative-algorithm", algorithm, "--speculative-num-draft-tokens", tokens + 1];
    if matches!(method, Speculation::Draft | Speculation::Mtp | Speculation::Eagle3) {
        // One chain of tokens, as in the other engines, and not a tree.
        flags.extend(args!["--speculative-num-steps", tokens, "--speculative-eagle-topk", 1]);
    }
    if let Some(folder) = &models.draft {
        flags.extend(args!["--speculative-draft-model-path", folder.display()]);
    }
    flags
}

#[cfg(test)]
mod tests {
    use regatta_shared::fixtures;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_setting_gets_sglang_s_flag_and_word() {
        let models = Models { model: "/m".into(), draft: Some("/d".into()) };
        let settings = json!({
            "tensor_parallel": 4, "expert_parallel": true, "chunked_prefill": false,
            "speculation": "draft", "draft_tokens": 5,
        });
        let settings = serde_json::from_value(settings).unwrap();
        let slots = Slots { count: 4, tokens: 512 };
        let line = for_server(&models, &settings, slots, &fixtures::workload()).join(" ");
        assert_eq!(
            line.split_once("--enable-metrics ").unwrap().1,
            "--tp-size 4 --chunked-prefill-size -1 --ep-size 4 --speculative-algorithm STANDALONE \
             --speculative-num-draft-tokens 6 --speculative-num-steps 5 --speculative-eagle-topk 1 \
             --speculative-draft-model-path /d"
        );
    }

    #[test]
    fn eager_mode_has_another_flag_before_release_1() {
        let counts = [Some("0.5.19"), Some("1.0.1"), Some("0.0.0.dev1"), None];
        assert_eq!(counts.map(|version| for_eager(version).len()), [1, 2, 2, 2]);
    }
}
