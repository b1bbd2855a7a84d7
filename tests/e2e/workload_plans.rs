//! What `check` and `bench` make of conversations, traces, images and questions.

use std::fs;

use serde_json::json;

use crate::{
    fake::{Fake, healthy},
    harness::{Output, User, assert_has},
};

const TRACE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n0,100,5\n0.1,20000,50\n0.2,30,0\n";

fn check(user: &User, workload: &str) -> Output {
    let start = "[[model]]\nname = 'm'\n[[engine]]\nkind = 'openai'\nurl = 'http://127.0.0.1:1/v1'";
    user.write("plan.toml", format!("{start}\n[[workload]]\n{workload}"));
    user.run("check plan.toml")
}

/// Undoes the wrapping of lines.
fn flowed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn check_names_a_scale_that_fits_the_model() {
    let user = User::new();
    fs::create_dir(user.path("model")).unwrap();
    let config = json!({"architectures": ["LlamaForCausalLM"], "max_position_embeddings": 2048});
    user.write("model/config.json", config.to_string()).write("model/model.safetensors", "");
    user.write("model/tokenizer.json", "{}").write("trace.csv", TRACE).write(
        "plan.toml",
        "[[model]]\nsource = 'model'\nquantize = 'Q8_0'\n[[engine]]\nkind = 'llama-cpp'\n\
         [[workload]]\nkind = 'trace'\ndataset = 'trace.csv'",
    );
    let notices = |edits: &str| {
        let check = user.run(format!("check plan.toml --json {edits}").trim_end());
        check.complains(0, "passed over 1 row").json()["notices"].to_string()
    };
    assert_has(notices(""), "model holds only 2048 tokens; set scale = 0.098");
    assert!(!notices("--set workload.scale=0.098").contains("will not fit"));
    assert_has(
        notices("--set workload.scale=0.098 --set engine.settings.context=1024"),
        "set scale = 0.021",
    );
}

#[test]
fn a_file_that_cannot_be_sent_is_bad_input() {
    let user = User::new();
    user.write("trace.csv", TRACE).write("cut.csv", TRACE.replace(",50", ""));
    user.write("chat.jsonl", r#"{"turns": ["a", "b"]}"#);
    for (workload, cause) in [
        ("kind = 'trace'\ndataset = 'cut.csv'", "line 3: it has 2 cells"),
        ("kind = 'trace'\ndataset = 'trace.csv'\nrequests = 3", "set requests = 2"),
        ("kind = 'trace'\ndataset = 'trace.csv'\nscale = 100", "lower `scale`"),
        ("kind = 'conversation'\ndataset = 'chat.jsonl'", "history = \"live\""),
        (
            "kind = 'conversation'\ndataset = 'chat.jsonl'\nhistory = 'live'\nsessions = 2",
            "set sessions = 1",
        ),
        ("kind = 'fixed'\nimage_files = 'chat.jsonl'", "not a PNG"),
    ] {
        assert_has(flowed(&check(&user, workload).exits(2).stderr), cause);
    }
}

#[test]
fn a_trace_past_a_limit_is_refused_with_the_fix() {
    let user = User::new();
    let workload = "kind = 'trace'\ndataset = 'trace.csv'";
    for (rows, cause, fix) in [
        ("0,8,1\n700000,8,1\n".to_owned(), "700000 seconds", "max_idle_seconds = 1"),
        ("0,1000000,1\n".repeat(501), "501000000 prompt tokens", "requests = 500"),
        ("0,1048577,1\n".to_owned(), "1048577 tokens in one prompt", "scale = 0.5"),
        (format!("0,8,1\n{}", "9".repeat(17 << 20)), "line 3: it is longer than 16 MiB", ""),
    ] {
        user.write("trace.csv", format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{rows}"));
        let refusal = flowed(&check(&user, workload).exits(2).stderr);
        assert_has(&refusal, cause);
        if let Some((key, _)) = fix.split_once(' ') {
            assert_has(&refusal, &format!("`{key}`"));
            check(&user, &format!("{workload}\n{fix}")).exits(0);
        }
    }
}

#[test]
fn the_answers_choose_the_grader() {
    let user = User::new();
    let call = json!({"question": "Q", "tools": [{"name": "f"}], "answer": {"name": "f"}});
    for (entry, description) in [
        (json!({"question": "Q", "answer": 7}), "1 question, greedy"),
        (json!({"question": "Q", "answer": "Paris"}), "graded by `exact`"),
        (json!({"question": "Q", "choices": ["a", "b"], "answer": 1}), "graded by `choice`"),
        (call, "graded by `tool_call`"),
    ] {
        user.write("q.jsonl", entry.to_string());
        assert_has(
            check(&user, "kind = 'accuracy'\ndataset = 'q.jsonl'").exits(0).stdout,
            description,
        );
    }
    let refused =
        check(&user, "kind = 'accuracy'\ndataset = 'q.jsonl'\ngrader = 'number'").exits(2);
    assert_has(flowed(&refused.stderr), "set grader = \"tool_call\"");
}

#[test]
fn each_given_image_is_sent_once() {
    let server = Fake::engine(|_, response| response.answer("A dot.", "stop"));
    let user = User::new();
    fs::create_dir(user.path("photos")).unwrap();
    for (name, end) in [("b.JPG", 2), ("a.jpg", 1), ("a copy.jpg", 1), ("._a.jpg", 3)] {
        user.write(&format!("photos/{name}"), [0xff, 0xd8, 0xff, end]);
    }
    let workload =
        "kind = 'serving'\nprompt = 'Look.'\nimage_files = 'photos'\nwarmup = 0\nmax_tokens = 2";
    let run = user.run_plan(&server.plan(1, workload)).complains(0, "1 image seen before");
    assert_eq!(run.result()["requests"]["completed"], 2);
    let bodies =
        Vec::from_iter(server.requests().iter().map(|request| request.body.to_string())).concat();
    for encoded in ["/9j/AQ==", "/9j/Ag=="] {
        assert_eq!(bodies.matches(&format!("data:image/jpeg;base64,{encoded}")).count(), 1);
    }
    let refused = check(&user, &format!("{workload}\nrequests = 3")).exits(2);
    assert_has(flowed(&refused.stderr), "has 2 different images, and 3 are needed");
}

#[test]
fn bench_picks_each_kind_with_one_flag() {
    let server = Fake::engine(healthy);
    let user = User::new();
    user.write("trace.csv", TRACE).write("q.csv", "question,answer\nQ,Paris\n");
    for (flag, description) in [
        ("--conversation", "4 sessions a round with 17 turns, scripted history, up to 64"),
        ("--conversation coding-agent", "29 turns, scripted history, tools"),
        ("--trace trace.csv", "2 requests a round, up to 20000 tokens in and 50 out"),
        ("--prefix-tokens 1000", "1256 tokens in and 64 out, with a shared prefix of 1000"),
        ("--depth 0,512", "256 tokens in and 64 out at depth 512"),
        ("--images", "1 image of 512x512 each"),
        ("--embedding 4", "each embeds 4 texts"),
        ("--rerank", "each ranks 8 documents"),
        ("--questions q.csv", "1 question graded by `exact`"),
    ] {
        let _ = fs::remove_file(user.path("saved.toml"));
        user.run(&format!(
            "bench {}/v1 --model fake --rounds 1 --save-plan saved.toml {flag}",
            server.url
        ));
        assert_has(flowed(&user.run("check saved.toml").exits(0).stdout), description);
    }
    user.run("bench m --trace trace.csv --rerank").complains(2, "cannot be used with");
}
