//! How studies are followed and end, and what they leave in the store.

use regatta_shared::results::sample::ErrorKind;
use regatta_testkit::{Postgres, eventually};
use serde_json::{Value, json};

use crate::{
    fake::gated,
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
    results::{assert_near, items},
    script::Exchange,
    scripted::{ScriptedFleet, WORKLOAD, plan},
};

/// No request can miss a limit of 10 minutes, so the loads do not depend on the machine's speed.
const SEARCH: &str = "capacity plan.toml --max 4 --ttft-ms 600000";

#[test]
fn a_capacity_search_survives_a_detached_cli_and_a_restarted_coordinator() {
    let postgres = Postgres::start();
    let mut fleet = Fleet::start(Some(&postgres));
    let _agent = fleet.agent(User::new(), "--name a");
    let (server, arrivals, release) = gated();
    let user = fleet.admit(User::new(), "submit");
    user.write("plan.toml", server.plan(1, SMALL));

    let id = user.run(&format!("{SEARCH} --detach")).exits(0).stdout.trim().to_owned();
    let mut following = user.start(&format!("studies follow {id} --json"));
    following.says("has started");
    arrivals.recv().unwrap();
    assert_has(user.run("studies show").exits(0).stdout, "the search is still running");
    fleet.restart();
    drop(release);

    let search = following.wait().exits(0).json();
    assert_eq!(search["id"], id);
    assert_eq!(items(&search["curves"][0]["steps"]).len(), 3);
    assert_eq!(server.prompts().len(), 4 + 8 + 16, "each load is measured once");
    let listed = &user.run("studies --json").exits(0).json()["studies"][0];
    assert_eq!((&listed["kind"], &listed["outcome"]), (&json!("capacity"), &json!("succeeded")));
    assert_has(user.run("studies cancel latest").exits(0).stdout, "had already ended");
}

#[test]
fn a_study_is_cancelled_by_name_or_through_its_run() {
    let fleet = Fleet::start(None);
    let _agent = fleet.agent(User::new(), "--name a");
    let (server, _arrivals, _release) = gated();
    let user = fleet.admit(User::new(), "submit");
    user.write("plan.toml", server.plan(1, SMALL));
    user.run("studies show").complains(2, "there is no such study");

    for (start, cancel) in [("tune plan.toml", "studies cancel"), (SEARCH, "cancel")] {
        user.run(&format!("{start} --detach")).exits(0);
        user.run(&format!("{cancel} latest")).exits(0);
        assert_has(user.run("studies follow").exits(1).stdout, "was cancelled");
    }
    let mut search = user.start(SEARCH);
    search.says("has started");
    search.signal(nix::sys::signal::Signal::SIGINT);
    search.wait().exits(1);
    eventually("all three studies are cancelled", || {
        let listed = user.run("studies --json").exits(0).json();
        let outcomes =
            Vec::from_iter(items(&listed["studies"]).iter().map(|study| &study["outcome"]));
        (outcomes == ["cancelled"; 3]).then_some(())
    });
}

#[test]
fn a_capacity_search_exits_1_if_no_load_meets_the_limits() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(4.0));
    fleet.user.write("plan.toml", plan(1, &["server"], WORKLOAD));
    let page = fleet.user.run("capacity plan.toml --ttft-ms 5").exits(1).stdout;
    assert_has(page, "no load that was tried meets the limits");
}

#[test]
fn a_capacity_search_keeps_its_loads_when_the_prompts_run_out() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(4.0));
    let prompts: String = (0..10)
        .map(|number| format!("{}\n", json!({"prompt": format!("Say {number}.")})))
        .collect();
    fleet.user.write("ten.jsonl", prompts);
    let workload = "kind = 'serving'\ndataset = 'ten.jsonl'\nmax_tokens = 5\nwarmup = 0\n";
    fleet.user.write("plan.toml", plan(1, &["server"], &format!("{workload}requests = 4")));
    let curve = &fleet.json("capacity plan.toml --ttft-ms 5000 --max 8")["curves"][0];
    assert_eq!(items(&curve["steps"]).len(), 2);
    assert_eq!(curve["stop"], "out_of_prompts");
    assert_eq!(curve["capacity"], 2.0);

    // A load has the digest of the same workload in a plan, so the two can be compared.
    let digest = || fleet.json("show")["results"][0]["workload_digest"].take();
    let of_the_load = digest();
    fleet.run_plan(&plan(1, &["server"], &format!("{workload}requests = 8\nconcurrency = 2")));
    assert_eq!(digest(), of_the_load);
}

#[test]
fn a_tuning_never_promotes_a_faster_candidate_that_loses_a_request() {
    let fleet = ScriptedFleet::start(|round| {
        round.measure(|request| match (round.label(), request) {
            ("base", _) => Exchange::at_tpot(12.0),
            (_, 0) => Exchange::failing(ErrorKind::Overloaded),
            _ => Exchange::at_tpot(4.0),
        })
    });
    let workload = WORKLOAD.replace("requests = 4", "requests = 50");
    fleet.user.write("plan.toml", plan(2, &["base", "lossy"], &workload));
    let tuning = fleet.json("tune plan.toml --rounds 2");
    assert_eq!(tuning["outcome"], "kept");
    assert_eq!(tuning["trials"][1]["reason"], "it loses 1 request that the base completed");
}

#[test]
fn a_tuning_of_several_streams_under_a_time_cap_agrees_with_compare() {
    let fleet = ScriptedFleet::start(|round| {
        round.at_tpot(if round.label() == "base" { 22.5 } else { 10.0 })
    });
    let workload =
        WORKLOAD.replace("requests = 4", "requests = 40\nconcurrency = 2\nmax_seconds = 0.3");
    fleet.user.write("plan.toml", plan(2, &["base", "quick"], &workload));
    let tuning = fleet.json("tune plan.toml --rounds 2");
    assert_eq!(tuning["outcome"], "promoted");
    assert_near(&tuning["trials"][3]["gain"], 2.0);
    let comparison = &fleet.json("compare latest")["comparisons"][0];
    assert_eq!(comparison["verdict"], "faster");
    assert_near(&comparison["ratio"], 0.5);

    fleet.user.run("export latest --format archive -o runs.jsonl.gz").exits(0);
    let elsewhere = User::new();
    elsewhere.run(&format!("import {}", fleet.user.path("runs.jsonl.gz").display())).exits(0);
    let restored: Value = elsewhere.run("tunings latest --json").exits(0).json();
    assert_eq!(restored, tuning);
}

#[test]
fn the_finalist_is_the_fastest_on_the_requests_that_the_base_completed() {
    // Only the quick candidate gets to the later prompts, which make its median the lowest.
    let fleet = ScriptedFleet::start(|round| {
        round.measure(|request| match (round.label(), request) {
            ("base", _) => Exchange { ttft_ms: 400.0, ..Exchange::at_tpot(10.0) },
            ("middling", _) => Exchange { ttft_ms: 400.0, ..Exchange::at_tpot(9.0) },
            (_, 0..2) => Exchange::at_tpot(5.0),
            _ => Exchange::at_tpot(20.0),
        })
    });
    let workload = WORKLOAD.replace("requests = 4", "requests = 40\nmax_seconds = 0.6");
    fleet.user.write("plan.toml", plan(2, &["base", "middling", "quick"], &workload));
    assert_eq!(fleet.json("tune plan.toml --rounds 2")["trials"][2]["decision"], "finalist");
}
