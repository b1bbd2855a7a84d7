//! The figures of workloads that share prefixes: turns, hit rates, lost sessions and depth.

use serde_json::{Value, json};

use crate::{
    caching_server::{self, Caching, REFUSED_WORD},
    fake::Fake,
    harness::{User, assert_has},
    results::{assert_near, items, warnings},
};

const CONVERSATION: &str = "kind = 'conversation'\ndataset = 'chat.jsonl'\nmax_tokens = 8\n\
                            concurrency = 2\nwarmup = 1\n";

/// A user with two sessions of three turns. They share a system prompt of 200 words, and every other
/// message has 50. The first session's second question has [`REFUSED_WORD`].
fn user_with_sessions() -> User {
    let message = |role: &str, word: &str, count| json!({"role": role, "content": vec![word; count].join(" ")});
    let session = |questions: [&str; 3]| {
        let mut messages = vec![message("system", "carefully", 200)];
        for question in questions {
            messages.extend([message("user", question, 50), message("assistant", "certainly", 50)]);
        }
        format!("{}\n", json!({"messages": messages}))
    };
    let file = session(["alongside", REFUSED_WORD, "starboard"])
        + &session(["downriver", "windwards", "harbourer"]);
    let user = User::new();
    user.write("chat.jsonl", file);
    user
}

/// A plan that sends one workload to two servers.
fn plan_for_both(first: &Fake, second: &Fake, workload: &str) -> String {
    let engine = format!("[[engine]]\nkind = 'openai'\nurl = '{}/v1'", second.url);
    first.plan(2, &format!("{workload}\n{engine}"))
}

#[track_caller]
fn assert_within(value: &Value, expected: f64, tolerance: f64) {
    let is_near = value.as_f64().is_some_and(|value| (value - expected).abs() <= tolerance);
    assert!(is_near, "{value} is not within {tolerance} of {expected}");
}

#[test]
fn each_turn_has_its_own_figures_and_hit_rates_do_not_prevent_a_verdict() {
    let caching = caching_server::start(Caching::Reported);
    let silent = caching_server::start(Caching::Unreported);
    let user = user_with_sessions();
    let workload = format!("{CONVERSATION}think_seconds = 0.2");
    let output = user.run_plan(&plan_for_both(&caching, &silent, &workload)).exits(0);
    let [reported, unreported] = &output.results()[..] else { panic!("{}", output.stdout) };

    // The round's marker adds 3 words. In each round, only the second session finds the system
    // prompt in the cache, and each later turn finds the turn before.
    let turns = items(&reported["turns"]);
    let expected = [(253.0, 203.0 / 2.0), (353.0, 253.0), (453.0, 353.0)];
    assert_eq!(turns.len(), expected.len());
    for ((number, turn), (prompt, cached)) in (1..).zip(turns).zip(expected) {
        assert_eq!([&turn["turn"], &turn["completed"], &turn["ttft_ms"]["count"]], [number, 4, 4]);
        assert_near(&turn["prompt_tokens"], prompt);
        assert_near(&turn["cache_hit_rate"], cached / prompt);
        assert_within(&turn["ideal_cache_hit_rate"], cached / prompt, 0.02);
    }
    assert_eq!(reported["tokens"], json!({"input": 4236, "output": 96, "cached": 2830}));
    assert_near(&reported["metrics"]["cache_hit_rate"], 2830.0 / 4236.0);
    assert_within(&reported["metrics"]["ideal_cache_hit_rate"], 2830.0 / 4236.0, 0.01);
    assert!(!warnings(reported).contains(&"cached_tokens"));

    assert_eq!(unreported["metrics"]["cache_hit_rate"], Value::Null);
    assert_eq!(unreported["metrics"]["prefill_tok_s"]["p50"], Value::Null);
    assert_within(&unreported["metrics"]["ideal_cache_hit_rate"], 2830.0 / 4236.0, 0.01);

    let comparison = &output.json()["comparisons"][0];
    assert_eq!(comparison["metric"], "latency_ms");
    assert_ne!(comparison["verdict"], "not_comparable");
    assert_has(&comparison["notes"], "hit rates are 67% and unknown");

    let page = user.run("show").exits(0).stdout;
    for part in ["66.8% of prompt tokens were hits", "does not report its hits", "453  77.9%"] {
        assert_has(&page, part);
    }
    assert_has(user.run("show --details").exits(0).stdout, "353  71.7%");
}

#[test]
fn a_failed_turn_ends_its_session_and_both_sides_are_judged_without_it() {
    let healthy = caching_server::start(Caching::Off);
    let refusing = caching_server::start(Caching::Refusing);
    let workload = format!("{CONVERSATION}history = 'live'\nmax_seconds = 600");
    let output = user_with_sessions().run_plan(&plan_for_both(&healthy, &refusing, &workload));
    let result = &output.results()[1];
    let requests = &result["requests"];
    let counts = ["completed", "failed", "unsent", "abandoned"].map(|key| &requests[key]);
    assert_eq!(counts, [8, 2, 2, 2]);
    let completed: Vec<_> = items(&result["turns"]).iter().map(|turn| &turn["completed"]).collect();
    assert_eq!(completed, [4, 2, 2]);
    assert_has(&result["warnings"], "left 2 later turns unsent");
    assert!(!warnings(result).contains(&"time_cap"));

    let comparison = &output.json()["comparisons"][0];
    assert_eq!(comparison["common_requests"], 4);
    assert_ne!(comparison["verdict"], "not_comparable");
    assert_has(&comparison["notes"], "history is live");
}

#[test]
fn a_whole_tool_call_is_output_but_gives_no_decode_speed() {
    let server = Fake::engine(|_, response| {
        let function = json!({"name": "read_file", "arguments": "{\"path\": \"src/main.rs\"}"});
        let call = json!({"index": 0, "id": "call_1", "type": "function", "function": function});
        let choice = json!({"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"});
        let usage = json!({"prompt_tokens": 400, "completion_tokens": 8});
        response.begin();
        response.event(&json!({"choices": [choice], "usage": usage}));
        response.send("data: [DONE]\n\n");
    });
    let result = user_with_sessions().run_plan(&server.plan(1, CONVERSATION)).exits(0).result();
    assert_eq!(result["tokens"]["output"], 48);
    assert_eq!(result["metrics"]["ttft_ms"]["count"], 6);
    assert_eq!(result["metrics"]["decode_tok_s"]["count"], 0);
    assert_has(&result["warnings"], "6 of 6 replies opened with a tool call");
    for code in ["buffered_stream", "empty_outputs", "hidden_reasoning"] {
        assert!(!warnings(&result).contains(&code), "{code}");
    }
}

#[test]
fn a_sweep_of_depth_ends_with_its_curve() {
    let server = caching_server::start(Caching::Reported);
    let user = User::new();
    let workload = "kind = 'fixed'\nprompt_tokens = 100\noutput_tokens = 8\nrequests = 2\n\
                    depth = [900, 0, 300]";
    let deepest = user.run_plan(&server.plan(1, workload)).exits(0).result();
    assert_within(&deepest["metrics"]["cache_hit_rate"], 0.9, 0.01);
    assert_within(&deepest["metrics"]["ideal_cache_hit_rate"], 0.9, 0.01);

    let page = user.run("show").exits(0).stdout;
    let (_, curve) = page.split_once("speed against depth\n\n").expect(&page);
    let depth = |line: &str| line.split_whitespace().find_map(|word| word.parse::<u32>().ok());
    let depths: Vec<_> = curve.lines().skip(2).take(3).filter_map(depth).collect();
    assert_eq!(depths, [0, 300, 900], "{curve}");
}
