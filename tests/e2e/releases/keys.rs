//! A release's baselines, histories and standings still match new results of the same stack.

use std::fs;

use serde_json::Value;

use super::{each_release, newest_run, restore_home, restore_postgres};
use crate::{
    harness::User,
    lab::{Fleet, SMALL},
    results::items,
    scripted::{self, ScriptedFleet},
};

/// The jobs with this result's engine label that hold a place in the ranking of its workload.
fn ranked_jobs(lab: &ScriptedFleet, result: &Value) -> Vec<Value> {
    let ranking = lab.ranking(result["workload_digest"].as_str().unwrap());
    let sides = items(&ranking["places"]).iter().map(|place| &place["side"]);
    let same_engine = sides.filter(|side| side["engine_label"] == result["engine_label"]);
    same_engine.map(|side| side["job"].clone()).collect()
}

/// Repeats the run of the newest stored baseline, on an agent that poses as that run's agent.
fn assert_new_results_join_the_stored_ones(fleet: Fleet) {
    let reader = fleet.admit(User::new(), "read");
    let baselines = reader.run("baseline list --json").exits(0).json();
    let side = &baselines["baselines"][0]["side"];
    let run = side["run"].as_str().unwrap();
    let results = reader.run(&format!("show {run} --json")).exits(0).results();
    let position = results.iter().position(|result| result["job"] == side["job"]).unwrap();
    let old = &results[position];

    let mut agent = scripted::agent();
    agent.name = old["agent"].as_str().unwrap().to_owned();
    agent.hardware = serde_json::from_value(old["hardware"].clone()).unwrap();
    let served_model = old["engine_facts"]["served_model"].as_str().map(str::to_owned);
    let lab = ScriptedFleet::joining(fleet, agent, move |round| {
        round.at_tpot(10.0).with_report(|report| report.facts.served_model = served_model.clone())
    });
    assert_eq!(ranked_jobs(&lab, old), [old["job"].clone()]);
    // The stored home has no artifacts. This run uploads the built-in prompts that its runs used.
    lab.run_plan(&scripted::plan(1, &["other"], SMALL));
    let new = lab.json(&format!("rerun {run}"))["results"][position].take();
    assert_eq!(ranked_jobs(&lab, old), [new["job"].clone()]);

    let history = lab.json(&format!("history {run}"))["histories"][position].take();
    let jobs: Vec<_> =
        items(&history["entries"]).iter().map(|entry| &entry["side"]["job"]).collect();
    assert!(jobs.contains(&&old["job"]) && jobs.contains(&&new["job"]), "{jobs:?}");

    let gate = lab.user.run(&format!("gate {} --json", new["run"].as_str().unwrap())).json();
    assert_eq!(gate["comparisons"][0]["baseline"]["job"], old["job"], "{gate}");
    assert_eq!(gate["comparisons"][0]["candidate"]["job"], new["job"]);
}

#[test]
fn in_each_release_s_sqlite_database() {
    each_release(|release| {
        let owner = User::new();
        restore_home(&owner, release);
        assert_new_results_join_the_stored_ones(Fleet::of(owner));
    });
}

#[test]
fn in_each_release_s_postgresql_database() {
    each_release(|release| {
        let postgres = restore_postgres(release);
        let fleet = Fleet::start(Some(&postgres));
        fleet.owner.run("token revoke lab").exits(0);
        // The dump's newest run is still queued, and its results would replace the stored ones.
        let admin = fleet.admit(User::new(), "admin");
        admin.run(&format!("cancel {}", newest_run(&admin))).exits(0);
        assert_new_results_join_the_stored_ones(fleet);
    });
}

#[test]
fn in_each_release_s_archive() {
    each_release(|release| {
        let fleet = Fleet::start(None);
        let admin = fleet.admit(User::new(), "admin");
        admin.write("archive.gz", fs::read(release.join("archive.jsonl.gz")).unwrap());
        admin.run("import archive.gz").exits(0);
        assert_new_results_join_the_stored_ones(fleet);
    });
}
