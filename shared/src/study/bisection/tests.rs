//! Bisections of simulated histories, judged by the real judge.

use std::sync::LazyLock;

use super::*;
use crate::{
    base::warning::{Code, Warning},
    compare::{Options, judge_whole},
    fixtures,
    queue::jobs,
    results::{
        metrics::Metric,
        result::{JobResult, RoundFigures},
        status::Status,
    },
    spec::engine::{Launch, source::DOES_NOT_BUILD},
    study::{JobPair, Measurement, noise::Noise},
};

/// Versions that are named by their positions.
fn revisions(count: usize) -> Vec<Revision> {
    let platforms = vec!["linux-64".to_owned()];
    let version =
        |id: usize| Revision { id: id.to_string(), subject: None, platforms: platforms.clone() };
    (0..count).map(version).collect()
}

fn start(spec: RunSpec, revisions: Vec<Revision>) -> Result<(Bisection, NewRun), Invalid> {
    Bisection::start(spec, &[&fixtures::agent("a")], revisions, Options::new(None, None).unwrap())
}

/// Runs a spec's rounds in their real order. `speed` gives a round's speed from its revision, or
/// nothing if the revision does not build.
fn measure(spec: &RunSpec, speed: &mut impl FnMut(usize) -> Option<f64>) -> Evidence {
    static MEASURED: LazyLock<JobResult> =
        LazyLock::new(|| fixtures::decoding("r", &[1.0; 2], |_| ()));
    let jobs = jobs::expand(spec, &[&fixtures::agent("a")]).unwrap();
    let without_rounds = |job: &jobs::Job| Measurement {
        engine: job.engine.clone(),
        result: JobResult { by_round: Vec::new(), ..MEASURED.clone() },
    };
    let mut measurements: Vec<_> = jobs.iter().map(without_rounds).collect();
    for (job, round) in jobs::interleave(spec, &jobs) {
        let Measurement { engine, result } = &mut measurements[job];
        let Launch::Package { version, .. } = &engine.launch else { panic!("{engine:?}") };
        match speed(version.parse().unwrap()) {
            Some(speed) => result
                .by_round
                .push(RoundFigures { round, values: [(Metric::Decode, speed)].into() }),
            None => {
                result.status = Status::Failed;
                result.reason = Some(format!("{DOES_NOT_BUILD} it"));
            }
        }
    }
    Evidence {
        first_spec: spec.clone(),
        jobs: measurements,
        baseline: None,
        abort: None,
        rounds: Default::default(),
    }
}

fn advance(bisection: &mut Bisection, evidence: &Evidence) -> Option<NewRun> {
    let judge = |pair: JobPair| {
        let [baseline, candidate] =
            [pair.baseline, pair.candidate].map(|job| &evidence.jobs[job].result);
        PairVerdict { comparison: judge_whole(baseline, candidate, pair.options), lost_requests: 0 }
    };
    let step = match bisection.next(evidence, &[]).unwrap() {
        Step::Compare(pairs) => {
            bisection.next(evidence, &Vec::from_iter(pairs.into_iter().map(judge))).unwrap()
        }
        step => step,
    };
    match step {
        Step::Run(mut runs) => runs.pop(),
        _ => None,
    }
}

/// Bisects with the default number of rounds.
fn bisect(count: usize, mut speed: impl FnMut(usize) -> Option<f64>) -> Report {
    let (mut bisection, first) =
        start(RunSpec { rounds: 3, ..fixtures::spec() }, revisions(count)).unwrap();
    let mut next = Some(first);
    while let Some(run) = next {
        assert!(bisection.report.trials.len() < 100, "the bisection does not end");
        next = advance(&mut bisection, &measure(&run.spec, &mut speed));
    }
    assert_ne!(bisection.report.outcome, Outcome::Running);
    bisection.report
}

fn slow_from(culprit: usize, revision: usize) -> f64 {
    if revision < culprit { 100.0 } else { 80.0 }
}

/// The revisions that may be the first slow one.
fn suspects(report: &Report) -> Vec<usize> {
    let suspects = report.slowdowns.iter().take(1).flat_map(|first| &first.suspects);
    suspects.map(|suspect| suspect.id.parse().unwrap()).collect()
}

#[test]
fn any_one_of_16_is_found_in_at_most_6_runs() {
    for culprit in 1..16 {
        let report = bisect(16, |revision| Some(slow_from(culprit, revision)));
        assert_eq!((report.outcome, suspects(&report)), (Outcome::Found, vec![culprit]));
        assert_eq!(report.trials.last().unwrap().purpose, Purpose::Confirmation);
        assert!(report.trials.len() <= 6 && report.notes.is_empty(), "{report:?}");
    }
    assert_eq!(bisect(2, |revision| Some(slow_from(1, revision))).trials.len(), 1);
}

#[test]
fn a_failed_build_leaves_a_range_only_if_it_is_the_culprit_or_just_before_it() {
    for culprit in 1..16 {
        for broken in 1..15 {
            let report =
                bisect(16, |revision| (revision != broken).then(|| slow_from(culprit, revision)));
            if broken == culprit || broken + 1 == culprit {
                assert_eq!(
                    (report.outcome, suspects(&report)),
                    (Outcome::Range, vec![broken, broken + 1])
                );
                assert_eq!(
                    report.notes,
                    [format!("these could not be built or measured: {broken}")]
                );
            } else {
                assert_eq!((report.outcome, suspects(&report)), (Outcome::Found, vec![culprit]));
            }
        }
    }
}

#[test]
fn a_long_stretch_that_does_not_build_is_not_tried_one_by_one() {
    let builds = |revision: usize| !(300..700).contains(&revision);
    let report = bisect(1_000, |revision| builds(revision).then(|| slow_from(500, revision)));
    assert_eq!(suspects(&report), Vec::from_iter(300..=700));
    assert!(report.trials.len() < 40, "{}", report.trials.len());
}

#[test]
fn ends_that_do_not_differ_or_do_not_build_end_the_bisection_at_once() {
    let outcome = |bad_end: Option<f64>| {
        let report = bisect(16, |revision| if revision == 15 { bad_end } else { Some(100.0) });
        assert_eq!(report.trials.len(), 1);
        (report.outcome, report.summary)
    };
    assert_eq!(outcome(Some(100.0)).0, Outcome::NotSlower);
    assert_eq!(outcome(Some(150.0)).0, Outcome::NotSlower);
    assert_eq!(outcome(None), (Outcome::Failed, "15 cannot be measured: cannot compile it".into()));
}

#[test]
fn a_disturbed_machine_gives_no_answer() {
    let (mut bisection, first) = start(fixtures::spec(), revisions(4)).unwrap();
    let mut next = Some(first);
    while let Some(run) = next {
        assert_eq!(run.spec.rounds, 2);
        let mut evidence = measure(&run.spec, &mut |revision| Some(slow_from(2, revision)));
        evidence.jobs[1].result.warnings.push(Warning::new(Code::BusyMachine, "", ""));
        next = advance(&mut bisection, &evidence);
        bisection = serde_json::from_str(&serde_json::to_string(&bisection).unwrap()).unwrap();
    }
    assert_eq!(bisection.report.outcome, Outcome::Inconclusive);
    assert!(bisection.report.summary.contains("disturbed (busy_machine)"));
}

#[test]
fn a_wrong_verdict_on_the_way_is_caught_by_the_confirmation() {
    let mut rounds_of_7 = 0;
    let report = bisect(16, |revision| {
        rounds_of_7 += usize::from(revision == 7);
        let is_unlucky = revision == 7 && rounds_of_7 <= 4;
        Some(if is_unlucky { 80.0 } else { slow_from(12, revision) })
    });
    assert_eq!((report.outcome, suspects(&report)), (Outcome::Found, vec![12]));
}

#[test]
fn of_two_slowdowns_the_first_is_the_answer_and_the_other_is_mentioned() {
    for (first, second, note) in
        [(0.95, 0.5, "a later slowdown is 11"), (0.8, 0.8, "that is not all")]
    {
        let factor =
            |from: usize, factor: f64, revision: usize| if revision < from { 1.0 } else { factor };
        let report =
            bisect(16, |revision| Some(factor(4, first, revision) * factor(11, second, revision)));
        assert_eq!((report.outcome, suspects(&report)), (Outcome::Found, vec![4]));
        assert!(report.notes[0].starts_with(note), "{:?}", report.notes);
    }
}

#[test]
fn a_gradual_slowdown_is_blamed_on_no_single_revision() {
    let report = bisect(64, |revision| Some(0.995_f64.powi(revision as i32)));
    assert_eq!((report.outcome, &report.first_slow), (Outcome::Range, &None));
    assert!(report.summary.contains("gradual"), "{}", report.summary);
}

#[test]
fn what_cannot_be_bisected_is_refused() {
    let refusal = |change: fn(&mut RunSpec, &mut Vec<Revision>)| {
        let mut spec = fixtures::spec();
        let mut revisions = revisions(3);
        change(&mut spec, &mut revisions);
        start(spec, revisions).unwrap_err().0
    };
    assert!(refusal(|spec, _| spec.engines.push(fixtures::engine("b"))).contains("one engine"));
    assert!(refusal(|spec, _| spec.engines[0].launch = Launch::Installed).contains("`source`"));
    assert!(refusal(|_, revisions| revisions.truncate(1)).contains("the same"));
    assert!(
        refusal(|_, revisions| revisions[1].id = "--x".into()).contains("a version looks like")
    );
    assert!(refusal(|_, revisions| revisions[2].platforms.clear()).contains("no llama-cpp 2"));
}

#[test]
fn a_version_that_the_agent_cannot_get_is_named() {
    let mut revisions = revisions(3);
    revisions[1].platforms.clear();
    let report = start(fixtures::spec(), revisions).unwrap().0.report;
    assert_eq!(report.revisions, 2);
    assert_eq!(report.notes, ["these have no build for linux-64, and are left out: 1"]);
}

/// Bisects 64 revisions, with a drift of 0.2% a round. Returns the shares of bisections that name
/// the planted revision, and that name another or give a range without it.
fn simulate(count: u32, slowdown: f64, deviation: f64) -> (f64, f64) {
    let mut noise = Noise::new();
    let mut found = 0;
    let mut ranges = 0;
    let mut wrong = 0;
    let mut rounds = 0;
    for _ in 0..count {
        let culprit = 1 + (63.0 * noise.uniform()) as usize;
        let mut machine = 1.0;
        let report = bisect(64, |revision| {
            machine *= 0.998;
            let speed = if revision < culprit { 1.0 } else { 1.0 - slowdown };
            Some(machine * speed * noise.factor(deviation))
        });
        let is_right = suspects(&report).contains(&culprit);
        match report.outcome {
            Outcome::Found if is_right => found += 1,
            Outcome::Range if is_right => ranges += 1,
            Outcome::Found | Outcome::Range => wrong += 1,
            _ => {}
        }
        rounds += report.trials.iter().map(|trial| trial.rounds).sum::<u32>();
    }
    println!(
        "slowdown {slowdown}, noise {deviation}: of {count}, {found} are found, {ranges} are in \
         a range and {wrong} are wrong, after {} rounds a side on average",
        rounds / count
    );
    (f64::from(found) / f64::from(count), f64::from(wrong) / f64::from(count))
}

#[test]
fn a_slowdown_of_five_times_the_noise_is_found() {
    let (found, wrong) = simulate(50, 0.1, 0.02);
    assert!(found >= 0.95 && wrong == 0.0, "{found} {wrong}");
}

/// Every verdict is at 95%, so with noise as large as the slowdown a few answers are wrong.
#[test]
#[ignore = "it is slow: cargo test -p regatta-shared vague -- --ignored --show-output"]
fn noise_makes_a_bisection_vague_rather_than_wrong() {
    for (slowdown, deviation, min_found, max_wrong) in [
        (0.2, 0.02, 0.99, 0.01),
        (0.1, 0.02, 0.95, 0.01),
        (0.05, 0.02, 0.6, 0.01),
        (0.1, 0.1, 0.0, 0.05),
    ] {
        let (found, wrong) = simulate(200, slowdown, deviation);
        assert!(
            found >= min_found && wrong <= max_wrong,
            "{slowdown} {deviation}: {found} {wrong}"
        );
    }
}
