//! The flags of llama-server and llama-bench that a plan may not pass, and their variables.

use regatta_shared::{
    base::text::Invalid,
    spec::{
        engine::{Engine, arguments},
        settings::{Setting, Settings},
    },
};

use crate::{
    engines::reserved::Reason::{self, AlwaysSet, Given, Guarantee},
    policy::matches_any,
};

/// Each row has flags, and the names that follow `LLAMA_ARG_` in their variables. A final `*`
/// stands for any ending.
const RESERVED: &[(&str, Reason)] = &[
    (
        "--host --port --reuse-port --api-prefix --api-key* --ssl-* HOST PORT REUSE_PORT \
         API_PREFIX API_KEY* SSL_*",
        Guarantee("Regatta chooses the server's address, and keeps it on loopback"),
    ),
    ("--rpc -rpc RPC", Guarantee("other machines would do work that the result does not name")),
    (
        "-m --model -mu --model-url --models-* -dr --docker-repo -hf* --hf-* -mmu --mmproj-url \
         --lora* --control-vector* --override-kv --fim-* --gpt-oss-* --vision-gemma-* \
         --embd-gemma-* MODEL MODEL_URL MODELS_* DOCKER_REPO HF_* MMPROJ_URL",
        Guarantee("the result names the model that ran; use [[model]], or `draft_model`"),
    ),
    (
        "--cache-prompt --no-cache-prompt --cache-reuse --slot-save-path -lcs -lcd \
         --lookup-cache-* CACHE_PROMPT CACHE_REUSE",
        Guarantee("the workload's `cache` decides whether the cache is used"),
    ),
    (
        "--spec-synth-* SPEC_SYNTH_*",
        Guarantee("synthetic acceptance gives a speed that the model does not have"),
    ),
    (
        "-kvu -no-kvu --kv-unified* --no-kv-unified --context-shift KV_UNIFIED* CONTEXT_SHIFT",
        Guarantee("each slot has its own share of `context`, and nothing is cut to fit it"),
    ),
    (
        "-fit* --fit* FIT FIT_*",
        Guarantee("fitting would change settings without the result saying so"),
    ),
    (
        "-s --seed --temp* --top-* --min-p --typical* --xtc-* --repeat-* --presence-penalty \
         --frequency-penalty --dry-* --adaptive-* --dynatemp-* --mirostat* --sampler* \
         --sampling-seq -l --logit-bias --grammar* -j -jf --json-schema* --ignore-eos \
         --reverse-prompt TEMPERATURE TOP_K TOP_P MIN_P REPEAT_PENALTY \
         PRESENCE_PENALTY FREQUENCY_PENALTY",
        Guarantee("every engine samples as the workload says"),
    ),
    (
        "-p --n-prompt -n --n-gen --predict --n-predict -pg -d --n-depth -r --repetitions -embd \
         --embedding* --rerank* N_PREDICT EMBEDDINGS RERANKING",
        Guarantee("the workload decides what work is done"),
    ),
    (
        "-o -oe --output* -v --verbos* -lv --log-* --no-log-* LOG_*",
        Guarantee("Regatta reads the engine's output to check what ran"),
    ),
    ("-np --parallel N_PARALLEL", AlwaysSet(Setting::Parallel)),
    ("-c --ctx-size CTX_SIZE", AlwaysSet(Setting::Context)),
    ("-ngl --gpu-layers --n-gpu-layers N_GPU_LAYERS", AlwaysSet(Setting::GpuLayers)),
    ("-cram --cache-ram CACHE_RAM", AlwaysSet(Setting::CacheRam)),
    ("--spec-type --spec-default SPEC_TYPE", AlwaysSet(Setting::Speculation)),
    (
        "-md --model-draft --spec-draft-model --spec-draft-hf MODEL_DRAFT SPEC_DRAFT_MODEL \
         SPEC_DRAFT_HF_REPO HFD_REPO",
        AlwaysSet(Setting::DraftModel),
    ),
    (
        "--spec-draft-n-max --draft --draft-n --draft-max --spec-ngram-mod-n-max \
         --spec-ngram-simple-size-m --spec-ngram-map-k-size-m --spec-ngram-map-k4v-size-m \
         SPEC_DRAFT_N_MAX DRAFT_MAX",
        AlwaysSet(Setting::DraftTokens),
    ),
    (
        "--spec-draft-n-min --draft-min --draft-n-min --spec-ngram-mod-n-min SPEC_DRAFT_N_MIN \
         DRAFT_MIN",
        AlwaysSet(Setting::DraftMinTokens),
    ),
    (
        "--spec-draft-p-min --draft-p-min SPEC_DRAFT_P_MIN DRAFT_P_MIN",
        AlwaysSet(Setting::DraftMinProbability),
    ),
    (
        "-ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft N_GPU_LAYERS_DRAFT",
        AlwaysSet(Setting::DraftGpuLayers),
    ),
    (
        "--spec-ngram-mod-n-match --spec-ngram-simple-size-n --spec-ngram-map-k-size-n \
         --spec-ngram-map-k4v-size-n",
        AlwaysSet(Setting::NgramSize),
    ),
    ("-t --threads THREADS", Given(&[Setting::Threads])),
    ("-b --batch-size BATCH", Given(&[Setting::Batch])),
    ("-ub --ubatch-size UBATCH", Given(&[Setting::MicroBatch])),
    ("-fa --flash-attn FLASH_ATTN", Given(&[Setting::FlashAttention])),
    ("-ctk --cache-type-k CACHE_TYPE_K", Given(&[Setting::CacheTypeK])),
    ("-ctv --cache-type-v CACHE_TYPE_V", Given(&[Setting::CacheTypeV])),
    (
        "-cb -nocb --cont-batching --no-cont-batching CONT_BATCHING",
        Given(&[Setting::ContinuousBatching]),
    ),
    ("--poll", Given(&[Setting::Poll])),
    ("-cmoe --cpu-moe -ncmoe --n-cpu-moe CPU_MOE N_CPU_MOE", Given(&[Setting::CpuMoeLayers])),
    ("-ot --override-tensor OVERRIDE_TENSOR", Given(&[Setting::OverrideTensor])),
    (
        "-sm --split-mode SPLIT_MODE",
        Given(&[Setting::SplitMode, Setting::TensorParallel, Setting::PipelineParallel]),
    ),
    (
        "-ts --tensor-split TENSOR_SPLIT",
        Given(&[Setting::TensorSplit, Setting::TensorParallel, Setting::PipelineParallel]),
    ),
    ("-mg --main-gpu MAIN_GPU", Given(&[Setting::MainGpu])),
];

/// These are free unless Regatta itself names the devices, which only the agent knows.
const DEVICE_OPTIONS: &str = "-dev --device -devd --device-draft --spec-draft-device DEVICE";

/// One flag or variable of a plan.
struct PlanOption {
    /// As the plan spells it.
    given: String,
    /// As [`RESERVED`] spells it.
    name: String,
}

pub(super) fn check(engine: &Engine) -> Result<(), Invalid> {
    check_options(options(engine), &engine.settings)?;
    match engine.args.iter().find(|word| word.starts_with("--") && word.contains('=')) {
        Some(joined) => Err(Invalid(format!(
            "llama.cpp does not take `{joined}`; give the flag and its value as two words"
        ))),
        None => Ok(()),
    }
}

/// For an engine that starts a llama-server of its own, which inherits the plan's variables.
pub(crate) fn check_variables(engine: &Engine) -> Result<(), Invalid> {
    check_options(variables(engine), &engine.settings)
}

/// The flag or variable with which the plan chooses llama.cpp's devices, if it does.
pub(super) fn device_option(engine: &Engine) -> Option<String> {
    options(engine).find(|option| option.is_in(DEVICE_OPTIONS)).map(|option| option.given)
}

fn check_options(
    options: impl Iterator<Item = PlanOption>,
    settings: &Settings,
) -> Result<(), Invalid> {
    for option in options {
        if let Some((_, reason)) = RESERVED.iter().find(|(names, _)| option.is_in(names)) {
            reason.check(&option.given, settings)?;
        }
    }
    Ok(())
}

fn options(engine: &Engine) -> impl Iterator<Item = PlanOption> {
    let flags = arguments::flag_names(&engine.args);
    flags.map(|name| PlanOption { given: name.clone(), name }).chain(variables(engine))
}

fn variables(engine: &Engine) -> impl Iterator<Item = PlanOption> {
    engine.env.keys().filter_map(|variable| {
        let name = variable.strip_prefix("LLAMA_ARG_").or(variable.strip_prefix("LLAMA_"))?;
        // `NO_` turns an option off, but `--no-host` is an option of its own, about buffers.
        let name = name.strip_prefix("NO_").filter(|name| *name != "HOST").unwrap_or(name);
        Some(PlanOption { given: variable.clone(), name: name.to_owned() })
    })
}

impl PlanOption {
    fn is_in(&self, names: &str) -> bool {
        matches_any(&Vec::from_iter(names.split(' ')), &self.name)
    }
}
