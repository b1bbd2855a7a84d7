//! Divides an engine's context among its slots. Every engine that an agent starts gets the same
//! division.

use crate::spec::{
    settings::{Setting, Settings},
    workload::{ArrivalKind, Workload},
};

/// llama.cpp rounds a slot's context up to a multiple of this number, so Regatta does the same for
/// every engine.
pub const CONTEXT_STEP: u64 = 256;
/// The most slots that an open loop gets by default, since it has no fixed concurrency. Batches of
/// texts raise the number of slots no further either.
const MAX_DEFAULT_SLOTS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slots {
    pub count: u64,
    /// The context of each slot.
    pub tokens: u64,
}

impl Slots {
    /// `needed_tokens` sizes a slot unless the settings give a `context`.
    pub fn new(settings: &Settings, workload: &Workload, needed_tokens: u32) -> Self {
        let is_open = workload.arrival.kind() != ArrivalKind::Closed;
        let streams = workload.streams().min(if is_open { MAX_DEFAULT_SLOTS } else { u32::MAX });
        // Each text of a batch takes a slot.
        let texts = streams.saturating_mul(workload.batch_size().unwrap_or(1));
        let default = texts.min(MAX_DEFAULT_SLOTS).max(streams);
        let count = Setting::Parallel.number_in(settings).unwrap_or(default.into()).max(1);
        let configured =
            Setting::Context.number_in(settings).map(|context| context.div_ceil(count));
        Self {
            count,
            tokens: configured.unwrap_or(needed_tokens.into()).next_multiple_of(CONTEXT_STEP),
        }
    }
}

/// Adds a prompt to a histogram of lengths, whose buckets are 0 to 255 tokens, 256 to 511, and so
/// on.
pub fn count_length(lengths: &mut Vec<u32>, tokens: u32) {
    let bucket = tokens as usize / CONTEXT_STEP as usize;
    lengths.resize(lengths.len().max(bucket + 1), 0);
    lengths[bucket] += 1;
}

/// Returns a warning if some prompts are too long for the model or for the `context` setting.
/// `lengths` is the histogram from [`count_length`], and `max_context` is the model's own limit.
pub fn shortfall(
    settings: &Settings,
    workload: &Workload,
    lengths: &[u32],
    max_context: Option<u64>,
) -> Option<String> {
    let will_not_fit = |tokens: u64| {
        let too_long = lengths.iter().skip(tokens.div_ceil(CONTEXT_STEP) as usize);
        let count: u64 = too_long.map(|count| u64::from(*count)).sum();
        let Workload { requests, name, .. } = workload;
        (count > 0).then(|| format!("{count} of {requests} prompts of {name} will not fit"))
    };
    if let Some(limit) = max_context
        && let Some(problem) = will_not_fit(limit)
    {
        return Some(format!("{problem}: {}", model_limit_advice(limit)));
    }
    let context = Setting::Context.number_in(settings)?;
    let Slots { count, tokens } = Slots::new(settings, workload, 0);
    let problem = will_not_fit(tokens)?;
    let needed = lengths.len() as u64 * CONTEXT_STEP + u64::from(workload.output_tokens);
    let enough = count * needed.min(max_context.unwrap_or(u64::MAX));
    let condition = if max_context.is_some() { "" } else { " if the model holds that many" };
    Some(format!(
        "{problem}: context = {context} gives each slot {tokens} tokens; set it to \
         {enough}{condition}, or leave it out"
    ))
}

/// The advice for a prompt that no `context` setting can make fit.
pub(crate) fn model_limit_advice(max_context: u64) -> String {
    format!("the model holds only {max_context} tokens, so use shorter prompts or another model")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures,
        spec::{
            settings::Value,
            workload::{Batches, Prompts},
        },
    };

    fn settings(all: &[(Setting, u64)]) -> Settings {
        all.iter().map(|(key, number)| (*key, Value::Number(*number))).collect()
    }

    #[test]
    fn context_is_sized_from_the_workload_or_shared_out_among_the_slots() {
        let workload = Workload { concurrency: 4, requests: 9, ..fixtures::workload() };
        for (given, count, tokens) in [
            (&[][..], 4, 512),
            (&[(Setting::Parallel, 32), (Setting::Context, 65_536)], 32, 2048),
            (&[(Setting::Parallel, 3), (Setting::Context, 1000)], 3, 512),
        ] {
            assert_eq!(Slots::new(&settings(given), &workload, 300), Slots { count, tokens });
        }
    }

    #[test]
    fn each_text_of_a_batch_gets_a_slot_up_to_a_limit() {
        let count = |concurrency, size| {
            let prompts = Prompts::Embeddings(Batches { size, tokens: Some(16), artifact: None });
            let workload = Workload { concurrency, requests: 99, prompts, ..fixtures::workload() };
            Slots::new(&Settings::new(), &workload, 16).count
        };
        assert_eq!([count(2, 4), count(2, 64), count(48, 4)], [8, 32, 48]);
    }

    #[test]
    fn a_prompt_that_fills_its_slot_does_not_fit() {
        let workload = Workload { requests: 3, ..fixtures::workload() };
        let mut lengths = Vec::new();
        for tokens in [255, 256, 600] {
            count_length(&mut lengths, tokens);
        }
        let with = |context, max_context| {
            shortfall(&settings(&[(Setting::Context, context)]), &workload, &lengths, max_context)
        };
        assert!(with(256, None).unwrap().starts_with("2 of 3 prompts of fixed will not fit"));
        assert_eq!(with(768, None), None);
        assert!(with(256, Some(768)).unwrap().ends_with("set it to 768, or leave it out"));
        for context in [256, 768] {
            let warning = with(context, Some(512)).unwrap();
            assert!(warning.starts_with("1 of 3") && warning.contains("holds only 512 tokens"));
        }
    }
}
