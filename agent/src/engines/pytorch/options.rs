//! Checks a plan's flags, variables and settings against what vLLM and SGLang have in common.

use regatta_shared::{
    base::text::Invalid,
    spec::{
        engine::{Engine, arguments},
        settings::{Setting, Settings},
        speculation::Speculation,
    },
};

use crate::{
    engines::reserved::Reason::{self, AlwaysSet, Given, Guarantee},
    policy::matches_any,
};

/// Each row has flags and variables, separated by spaces. A final `*` stands for any ending.
pub(in crate::engines) type Reserved = [(&'static str, Reason)];

pub(in crate::engines) const ADDRESS: Reason =
    Guarantee("Regatta chooses the server's addresses, and keeps them on loopback");
pub(in crate::engines) const OTHER_MACHINES: Reason =
    Guarantee("other machines would do work that the result does not name");
pub(in crate::engines) const MODEL: Reason =
    Guarantee("the result names the model that ran; use [[model]], or `draft_model`");
pub(in crate::engines) const CACHE: Reason =
    Guarantee("the workload's `cache` decides whether the cache is used");
pub(in crate::engines) const WORK: Reason =
    Guarantee("every engine gets the workload's prompts, and samples as the workload says");
pub(in crate::engines) const OUTPUT: Reason =
    Guarantee("Regatta reads the engine's log and metrics to check what ran");
pub(in crate::engines) const DEVICES: Reason =
    Guarantee("the plan's `devices` and the settings for several GPUs choose the GPUs");
pub(in crate::engines) const REPORTING: Reason =
    Guarantee("the engine sends nothing to other machines");
pub(in crate::engines) const COMPILE_CACHE: Reason =
    Guarantee("Regatta keeps the compiled kernels in its own cache");

const SHARED: &Reserved = &[
    ("--config", Guarantee("a file could set any flag without the result saying so")),
    ("--host --port --api-key --ssl-* --grpc* GLOO_SOCKET_IFNAME NCCL_SOCKET_IFNAME", ADDRESS),
    ("--nnodes --node-rank", OTHER_MACHINES),
    (
        "--model --served-model-name --load-format --tokenizer-mode --skip-tokenizer-init \
         --enable-lora --lora-* HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE",
        MODEL,
    ),
    ("--trust-remote-code", Guarantee("Regatta never runs a model's own code")),
    ("--chat-template --default-chat-template-kwargs", WORK),
    ("--log-level", OUTPUT),
    ("--otlp-* --kv-events-config DO_NOT_TRACK", REPORTING),
    ("--tensor-parallel-size", AlwaysSet(Setting::TensorParallel)),
    ("--pipeline-parallel-size", AlwaysSet(Setting::PipelineParallel)),
    ("--data-parallel-size", AlwaysSet(Setting::DataParallel)),
    ("--dtype", Given(&[Setting::Dtype])),
    ("--quantization", Given(&[Setting::Quantization])),
    ("--kv-cache-dtype", Given(&[Setting::CacheTypeK])),
    ("--attention-backend", Given(&[Setting::AttentionBackend])),
];

/// What differs between the two engines.
pub(in crate::engines) struct Rules {
    /// The engine's name in messages.
    pub(in crate::engines) name: &'static str,
    pub(in crate::engines) reserved: &'static Reserved,
    /// Each word of `cache_type_k` that the engine has, and the engine's own word for it.
    pub(in crate::engines) cache_types: &'static [(&'static str, &'static str)],
    /// Each method that the engine has, and the engine's own word for it.
    pub(in crate::engines) speculations: &'static [(Speculation, &'static str)],
}

impl Rules {
    pub(in crate::engines) fn check(&self, engine: &Engine) -> Result<(), Invalid> {
        self.check_settings(&engine.settings)?;
        for given in arguments::flag_names(&engine.args).chain(engine.env.keys().cloned()) {
            for (names, reason) in self.reserved.iter().chain(SHARED) {
                if is_among(&given, names) {
                    reason.check(&given, &engine.settings)?;
                }
            }
        }
        Ok(())
    }

    /// The flag for the plan's type of KV cache, if it gives one.
    pub(in crate::engines) fn cache_type_flag(&self, settings: &Settings) -> Vec<String> {
        self.cache_type(settings).map_or(Vec::new(), |word| args!["--kv-cache-dtype", word])
    }

    /// A plan's word for one of the engine's types of KV cache.
    pub(in crate::engines) fn plan_cache_type<'a>(&self, own: &'a str) -> &'a str {
        self.cache_types.iter().find(|(_, known)| *known == own).map_or(own, |(word, _)| *word)
    }

    /// The plan's method, and the engine's word for it.
    pub(in crate::engines) fn speculation(
        &self,
        settings: &Settings,
    ) -> Option<(Speculation, &'static str)> {
        let asked = Speculation::of(settings)?;
        self.speculations.iter().copied().find(|(method, _)| *method == asked)
    }

    fn cache_type(&self, settings: &Settings) -> Option<&'static str> {
        let asked = Setting::CacheTypeK.word_in(settings)?;
        self.cache_types.iter().find(|(word, _)| *word == asked).map(|(_, own)| *own)
    }

    fn check_settings(&self, settings: &Settings) -> Result<(), Invalid> {
        let name = self.name;
        if settings.get(&Setting::CacheTypeK) != settings.get(&Setting::CacheTypeV) {
            return Err(Invalid(format!(
                "{name} has one KV cache type; give cache_type_k and cache_type_v the same"
            )));
        }
        if let Some(asked) = Setting::CacheTypeK.word_in(settings)
            && self.cache_type(settings).is_none()
        {
            let known = Vec::from_iter(self.cache_types.iter().map(|(word, _)| *word)).join(", ");
            return Err(Invalid(format!("{name} has no KV cache type {asked}; it has {known}")));
        }
        if let Some(asked) = Speculation::of(settings)
            && self.speculation(settings).is_none()
        {
            let known = self.speculations.iter().map(|(method, _)| method.as_str());
            let known = Vec::from_iter(known).join(", ");
            return Err(Invalid(format!("{name} has no speculation \"{asked}\"; it has {known}")));
        }
        Ok(())
    }
}

/// Python's parser takes the start of a flag for the whole flag. vLLM also takes `--flag.key` for
/// one key of a flag's JSON, and `--no-flag` for its opposite.
fn is_among(given: &str, names: &str) -> bool {
    let flag = given.split('.').next().unwrap_or(given);
    let flag = flag.strip_prefix("--no-").map_or(flag.to_owned(), |rest| format!("--{rest}"));
    let is_short_for = |name: &&str| given.starts_with("--") && name.starts_with(&flag);
    let names = Vec::from_iter(names.split(' '));
    matches_any(&names, &flag) || names.iter().any(is_short_for)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_other_spelling_gets_past_a_reserved_name() {
        let names = "--host --enable-cache --spec-config -tp --ssl-* A_B";
        for given in ["--ho", "--no-enable-cache", "--no-en", "--spec-config.model", "--ssl-key"] {
            assert!(is_among(given, names), "{given}");
        }
        for given in ["--hosts", "--enable-cache-report", "-t", "A", "--seed"] {
            assert!(!is_among(given, names), "{given}");
        }
    }
}
