//! Phones that are missing, full or unplugged, and engines that misbehave on them.

use std::fs::{self, File};

use nix::sys::signal::Signal;

use super::stand_in::{NATIVE, StandIn};
use crate::{
    harness::{User, assert_has},
    processes::processes,
};

#[test]
fn each_reason_that_no_phone_can_be_used_comes_with_what_to_do() {
    User::new().with("PATH", "/nowhere").run("probe --adb").complains(1, "apt install adb");
    let phone = StandIn::new();
    for (listing, advice) in [
        ("", "turn on USB"),
        ("A unauthorized usb:1-1 transport_id:1", "Allow USB"),
        ("A offline transport_id:1", "reconnect"),
        ("A no permissions (missing udev rules?); see [x] transport_id:1", "plugdev"),
    ] {
        phone.set("listing", listing).user.run("probe --adb").complains(1, advice);
    }
    let user = phone.user.with("REGATTA_PHONE_FOLDER", "/data/..");
    user.run("cache prune --adb").complains(2, "must be an absolute path");
}

#[test]
fn a_job_that_cannot_be_trusted_on_the_phone_gives_no_figure() {
    let phone = StandIn::with_plan(&format!("settings = {{ backend = 'gpu' }}\n{NATIVE}"));
    let reason =
        || phone.user.run("run plan.toml --adb --json").exits(1).result()["reason"].clone();
    for (fault, cause) in [
        ("full", "cache prune --adb"),
        ("bad-cable", "another SHA-256"),
        ("no-gpu", "does not show that the model ran on it"),
    ] {
        phone.set(fault, "");
        assert_has(reason(), cause);
        fs::remove_file(phone.path(fault)).unwrap();
    }
    phone.set("available-kib", "1000");
    assert_has(reason(), "it would not fit");

    // The model fits, but the engine leaves less than the reserve.
    phone.set("available-kib", "100000").set("hang", "");
    assert_has(reason(), "the phone had only");
    phone.assert_nothing_left_running();

    let server = "agents = ['os=android']\n[[model]]\nname = 'm'\n[[engine]]\nkind = 'openai'\n\
                  url = 'http://127.0.0.1:1/v1'\n[[workload]]\nkind = 'fixed'";
    let preview = phone.user.write("server.toml", server).run("check server.toml --adb --json");
    assert_has(&preview.json()["jobs"][0]["skipped"], "a phone cannot measure a server");
}

#[test]
fn a_link_that_drops_in_mid_round_loses_the_attempt_and_its_engine_is_stopped_later() {
    let phone = StandIn::with_plan(NATIVE);
    let mut run = phone.set("hang", "").user.start("run plan.toml --adb --json");
    let engine = phone.hung_engine();
    // This machine stays free for jobs of its own.
    File::open(phone.user.path("cache/machine.lock")).unwrap().try_lock().unwrap();

    phone.unplug();
    run.says("has gone");
    assert!(processes().iter().any(|process| process.id == engine));
    phone.plug_in(2);
    let result = run.wait().exits(0).result();
    assert_eq!([&result["lost_attempts"], &result["requests"]["completed"]], [1, 2]);
    phone.assert_nothing_left_running();
}

#[test]
fn a_killed_command_leaves_no_engine_on_the_phone_and_no_open_run() {
    let phone = StandIn::with_plan(NATIVE);
    let run = phone.set("hang", "").user.start("run plan.toml --adb");
    phone.hung_engine();
    run.signal(Signal::SIGKILL);
    run.wait();
    phone.assert_nothing_left_running();
    assert_has(&phone.user.run("show --json").result()["reason"], "was killed");
}
