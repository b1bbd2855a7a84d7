//! What a plan for vLLM is told before anything runs, and a real vLLM on the CPU.

use std::{net::TcpStream, process::Command};

use nix::sys::signal::Signal;
use regatta_testkit::eventually;
use serde_json::json;

use crate::{
    engine_cache::SMOLLM,
    harness::{User, assert_has},
    processes::{descendants, processes},
    results::warnings,
};

const VLLM: &str = "[[engine]]\nkind = 'vllm'\nsettings.eager = true";

/// A user who has added the environment that `REGATTA_TEST_VLLM` names.
fn with_vllm() -> User {
    let folder = std::env::var("REGATTA_TEST_VLLM");
    let folder = folder.expect("REGATTA_TEST_VLLM names a Python environment with vLLM for a CPU");
    let user = User::with_engines();
    assert_has(user.run(&format!("engine add cpu {folder}")).exits(0).stdout, "vllm 0.");
    user
}

fn plan(rest: &str) -> String {
    format!("rounds = 1\n[[model]]\nsource = '{SMOLLM}'\nquantize = 'Q8_0'\n{rest}\n")
}

#[test]
fn what_cannot_work_is_refused_before_any_download() {
    let user = User::new();
    std::fs::create_dir(user.path("m")).unwrap();
    user.write("m/config.json", "{}").write("m/model.safetensors", "a").write("m.gguf", "GGUF");
    let check = |source: &str, engine: &str| {
        let plan = format!(
            "[[model]]\nsource = '{source}'\n[[engine]]\n{engine}\n[[workload]]\nkind = 'fixed'"
        );
        user.write("plan.toml", plan).run("check plan.toml --json")
    };
    let image = "kind = 'vllm'\nimage = 'vllm/vllm-openai:v0.32.0'";
    assert_eq!(check("m", image).exits(0).json()["jobs"][0]["skipped"], json!(null));
    let skipped = check("m.gguf", image).json();
    assert_has(&skipped["jobs"][0]["skipped"], "vllm needs a .safetensors file");
    assert_eq!(skipped["downloads"], json!([]));
    if regatta_host::Host::this().probe().accelerators.is_empty() && cfg!(target_os = "linux") {
        for kind in ["vllm", "sglang"] {
            let skipped = check("m", &format!("kind = '{kind}'")).json();
            assert_has(&skipped["jobs"][0]["skipped"], "needs an NVIDIA GPU");
            assert_eq!(skipped["downloads"], json!([]));
        }
    }
    for (engine, reason) in [
        ("kind = 'vllm'\nargs = ['--hos', '0.0.0.0']", "keeps them on loopback"),
        ("kind = 'vllm'\nenv.VLLM_NO_USAGE_STATS = 0", "sends nothing to other machines"),
        ("kind = 'sglang'\nenv.SGLANG_SIMULATE_ACC_LEN = 3", "the model does not have"),
        ("kind = 'sglang'\nargs = ['--tp', 2]", "use the setting `tensor_parallel`"),
        ("kind = 'vllm'\nsettings.gpu_layers = 9", "vllm cannot be given `gpu_layers`"),
        ("kind = 'llama-cpp'\nsettings.cache_type_k = 'fp8_e4m3'", "no KV cache type fp8_e4m3"),
        (
            "kind = 'vllm'\nsettings = { speculation = 'draft', draft_model = 'm.gguf' }",
            "must be safetensors",
        ),
    ] {
        check("m", engine).complains(2, reason);
    }
}

#[test]
#[ignore = "needs vLLM for a CPU, and takes minutes"]
fn real_vllm_gets_llama_cpp_s_input_tokens_and_reuses_a_conversation_s_prefix() {
    let user = with_vllm();
    let message = |role: &str, text: String| json!({"role": role, "content": text});
    let turn = |number: u32| {
        let question = format!("Boat {number} sailed to the harbour at dawn. ").repeat(16);
        [message("user", question), message("assistant", "It was a long trip.".into())]
    };
    user.write(
        "chat.jsonl",
        json!({"messages": Vec::from_iter((1..=3).flat_map(turn))}).to_string(),
    );
    let rest = format!(
        "{VLLM}\n[[engine]]\nkind = 'llama-cpp'\n[[workload]]\nkind = 'conversation'\n\
         dataset = 'chat.jsonl'\nmax_tokens = 4"
    );
    let results = user.run_plan(&plan(&rest)).exits(0).results();
    println!("{}", user.run("show --details").stdout);
    let [vllm, llama_cpp] = &results[..] else { panic!("{results:?}") };
    assert_eq!(vllm["requests"]["completed"], 3);
    assert_eq!(vllm["input_digest"], llama_cpp["input_digest"]);
    assert_eq!(vllm["tokens"]["input"], llama_cpp["tokens"]["input"]);
    // vLLM reuses only whole blocks.
    let cached = |result: &serde_json::Value| result["tokens"]["cached"].as_u64().unwrap();
    assert!((1..=cached(llama_cpp) + 16).contains(&cached(vllm)), "{vllm}");
    assert!(vllm["metrics"]["cache_hit_rate"].as_f64() > Some(0.2), "{vllm}");
    let facts = &vllm["engine_facts"];
    assert_eq!(facts["device"], "CPU");
    assert!(facts["buffers"]["weights"].as_u64() > Some(250 << 20), "{facts}");
    assert_eq!(facts["buffers"]["kv_cache"], 256 << 20);
    assert!(!warnings(vllm).contains(&"setting_changed"), "{vllm}");
}

#[test]
#[ignore = "needs vLLM for a CPU, and takes minutes"]
fn real_vllm_listens_only_on_loopback_and_dies_with_its_agent() {
    let user = with_vllm();
    let rest = format!("{VLLM}\n[[workload]]\nkind = 'fixed'\nrequests = 100");
    let run = user.write("plan.toml", plan(&rest)).start("run plan.toml");
    let tree = eventually("vLLM listens", || {
        let tree = descendants(run.id());
        let server = tree.iter().find(|process| process.command_line.contains("vllm serve"))?;
        let port: u16 = server.command_line.rsplit_once("--port ")?.1.parse().ok()?;
        TcpStream::connect(("127.0.0.1", port)).is_ok().then_some(tree)
    });
    assert!(tree.iter().any(|process| process.command_line.starts_with("VLLM::")), "{tree:?}");

    let sockets = Command::new("ss").arg("-Hltnp").output().unwrap().stdout;
    let sockets = String::from_utf8_lossy(&sockets);
    let is_ours = |line: &&str| tree.iter().any(|own| line.contains(&format!("pid={},", own.id)));
    let ours = Vec::from_iter(sockets.lines().filter(is_ours));
    assert!(ours.len() > 1 && ours.iter().all(|line| line.contains(" 127.0.0.1:")), "{ours:#?}");

    run.signal(Signal::SIGKILL);
    let is_gone = || processes().iter().all(|process| tree.iter().all(|own| own.id != process.id));
    eventually("no process of vLLM is left", || is_gone().then_some(()));
}
