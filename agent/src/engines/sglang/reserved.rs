//! The flags, variables and settings that a plan may not give SGLang.

use regatta_shared::{
    base::text::Invalid,
    spec::{engine::Engine, settings::Setting, speculation::Speculation},
};

use crate::engines::{
    pytorch::options::{
        ADDRESS, CACHE, COMPILE_CACHE, DEVICES, MODEL, OTHER_MACHINES, OUTPUT, Reserved, Rules,
        WORK,
    },
    reserved::Reason::{AlwaysSet, Given, Guarantee},
};

pub(super) const RULES: Rules = Rules {
    name: "SGLang",
    reserved: RESERVED,
    cache_types: &[("bf16", "bfloat16"), ("fp8_e4m3", "fp8_e4m3"), ("fp8_e5m2", "fp8_e5m2")],
    speculations: &[
        (Speculation::Ngram, "NGRAM"),
        (Speculation::Draft, "STANDALONE"),
        (Speculation::Mtp, "NEXTN"),
        (Speculation::Eagle3, "EAGLE3"),
        (Speculation::Dflash, "DFLASH"),
        (Speculation::Dspark, "DSPARK"),
    ],
};

const RESERVED: &Reserved = &[
    (
        "--admin-api-key --fastapi-root-path --nccl-port --sidecar* SGLANG_HOST_IP SGLANG_GRPC_PORT",
        ADDRESS,
    ),
    (
        "--dist-init-addr --nccl-init-addr --use-ray --disaggregation-* --decoupled-spec-* \
         --encoder-urls --remote-instance-*",
        OTHER_MACHINES,
    ),
    ("--device --base-gpu-id --gpu-id-step", DEVICES),
    (
        "--model-path --model-type --tokenizer-path --json-model-override-args \
         --custom-weight-loader --delete-ckpt-after-loading --speculative-draft-load-format \
         SGLANG_USE_MODELSCOPE",
        MODEL,
    ),
    (
        "--disable-radix-cache --hicache-storage-* --enable-lmcache --enable-flexkv \
         --speculative-ngram-external-* SGLANG_VLM_CACHE_SIZE_MB",
        CACHE,
    ),
    (
        "--sampling-defaults --preferred-sampling-params --random-seed --allow-auto-truncate \
         --completion-template --is-embedding",
        WORK,
    ),
    (
        "--speculative-accept-threshold-* SGLANG_SIMULATE_*",
        Guarantee("drafts that the model would reject give a speed that the model does not have"),
    ),
    ("--enable-metrics --enable-cache-report", OUTPUT),
    ("SGLANG_CACHE_DIR", COMPILE_CACHE),
    ("--max-running-requests", AlwaysSet(Setting::Parallel)),
    ("--context-length SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN", AlwaysSet(Setting::Context)),
    ("--tp-size", AlwaysSet(Setting::TensorParallel)),
    ("--pp-size", AlwaysSet(Setting::PipelineParallel)),
    ("--dp-size", AlwaysSet(Setting::DataParallel)),
    ("--mem-fraction-static", AlwaysSet(Setting::MemoryFraction)),
    ("--max-total-tokens", AlwaysSet(Setting::KvCacheTokens)),
    ("--speculative-algorithm --speculative-eagle-topk", AlwaysSet(Setting::Speculation)),
    ("--speculative-draft-model-path", AlwaysSet(Setting::DraftModel)),
    (
        "--speculative-num-* --speculative-dflash-block-size --speculative-dspark-block-size",
        AlwaysSet(Setting::DraftTokens),
    ),
    ("--chunked-prefill-size", Given(&[Setting::Batch, Setting::ChunkedPrefill])),
    ("--ep-size --expert-parallel-size", Given(&[Setting::ExpertParallel])),
    (
        "--disable-cuda-graph --disable-decode-cuda-graph --disable-prefill-cuda-graph",
        Given(&[Setting::Eager]),
    ),
];

pub(super) fn check(engine: &Engine) -> Result<(), Invalid> {
    let settings = &engine.settings;
    if Setting::ExpertParallel.flag_in(settings) == Some(true)
        && Setting::TensorParallel.number_in(settings) <= Some(1)
    {
        return Err(Invalid::new("`expert_parallel` needs several GPUs; set `tensor_parallel`"));
    }
    if Setting::ChunkedPrefill.flag_in(settings) == Some(false)
        && settings.contains_key(&Setting::Batch)
    {
        return Err(Invalid::new(
            "in SGLang, `batch` is the size of a chunk; remove it, or chunked_prefill = false",
        ));
    }
    RULES.check(engine)
}
