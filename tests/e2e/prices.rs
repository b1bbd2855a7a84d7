//! Stored prices, and how they reach results, rankings and archives.

use regatta_testkit::Postgres;
use serde_json::{Value, json};

use crate::{
    harness::{User, assert_has},
    lab::Fleet,
    results::{assert_near, items},
    scripted::{ScriptedFleet, WORKLOAD, agent, plan},
};

fn field_of_results(report: &Value, field: &str) -> Value {
    items(&report["results"]).iter().map(|result| result[field].clone()).collect()
}

#[test]
fn stored_prices_reach_old_results_rankings_and_archives() {
    let postgres = Postgres::start();
    // Each server gives 100 tokens a second, so a price of 3.6 is a cost of 10.
    let fleet =
        ScriptedFleet::joining(Fleet::start(Some(&postgres)), agent(), |round| round.at_tpot(10.0));
    fleet.run_plan(&plan(2, &["plain", "dear"], WORKLOAD));
    assert_eq!(field_of_results(&fleet.json("show"), "price_per_hour"), json!([null, null]));

    fleet.json("price set scripted 1");
    fleet.json("price set scripted 3.6");
    fleet.json("price set http://127.0.0.1:1/dear/ 7.2");
    let shown = fleet.json("show");
    assert_eq!(field_of_results(&shown, "price_per_hour"), json!([3.6, 7.2]));
    assert_near(&shown["results"][1]["cost_per_million_tokens"], 20.0);

    let ranking = fleet.ranking(shown["results"][0]["workload_digest"].as_str().unwrap());
    assert!(items(&ranking["places"]).iter().all(|place| place["cost"].is_f64()));
    let places =
        &fleet.json("compare latest --price http://127.0.0.1:1/plain=36")["rankings"][0]["places"];
    assert_near(&places[0]["cost"], 100.0);
    assert_near(&places[1]["cost"], 20.0);

    fleet.user.run("export latest --output runs.jsonl.gz").exits(0);
    let elsewhere = User::new();
    elsewhere.run(&format!("import {}", fleet.user.path("runs.jsonl.gz").display())).exits(0);
    assert_eq!(elsewhere.run("show --json").exits(0).json()["results"], shown["results"]);

    fleet.json("price remove scripted");
    assert_eq!(field_of_results(&fleet.json("show"), "price_per_hour"), json!([null, 7.2]));
    fleet.user.run("price set scriptd 1").complains(0, "did you mean `scripted`");
    fleet.new_user_with_role("read").run("price set scripted 0").exits(1);
}

#[test]
fn prices_are_listed_and_removed_and_mistakes_are_refused() {
    let user = User::new();
    assert_has(user.run("price list").exits(0).stdout, "No prices yet");
    for line in ["local/gpu 2.5", "local 20", "HTTP://GPU1:8000/v1/ 4"] {
        user.run(&format!("price set {line}")).exits(0);
    }
    user.run("price remove local").exits(0);
    let listed = user.run("price list --json").exits(0).json();
    let pair = |price: &Value| json!([price["target"], price["per_hour"]]);
    let listed: Value = items(&listed["prices"]).iter().map(pair).collect();
    assert_eq!(listed, json!([["http://gpu1:8000/v1", 4.0], ["local/gpu", 2.5]]));

    user.run("price remove local").complains(2, "`local` has no stored price");
    user.run("price set local -1").complains(2, "0 or more");
    user.run("price set local NaN").complains(2, "0 or more");
    user.run("price set local $2").complains(2, "a plain number");
    user.run("price set http://me:secret@gpu1 2").complains(2, "cannot hold a user or password");
}
