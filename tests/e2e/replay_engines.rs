//! Conversations, shared prefixes and batches on real llama.cpp and Ollama.

use serde_json::{Value, json};

use crate::{
    engine_cache::gguf,
    harness::{User, assert_has},
    results::{items, warnings},
};

const LLAMA: &str = "[[engine]]\nkind = 'llama-cpp'\n";
const OLLAMA: &str = "[[engine]]\nkind = 'ollama'\n";

fn chat_model() -> String {
    format!("rounds = 1\n[[model]]\nsource = '{}'\n", gguf().display())
}

/// A coding agent's session of three turns, with a long system prompt.
fn agent_session() -> String {
    let function = json!({"name": "read_file", "arguments": "{\"path\":\"main.rs\"}"});
    let call = json!({"id": "call_1", "type": "function", "function": function});
    let tool = json!({"name": "read_file", "parameters": {"type": "object", "properties": {}}});
    let session = json!({
        "tools": [{"type": "function", "function": tool}],
        "messages": [
            {"role": "system", "content": "You fix programs, and you explain each change. ".repeat(20)},
            {"role": "user", "content": "Why does main.rs not compile?"},
            {"role": "assistant", "content": null, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "fn main() { let x = 1 }"},
            {"role": "assistant", "content": "A semicolon is missing."},
            {"role": "user", "content": "Where?"},
            {"role": "assistant", "content": "After the 1."},
        ],
    });
    format!("{session}\n")
}

fn by_turn(result: &Value, pointer: &str) -> Vec<f64> {
    let turns = items(&result["turns"]).iter();
    turns.map(|turn| turn.pointer(pointer).unwrap().as_f64().unwrap()).collect()
}

fn assert_hits_near_ideal(result: &Value) {
    let rate = |name: &str| result["metrics"][name].as_f64().unwrap();
    let ideal = rate("ideal_cache_hit_rate");
    assert!(ideal > 0.3 && (rate("cache_hit_rate") - ideal).abs() < 0.05, "{}", result["metrics"]);
}

#[test]
fn a_scripted_conversation_is_the_same_work_on_both_engines_and_hits_the_cache() {
    let workload = |cache: &str| {
        format!(
            "[[workload]]\nname = '{cache}'\nkind = 'conversation'\ndataset = 'agent.jsonl'\nsessions = 1\n\
             max_tokens = 4\nwarmup = 1\ncache = '{cache}'\n"
        )
    };
    let plan =
        [chat_model(), LLAMA.into(), OLLAMA.into(), workload("shared"), workload("cold")].concat();
    let output =
        User::with_engines().write("agent.jsonl", agent_session()).run_plan(&plan).exits(0);
    let [llama, ollama, cold, _] = &output.results()[..] else { panic!("{}", output.stdout) };
    let tokens = by_turn(llama, "/prompt_tokens");
    assert!(tokens.len() == 3 && tokens.is_sorted(), "{tokens:?}");
    assert_eq!(by_turn(ollama, "/prompt_tokens"), tokens);
    assert_eq!(llama["input_digest"], ollama["input_digest"]);

    assert_hits_near_ideal(llama);
    assert_eq!(
        by_turn(llama, "/cache_hit_rate")[0],
        0.0,
        "the warm-up and the canary leave nothing"
    );
    assert_eq!(cold["tokens"]["cached"], 0);
    // With the cache on, a later turn computes about a tenth of its prompt.
    let later = |result| by_turn(result, "/ttft_ms/p50")[1..].iter().sum::<f64>();
    assert!(later(llama) < later(cold), "{} and {}", llama["turns"], cold["turns"]);
    assert!(warnings(ollama).contains(&"template_drops_tools"));
    assert_has(&llama["warnings"], "leaves out the tools and the tool calls");
}

#[test]
fn prefixes_and_a_depth_have_exact_lengths_and_are_served_from_the_cache() {
    let workload = |keys: &str| {
        format!(
            "[[workload]]\nkind = 'fixed'\noutput_tokens = 2\nwarmup = 0\nconcurrency = 1\n{keys}\n"
        )
    };
    let prefixes =
        workload("name = 'prefix'\nprompt_tokens = 96\nprefix_tokens = 64\nrequests = 3");
    let depth = workload("name = 'depth'\nprompt_tokens = 32\ndepth = 128\nrequests = 2");
    let plan = [chat_model(), LLAMA.into(), prefixes, depth].concat();
    let results = User::with_engines().run_plan(&plan).exits(0).results();
    assert_eq!(results[0]["tokens"], json!({"input": 3 * 96, "output": 6, "cached": 2 * 64}));
    assert_eq!(results[1]["tokens"], json!({"input": 2 * 160, "output": 4, "cached": 2 * 128}));
    results.iter().for_each(assert_hits_near_ideal);
}

/// The model has no head for ranking, so its scores mean nothing, but the server does the same work.
#[test]
fn a_converted_model_embeds_on_both_engines_and_ranks_on_llama_cpp() {
    let model = "rounds = 1\n[[model]]\nsource = 'hf://sentence-transformers/all-MiniLM-L6-v2'\nquantize = 'F16'\n";
    let workload = |kind: &str| {
        format!("[[workload]]\nkind = '{kind}'\nprompt_tokens = 24\nbatch_size = 3\nrequests = 2\n")
    };
    let plan = [model, LLAMA, OLLAMA, workload("embedding").as_str(), workload("rerank").as_str()]
        .concat();
    let output = User::with_engines().run_plan(&plan).exits(0);
    let [llama, ollama, ranked, skipped] = &output.results()[..] else {
        panic!("{}", output.stdout)
    };
    for result in [llama, ollama] {
        assert_eq!(result["tokens"]["input"], 2 * 3 * 24);
    }
    for result in [llama, ollama, ranked] {
        assert_eq!(result["requests"]["completed"], 2);
        assert!(result["metrics"]["item_throughput_items_s"].as_f64() > Some(0.0));
    }
    assert_eq!(skipped["status"], "skipped");
    assert_has(&skipped["reason"], "ollama cannot rank documents");
}
