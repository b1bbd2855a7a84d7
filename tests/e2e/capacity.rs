//! `regatta capacity`: which loads the search tries, and where it stops.

use std::sync::atomic::{AtomicBool, Ordering};

use regatta_shared::{base::warning::Code, results::sample::ErrorKind};
use serde_json::{Value, json};

use crate::{
    fake::{Fake, healthy},
    harness::{User, assert_has},
    results::{assert_near, items},
    script::{Delivery, Exchange, ScriptedRound},
    scripted::{ScriptedFleet, WORKLOAD, plan},
};

/// A server that is full at 4 streams, with 400 tokens a second. Beyond that, every wait grows in
/// proportion to the load, so the TTFT is 2.5 ms for each stream.
fn four_slots(round: ScriptedRound) -> Delivery {
    let wait_ms = 2.5 * f64::from(round.streams.max(4));
    round.measure(|_| Exchange { ttft_ms: wait_ms, ..Exchange::at_tpot(wait_ms) })
}

fn loads(curve: &Value) -> Vec<f64> {
    items(&curve["steps"]).iter().map(|step| step["load"].as_f64().unwrap()).collect()
}

#[test]
fn a_search_stops_at_saturation_at_a_limit_or_at_its_maximum() {
    let fleet = ScriptedFleet::start(four_slots);
    fleet.user.write("plan.toml", plan(1, &["server"], WORKLOAD));
    for (flags, expected_loads, stop, capacity) in [
        ("", &[1.0, 2.0, 4.0, 8.0][..], "saturated", 4.0),
        (" --ttft-ms 16 --percentile p50", &[1.0, 2.0, 4.0, 8.0, 6.0, 7.0], "limit", 6.0),
        (" --max 3", &[1.0, 2.0, 3.0], "ceiling", 3.0),
    ] {
        let curve = &fleet.json(&format!("capacity plan.toml{flags}"))["curves"][0];
        assert_eq!(loads(curve), expected_loads, "{flags}");
        assert_eq!(curve["stop"], stop);
        assert_eq!(curve["capacity"], capacity);
        for (step, load) in items(&curve["steps"]).iter().zip(expected_loads) {
            assert_near(&step["output_throughput_tok_s"], 100.0 * load.min(4.0));
            assert_near(&step["ttft_ms"], 2.5 * load.max(4.0));
        }
    }
}

#[test]
fn a_capacity_that_no_measured_load_bounds_is_called_at_least() {
    let fleet = ScriptedFleet::start(|round| match round.streams {
        ..4 => four_slots(round),
        _ => four_slots(round).with_warning(Code::ClientBehind),
    });
    fleet.user.write("plan.toml", plan(1, &["server"], WORKLOAD));
    for (flags, answer, cause) in [
        (" --max 3", "capacity: at least 3 streams", "raise --max to go on"),
        ("", "capacity: at least 2 streams", "a higher load could not be measured"),
    ] {
        let page = fleet.user.run(&format!("capacity plan.toml{flags}")).exits(0).stdout;
        assert_has(&page, answer);
        assert_has(&page, cause);
        assert_has(&fleet.json("studies")["studies"][0]["summary"], "at least");
    }
}

#[test]
fn each_engine_has_its_own_curve_and_a_load_that_loses_a_request_does_not_pass() {
    let fleet = ScriptedFleet::start(|round| {
        if round.label() == "sturdy" || round.streams < 4 {
            return four_slots(round);
        }
        round.measure(|request| match request {
            0 => Exchange::failing(ErrorKind::Overloaded),
            _ => Exchange::at_tpot(10.0),
        })
    });
    fleet.user.write("plan.toml", plan(1, &["sturdy", "fragile"], WORKLOAD));
    let curves = &fleet.json("capacity plan.toml")["curves"];
    assert_eq!(curves[0]["capacity"], 4.0);
    assert_eq!(curves[1]["engine_label"], "fragile");
    assert_eq!(loads(&curves[1]), [1.0, 2.0, 4.0]);
    assert_eq!(curves[1]["stop"], "failure");
    assert_eq!(curves[1]["capacity"], 2.0);
}

/// No request can miss a limit of 10 minutes, so the steps do not depend on the machine's speed.
#[test]
fn a_local_search_sends_each_load_to_the_server() {
    let server = Fake::engine(healthy);
    let user = User::new();
    user.write(
        "plan.toml",
        server.plan(1, "kind = 'serving'\nrequests = 2\nmax_tokens = 2\nwarmup = 0"),
    );
    let output = user.run("capacity plan.toml --max 2 --ttft-ms 600000 --json").exits(0);
    let curve = &output.json()["curves"][0];
    assert_eq!(loads(curve), [1.0, 2.0]);
    assert_eq!(curve["stop"], "ceiling");
    assert_eq!(server.prompts().len(), 4 + 8, "a step sends 4 requests for each stream");
}

#[test]
fn the_interval_leaves_out_only_the_loads_that_passed_or_missed_beyond_noise() {
    // The TTFT is 10 ms for each stream, and varies by 10% between rounds.
    let fleet = ScriptedFleet::start(|round| {
        let ttft_ms = f64::from(round.streams * (8 + round.number));
        round.measure(|_| Exchange { ttft_ms, ..Exchange::at_tpot(10.0) })
    });
    fleet.user.write("plan.toml", plan(3, &["server"], WORKLOAD));
    let curve =
        &fleet.json("capacity plan.toml --set workload.concurrency=4 --ttft-ms 75")["curves"][0];
    // The loads from 6 to 8 are within noise of the limit, so 16 are tried to close the interval.
    assert_eq!(loads(curve), [4.0, 8.0, 6.0, 7.0, 16.0]);
    assert_eq!(curve["capacity"], 6.0);
    assert_eq!(curve["interval"], json!({"low": 4.0, "high": 15.0}));
    let page = fleet.user.run("studies show").exits(0).stdout;
    assert_has(&page, "capacity: 6 streams (95%: 4 to 15)");
    assert_has(&page, "a p99 of only 72 requests");
}

#[test]
fn a_disturbed_load_is_measured_again_and_never_bounds_the_answer() {
    let busy = |round: ScriptedRound| {
        let slow = round.measure(|_| Exchange { ttft_ms: 99.0, ..Exchange::at_tpot(10.0) });
        slow.with_warning(Code::BusyMachine)
    };
    let is_first_run = AtomicBool::new(true);
    let fleet = ScriptedFleet::start(move |round| {
        if round.streams == 4 && is_first_run.load(Ordering::Relaxed) {
            // The first round is measured twice, and the second once.
            is_first_run.store(round.number < 3, Ordering::Relaxed);
            return busy(round);
        }
        four_slots(round)
    });
    fleet.user.write("plan.toml", plan(2, &["server"], WORKLOAD));
    let search = "capacity plan.toml --set workload.concurrency=2 --ttft-ms 12";
    let curve = &fleet.json(&format!("{search} --set remeasure=1"))["curves"][0];
    assert_eq!(curve["steps"][1]["is_repeat"], true);
    assert_eq!(curve["interval"], json!({"low": 4.0, "high": 4.0}));
    assert_eq!(curve["disturbance"], Value::Null);

    fleet.set_script(move |round| if round.streams > 2 { busy(round) } else { four_slots(round) });
    let page = fleet.user.run(search).exits(0).stdout;
    assert_has(&page, "2 streams (95%: 2 or more)");
    assert_has(&page, "warning: this answer is not to be trusted");
}

#[test]
fn with_prices_a_search_names_the_cheapest_machines_for_a_load() {
    // Within 10 ms, `small` serves 2 streams and `big` serves 8.
    let fleet = ScriptedFleet::start(|round| {
        let slots = if round.label() == "big" { 8 } else { 2 };
        let ttft_ms = if round.streams <= slots { 5.0 } else { 50.0 };
        round.measure(|_| Exchange { ttft_ms, ..Exchange::at_tpot(10.0) })
    });
    fleet
        .user
        .write("plan.toml", plan(2, &["small", "big"], &format!("{WORKLOAD}\nconcurrency = 2")));
    fleet.json("price set http://127.0.0.1:1/small 1");
    let search = "capacity plan.toml --ttft-ms 10 --max 9 --load 16 --price";
    fleet.user.run(&format!("{search} scriptd=3")).complains(2, "did you mean `scripted`");
    let cheapest = |search: Value| {
        let quote = &search["quotes"][0];
        json!([
            quote["engine_label"],
            quote["machines"],
            quote["cost_per_hour"],
            quote["is_certain"]
        ])
    };
    let found = fleet.json(&format!("{search} http://127.0.0.1:1/big=3"));
    assert_eq!(cheapest(found), json!(["big", 2, 6.0, true]));

    assert_eq!(cheapest(fleet.json("studies show --load 3")), json!(["small", 2, 2.0, true]));
    fleet.json("price set http://127.0.0.1:1/small 0.5");
    let page = fleet.user.run("studies show").exits(0).stdout;
    assert_has(page, "cheapest: 8 x scripted with small, at 4.00 an hour");
    fleet.user.run("studies show --load 0").complains(2, "--load is above 0");
}

#[test]
fn a_search_raises_a_conversation_s_sessions_and_a_trace_s_speed() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(10.0));
    let user = &fleet.user;
    let session = |number: u32| {
        let message = |role: &str| json!({"role": role, "content": format!("Session {number}")});
        // Sessions differ in length, so that no load's number of turns can be guessed.
        let turns = (0..=number % 2).flat_map(|_| [message("user"), message("assistant")]);
        format!("{}\n", json!({"messages": Vec::from_iter(turns)}))
    };
    let row = |number: u32| {
        format!(
            "{}\n",
            json!({"timestamp": 50 * number, "input_length": 20, "output_length": 2, "hash_ids": [number]})
        )
    };
    user.write("chats.jsonl", (0..5).map(session).collect::<String>());
    user.write("trace.jsonl", (0..5).map(row).collect::<String>());
    let conversation =
        "kind = 'conversation'\ndataset = 'chats.jsonl'\nsessions = 2\nconcurrency = 1";
    let trace = "kind = 'trace'\ndataset = 'trace.jsonl'";
    for (workload, unit, completed) in
        [(conversation, "sessions", [3, 6]), (trace, "speed", [5, 5])]
    {
        user.write(
            "plan.toml",
            plan(1, &["server"], &format!("{workload}\nmax_tokens = 2\nwarmup = 0")),
        );
        let search = user.run("capacity plan.toml --max 2 --ttft-ms 600000 --json").exits(0).json();
        assert_eq!(search["search"]["unit"], unit);
        let curve = &search["curves"][0];
        assert_eq!(loads(curve), [1.0, 2.0]);
        assert_eq!([&curve["steps"][0]["completed"], &curve["steps"][1]["completed"]], completed);
    }
}

#[test]
fn embeddings_are_searched_and_tuned_by_their_items_and_their_latency() {
    let fleet = ScriptedFleet::start(|mut round| {
        assert!(round.task.canary.is_none());
        round.task.workload.output_tokens = 1;
        let slots = if round.label() == "wide" { 4 } else { 1 };
        let ttft_ms = 10.0 * f64::from(round.streams.max(slots) / slots);
        let mut delivery = round.measure(|_| Exchange { ttft_ms, ..Exchange::at_tpot(0.0) });
        for sample in &mut delivery.samples {
            (sample.first_token_ns, sample.last_token_ns) = (None, None);
            (sample.output_tokens, sample.items) = (0, Some(8));
        }
        delivery
    });
    let workload =
        "kind = 'embedding'\nprompt_tokens = 8\nbatch_size = 8\nrequests = 4\nwarmup = 0";
    fleet
        .user
        .write("plan.toml", plan(2, &["narrow", "wide"], &format!("{workload}\nconcurrency = 4")));
    fleet.user.run("capacity plan.toml --ttft-ms 5").complains(2, "use --latency-ms");
    let page = fleet.user.run("capacity plan.toml --latency-ms 45 --max 5").exits(0).stdout;
    assert_has(&page, "items/s");
    assert_has(&page, "capacity: 4 streams (95%: 4 to 4)");

    fleet.user.run("tune plan.toml --metric ttft_ms").complains(2, "has no ttft_ms");
    assert_has(&fleet.json("tune plan.toml --rounds 2")["summary"], "wide is the new baseline");
}
