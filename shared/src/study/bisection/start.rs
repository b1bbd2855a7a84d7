//! Checks that a spec can be bisected, and makes the first trial.

use std::collections::BTreeSet;

use super::{
    Bisection,
    narrowing::Narrowing,
    report::{Outcome, Report},
    revision::Revision,
    trial::{Purpose, Question},
};
use crate::{
    base::text::{self, Invalid},
    compare::Options,
    fleet::agent::Agent,
    queue::jobs,
    results::metrics::Metric,
    spec::{engine::Launch, run::RunSpec},
    study::NewRun,
};

const MAX_REVISIONS: usize = 10_000;
const MAX_PLATFORMS: usize = 32;
const MAX_LEFT_OUT_CHARS: usize = 400;

impl Bisection {
    /// Returns a new bisection and its first run. `agents` are those that the spec selects, and
    /// `revisions` reach from the good end to the bad end.
    pub fn start(
        mut spec: RunSpec,
        agents: &[&Agent],
        revisions: Vec<Revision>,
        options: Options,
    ) -> Result<(Self, NewRun), Invalid> {
        let [agent] = agents else {
            return Err(Invalid::new(
                "a bisection is for one machine; choose it with --set agents=NAME",
            ));
        };
        let ([model], [engine], [workload]) =
            (&spec.models[..], &mut spec.engines[..], &spec.workloads[..])
        else {
            return Err(Invalid::new(
                "a bisection has one model, one engine and one workload, with no sweep or variant",
            ));
        };
        Self::check_launch(&engine.launch)?;
        // The revision alone chooses the build.
        engine.preferred_release = None;
        engine.overrides.iter_mut().for_each(|change| change.launch = None);
        let metric = options.metric().unwrap_or(Metric::default_for(workload));
        if workload.info().graded || metric == Metric::Accuracy {
            return Err(Invalid::new("a bisection measures speed, not accuracy"));
        }
        if !metric.applies_to(workload.info()) {
            return Err(Invalid(format!("this workload has no {metric}; choose another --metric")));
        }
        let (revisions, notes) = usable(revisions, &engine.launch, agent)?;
        revisions.iter().try_for_each(|revision| revision.engine(engine).launch.check())?;

        let bad_end = revisions.len() - 1;
        let report = Report {
            id: String::new(),
            name: spec.name.clone(),
            created_ms: 0,
            agent: agent.name.clone(),
            model: model.name.clone(),
            engine_label: engine.label.clone(),
            workload: workload.name.clone(),
            metric,
            margin: options.margin(),
            good: revisions[0].clone(),
            bad: revisions[bad_end].clone(),
            revisions: revisions.len() as u32,
            outcome: Outcome::Running,
            summary: String::new(),
            first_slow: None,
            slowdowns: Vec::new(),
            notes,
            trials: Vec::new(),
        };
        // An even number of rounds (A B, B A) lets drift affect both sides equally.
        spec.rounds = spec.rounds.next_multiple_of(2);
        spec.agents = vec![agent.name.parse()?];
        spec.side_by_side = false;
        spec.spread = false;
        let question = Question::new(Purpose::Ends, 0, bad_end, spec.rounds);
        let narrowing = Narrowing::up_to(bad_end);
        let mut bisection = Self { report, spec, revisions, narrowing, question };
        let first = bisection.next_run();
        check_jobs(&first.spec, agent)?;
        Ok((bisection, first))
    }

    /// Fails unless the engine has other versions or commits to choose from.
    pub fn check_launch(launch: &Launch) -> Result<(), Invalid> {
        match launch {
            Launch::Package { .. } | Launch::Source(_) => Ok(()),
            Launch::Existing { .. } => Err(Invalid::new(
                "a server that already runs has one build, so there is nothing to bisect",
            )),
            _ => Err(Invalid::new(
                "a bisection chooses the build; give the engine a `source` to search its commits, \
                 or name no build to search its versions",
            )),
        }
    }
}

/// Checks the revisions, and leaves out the versions between the ends that the agent cannot get.
/// Also returns a note that names those.
fn usable(
    revisions: Vec<Revision>,
    launch: &Launch,
    agent: &Agent,
) -> Result<(Vec<Revision>, Vec<String>), Invalid> {
    let distinct = BTreeSet::from_iter(revisions.iter().map(|revision| &revision.id));
    if revisions.len() < 2 || distinct.len() < revisions.len() {
        return Err(Invalid::new(
            "--good and --bad are the same; a bisection needs different revisions",
        ));
    }
    if revisions.len() > MAX_REVISIONS {
        return Err(Invalid(format!("that is over {MAX_REVISIONS} revisions; choose closer ends")));
    }
    if revisions.iter().any(|revision| revision.platforms.len() > MAX_PLATFORMS) {
        return Err(Invalid(format!("a version has at most {MAX_PLATFORMS} platforms")));
    }
    let bad_end = revisions.len() - 1;
    let mut usable = Vec::new();
    let mut left_out = Vec::new();
    for (position, mut revision) in revisions.into_iter().enumerate() {
        let is_available = matches!(launch, Launch::Source(_))
            || revision.platforms.contains(&agent.inventory.platform);
        if is_available || position == 0 || position == bad_end {
            revision.subject = revision.subject.map(|subject| Revision::short_subject(&subject));
            usable.push(revision);
        } else {
            left_out.push(revision.id);
        }
    }
    let note = (!left_out.is_empty()).then(|| {
        let platform = &agent.inventory.platform;
        let names = text::shorten(&left_out.join(", "), MAX_LEFT_OUT_CHARS);
        format!("these have no build for {platform}, and are left out: {names}")
    });
    Ok((usable, Vec::from_iter(note)))
}

/// Refuses at once what would only make the first trial fail.
fn check_jobs(spec: &RunSpec, agent: &Agent) -> Result<(), Invalid> {
    let jobs = jobs::expand(spec, &[agent])?;
    if jobs.len() != 2 {
        return Err(Invalid::new(
            "a bisection is for one device, or one set of them; see `devices`",
        ));
    }
    match jobs.into_iter().find_map(|job| job.skipped) {
        Some(reason) => Err(Invalid(reason)),
        None => Ok(()),
    }
}
