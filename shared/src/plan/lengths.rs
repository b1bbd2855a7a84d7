//! The lengths, prefixes and depth of a `fixed` workload.

use std::ops::RangeInclusive;

use super::{PlanError, table::Table};
use crate::{
    base::limits,
    spec::workload::{Lengths, Varied},
};

/// A normal length is cut off this many deviations above its mean, unless the plan gives a `max`.
/// That touches 1 draw in 30,000, and lets a slot be sized.
const MAX_DEVIATIONS: f64 = 4.0;

pub(super) fn read(section: &Table<'_>) -> Result<Varied, PlanError> {
    let prefix_tokens = section.count("prefix_tokens", &limits::NATIVE_TOKENS)?.unwrap_or(0);
    let mut prompt_tokens = lengths(section, "prompt_tokens", 512, &limits::PROMPT_TOKENS)?;
    // A normal length with no `min` of its own takes the prefix as its least.
    let has_min = section.table("prompt_tokens").is_ok_and(|table| table.has("min"));
    let holds =
        prompt_tokens.mean.filter(|_| !has_min).map_or(prompt_tokens.min, |mean| mean as u32);
    if prefix_tokens > holds {
        return Err(section.place("prefix_tokens").error(format!(
            "the prefix is a part of `prompt_tokens`, so it can be at most {holds}"
        )));
    }
    prompt_tokens.min = prompt_tokens.min.max(prefix_tokens);
    if section.has("prefixes") && !section.has("prefix_tokens") {
        return Err(section.place("prefixes").error("`prefixes` needs `prefix_tokens`"));
    }
    let prefixes = section.count("prefixes", &limits::REQUESTS)?;
    let depth = section.count("depth", &limits::NATIVE_TOKENS)?.unwrap_or(0);
    if depth > 0 && prefix_tokens > 0 {
        return Err(section.place("depth").error("give `depth` or `prefix_tokens`, not both"));
    }
    Ok(Varied {
        prompt_tokens,
        output_tokens: lengths(section, "output_tokens", 128, &limits::OUTPUT_TOKENS)?,
        prefix_tokens,
        prefixes: prefixes.filter(|_| prefix_tokens > 0).unwrap_or(1),
        depth,
    })
}

/// Reads a number, `{ min, max }`, or `{ mean, stddev }` with optional bounds.
fn lengths(
    section: &Table<'_>,
    key: &str,
    default: u32,
    allowed: &RangeInclusive<u32>,
) -> Result<Lengths, PlanError> {
    let Some(table) = section.table(key).ok().filter(|_| section.has(key)) else {
        let tokens = section.count(key, allowed)?.unwrap_or(default);
        return Ok(Lengths::uniform(tokens, tokens));
    };
    table.allow(&["min", "max", "mean", "stddev"])?;
    let highest = f64::from(*allowed.end());
    let mean = table.number("mean", &(f64::from(*allowed.start())..=highest))?;
    let stddev = table.number("stddev", &(0.0..=highest))?;
    let lengths = match (table.count("min", allowed)?, table.count("max", allowed)?, mean, stddev) {
        (Some(min), Some(max), None, None) => Lengths::uniform(min, max),
        (min, max, Some(centre), Some(deviation)) => Lengths {
            min: min.unwrap_or(*allowed.start()),
            max: max.unwrap_or((centre + MAX_DEVIATIONS * deviation).ceil().min(highest) as u32),
            mean,
            stddev,
        },
        _ => {
            let message = format!("`{key}` needs `min` and `max`, or `mean` and `stddev`");
            return Err(section.place(key).error(message));
        }
    };
    lengths.check(key, allowed).map_err(|invalid| section.place(key).error(invalid))?;
    Ok(lengths)
}
