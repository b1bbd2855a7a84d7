//! How LiteRT-LM is to run a model. A computer and a phone get the same options from one plan.

use anyhow::{Context as _, ensure};
use regatta_shared::spec::{
    engine::EngineFacts,
    settings::{Setting, Value},
    slots::CONTEXT_STEP,
    workload::Workload,
};

use crate::engines::{adapter::StartContext, logs::numbers};

pub(super) const BENCHMARK_SETTINGS: &[Setting] =
    &[Setting::Backend, Setting::Threads, Setting::Context];
/// The engine's own default, which it uses even on a machine with fewer cores.
const DEFAULT_THREADS: u32 = 4;

pub(super) struct Options {
    pub(super) backend: String,
    pub(super) threads: u64,
    pub(super) context: u64,
}

impl Options {
    /// `max_context` is the model's own limit.
    pub(super) fn new(start: StartContext<'_>, max_context: u64) -> anyhow::Result<Self> {
        let StartContext { workspace, round, max_prompt_tokens, .. } = start;
        let settings = &round.engine.settings;
        let prompt_tokens = max_prompt_tokens.context("litert-lm cannot use a rendered input")?;
        let needed = prompt_tokens + u64::from(round.workload.output_tokens);
        let context =
            Setting::Context.number_in(settings).unwrap_or(needed).next_multiple_of(CONTEXT_STEP);
        let default_threads =
            workspace.usable_cores().unwrap_or(DEFAULT_THREADS).min(DEFAULT_THREADS);
        Ok(Self {
            backend: Setting::Backend.word_in(settings).unwrap_or("cpu").to_owned(),
            threads: Setting::Threads.number_in(settings).unwrap_or(default_threads.into()),
            context: context.min(max_context),
        })
    }

    /// The engine never falls back to another back end, so after a run the requested one is in effect.
    pub(super) fn facts(&self, command: String) -> EngineFacts {
        let threads = (self.backend == "cpu").then_some(self.threads);
        let mut settings = numbers([
            (Setting::Parallel, Some(1)),
            (Setting::Context, Some(self.context)),
            (Setting::Threads, threads),
        ]);
        settings.insert(Setting::Backend, Value::Word(self.backend.clone()));
        EngineFacts {
            device: Some(self.backend.to_uppercase()),
            settings,
            command: Some(command),
            ..EngineFacts::default()
        }
    }

    /// The tokens that a benchmark prefills and decodes. Fails if they do not fit in the context.
    pub(super) fn benchmark_lengths(&self, workload: &Workload) -> anyhow::Result<(u64, u64)> {
        let context = self.context;
        let prefill = u64::from(workload.prompts.tokens().unwrap_or(0));
        let decode = u64::from(workload.output_tokens);
        ensure!(
            prefill + decode <= context,
            "{prefill} tokens in and {decode} out do not fit in the context of {context}, and \
             litert-lm would cut the run short; lower them, or raise `context` if the model allows it"
        );
        Ok((prefill, decode))
    }
}
