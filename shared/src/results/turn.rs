//! The figures of one turn, over all sessions and rounds. A first turn meets a cold cache and later
//! turns a warm one, so one median over all of them would describe neither.

use serde::{Deserialize, Serialize};

use crate::base::stats::Distribution;

/// A result lists no later turn than this, which keeps it below about 300 kB of JSON.
pub const MAX_LISTED_TURN: u32 = 1_000;

/// `result.proto` documents each field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnFigures {
    pub turn: u32,
    pub completed: u64,
    pub failed: u64,
    pub prompt_tokens: Option<f64>,
    pub cache_hit_rate: Option<f64>,
    pub ideal_cache_hit_rate: Option<f64>,
    pub ttft_ms: Distribution,
}
