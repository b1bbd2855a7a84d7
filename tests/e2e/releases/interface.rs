//! What scripts rely on in each release: commands, flags, plan keys, workload digests and JSON keys.
//!
//! A release's `interface.json` lists facts that were read off its binary. Each must still hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use serde_json::Value;

use super::{each_release, old_binary, releases_folder, restore_home};
use crate::{
    fake::{Fake, healthy},
    harness::User,
};

/// Facts by the command that shows them.
type Facts = BTreeMap<String, BTreeSet<String>>;

/// Commands whose JSON keys are pinned. The run ids are in the home of release 0.1.
const JSON_COMMANDS: &[&str] = &[
    "runs",
    "show 37acb751",
    "compare 37acb751",
    "history 37acb751",
    "estimate 37acb751 --bandwidth 100",
    "logs 37acb751",
    "tunings",
    "tunings 5beabd6e",
    "baseline list",
    "void 37acb751-1 --reason test",
    "cancel 37acb751",
    "plans",
    "probe",
    "engine list",
    "cache list",
    "import table.csv",
    "check plan.toml",
    "run plan.toml",
    "rerun",
    "gate latest --against {first} --metric latency_ms",
    "capacity plan.toml --max 2",
    "tune plan.toml --viability",
    "agents",
    "token list",
    "studies",
    "studies show 5beabd6e",
    "price set local 0.35",
    "price list",
    "tag 37acb751 nightly",
    "note 37acb751 quiet",
    "alerts",
    "delete c8a1388b --yes",
];

/// What lies under these keys depends on the machine or on chance.
const VARIABLE_KEYS: &str =
    "accelerators errors features intervals kinds sources unknown values warnings";

#[test]
fn each_release_s_commands_flags_plans_and_json_keys_still_work() {
    each_release(|release| {
        let then: Facts =
            serde_json::from_slice(&fs::read(release.join("interface.json")).unwrap()).unwrap();
        let now = read_facts(&User::new(), release);
        for (command, facts) in &then {
            let lost = Vec::from_iter(facts.difference(now.get(command).expect(command)));
            assert!(lost.is_empty(), "`{command}` has lost {lost:#?}");
        }
    });
}

/// Writes `interface.json` for a new release, whose folder has its home and plans already.
#[test]
#[ignore = "it is run once for each release; docs/architecture.md has the command"]
fn record_a_release_s_interface() {
    let user = User::new().with_program(&old_binary());
    let version = user.run("--version").exits(0).stdout;
    let series = version.trim_start_matches("regatta ").rsplit_once('.').unwrap().0;
    let release = releases_folder().join(series);
    let facts = read_facts(&user, &release);
    let file = fs::File::create_new(release.join("interface.json")).unwrap();
    serde_json::to_writer_pretty(file, &facts).unwrap();
}

fn read_facts(user: &User, release: &Path) -> Facts {
    let mut facts = Facts::new();
    read_help(user, "help", &mut facts);
    read_plans(user, release, &mut facts);
    read_json_keys(user, &mut facts);
    facts
}

/// Each flag with its short form, whether it takes a value, its default, choices and variable.
fn read_help(user: &User, command: &str, facts: &mut Facts) {
    let help = user.run(command).exits(0).stdout;
    let mut found = BTreeSet::new();
    let mut subject = String::new();
    let mut positionals = 0;
    let mut lists_commands = false;
    for line in unwrap_notes(&help).lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let indent = line.len() - line.trim_start().len();
        if indent == 0 && !line.is_empty() {
            // The first page has a heading for each task, and the others have "Commands:".
            let is_first_page = command == "help" && line.ends_with(':') && line != "Options:";
            lists_commands = is_first_page || line == "Commands:";
        }
        match words[..] {
            [name, ..] if lists_commands && indent == 2 && name != "help" => {
                read_help(user, &format!("{command} {name}"), facts);
            }
            [first, ..] if (2..=6).contains(&indent) && first.starts_with('-') => {
                let names = words.iter().take_while(|word| word.starts_with('-'));
                subject = Vec::from_iter(names.copied()).join(" ");
                let takes_value =
                    words.get(subject.split(' ').count()).is_some_and(|word| word.starts_with('<'));
                found.insert(format!("{subject}{}", if takes_value { " VALUE" } else { "" }));
            }
            [first, ..] if indent == 2 && first.starts_with(['<', '[']) => {
                positionals += 1;
                subject = format!("argument {positionals}");
                found.insert(format!(
                    "{subject}{}",
                    if first.ends_with("...") { "..." } else { "" }
                ));
            }
            ["-", choice, ..] if indent > 6 => {
                found.insert(format!("{subject} may be {}", choice.trim_end_matches(':')));
            }
            _ => {}
        }
        for note in line.split('[').skip(1).filter_map(|rest| rest.split([']', '=']).next()) {
            if let Some(choices) = note.strip_prefix("possible values: ") {
                found
                    .extend(choices.split(", ").map(|choice| format!("{subject} may be {choice}")));
            } else if note.starts_with("default: ") || note.starts_with("env: ") {
                found.insert(format!("{subject} {note}"));
            }
        }
    }
    facts.insert(command.to_owned(), found);
}

/// Rejoins a note in brackets, such as `[default: 3]`, that was wrapped over two lines.
fn unwrap_notes(help: &str) -> String {
    let mut joined = String::new();
    for line in help.lines() {
        if joined.rfind('[') > joined.rfind(']') {
            joined += &format!(" {}", line.trim_start());
        } else {
            joined += &format!("\n{line}");
        }
    }
    joined
}

/// The jobs of the release's plans, which use every key, each with its workload's digest.
fn read_plans(user: &User, release: &Path, facts: &mut Facts) {
    for entry in fs::read_dir(release.join("plans")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), user.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    for plan in ["workloads.toml", "engines.toml"] {
        let command = format!("check {plan} --json");
        let preview = user.run(&command).exits(0).json();
        let describe = |job: &Value| {
            let keys = ["model", "engine_label", "workload", "workload_digest"];
            format!(
                "{} {}",
                keys.map(|key| job[key].as_str().unwrap()).join(" / "),
                job["settings"]
            )
            .replace('"', "")
        };
        facts.insert(command, preview["jobs"].as_array().unwrap().iter().map(describe).collect());
    }
    // This plan names a GPU that is not there, which is found only after all its keys were read.
    let refusal = user.run("check devices.toml").complains(2, "no agent has the device");
    assert!(refusal.stdout.is_empty());
}

fn read_json_keys(user: &User, facts: &mut Facts) {
    fs::remove_dir_all(user.path("home")).unwrap();
    restore_home(user, &releases_folder().join("0.1"));
    let server = Fake::engine(healthy);
    let workload = "kind = 'serving'\nrequests = 2\nmax_tokens = 4\nwarmup = 0";
    let canary =
        "[canary]\nbuiltin = false\ndepth = 1\n[[canary.case]]\nprompt = 'Hi'\npattern = '[a-z]'";
    user.write("plan.toml", server.plan(2, &format!("{workload}\n{canary}")));
    user.write("table.csv", "model,decode_tok_s\nsmall,40\n");
    user.write_program("build/llama-server", "").run("engine add mine build").exits(0);
    user.run("token create --role read").exits(0);
    let mut first_run = String::new();
    for command in JSON_COMMANDS {
        let output = user.run(&format!("{} --json", command.replace("{first}", &first_run)));
        let json: Value =
            output.stdout.parse().unwrap_or_else(|_| panic!("{command}: {}", output.stderr));
        if *command == "run plan.toml" {
            first_run = json["run"].as_str().unwrap().to_owned();
        }
        let mut paths = BTreeSet::new();
        add_paths(&json, "", &mut paths);
        facts.insert(format!("{command} --json"), paths);
    }
    for format in ["csv", "csv-requests"] {
        let command = format!("export 37acb751 --format {format}");
        let table = user.run(&command).exits(0).stdout;
        facts
            .insert(command, table.lines().next().unwrap().split(',').map(str::to_owned).collect());
    }
}

/// Adds the path of every key, such as `results[].metrics.ttft_ms.p50`.
fn add_paths(value: &Value, path: &str, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                let path = format!("{path}.{key}");
                paths.insert(path.trim_start_matches('.').to_owned());
                if !VARIABLE_KEYS.split(' ').any(|variable| variable == key) {
                    add_paths(value, &path, paths);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                add_paths(item, &format!("{path}[]"), paths);
            }
        }
        _ => {}
    }
}
