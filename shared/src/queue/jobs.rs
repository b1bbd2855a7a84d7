//! Expands a run into jobs, and puts their rounds in order.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use serde::{Deserialize, Serialize};

use super::{
    abilities, capabilities, cuda_package, phone,
    placement::{self, Placement},
    share,
};
use crate::{
    base::{
        digest::Digest,
        limits,
        text::Invalid,
        url::{is_loopback, parse_url},
        warning::{Code, Warning},
    },
    fleet::{agent::Agent, devices::Devices},
    spec::{
        engine::{Engine, Launch},
        model::{Format, Model, has_projector},
        rounds::AutoRounds,
        run::RunSpec,
        settings::Setting,
        speculation::Speculation,
        workload::{Prompts, Workload},
    },
};

/// A case on one agent. The numbers are positions in the run's spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub agent: String,
    /// The GPUs that the job is pinned to.
    pub device: Devices,
    pub model: usize,
    /// Which of the model's sources the engine loads. An existing server loads none.
    pub source: Option<usize>,
    /// The engine, with the overrides for this agent applied.
    pub engine: Engine,
    pub workload: usize,
    /// How many earlier jobs reach the same existing server. Jobs with the same turn send the same
    /// prompts, and no server is sent the same prompt twice.
    pub turn: usize,
    pub skipped: Option<String>,
    /// The capabilities that other jobs of the run need and that this job's agent lacks.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unsupported: BTreeSet<String>,
    /// The other agents that share the job's load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partners: Vec<String>,
}

/// Jobs with the same key share one preparation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreparationKey {
    pub model: usize,
    source: usize,
    format: Format,
    /// The kind of an engine that loads safetensors, since each renders with its own tokenizer.
    kind: Option<Digest>,
    thinking: Option<bool>,
    /// Any agent that shares a preparation may be given it, so all of them must be able to read it.
    unsupported: Digest,
}

impl Job {
    /// The job's own agent, and then its partners.
    pub fn agents(&self) -> Vec<&str> {
        std::iter::once(&self.agent).chain(&self.partners).map(String::as_str).collect()
    }

    /// Absent for a skipped job, and for a server that already runs.
    pub fn preparation(&self) -> Option<PreparationKey> {
        Some(PreparationKey {
            model: self.model,
            source: self.source?,
            format: self.engine.abilities.format?,
            kind: (self.engine.abilities.format == Some(Format::Safetensors))
                .then(|| Digest::of(&self.engine.kind)),
            thinking: Setting::Thinking.flag_in(&self.engine.settings),
            unsupported: Digest::of(Vec::from_iter(self.unsupported.iter().cloned()).join(" ")),
        })
    }

    /// The workloads that the job's preparation renders: those that its agent can read.
    pub fn prepared_workloads(&self, spec: &RunSpec) -> Vec<Workload> {
        spec.workloads.iter().filter(|workload| self.can_read(workload)).cloned().collect()
    }

    /// The position of the job's own input among those that its preparation rendered.
    pub fn input_position(&self, spec: &RunSpec) -> usize {
        if self.unsupported.is_empty() {
            return self.workload;
        }
        spec.workloads[..self.workload].iter().filter(|workload| self.can_read(workload)).count()
    }

    fn can_read(&self, workload: &Workload) -> bool {
        let needed = capabilities::needed_for_workload(workload);
        needed.iter().all(|word| !self.unsupported.contains(word))
    }

    /// A graded workload gets one round. Greedy answers do not change, so more rounds would narrow
    /// the interval without adding evidence.
    pub fn rounds(&self, spec: &RunSpec) -> u32 {
        if spec.workloads[self.workload].info().graded { 1 } else { spec.rounds }
    }

    /// The rule that gives the job more rounds than [`rounds`](Self::rounds), if there is one.
    pub fn auto_rounds(&self, spec: &RunSpec) -> Option<AutoRounds> {
        spec.auto_rounds.filter(|_| !spec.workloads[self.workload].info().graded)
    }

    /// The warnings that follow from the spec alone.
    pub fn warnings(&self, spec: &RunSpec) -> Vec<Warning> {
        let loads_safetensors = self.engine.abilities.format == Some(Format::Safetensors);
        let quantize = spec.models[self.model].quantize.as_ref().filter(|_| loads_safetensors);
        // A 16-bit GGUF is the like of safetensors that are not quantised.
        let quantize = quantize.filter(|quantize| !quantize.ends_with("F16"));
        let unquantized = quantize.map(|quantize| {
            Warning::new(
                Code::Unquantized,
                format!("this engine loads the safetensors as they are, not as {quantize}"),
                "for a like comparison, give it a [[model]] that is quantised already",
            )
        });
        let synthetic = Speculation::of(&self.engine.settings)
            .and_then(|method| method.warning_for(&spec.workloads[self.workload]));
        unquantized.into_iter().chain(synthetic).collect()
    }
}

/// One agent's GPUs for a job, and the engines that run on them.
struct Place<'a> {
    agent: &'a Agent,
    placement: Placement,
    engines: Vec<Engine>,
}

/// Makes a job of each workload, model, place and engine, in that order.
pub fn expand(spec: &RunSpec, agents: &[&Agent]) -> Result<Vec<Job>, Invalid> {
    let sharing = if spec.share_load { agents } else { &[] };
    let (agents, partners) = share::split(spec, agents)?;
    let partners = Vec::from_iter(partners.iter().map(|agent| agent.name.clone()));
    placement::check_names(spec, agents)?;
    let places = places(spec, agents)?;
    let needed = capabilities_needed(spec, &places);
    let mut jobs = Vec::new();
    let mut jobs_by_server = BTreeMap::new();
    for (workload_position, workload) in spec.workloads.iter().enumerate() {
        for (model_position, model) in spec.models.iter().enumerate() {
            let needed_for_model = capabilities::needed_for_model(model, spec.canary.as_ref());
            for place in &places {
                let unsupported =
                    needed.iter().filter(|word| !capabilities::has(place.agent, word));
                let unsupported: BTreeSet<_> = unsupported.cloned().collect();
                for engine in &place.engines {
                    let turn = server_of(engine, place.agent).map_or(0, |server| {
                        let count = jobs_by_server.entry(server).or_insert(0);
                        std::mem::replace(count, *count + 1)
                    });
                    let placement = placement::for_engine(engine, place.agent, &place.placement);
                    let source = check(place.agent, &placement, engine, workload)
                        .and_then(|()| capabilities::check(place.agent, &needed_for_model))
                        .and_then(|()| check_sharing(sharing, engine, workload, &needed_for_model))
                        .and_then(|()| source_for(model, engine))
                        .and_then(|source| {
                            let files = source.map(|source| &model.sources[source]);
                            abilities::check(engine, files, workload).map(|()| source)
                        });
                    jobs.push(Job {
                        agent: place.agent.name.clone(),
                        device: placement.or_else(|_| place.placement.clone()).unwrap_or_default(),
                        model: model_position,
                        source: source.clone().unwrap_or_default(),
                        engine: engine.clone(),
                        workload: workload_position,
                        turn,
                        skipped: source.err(),
                        unsupported: unsupported.clone(),
                        partners: partners.clone(),
                    });
                }
            }
        }
    }
    Ok(jobs)
}

/// Fails if the places would make more jobs than a run may have.
fn places<'a>(spec: &RunSpec, agents: &[&'a Agent]) -> Result<Vec<Place<'a>>, Invalid> {
    let mut shares = Vec::new();
    for agent in agents {
        let placements = placement::on(spec, agent);
        // With `spread`, the engines are divided among the agent's placements.
        let step = if spec.spread { placements.len() } else { 1 };
        for (position, placement) in placements.into_iter().enumerate() {
            shares.push((
                *agent,
                placement,
                spec.engines.iter().skip(position % step).step_by(step),
            ));
        }
    }
    let engines: usize = shares.iter().map(|(.., engines)| engines.len()).sum();
    let count = spec.models.len() * spec.workloads.len() * engines;
    if count > limits::JOBS {
        let limit = limits::JOBS;
        return Err(Invalid(format!(
            "that makes {count} jobs and the limit is {limit}; split the plan"
        )));
    }
    let places = shares.into_iter().map(|(agent, placement, engines)| Place {
        agent,
        placement,
        engines: engines.map(|engine| engine.on(agent)).collect(),
    });
    Ok(places.collect())
}

/// What the run's preparations ask of an agent. Devices play no part in a preparation.
fn capabilities_needed(spec: &RunSpec, places: &[Place]) -> BTreeSet<String> {
    let mut needed = BTreeSet::new();
    for engine in places.iter().flat_map(|place| &place.engines) {
        for workload in &spec.workloads {
            needed.extend(capabilities::needed(engine, workload, &Devices::default()));
        }
    }
    needed
}

/// Fails with the reason why the engine cannot run the workload on these GPUs of the agent.
fn check(
    agent: &Agent,
    placement: &Placement,
    engine: &Engine,
    workload: &Workload,
) -> Result<(), String> {
    placement::check(engine, placement)?;
    capabilities::check(agent, &capabilities::needed(engine, workload, &placement.clone()?))?;
    check_build(engine, agent)?;
    check_native(engine, workload)?;
    Speculation::of(&engine.settings)
        .map_or(Ok(()), |method| method.check_workload(&engine.kind, workload))
}

/// Fails with the reason why one of these agents cannot take its share of a job's load.
fn check_sharing(
    agents: &[&Agent],
    engine: &Engine,
    workload: &Workload,
    needed_for_model: &[String],
) -> Result<(), String> {
    for agent in agents {
        capabilities::check(agent, &[capabilities::SHARED_LOAD.to_owned()])?;
        capabilities::check(agent, &capabilities::needed(engine, workload, &Devices::default()))?;
        capabilities::check(agent, needed_for_model)?;
    }
    Ok(())
}

/// Lists each round of each job that can run, as `(job, round)`.
pub fn interleave(spec: &RunSpec, jobs: &[Job]) -> Vec<(usize, u32)> {
    let runnable = jobs.iter().enumerate().filter(|(_, job)| job.skipped.is_none());
    interleave_rounds(runnable.map(|(number, job)| (number, 1..=job.rounds(spec))))
}

/// Orders some rounds of some jobs. Every other round goes backwards (A B, B A, A B), so that a
/// machine which drifts favours no case.
pub fn interleave_rounds(
    rounds_by_job: impl IntoIterator<Item = (usize, RangeInclusive<u32>)>,
) -> Vec<(usize, u32)> {
    let mut order = Vec::new();
    for (job, rounds) in rounds_by_job {
        order.extend(rounds.map(|round| (job, round)));
    }
    order.sort_unstable_by_key(|&(job, round)| {
        (round, if round.is_multiple_of(2) { usize::MAX - job } else { job })
    });
    order
}

/// The host and port of an existing server. A loopback URL names a different server on each machine.
fn server_of(engine: &Engine, agent: &Agent) -> Option<(String, Option<u16>)> {
    let url = parse_url(engine.launch.url()?).ok()?;
    let host = if is_loopback(&url) { &agent.hardware.hostname } else { url.host_str()? };
    Some((host.to_owned(), url.port_or_known_default()))
}

fn check_build(engine: &Engine, agent: &Agent) -> Result<(), String> {
    if agent.hardware.phone.is_some() {
        phone::check(engine)?;
    }
    if let Some(outcome) = cuda_package::check(engine, agent) {
        return outcome;
    }
    let kind = &engine.kind;
    let inventory = &agent.inventory;
    match &engine.launch {
        Launch::Package { version, platforms, .. } if !platforms.contains(&inventory.platform) => {
            Err(format!(
                "there is no {kind} {version} for {}; choose another version, or add a build of \
                 your own with `regatta engine add`",
                inventory.platform
            ))
        }
        Launch::Release(release)
            if release.builds.iter().all(|build| build.platform != inventory.platform) =>
        {
            Err(format!(
                "{kind} {} has no build for {}; choose another `release`",
                release.tag, inventory.platform
            ))
        }
        Launch::Installed if inventory.installed.iter().all(|build| build.engine != *kind) => {
            Err(format!("{kind} is not on the PATH of agent {}", agent.name))
        }
        Launch::Registered { name }
            if !inventory
                .registered
                .iter()
                .any(|build| build.name == *name && build.engine == *kind) =>
        {
            Err(format!(
                "agent {} has no {kind} build named {name}; run `regatta engine add {name} \
                 PATH` there",
                agent.name
            ))
        }
        _ => Ok(()),
    }
}

fn check_native(engine: &Engine, workload: &Workload) -> Result<(), String> {
    let Prompts::Native { prompt_tokens, depth } = workload.prompts else { return Ok(()) };
    let kind = &engine.kind;
    let abilities = engine.abilities;
    if !abilities.native {
        return Err(format!("{kind} has no benchmark tool of its own; use kind = \"fixed\""));
    }
    if !abilities.native_depth && (depth > 0 || prompt_tokens == 0 || workload.output_tokens == 0) {
        return Err(format!("the benchmark tool of {kind} needs both lengths, and has no `depth`"));
    }
    Ok(())
}

/// The source that the engine would load, or why it cannot load the model.
fn source_for(model: &Model, engine: &Engine) -> Result<Option<usize>, String> {
    let kind = &engine.kind;
    let name = &model.name;
    if engine.launch.url().is_some() {
        return Ok(None);
    }
    let format = engine.abilities.format.ok_or_else(|| format!("{kind} needs a `url`"))?;
    let source = model.source_for(format).ok_or_else(|| {
        let convertible = format == Format::Gguf && model.source_for(Format::Safetensors).is_some();
        let fix = if convertible { "quantize = \"Q8_0\" to convert it" } else { "one to `source`" };
        format!("{kind} needs a .{format} file and {name} has none; add {fix}")
    })?;
    let files = &model.sources[source];
    let parts = files.files.len() - usize::from(has_projector(&files.files));
    if files.format == format && parts > 1 && !engine.abilities.split_files {
        return Err(format!("{kind} cannot load a split model; merge it with llama-gguf-split"));
    }
    Ok(Some(source))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    #[test]
    fn every_other_round_is_reversed_and_skipped_jobs_have_no_rounds() {
        let mut spec = fixtures::spec();
        spec.engines.push(fixtures::engine("other"));
        let a = fixtures::agent("a");
        let mut b = fixtures::agent("b");
        b.inventory.platform = "linux-riscv64".into();
        let jobs = expand(&spec, &[&a, &b]).unwrap();
        assert!(jobs[2].skipped.as_ref().unwrap().contains("no llama-cpp 9222 for linux-riscv64"));
        spec.rounds = 3;
        assert_eq!(interleave(&spec, &jobs), [(0, 1), (1, 1), (1, 2), (0, 2), (0, 3), (1, 3)]);
    }

    #[test]
    fn an_agent_gets_its_overrides_and_its_own_build_unless_a_version_is_pinned() {
        let mut spec = fixtures::spec();
        let mut agent = fixtures::agent("a");
        let threads = |selector: &str, count| crate::spec::engine::Override {
            agents: vec![selector.parse().unwrap()],
            settings: [(Setting::Threads, crate::spec::settings::Value::Number(count))].into(),
            ..Default::default()
        };
        spec.engines[0].overrides = vec![threads("cores>=8", 8), threads("gpu=any", 1)];
        let own = crate::fleet::agent::RegisteredBuild {
            name: "sycl".into(),
            engine: "llama-cpp".into(),
        };
        agent.inventory.registered.push(own);
        let engine = |spec: &RunSpec| expand(spec, &[&agent]).unwrap().remove(0).engine;
        assert_eq!(Setting::Threads.number_in(&engine(&spec).settings), Some(8));
        assert_eq!(engine(&spec).launch, Launch::Registered { name: "sycl".into() });
        if let Launch::Package { pinned, .. } = &mut spec.engines[0].launch {
            *pinned = true;
        }
        assert_eq!(engine(&spec).launch, spec.engines[0].launch);
    }

    #[test]
    fn a_missing_format_is_skipped_with_the_fix() {
        let mut spec = fixtures::spec();
        let job = |spec: &RunSpec| expand(spec, &[&fixtures::agent("a")]).unwrap().remove(0);
        spec.models[0].sources[0].format = Format::Safetensors;
        assert!(job(&spec).skipped.unwrap().contains("quantize = \"Q8_0\""));
        spec.models[0].quantize = Some("Q8_0".into());
        assert_eq!((job(&spec).source, job(&spec).skipped), (Some(0), None));
    }

    #[test]
    fn jobs_take_turns_only_on_a_server_that_they_share() {
        let turns = |url: &str| {
            let mut spec = fixtures::spec();
            spec.engines[0].launch = Launch::Existing { url: url.into(), api_key_env: None };
            let jobs = expand(&spec, &[&fixtures::agent("a"), &fixtures::agent("b")]).unwrap();
            [jobs[0].turn, jobs[1].turn]
        };
        assert_eq!(turns("http://127.0.0.1:8000/v1"), [0, 0]);
        assert_eq!(turns("http://gpu.example:8000/v1"), [0, 1]);
    }
}
