//! What a server really receives of conversations, traces, shared prefixes and batches.

use std::{collections::HashSet, sync::Mutex, thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::{
    fake::{Fake, Request, Response},
    harness::{User, assert_has},
    results::{assert_near, items, warnings},
    sample_data::sample,
};

/// Counts tokens as a tokenizer would that starts one at each space.
fn tokens(text: &str) -> u64 {
    text.matches(' ').count() as u64
}

fn contents(request: &Request) -> Vec<&str> {
    let messages = items(&request.body["messages"]).iter();
    messages.map(|message| message["content"].as_str().unwrap()).collect()
}

/// Answers at once with one chunk, and counts as many tokens as were asked for.
fn at_once(request: &Request, response: &mut Response) {
    response.begin();
    response.event(
        &json!({"choices": [{"delta": {"content": format!("Reply \"{}\"", request.number)}}]}),
    );
    let input: u64 = contents(request).into_iter().map(tokens).sum();
    response.end(json!({"prompt_tokens": input, "completion_tokens": request.body["max_tokens"]}));
}

fn completions(fake: &Fake) -> Vec<Request> {
    fake.requests().into_iter().filter(|request| request.body.is_object()).collect()
}

/// The tokens that an ideal cache would serve. The sum does not depend on the prompts' order.
fn reusable_tokens(prompts: &[String]) -> u64 {
    let mut sorted = Vec::from_iter(prompts);
    sorted.sort();
    let shared = |pair: &[&String]| {
        let words = pair[0].split(' ').zip(pair[1].split(' ')).skip(1);
        words.take_while(|(one, other)| one == other).count() as u64
    };
    sorted.windows(2).map(shared).sum()
}

/// Runs a plan. Also returns the process's peak memory in bytes, which only Linux shows. The pages
/// of the program's own file are left out, because a test build is many times larger than a release.
fn run_watching_memory(user: &User, plan: &str) -> (Value, Option<u64>) {
    let run = user.write("plan.toml", plan).start("run plan.toml --json");
    let read_kib = || {
        sleep(Duration::from_millis(5));
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).ok()?;
        status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let peak_kib = std::iter::from_fn(read_kib).take(30_000).max();
    (run.wait().exits(0).result(), peak_kib.map(|kib| kib * 1024))
}

/// One session for each name. Each has three turns.
fn sessions(names: &[&str]) -> String {
    let session = |name: &&str| {
        let mut messages = vec![json!({"role": "system", "content": "Be brief"})];
        for turn in 1..=3 {
            messages.push(json!({"role": "user", "content": format!("{name} {turn}")}));
            messages.push(json!({"role": "assistant", "content": format!("Recorded {turn}")}));
        }
        format!("{}\n", json!({"messages": messages}))
    };
    names.iter().map(session).collect()
}

const TWO_SESSIONS: &str =
    "kind = 'conversation'\ndataset = 'chats.jsonl'\nsessions = 2\nmax_tokens = 2";

fn user_with_sessions() -> User {
    let user = User::new();
    user.write("chats.jsonl", sessions(&["Ann", "Bob"]));
    user
}

#[test]
fn each_sample_trace_arrives_with_its_known_totals_in_little_memory() {
    for (name, requests, seconds, input, output, ideal, longest) in [
        ("mooncake-conversation.jsonl", 300, Some(102.0), 4_269_971, 113_079, 345_966_u64, 120_633),
        // Short rows are raised to 8 tokens, which adds 12.
        ("azure-conv.csv", 300, Some(84.029102), 270_000 + 12, 76_870, 0, 4_107),
        ("burstgpt.csv", 29, Some(2_288.0), 17_722, 10_280, 0, 1_574),
        ("weka-plain.json", 14, None, 401_061, 4_943, 365_056, 35_645),
        ("weka-subagents.json", 32, None, 2_254_119, 19_504, 2_022_592, 101_059),
        ("tracelab.jsonl", 9, None, 95_819, 1_912, 72_024, 12_097),
    ] {
        let Some(path) = sample(&format!("traces/{name}")) else { return };
        let fake = Fake::engine(at_once);
        let user = User::new();
        let keys = format!(
            "kind = 'trace'\ndataset = '{}'\nrequests = {requests}\nspeed = 1000\nwarmup = 0",
            path.display()
        );
        let (result, peak_bytes) = run_watching_memory(&user, &fake.plan(1, &keys));
        assert_eq!(peak_bytes.is_some(), cfg!(target_os = "linux"));
        // A release's own pages take less than the rest of 100 MB.
        assert!(peak_bytes < Some(70_000_000), "{name}: {peak_bytes:?}");
        let prompts = fake.prompts();
        let lengths: Vec<_> = prompts.iter().map(|prompt| tokens(prompt)).collect();
        let limits =
            completions(&fake).into_iter().map(|request| request.body["max_tokens"].as_u64());
        assert_eq!(
            (lengths.len(), lengths.iter().sum(), limits.sum(), lengths.iter().max()),
            (requests, input, Some(output), Some(&longest)),
            "{name}"
        );
        let samples = user.samples();
        let total =
            |field: &str| samples.iter().map(|sample| sample[field].as_u64()).sum::<Option<u64>>();
        assert_eq!(total("ideal_cached_tokens"), Some(ideal), "{name}");
        assert_eq!(result["requests"]["completed"], requests, "{name}");
        // Unrelated prompts may open with the same word.
        let reusable = reusable_tokens(&prompts);
        assert!((ideal..=ideal + requests as u64).contains(&reusable), "{name}: {reusable}");
        if let Some(seconds) = seconds {
            let last =
                samples.iter().map(|sample| &sample["planned_ns"]).max_by_key(|ns| ns.as_u64());
            assert_near(last.unwrap(), seconds * 1e6);
        }
    }
}

#[test]
fn each_sample_conversation_arrives_with_its_known_totals() {
    for (name, history, sessions, requests, messages, bytes) in [
        ("agent-openai.jsonl", "scripted", 4, 26, 213, 297_443),
        ("agent-mlperf.jsonl", "scripted", 4, 26, 213, 297_443),
        ("mt-bench-answered.jsonl", "scripted", 20, 40, 80, 25_725),
        ("mt-bench-questions.jsonl", "live", 20, 40, 80, 9_164),
    ] {
        let Some(path) = sample(&format!("conversations/{name}")) else { return };
        let fake = Fake::engine(at_once);
        let keys = format!(
            "kind = 'conversation'\ndataset = '{}'\nsessions = {sessions}\nconcurrency = 2\n\
             history = '{history}'\nthink_seconds = 0\nmax_tokens = 2\nwarmup = 0",
            path.display()
        );
        let result = User::new().run_plan(&fake.plan(1, &keys)).exits(0).result();
        let received = completions(&fake);
        let mut all = Vec::new();
        for request in &received {
            let mut texts = contents(request);
            texts[0] = texts[0].split_once('\n').expect("a marker opens the first message").1;
            all.extend(texts);
            assert_eq!(request.body["tools"].is_array(), name.starts_with("agent"), "{name}");
        }
        let recorded = all.iter().filter(|text| !text.starts_with("Reply \""));
        assert_eq!(
            (received.len(), all.len(), recorded.map(|text| text.len()).sum::<usize>()),
            (requests, messages, bytes),
            "{name}"
        );
        assert_eq!(result["turns"][0]["completed"], sessions, "{name}");
    }
}

#[test]
fn a_session_thinks_between_turns_and_a_failed_turn_ends_it() {
    let fake = Fake::engine(|request, response| match contents(request).last() {
        Some(&"Ann 2") => response.json(500, &json!({"error": "boom"})),
        _ => at_once(request, response),
    });
    let user = user_with_sessions();
    let keys = format!("{TWO_SESSIONS}\nconcurrency = 1\nthink_seconds = 0.05\nwarmup = 0");
    let result = user.run_plan(&fake.plan(1, &keys)).exits(0).result();
    let asked: Vec<_> = completions(&fake)
        .iter()
        .map(|request| contents(request).pop().unwrap().to_owned())
        .collect();
    assert_eq!(asked, ["Ann 1", "Ann 2", "Bob 1", "Bob 2", "Bob 3"]);
    assert_eq!(
        ["completed", "failed", "unsent"].map(|count| &result["requests"][count]),
        [4, 1, 1]
    );
    let samples = user.samples();
    let pause = |pair: &[Value]| {
        pair[1]["planned_ns"].as_u64().unwrap() - pair[0]["ended_ns"].as_u64().unwrap()
    };
    assert_eq!(
        Vec::from_iter(samples.windows(2).map(pause)),
        [50_000_000, 0, 50_000_000, 50_000_000]
    );
}

#[test]
fn live_history_sends_back_the_answer_without_its_reasoning() {
    let fake = Fake::engine(|request, response| {
        response.answer(if request.number == 0 { "Say \"hi\"\n" } else { " " }, "stop");
    });
    let keys = format!("{TWO_SESSIONS}\nconcurrency = 1\nhistory = 'live'\nwarmup = 0");
    user_with_sessions().run_plan(&fake.plan(1, &keys)).exits(0);
    let third = &completions(&fake)[2];
    assert_eq!(contents(third)[1..], ["Ann 1", "Say \"hi\"\n", "Ann 2", "Recorded 2", "Ann 3"]);
}

#[test]
fn a_round_has_one_marker_and_one_salt_that_nothing_else_has() {
    let fake = Fake::start(|request, response| match request.path.as_str() {
        "/v1/models" => response.json(200, &json!({"data": [{"id": "fake", "owned_by": "vllm"}]})),
        "/v1/chat/completions" => at_once(request, response),
        _ => response.json(404, &json!({})),
    });
    let user = user_with_sessions();
    let run = |keys: &str| {
        let plan = fake.plan(2, &format!("{TWO_SESSIONS}\nwarmup = 1\n{keys}"));
        user.run_plan(&plan).exits(0).result()
    };
    let distinct = || {
        let received = completions(&fake);
        let count =
            |of: fn(&Request) -> &str| received.iter().map(of).collect::<HashSet<_>>().len();
        let markers = count(|request| request.prompt().lines().next().unwrap());
        [markers, count(|request| request.body["cache_salt"].as_str().unwrap())]
    };
    let results = [run(""), run("")];
    assert_eq!(results[0]["input_digest"], results[1]["input_digest"]);
    assert_eq!(distinct(), [8, 8], "a warm-up and the turns, in two rounds of two runs");
    run("cache = 'cold'");
    assert_eq!(distinct(), [8 + 14, 8 + 14]);
}

#[test]
fn tools_that_a_template_prints_first_are_not_cached_from_an_earlier_round() {
    let seen = Mutex::new(Vec::<String>::new());
    let fake = Fake::engine(move |request, response| {
        let prompt = format!("{} {}", request.body["tools"], contents(request).join(" "));
        let shared = |earlier: &String| {
            earlier
                .split(' ')
                .zip(prompt.split(' '))
                .take_while(|(one, other)| one == other)
                .count()
        };
        let mut seen = seen.lock().unwrap();
        let cached = json!({"cached_tokens": seen.iter().map(shared).max().unwrap_or(0)});
        let usage = json!({"prompt_tokens": tokens(&prompt), "completion_tokens": 1, "prompt_tokens_details": cached});
        seen.push(prompt);
        response.begin();
        response.token("Yes");
        response.end(usage);
    });
    let function = json!({"name": "read", "description": "word ".repeat(100), "parameters": {}});
    let mut session: Value = sessions(&["Ann"]).parse().unwrap();
    session["tools"] = json!([{"type": "function", "function": function}]);
    let user = User::new();
    user.write("chats.jsonl", session.to_string());
    let keys = "kind = 'conversation'\ndataset = 'chats.jsonl'\nsessions = 1\nwarmup = 0";
    let result = user.run_plan(&fake.plan(2, keys)).exits(0).result();
    let hit_rate = |turn: usize| result["turns"][turn]["cache_hit_rate"].as_f64().unwrap();
    assert!(hit_rate(0) < 0.05 && hit_rate(1) > 0.9, "{}", result["turns"]);
}

#[test]
fn a_cold_conversation_on_a_running_ollama_says_that_its_cache_is_unverified() {
    let fake = Fake::start(|request, response| {
        let answer = match request.path.as_str() {
            "/api/chat" if request.body["_debug_render_only"] == true => {
                json!({"_debug_info": {"rendered_template": format!("<{}>", request.prompt())}})
            }
            "/api/chat" => json!({"message": {"content": "Yes"}, "done": true, "eval_count": 1}),
            _ => json!({"version": "0.24.0", "models": [{"name": "fake"}]}),
        };
        response.json(200, &answer);
    });
    let user = user_with_sessions();
    for (cache, is_unverified) in [("cold", true), ("shared", false)] {
        let plan = fake.plan(1, &format!("{TWO_SESSIONS}\ncache = '{cache}'"));
        let plan = plan.replace("'openai'", "'ollama'").replace("/v1", "");
        let result = user.run_plan(&plan).exits(0).result();
        assert_eq!(result["requests"]["completed"], 6);
        assert_eq!(warnings(&result).contains(&"cache_unverified"), is_unverified, "{cache}");
    }
}

#[test]
fn prefixes_and_a_primed_depth_are_shared_at_their_exact_lengths() {
    let run = |keys: &str| {
        let fake = Fake::engine(at_once);
        let keys =
            format!("kind = 'fixed'\noutput_tokens = 2\nwarmup = 1\nconcurrency = 1\n{keys}");
        let result = User::new().run_plan(&fake.plan(1, &keys)).exits(0).result();
        (fake.prompts(), result)
    };
    let (prompts, result) =
        run("prompt_tokens = 100\nprefix_tokens = 60\nprefixes = 2\nrequests = 6");
    assert_eq!(reusable_tokens(&prompts), (6 - 2) * 60);
    assert_near(&result["metrics"]["ideal_cache_hit_rate"], 240.0 / 600.0);

    let (prompts, result) = run("prompt_tokens = 50\ndepth = 200\nrequests = 2");
    let lengths: Vec<_> = prompts.iter().map(|prompt| tokens(prompt)).collect();
    assert_eq!(lengths[1..], [200, 250, 250]);
    assert_eq!(reusable_tokens(&prompts), 2 * 200);
    assert_eq!(result["requests"]["completed"], 2);
}

#[test]
fn a_tool_call_that_streams_in_pieces_is_timed_and_shown() {
    let fake = Fake::engine(|_, response| {
        response.begin();
        for function in
            [json!({"name": "read"}), json!({"arguments": "{\"n\""}), json!({"arguments": ":1}"})]
        {
            sleep(Duration::from_millis(2));
            let call = json!({"index": 0, "function": function});
            response.event(&json!({"choices": [{"delta": {"tool_calls": [call]}}]}));
        }
        response.event(&json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}));
        response.send("data: [DONE]\n\n");
    });
    let user = user_with_sessions();
    let result =
        user.run_plan(&fake.plan(1, &format!("{TWO_SESSIONS}\nwarmup = 0"))).exits(0).result();
    assert_eq!(result["replies"][0]["text"], "read({\"n\":1})");
    assert_eq!(result["tokens"]["output"], 6 * 3);
    for sample in user.samples() {
        assert_eq!(sample["tool_calls"], 1);
        assert_eq!(sample["first_tool_call_ns"], sample["first_token_ns"]);
    }
}

#[test]
fn a_batch_counts_only_if_each_of_its_texts_has_a_result() {
    for (kind, path, texts, results) in [
        ("embedding", "/v1/embeddings", "input", "data"),
        ("rerank", "/v1/rerank", "documents", "results"),
    ] {
        let fake = Fake::start(move |request, response| {
            if request.path != path {
                return response.json(200, &json!({"data": [{"id": "fake"}]}));
            }
            let count = items(&request.body[texts]).len() - usize::from(request.number == 2);
            response.json(
                200,
                &json!({results: vec![json!({}); count], "usage": {"total_tokens": 30}}),
            );
        });
        let keys =
            format!("kind = '{kind}'\nbatch_size = 3\nrequests = 4\nwarmup = 0\nconcurrency = 1");
        let result = User::new().run_plan(&fake.plan(2, &keys)).exits(0).result();
        assert_eq!(result["requests"]["errors"], json!({"malformed": 1}));
        assert_has(&result["warnings"], "2 results for 3 texts");
        assert_eq!(result["tokens"]["input"], 7 * 30);
        assert!(result["metrics"]["ttft_ms"]["p50"].is_null());
        let bodies: HashSet<_> =
            completions(&fake).iter().map(|request| request.body.to_string()).collect();
        assert_eq!(bodies.len(), 8, "no round repeats another's texts");
    }
}

#[test]
fn a_running_ollama_is_skipped_for_ranking_without_being_asked() {
    let fake = Fake::start(|_, response| response.json(404, &json!({})));
    let plan = fake.plan(1, "kind = 'rerank'").replace("'openai'", "'ollama'").replace("/v1", "");
    let result = User::new().run_plan(&plan).result();
    assert_eq!(result["status"], "skipped");
    assert_has(&result["reason"], "ollama cannot rank documents");
    assert!(fake.requests().is_empty());
}

#[test]
fn no_image_is_sent_twice_to_a_server_that_keeps_running() {
    let fake = Fake::engine(|_, response| response.answer("A picture", "stop"));
    let keys = "kind = 'serving'\nrequests = 2\nwarmup = 1\nimages = 2\nimage_size = 32";
    User::new().run_plan(&fake.plan(2, keys)).exits(0);
    let mut urls = HashSet::new();
    for request in completions(&fake) {
        let parts = &items(&request.body["messages"][0]["content"])[1..];
        urls.extend(parts.iter().map(|part| part["image_url"]["url"].as_str().unwrap().to_owned()));
    }
    assert_eq!(urls.len(), 2 * 3 * 2);
    assert!(urls.iter().all(|url| url.starts_with("data:image/png;base64,")));
}
