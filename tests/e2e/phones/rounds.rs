//! Rounds on a phone that behaves.

use std::fs;

use regatta_testkit::eventually;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::stand_in::{MODEL_BYTES, NATIVE, SERIAL, StandIn, assert_only_the_phone_s, scripts};
use crate::{
    harness::{User, assert_has},
    lab::Fleet,
};

fn warning_codes(result: &Value) -> Vec<&str> {
    let warnings = result["warnings"].as_array().unwrap();
    warnings.iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

#[test]
fn a_phone_on_two_links_is_described_once_and_without_its_serial_number() {
    let phone = StandIn::new();
    phone.set("listing", "192.0.2.1:5555 device transport_id:1\nUSB device transport_id:2");
    let output = phone.user.run("probe --adb --json").exits(0);
    let json = output.json();
    let [hardware] = &json["phones"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!([&hardware["phone"]["maker"], &hardware["os_version"]], ["Acme", "Android 15"]);
    assert!(!output.stdout.contains(SERIAL));
    assert_has(phone.user.run("probe --adb").exits(0).stdout, "Acme Slab 9");
}

#[test]
fn a_model_is_pushed_once_and_a_prompt_full_of_shell_words_arrives_unchanged() {
    let question = "It's \"2 + 2\"; $(touch ran) `touch ran` '$(touch ran)' \\ $HOME *\nwhat?";
    let phone = StandIn::with_plan(&format!(
        "settings = {{ backend = 'gpu' }}\n{NATIVE}[[workload]]\nkind = 'accuracy'\n\
         dataset = 'questions.jsonl'\nrequests = 2\n[[workload]]\nkind = 'fixed'"
    ));
    let line = |answer| json!({"question": question, "answer": answer}).to_string();
    phone.user.write("questions.jsonl", ["#### 4", "#### 5"].map(line).join("\n"));
    let results = phone.user.run("run plan.toml --adb --json").exits(0).results();
    let [native, accuracy, served] = &results[..] else { panic!("{results:?}") };

    assert_eq!(native["tokens"], json!({"input": 32, "output": 16, "cached": 0}));
    assert_eq!(native["metrics"]["decode_tok_s"]["p50"], 25.0);
    assert_eq!(accuracy["metrics"]["accuracy"], 0.5);
    assert!(accuracy["metrics"]["latency_ms"]["p50"].is_null(), "{accuracy}");
    assert_has(&served["reason"], "has no server on a phone");
    for result in [native, accuracy] {
        assert_only_the_phone_s(result);
        assert_eq!(warning_codes(result), [""; 0], "{result}");
    }
    assert_eq!(phone.get("prompts").matches(question).count(), 2);
    assert_eq!(phone.get("pushed").matches(&MODEL_BYTES.to_string()).count(), 1);
    for file in WalkDir::new(phone.user.path("")).into_iter().flatten() {
        assert_ne!(file.file_name(), "ran");
        let is_stored = file.path().starts_with(phone.user.path("home"));
        let bytes = fs::read(file.path()).ok().filter(|_| is_stored).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(SERIAL), "{}", file.path().display());
    }

    let removed = phone.user.run("cache prune --adb --json").exits(0).json();
    assert!(removed["phones"][0]["size_bytes"].as_u64() > Some(0), "{removed}");
    assert!(!phone.path("regatta").exists() && phone.path("listing").exists());
}

#[test]
fn a_round_waits_for_a_hot_phone_and_is_marked_if_the_wait_runs_out() {
    let phone = StandIn::with_plan(NATIVE);
    phone.set("thermal-status", "2");
    let run = phone.user.start("run plan.toml --adb --json");
    // A round that did not wait would have ended by the seventh reading.
    eventually("the phone is read again and again", || {
        (phone.get("readings").len() >= 7).then_some(())
    });
    phone.set("thermal-status", "0");
    assert_eq!(warning_codes(&run.wait().exits(0).result()), [""; 0]);

    phone.set("thermal-status", "2").set("battery", "9").set("low-power", "1");
    let output = phone.user.run("run plan.toml --adb --json --set guard.wait_for_quiet_seconds=1");
    assert_eq!(
        warning_codes(&output.exits(0).result()),
        ["warm_start", "thermal_throttling", "power_saving", "low_battery"]
    );
}

#[test]
fn llama_cpp_runs_on_a_phone_and_its_server_is_reached_through_the_link() {
    StandIn::of(User::with_engines(), &scripts().join("computer")).run_llama_cpp();
}

#[test]
fn phones_join_and_leave_a_fleet_as_they_are_plugged_in_and_out() {
    let fleet = Fleet::start(None);
    let phone = StandIn::with_plan(NATIVE);
    phone.unplug();
    let (_agent, user) = fleet.agent(phone.user, "--name desk --label site=lab --adb");
    let phone = StandIn { user };
    let client = fleet.admit(User::new(), "submit");
    let wait_until = |is_online: bool| {
        eventually("the phone's agent changes", || {
            let json = client.run("agents --json").exits(0).json();
            let is_it = |agent: &&Value| agent["name"] != "desk" && agent["online"] == is_online;
            json["agents"].as_array().unwrap().iter().find(is_it).cloned()
        })
    };
    phone.plug_in(2);
    let agent = wait_until(true);
    assert_has(&agent["name"], "slab-9-");
    assert_eq!(agent["labels"]["site"], "lab");
    phone.unplug();
    wait_until(false);
    phone.plug_in(3);
    wait_until(true);

    let plan = phone.user.path("plan.toml");
    let result = client.run(&format!("run {} --json", plan.display())).exits(0).result();
    assert_eq!(result["agent"], agent["name"]);
    assert_only_the_phone_s(&result);
    client.run(&format!("run {} --adb", plan.display())).complains(2, "regatta agent --adb");
}
