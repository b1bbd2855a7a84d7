//! Makes the spec that measures one job's model and workload on another machine.

use super::jobs::Job;
use crate::{
    base::{
        limits,
        text::{self, Invalid},
    },
    spec::run::RunSpec,
};

/// Narrows `spec` to the model and workload of its job `like`, on `agent`.
///
/// The job's engine may not be the best on the other machine, or may not run there. So the first
/// engine of each other kind is kept too, unless it is a server that already runs.
pub fn spec_for_gap(spec: &RunSpec, like: &Job, agent: &str) -> Result<RunSpec, Invalid> {
    let missing = || Invalid::new("the job is not part of its run's spec");
    let model = spec.models.get(like.model).ok_or_else(missing)?;
    let workload = spec.workloads.get(like.workload).ok_or_else(missing)?;
    let own = spec.engines.iter().find(|engine| engine.label == like.engine.label);
    let mut engines = vec![own.ok_or_else(missing)?.clone()];
    for engine in spec.engines.iter().filter(|engine| engine.launch.url().is_none()) {
        if engines.iter().all(|kept| kept.kind != engine.kind) {
            engines.push(engine.clone());
        }
    }
    Ok(RunSpec {
        name: text::shorten(&format!("{} on {agent}", model.name), limits::NAME_CHARS),
        agents: vec![agent.parse()?],
        models: vec![model.clone()],
        engines,
        workloads: vec![workload.clone()],
        // The old plan's text and its devices would be untrue of this run.
        plan: String::new(),
        devices: Vec::new(),
        side_by_side: false,
        spread: false,
        ..spec.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, queue::jobs, spec::engine::Engine};

    #[test]
    fn a_gap_gets_the_job_s_engine_and_one_of_each_other_kind() {
        let other_kind = |label| Engine { kind: "ollama".into(), ..fixtures::engine(label) };
        let mut spec = fixtures::spec();
        spec.engines =
            vec![fixtures::engine("a"), fixtures::engine("b"), other_kind("c"), other_kind("d")];
        let like = jobs::expand(&spec, &[&fixtures::agent("first")]).unwrap().remove(1);
        spec.devices = vec!["0000:01:00.0".into()];

        let gap = spec_for_gap(&spec, &like, "second").unwrap();
        assert_eq!(Vec::from_iter(gap.engines.iter().map(|engine| &engine.label)), ["b", "c"]);
        assert_eq!(gap.workloads[0].digest(), spec.workloads[like.workload].digest());
        let jobs = jobs::expand(&gap, &[&fixtures::agent("second")]).unwrap();
        assert_eq!((jobs.len(), gap.agents[0].name()), (2, Some("second")));
    }
}
