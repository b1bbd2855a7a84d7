//! Makes the spec that repeats a run.

use std::collections::BTreeMap;

use super::jobs::Job;
use crate::{
    base::text::Invalid,
    fleet::agent::Agent,
    results::result::JobResult,
    spec::{
        engine::{Engine, Launch, Override, release::Release},
        run::RunSpec,
    },
};

/// Makes each agent use the build that it used for `first_jobs`, although it may have registered
/// or removed builds since, or may now reach a release that it could not. Fails if an agent would
/// now get other settings.
pub fn pin_builds(
    spec: &mut RunSpec,
    first_jobs: &[Job],
    first_results: &[JobResult],
    agents: &[Agent],
) -> Result<(), Invalid> {
    let first_engines: BTreeMap<_, _> =
        first_jobs.iter().map(|job| ((&job.agent, &job.engine.label), &job.engine)).collect();
    let mut first_builds = BTreeMap::<_, Vec<&str>>::new();
    for result in first_results.iter().filter(|result| result.rounds > 0) {
        let builds = first_builds.entry((&*result.agent, &*result.engine_label)).or_default();
        builds.extend(result.engine_facts.as_ref().map(|facts| facts.build.as_str()));
    }
    for engine in &mut spec.engines {
        let mut pins: Vec<Override> = Vec::new();
        for agent in agents {
            let Some(first) = first_engines.get(&(&agent.name, &engine.label)) else { continue };
            let now = engine.on(agent);
            if now.settings != first.settings
                || now.env != first.env
                || now.args != first.args
                || now.cmake != first.cmake
            {
                return Err(Invalid(format!(
                    "agent {} would now run {} with other settings than in that run; run the plan \
                     again instead",
                    agent.name, engine.label
                )));
            }
            let builds = first_builds.get(&(&*agent.name, &*engine.label));
            let launch = match launch_that_ran(first, builds.map_or(&[][..], Vec::as_slice))? {
                None if now.launch == first.launch => continue,
                None => Some(pinned(first.launch.clone())),
                settled => settled,
            };
            let fell_back = matches!(launch, Some(Launch::Package { .. }));
            let preferred_release =
                first.preferred_release.as_ref().filter(|_| fell_back).map(withheld);
            let selector = agent.name.parse()?;
            let is_same =
                |pin: &Override| pin.launch == launch && pin.preferred_release == preferred_release;
            match pins.iter_mut().find(|pin| is_same(pin)) {
                Some(pin) => pin.agents.push(selector),
                None => pins.push(Override {
                    agents: vec![selector],
                    launch,
                    preferred_release,
                    ..Override::default()
                }),
            }
        }
        engine.overrides.extend(pins);
    }
    Ok(())
}

/// Settles the choice that `engine` left to its agent: among a release's builds, or between those
/// and the package. `builds` describes what its jobs ran. Returns `None` if nothing was chosen.
fn launch_that_ran(engine: &Engine, builds: &[&str]) -> Result<Option<Launch>, Invalid> {
    let release = match (&engine.launch, &engine.preferred_release) {
        (Launch::Release(release), _) | (_, Some(release)) if !builds.is_empty() => release,
        _ => return Ok(None),
    };
    if let Some(used) = release.narrowed_to(builds) {
        return Ok(Some(Launch::Release(used)));
    }
    if builds.iter().any(|build| release.narrowed_to(&[*build]).is_some()) {
        return Err(Invalid(format!(
            "one agent ran {} both from its own release and from a package, which cannot be \
             repeated; run the plan again instead",
            engine.label
        )));
    }
    Ok(Some(pinned(engine.launch.clone())))
}

/// The release with none of its builds. The agent then runs the package again, and its result again
/// says that the package is a fallback.
fn withheld(release: &Release) -> Release {
    let cause = "the run that this one repeats did not use it".to_owned();
    Release { builds: Vec::new(), unavailable: Some(cause), ..release.clone() }
}

/// An agent's registered build replaces a package unless the package is pinned.
fn pinned(mut launch: Launch) -> Launch {
    if let Launch::Package { pinned, .. } = &mut launch {
        *pinned = true;
    }
    launch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, fleet::agent::RegisteredBuild, queue::jobs};

    fn agent_with(builds: &[&str]) -> Agent {
        let mut agent = fixtures::agent("a");
        for name in builds {
            let build = RegisteredBuild { name: name.to_string(), engine: "llama-cpp".into() };
            agent.inventory.registered.push(build);
        }
        agent
    }

    /// The job of a run on the agent as it was `before`, repeated on the agent as it is `now`.
    fn repeated(mut spec: RunSpec, before: Agent, now: Agent) -> Result<Job, Invalid> {
        let first_jobs = jobs::expand(&spec, &[&before])?;
        pin_builds(&mut spec, &first_jobs, &[], std::slice::from_ref(&now))?;
        Ok(jobs::expand(&spec, &[&now])?.remove(0))
    }

    #[test]
    fn the_first_build_is_used_or_the_job_is_skipped() {
        let job = |before, now| repeated(fixtures::spec(), agent_with(before), agent_with(now));
        assert!(matches!(job(&[], &["mine"]).unwrap().engine.launch, Launch::Package { .. }));
        let old = Launch::Registered { name: "old".into() };
        assert_eq!(job(&["old"], &["new", "old"]).unwrap().engine.launch, old);
        let reason = job(&["old"], &[]).unwrap().skipped.unwrap();
        assert!(reason.contains("has no llama-cpp build named old"), "{reason}");
    }

    #[test]
    fn an_override_that_no_longer_matches_is_refused() {
        let mut spec = fixtures::spec();
        spec.engines[0].overrides.push(Override {
            agents: vec!["cores>=8".parse().unwrap()],
            env: [("GGML_FAST".to_owned(), "1".to_owned())].into(),
            ..Override::default()
        });
        let mut smaller = agent_with(&[]);
        smaller.hardware.cpu.logical_cores = 4;
        let error = repeated(spec, agent_with(&[]), smaller).unwrap_err();
        assert!(error.0.contains("other settings"), "{error}");
    }
}
