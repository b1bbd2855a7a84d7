//! The bounds on what a run may ask for. `docs/plans.md` lists them for users.

use std::ops::RangeInclusive;

use super::text::Invalid;

pub const PLAN_BYTES: usize = 1 << 20;
pub const IMPORT_BYTES: usize = 256 << 20;
pub const NAME_CHARS: usize = 200;
/// The most jobs in a run, which is enough for one on each agent of the largest fleet.
pub const JOBS: usize = 10_000;
/// The most cases in a run. The same limit applies to each sweep, and to a run's models, engines and
/// workloads.
pub const CASES: usize = 2_000;
/// The most results that one import stores.
pub const IMPORTED_RESULTS: usize = 2_000;
pub(crate) const MODEL_FILES: usize = 500;
pub(crate) const PROMPT_BYTES: usize = 8 << 20;
/// The total size of one workload's prompts.
pub const PROMPTS_BYTES: usize = 256 << 20;

pub const ROUNDS: RangeInclusive<u32> = 1..=100;
/// How often one disturbed round may be measured again.
pub const REMEASURE: RangeInclusive<u32> = 0..=10;
/// How many agents may share the load of one job.
pub(crate) const SHARING_AGENTS: RangeInclusive<u32> = 2..=64;
pub const REQUESTS: RangeInclusive<u32> = 1..=1_000_000;
pub(crate) const WARMUP: RangeInclusive<u32> = 0..=10_000;
pub const CONCURRENCY: RangeInclusive<u32> = 1..=10_000;
pub(crate) const PROMPT_TOKENS: RangeInclusive<u32> = 8..=1_048_576;
/// The total prompt tokens of one `fixed` round. The agent stores these prompts on its disk.
pub(crate) const GENERATED_TOKENS: RangeInclusive<u64> = 1..=500_000_000;
pub const OUTPUT_TOKENS: RangeInclusive<u32> = 1..=131_072;
/// The range includes 0, which tells a benchmark tool to skip prefill, decode or depth.
pub(crate) const NATIVE_TOKENS: RangeInclusive<u32> = 0..=1_048_576;
/// Engines take the seed as a signed 32-bit number, and some read -1 as "random".
pub(crate) const SEED: RangeInclusive<u32> = 0..=i32::MAX as u32;
pub(crate) const RATE: RangeInclusive<f64> = 0.001..=100_000.0;
pub(crate) const SECONDS: RangeInclusive<f64> = 0.01..=604_800.0;
pub const MILLISECONDS: RangeInclusive<f64> = 0.001..=604_800_000.0;
pub(crate) const TEMPERATURE: RangeInclusive<f64> = 0.0..=2.0;
pub(crate) const TOP_P: RangeInclusive<f64> = 0.01..=1.0;
pub(crate) const BURSTINESS: RangeInclusive<f64> = 0.01..=100.0;

/// The most turns in one session of a conversation.
pub(crate) const TURNS: u32 = 10_000;
pub(crate) const THINK_SECONDS: RangeInclusive<f64> = 0.0..=86_400.0;
pub const SPEED: RangeInclusive<f64> = 0.001..=100_000.0;
pub const SCALE: RangeInclusive<f64> = 0.0001..=100.0;
pub(crate) const SKIPPED_ROWS: RangeInclusive<u32> = 0..=100_000_000;
/// OpenAI's own limit on the texts of one request.
pub(crate) const BATCH_SIZE: RangeInclusive<u32> = 1..=2_048;
pub(crate) const IMAGES: RangeInclusive<u32> = 1..=64;
/// The width or the height of a generated image.
pub(crate) const IMAGE_PIXELS: RangeInclusive<u32> = 16..=4_096;
/// The total pixels of one round's generated images, which take about 3 GB on the agent's disk.
pub(crate) const GENERATED_PIXELS: u64 = 1 << 32;

pub(crate) const CANARY_REPEATS: RangeInclusive<u32> = 1..=1_000;
pub(crate) const CANARY_CASES: usize = 100;
pub(crate) const ARGUMENTS: usize = 256;
pub(crate) const ARGUMENT_BYTES: usize = 4_096;
pub(crate) const VARIABLES: usize = 64;
pub(crate) const VARIABLE_BYTES: usize = 4_096;

pub fn check_name(name: &str) -> Result<(), Invalid> {
    let length = name.trim().chars().count();
    if (1..=NAME_CHARS).contains(&length) && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Invalid(format!("a name is 1 to {} characters on one line", NAME_CHARS)))
}

/// Returns `value` if it is in `range`. Otherwise the error calls the value `what`.
pub(crate) fn within<T: PartialOrd + std::fmt::Display>(
    what: &str,
    value: T,
    range: &std::ops::RangeInclusive<T>,
) -> Result<T, Invalid> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Invalid(format!("{what} must be from {} to {}, not {value}", range.start(), range.end())))
}
