//! Typed engine settings. A plan can set these and nothing else, so it is never a command line.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::text::{self, Invalid};

pub type Settings = BTreeMap<Setting, Value>;

keyword! {
    pub enum Setting {
        /// Requests that the engine works on at once: its slots.
        Parallel = "parallel",
        /// Tokens of context, shared out evenly among the slots.
        Context = "context",
        Threads = "threads",
        GpuLayers = "gpu_layers",
        Batch = "batch",
        MicroBatch = "micro_batch",
        FlashAttention = "flash_attention",
        CacheTypeK = "cache_type_k",
        CacheTypeV = "cache_type_v",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Number(u64),
    Flag(bool),
    Word(String),
}

const CACHE_TYPES: &[&str] =
    &["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"];

impl Setting {
    /// The value in its usual spelling, if this setting can take it.
    pub fn check(self, value: Value) -> Result<Value, Invalid> {
        let (least, most) = match (self, &value) {
            (Self::FlashAttention, Value::Flag(_)) => return Ok(value),
            (Self::FlashAttention, _) => return Err(Invalid(format!("`{self}` is true or false"))),
            (Self::CacheTypeK | Self::CacheTypeV, _) => {
                let found = text::one_of(&value.to_string(), CACHE_TYPES)?;
                return Ok(Value::Word(CACHE_TYPES[found].to_owned()));
            }
            (Self::Parallel | Self::Threads, _) => (1, 4_096),
            (Self::Context, _) => (1, 1 << 28),
            (Self::GpuLayers, _) => (0, 9_999),
            (Self::Batch | Self::MicroBatch, _) => (1, 1 << 20),
        };
        match value {
            Value::Number(number) if (least..=most).contains(&number) => Ok(value),
            _ => Err(Invalid(format!("`{self}` is a whole number from {least} to {most}"))),
        }
    }

    pub fn number_in(self, settings: &Settings) -> Option<u64> {
        match settings.get(&self)? {
            Value::Number(number) => Some(*number),
            _ => None,
        }
    }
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

/// `parallel=4 threads=8`.
pub fn describe(settings: &Settings) -> String {
    settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}
