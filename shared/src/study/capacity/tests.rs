//! Capacity searches on simulated machines.

use proptest::prelude::*;

use super::*;
use crate::{
    base::digest::Digest,
    fixtures,
    results::result::JobResult,
    spec::workload::{Arrival, ArrivalKind, Prompts, Workload},
    study::Measurement,
};

fn spec(workload: Workload) -> RunSpec {
    RunSpec { rounds: 1, workloads: vec![workload], ..fixtures::spec() }
}

fn by_rate() -> Workload {
    let arrival = Arrival::new(ArrivalKind::Poisson, Some(1.0)).unwrap();
    Workload { arrival, ..fixtures::workload() }
}

fn ttft_under(ttft_ms: f64) -> Goal {
    Goal { ttft_ms: Some(ttft_ms), ..Goal::default() }
}

/// Measures a step's runs on a machine whose TTFT is 10 ms for each unit of load, and whose
/// throughput grows until the load reaches `slots`.
fn measure(study: &mut Capacity, runs: Vec<NewRun>, slots: f64) -> Evidence {
    let mut ids = Vec::new();
    let mut jobs = Vec::new();
    for NewRun { mut spec, .. } in runs {
        let workload = &spec.workloads[0];
        let load = workload.arrival.rate().unwrap_or(f64::from(workload.concurrency));
        let sample = fixtures::sample(0.0, load / 100.0, 9_000.0 / load.min(slots), 11);
        let run = format!("{} {}", spec.engines[0].label, workload.name);
        let result = fixtures::result(fixtures::workload(), &[vec![sample]]);
        let result = JobResult { run: run.clone(), ..result };
        jobs.push(Measurement { engine: spec.engines.remove(0), result });
        ids.push(run);
    }
    study.record_runs(&ids, 0);
    Evidence {
        first_spec: fixtures::spec(),
        jobs,
        baseline: None,
        abort: None,
        rounds: Default::default(),
    }
}

/// Runs a search of one curve to its end, storing and restoring it at every step.
fn search(workload: Workload, goal: Goal, prompts: Option<u32>, slots: f64) -> Curve {
    let (mut study, mut runs) =
        Capacity::start(spec(workload), &[&fixtures::agent("a")], goal, prompts).unwrap();
    for _ in 0..20 {
        let evidence = measure(&mut study, runs, slots);
        study = serde_json::from_value(serde_json::to_value(study).unwrap()).unwrap();
        match study.next(&evidence, &[]).unwrap() {
            Step::Run(next) => runs = next,
            _ => {
                assert_eq!(study.search.status, Status::Succeeded);
                return study.search.curves.remove(0);
            }
        }
    }
    panic!("the search does not end");
}

#[track_caller]
fn assert_ends(curve: Curve, loads: &[f64], capacity: Option<f64>, stop: Stop) {
    assert_eq!(Vec::from_iter(curve.steps.iter().map(|step| step.load)), loads);
    assert_eq!(curve.capacity, capacity);
    assert_eq!(curve.stop, Some(stop));
}

#[test]
fn a_curve_stops_at_saturation_at_its_ceiling_or_at_a_limit() {
    let curve = |goal, slots| search(fixtures::workload(), goal, None, slots);
    let doublings = [1.0, 2.0, 4.0, 8.0, 16.0];
    assert_ends(curve(Goal::default(), 8.0), &doublings, Some(8.0), Stop::Saturated);
    let up_to_three = Goal { max_load: Some(3.5), ..Goal::default() };
    assert_ends(curve(up_to_three, 99.0), &[1.0, 2.0, 3.0], Some(3.0), Stop::Ceiling);
    assert_ends(curve(ttft_under(35.0), 1.0), &[1.0, 2.0, 4.0, 3.0], Some(3.0), Stop::Limit);
    assert_ends(curve(ttft_under(5.0), 8.0), &[1.0], None, Stop::Limit);
}

#[test]
fn a_first_rate_that_misses_the_limit_is_halved_three_times() {
    let curve = search(by_rate(), ttft_under(1.0), None, 8.0);
    assert_ends(curve, &[1.0, 0.5, 0.25, 0.125], None, Stop::Limit);
}

#[test]
fn a_search_keeps_what_it_measured_when_the_prompts_run_out() {
    let listed = Workload { prompts: Prompts::Listed(Digest::of("ten")), ..fixtures::workload() };
    let curve = search(listed.clone(), Goal::default(), Some(10), 99.0);
    assert!(curve.has_answer());
    assert_ends(curve, &[1.0, 2.0], Some(2.0), Stop::OutOfPrompts);

    let refused = Capacity::start(spec(listed), &[&fixtures::agent("a")], Goal::default(), Some(3));
    assert!(refused.unwrap_err().0.starts_with("the first load needs 4 prompts"));
}

#[test]
fn each_load_has_its_own_name_and_enough_requests() {
    let at = |planned: Workload, load| {
        let parameters = Parameters::new(std::slice::from_ref(&planned), Goal::default()).unwrap();
        let workload = parameters.workload_at(&planned, load).unwrap();
        (workload.name, workload.requests)
    };
    assert_eq!(at(fixtures::workload(), 8.0), ("fixed concurrency=8".into(), 32));
    assert_eq!(at(Workload { requests: 50, ..fixtures::workload() }, 8.0).1, 50);
    assert_eq!(at(by_rate(), 1.125), ("fixed rate=1.125".into(), 23));
}

#[test]
fn a_failure_ends_only_its_own_curve_and_an_abort_is_no_failure() {
    let mut spec = fixtures::spec();
    spec.engines = ["fails", "works"].map(fixtures::engine).into();
    let (mut study, runs) =
        Capacity::start(spec, &[&fixtures::agent("a")], Goal::default(), None).unwrap();
    let mut first = measure(&mut study, runs, 99.0);
    first.jobs[0].result.status = Status::Failed;
    let Ok(Step::Run(runs)) = study.next(&first, &[]) else { panic!("the search has ended") };
    let mut second = measure(&mut study, runs, 99.0);
    assert_eq!(study.search.current_runs, ["works fixed concurrency=2"]);

    second.jobs[0].result.status = Status::Cancelled;
    second.abort = Some(Abort::Cancelled);
    assert!(matches!(study.next(&second, &[]), Ok(Step::Run(_))));
    let [failed, aborted] = study.search.curves.try_into().unwrap();
    assert!(!failed.has_answer() && !aborted.has_answer());
    assert_ends(failed, &[1.0], None, Stop::Failure);
    assert_eq!((aborted.steps.len(), aborted.capacity, aborted.stop), (1, Some(1.0), None));
}

proptest! {
    #![proptest_config(fixtures::seeded())]

    #[test]
    fn a_search_ends_soon_and_just_under_the_limit(limit in 10.5..2_500.0, is_by_rate: bool) {
        let workload = if is_by_rate { by_rate() } else { fixtures::workload() };
        let curve = search(workload, ttft_under(limit), None, 999.0);
        let capacity = curve.capacity.unwrap();
        let truth = limit / 10.0;
        prop_assert!(capacity <= truth && truth < (capacity * 1.1).max(capacity + 1.0));
        prop_assert!(curve.stop == Some(Stop::Limit) && curve.steps.len() <= 13);
    }
}
