//! Tags and notes, deleting runs, retiring agents, and dropping old samples.

use serde_json::{Value, json};

use crate::{
    fake::{Fake, healthy},
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
    results::items,
    scripted::{ScriptedFleet, WORKLOAD, plan},
};

fn listed(user: &User, flags: &str) -> Vec<String> {
    let runs = user.run(&format!("runs --json {flags}")).exits(0).json();
    items(&runs["runs"]).iter().map(id_of).collect()
}

fn id_of(run: &Value) -> String {
    run["run"].as_str().unwrap().to_owned()
}

#[test]
fn tags_and_notes_find_a_run_and_travel_in_its_archive() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(4.0));
    let user = &fleet.user;
    let [first, second] = [(); 2].map(|()| fleet.run_plan(&plan(1, &["server"], WORKLOAD)));
    user.run(&format!("tag {first} nightly pr=7")).exits(0);
    user.run(&format!("note {first} a new \x1b[2Jfan")).exits(0);
    user.run("tag latest a,b").complains(2, "no space or comma");
    fleet.new_user_with_role("read").run(&format!("tag {first} x")).complains(1, "--role submit");

    assert_eq!(listed(user, "--tag nightly --search FAN"), [&*first]);
    let filters = "--status succeeded --agent scripted --model scripted --since 1h";
    assert_eq!(listed(user, filters), [&*second, &*first]);
    assert!(listed(user, "--until 2020-01-01").is_empty());
    user.run("runs --status skipped").complains(2, "a run is running, succeeded");
    for line in ["runs".to_owned(), format!("show {first}")] {
        let page = user.run(&line).exits(0).stdout;
        assert!(page.contains("pr=7") && page.contains("fan") && !page.contains('\x1b'), "{page}");
    }

    user.run(&format!("export {first} -o run.jsonl.gz")).exits(0);
    let elsewhere = User::new();
    elsewhere.run(&format!("import {}", user.path("run.jsonl.gz").display())).exits(0);
    let shown = elsewhere.run("show --json").exits(0).json();
    assert_eq!(shown["tags"], json!(["nightly", "pr=7"]));
    assert_eq!(shown["note"], "a new \x1b[2Jfan");
    assert_eq!(listed(&elsewhere, "--model scripted"), [&*first]);
    assert_eq!(fleet.json(&format!("tag {first} --remove NIGHTLY"))["tags"], json!(["pr=7"]));
}

#[test]
fn deleting_needs_an_admin_and_a_yes_and_spares_a_baseline() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(4.0));
    let admin = fleet.new_user_with_role("admin");
    let [baseline, run] = [(); 2].map(|()| fleet.run_plan(&plan(2, &["server"], WORKLOAD)));
    fleet.json(&format!("baseline set {baseline}"));

    fleet.user.run(&format!("delete {run} --yes")).complains(1, "--role admin");
    admin.run(&format!("delete {run}")).complains(2, "give --yes");
    admin.run(&format!("delete {baseline} --yes")).complains(2, "a baseline rests on");
    let deleted = admin.run(&format!("delete {run} --yes --json")).exits(0).json();
    assert_eq!(deleted["deleted"], json!([run]));

    assert_eq!(listed(&admin, "--limit 9"), [&*baseline]);
    assert!(!fleet.json("history").to_string().contains(&run));
    let digest = fleet.json("show")["results"][0]["workload_digest"].take();
    assert_eq!(fleet.ranking(digest.as_str().unwrap())["places"][0]["side"]["run"], baseline);
}

#[test]
fn a_study_is_deleted_whole_or_not_at_all() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(4.0));
    let admin = fleet.new_user_with_role("admin");
    fleet.user.write("plan.toml", plan(1, &["server"], WORKLOAD));
    fleet.json("capacity plan.toml --max 2 --ttft-ms 5000");
    let runs = listed(&admin, "--limit 9");
    admin.run(&format!("delete {} --yes", runs[0])).complains(2, "--whole-study");
    admin.run(&format!("delete {} --yes --whole-study", runs[0])).exits(0);
    assert!(listed(&admin, "--limit 9").is_empty());
    assert_eq!(fleet.json("studies")["studies"], json!([]));
}

#[test]
fn a_removed_agent_is_shut_out_and_keeps_its_results() {
    let fleet = Fleet::start(None);
    let (agent, _home) = fleet.agent(User::new(), "--name old");
    let admin = fleet.admit(User::new(), "admin");
    let server = Fake::engine(healthy);
    let before = admin.run_plan(&server.plan(1, SMALL)).exits(0).result();

    fleet.admit(User::new(), "submit").run("agents remove old").complains(1, "--role admin");
    admin.run("agents remove other").complains(2, "there is no agent");
    admin.run("agents remove old").exits(0);
    agent.wait().complains(1, "revoked");
    assert_eq!(admin.run("agents --json").exits(0).json()["agents"], json!([]));
    assert_eq!(admin.run("show --json").exits(0).result(), before);

    let _successor = fleet.agent(User::new(), "--name old");
    admin.run("rerun").exits(0);
}

#[test]
fn whatever_needs_dropped_samples_says_so_and_the_figures_stay() {
    let user = User::new();
    let lossy = Fake::engine(|request, response| match request.number % 3 {
        0 => response.json(503, &"busy".into()),
        _ => healthy(request, response),
    });
    let old = id_of(&user.run_plan(&lossy.plan(2, SMALL)).exits(0).json());
    let before = user.run("show --json").exits(0).results();
    let mut coordinator = user.start("coordinator --listen 127.0.0.1:0 --keep-samples 1s");
    coordinator.says("dropped the samples");
    drop(coordinator);
    let shown = user.run("show --json").exits(0).json();
    assert!(shown["samples_dropped_at"].is_string());
    assert_eq!(items(&shown["results"]), &before[..]);

    for line in ["show --samples", "export latest --format csv-requests"] {
        assert_eq!(user.run(line).complains(2, "were dropped").stdout, "");
    }
    user.run("export latest --format html").exits(0);
    user.run("rerun").exits(0);
    let all = user.run("export --all --format csv-requests").complains(0, "were dropped");
    assert_eq!(all.stdout.lines().count(), 1 + 6);
    let compared = user.run(&format!("compare {old} latest --json")).exits(0).json();
    assert_eq!(compared["comparisons"][0]["verdict"], "not_comparable");
    assert_has(&compared["comparisons"][0]["reason"], "were dropped");
    assert_has(user.run(&format!("gate --against {old} --json")).exits(1).stdout, "were dropped");

    user.run(&format!("export {old} -o old.jsonl.gz")).complains(0, "were dropped");
    let elsewhere = User::new();
    elsewhere.run(&format!("import {}", user.path("old.jsonl.gz").display())).exits(0);
    elsewhere.run("show --samples").complains(2, "were dropped");
}
