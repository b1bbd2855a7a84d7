//! What must hold of the runs, the schedule and the studies once the faults are over.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{REQUESTS, ROUNDS};
use crate::{harness::User, results::items, schedules::firings};

/// A schedule keeps only this many of its latest firings.
const FIRINGS_KEPT: usize = 200;

#[derive(Default)]
pub(super) struct Totals {
    pub(super) rounds: usize,
    pub(super) lost: u64,
    /// The numbering server's requests that count, by agent and number.
    pub(super) counted: BTreeSet<(String, u64)>,
}

impl Totals {
    /// Checks that each round of the run is whole, and that none of its requests counts elsewhere.
    pub(super) fn check_run(&mut self, user: &User, summary: &Value) {
        let run = summary["run"].as_str().unwrap();
        let mut results = user.run(&format!("show {run} --json")).results();
        for result in &results {
            let was_killed_3_times =
                result["reason"].to_string().contains("stopped during each of 3");
            assert!(result["status"] == "succeeded" || was_killed_3_times, "{}", result["reason"]);
        }
        if summary["name"] == "plan" {
            results = user.run(&format!("retry {run} --json")).exits(0).results();
            for result in &results {
                assert_eq!(result["requests"]["completed"], ROUNDS * REQUESTS);
            }
        }
        let samples = user.run(&format!("show {run} --samples")).stdout;
        let samples: Vec<Value> = samples.lines().map(|line| line.parse().unwrap()).collect();
        for result in &results {
            let own =
                Vec::from_iter(samples.iter().filter(|sample| sample["job"] == result["job"]));
            let rounds = Vec::from_iter(own.chunk_by(|one, next| one["round"] == next["round"]));
            assert_eq!(result["rounds"], rounds.len());
            assert_eq!(result["requests"]["completed"].as_u64().unwrap_or(0), own.len() as u64);
            self.rounds += rounds.len();
            self.lost += result["lost_attempts"].as_u64().unwrap();
            for round in rounds {
                assert_eq!(result["workload_spec"]["requests"], round.len());
                if result["engine"] == "openai" {
                    self.count_requests(&result["agent"], round);
                }
            }
        }
    }

    fn count_requests(&mut self, agent: &Value, round: &[&Value]) {
        let mut serials =
            Vec::from_iter(round.iter().map(|sample| sample["input_tokens"].as_u64().unwrap()));
        serials.sort_unstable();
        let is_unbroken = serials.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        assert!(is_unbroken, "attempts are mixed: {serials:?}");
        let is_new = |serial| self.counted.insert((agent.to_string(), serial));
        assert!(serials.into_iter().all(is_new), "a request counts twice");
    }
}

/// Checks that each time fired once, and that each run has its firing. Returns the number of firings.
pub(super) fn check_schedule(user: &User, runs: &[Value]) -> usize {
    let firings = firings(user);
    let regular = firings.iter().filter(|firing| firing["outcome"] != "confirming");
    let times = Vec::from_iter(regular.map(|firing| firing["time_ms"].as_i64().unwrap()));
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{firings:#?}");
    let started = Vec::from_iter(firings.iter().rev().filter_map(|firing| firing["run"].as_str()));
    let mut scheduled = ids_of(runs, "night");
    if firings.len() == FIRINGS_KEPT {
        scheduled.truncate(started.len());
    }
    assert_eq!(started, scheduled);
    firings.len()
}

/// Checks that each search measured each of its loads once. Returns the number of searches.
pub(super) fn check_studies(user: &User, runs: &[Value]) -> usize {
    let studies = studies(user);
    let mut steps = 0;
    for study in &studies {
        let search =
            user.run(&format!("studies show {} --json", study["id"].as_str().unwrap())).json();
        let own = items(&search["curves"][0]["steps"]);
        let loads = Vec::from_iter(own.iter().map(|step| step["load"].as_f64().unwrap()));
        assert!(loads == [1.0, 2.0] || loads == [1.0] && own[0]["miss"].is_string(), "{search:#}");
        steps += own.len();
    }
    assert!(steps > 0);
    assert_eq!(ids_of(runs, "search").len(), steps);
    studies.len()
}

pub(super) fn studies(user: &User) -> Vec<Value> {
    items(&user.run("studies --json").exits(0).json()["studies"]).to_vec()
}

fn ids_of<'a>(runs: &'a [Value], name: &str) -> Vec<&'a str> {
    let named = runs.iter().filter(|run| run["name"].as_str().unwrap().starts_with(name));
    named.map(|run| run["run"].as_str().unwrap()).collect()
}
