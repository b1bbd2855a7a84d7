//! Alerts: what raises one, and how it reaches a receiver on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicU16, AtomicU32, Ordering},
};

use nix::sys::signal::Signal;
use regatta_testkit::{Postgres, eventually};
use serde_json::{Value, json};

use crate::{
    fake::Fake,
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
    schedules::firings,
    scripted::{self, ScriptedFleet, WORKLOAD, plan},
};

fn receiver() -> Fake {
    Fake::start(|_, response| response.json(200, &json!({})))
}

fn add_schedule(user: &User, plan: &str) {
    user.write("plan.toml", plan).run("schedule add plan.toml --name night --every 99d").exits(0);
}

/// Runs the schedule, and returns the findings of its last firing once every run has been judged.
fn run_night(user: &User) -> String {
    user.run("schedule run night --detach").exits(0);
    eventually("the night is judged", || {
        Some(firings(user).last()?["findings"].as_str()?.to_owned())
    })
}

fn alerts(user: &User) -> Vec<Value> {
    user.run("alerts --all --json").exits(0).json()["alerts"].as_array().unwrap().clone()
}

/// Waits until there are this many alerts, and all are delivered.
fn delivered(user: &User, count: usize) -> Vec<Value> {
    eventually("the alerts are delivered", || {
        let alerts = alerts(user);
        assert!(alerts.len() <= count, "{alerts:#?}");
        let is_delivered = |alert: &&Value| alert["delivered_ms"].is_number();
        (alerts.iter().filter(is_delivered).count() == count).then_some(alerts)
    })
}

#[test]
fn a_server_that_becomes_20_percent_slower_gives_exactly_one_message() {
    const LABEL: &str = "<!channel>";
    let receiver = receiver();
    let postgres = Postgres::start();
    let mut pair = Fleet::pair(&postgres);
    for fleet in &mut pair {
        fleet.restart_with(&format!("--notify {}/hook", receiver.url));
    }
    let [_other, coordinator] = pair;
    let fleet = ScriptedFleet::joining(coordinator, scripted::agent(), |round| round.at_tpot(10.0));
    let slow_for_rounds = |rounds: u32| {
        let seen = AtomicU32::new(0);
        fleet.set_script(move |round| {
            let is_slow = round.label() == LABEL && seen.fetch_add(1, Ordering::Relaxed) < rounds;
            let noise = [1.0, 1.01, 0.99][round.number as usize % 3];
            round.at_tpot(noise * if is_slow { 12.0 } else { 10.0 })
        });
    };
    let user = &fleet.user;
    add_schedule(user, &plan(3, &["steady", LABEL], WORKLOAD));
    slow_for_rounds(0);
    assert_eq!(run_night(user), "2 results with no history to compare");
    assert_eq!(run_night(user), "no regression suspected in 2 results");

    slow_for_rounds(3);
    assert_eq!(run_night(user), "no regression confirmed in 1 result");
    assert!(alerts(user).is_empty());

    slow_for_rounds(u32::MAX);
    assert_eq!(run_night(user), "1 regression confirmed in 1 result");
    for _ in 0..2 {
        assert_eq!(run_night(user), "no regression suspected in 2 results");
    }
    let id = delivered(user, 1)[0]["id"].as_str().unwrap().to_owned();
    let messages = receiver.requests();
    assert_eq!(messages.len(), 1);
    let message = &messages[0].body;
    assert_eq!(messages[0].header("content-type"), Some("application/json"));
    assert_eq!([&message["id"], &message["kind"]], [&json!(id), &json!("regression")]);
    assert_eq!(message["regressions"][0]["engine_label"], LABEL);
    assert_has(
        &message["text"],
        "&lt;!channel&gt; / fixed`: decode_tok_s fell 17%, from 100 to 83.3",
    );

    assert_has(user.run("alerts").exits(0).stdout, "decode_tok_s fell 17%");
    assert_eq!(fleet.json(&format!("alerts ack {id}"))["acknowledged"], 1);
    assert_eq!(fleet.json("alerts")["alerts"], json!([]));
    user.run("alerts ack 0").complains(2, "there is no alert");
}

#[test]
fn a_slowdown_is_found_although_a_time_cap_makes_the_slower_run_do_less() {
    let workload = "kind = 'fixed'\nprompt_tokens = 64\noutput_tokens = 5\nrequests = 100\n\
                    warmup = 0\nconcurrency = 2\nmax_seconds = 1";
    for flags in ["", " --metric output_throughput_tok_s"] {
        let fleet = ScriptedFleet::start(|round| round.at_tpot(10.0));
        fleet.user.write("plan.toml", plan(3, &["server"], workload));
        fleet.user.run(&format!("schedule add plan.toml --name night --every 99d{flags}")).exits(0);
        run_night(&fleet.user);
        fleet.set_script(|round| round.at_tpot(13.0));
        assert_eq!(run_night(&fleet.user), "1 regression confirmed in 1 result");
        assert_eq!(alerts(&fleet.user)[0]["regressions"][0]["metric"], "latency_ms");
    }
}

#[test]
fn slow_drift_is_found() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(10.0));
    add_schedule(&fleet.user, &plan(2, &["server"], WORKLOAD));
    let alert = (0..30).find_map(|night| {
        fleet.set_script(move |round| round.at_tpot(10.0 * 1.007f64.powi(night)));
        // Starting a run judges the last one at once. That is refused if a confirming run follows.
        fleet.user.run("schedule run night");
        alerts(&fleet.user).pop()
    });
    let regression = &alert.expect("the drift is found")["regressions"][0];
    assert_eq!(regression["pattern"], "drift", "{regression}");
}

#[test]
fn delivery_survives_a_restart_and_never_shows_the_url() {
    const SECRET: &str = "T0-secret-path";
    let status = Arc::new(AtomicU16::new(503));
    let answer = status.clone();
    let receiver =
        Fake::start(move |_, response| response.json(answer.load(Ordering::Relaxed), &json!({})));
    let url = format!("{}/{SECRET}", receiver.url);
    let mut fleet = Fleet::of(User::new().with("REGATTA_NOTIFY", &url));
    let _agent = fleet.agent(User::new(), "--name a");
    let broken = Fake::engine(|_, response| response.json(500, &json!({"error": "broken"})));
    let user = fleet.admit(User::new(), "submit");
    add_schedule(&user, &broken.plan(1, SMALL));
    for _ in 0..2 {
        assert_has(run_night(&user), "the run failed");
    }
    let error = eventually("a delivery fails", || {
        Some(alerts(&user).first()?["delivery_error"].as_str()?.to_owned())
    });
    assert_has(error, "503");

    let coordinator = fleet.coordinator.take().unwrap();
    coordinator.signal(Signal::SIGKILL);
    let log = coordinator.wait().stderr;
    assert_has(&log, "cannot deliver an alert");
    status.store(200, Ordering::Relaxed);
    fleet.restart();
    let alert = delivered(&user, 1).remove(0);
    let message = receiver.requests().pop().unwrap();
    assert_eq!(message.path, format!("/{SECRET}"));
    assert_eq!(message.body["kind"], "run_failed");
    assert_eq!(message.body["failures"][0]["agent"], "a");

    let help = fleet.owner.run("coordinator --help").exits(0).stdout;
    let refusal = fleet.owner.run(&format!("coordinator --notify {SECRET}")).exits(2).stderr;
    for printed in [log, alert.to_string(), help, refusal] {
        assert!(!printed.contains(SECRET) && !printed.contains(&receiver.url), "{printed}");
    }
}

#[test]
fn a_machine_that_is_gone_is_reported_each_time_that_it_goes() {
    let receiver = receiver();
    let fleet =
        Fleet::with_flags(User::new(), &format!("--notify {} --gone-after 2s", receiver.url));
    let user = fleet.admit(User::new(), "read");
    let _staying = fleet.agent(User::new(), "--name staying");
    drop(fleet.agent(User::new(), "--name passing --exit-when-idle 600"));
    let (agent, owner) = fleet.agent(User::new(), "--name leaving");
    drop(agent);
    assert_eq!(delivered(&user, 1)[0]["agent"], "leaving");

    let agent = owner.start("agent --name leaving");
    eventually("the alert is resolved", || alerts(&user)[0]["resolved_ms"].as_i64());
    drop(agent);
    delivered(&user, 2);
    let messages = receiver.requests();
    assert_eq!(messages.len(), 2);
    assert_has(&messages[1].body["text"], "Agent `leaving` is gone");
}
