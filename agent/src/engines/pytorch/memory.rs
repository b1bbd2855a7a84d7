//! Sizes the KV cache where the engine would otherwise take nearly all of the machine's RAM.

use regatta_shared::spec::{
    gguf::Shape,
    settings::{Settings, reserves_memory},
    slots::Slots,
};

use crate::engines::adapter::StartContext;

/// Leaves room for earlier prompts, and for the state of layers that have no attention.
const HEADROOM_FACTOR: u64 = 2;
const MIN_KV_CACHE_BYTES: u64 = 256 << 20;

/// The size of a KV cache, in both of the units that engines take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engines) struct KvCacheSize {
    pub(in crate::engines) bytes: u64,
    pub(in crate::engines) tokens: u64,
}

impl KvCacheSize {
    /// Absent if the plan sizes the cache itself, or if the GPUs have memory of their own.
    pub(in crate::engines) fn in_ram(context: StartContext<'_>) -> Option<Self> {
        let StartContext { workspace, round, .. } = context;
        let has_cards = workspace.gpus().iter().any(|gpu| !gpu.unified_memory);
        if has_cards || reserves_memory(&round.engine.settings) {
            return None;
        }
        let shape = round.weights.as_ref()?.shape?;
        Some(Self::new(shape, super::slots(round), workspace.hardware().memory.total_bytes))
    }

    fn new(shape: Shape, slots: Slots, ram_bytes: Option<u64>) -> Self {
        let unwindowed = Shape { sliding_window: None, ..shape };
        let token_bytes = unwindowed.kv_cache_bytes(1, 1, &Settings::new());
        let tokens = slots.count.saturating_mul(slots.tokens).saturating_mul(HEADROOM_FACTOR);
        // The engine's own buffers and the system need the other half.
        let room = ram_bytes.map_or(u64::MAX, |ram| ram.saturating_sub(shape.weights_bytes) / 2);
        let bytes = tokens.saturating_mul(token_bytes).min(room).max(MIN_KV_CACHE_BYTES);
        Self { bytes, tokens: bytes.checked_div(token_bytes).unwrap_or(tokens) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_holds_every_slot_twice_unless_the_ram_is_too_small() {
        // One token takes 1 MiB.
        let values = Some(1 << 18);
        let shape = Shape {
            weights_bytes: 2 << 30,
            key_values: values,
            value_values: values,
            sliding_window: Some(8),
            ..Shape::default()
        };
        let tokens = |count, ram_gib: u64| {
            KvCacheSize::new(shape, Slots { count, tokens: 64 }, Some(ram_gib << 30)).tokens
        };
        assert_eq!([tokens(1, 64), tokens(16, 64), tokens(16, 4)], [256, 2_048, 1_024]);
    }
}
