//! Reads how long something is kept, such as a token or a run's samples.

use std::time::Duration;

use regatta_shared::base::text::Invalid;

const MAX_SECONDS: u64 = 100 * 365 * 86_400;

pub(super) fn parse(text: &str) -> Result<Duration, Invalid> {
    for (unit, unit_seconds) in [('s', 1), ('m', 60), ('h', 3_600), ('d', 86_400)] {
        if let Some(count) = text.strip_suffix(unit).and_then(|count| count.parse::<u64>().ok())
            && let seconds @ 1..=MAX_SECONDS = count.saturating_mul(unit_seconds)
        {
            return Ok(Duration::from_secs(seconds));
        }
    }
    Err(Invalid::new("write a whole number and s, m, h or d, such as 30d"))
}
