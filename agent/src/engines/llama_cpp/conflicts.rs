//! Refuses settings that llama.cpp cannot honour together. It would ignore most of them silently.

use regatta_shared::{
    base::text::Invalid,
    spec::{
        settings::{Setting, Settings, gpus_needed},
        speculation::Speculation,
    },
};

use super::speculation;

pub(super) fn check(settings: &Settings) -> Result<(), Invalid> {
    check_cache_types(settings)?;
    let mut conflicts = gpu_conflicts(settings).into_iter().chain(draft_conflicts(settings));
    match conflicts.find(|(applies, _)| *applies) {
        Some((_, message)) => Err(Invalid::new(message)),
        None => Ok(()),
    }
}

pub(crate) fn check_cache_types(settings: &Settings) -> Result<(), Invalid> {
    let types = [Setting::CacheTypeK, Setting::CacheTypeV].map(|setting| setting.word_in(settings));
    match types.into_iter().flatten().find(|word| word.starts_with("fp8")) {
        Some(word) => Err(Invalid(format!("this engine has no KV cache type {word}; use q8_0"))),
        None => Ok(()),
    }
}

/// The value for `-sm`, if the settings choose one.
pub(super) fn split_mode(settings: &Settings) -> Option<&str> {
    match Setting::SplitMode.word_in(settings) {
        None if is_above_1(Setting::TensorParallel, settings) => Some("tensor"),
        None if is_above_1(Setting::PipelineParallel, settings) => Some("layer"),
        mode => mode,
    }
}

fn is_above_1(setting: Setting, settings: &Settings) -> bool {
    setting.number_in(settings).is_some_and(|number| number > 1)
}

fn gpu_conflicts(settings: &Settings) -> [(bool, &'static str); 8] {
    let by_tensor = is_above_1(Setting::TensorParallel, settings);
    let by_layer = is_above_1(Setting::PipelineParallel, settings);
    let mode = split_mode(settings).unwrap_or("layer");
    let gpus = gpus_needed(settings);
    let shares = Setting::TensorSplit.word_in(settings).map(|shares| shares.split(',').count());
    let main_gpu = Setting::MainGpu.number_in(settings);
    [
        (by_tensor && by_layer, "llama.cpp has `tensor_parallel` or `pipeline_parallel`, not both"),
        (
            by_tensor && !matches!(mode, "tensor" | "row"),
            "`tensor_parallel` needs the `split_mode` \"tensor\" or \"row\"",
        ),
        (by_layer && mode != "layer", "`pipeline_parallel` needs the `split_mode` \"layer\""),
        (
            shares.is_some() && mode == "none",
            "`tensor_split` needs a `split_mode` other than \"none\"",
        ),
        (
            shares.is_some() && shares != gpus,
            "`tensor_split` needs one share for each of the job's GPUs",
        ),
        (
            gpus.is_some() && Setting::GpuLayers.number_in(settings) == Some(0),
            "gpu_layers = 0 uses no GPU; remove it, or the setting that asks for GPUs",
        ),
        (
            main_gpu.zip(gpus).is_some_and(|(main, gpus)| main >= gpus as u64),
            "`main_gpu` counts the job's own GPUs, from 0; lower it",
        ),
        (
            mode == "tensor" && Setting::FlashAttention.flag_in(settings) == Some(false),
            "llama.cpp's tensor parallelism needs `flash_attention`",
        ),
    ]
}

fn draft_conflicts(settings: &Settings) -> [(bool, &'static str); 3] {
    let lengths = speculation::with_defaults(settings);
    let exceeds_draft =
        |setting: Setting| setting.number_in(&lengths) > Setting::DraftTokens.number_in(&lengths);
    [
        (
            Speculation::of(settings) == Some(Speculation::Ngram)
                && exceeds_draft(Setting::NgramSize),
            "llama.cpp drafts nothing if `ngram_size` is above `draft_tokens`; raise `draft_tokens`",
        ),
        (
            exceeds_draft(Setting::DraftMinTokens),
            "llama.cpp drafts nothing if `draft_min_tokens` is above `draft_tokens`; raise \
             `draft_tokens`",
        ),
        (
            Setting::GpuLayers.number_in(settings) == Some(0)
                && Setting::DraftGpuLayers.number_in(settings) > Some(0),
            "gpu_layers = 0 keeps the draft model off the GPU too; remove `draft_gpu_layers`",
        ),
    ]
}
