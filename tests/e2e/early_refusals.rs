//! What cannot work is refused before a download. The Hub and Ollama's library are fakes.

use std::fs;

use regatta_shared::base::digest::Digest;
use serde_json::json;

use crate::{
    engine_cache::gguf,
    fake::Fake,
    harness::{Output, User, assert_has},
    lab::Fleet,
};

const COMMIT: &str = "0123456789012345678901234567890123456789";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const LLAMA_CPP: &str = "kind = 'llama-cpp'";
const OLLAMA: &str = "kind = 'ollama'";

fn plan(model: &str, engine: &str) -> String {
    let workload = "kind = 'fixed'\nprompt_tokens = 16\noutput_tokens = 2\nrequests = 1";
    format!("rounds = 1\n[[model]]\n{model}\n[[engine]]\n{engine}\n[[workload]]\n{workload}\n")
}

fn check(user: &User, model: &str, engine: &str) -> Output {
    user.write("plan.toml", plan(model, engine)).run("check plan.toml")
}

/// Long messages are wrapped, so this compares words.
#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert_has(Vec::from_iter(text.split_whitespace()).join(" "), part);
}

/// Each repository is named for its architecture. The config of `lab/Secret` cannot be read.
fn fake_hub() -> Fake {
    Fake::start(|request, response| {
        let path = request.path.as_str();
        if path.contains("/revision/") {
            return response.json(200, &json!({"sha": COMMIT}));
        }
        if path.contains("/tree/") {
            return response.json(200, &json!(FILES.map(|name| json!({"path": name, "size": 99}))));
        }
        match path.split('/').nth(2).unwrap() {
            "Secret" => response.json(401, &json!({})),
            architecture => response.json(200, &json!({"architectures": [architecture]})),
        }
    })
}

#[test]
fn a_model_that_cannot_be_converted_is_refused_from_its_config_alone() {
    let hub = fake_hub();
    let user = User::new().with("HF_ENDPOINT", &hub.url);
    let model = |name: &str| format!("source = 'hf://lab/{name}'\nquantize = 'Q8_0'");
    let qwen3 = model("Qwen3ForCausalLM");
    let checked = check(&user, &qwen3, LLAMA_CPP).exits(2);
    assert_says(&checked.stderr, "does not know the architecture Qwen3ForCausalLM");
    assert_says(&checked.stderr, "ready-made GGUF");
    assert_says(&user.run_plan(&plan(&qwen3, OLLAMA)).exits(2).stderr, "cannot be converted");
    let fetched = hub.requests().into_iter().filter(|request| request.path.contains("/resolve/"));
    let fetched: Vec<_> = fetched.map(|request| request.path).collect();
    assert_eq!(fetched, [format!("/lab/Qwen3ForCausalLM/resolve/{COMMIT}/config.json")]);

    check(&user, &qwen3, "kind = 'mlx'").exits(0);
    check(&user, &model("LlamaForCausalLM"), LLAMA_CPP).exits(0);
    let unread = check(&user, &model("Secret"), LLAMA_CPP).exits(0);
    assert_says(&unread.stderr, "the model is not checked before its download");
}

#[test]
fn an_agent_refuses_from_the_config_what_the_submitter_could_not_check() {
    let config = json!({"architectures": ["Qwen3ForCausalLM"]}).to_string();
    let hub = Fake::start(move |request, response| match request.path.as_str() {
        path if path.contains("/revision/") => response.json(200, &json!({"sha": COMMIT})),
        path if path.contains("/tree/") => {
            response
                .json(200, &json!(FILES.map(|name| json!({"path": name, "size": config.len()}))));
        }
        _ if request.header("authorization") == Some("Bearer owner") => {
            response.file(config.as_bytes())
        }
        _ => response.json(401, &json!({})),
    });
    let with_hub = || User::new().with("HF_ENDPOINT", &hub.url);
    let fleet = Fleet::start(None);
    let _agent = fleet.agent(with_hub().with("HF_TOKEN", "owner"), "--name a");
    let plan = plan("source = 'hf://lab/gated'\nquantize = 'Q8_0'", LLAMA_CPP);
    let result = fleet.admit(with_hub(), "submit").run_plan(&plan).exits(1).result();
    assert_has(&result["reason"], "does not know the architecture Qwen3ForCausalLM");
    assert!(hub.requests().iter().all(|request| !request.path.ends_with(".safetensors")));
}

/// A GGUF with one tensor. Like a real vocabulary, an entry of 3 MiB comes before the tensor.
fn header(architecture: &str, tensor: &str) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let entry = |key: &str, value: &str| [text(key), vec![8, 0, 0, 0], text(value)].concat();
    let vocabulary = "x".repeat(3 << 20);
    [
        b"GGUF\x03\0\0\0".to_vec(),
        [1u64, 2].map(u64::to_le_bytes).concat(),
        entry("general.architecture", architecture),
        entry("vocabulary", &vocabulary),
        text(tensor),
        vec![0; 16],
    ]
    .concat()
}

/// A library whose every model is this file. Returns the key that names one in a plan.
fn fake_library(file: Vec<u8>) -> (Fake, String) {
    let media_type = "application/vnd.ollama.image.model";
    let layer = json!({"mediaType": media_type, "digest": Digest::of(&file), "size": file.len()});
    let library = Fake::start(move |request, response| {
        if request.path.contains("/manifests/") {
            return response.json(200, &json!({"layers": [layer]}));
        }
        response.file(&file);
    });
    let source = format!("source = '{}/library/m'", library.url.replace("http", "ollama"));
    (library, source)
}

#[test]
fn a_gguf_in_ollama_s_own_layout_is_refused_from_its_header_alone() {
    let user = User::new();
    let (library, source) = fake_library(header("gemma3", "v.patch_embd.weight"));
    assert_says(&check(&user, &source, OLLAMA).exits(2).stderr, "in Ollama's own layout");
    assert_says(&user.run_plan(&plan(&source, LLAMA_CPP)).exits(2).stderr, "your own Ollama");
    let blobs = library.requests().into_iter().filter(|request| request.path.contains("/blobs/"));
    let ranges: Vec<_> = blobs.map(|request| request.header("range").map(str::to_owned)).collect();
    assert_eq!(ranges, [Some("bytes=0-67108863".to_owned())]);

    let patched = check(&user, &source, "kind = 'llama-cpp'\nbuild = 'patched'").exits(0);
    assert_says(&patched.stderr, "unless the plan's build of llama.cpp can load it");
    let (_library, plain) = fake_library(header("gemma3", "token_embd.weight"));
    assert_eq!(check(&user, &plain, OLLAMA).exits(0).stderr.matches("layout").count(), 0);

    user.write("blob", header("gptoss", "token_embd.weight"));
    assert_says(&check(&user, "source = 'blob'", OLLAMA).exits(2).stderr, "`gptoss`");
}

/// Shows that the refusal is right. A URL's header is not read, so real llama.cpp gets the file.
#[test]
fn real_llama_cpp_cannot_load_an_architecture_of_ollama_s_own() {
    let mut file = fs::read(gguf()).unwrap();
    let name = file.windows(13).position(|bytes| bytes == b"\x05\0\0\0\0\0\0\0llama").unwrap() + 8;
    file[name..name + 5].copy_from_slice(b"olmo3");
    let server = Fake::start(move |_, response| response.file(&file));
    let plan = plan(&format!("source = '{}/m.gguf'", server.url), LLAMA_CPP);
    let result = User::with_engines_only().run_plan(&plan).exits(1).result();
    assert_has(&result["reason"], "in Ollama's own layout");
    assert_has(&result["reason"], "unknown model architecture: 'olmo3'");
}

/// The GPU is a fake, and Ollama is a real build for the CPU.
#[cfg(target_os = "linux")]
#[test]
fn ollama_beside_an_idle_gpu_is_announced_by_check_and_fails_its_round() {
    let model = format!("source = '{}'", gguf().display());
    let user = User::with_engines();
    regatta_testkit::fake_nvml("h100", &user.path(""));
    let folder = user.path("").display().to_string();
    let user = user.with("LD_LIBRARY_PATH", &folder).with("FAKE_NVML", &folder);

    let checked = check(&user, &model, OLLAMA).exits(0).stdout;
    assert!(checked.starts_with("warning: on local, Ollama would run on the CPU"), "{checked}");
    assert_says(&checked, "install Ollama's own release");
    let on_cpu = format!("{OLLAMA}\nsettings.gpu_layers = 0");
    assert!(!check(&user, &model, &on_cpu).exits(0).stdout.contains("warning"));

    // With builds of the owner's, no CUDA package is installed. llama.cpp renders the prompts.
    for (package, version) in [("ollama", "0.24.0"), ("llama.cpp", "9222")] {
        let programs = regatta_testkit::install(package, version, "cpu*");
        user.run(&format!("engine add {package} {}", programs.display())).exits(0);
    }
    assert!(!check(&user, &model, OLLAMA).exits(0).stdout.contains("warning"));
    let engines =
        format!("{OLLAMA}\n[[engine]]\n{LLAMA_CPP}\nsettings.gpu_layers = 0\nsettings.threads = 1");
    let result = user.run_plan(&plan(&model, &engines)).exits(1).result();
    assert_has(&result["reason"], "Ollama ran on the CPU and not on the NVIDIA H100");
    assert_has(&result["reason"], "gpu_layers = 0");
}

#[test]
fn an_engine_inherits_no_token() {
    let tokens = [
        "HF_TOKEN",
        "HF_TOKEN_PATH",
        "HF_OIDC_ID_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "HUGGINGFACE_TOKEN",
        "HUGGINGFACEHUB_API_TOKEN",
        "LMX_API_KEY",
        "REGATTA_API_KEY",
    ];
    let user = tokens.iter().fold(User::new(), |user, name| user.with(name, "made-up-token"));
    let seen = user.path("seen");
    let user = user.with("SEEN", seen.to_str().unwrap());
    user.write_program("own/ollama", "env > \"$SEEN\"").run("engine add own own").exits(0);
    let seen = fs::read_to_string(seen).unwrap();
    let leaked: Vec<_> = seen.lines().filter(|line| line.contains("made-up-token")).collect();
    assert!(seen.contains("SEEN=") && leaked.is_empty(), "{leaked:?}");
}
