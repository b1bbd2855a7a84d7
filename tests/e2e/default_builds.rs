//! An engine's own release as its default build, and the fallback on conda-forge's package.
//!
//! GitHub is a stand-in. Except in the last test, a script in each archive starts the real package.

use std::{env, fs};

use regatta_shared::base::digest::Digest;
use serde_json::Value;

use crate::{
    engine_cache::{gguf, llama_cpp},
    github::{Asset, Fault, GitHub, TAG, archive_with},
    harness::{User, assert_has},
    lab::Fleet,
    results::all_warnings,
};

const PACKAGE: &str = "llama.cpp 9222 ";

fn plan(rounds: u32, engine: &str) -> String {
    format!(
        "rounds = {rounds}\n[[model]]\nsource = '{}'\n[[engine]]\nkind = 'llama-cpp'\n{engine}\n\
         [[workload]]\nkind = 'fixed'\nprompt_tokens = 16\noutput_tokens = 4\nrequests = 1\nwarmup = 0\n",
        gguf().display()
    )
}

/// A release's archive. Its server runs `script` first.
fn archive(script: &str) -> Vec<u8> {
    let server = llama_cpp().join("llama-server");
    archive_with("llama/llama-server", &format!("{script}\nexec {} \"$@\"", server.display()))
}

fn working_github() -> GitHub {
    GitHub::start(Asset::for_every_platform(archive("")))
}

fn build(result: &Value) -> &str {
    result["engine_facts"]["build"].as_str().unwrap()
}

#[track_caller]
fn assert_ran_release(result: &Value) {
    assert!(build(result).starts_with(&format!("llama.cpp {TAG} ")), "{result}");
    assert!(!all_warnings(result).contains(&"fallback_build"));
}

#[track_caller]
fn assert_falls_back(user: &User, cause: &str) {
    let result = user.run_plan(&plan(1, "")).exits(0).result();
    assert!(build(&result).starts_with(PACKAGE), "{result}");
    assert!(all_warnings(&result).contains(&"fallback_build"));
    assert_has(&result["warnings"], cause);
}

#[test]
fn a_plan_that_names_no_build_gets_the_release_and_one_with_a_version_does_not() {
    let bytes = archive("");
    let github = GitHub::start(Asset::for_every_platform(bytes.clone()));
    let user = github.serve(User::with_own_packages());
    user.write("plan.toml", plan(1, "[[engine.variant]]\nversion = 9222"));
    let preview = user.run("check plan.toml --json").exits(0).json();
    assert_has(&preview["jobs"][0]["build"], TAG);
    assert_has(&preview["downloads"], &format!("llama-{TAG}-bin-"));

    let results = user.run("run plan.toml --json").exits(0).results();
    assert_ran_release(&results[0]);
    assert!(build(&results[0]).ends_with(&Digest::of(bytes).to_string()));
    assert!(build(&results[1]).starts_with(PACKAGE));
    assert!(!all_warnings(&results[1]).contains(&"fallback_build"));
    assert_eq!([github.requests_to("/api"), github.requests_to("/files")], [1, 1]);

    let latest =
        user.write("plan.toml", plan(1, "release = 'latest'")).run("check plan.toml --json");
    assert_has(&latest.exits(0).json()["jobs"][0]["build"], TAG);
    user.run_plan(&plan(1, "release = 1")).complains(2, "has no such release");
    User::new()
        .run_plan(&plan(1, "release = 'b1'"))
        .complains(1, "cannot look up the release b1 of ggml-org/llama.cpp: cannot reach");
}

#[test]
fn each_way_in_which_the_release_can_fail_ends_in_the_package() {
    assert_falls_back(&User::with_own_packages(), "cannot reach 127.0.0.1");
    let github = working_github();
    for (fault, cause) in [
        (Fault::ListingIsRationed, "rate limit"),
        (Fault::NoDigest, "no build for this machine with a SHA-256"),
        (Fault::WrongDigest, "the download was discarded"),
        (Fault::DownloadIsRationed, "HTTP 429"),
    ] {
        github.set_fault(fault);
        assert_falls_back(&github.serve(User::with_own_packages()), cause);
    }
    let whole = archive("");
    for (assets, cause) in [
        (
            vec![Asset::new("llama-b1-bin-win-cpu-x64.zip", whole.clone())],
            "no build for this machine",
        ),
        (Asset::for_every_platform(whole[..whole.len() / 2].to_vec()), "cannot unpack"),
        (Asset::for_every_platform(archive_with("llama/other", "")), "has no llama-server"),
        (Asset::for_every_platform(archive("echo GLIBC_2.38 not found; exit 1")), "GLIBC_2.38"),
    ] {
        assert_falls_back(&GitHub::start(assets).serve(User::with_own_packages()), cause);
    }
}

#[test]
fn a_github_that_never_answers_ends_in_the_package() {
    let github = working_github();
    for (fault, cause) in [
        (Fault::ListingHangs, "did not answer within 5 s"),
        (Fault::DownloadHangs, "nothing arrived for 10 s"),
    ] {
        github.set_fault(fault);
        // This user mostly waits, and must not hold the machine's lock meanwhile.
        let user = github.serve(User::with_own_packages());
        fs::remove_file(user.path("cache/machine.lock")).unwrap();
        assert_falls_back(&user, cause);
    }
}

#[test]
fn a_verdict_a_rerun_and_the_history_all_keep_track_of_the_build() {
    let github = working_github();
    github.set_fault(Fault::DownloadFails);
    let user = github.serve(User::with_own_packages());
    let run_id = |json: Value| json["run"].as_str().unwrap().to_owned();
    let slow = run_id(user.run_plan(&plan(1, "")).exits(0).json());

    github.set_fault(Fault::None);
    let repeated = user.run("rerun latest --json").exits(0).result();
    assert!(build(&repeated).starts_with(PACKAGE));
    assert!(all_warnings(&repeated).contains(&"fallback_build"));
    let fast = user.run_plan(&plan(1, "")).exits(0);
    assert_ran_release(&fast.result());
    let fast = run_id(fast.json());
    assert_has(user.run("history latest --json").exits(0).json(), &format!("build {PACKAGE}"));

    let note = "the baseline (llama-cpp) ran a slow build, so this may not hold at full speed: let \
                this machine reach GitHub";
    let compare = format!("compare {slow} {fast}");
    for line in [&compare, &format!("{compare} --json"), &format!("gate {fast} --against {slow}")] {
        assert_has(Vec::from_iter(user.run(line).stdout.split_whitespace()).join(" "), note);
    }

    assert_ran_release(&user.run(&format!("rerun {fast} --json")).exits(0).result());
    let packages = user.path("cache/packages").read_dir().unwrap().flatten();
    let unpacked =
        packages.filter(|entry| entry.file_name().to_string_lossy().starts_with("unpacked"));
    for folder in unpacked.map(|entry| entry.path()).chain([user.path("cache/blobs")]) {
        fs::remove_dir_all(folder).unwrap();
    }
    github.set_fault(Fault::DownloadFails);
    let lost = user.run(&format!("rerun {fast} --json")).exits(1).result();
    assert_has(&lost["reason"], "HTTP 404");
}

#[test]
fn a_release_that_starts_to_work_during_a_run_is_not_mixed_into_it() {
    // The preparation and the first round each try the build once.
    let user = User::with_own_packages();
    let tries = user.path("tries").display().to_string();
    let script = format!("echo >> {tries}; [ $(wc -l < {tries}) -gt 2 ] || exit 1");
    let user = GitHub::start(Asset::for_every_platform(archive(&script))).serve(user);
    let result = user.run_plan(&plan(2, "")).exits(0).result();
    assert!(build(&result).starts_with(PACKAGE));
    assert_eq!(fs::read_to_string(tries).unwrap(), "\n\n");
    assert_ran_release(&user.run_plan(&plan(1, "")).exits(0).result());
}

#[test]
fn an_agent_with_no_route_to_github_gets_the_release_through_the_coordinator() {
    let github = working_github();
    let fleet = Fleet::of(github.serve(User::new()));
    let _agent = fleet.agent(User::with_own_packages(), "--name a");
    let user = fleet.admit(github.serve(User::new()), "submit");
    assert_ran_release(&user.run_plan(&plan(1, "")).exits(0).result());
}

/// The GPU is a fake, and the engines are real builds for the CPU.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn an_nvidia_gpu_gets_cuda_with_its_libraries_and_ollama_s_own_release() {
    let lists_a_gpu_if_cuda_loads = r#"[ "$1" = --list-devices ] && for folder in $(echo "$LD_LIBRARY_PATH" | tr : ' '); do
        [ -e "$folder/libcudart.so.13" ] && echo "  CUDA0: H100 (9 MiB, 8 MiB free)"; done"#;
    let mut assets = Vec::new();
    for major in [12, 13] {
        let name = format!("llama-{TAG}-bin-ubuntu-cuda-{major}.4-x64.tar.gz");
        let libraries = archive_with(&format!("cudart/libcudart.so.{major}"), "");
        assets.push(Asset::new(&name, archive(lists_a_gpu_if_cuda_loads)));
        assets.push(Asset::new(&format!("cudart-{name}"), libraries));
    }
    let ollama = regatta_testkit::install("ollama", "0.24.0", "cpu*").join("ollama");
    let tar = crate::github::pack("-c", "bin/ollama", &format!("exec {} \"$@\"", ollama.display()));
    let zstd =
        ruzstd::encoding::compress_to_vec(&tar[..], ruzstd::encoding::CompressionLevel::Fastest);
    assets.push(Asset::new("ollama-linux-amd64.tar.zst", zstd));

    let user = GitHub::start(assets).serve(User::with_own_packages());
    regatta_testkit::fake_nvml("h100", &user.path(""));
    let folder = user.path("").display().to_string();
    let user = user.with("LD_LIBRARY_PATH", &folder).with("FAKE_NVML", &folder);
    let both = "[[engine]]\nkind = 'ollama'\nsettings.gpu_layers = 0";
    let results = user.run_plan(&plan(1, both)).exits(0).results();
    assert_has(build(&results[0]), "ubuntu-cuda-13.4-x64");
    assert_has(build(&results[1]), "ollama v0.24.0 linux-amd64-cuda, sha256:");
}

#[test]
#[ignore = "needs REGATTA_TEST_RELEASE, an archive that was built as llama.cpp's releases are"]
fn a_real_release_runs_at_full_speed_on_the_cpu() {
    let bytes = fs::read(env::var("REGATTA_TEST_RELEASE").unwrap()).unwrap();
    let user = GitHub::start(Asset::for_every_platform(bytes)).serve(User::with_own_packages());
    let workloads =
        plan(1, "") + "[[workload]]\nkind = 'native'\nprompt_tokens = 16\noutput_tokens = 4";
    for result in user.run_plan(&workloads).exits(0).results() {
        println!("{:#}", result["engine_facts"]);
        assert_ran_release(&result);
        assert_eq!(result["engine_facts"]["device"], "CPU");
        assert!(!result["engine_facts"]["cpu_features"].as_array().unwrap().is_empty());
        assert!(!all_warnings(&result).contains(&"unused_cpu_features"), "{}", result["warnings"]);
    }
}
