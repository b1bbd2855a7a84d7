//! The trait that each engine implements, and the types that it takes and returns.

use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;
use regatta_load::ApiKey;
use regatta_shared::{
    base::warning::Warning,
    queue::task::Round,
    spec::{engine::EngineFacts, engine_kind::EngineKind, settings::Setting, slots::Slots},
};
use url::Url;

use super::target::{GenerationParams, Target};
use crate::{
    builds::Program,
    executor::{LocalFile, Workspace},
    process::{Invocation, Process},
};

/// An adapter implements only the methods that its [`EngineKind`] promises.
#[async_trait]
pub(crate) trait Adapter: Sync {
    fn kind(&self) -> EngineKind;

    /// Finds the version in what the program prints for `--version`.
    fn parse_version(&self, _output: &str) -> Option<String> {
        None
    }

    /// The main program of the engine's builds for Android, if it has any.
    fn phone_program(&self) -> Option<&'static str> {
        None
    }

    /// Whether the engine's build for Android has a server.
    fn serves_on_phone(&self) -> bool {
        true
    }

    /// Sets up a build that has no server, and that is started for each prompt instead.
    async fn prompt_runner<'a>(
        &self,
        _context: StartContext<'a>,
    ) -> anyhow::Result<Box<dyn PromptRunner + 'a>> {
        bail!("this engine answers prompts only as a server")
    }

    /// Starts a private server, and returns once the server can take the round's requests.
    async fn start(&self, _context: StartContext<'_>) -> anyhow::Result<Ready> {
        bail!("this engine needs a `url`")
    }

    /// Connects to a server that already runs, and returns once it can take the round's requests.
    async fn connect(
        &self,
        _workspace: &Workspace,
        _round: &Round,
        _url: Url,
        _key: Option<ApiKey>,
    ) -> anyhow::Result<Ready> {
        bail!("this engine takes no `url`")
    }

    /// Sets up the engine's own benchmark for a `native` round.
    async fn tool(&self, _context: StartContext<'_>) -> anyhow::Result<Tool> {
        bail!("this engine has no benchmark tool")
    }

    /// Returns the base URL and the models of a running server, or `None` if it is another engine.
    async fn list_models(
        &self,
        _url: &Url,
        _key: Option<ApiKey>,
    ) -> anyhow::Result<Option<(Url, Vec<String>)>> {
        Ok(None)
    }
}

/// The inputs for starting a private engine or its benchmark tool.
#[derive(Clone, Copy)]
pub(crate) struct StartContext<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) round: &'a Round,
    pub(crate) program: &'a Program,
    /// An upper bound on the tokens of the round's longest prompt. Absent if the round has a
    /// rendered input, because [`slots`] then has the exact figure.
    pub(crate) max_prompt_tokens: Option<u64>,
}

impl StartContext<'_> {
    /// Gets the files of the round's model into the cache. There is at least one.
    pub(super) async fn fetch_model(self) -> anyhow::Result<Vec<LocalFile>> {
        let files = self.round.weights.as_ref().map_or(&[][..], |weights| &weights.files);
        self.workspace.fetch_files(files).await
    }

    /// The number of threads to ask for, or `None` to leave the engine its default of the machine's
    /// fast physical cores. That default is too high in a container that may use only some cores.
    pub(super) fn threads(self) -> Option<u64> {
        let physical = self.workspace.hardware().cpu.physical_cores;
        let usable = self.workspace.usable_cores().filter(|usable| Some(*usable) < physical);
        Setting::Threads.number_in(&self.round.engine.settings).or(usable.map(u64::from))
    }
}

/// An engine that is ready to be measured.
pub(crate) struct Ready {
    pub(crate) target: Target,
    pub(crate) facts: EngineFacts,
    pub(crate) load_ms: Option<f64>,
    /// Absent for a server that somebody else runs.
    pub(crate) process: Option<Arc<Process>>,
    pub(crate) warnings: Vec<Warning>,
}

impl Ready {
    /// Masks the key in the server's words that a result stores. `model` is the plan's name for the
    /// model.
    pub(crate) fn mask_key(&mut self, key: &ApiKey, model: &str) {
        let EngineFacts { version, commit, served_model, .. } = &mut self.facts;
        // If the user put the key's text in the model's name, the server did not echo it.
        let served_model = served_model.as_mut().filter(|_| !model.contains(key.reveal()));
        let facts = [version.as_mut(), commit.as_mut(), served_model].into_iter().flatten();
        for text in facts.chain(self.warnings.iter_mut().map(|warning| &mut warning.message)) {
            *text = key.redact_name(text);
        }
    }
}

/// Runs an engine once for each prompt.
#[async_trait]
pub(crate) trait PromptRunner: Send + Sync {
    /// Answers a lone user message. Returns `None` if the message does not fit in the context.
    async fn answer(
        &self,
        prompt: &str,
        params: GenerationParams,
    ) -> anyhow::Result<Option<Answered>>;

    fn facts(&self) -> EngineFacts;
}

pub(crate) struct Answered {
    /// The reply, without any thinking that the engine kept apart.
    pub(crate) text: String,
    pub(crate) has_thought: bool,
    pub(crate) at_limit: bool,
    pub(crate) work: Repeat,
}

/// An engine's own benchmark, ready to be run.
pub(crate) struct Tool {
    pub(crate) invocation: Invocation,
    /// The settings that apply to the tool.
    pub(crate) settings: &'static [Setting],
    /// Parses the tool's stdout (the first argument) and its log (the second).
    pub(crate) read: Box<ReadTool>,
}

type ReadTool = dyn FnOnce(&str, &str) -> anyhow::Result<(Vec<Repeat>, EngineFacts)> + Send;

/// One repeat of a tool's benchmark, with the tokens that the tool really processed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Repeat {
    pub(crate) prompt_tokens: u32,
    pub(crate) prefill_tok_s: f64,
    pub(crate) output_tokens: u32,
    /// Decode steps per second.
    pub(crate) decode_tok_s: f64,
}

/// How many requests a server must hold at once for a round, and how many tokens each may have.
pub(crate) fn slots(round: &Round) -> Slots {
    let inputs = round.input.iter().chain(&round.canary_input);
    let needed = inputs.map(|input| input.slot_tokens).max().unwrap_or(0);
    Slots::new(&round.engine.settings, &round.workload, needed)
}
