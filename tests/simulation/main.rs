//! Runs real agents and coordinators under a seeded simulation of faults.
//!
//! The link, the spool, gRPC, the queue, schedules and studies are the product's own code. The clock,
//! the network, the database's driver and what a round does are simulated, on one thread.
//! `docs/performance.md` has the method and the figures.

mod audit;
mod checks;
mod coordinator;
mod database;
mod faults;
mod fleet;
mod ledger;
mod logs;
mod machine;
mod network;
mod process;
mod sabotage;
mod simulation;
mod trace;
mod user;
mod violation;
mod world;

use std::{collections::BTreeMap, ops::Range, panic, time::Instant};

use self::{faults::Fault, sabotage::Sabotage, simulation::Simulation, violation::Promise};

const FAULTS_PER_SEED: usize = 100;

#[test]
fn every_promise_holds_under_every_kind_of_fault() {
    let outcome = Simulation { kinds: Some(Fault::ALL), ..with_seed(1) }.run();
    outcome.assert_sound();
    assert!(outcome.totals["rounds checked"] > 10, "{:#?}", outcome.totals);
}

/// `REGATTA_SIMULATION_SEEDS` chooses other seeds, such as `100..200`. A single seed, such as `7`,
/// also prints its whole trace.
#[test]
#[ignore = "takes minutes"]
fn ten_thousand_faults() {
    let started = Instant::now();
    let mut totals = BTreeMap::<_, usize>::new();
    let mut broken_seeds = Vec::new();
    let seeds = seeds(0..100);
    for seed in seeds.clone() {
        let outcome = with_seed(seed).run();
        if seeds.end == seeds.start + 1 {
            println!("{}", outcome.trace());
        }
        if panic::catch_unwind(|| outcome.assert_sound()).is_err() {
            logs::take_panic();
            broken_seeds.push(seed);
        }
        for (name, count) in outcome.totals {
            *totals.entry(name).or_default() += count;
        }
    }
    for (name, count) in &totals {
        println!("{count:8}  {name}");
    }
    println!("{:8}  real seconds", started.elapsed().as_secs());
    assert!(broken_seeds.is_empty(), "these seeds broke a promise: {broken_seeds:?}");
}

/// tokio's `select!` and the ids of runs draw random numbers that no seed sets.
#[test]
#[ignore = "measures how far a seed reproduces, which takes minutes"]
fn most_seeds_give_the_same_trace_again() {
    let seeds = seeds(0..20);
    let mut same = 0;
    for seed in seeds.clone() {
        let [first, second] = [(); 2].map(|()| with_seed(seed).run().trace());
        match first.lines().zip(second.lines()).find(|(one, other)| one != other) {
            Some((one, other)) => println!("seed {seed} first differs here:\n{one}\n{other}"),
            None => same += 1,
        }
    }
    println!("{same} of the seeds {seeds:?} gave the same trace twice");
    assert!(2 * same > seeds.count());
}

#[test]
fn a_spool_that_forgets_is_caught() {
    let kinds = &[Fault::KillAgent, Fault::Partition];
    assert_caught(Sabotage::ForgetfulSpool, kinds, Promise::NothingIsLost);
}

#[test]
fn a_spool_that_keeps_an_unfinished_round_is_caught() {
    assert_caught(Sabotage::StaleSpool, &[Fault::KillAgent], Promise::NothingCountsTwice);
}

#[test]
fn attempts_without_fencing_are_caught() {
    assert_caught(Sabotage::UnfencedAttempts, &[Fault::Duplicate], Promise::NothingCountsTwice);
}

#[test]
fn links_without_fencing_are_caught() {
    assert_caught(Sabotage::UnfencedLinks, &[Fault::Delay, Fault::Freeze], Promise::NothingIsLost);
}

#[test]
fn firings_without_fencing_are_caught() {
    assert_caught(Sabotage::UnfencedFirings, &[Fault::DatabaseSlow], Promise::NothingStartsTwice);
}

/// Tries seeds until the sabotage breaks the promise. The failure must explain itself.
#[track_caller]
fn assert_caught(sabotage: Sabotage, kinds: &'static [Fault], promise: Promise) {
    let caught = seeds(0..20).find_map(|seed| {
        let simulation =
            Simulation { seed, faults: 25, kinds: Some(kinds), sabotage: Some(sabotage) };
        let outcome = simulation.run();
        println!("{outcome}");
        (outcome.violation.as_ref()?.promise == promise).then(|| (seed, outcome.to_string()))
    });
    let (seed, report) = caught.expect("no seed broke the promise");
    assert!(
        report.starts_with(&format!("seed {seed}: {promise:?}")) && report.contains(trace::FAULT)
    );
}

fn with_seed(seed: u64) -> Simulation {
    Simulation { seed, faults: FAULTS_PER_SEED, kinds: None, sabotage: None }
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("REGATTA_SIMULATION_SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("seeds are `7` or `100..200`");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}
