//! `regatta bisect`, on conda-forge's versions, and on a local git repository of 16 commits with a
//! slow one planted in it.

use std::{fs, path::Path, process::Command};

use regatta_shared::{
    queue::task::Outcome,
    spec::engine::{Launch, source::DOES_NOT_BUILD},
};
use serde_json::{Value, json};

use crate::{
    engine_cache::gguf,
    harness::{User, assert_has},
    results::{assert_near, items},
    script::Delivery,
    scripted::{ScriptedFleet, WORKLOAD, agent, plan},
};

const COMMITS: usize = 16;
/// The first commit that the search tries.
const BROKEN: usize = 7;
const SLOW: usize = 10;

const PROJECT: &str = "cmake_minimum_required(VERSION 3.14)
project(paced CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_executable(llama-server server.cpp)
add_custom_target(llama-bench)";

/// Makes the repository `engine` in the user's folder, and returns its commits, oldest first.
fn make_repository(user: &User) -> Vec<String> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(user.path("engine")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
        let output = git.args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    fs::create_dir(user.path("engine")).unwrap();
    git(&["init", "--initial-branch=main"]);
    user.write("engine/CMakeLists.txt", PROJECT);
    user.write("engine/server.cpp", include_str!("paced_server.cpp"));
    for number in 0..COMMITS {
        let pace = match number {
            BROKEN => "#error this commit does not build",
            ..SLOW => "#define TOKEN_US 4000",
            _ => "#define TOKEN_US 8000",
        };
        user.write("engine/pace.h", format!("// Step {number}\n{pace}\n"));
        git(&["add", "."]);
        git(&["commit", "--message", &format!("Step {number}")]);
    }
    git(&["rev-list", "--reverse", "main"]).lines().map(str::to_owned).collect()
}

fn source_plan(model: &Path, workload: &str) -> String {
    format!(
        "rounds = 4\nremeasure = 10\n[[model]]\nsource = {model:?}\n[[engine]]\nkind = 'llama-cpp'\n\
         source = 'engine'\n[[workload]]\n{workload}\n"
    )
}

fn findings(bisection: &Value) -> Vec<String> {
    let describe =
        |trial: &Value| format!("{} {}", trial["purpose"], trial["finding"]).replace('"', "");
    items(&bisection["trials"]).iter().map(describe).collect()
}

/// The list of versions is conda-forge's own, and the scripted agent installs none of them.
#[test]
fn a_bisection_over_versions_finds_the_first_slow_package() {
    let fleet = ScriptedFleet::start(|round| {
        let Launch::Package { version, .. } = &round.task.engine.launch else {
            panic!("no package")
        };
        round.at_tpot(if version.parse::<u32>().unwrap() < 8646 { 4.0 } else { 5.0 })
    });
    let user = fleet.new_user().with("REGATTA_CACHE", regatta_testkit::cache().to_str().unwrap());
    let plan = source_plan(Path::new("m.gguf"), WORKLOAD).replace("source = 'engine'", "");
    user.write("plan.toml", plan).write("m.gguf", "GGUF");
    let found = user.run("bisect plan.toml --good b8224 --bad 9222 --json").exits(0).json();
    assert_eq!([&found["outcome"], &found["first_slow"]["id"]], ["found", "8646"], "{found:#}");
    assert_near(&found["slowdowns"][0]["speed"]["estimate"], 0.8);
}

/// The scripted agent builds nothing, so every verdict is exact however busy the machine is.
#[test]
fn a_bisection_steps_round_a_failed_build_and_says_when_it_leaves_a_range() {
    let mut builder = agent();
    builder.inventory.capabilities.extend(["llama-cpp.launch.source".to_owned()]);
    let fleet = ScriptedFleet::with_agent(builder, |round| round.at_tpot(4.0));
    let commits = make_repository(&fleet.user);
    fleet
        .user
        .write("plan.toml", source_plan(Path::new("m.gguf"), WORKLOAD))
        .write("m.gguf", "GGUF");
    let plant = |slow: usize| {
        let commits = commits.clone();
        fleet.set_script(move |round| {
            let Launch::Source(source) = &round.task.engine.launch else { panic!("no source") };
            match commits.iter().position(|commit| Some(commit) == source.commit.as_ref()).unwrap()
            {
                BROKEN => Delivery {
                    samples: Vec::new(),
                    outcome: Outcome::Failed(DOES_NOT_BUILD.into()),
                },
                number => round.at_tpot(if number < slow { 4.0 } else { 5.0 }),
            }
        });
    };
    let ends = |good: usize, bad: usize| {
        format!("bisect plan.toml --good {} --bad {}", commits[good], commits[bad])
    };

    plant(SLOW);
    fleet.user.run(&format!("{} --detach", ends(0, 15))).exits(0);
    let found = fleet.json("studies follow");
    assert_eq!(
        (&found["outcome"], &found["first_slow"]["id"]),
        (&json!("found"), &json!(commits[SLOW]))
    );
    assert_near(&found["slowdowns"][0]["speed"]["estimate"], 0.8);
    let steps = [
        "ends slow",
        "search failed",
        "search slow",
        "search fast",
        "search fast",
        "search slow",
        "confirmation slow",
    ];
    assert_eq!(findings(&found), steps);
    assert_has(
        &fleet.json("studies")["studies"][0]["summary"],
        "(Step 10) is the first slow commit",
    );

    plant(BROKEN + 1);
    let page = fleet.user.run(&ends(6, 8)).exits(0).stdout;
    assert_has(&page, "range: the first slow commit is one of the 2");
    assert_has(&page, &format!("could not be built or measured: {}", &commits[BROKEN][..9]));
    assert_has(fleet.user.run(&ends(0, 3)).exits(1).stdout, "not slower: there is nothing to find");

    fleet.user.run(&ends(9, 3)).complains(2, "give the older one first");
    fleet.user.run(&ends(3, 3)).complains(2, "are the same");
    fleet
        .user
        .run("bisect plan.toml --good v0 --bad main")
        .complains(2, "no tag, branch or commit");
    fleet.user.write("plan.toml", plan(2, &["server"], WORKLOAD));
    fleet.user.run(&ends(0, 15)).complains(2, "nothing to bisect");
}

#[test]
#[ignore = "it builds with CMake and needs a quiet machine: cargo test --test e2e planted -- --ignored"]
fn a_bisection_finds_the_slow_commit_that_was_planted_in_a_real_repository() {
    let user = User::with_engines_only();
    let commits = make_repository(&user);
    user.write("plan.toml", source_plan(gguf(), &WORKLOAD.replace("requests = 4", "requests = 3")));
    let line = format!("bisect plan.toml --good {} --bad main --json", commits[0]);
    let found = user.run(&line).exits(0).json();
    println!("{}", user.run("studies show").exits(0).stdout);
    assert_eq!(found["first_slow"]["id"], commits[SLOW]);
    let failed = items(&found["trials"]).iter().find(|trial| trial["finding"] == "failed").unwrap();
    assert_has(&failed["reason"], "this commit does not build");
}
