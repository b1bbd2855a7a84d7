//! A private SGLang, against a stand-in that was written from its source. The tokenizer that
//! renders its inputs is real.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    engine_cache::SMOLLM,
    harness::{User, assert_has},
    processes::processes,
    results::{assert_near, warnings},
};

const FIXED: &str =
    "[[workload]]\nkind = 'fixed'\nprompt_tokens = 40\noutput_tokens = 4\nrequests = 3\nwarmup = 1";

/// The stand-in has no Python beside it, so the agent installs `transformers` to render its
/// inputs. The stand-in then borrows that environment.
fn with_stand_in() -> User {
    let user = User::with_engines();
    let script = format!(
        "[ $1 = version ] && exec echo 'sglang version: 1.0.1'\n\
         set -- '{}'/transformers-*/bin/python3 '{}/tests/e2e/sglang_stand_in.py' \"$@\"\n\
         exec \"$@\"",
        regatta_testkit::cache().join("packages").display(),
        env!("CARGO_MANIFEST_DIR"),
    );
    user.write_program("env/bin/sglang", &script);
    assert_has(user.run("engine add mine env").exits(0).stdout, "sglang 1.0.1");
    let record = user.path("record");
    user.with("STAND_IN_RECORD", record.to_str().unwrap()).with("SGLANG_SIMULATE_ACC_LEN", "4")
}

fn plan(rest: &str) -> String {
    format!(
        "rounds = 1\n[[model]]\nsource = '{SMOLLM}'\nquantize = 'Q8_0'\n\
         [[engine]]\nkind = 'sglang'\n{rest}\n"
    )
}

/// What the stand-in recorded under this key.
fn recorded(user: &User, key: &str) -> Vec<Value> {
    let record = fs::read_to_string(user.path("record")).unwrap();
    let entries = record.lines().map(|line| line.parse::<Value>().unwrap());
    entries.filter_map(|entry| entry.get(key).cloned()).collect()
}

#[test]
fn sglang_gets_llama_cpp_s_input_and_leaves_nothing_behind() {
    let user = with_stand_in();
    let rest = format!(
        "settings.eager = true\nargs = ['--stream-interval', 1]\n[[engine]]\nkind = 'llama-cpp'\n\
         [[workload]]\nkind = 'serving'\nmax_tokens = 4\nrequests = 2\ntemperature = 0.5\n{FIXED}"
    );
    let results = user.run_plan(&plan(&rest)).exits(0).results();
    for pair in results.chunks(2) {
        assert_eq!([&pair[0]["engine"], &pair[1]["engine"]], ["sglang", "llama-cpp"]);
        assert_eq!(pair[0]["input_digest"], pair[1]["input_digest"]);
        assert_eq!(pair[0]["tokens"]["input"], pair[1]["tokens"]["input"]);
    }
    let fixed = &results[2];
    assert_eq!(fixed["tokens"], json!({"input": 120, "output": 12, "cached": 0}));
    assert!(!warnings(fixed).contains(&"cold_compile_cache"), "the first job filled the cache");
    assert_near(&fixed["metrics"]["peak_kv_cache_share"], 0.5);
    let facts = &fixed["engine_facts"];
    assert_eq!(facts["buffers"], json!({"kv_cache": 512 << 20, "weights": 256 << 20}));
    assert_has(&facts["command"], "sglang serve --model-path MODEL ");
    assert_has(&facts["command"], "--disable-prefill-cuda-graph --stream-interval 1");
    assert_has(user.run("show").exits(0).stdout, "256 MiB + 512 MiB KV");

    let body = &recorded(&user, "body")[0];
    assert_eq!([&body["top_k"], &body["min_p"], &body["repetition_penalty"]], [40, 0, 1]);
    assert!(body["temperature"] == 0.5 && body["seed"].is_u64(), "{body}");
    let args = &recorded(&user, "args")[0];
    assert!(args["host"] == "127.0.0.1" && args["disable_radix_cache"] == true, "{args}");
    let environment = &recorded(&user, "environment")[0];
    assert_eq!(environment["SGLANG_HOST_IP"], "127.0.0.1");
    assert_eq!(environment["SGLANG_SIMULATE_ACC_LEN"], Value::Null);
    assert!(!Path::new(environment["TMPDIR"].as_str().unwrap()).exists());
    let schedulers = recorded(&user, "scheduler");
    assert!(processes().iter().all(|process| !schedulers.contains(&process.id.into())));
}

#[test]
fn sglang_reports_its_drafts_and_the_cause_of_a_failed_start() {
    let rest = format!(
        "settings = {{ speculation = ['draft', 'ngram'], draft_model = '{SMOLLM}' }}\n\
         [[engine]]\nkind = 'sglang'\nsettings.memory_fraction = 0.05\n{FIXED}"
    );
    let results = with_stand_in().run_plan(&plan(&rest)).exits(1).results();
    let [draft, ngram, starved] = &results[..] else { panic!("{results:?}") };
    assert_near(&draft["metrics"]["draft_acceptance"], 0.25);
    assert_eq!(draft["engine_facts"]["settings"]["draft_tokens"], 3);
    assert_eq!(ngram["status"], "skipped");
    assert_has(&ngram["reason"], "remembers earlier requests");
    assert_has(&starved["reason"], "ValueError: Loaded weights leave no GPU memory");
    assert_has(&starved["reason"], "raise `memory_fraction`");
}

#[test]
fn sglang_embeds_and_ranks() {
    let batches = "prompt_tokens = 16\nbatch_size = 2\nrequests = 2\nwarmup = 0";
    let rest = format!(
        "[[workload]]\nkind = 'embedding'\n{batches}\n[[workload]]\nkind = 'rerank'\n{batches}"
    );
    let results = with_stand_in().run_plan(&plan(&rest)).exits(0).results();
    assert_eq!(results[0]["tokens"]["input"], 64);
    assert_eq!(results[1]["requests"]["completed"], 2);
}
