//! Jobs on GPUs, with a fake NVML. A script claims to be a CUDA build, and runs the real llama.cpp
//! on the CPU.
#![cfg(target_os = "linux")]

use regatta_testkit::fake_nvml;
use serde_json::{Value, json};

use crate::{
    engine_cache::{gguf, llama_cpp},
    harness::{User, assert_has},
};

const BUILD: &str = r#"
case "$*" in *--port*)
  echo $$ > "$FAKE_NVML/${STRAY:-$CUDA_VISIBLE_DEVICES}"
  echo "using device CUDA0 (NVIDIA H100 80GB HBM3)"; echo "offloaded 31/31 layers to GPU"
esac
exec "$REAL" "$@""#;

pub(crate) fn with_two_gpus(user: User) -> User {
    let folder = user.path("").display().to_string();
    fake_nvml("h100", &user.path(""));
    let user = user
        .with("LD_LIBRARY_PATH", &folder)
        .with("FAKE_NVML", &folder)
        .with("CUDA_VISIBLE_DEVICES", "1,0");
    let user = user.with("REAL", llama_cpp().join("llama-server").to_str().unwrap());
    user.write_program("cuda/llama-server", BUILD).run("engine add cuda cuda").exits(0);
    user
}

pub(crate) fn plan(top: &str, engine: &str) -> String {
    format!(
        "rounds = 1\n{top}\n[[model]]\nsource = '{}'\n[[engine]]\nkind = 'llama-cpp'\n\
         settings.threads = 1\n{engine}\n[[workload]]\nkind = 'fixed'\nprompt_tokens = 16\n\
         output_tokens = 8\nrequests = 5\nrate = 2\narrival = 'fixed'\n",
        gguf().display()
    )
}

/// Allows 5%, because power is read from a counter while the round runs.
fn is_near(value: &Value, expected: f64) -> bool {
    (value.as_f64().unwrap() / expected - 1.0).abs() < 0.05
}

#[test]
fn each_card_gets_the_job_in_turn_or_side_by_side_with_its_own_memory_and_energy() {
    let user = with_two_gpus(User::with_engines());
    for side_by_side in [false, true] {
        let results = user
            .run_plan(&plan(&format!("devices = 'each'\nside_by_side = {side_by_side}"), ""))
            .exits(0)
            .results();
        assert_eq!(
            [&results[0]["device"], &results[1]["device"]],
            ["0000:e1:00.0", "0000:e2:00.0"]
        );
        assert_eq!(results[0]["neighbours"].to_string().contains("0000:e2:00.0: "), side_by_side);
        for result in &results {
            let metrics = &result["metrics"];
            let sources = &result["sources"];
            assert_eq!(metrics["peak_memory_bytes"], json!(2u64 << 30));
            assert_eq!(sources["peak_memory_bytes"], "device_memory");
            assert!(
                is_near(&metrics["mean_power_w"], 300.0)
                    && sources["tokens_per_joule"] == "gpu_board",
                "{metrics}"
            );
            assert!(is_near(
                &metrics["tokens_per_joule"],
                metrics["output_throughput_tok_s"].as_f64().unwrap() / 300.0
            ));
            assert!(is_near(&metrics["decode_ceiling_tok_s"], 3350e9 / 143e6));
        }
    }
}

#[test]
fn an_engine_that_uses_another_card_fails_its_job() {
    let user = with_two_gpus(User::with_engines());
    let stray = "env.STRAY = 'GPU-00000002-0000-0000-0000-000000000000'";
    let result = user.run_plan(&plan("devices = 'E1:00.0'", stray)).exits(1).result();
    assert_has(&result["reason"], "used the GPU 0000:e2:00.0");
    user.run_plan(&plan("devices = '0000:99:00.0'", "")).complains(2, "no agent has the device");
}
