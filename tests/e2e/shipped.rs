//! Each shipped plan, scaled down, on real engines.

use std::fs;

use regatta_shared::base::digest::Digest;
use serde_json::{Value, json};

use crate::{
    engine_cache::gguf,
    fake::Fake,
    harness::{Output, User, assert_has},
    results::warnings,
    sample_data::sample,
};

const SMALL: &str =
    "--set workload.prompt_tokens=16 --set workload.output_tokens=4 --set workload.requests=2";

fn run(user: &User, plan: &str, edits: &str) -> Output {
    user.run(&format!("run {plan} --json --set rounds=1 --set model={} {edits}", gguf().display()))
}

fn has_median(result: &Value, metric: &str) -> bool {
    result["metrics"][metric]["p50"].as_f64() > Some(0.0)
}

#[test]
fn plans_are_listed_and_copied_out_but_nothing_is_overwritten() {
    let user = User::new();
    assert_eq!(user.run("plans --json").exits(0).json()["plans"].as_array().unwrap().len(), 21);
    user.run("init hardware --set rounds=7").exits(0);
    let copy = fs::read_to_string(user.path("hardware.toml")).unwrap();
    assert!(copy.starts_with("# Machine against machine") && copy.contains("rounds = 7"));
    user.run("init hardware").complains(2, "choose another name");
    user.run("init hardwar").complains(2, "did you mean `hardware`");
    user.run("check hardware --set workload.request=1").complains(2, "did you mean `requests`");
}

#[test]
fn hardware_runs_one_file_on_one_version() {
    let results = run(&User::with_engines(), "hardware", SMALL).exits(0).results();
    assert_eq!(results[1]["workload"], "fixed concurrency=8");
    assert_eq!(results[1]["engine_facts"]["version"], "9222");
    assert_eq!(results[1]["tokens"], json!({"input": 32, "output": 8, "cached": 0}));
}

#[test]
fn serving_says_beforehand_what_will_not_fit_and_has_good_figures_for_the_rest() {
    let user = User::with_engines();
    user.write("prompts.txt", format!("Tell a story.\n{}\nName a fruit.\n", "word ".repeat(300)));
    let edits = "--set workload.dataset=prompts.txt --set workload.requests=3 \
                 --set workload.max_tokens=8 --set engine.settings.parallel=2 \
                 --set engine.settings.context=512";
    let output = run(&user, "serving", edits)
        .complains(0, "warning: 1 of 3 prompts of serving will not fit");
    let result = output.result();
    assert_eq!(result["requests"]["completed"], 2);
    assert_eq!(result["requests"]["errors"], json!({"context_overflow": 1}));
    assert!(result["metrics"]["ttft_ms"]["count"] == 2 && has_median(&result, "decode_tok_s"));
    let check = user.run(&format!("check serving --json --set model={} {edits}", gguf().display()));
    assert_has(&check.exits(0).json()["notices"], "1 of 3 prompts");
}

#[test]
fn llama_bench_is_marked_as_the_engine_s_and_not_ranked_against_a_client() {
    let user = User::with_engines();
    let output = run(
        &user,
        "llama-bench",
        &format!("{SMALL} --set workload.depth=8 --set engine.settings.flash_attention=on"),
    );
    let native = output.json()["run"].clone();
    let result = output.exits(0).result();
    assert!(
        has_median(&result, "prefill_tok_s") && result["metrics"]["decode_tok_s"]["count"] == 2
    );
    assert_eq!(result["sources"]["decode_tok_s"], "engine");
    assert_eq!(result["metrics"]["ttft_ms"]["p50"], Value::Null);
    let facts = &result["engine_facts"];
    assert!(
        facts["settings"]["flash_attention"] == true && facts["cpu_features"][0].is_string(),
        "{facts}"
    );

    run(&user, "llama-bench", &format!("{SMALL} --set workload.kind=fixed --set workload.depth="))
        .exits(0);
    let comparison =
        user.run(&format!("compare {} latest --json", native.as_str().unwrap())).json();
    assert_eq!(comparison["comparisons"][0]["verdict"], "not_comparable");
    let skipped = run(&user, "llama-bench", "--set engine.kind=ollama").exits(1).result();
    assert_has(&skipped["reason"], "no benchmark tool");
}

#[test]
fn the_spot_check_takes_a_library_name_and_keeps_load_time_apart() {
    let file = fs::read(gguf()).unwrap();
    let digest = Digest::of(&file);
    let size = file.len();
    let library = Fake::start(move |request, response| match request.path.as_str() {
        "/v2/library/smol/manifests/135m" => {
            let media_type = "application/vnd.ollama.image.model";
            let layer = json!({"mediaType": media_type, "digest": digest, "size": size});
            response.json(200, &json!({"layers": [layer]}));
        }
        path if path == format!("/v2/library/smol/blobs/{digest}") => response.file(&file),
        _ => response.json(404, &json!({})),
    });
    let user = User::with_engines_only();
    let run = |name: &str| {
        let source = format!("{}/library/{name}", library.url.replace("http", "ollama"));
        user.run(&format!(
            "run spot-check --json --set rounds=1 --set workload.max_tokens=4 \
             --set model.source={source}"
        ))
    };
    run("smol:7b").complains(2, "the library has no smol:7b");
    let [result] = &run("smol:135m").exits(0).results()[..] else {
        panic!("one source is one model")
    };
    assert_eq!(result["model"], "smol:135m");
    assert_eq!(result["model_sha256"], json!(digest.hex()));
    assert!(result["metrics"]["load_ms"].as_f64() > Some(0.0) && has_median(result, "ttft_ms"));
}

#[test]
fn the_sweep_runs_each_variant_after_its_canary() {
    let canary = "--set canary.builtin=false --set canary.depth=2 --set canary.max_tokens=12 \
                  --set canary.case.prompt=What\u{a0}is\u{a0}the\u{a0}capital\u{a0}of\u{a0}France? \
                  --set canary.case.pattern=Paris";
    let results = run(
        &User::with_engines(),
        "sweep",
        &format!("{SMALL} {canary} --set engine.settings.context=256"),
    )
    .exits(0)
    .results();
    let labels: Vec<_> =
        results.iter().map(|result| result["engine_label"].as_str().unwrap()).collect();
    assert_eq!(
        labels,
        ["base", "flash_attention=false", "micro_batch=64", "poll=100", "cache_type_k=q8_0"]
    );
    assert_eq!(results[4]["engine_facts"]["settings"]["cache_type_k"], "q8_0");
    for result in &results {
        assert!(
            result["canary"]["passed"] == 2 && !warnings(result).contains(&"setting_changed"),
            "{result}"
        );
    }
}

#[test]
fn on_device_measures_the_cpu_and_says_why_its_gpu_jobs_did_not_run() {
    let Some((model, questions)) =
        sample("litert-lm/tiny-random.litertlm").zip(sample("gsm8k/test.jsonl"))
    else {
        return;
    };
    let line = format!(
        "run on-device --json --set rounds=1 --set model={} --set workload.dataset={} \
         --set workload.requests=2 --set workload.max_tokens=8",
        model.display(),
        questions.display(),
    );
    let results = User::with_engines().run(&line).results();
    let [native, native_gpu, accuracy, accuracy_gpu] = &results[..] else { panic!("{results:?}") };
    assert_eq!(native["tokens"], json!({"input": 512, "output": 512, "cached": 0}), "{native}");
    assert_eq!(native["metrics"]["decode_tok_s"]["count"], 2);
    assert_eq!(native["sources"]["decode_tok_s"], "engine");
    assert_eq!(accuracy["metrics"]["accuracy"], 0);
    assert_eq!(accuracy["grades"]["counts"], json!({"cut_off": 2}));
    if regatta_host::Host::this().probe().accelerators.is_empty() {
        assert_has(&native_gpu["reason"], "No adapters found");
        assert_has(&accuracy_gpu["reason"], "No adapters found");
    }
}
