//! The methods of speculative decoding, and what each needs from a plan.

use super::{
    settings::{Setting, Settings},
    workload::{Cache, Workload},
};
use crate::base::{
    text::Invalid,
    warning::{Code, Warning},
};

/// This engine's only n-gram lookup keeps its tables from one request to the next.
const SHARES_NGRAMS: &str = "sglang";

keyword! {
    /// Where an engine's drafted tokens come from.
    pub enum Speculation {
        /// Repeats what followed the same tokens earlier in the request.
        Ngram = "ngram",
        /// A small model with the same vocabulary.
        Draft = "draft",
        /// The model's own layers for multi-token prediction.
        Mtp = "mtp",
        Eagle3 = "eagle3",
        Dflash = "dflash",
        Dspark = "dspark",
        NgramMapK = "ngram-map-k",
        NgramMapK4v = "ngram-map-k4v",
        NgramMod = "ngram-mod",
    }
}

impl Speculation {
    /// Absent if the settings ask for no speculation.
    pub fn of(settings: &Settings) -> Option<Self> {
        Setting::Speculation.word_in(settings)?.parse().ok()
    }

    /// Whether drafts are looked up in earlier text, and not computed by a network.
    pub fn is_lookup(self) -> bool {
        matches!(self, Self::Ngram | Self::NgramMapK | Self::NgramMapK4v | Self::NgramMod)
    }

    /// Whether the server keeps what it learnt from one request for the next. No setting of the
    /// prompt cache stops that, so a prompt that is sent twice has its whole reply drafted.
    pub fn remembers_requests(self, engine_kind: &str) -> bool {
        self.is_lookup() && (self != Self::Ngram || engine_kind == SHARES_NGRAMS)
    }

    pub fn needs_draft_model(self) -> bool {
        matches!(self, Self::Draft | Self::Eagle3 | Self::Dflash | Self::Dspark)
    }

    /// Whether a setting has an effect with this method.
    pub fn uses(self, setting: Setting) -> bool {
        match setting {
            Setting::DraftTokens => true,
            Setting::DraftModel | Setting::DraftGpuLayers | Setting::DraftMinProbability => {
                !self.is_lookup()
            }
            Setting::DraftMinTokens => !self.is_lookup() || self == Self::NgramMod,
            Setting::NgramSize => self.is_lookup(),
            _ => false,
        }
    }

    /// Fails with the reason why this method would give a wrong figure on the workload.
    pub fn check_workload(self, engine_kind: &str, workload: &Workload) -> Result<(), String> {
        if workload.info().uses_engine_tool() {
            return Err(
                "an engine's own benchmark tool does not speculate; use kind = \"serving\"".into(),
            );
        }
        let has_real_prompts = workload.dataset.is_some()
            && workload.cache == Cache::Cold
            && !workload.prompts.share_prefixes();
        if self.remembers_requests(engine_kind) && !has_real_prompts {
            return Err(self.describe_memory());
        }
        Ok(())
    }

    /// The error for a workload whose prompts repeat or resemble each other.
    pub fn describe_memory(self) -> String {
        let (method, alternative) = match self {
            Self::Ngram => ("this engine's ngram", ""),
            _ => (self.as_str(), ", or speculation = \"ngram\", which remembers nothing"),
        };
        format!(
            "{method} remembers earlier requests, so prompts that repeat would have their replies \
             drafted from memory; use kind = \"serving\" with a cold cache and a `dataset` in \
             which no prompt repeats{alternative}"
        )
    }

    /// Warns if the workload's replies are unlike any that the engine would really write.
    pub fn warning_for(self, workload: &Workload) -> Option<Warning> {
        workload.info().forces_length.then(|| {
            Warning::new(
                Code::SyntheticPrompts,
                format!(
                    "replies to filler often repeat themselves, so speculation = \"{self}\" may \
                     gain far more here than on real prompts"
                ),
                "measure speculation with kind = \"serving\" and a `dataset` of your own prompts",
            )
        })
    }
}

/// Removes the settings that the chosen method has no use for. One table can then sweep
/// `speculation`, and each result names only the settings that applied to it.
pub(super) fn drop_unused(settings: &mut Settings) {
    if settings.contains_key(&Setting::Speculation) {
        let method = Speculation::of(settings);
        settings.retain(|setting, _| {
            !is_detail(*setting) || method.is_some_and(|method| method.uses(*setting))
        });
    }
}

/// Checks that the settings for speculation are complete.
pub(crate) fn check(settings: &Settings) -> Result<(), Invalid> {
    if !settings.contains_key(&Setting::Speculation)
        && let Some(detail) = settings.keys().find(|setting| is_detail(**setting))
    {
        return Err(Invalid(format!(
            "`{detail}` has no effect without `speculation`; set that too"
        )));
    }
    match Speculation::of(settings) {
        Some(method)
            if method.needs_draft_model() && !settings.contains_key(&Setting::DraftModel) =>
        {
            Err(Invalid(format!("speculation = \"{method}\" needs the setting `draft_model`")))
        }
        _ => Ok(()),
    }
}

fn is_detail(setting: Setting) -> bool {
    Speculation::ALL.iter().any(|method| method.uses(setting))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::digest::Digest,
        fixtures,
        spec::{
            settings::SPECULATIONS,
            workload::{Conversations, Dataset, History, Prompts, Trace},
        },
    };

    #[test]
    fn every_word_of_the_setting_but_the_first_is_a_method() {
        assert_eq!(&SPECULATIONS[1..], Speculation::WORDS);
    }

    #[test]
    fn a_method_that_remembers_requests_needs_a_data_set_and_a_cold_cache() {
        let filler = fixtures::workload();
        let real = Workload { dataset: Some(Dataset::default()), ..filler.clone() };
        let warm = Workload { cache: Cache::Warm, ..real.clone() };
        let prompts = Prompts::Native { prompt_tokens: 8, depth: 0 };
        let native = Workload { prompts, ..filler.clone() };
        let runs = |method: Speculation, engine| {
            [&real, &warm, &filler, &native]
                .map(|workload| method.check_workload(engine, workload).is_ok())
        };
        assert_eq!(runs(Speculation::NgramMod, "llama-cpp"), [true, false, false, false]);
        assert_eq!(runs(Speculation::Ngram, "llama-cpp"), [true, true, true, false]);
        assert_eq!(runs(Speculation::Ngram, "sglang"), [true, false, false, false]);
    }

    /// Each turn repeats the one before, and a trace's rows share blocks, whatever the cache does.
    #[test]
    fn a_method_that_remembers_requests_never_gets_sessions_or_a_trace() {
        let artifact = Digest::of("prompts");
        let sessions = Prompts::Conversations(Conversations {
            artifact,
            sessions: 1,
            history: History::Scripted,
            think_seconds: None,
            max_turns: None,
            has_tools: false,
            has_images: false,
        });
        let trace = Prompts::Trace(Trace {
            artifact,
            speed: 1.0,
            scale: 1.0,
            sessions: None,
            seconds: 1.0,
            input_tokens: 8,
            longest_prompt: 8,
        });
        for prompts in [sessions, trace] {
            let dataset = Some(Dataset::default());
            let cold = Workload { prompts, dataset, cache: Cache::Cold, ..fixtures::workload() };
            assert!(Speculation::NgramMod.check_workload("llama-cpp", &cold).is_err());
            assert!(Speculation::Ngram.check_workload("sglang", &cold).is_err());
            assert_eq!(Speculation::Ngram.check_workload("llama-cpp", &cold), Ok(()));
        }
    }
}
