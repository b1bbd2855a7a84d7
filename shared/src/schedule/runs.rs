//! Decides which machines and cases a schedule's runs have.

use std::collections::BTreeSet;

use crate::{
    base::{digest::Digest, text::Invalid},
    fleet::{
        agent::{Agent, AgentStatus},
        selector::{self, Selector},
    },
    queue::jobs::Job,
    results::{keys::Keys, result::JobResult},
    spec::run::RunSpec,
};

/// A run that confirms a slowdown has at least this many rounds, so that its interval is narrow.
const CONFIRMING_ROUNDS: u32 = 5;

/// Selects as a person's run does, with two differences. A selector that matches nothing does not
/// cost the other machines their run. An agent whose hours begin before `next_ms` is taken too.
pub fn select_agents(
    selectors: &[Selector],
    mut fleet: Vec<AgentStatus>,
    next_ms: i64,
) -> Result<Vec<Agent>, Invalid> {
    for inventory in fleet.iter_mut().map(|status| &mut status.agent.inventory) {
        if inventory.resumes_ms.is_some_and(|resumes_ms| resumes_ms < next_ms) {
            inventory.paused = false;
        }
    }
    let mut matching = selectors.to_vec();
    matching.retain(|one| selector::select(std::slice::from_ref(one), &fleet).is_ok());
    let selectors = if matching.is_empty() { selectors } else { &matching };
    Ok(selector::select(selectors, &fleet)?.into_iter().cloned().collect())
}

/// A notice for each selector that none of the selected agents matches.
pub fn unmatched(selectors: &[Selector], agents: &[Agent]) -> Vec<String> {
    let unmatched =
        selectors.iter().filter(|selector| !agents.iter().any(|agent| selector.matches(agent)));
    unmatched.map(|selector| format!("no available agent matches `{selector}`")).collect()
}

/// Identifies what a firing resolved: each engine's build, and the contents of each model.
pub fn pins(spec: &RunSpec) -> Digest {
    let engines = spec.engines.iter().flat_map(|engine| engine.launches());
    let builds = engines.map(|launch| format!("{launch:?}\n"));
    // A commit to a model's repository moves its files' URLs, even if it only edits the README. So
    // a small file that has no digest is known by its size.
    let files = spec.model_files().map(|file| format!("{:?} {:?}\n", file.digest, file.size_bytes));
    Digest::of(builds.chain(files).collect::<String>())
}

/// Identifies one case on one machine from run to run, whatever its engine's version. The label
/// tells apart two versions in one plan, which share a series.
pub fn case_key(result: &JobResult) -> Digest {
    Digest::of(format!("{} {}", Keys::of(result).series, result.engine_label))
}

/// The spec of a run that measures these jobs again. A spec is a product of models, engines,
/// workloads and agents, so the run can have some other jobs too.
pub fn confirming_spec(spec: &RunSpec, jobs: &[Job]) -> Result<RunSpec, Invalid> {
    let agents = match jobs.first() {
        // A shared load's history belongs to its first agent, so the order is kept.
        Some(job) if spec.share_load => job.agents(),
        _ => Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|job| job.agent.as_str()))),
    };
    let mut engines = spec.engines.clone();
    engines.retain(|engine| jobs.iter().any(|job| job.engine.label == engine.label));
    Ok(RunSpec {
        name: format!("{} (confirming)", spec.name),
        rounds: spec.rounds.max(CONFIRMING_ROUNDS),
        auto_rounds: None,
        agents: agents.into_iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
        models: at_positions(&spec.models, jobs.iter().map(|job| job.model)),
        workloads: at_positions(&spec.workloads, jobs.iter().map(|job| job.workload)),
        engines,
        ..spec.clone()
    })
}

fn at_positions<T: Clone>(all: &[T], positions: impl Iterator<Item = usize>) -> Vec<T> {
    let positions: BTreeSet<_> = positions.collect();
    positions.into_iter().filter_map(|position| all.get(position).cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, queue::jobs, spec::engine::Launch};

    #[test]
    fn a_run_takes_the_machines_whose_hours_begin_before_the_next_firing() {
        let status = |name: &str, resumes_ms: Option<i64>| {
            let mut agent = fixtures::agent(name);
            agent.inventory.paused = name != "open";
            agent.inventory.resumes_ms = resumes_ms;
            AgentStatus {
                agent,
                online: true,
                last_seen_ms: 0,
                run: None,
                task: None,
                progress: None,
            }
        };
        let names = |selectors: &[&str]| {
            let selectors: Vec<_> = selectors.iter().map(|text| text.parse().unwrap()).collect();
            let fleet = [("open", None), ("paused", None), ("soon", Some(99)), ("late", Some(100))];
            let fleet = fleet.map(|(name, resumes_ms)| status(name, resumes_ms));
            let agents = select_agents(&selectors, fleet.into(), 100)?;
            Ok::<_, Invalid>(Vec::from_iter(agents.into_iter().map(|agent| agent.name)).join(" "))
        };
        assert_eq!(names(&[]).unwrap(), "open soon");
        assert_eq!(names(&["gpu=any", "os=linux"]).unwrap(), "open soon");
        assert!(names(&["gpu=any"]).unwrap_err().0.contains("no agent matches `gpu=any`"));
    }

    #[test]
    fn only_a_new_build_or_new_weights_count_as_a_change() {
        let mut specs = [(); 4].map(|()| fixtures::spec());
        specs[1].models[0].sources[0].files[0].url = Some("http://127.0.0.1/new/m.gguf".into());
        specs[2].models[0].sources[0].files[0].digest = Some(Digest::of("new"));
        specs[3].engines[0].launch = Launch::Installed;
        let is_same = specs.each_ref().map(|spec| pins(spec) == pins(&specs[0]));
        assert_eq!(is_same, [true, true, false, false]);
    }

    #[test]
    fn a_confirming_run_leaves_out_what_no_suspect_uses() {
        let spec = RunSpec { engines: ["x", "y"].map(fixtures::engine).into(), ..fixtures::spec() };
        let jobs = jobs::expand(&spec, &[&fixtures::agent("a"), &fixtures::agent("b")]).unwrap();
        let confirming = confirming_spec(&spec, &jobs[3..]).unwrap();
        assert_eq!(confirming.engines, spec.engines[1..]);
        assert_eq!(confirming.agents, ["b".parse::<Selector>().unwrap()]);
        assert_eq!(confirming.rounds, 5);
    }
}
