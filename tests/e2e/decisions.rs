//! From numbers to decisions: compare, gate, history, tune and capacity. Servers with a set pace
//! stand in for engines, so that the truth is known.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    company,
    fake::{Fake, healthy},
    harness::{Output, User, assert_has, gguf},
};

const WORK: &str =
    "kind = 'fixed'\nprompt_tokens = 64\noutput_tokens = 4\nrequests = 3\nwarmup = 0";
const CANARY: &str =
    "[canary]\nbuiltin = false\ndepth = 1\n[[canary.case]]\nprompt = 'Say it.'\nmax_tokens = 1\n";

/// A server that waits this many milliseconds between tokens, and says `word`.
fn paced(gap_ms: u64, word: &'static str) -> (Fake, Arc<AtomicU64>) {
    let gap = Arc::new(AtomicU64::new(gap_ms));
    let pace = gap.clone();
    let fake = Fake::engine(move |request, response| {
        let output = request.body["max_tokens"].as_u64().unwrap();
        response.begin();
        for token in 0..output {
            thread::sleep(Duration::from_millis(token.min(1) * pace.load(Ordering::Relaxed)));
            response.token(word);
        }
        response.end(json!({"prompt_tokens": 64, "completion_tokens": output}));
    });
    (fake, gap)
}

fn engine(name: &str, server: &Fake) -> String {
    format!("[[engine]]\nkind = 'openai'\nname = '{name}'\nurl = '{}/v1'\n", server.url)
}

/// What is outside the tests can still disturb a round, and Regatta then rightly decides nothing.
fn undisturbed(user: &User, line: &str) -> Output {
    let signs = ["busy_machine", "steal_time", "client_limited", "swapping", "thermal_throttling"];
    let calm = |output: &Output| signs.iter().all(|sign| !output.stdout.contains(sign));
    (0..8).map(|_| user.run(line)).find(calm).expect("the machine is quiet once in eight tries")
}

#[test]
fn a_gate_exits_3_on_a_slowdown_and_history_shows_it_until_it_is_void() {
    company::be_alone();
    let (user, (server, gap)) = (User::new(), paced(10, " tick"));
    user.write("plan.toml", server.plan(4, WORK));
    let first = undisturbed(&user, "run plan.toml --json").exits(0).json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_has(user.run("gate").exits(1).stdout, "baseline set");
    user.run("baseline set latest").exits(0);

    user.write("plan.toml", "not a plan any more");
    undisturbed(&user, "rerun --json").exits(0);
    user.run("gate --margin 30").exits(0);
    gap.store(40, Ordering::Relaxed);
    let slow =
        undisturbed(&user, "rerun --json").exits(0).result()["job"].as_str().unwrap().to_owned();
    assert_eq!(user.run("gate --json").exits(3).json()["comparisons"][0]["verdict"], "slower");
    user.run(&format!("gate --against {first}")).exits(3);
    let last = || {
        user.run("history --json").exits(0).json()["histories"][0]["entries"]
            .as_array()
            .unwrap()
            .last()
            .cloned()
            .unwrap()
    };
    assert_eq!(last()["comparison"]["verdict"], "slower");

    user.run("baseline set latest").exits(0);
    user.run(&format!("void {slow} --reason fan")).exits(0);
    assert_eq!(last()["set_aside"], "void: fan");
    let baselines = user.run("baseline list --json").exits(0).json()["baselines"].clone();
    assert_eq!([&baselines[0]["current"], &baselines[1]["current"]], [false, true]);
    assert_eq!(
        user.run(&format!("compare {first} latest --json")).exits(0).json()["comparisons"],
        json!([])
    );
    user.run(&format!("void {slow} --undo")).exits(0);
    assert_eq!(last()["set_aside"], Value::Null);
}

#[test]
fn a_tuning_promotes_the_fastest_that_answers_and_the_next_must_beat_that() {
    company::be_alone();
    let servers = [paced(40, " ok").0, paced(10, " ok").0, paced(0, " junk").0, paced(25, " ok").0];
    let engines: String = ["base", "quick", "broken", "middling"]
        .iter()
        .zip(&servers)
        .map(|(name, it)| engine(name, it))
        .collect();
    let user = User::new();
    user.write(
        "plan.toml",
        format!(
            "rounds = 2\n[[model]]\nname = 'fake'\n{engines}[[workload]]\n{WORK}\n\
             {CANARY}exact = 'ok'"
        ),
    );
    let decisions = |tuning: &Value| {
        let trials = tuning["trials"].as_array().unwrap().iter();
        trials
            .map(|it| {
                format!("{} {}", it["change"].as_str().unwrap(), it["decision"].as_str().unwrap())
            })
            .collect::<Vec<_>>()
            .join(", ")
    };
    let checked = user.run("tune plan.toml --viability --json").exits(0).json();
    assert_eq!(decisions(&checked), "base viable, quick viable, broken failed, middling viable");
    assert_eq!(user.run("baseline list --json").json()["baselines"], json!([]));

    let tuning = undisturbed(&user, "tune plan.toml --rounds 4 --json").exits(0).json();
    assert_has(decisions(&tuning), "broken failed, middling screened_out");
    assert_eq!(
        user.run("baseline list --json").json()["baselines"][0]["side"]["engine_label"],
        "quick"
    );
    let promoted = user.run("tunings --json").json()["tunings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["outcome"] == "promoted")
        .unwrap()["run"]
        .clone();
    assert_has(
        user.run(&format!("tunings {} --markdown", promoted.as_str().unwrap())).exits(0).stdout,
        "| deep | quick | 384 passed |",
    );

    let again = undisturbed(&user, "tune plan.toml --rounds 2 --json").exits(0).json();
    assert_has(decisions(&again), "quick base");
    assert_eq!(again["outcome"], "kept");
    user.run("tune plan.toml --set workload.concurrency=[1,2]").complains(2, "one workload");
}

#[test]
fn a_tuning_of_real_llama_cpp_fails_on_the_built_in_canary_that_a_small_model_cannot_pass() {
    let plan = format!(
        "rounds = 1\n[[model]]\nsource = {:?}\n[[engine]]\nkind = 'llama-cpp'\n[[workload]]\n\
         {WORK}",
        gguf()
    );
    let user = User::with_engines();
    let tuning = user.write("plan.toml", plan).run("tune plan.toml --json").exits(1).json();
    assert_eq!(
        (&tuning["outcome"], &tuning["trials"][0]["canary"]["failure"]["kind"].is_string()),
        (&json!("failed"), &true)
    );
}

#[test]
fn sides_that_completed_different_requests_are_compared_on_the_common_ones() {
    let (user, whole) = (User::new(), Fake::engine(healthy));
    let flaky = Fake::engine(|request, response| match request.number % 4 {
        3 => response.json(503, &json!({})),
        _ => healthy(request, response),
    });
    let workload = "kind = 'serving'\nrequests = 8\nconcurrency = 2\nmax_tokens = 4\nwarmup = 0";
    let engines = engine("whole", &whole) + &engine("flaky", &flaky);
    user.run_plan(&format!(
        "rounds = 1\n[[model]]\nname = 'fake'\n{engines}[[workload]]\n{workload}"
    ))
    .exits(0);
    let compare = |flags: &str| user.run(&format!("compare latest --json{flags}")).exits(0).json();
    let usual = compare("")["comparisons"][0].clone();
    assert_eq!((&usual["metric"], &usual["common_requests"]), (&json!("latency_ms"), &json!(6)));
    assert_has(&usual["notes"], "throughput cannot be compared");
    assert_eq!(
        compare(" --metric output_throughput_tok_s")["comparisons"][0]["verdict"],
        "not_comparable"
    );
    assert_eq!(
        compare(" --baseline label=flaky")["comparisons"][0]["candidate"]["engine_label"],
        "whole"
    );

    let ranking = compare(" --where label=whole --price local=3.6")["rankings"][0].clone();
    let place = &ranking["places"][0];
    let dollars_a_second = place["cost"].as_f64().unwrap() / 1e6
        * place["values"]["output_throughput_tok_s"].as_f64().unwrap();
    assert!((dollars_a_second - 0.001).abs() < 1e-9 && ranking["total"] == 1);
    assert_has(user.run("compare latest").stdout, "this ranks whole stacks");
    user.run("compare latest --where agent=x").complains(2, "they have local");
    user.run("compare latest --price locl=1").complains(2, "did you mean `local`");
}

#[test]
fn capacity_stops_at_saturation_and_finds_the_highest_load_within_a_limit() {
    company::be_alone();
    // One request at a time, each for 200 ms: the nth stream's first token takes n times that.
    let turn = Mutex::new(0u64);
    let (tickets, user) = (AtomicU64::new(0), User::new());
    let server = Fake::engine(move |request, response| {
        let ticket = tickets.fetch_add(1, Ordering::Relaxed);
        while *turn.lock().unwrap() != ticket {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_millis(200));
        *turn.lock().unwrap() += 1;
        healthy(request, response);
    });
    user.write("plan.toml", server.plan(1, WORK));
    let curve = |flags: &str| {
        user.run(&format!("capacity plan.toml --json{flags}")).exits(0).json()["curves"][0].clone()
    };
    let saturated = curve("");
    assert_eq!((&saturated["stop"], &saturated["capacity"]), (&json!("saturated"), &json!(1.0)));
    let limited = curve(" --ttft-ms 700 --percentile p50");
    let loads: Vec<_> = limited["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["load"].as_f64().unwrap())
        .collect();
    assert_eq!((loads, &limited["capacity"]), (vec![1.0, 2.0, 4.0, 3.0], &json!(3.0)));
}
