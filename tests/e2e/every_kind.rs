//! Each kind of real traffic, through the commands that take a plan or a run.

use std::{fs, thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    caching_server::{self, Caching},
    fake::{Fake, healthy},
    harness::{User, assert_has},
    results::items,
};

const NOT_SINGLE_PROMPTS: &str = "the site ranks replies to single prompts";
/// One question that the fake server answers correctly, in place of the built-in ones.
const CANARY: &str = "[canary]\nbuiltin = false\ndepth = 1\n\
                      [[canary.case]]\nprompt = 'Say it.'\nmax_tokens = 1\nexact = 'tick'";

struct Case {
    workload: &'static str,
    /// The requests of one round.
    requests: u64,
    default_metric: &'static str,
    /// Why LocalMaxxing cannot take the result.
    refusal: &'static str,
}

fn user() -> User {
    let row = |ms, ids: [u32; 2]| {
        let row =
            json!({"timestamp": ms, "input_length": 600, "output_length": 4, "hash_ids": ids});
        format!("{row}\n")
    };
    let user = User::new();
    user.write("trace.jsonl", [row(0, [1, 2]), row(20, [1, 3]), row(40, [4, 5])].concat());
    fs::create_dir(user.path("photos")).unwrap();
    for number in 1..=3 {
        user.write(&format!("photos/{number}.jpg"), [0xff, 0xd8, 0xff, number]);
    }
    user
}

/// Runs a plan of two engines, and then takes the run through every command that reads one.
/// Returns what the first server was sent when the run was repeated from its archive.
fn check(case: Case) -> Vec<Value> {
    let servers = [Caching::Reported, Caching::Off].map(caching_server::start);
    let second =
        format!("[[engine]]\nkind = 'openai'\nname = 'other'\nurl = '{}/v1'", servers[1].url);
    let plan = servers[0].plan(2, &format!("{}\n{second}", case.workload));
    let user = user().with("REGATTA_LOCALMAXXING_URL", &servers[0].url);
    let first = user.run_plan(&plan).exits(0);
    let result = first.result();
    assert_eq!(result["requests"]["completed"], 2 * case.requests);

    let compared = user.run("compare latest --json").exits(0).json();
    assert_eq!(compared["rankings"][0]["metric"], case.default_metric);
    assert!(compared["comparisons"][0]["ratio"].is_f64(), "{compared:#}");
    assert_exports(&user, &case);

    let job = result["job"].as_str().unwrap();
    user.run(&format!("publish latest --where job={job} --dry-run")).complains(2, case.refusal);

    // An archive must hold all that is needed to send the same requests again.
    user.run("export latest --format archive --output run.gz").exits(0);
    let other = User::new();
    other.run(&format!("import {}", user.path("run.gz").display())).exits(0);
    assert_eq!(other.run("show --json").exits(0).results(), first.results());
    assert_eq!(other.samples(), user.samples());
    let sent_before = servers[0].requests().len();
    let again = other.run("rerun --json").exits(0).result();
    let resent = servers[0].requests().into_iter().skip(sent_before);
    let resent = resent.map(|request| request.body.clone()).collect();
    for key in ["workload_digest", "input_digest", "requests", "tokens"] {
        assert_eq!(again[key], result[key], "{key}");
    }

    // The verdict depends on the machine's load, so only what was compared is checked.
    let earlier = first.json()["run"].as_str().unwrap().to_owned();
    let gate = other.run(&format!("gate --against {earlier} --json")).json();
    assert_eq!(gate["comparisons"][0]["metric"], case.default_metric, "{gate:#}");
    assert!(gate["comparisons"][0]["ratio"].is_f64(), "{gate:#}");

    let canary = if case.default_metric.starts_with("item") { "" } else { CANARY };
    user.write("plan.toml", format!("{plan}{canary}"));
    let tuning = user.run("tune plan.toml --viability --json").exits(0).json();
    assert_eq!(tuning["metric"], case.default_metric);
    assert!(
        items(&tuning["trials"]).iter().all(|trial| trial["decision"] == "viable"),
        "{tuning:#}"
    );
    resent
}

fn assert_exports(user: &User, case: &Case) {
    let export = |flags: &str| user.run(&format!("export latest {flags}")).exits(0).stdout;
    assert_has(export("--format csv"), case.default_metric);
    assert_eq!(export("--format csv-requests").lines().count() as u64, 1 + 4 * case.requests);
    for format in ["md", "html"] {
        assert_has(export(&format!("--format {format}")), "other");
    }
}

/// The steps of a search up to a load of 2.
fn capacity_steps(workload: &str, flags: &str) -> Vec<Value> {
    let server = caching_server::start(Caching::Reported);
    let user = user();
    user.write("plan.toml", server.plan(1, workload));
    let search = user.run(&format!("capacity plan.toml --max 2 --json{flags}")).exits(0).json();
    items(&search["curves"][0]["steps"]).to_vec()
}

#[test]
fn a_conversation_works_with_every_command() {
    let workload = "kind = 'conversation'\nsessions = 2\nmax_turns = 2\nmax_tokens = 4";
    check(Case {
        workload,
        requests: 4,
        default_metric: "latency_ms",
        refusal: NOT_SINGLE_PROMPTS,
    });
    assert_eq!(capacity_steps(workload, " --ttft-ms 600000").len(), 2);
}

/// The machine's load decides whether the finalist is promoted, so that is not checked.
#[test]
fn a_conversation_is_tuned_through_both_tiers() {
    let slow = Fake::engine(|request, response| {
        let is_canary = request.body["max_tokens"] == 1;
        thread::sleep(Duration::from_millis(if is_canary { 0 } else { 200 }));
        healthy(request, response);
    });
    let quick = Fake::engine(healthy);
    let plan = format!(
        "{}[[engine]]\nkind = 'openai'\nname = 'quick'\nurl = '{}/v1'\n{CANARY}",
        slow.plan(
            2,
            "kind = 'conversation'\nsessions = 1\nmax_turns = 2\nmax_tokens = 2\nwarmup = 0"
        ),
        quick.url
    );
    let user = User::new();
    let tuning =
        user.write("plan.toml", plan).run("tune plan.toml --rounds 2 --json").exits(0).json();
    assert_eq!(tuning["metric"], "latency_ms");
    let trials = items(&tuning["trials"]);
    let tiers: Vec<_> = trials.iter().map(|trial| trial["tier"].clone()).collect();
    assert_eq!(tiers, ["smoke", "smoke", "deep", "deep"], "{tuning:#}");
    assert_eq!(trials[3]["change"], "quick");
    assert!(trials[3]["gain"].as_f64() > Some(1.0), "{tuning:#}");
    let deep = user.run("show --json").exits(0).result();
    assert_eq!(items(&deep["turns"]).len(), 2);
}

#[test]
fn images_work_with_every_command_and_an_archive_holds_the_given_ones() {
    let workload = "kind = 'serving'\nprompt = 'Look.'\nimage_files = 'photos'\nmax_tokens = 4";
    let refusal = "its prompts had images";
    let resent = check(Case { workload, requests: 3, default_metric: "decode_tok_s", refusal });
    let resent = Value::from(resent).to_string();
    for encoded in ["/9j/AQ==", "/9j/Ag==", "/9j/Aw=="] {
        assert_eq!(resent.matches(&format!("data:image/jpeg;base64,{encoded}")).count(), 2);
    }
    let generated = "kind = 'fixed'\nprompt_tokens = 32\noutput_tokens = 4\nimage_size = 16";
    assert_eq!(capacity_steps(generated, " --ttft-ms 600000").len(), 2);
}

#[test]
fn a_trace_works_with_every_command() {
    let workload = "kind = 'trace'\ndataset = 'trace.jsonl'";
    check(Case {
        workload,
        requests: 3,
        default_metric: "latency_ms",
        refusal: NOT_SINGLE_PROMPTS,
    });
    assert_eq!(capacity_steps(workload, " --ttft-ms 600000").len(), 2);
}

#[test]
fn shared_prefixes_work_with_every_command() {
    let workload = "kind = 'fixed'\nprompt_tokens = { min = 80, max = 120 }\nprefix_tokens = 50\n\
                    output_tokens = 4\nrequests = 3";
    let refusal = "its prompts were cached";
    check(Case { workload, requests: 3, default_metric: "decode_tok_s", refusal });
    assert_eq!(capacity_steps(workload, " --ttft-ms 600000").len(), 2);
}

#[test]
fn embeddings_and_rerank_work_with_every_command() {
    for workload in [
        "kind = 'embedding'\nrequests = 3\nbatch_size = 2\nprompt_tokens = 16",
        "kind = 'rerank'\nrequests = 3\nbatch_size = 2\nprompt_tokens = 16",
    ] {
        let default_metric = "item_throughput_items_s";
        check(Case { workload, requests: 3, default_metric, refusal: NOT_SINGLE_PROMPTS });
        let steps = capacity_steps(workload, "");
        assert!(steps.len() == 2 && steps.iter().all(|step| step[default_metric].is_number()));
    }
}
