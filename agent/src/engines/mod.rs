//! Engine adapters. A new engine is one module, and one line in [`ADAPTERS`].

mod api;
pub(crate) mod llama_cpp;
pub(crate) mod ollama;
mod openai;
mod readback;

use std::{env, os::unix::fs::PermissionsExt as _, path::PathBuf, sync::Arc};

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use regatta_load::{ApiKey, decode::Protocol};
use regatta_shared::{
    digest::Digest,
    engine::{EngineFacts, EngineKind, Launch, PrivateKind, parse_url},
    machine::{Build, Hardware, Inventory},
    settings::{Setting, Settings},
    task::Round,
    warning::Warning,
    workload::{ArrivalKind, Workload},
};
use serde_json::Value;
use url::Url;

pub(crate) use self::{api::Api, readback::doubts};
use crate::{
    Policy,
    provision::{Cache, conda},
    task::{Process, Site, output_of},
};

const ADAPTERS: [&dyn Adapter; 3] = [&llama_cpp::LlamaCpp, &ollama::Ollama, &openai::OpenAi];

/// llama.cpp rounds a slot's context up to a multiple of this, so every engine is given one.
const CONTEXT_STEP: u64 = 256;
/// An open loop has no concurrency to take the number of slots from.
const MOST_SLOTS_UNASKED: u32 = 32;
/// Both engines' default. Without a bound, sampling would sort the whole vocabulary for each token.
const TOP_K: u32 = 40;

pub(crate) trait Adapter: Sync {
    fn kind(&self) -> EngineKind;

    /// The version in what the program prints for `--version`.
    fn version_in(&self, _output: &str) -> Option<String> {
        None
    }

    /// Starts the engine, or reaches it, and returns once it can take the round's requests.
    fn start<'a>(&self, site: &'a Site, round: &'a Round) -> BoxFuture<'a, anyhow::Result<Ready>>;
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

/// How to ask an engine for a reply.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) url: Url,
    pub(crate) key: Option<ApiKey>,
    pub(crate) protocol: Protocol,
    /// A request's JSON object, but for its prompt.
    pub(crate) fields: Value,
    /// Those of the fields that a strict server may refuse, and that it can do without.
    pub(crate) optional: &'static [&'static str],
    pub(crate) form: Form,
}

/// What a prompt has to look like.
#[derive(Clone)]
pub(crate) enum Form {
    /// The run's input, as it was rendered.
    Rendered,
    /// Raw text, with the server's own template around the user's words.
    Framed { before: String, after: String },
    /// One message from the user.
    Chat,
}

/// A program on this machine, and the build that it is.
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) build: String,
}

/// The engines that a plan may name.
pub fn catalog() -> Vec<EngineKind> {
    ADAPTERS.iter().map(|adapter| adapter.kind()).collect()
}

/// The engine kind for a server that already runs, its base URL and the models that it has.
pub async fn served_models(url: &Url) -> anyhow::Result<(&'static str, Url, Vec<String>)> {
    let key = Policy::Open.api_key(None)?;
    if url.path() == "/"
        && let Ok(models) = ollama::models(&Api::new(url, key.clone())?).await
    {
        return Ok((ollama::Ollama.kind().name, url.clone(), models));
    }
    let api = openai::api(url, key)?;
    let models = openai::models(&api).await?.into_iter().map(|model| model.id);
    Ok((openai::OpenAi.kind().name, api.url(""), models.collect()))
}

pub(crate) fn adapter(kind: &str) -> anyhow::Result<&'static dyn Adapter> {
    let adapter = ADAPTERS.into_iter().find(|adapter| adapter.kind().name == kind);
    adapter.with_context(|| format!("this agent does not know the engine {kind}; upgrade it"))
}

/// The builds on this machine's PATH.
pub(crate) async fn installed() -> Vec<Build> {
    let mut builds = Vec::new();
    for adapter in ADAPTERS {
        let kind = adapter.kind();
        let Some(path) = kind.private.and_then(|private| on_path(private.program)) else {
            continue;
        };
        let version = adapter.version_in(&output_of(&path, "--version").await.unwrap_or_default());
        builds
            .push(Build { engine: kind.name.into(), version: version.unwrap_or("unknown".into()) });
    }
    builds
}

pub(crate) fn inventory(cache: &Cache, installed: Vec<Build>) -> Inventory {
    let build = |kind: &EngineKind, version: &str| Build {
        engine: kind.name.into(),
        version: version.into(),
    };
    let packages = catalog().into_iter().flat_map(|kind| {
        let versions =
            kind.private.map(|private| conda::installed_versions(cache, private.package));
        versions.into_iter().flatten().map(move |version| build(&kind, &version))
    });
    let renderer = build(&llama_cpp::LlamaCpp.kind(), llama_cpp::PRIVATE.version);
    Inventory {
        platform: conda::platform().to_owned(),
        packages: packages.collect(),
        installed,
        cached: cache.keys(),
        converters: vec![build(&ollama::Ollama.kind(), ollama::PRIVATE.version), renderer.clone()],
        renderer,
    }
}

/// The version of an engine that this release was tested with.
pub(crate) fn pinned(kind: PrivateKind) -> Launch {
    Launch::Package { version: kind.version.to_owned(), platforms: Vec::new() }
}

/// Finds or installs an engine. The program's name is the adapter's to say, never the plan's.
pub(crate) async fn program(
    site: &Site,
    kind: PrivateKind,
    launch: &Launch,
) -> anyhow::Result<Program> {
    let PrivateKind { package, program, .. } = kind;
    let Launch::Package { version, .. } = launch else {
        let path =
            on_path(program).with_context(|| format!("{program} is not on the agent's PATH"))?;
        let file = std::fs::File::open(&path)?;
        let digest = crate::blocking(move || Digest::of_reader(file)).await?;
        return Ok(Program { path, build: format!("{program} on the PATH, {digest}") });
    };
    let (cache, builds) = (&site.machine.cache, builds_for(&site.machine.hardware));
    let installed = conda::install_with(cache, package, version, builds, &site.progress).await;
    let installed = installed.with_context(|| {
        format!("cannot install {package} {version} (version = \"installed\" uses the {program} on the PATH)")
    })?;
    Ok(Program { path: installed.prefix.join("bin").join(program), build: installed.build })
}

/// The conda-forge builds to try on this hardware, best first.
fn builds_for(hardware: &Hardware) -> &'static [&'static str] {
    match hardware.accelerators.first().map(|accelerator| accelerator.vendor.as_str()) {
        Some("nvidia") => &["cuda*", "cpu*"],
        Some("apple") => &["mps*", "*"],
        _ => &["cpu*"],
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    let is_program =
        |file: std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|it| it.metadata().is_ok_and(is_program))
}

/// The server that a round names, if the agent's owner allows it, and its key.
fn existing(site: &Site, launch: &Launch) -> anyhow::Result<Option<(Url, Option<ApiKey>)>> {
    let Launch::Existing { url, api_key_env } = launch else { return Ok(None) };
    let (url, policy) = (parse_url(url)?, &site.machine.policy);
    policy.check_endpoint(&url)?;
    Ok(Some((url, policy.api_key(api_key_env.as_deref())?)))
}

/// How a private engine is sized. Every engine gets the same.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Sizing {
    slots: u64,
    slot_tokens: u64,
    /// Absent where the engine's own choice, the machine's fast physical cores, is sound.
    threads: Option<u64>,
}

impl Sizing {
    fn new(
        settings: &Settings,
        workload: &Workload,
        needed_tokens: u32,
        hardware: &Hardware,
    ) -> Self {
        let is_open = workload.arrival.kind() != ArrivalKind::Closed;
        let streams = workload.streams().min(if is_open { MOST_SLOTS_UNASKED } else { u32::MAX });
        let slots = Setting::Parallel.number_in(settings).unwrap_or(streams.into()).max(1);
        let asked = Setting::Context.number_in(settings).map(|context| context.div_ceil(slots));
        // llama.cpp counts the machine's cores even inside a container that may use only some.
        let usable = regatta_host::usable_cores()
            .filter(|usable| Some(*usable) < hardware.cpu.physical_cores);
        Self {
            slots,
            slot_tokens: asked.unwrap_or(needed_tokens.into()).next_multiple_of(CONTEXT_STEP),
            threads: Setting::Threads.number_in(settings).or(usable.map(u64::from)),
        }
    }

    fn of(round: &Round, hardware: &Hardware) -> anyhow::Result<Self> {
        let input = round.input.context("the round has no input")?;
        Ok(Self::new(&round.engine.settings, &round.workload, input.slot_tokens, hardware))
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::{fixtures, settings::Value};

    use super::*;

    #[test]
    fn context_is_sized_from_the_workload_or_shared_out_among_the_slots() {
        let workload = Workload { concurrency: 4, requests: 9, ..fixtures::workload() };
        let size = |settings: &[(Setting, u64)]| {
            let settings = settings.iter().map(|(key, n)| (*key, Value::Number(*n))).collect();
            let sizing = Sizing::new(&settings, &workload, 300, &Hardware::default());
            (sizing.slots, sizing.slot_tokens)
        };
        assert_eq!(size(&[]), (4, 512));
        assert_eq!(size(&[(Setting::Parallel, 32), (Setting::Context, 65_536)]), (32, 2048));
        assert_eq!(size(&[(Setting::Parallel, 3), (Setting::Context, 1000)]), (3, 512));
    }
}
