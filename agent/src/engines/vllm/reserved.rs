//! The flags, variables and settings that a plan may not give vLLM.

use regatta_shared::{
    base::text::Invalid,
    spec::{engine::Engine, settings::Setting, speculation::Speculation},
};

use crate::engines::{
    pytorch::options::{
        ADDRESS, CACHE, COMPILE_CACHE, DEVICES, MODEL, OTHER_MACHINES, OUTPUT, REPORTING, Reserved,
        Rules, WORK,
    },
    reserved::Reason::{AlwaysSet, Given},
};

pub(super) const RULES: Rules = Rules {
    name: "vLLM",
    reserved: RESERVED,
    cache_types: &[
        ("f16", "float16"),
        ("bf16", "bfloat16"),
        ("fp8_e4m3", "fp8_e4m3"),
        ("fp8_e5m2", "fp8_e5m2"),
    ],
    speculations: &[
        (Speculation::Ngram, "ngram"),
        (Speculation::Draft, "draft_model"),
        (Speculation::Mtp, "mtp"),
        (Speculation::Eagle3, "eagle3"),
        (Speculation::Dflash, "dflash"),
        (Speculation::Dspark, "dspark"),
    ],
};

const RESERVED: &Reserved = &[
    ("-tp", AlwaysSet(Setting::TensorParallel)),
    ("-pp", AlwaysSet(Setting::PipelineParallel)),
    ("-dp --data-parallel-size", AlwaysSet(Setting::DataParallel)),
    ("--uds --root-path --headless VLLM_HOST_IP VLLM_PORT VLLM_API_KEY", ADDRESS),
    (
        "-n* -r* --master-* -dpn -dpr -dpl -dpa -dpp -dpb -dph -dpe -dpm --data-parallel-* \
         --distributed-executor-backend --kv-transfer-config --ec-transfer-config VLLM_DP_*",
        OTHER_MACHINES,
    ),
    ("--device-ids -pcp --prefill-context-parallel-size", DEVICES),
    (
        "--tokenizer --hf-config-path --hf-overrides --hf-token --model-class-overrides \
         --default-mm-loras --omni VLLM_USE_MODELSCOPE",
        MODEL,
    ),
    ("--enable-prefix-caching --mm-processor-cache-gb", CACHE),
    ("--generation-config --override-generation-config --logits-processors --runner", WORK),
    (
        "--disable-log-stats --enable-prompt-tokens-details --logging-config --log-config-file \
         VLLM_LOGGING_* VLLM_CONFIGURE_LOGGING",
        OUTPUT,
    ),
    ("VLLM_NO_USAGE_STATS VLLM_DO_NOT_TRACK VLLM_USAGE_*", REPORTING),
    (
        "VLLM_CACHE_ROOT FLASHINFER_WORKSPACE_BASE TRITON_CACHE_DIR TORCHINDUCTOR_CACHE_DIR",
        COMPILE_CACHE,
    ),
    ("--max-num-seqs", AlwaysSet(Setting::Parallel)),
    ("--max-model-len VLLM_ALLOW_LONG_MAX_MODEL_LEN", AlwaysSet(Setting::Context)),
    ("-sc --speculative-config --spec-*", AlwaysSet(Setting::Speculation)),
    ("--gpu-memory-utilization --device-memory-utilization", AlwaysSet(Setting::MemoryFraction)),
    (
        "--kv-cache-memory-bytes --num-gpu-blocks-override VLLM_CPU_KVCACHE_SPACE",
        AlwaysSet(Setting::KvCacheMib),
    ),
    ("--max-num-batched-tokens", Given(&[Setting::Batch])),
    ("-ep --enable-expert-parallel", Given(&[Setting::ExpertParallel])),
    ("-q*", Given(&[Setting::Quantization])),
    ("--enforce-eager", Given(&[Setting::Eager])),
    ("--enable-chunked-prefill", Given(&[Setting::ChunkedPrefill])),
    ("OMP_NUM_THREADS VLLM_CPU_OMP_THREADS_BIND", Given(&[Setting::Threads])),
];

pub(super) fn check(engine: &Engine) -> Result<(), Invalid> {
    let settings = &engine.settings;
    let has_several = |setting: Setting| setting.number_in(settings) > Some(1);
    if Setting::ExpertParallel.flag_in(settings) == Some(true)
        && !has_several(Setting::TensorParallel)
        && !has_several(Setting::DataParallel)
    {
        return Err(Invalid::new(
            "`expert_parallel` needs several GPUs; set `tensor_parallel` or `data_parallel`",
        ));
    }
    RULES.check(engine)
}

#[cfg(test)]
mod tests {
    use regatta_shared::fixtures;
    use serde_json::{Value, json};

    use super::*;

    fn refusal(line: &str, settings: Value) -> Option<String> {
        let args = line.split_whitespace().map(str::to_owned).collect();
        let settings = serde_json::from_value(settings).unwrap();
        check(&Engine { args, settings, ..fixtures::engine("e") }).err().map(|invalid| invalid.0)
    }

    #[test]
    fn what_would_undo_a_guarantee_is_refused_with_the_reason() {
        for (line, settings, reason) in [
            ("--host=0.0.0.0", json!({}), "on loopback"),
            ("--load_format dummy", json!({}), "the model that ran"),
            ("--no-enable-prefix-caching", json!({}), "the workload's `cache`"),
            ("-sc.rejection_sample_method synthetic", json!({}), "the setting `speculation`"),
            ("--data-parallel-size 2", json!({}), "the setting `data_parallel`"),
            ("--conf a.yaml", json!({}), "a file could set any flag"),
            ("--enforce-eager", json!({"eager": false}), "collides with the setting `eager`"),
            ("", json!({"expert_parallel": true}), "needs several GPUs"),
            ("", json!({"cache_type_k": "fp8_e4m3"}), "one KV cache type"),
            ("", json!({"cache_type_k": "q8_0", "cache_type_v": "q8_0"}), "it has f16, bf16"),
            ("", json!({"speculation": "ngram-mod"}), "it has ngram, draft"),
        ] {
            let found = refusal(line, settings).unwrap_or_default();
            assert!(found.contains(reason), "{line}: {found}");
        }
        let free = "--enforce-eager -O3 -cc.mode 3 --model-impl vllm --no-async-scheduling";
        assert_eq!(refusal(free, json!({})), None);
    }
}
