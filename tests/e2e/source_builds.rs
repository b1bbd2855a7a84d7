//! Builds from source, with real git, CMake and compilers. Except in the last test, the project is
//! the stand-in of `repository.rs`.

use std::{env, fs, os::unix::fs::symlink};

use regatta_testkit::free_port;
use serde_json::Value;

use crate::{
    engine_cache::gguf,
    harness::{User, assert_has},
    lab::Fleet,
    repository::Repository,
    results::all_warnings,
};

const TINY: &str =
    "kind = 'fixed'\nprompt_tokens = 16\noutput_tokens = 2\nrequests = 1\nwarmup = 0";

fn plan_with(rounds: u32, engine: &str, workload: &str) -> String {
    format!(
        "rounds = {rounds}\n[[model]]\nsource = '{}'\n[[engine]]\nkind = 'llama-cpp'\n{engine}\n\
         [[workload]]\n{workload}\n",
        gguf().display()
    )
}

fn plan(rounds: u32, engine: &str) -> String {
    plan_with(rounds, engine, TINY)
}

fn fact<'a>(result: &'a Value, name: &str) -> &'a str {
    result["engine_facts"][name].as_str().unwrap()
}

fn log(user: &User, result: &Value) -> String {
    user.run(&format!("logs {}", result["job"].as_str().unwrap())).exits(0).stdout
}

/// The marks that the servers of a job's rounds printed. The log before those is the preparation's,
/// which uses the run's first build.
fn marks(user: &User, result: &Value) -> Vec<String> {
    let log = log(user, result);
    let (_, rounds) = log.split_once("\n== ").unwrap();
    let mut marks: Vec<_> = rounds.lines().filter_map(|line| line.strip_prefix("mark: ")).collect();
    marks.dedup();
    marks.into_iter().map(str::to_owned).collect()
}

#[test]
fn two_refs_are_built_once_each_and_the_second_compiles_only_what_changed() {
    let repository = Repository::new();
    let first = repository.git("rev-parse HEAD");
    repository.git("tag --annotate --message old old");
    let second = repository.commit("second");
    let user = User::with_engines_only();
    let compiled = user.path("compiled");
    let record =
        format!(r#"echo "$*" | grep -o '[a-z]*\.c$' >> {}; exec "$@""#, compiled.display());
    user.write_program("launcher", &record);
    let engine = format!(
        "source = '{}'\nref = ['old', 'main']\ncmake = {{ GGML_RPC = true, CMAKE_C_COMPILER_LAUNCHER = '{}' }}",
        repository.path().display(),
        user.path("launcher").display()
    );

    let output = user.run_plan(&plan(2, &engine)).exits(0);
    let results = output.results();
    assert_eq!(results[0]["engine_label"], "llama-cpp ref=old");
    for (result, commit, mark) in [(&results[0], &first, "first"), (&results[1], &second, "second")]
    {
        assert_eq!(fact(result, "commit"), commit);
        assert_has(fact(result, "build"), "-DGGML_NATIVE=ON -DGGML_RPC=ON");
        assert_eq!(marks(&user, result), [mark]);
    }
    assert_has(&output.json()["comparisons"][0]["differences"], "version");
    let compiled = fs::read_to_string(compiled).unwrap();
    assert_eq!(["server.c", "mark.c"].map(|file| compiled.matches(file).count()), [1, 2]);

    repository.commit("third");
    assert_eq!(fact(&user.run("rerun latest --json").exits(0).results()[1], "commit"), second);
    let tree = format!("the build tree of {}", repository.path().display());
    assert_has(user.run("cache list --json").exits(0).stdout, &tree);
}

#[test]
fn a_folder_with_no_ref_is_built_as_it_is_and_a_compiler_s_error_fails_only_its_job() {
    let repository = Repository::new();
    repository.git("switch --quiet --create broken");
    repository.commit("a\"b");
    repository.git("switch --quiet main");
    repository.set_mark("edited");
    let user = User::with_engines_only().with("CC", "cc");
    let engine =
        format!("source = '{}'\n[[engine.variant]]\nref = 'broken'", repository.path().display());
    let results = user.run_plan(&plan(1, &engine)).complains(1, "not committed").results();
    assert_has(fact(&results[0], "build"), " with changes ");
    assert_has(fact(&results[0], "build").split_once(", by ").unwrap().1, ", ");
    assert_eq!(marks(&user, &results[0]), ["edited"]);
    assert_has(&results[1]["reason"], "cannot compile llama.cpp@");
    assert_has(&results[1]["reason"], "mark.c:1:");
    assert_has(log(&user, &results[1]), "FAILED");
}

#[test]
fn a_pull_request_is_compared_with_the_commit_that_it_started_from() {
    let repository = Repository::new();
    let base = repository.git("rev-parse HEAD");
    repository.git("switch --quiet --detach");
    let head = repository.commit("proposed");
    repository.git(&format!("update-ref refs/pull/7/head {head}"));
    repository.git("switch --quiet main");
    repository.commit("unrelated");

    let user = User::with_engines_only();
    let line = format!(
        "run pull-request --json --set engine.source={} --set engine.ref=#7 --set rounds=1 --set \
         model={} --set workload.prompt_tokens=8 --set workload.output_tokens=2 --set workload.requests=1",
        repository.url(),
        gguf().display()
    );
    let results = user.run(&line).exits(0).results();
    assert_eq!([fact(&results[0], "commit"), fact(&results[1], "commit")], [base, head]);
    assert_eq!(marks(&user, &results[1]), ["proposed"]);
}

#[test]
fn a_mistake_in_a_source_is_refused_before_the_run() {
    let repository = Repository::new();
    let source = format!("source = '{}'", repository.url());
    let user = User::new();
    for (engine, message) in [
        (format!("{source}\nref = 'mian'"), "no tag, branch or commit named mian"),
        (format!("{source}\nref = 'pull/9'"), "no pull request 9"),
        (format!("{source}\nref = '--output=x'"), "is not a ref"),
        (format!("{source}\nref = 'main'\nwith_base = true"), "already part of the main branch"),
        (format!("{source}\nversion = 9222"), "give `version` or `source`, not both"),
        (format!("{source}\ncmake.-DGGML_RPC = true"), "without -D"),
        ("source = 'ext::sh'".to_owned(), "git cannot be given this address"),
        ("source = 'nowhere'".to_owned(), "there is no folder nowhere"),
        ("source = '.'".to_owned(), "has no CMakeLists.txt"),
        ("ref = 'main'".to_owned(), "needs a `source`"),
        ("cmake.GGML_RPC = true".to_owned(), "need a `source`"),
    ] {
        user.write("plan.toml", plan(1, &engine)).run("check plan.toml").complains(2, message);
    }
}

#[test]
fn on_a_fleet_each_agent_builds_only_what_its_owner_allows() {
    let repository = Repository::new();
    let fleet = Fleet::start(None);
    let _agents = [
        fleet.agent(User::with_engines_only(), "--name a --allow-source uploads"),
        fleet.agent(
            User::with_engines_only(),
            &format!("--name b --allow-source {}", repository.url()),
        ),
    ];
    let engines = format!(
        "source = '{}'\n[[engine]]\nkind = 'llama-cpp'\nsource = '{}'",
        repository.path().display(),
        repository.url()
    );
    let results =
        fleet.admit(User::new(), "submit").run_plan(&plan(1, &engines)).exits(1).results();
    let [upload_on_a, url_on_a, upload_on_b, url_on_b] = &results[..] else {
        panic!("{results:?}")
    };
    assert_eq!(fact(upload_on_a, "commit"), fact(url_on_b, "commit"));
    assert_has(&url_on_a["reason"], &format!("--allow-source {}", repository.url()));
    assert_has(&upload_on_b["reason"], "--allow-source uploads");
}

#[test]
#[ignore = "downloads CMake, Ninja and GCC from conda-forge"]
fn an_agent_with_no_tools_and_no_route_gets_them_through_the_coordinator() {
    let repository = Repository::new();
    let fleet = Fleet::start(None);
    let machine = User::new();
    let programs = machine.path("programs");
    fs::create_dir(&programs).unwrap();
    symlink("/bin/sh", programs.join("sh")).unwrap();
    let machine = machine
        .with("PATH", programs.to_str().unwrap())
        .with("HTTPS_PROXY", &format!("http://127.0.0.1:{}", free_port()))
        .with("NO_PROXY", "");
    let _agent = fleet.agent(machine, "--name a --allow-source uploads");
    let engine = format!("source = '{}'", repository.path().display());
    let result = fleet.admit(User::new(), "submit").run_plan(&plan(1, &engine)).exits(0).result();
    assert_has(fact(&result, "build"), "conda-forge");
}

#[test]
#[ignore = "needs REGATTA_TEST_SOURCE and REGATTA_TEST_HAND_BUILD, and a quiet machine"]
fn llama_cpp_at_two_refs_is_as_fast_as_a_build_by_hand_and_runs_on_the_cpu() {
    let user = User::with_own_packages();
    user.run(&format!("engine add hand {}", env::var("REGATTA_TEST_HAND_BUILD").unwrap())).exits(0);
    let engines = format!(
        "build = 'hand'\n[[engine]]\nkind = 'llama-cpp'\nsource = '{}'\nref = ['base', 'change']\n\
         cmake.GGML_RPC = true",
        env::var("REGATTA_TEST_SOURCE").unwrap()
    );
    let workload = "kind = 'fixed'\nprompt_tokens = 64\noutput_tokens = 128\nrequests = 2";
    let output = user.run_plan(&plan_with(10, &engines, workload)).exits(0);
    println!("{}\n{}", output.stderr, user.run("show --details").stdout);
    let results = output.results();
    assert_ne!(fact(&results[1], "commit"), fact(&results[2], "commit"));
    for result in &results[1..] {
        assert_eq!(fact(result, "device"), "CPU");
        assert!(!all_warnings(result).contains(&"unused_cpu_features"));
    }
    let against_hand = &output.json()["comparisons"][0];
    assert_eq!(against_hand["metric"], "decode_tok_s");
    assert!((against_hand["ratio"].as_f64().unwrap() - 1.0).abs() <= 0.05, "{against_hand}");
}
