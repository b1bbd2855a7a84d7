//! Expands a run into jobs, and puts their rounds in order.

use serde::{Deserialize, Serialize};

use crate::{
    engine::{Engine, Launch, is_loopback, parse_url},
    limits,
    machine::Agent,
    model::{Format, Model},
    run::RunSpec,
    text::Invalid,
};

/// A case on one agent. The numbers are positions in the run's spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub agent: String,
    pub model: usize,
    /// Which of the model's sources the engine loads. An existing server loads none.
    pub source: Option<usize>,
    pub engine: usize,
    pub workload: usize,
    /// How many earlier jobs reach the same existing server. Jobs with the same turn send the same
    /// prompts, and no server is sent the same prompt twice.
    pub turn: usize,
    pub skipped: Option<String>,
}

pub fn expand(spec: &RunSpec, agents: &[&Agent]) -> Result<Vec<Job>, Invalid> {
    let count = spec.models.len() * spec.engines.len() * spec.workloads.len() * agents.len();
    if count > limits::JOBS {
        let limit = limits::JOBS;
        return Err(Invalid(format!(
            "that makes {count} jobs and the limit is {limit}; split the plan"
        )));
    }
    let mut jobs = Vec::with_capacity(count);
    let mut servers = Vec::new();
    for workload in 0..spec.workloads.len() {
        for (m, model) in spec.models.iter().enumerate() {
            for agent in agents {
                for (e, engine) in spec.engines.iter().enumerate() {
                    let server = server_of(engine, agent);
                    let turn =
                        servers.iter().filter(|other| server.as_ref() == Some(other)).count();
                    servers.extend(server);
                    let (source, skipped) = match source_for(model, engine, agent) {
                        Ok(source) => (source, None),
                        Err(reason) => (None, Some(reason)),
                    };
                    let agent = agent.name.clone();
                    jobs.push(Job { agent, model: m, source, engine: e, workload, turn, skipped });
                }
            }
        }
    }
    Ok(jobs)
}

/// Each round of each job that can run, as `(job, round)`. Every other round goes backwards
/// (A B, B A, A B), so that a machine which drifts favours no case.
pub fn interleave(jobs: &[Job], rounds: u32) -> Vec<(usize, u32)> {
    let mut runnable: Vec<usize> = (0..jobs.len()).filter(|j| jobs[*j].skipped.is_none()).collect();
    let mut order = Vec::new();
    for round in 1..=rounds {
        order.extend(runnable.iter().map(|job| (*job, round)));
        runnable.reverse();
    }
    order
}

/// The host and port of an existing server. Loopback is another server on each machine.
fn server_of(engine: &Engine, agent: &Agent) -> Option<(String, Option<u16>)> {
    let url = parse_url(engine.launch.url()?).ok()?;
    let host = if is_loopback(&url) { &agent.hardware.hostname } else { url.host_str()? };
    Some((host.to_owned(), url.port_or_known_default()))
}

/// The source that the engine would load on this agent, or why the pair cannot run.
fn source_for(model: &Model, engine: &Engine, agent: &Agent) -> Result<Option<usize>, String> {
    let (kind, name, inventory) = (&engine.kind, &model.name, &agent.inventory);
    match &engine.launch {
        Launch::Existing { .. } => return Ok(None),
        Launch::Package { version, platforms } if !platforms.contains(&inventory.platform) => {
            return Err(format!(
                "conda-forge has no {kind} {version} for {}; choose another version, or \
                 version = \"installed\" for a build of your own",
                inventory.platform
            ));
        }
        Launch::Installed if inventory.installed.iter().all(|build| build.engine != *kind) => {
            return Err(format!("{kind} is not on the PATH of agent {}", agent.name));
        }
        _ => {}
    }
    let format = engine.abilities.format.ok_or_else(|| format!("{kind} needs a `url`"))?;
    let source = model.source_for(format).ok_or_else(|| {
        let convertible = format == Format::Gguf && model.source_for(Format::Safetensors).is_some();
        let fix = if convertible { "quantize = \"Q8_0\" to convert it" } else { "one to `source`" };
        format!("{kind} needs a .{format} file and {name} has none; add {fix}")
    })?;
    let files = &model.sources[source];
    if files.format == format && files.files.len() > 1 && !engine.abilities.split_files {
        return Err(format!("{kind} cannot load a split model; merge it with llama-gguf-split"));
    }
    Ok(Some(source))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    #[test]
    fn rounds_go_there_and_back_and_leave_out_skipped_jobs() {
        let mut spec = fixtures::spec();
        spec.engines.push(fixtures::engine("other"));
        let (a, mut b) = (fixtures::agent("a"), fixtures::agent("b"));
        b.inventory.platform = "linux-riscv64".into();
        let jobs = expand(&spec, &[&a, &b]).unwrap();
        assert!(jobs[2].skipped.as_ref().unwrap().contains("no llama-cpp 9222 for linux-riscv64"));
        assert_eq!(interleave(&jobs, 3), [(0, 1), (1, 1), (1, 2), (0, 2), (0, 3), (1, 3)]);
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
