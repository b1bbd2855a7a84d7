//! Tunings with scripted speeds.

use std::sync::LazyLock;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng as _},
};
use statrs::distribution::{ContinuousCDF as _, Normal};

use super::*;
use crate::{
    base::warning::{Code, Warning},
    compare::judge_whole,
    fixtures::{self, decoding},
    fleet::{agent::Agent, hardware::Accelerator},
    queue::jobs,
    results::{
        result::{JobResult, RoundFigures},
        status::Status,
    },
    spec::{
        engine::Engine,
        run::RunSpec,
        settings::{Setting, Value},
    },
    study::{JobPair, Measurement},
};

const SIMULATED_TUNINGS: usize = 400;

/// Starts a tuning of engines with 1 to `count` threads. Returns it with its screening spec.
fn start(count: usize, agent: &Agent, tier: Depth) -> (Tuning, RunSpec) {
    let engine = |threads: usize| Engine {
        settings: [(Setting::Threads, Value::Number(threads as u64))].into(),
        ..fixtures::engine(&threads.to_string())
    };
    let spec =
        RunSpec { engines: (1..=count).map(engine).collect(), rounds: 3, ..fixtures::spec() };
    let options = Options::new(None, None).unwrap();
    let (mut tuning, run) = Tuning::start(spec, &[agent], options, None, tier).unwrap();
    tuning.record_runs(&["screening".into()], 0);
    (tuning, run.spec)
}

fn evidence(spec: &RunSpec, jobs: Vec<Measurement>) -> Evidence {
    Evidence {
        first_spec: spec.clone(),
        jobs,
        baseline: None,
        abort: None,
        rounds: Default::default(),
    }
}

/// Advances a tuning as the coordinator would. Every candidate loses `lost_requests`.
fn advance(tuning: &mut Tuning, evidence: &Evidence, lost_requests: u32) -> Step {
    let judge = |pair: JobPair| {
        let baseline = &evidence.jobs[pair.baseline].result;
        let candidate = &evidence.jobs[pair.candidate].result;
        PairVerdict { comparison: judge_whole(baseline, candidate, pair.options), lost_requests }
    };
    match tuning.next(evidence, &[]).unwrap() {
        Step::Compare(pairs) => {
            let verdicts: Vec<_> = pairs.into_iter().map(judge).collect();
            tuning.next(evidence, &verdicts).unwrap()
        }
        step => step,
    }
}

/// Returns the spec of the deep test, if the screening leads to one.
fn screen(tuning: &mut Tuning, evidence: &Evidence) -> Option<RunSpec> {
    let Step::Run(mut runs) = advance(tuning, evidence, 0) else { return None };
    tuning.record_runs(&["deep".into()], 0);
    Some(runs.remove(0).spec)
}

/// The job that a step makes the baseline.
fn new_baseline(step: Step, evidence: &Evidence) -> Option<String> {
    let Step::Done(baseline) = step else { panic!("the tuning goes on: {step:?}") };
    Some(evidence.jobs[baseline?.job].result.job.clone())
}

/// Runs a spec's rounds in their real order. `speed` gives a round's speed from its thread count.
fn simulate(spec: &RunSpec, mut speed: impl FnMut(usize) -> f64) -> Evidence {
    static MEASURED: LazyLock<JobResult> = LazyLock::new(|| decoding("r", &[1.0; 2], |_| ()));
    let jobs = jobs::expand(spec, &[&fixtures::agent("a")]).unwrap();
    let without_rounds = |job: &jobs::Job| Measurement {
        engine: job.engine.clone(),
        result: JobResult {
            job: job.engine.label.clone(),
            settings: job.engine.settings.clone(),
            by_round: Vec::new(),
            ..MEASURED.clone()
        },
    };
    let mut measurements: Vec<_> = jobs.iter().map(without_rounds).collect();
    for (job, round) in jobs::interleave(spec, &jobs) {
        let result = &mut measurements[job].result;
        let values = [(Metric::Decode, speed(result.job.parse().unwrap()))].into();
        result.by_round.push(RoundFigures { round, values });
    }
    evidence(spec, measurements)
}

/// The share of tunings that promote the last of `count` engines, which is faster by `gain`. With
/// no gain, any promotion counts. Rounds have 2% of noise, and each slows the machine by 0.2%.
fn promotion_rate(count: usize, gain: f64) -> f64 {
    let mut random = ChaCha8Rng::seed_from_u64(1851);
    let noise = Normal::new(1.0, 0.02).unwrap();
    let mut promotions = 0;
    for _ in 0..SIMULATED_TUNINGS {
        let mut level = 100.0;
        let mut speed = |threads| {
            level *= 0.998;
            let chance = (f64::from(random.next_u32()) + 0.5) / 2f64.powi(32);
            level * noise.inverse_cdf(chance) * if threads == count { 1.0 + gain } else { 1.0 }
        };
        let (mut tuning, spec) = start(count, &fixtures::agent("a"), Depth::Smoke);
        let Some(deep_spec) = screen(&mut tuning, &simulate(&spec, &mut speed)) else { continue };
        let mut deep = simulate(&deep_spec, speed);
        deep.baseline = Some(deep.jobs[0].clone());
        let winner = new_baseline(advance(&mut tuning, &deep, 0), &deep);
        if winner.is_some_and(|job| gain == 0.0 || job == count.to_string()) {
            promotions += 1;
        }
    }
    f64::from(promotions) / SIMULATED_TUNINGS as f64
}

#[test]
fn luck_is_seldom_promoted_even_as_the_best_of_twenty() {
    let rates = [promotion_rate(2, 0.0), promotion_rate(21, 0.0)];
    assert!(rates.iter().all(|rate| *rate < 0.05), "{rates:?}");
}

#[test]
fn a_true_gain_of_five_percent_is_found_even_among_twenty() {
    let rates = [promotion_rate(2, 0.05), promotion_rate(21, 0.05)];
    assert!(rates.iter().all(|rate| *rate > 0.9), "{rates:?}");
}

/// A tuning that has begun to screen, and evidence of a base `r-0` and a candidate `r-1`.
fn two_engines(base: &[f64], candidate: &[f64]) -> (Tuning, Evidence) {
    let (tuning, spec) = start(2, &fixtures::agent("a"), Depth::Smoke);
    let jobs = [(0, base), (1, candidate)].map(|(job, speeds)| Measurement {
        engine: spec.engines[job].clone(),
        result: decoding(&format!("r-{job}"), speeds, |_| ()),
    });
    (tuning, evidence(&spec, jobs.into()))
}

/// Ends a deep test of a finalist that is twice as fast as the base.
fn deep_test(lost_requests: u32, change: impl Fn(&mut Evidence)) -> (Tuning, Option<String>) {
    let (mut tuning, mut evidence) = two_engines(&[10.0; 3], &[20.0, 20.1, 20.0]);
    screen(&mut tuning, &evidence).unwrap();
    change(&mut evidence);
    let baseline = new_baseline(advance(&mut tuning, &evidence, lost_requests), &evidence);
    (tuning, baseline)
}

/// A published tuning study promoted 42.15 over 41.92, and its four runs of one recipe can be
/// split to show a gain of 3%.
#[test]
fn gains_within_the_margin_or_the_noise_are_not_promoted() {
    let steady = |speed: f64| [speed, speed * 1.0001, speed * 0.9999];
    for (base, finalist) in
        [(&steady(41.9213)[..], &steady(42.1539)[..]), (&[115.515, 114.520], &[119.019, 120.202])]
    {
        let (tuning, baseline) = deep_test(0, |deep| *deep = two_engines(base, finalist).1);
        assert_eq!(tuning.outcome, Outcome::Kept);
        assert_eq!(baseline.as_deref(), Some("r-0"));
    }
}

#[test]
fn only_a_successful_and_undisturbed_gain_is_promoted() {
    let (tuning, baseline) = deep_test(0, |_| ());
    assert_eq!(tuning.summary, "2 is the new baseline: the whole interval clears 1%");
    assert_eq!(baseline.as_deref(), Some("r-1"));

    let outcome = |change: fn(&mut JobResult)| {
        deep_test(0, |deep| change(&mut deep.jobs[1].result)).0.outcome
    };
    assert_eq!(outcome(|result| result.status = Status::Failed), Outcome::Kept);
    assert_eq!(outcome(|result| result.status = Status::Cancelled), Outcome::Cancelled);
    assert_eq!(
        outcome(|result| result.warnings.push(Warning::new(Code::BusyMachine, "", ""))),
        Outcome::Kept
    );
}

#[test]
fn a_cancelled_job_is_not_called_a_failure() {
    let (mut tuning, mut evidence) = two_engines(&[10.0; 3], &[20.0; 3]);
    evidence.jobs[0].result.status = Status::Failed;
    evidence.jobs[1].result.status = Status::Cancelled;
    advance(&mut tuning, &evidence, 0);
    let decisions: Vec<_> = tuning.trials.iter().map(|trial| trial.decision).collect();
    assert_eq!(decisions, [Decision::Failed, Decision::Cancelled]);
}

#[test]
fn a_baseline_that_was_set_meanwhile_is_not_replaced() {
    let (tuning, baseline) = deep_test(0, |deep| {
        deep.baseline =
            Some(Measurement { engine: fixtures::engine("other"), ..deep.jobs[0].clone() });
    });
    assert!(tuning.summary.contains("another baseline was set meanwhile"));
    assert_eq!(baseline, None);
}

#[test]
fn a_faster_candidate_that_loses_a_request_is_screened_out() {
    let (mut tuning, evidence) = two_engines(&[10.0; 3], &[20.0, 20.1, 20.0]);
    assert_eq!(new_baseline(advance(&mut tuning, &evidence, 1), &evidence), None);
    let trial = &tuning.trials[1];
    assert_eq!(trial.decision, Decision::ScreenedOut);
    assert_eq!(trial.reason.as_deref(), Some("it loses 1 request that the base completed"));
}

#[test]
fn a_faster_finalist_that_loses_a_request_is_not_promoted() {
    let (tuning, baseline) = deep_test(1, |_| ());
    assert_eq!(tuning.summary, "2 is not promoted: it loses 1 request that the base completed");
    assert_eq!(baseline.as_deref(), Some("r-0"));
}

#[test]
fn screening_is_spread_over_the_gpus_and_the_deep_test_is_on_one() {
    let mut agent = fixtures::agent("a");
    agent.hardware.accelerators =
        ["x", "y"].map(|id| Accelerator { id: id.into(), ..Default::default() }).to_vec();
    let (mut tuning, spec) = start(3, &agent, Depth::Smoke);
    let measure = |job: jobs::Job| {
        let speed = if job.engine.label == "2" { 20.0 } else { 10.0 };
        let result = decoding(&job.engine.label, &[speed], |_| ());
        Measurement { result: JobResult { device: job.device, ..result }, engine: job.engine }
    };
    let jobs: Vec<_> = jobs::expand(&spec, &[&agent]).unwrap().into_iter().map(measure).collect();
    let places: Vec<_> =
        jobs.iter().map(|job| format!("{}{}", job.engine.label, job.result.device)).collect();
    assert_eq!(places, ["1x", "3x", "2y"]);
    assert!(spec.side_by_side);

    let deep = screen(&mut tuning, &evidence(&spec, jobs)).unwrap();
    assert_eq!(deep.devices, ["y"]);
    assert!(!deep.side_by_side);
    assert_eq!(deep.canary.unwrap().repeats, 96);
    assert_eq!(deep.engines, spec.engines[..2]);
}

#[test]
fn a_viability_check_gives_no_speed_and_goes_no_further() {
    let (mut tuning, spec) = start(2, &fixtures::agent("a"), Depth::Viability);
    assert_eq!(screen(&mut tuning, &simulate(&spec, |threads| threads as f64)), None);
    assert_eq!(tuning.outcome, Outcome::Checked);
    assert_eq!(tuning.trials[1].decision, Decision::Viable);
    assert_eq!(tuning.trials[1].value, None);
}

#[test]
fn a_job_without_the_metric_is_viable_and_is_not_said_to_have_failed_the_canary() {
    for (tier, outcome, summary) in [
        (Depth::Viability, Outcome::Checked, "2 of 2 load and pass the canary"),
        (Depth::Smoke, Outcome::Failed, "no job measured decode_tok_s"),
    ] {
        let (mut tuning, spec) = start(2, &fixtures::agent("a"), tier);
        let mut evidence = simulate(&spec, |_| 1.0);
        for job in &mut evidence.jobs {
            job.result.metrics.clear();
        }
        assert_eq!(screen(&mut tuning, &evidence), None);
        assert_eq!(tuning.outcome, outcome);
        assert!(tuning.summary.starts_with(summary), "{}", tuning.summary);
    }
}
