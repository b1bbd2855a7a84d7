//! Typed engine settings. They mean the same for every engine and build, and need no permission
//! from an agent's owner.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::base::text::{self, Invalid};

pub type Settings = BTreeMap<Setting, Value>;

keyword! {
    pub enum Setting {
        /// The number of slots: the requests that the engine processes at once.
        Parallel = "parallel",
        /// The total context in tokens, divided evenly among the slots.
        Context = "context",
        Threads = "threads",
        GpuLayers = "gpu_layers",
        Batch = "batch",
        MicroBatch = "micro_batch",
        FlashAttention = "flash_attention",
        CacheTypeK = "cache_type_k",
        CacheTypeV = "cache_type_v",
        ContinuousBatching = "continuous_batching",
        /// How much threads busy-wait for work, from 0 to 100.
        Poll = "poll",
        /// The size in MiB of the RAM cache for earlier prompts.
        CacheRam = "cache_ram",
        Thinking = "thinking",
        Backend = "backend",
        /// The method of speculative decoding.
        Speculation = "speculation",
        /// A plan gives the draft model's source. Freezing replaces that with the pinned name.
        DraftModel = "draft_model",
        /// The most tokens in one draft.
        DraftTokens = "draft_tokens",
        /// A shorter draft is dropped.
        DraftMinTokens = "draft_min_tokens",
        /// A draft ends at the first token that the drafter finds less likely than this.
        DraftMinProbability = "draft_min_probability",
        DraftGpuLayers = "draft_gpu_layers",
        /// How many tokens must match earlier text for a lookup to draft.
        NgramSize = "ngram_size",
        /// How many layers, from the first, keep their experts on the CPU; or `all`.
        CpuMoeLayers = "cpu_moe_layers",
        /// Where tensors go by name, as `REGEX=BUFFER,...`.
        OverrideTensor = "override_tensor",
        /// The number of GPUs that share each layer.
        TensorParallel = "tensor_parallel",
        /// The number of GPUs that each hold some of the layers.
        PipelineParallel = "pipeline_parallel",
        /// Whether each GPU holds some of the experts.
        ExpertParallel = "expert_parallel",
        SplitMode = "split_mode",
        /// Each GPU's share of the model, as `3,1`.
        TensorSplit = "tensor_split",
        /// A position among the job's GPUs, from 0.
        MainGpu = "main_gpu",
        /// The number of replicas of the model behind one server.
        DataParallel = "data_parallel",
        /// The share of each GPU's memory that the engine takes at its start.
        MemoryFraction = "memory_fraction",
        /// The size in MiB of the KV cache on each GPU.
        KvCacheMib = "kv_cache_mib",
        /// How many tokens the KV cache of one replica holds.
        KvCacheTokens = "kv_cache_tokens",
        /// The type in which the engine holds unquantised weights and computes.
        Dtype = "dtype",
        /// The engine's name for a method with which it quantises or reads the weights.
        Quantization = "quantization",
        /// Whether the engine runs without capturing CUDA graphs.
        Eager = "eager",
        /// Whether a long prompt is processed in parts of `batch` tokens.
        ChunkedPrefill = "chunked_prefill",
        /// The engine's name for its attention kernels.
        AttentionBackend = "attention_backend",
        ..
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Number(u64),
    Flag(bool),
    Word(String),
}

const CACHE_TYPES: &[&str] = &[
    "f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "fp8_e4m3", "fp8_e5m2",
];
const DTYPES: &[&str] = &["float32", "float16", "bfloat16"];

const BACKENDS: &[&str] = &["cpu", "gpu"];
/// `none`, and each method in the module `speculation`.
pub(super) const SPECULATIONS: &[&str] = &[
    "none",
    "ngram",
    "draft",
    "mtp",
    "eagle3",
    "dflash",
    "dspark",
    "ngram-map-k",
    "ngram-map-k4v",
    "ngram-mod",
];
const SPLIT_MODES: &[&str] = &["none", "layer", "row", "tensor"];
/// The value of `cpu_moe_layers` for every layer.
pub const ALL_LAYERS: &str = "all";
const MAX_GPUS: u64 = 64;
const MAX_TEXT_BYTES: usize = 4_096;

impl Setting {
    /// Checks that `value` is valid for this setting, and returns its standard spelling.
    pub fn check(self, value: Value) -> Result<Value, Invalid> {
        let word = |words: &[&str]| {
            Ok(Value::Word(words[text::one_of(&value.to_string(), words)?].to_owned()))
        };
        let (min, max) = match self {
            Self::FlashAttention
            | Self::ContinuousBatching
            | Self::Thinking
            | Self::ExpertParallel
            | Self::Eager
            | Self::ChunkedPrefill => {
                return match value.to_string().to_lowercase().as_str() {
                    "true" | "on" => Ok(Value::Flag(true)),
                    "false" | "off" => Ok(Value::Flag(false)),
                    _ => Err(Invalid(format!("`{self}` is true or false"))),
                };
            }
            Self::CacheTypeK | Self::CacheTypeV => return word(CACHE_TYPES),
            Self::Backend => return word(BACKENDS),
            Self::Dtype => return word(DTYPES),
            Self::Quantization | Self::AttentionBackend => return self.check_name(&value),
            Self::MemoryFraction => return check_memory_fraction(&value),
            Self::SplitMode => return word(SPLIT_MODES),
            Self::Speculation => return word(SPECULATIONS),
            Self::DraftModel => return self.check_text(value),
            Self::DraftMinProbability => return check_probability(&value),
            Self::OverrideTensor => return check_tensor_overrides(self.check_text(value)?),
            Self::TensorSplit => return check_shares(&value),
            Self::CpuMoeLayers if matches!(value, Value::Word(_)) => return word(&[ALL_LAYERS]),
            Self::Unknown(_) => {
                return Err(Invalid(format!(
                    "this release of Regatta has no setting `{self}`; check the name, or upgrade"
                )));
            }
            Self::Parallel | Self::Threads => (1, 4_096),
            Self::Context | Self::KvCacheTokens => (1, 1 << 28),
            Self::GpuLayers | Self::DraftGpuLayers => (0, 9_999),
            Self::CpuMoeLayers | Self::DraftMinTokens => (0, 1_024),
            Self::DraftTokens | Self::NgramSize => (1, 1_024),
            Self::TensorParallel | Self::PipelineParallel | Self::DataParallel => (1, MAX_GPUS),
            Self::MainGpu => (0, MAX_GPUS - 1),
            Self::Batch | Self::MicroBatch => (1, 1 << 20),
            Self::Poll => (0, 100),
            Self::CacheRam => (0, 1 << 24),
            Self::KvCacheMib => (1, 1 << 24),
        };
        match value {
            Value::Number(number) if (min..=max).contains(&number) => Ok(value),
            _ => Err(Invalid(format!("`{self}` is a whole number from {min} to {max}"))),
        }
    }

    fn check_text(self, value: Value) -> Result<Value, Invalid> {
        match &value {
            Value::Word(text)
                if (1..=MAX_TEXT_BYTES).contains(&text.len())
                    && !text.contains(char::is_control) =>
            {
                Ok(value)
            }
            _ => Err(Invalid(format!("`{self}` is one line of text, of at most 4 KiB"))),
        }
    }

    /// Only the engine knows which names there are. The check keeps a name from passing for a
    /// flag, a path or a Python class.
    fn check_name(self, value: &Value) -> Result<Value, Invalid> {
        let name = value.to_string().to_lowercase();
        if text::pattern!(r"^[a-z][a-z0-9_-]{0,63}$").is_match(&name) {
            return Ok(Value::Word(name));
        }
        Err(Invalid(format!("`{self}` is one of the engine's names: letters, digits, `_` and `-`")))
    }

    pub fn flag_in(self, settings: &Settings) -> Option<bool> {
        match settings.get(&self)? {
            Value::Flag(flag) => Some(*flag),
            _ => None,
        }
    }

    pub fn word_in(self, settings: &Settings) -> Option<&str> {
        match settings.get(&self)? {
            Value::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn number_in(self, settings: &Settings) -> Option<u64> {
        match settings.get(&self)? {
            Value::Number(number) => Some(*number),
            _ => None,
        }
    }
}

/// A setting has no fractions, so the number is kept as its text.
fn check_probability(value: &Value) -> Result<Value, Invalid> {
    match value.to_string().parse::<f64>() {
        Ok(number) if (0.0..=1.0).contains(&number) => Ok(Value::Word(number.abs().to_string())),
        _ => Err(Invalid::new("`draft_min_probability` is a number from 0 to 1")),
    }
}

fn check_memory_fraction(value: &Value) -> Result<Value, Invalid> {
    match value.to_string().parse::<f64>() {
        Ok(number) if (0.01..=1.0).contains(&number) => Ok(Value::Word(number.to_string())),
        _ => Err(Invalid::new("`memory_fraction` is a number from 0.01 to 1, such as 0.8")),
    }
}

fn check_tensor_overrides(value: Value) -> Result<Value, Invalid> {
    let is_rule = |rule: &str| text::pattern!(r"^[^=;]+=[A-Za-z0-9_]+$").is_match(rule);
    if value.to_string().split(',').all(is_rule) {
        return Ok(value);
    }
    Err(Invalid::new(
        "`override_tensor` is REGEX=BUFFER, such as \"exps=CPU\", or several joined by commas",
    ))
}

fn check_shares(value: &Value) -> Result<Value, Invalid> {
    let share = |text: &str| {
        let number: f64 = text.trim().parse().ok()?;
        (0.001..=1e6).contains(&number).then(|| number.to_string())
    };
    let shares: Option<Vec<_>> = value.to_string().split([',', '/']).map(share).collect();
    match shares {
        Some(shares) if (2..=MAX_GPUS as usize).contains(&shares.len()) => {
            Ok(Value::Word(shares.join(",")))
        }
        _ => Err(Invalid::new(
            "`tensor_split` is one text with a share above 0 for each GPU, such as \"3,1\"; a \
             list would be a sweep",
        )),
    }
}

/// Whether the settings may keep some weights in RAM although their layers count as on the GPU.
pub fn keeps_weights_in_ram(settings: &Settings) -> bool {
    settings.contains_key(&Setting::OverrideTensor)
        || settings.get(&Setting::CpuMoeLayers).is_some_and(|layers| *layers != Value::Number(0))
}

/// Whether an engine with these settings in effect took its memory at the start. Its peak memory
/// then shows a setting, and not what the model needs.
pub fn reserves_memory(in_effect: &Settings) -> bool {
    [Setting::MemoryFraction, Setting::KvCacheMib, Setting::KvCacheTokens]
        .iter()
        .any(|setting| in_effect.contains_key(setting))
}

/// Whether the settings make several GPUs work on each layer at the same time.
pub fn splits_each_layer(settings: &Settings) -> bool {
    Setting::TensorParallel.number_in(settings).is_some_and(|gpus| gpus > 1)
        || matches!(Setting::SplitMode.word_in(settings), Some("row" | "tensor"))
}

/// The number of GPUs that the settings ask for, if they ask for a number.
pub fn gpus_needed(settings: &Settings) -> Option<usize> {
    let degrees =
        [Setting::TensorParallel, Setting::PipelineParallel, Setting::DataParallel].into_iter();
    let by_degrees =
        degrees.filter_map(|degree| degree.number_in(settings)).reduce(u64::saturating_mul);
    let by_shares = Setting::TensorSplit.word_in(settings).map(|shares| shares.split(',').count());
    by_degrees.map(|gpus| gpus as usize).or(by_shares)
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Word(word) => word.fmt(f),
        }
    }
}

/// Formats settings as `parallel=4 threads=8`.
pub fn describe<K: fmt::Display, V: fmt::Display>(settings: &BTreeMap<K, V>) -> String {
    pairs(settings).collect::<Vec<_>>().join(" ")
}

pub(crate) fn pairs<K: fmt::Display, V: fmt::Display>(
    settings: &BTreeMap<K, V>,
) -> impl Iterator<Item = String> {
    settings.iter().map(|(key, value)| format!("{key}={value}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn numbers_names_and_tensor_rules_get_one_spelling_or_are_refused() {
        for (setting, given, standard) in [
            (Setting::TensorSplit, "3.0 / 1", Some("3,1")),
            (Setting::TensorSplit, "3", None),
            (Setting::TensorSplit, "1,0", None),
            (Setting::TensorSplit, "1,nan", None),
            (Setting::DraftMinProbability, "0.750", Some("0.75")),
            (Setting::DraftMinProbability, "-0.0", Some("0")),
            (Setting::DraftMinProbability, "75", None),
            (Setting::MemoryFraction, "0.80", Some("0.8")),
            (Setting::MemoryFraction, "0", None),
            (Setting::MemoryFraction, "90", None),
            (Setting::AttentionBackend, "FLASH_ATTN", Some("flash_attn")),
            (Setting::AttentionBackend, "my.module.Class", None),
            (Setting::Quantization, "--host", None),
            (Setting::CpuMoeLayers, "ALL", Some("all")),
            (Setting::OverrideTensor, r"blk\.1\.=CPU,exps=CUDA0", Some(r"blk\.1\.=CPU,exps=CUDA0")),
            (Setting::OverrideTensor, "a=CPU;b=CPU", None),
            (Setting::OverrideTensor, "a{1,2}=CPU", None),
        ] {
            let checked = setting.check(Value::Word(given.into())).ok();
            assert_eq!(checked, standard.map(|word| Value::Word(word.into())), "{given}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_standard_spelling_stays_as_it_is(text in "[01.,/e=a-]{0,7}") {
            for setting in [Setting::TensorSplit, Setting::DraftMinProbability, Setting::OverrideTensor] {
                if let Ok(value) = setting.check(Value::Word(text.clone())) {
                    prop_assert_eq!(setting.check(value.clone()), Ok(value));
                }
            }
        }
    }
}
