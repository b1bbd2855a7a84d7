//! Computes a model's size, and the work for each token, from its GGUF header.

mod header;
mod layout;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Seek};

use serde::{Deserialize, Serialize};

use self::header::{Header, Tensor};
pub use self::{header::HeaderError, layout::ollama_layout};
use crate::spec::settings::{Setting, Settings};

/// `agent_service.proto` documents each field. For formats other than GGUF, the work for each token
/// is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub weights_bytes: u64,
    pub active_bytes: Option<u64>,
    pub prefill_weights: Option<u64>,
    pub layers: Option<u64>,
    pub key_values: Option<u64>,
    pub value_values: Option<u64>,
    pub sliding_window: Option<u64>,
    pub max_context: Option<u64>,
}

impl Shape {
    /// Reads the parts of one model, in order.
    pub fn read<R: BufRead + Seek>(
        parts: impl IntoIterator<Item = R>,
    ) -> Result<Self, HeaderError> {
        let mut parts = parts.into_iter().map(Header::read);
        let mut header = parts.next().ok_or(HeaderError::NotGguf)??;
        for part in parts {
            header.tensors.extend(part?.tensors);
        }
        let is_tied = header.tensors.iter().all(|tensor| tensor.name != "output.weight");
        let experts = header.number("expert_used_count").zip(header.number("expert_count"));
        let active_share = experts
            .filter(|(_, all)| *all > 0)
            .map_or(1.0, |(used, all)| used.min(all) as f64 / all as f64);
        let sum = |amount: &dyn Fn(&Tensor) -> u64| {
            let share = |name: &str| match name {
                "token_embd.weight" if is_tied => 1.0,
                // A token reads only one row of an embedding table. Text generation does not use
                // the tensors for images, audio or draft tokens.
                _ if name.contains("_embd.") || name.contains(".nextn.") => 0.0,
                _ if ["v.", "a.", "mm."].iter().any(|start| name.starts_with(start)) => 0.0,
                _ if name.contains("_exps") => active_share,
                _ => 1.0,
            };
            let amounts =
                header.tensors.iter().map(|tensor| amount(tensor) as f64 * share(&tensor.name));
            Some(amounts.sum::<f64>() as u64)
        };
        let (key_values, value_values) = cached_values(&header).unzip();
        Ok(Self {
            weights_bytes: header
                .tensors
                .iter()
                .fold(0, |sum, tensor| sum.saturating_add(tensor.bytes)),
            active_bytes: sum(&|tensor| tensor.bytes),
            // Only the last token of a prompt goes through the output layer.
            prefill_weights: sum(&|tensor| {
                if tensor.name.starts_with("blk.") { tensor.weights } else { 0 }
            }),
            layers: header.number("block_count"),
            key_values,
            value_values,
            sliding_window: header.number("attention.sliding_window").filter(|window| *window > 0),
            max_context: header.number("context_length").filter(|tokens| *tokens > 0),
        })
    }

    /// A lower bound on the KV cache's size. If any layer has a sliding window, all layers are
    /// assumed to have one.
    pub fn kv_cache_bytes(&self, slots: u64, slot_tokens: u64, settings: &Settings) -> u64 {
        let bytes = |values: Option<u64>, setting: Setting| {
            let bits = match setting.word_in(settings).unwrap_or("f16") {
                "f32" => 32.0,
                "q8_0" => 8.5,
                "fp8_e4m3" | "fp8_e5m2" => 8.0,
                "q5_1" => 6.0,
                "q5_0" => 5.5,
                "q4_1" => 5.0,
                "q4_0" | "iq4_nl" => 4.5,
                _ => 16.0,
            };
            values.unwrap_or(0) as f64 * bits / 8.0
        };
        let tokens = slots as f64 * slot_tokens.min(self.sliding_window.unwrap_or(u64::MAX)) as f64;
        (tokens
            * (bytes(self.key_values, Setting::CacheTypeK)
                + bytes(self.value_values, Setting::CacheTypeV))) as u64
    }
}

/// The most tokens that a model holds. `start` needs to hold only the header.
pub fn max_context(start: impl BufRead) -> Result<Option<u64>, HeaderError> {
    Ok(Header::read_start(start)?.number("context_length").filter(|tokens| *tokens > 0))
}

/// How many key elements and how many value elements the KV cache stores for one token.
fn cached_values(header: &Header) -> Option<(u64, u64)> {
    // In a hybrid model, only every nth layer has full attention.
    let layers = header
        .number("block_count")?
        .checked_div(header.number("full_attention_interval").unwrap_or(1))?;
    if let Some(rank) = header.number("attention.kv_lora_rank") {
        return Some((layers.checked_mul(rank)?, 0));
    }
    let heads = ["attention.head_count_kv", "attention.head_count"].into_iter();
    let heads = heads
        .filter_map(|key| header.total(key).or_else(|| header.number(key)?.checked_mul(layers)))
        .next()?;
    let default_length =
        || header.number("embedding_length")?.checked_div(header.number("attention.head_count")?);
    let values = |key| header.number(key).or_else(default_length)?.checked_mul(heads);
    values("attention.key_length").zip(values("attention.value_length"))
}
