//! Runs plans through the real `adb` and a real `adbd` for Linux. That `adbd` is a shell with no
//! password on every interface, so it is started only where nothing else can reach it.

use std::{
    env, fs,
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, SockFlag, SockType, socket},
};
use regatta_testkit::eventually;

use super::stand_in::{StandIn, assert_only_the_phone_s, path_with, scripts};
use crate::{
    engine_cache::gguf,
    harness::{User, assert_has},
    sample_data::sample,
};

const TEST: &str = "phones::real_adb::plans_run_through_the_real_adb";
/// The folder that the packages of `adb` and `adbd` were unpacked into.
const PACKAGES_VARIABLE: &str = "REGATTA_TEST_ADB";
/// Tells the test that it is its own child. It still checks that it is isolated.
const INSIDE_VARIABLE: &str = "REGATTA_TEST_ISOLATED";
const SERVER_PORT: u16 = 6037;
const ADBD_PORT: u16 = 6555;

/// A program that is killed when this is dropped.
struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "it needs adb, adbd and a network namespace; docs/android.md has its command"]
fn plans_run_through_the_real_adb() {
    let packages = PathBuf::from(env::var_os(PACKAGES_VARIABLE).expect(PACKAGES_VARIABLE));
    if env::var_os(INSIDE_VARIABLE).is_none() {
        return run_isolated();
    }
    if let Err(cause) = check_isolation() {
        panic!("refusing to start adbd: {cause}");
    }

    let user = User::with_engines_only();
    let adb = user.path("bin/adb");
    let home = user.path("");
    let script = format!(
        "HOME={} ANDROID_ADB_SERVER_PORT={SERVER_PORT} LD_LIBRARY_PATH={} exec {} \"$@\"",
        home.display(),
        libraries(&packages),
        packages.join("usr/lib/android-sdk/platform-tools/adb").display(),
    );
    user.write_program("bin/adb", &script);
    let phone = StandIn::of(user, adb.parent().unwrap());
    let _server = start(Command::new(&adb).args(["nodaemon", "server"]), SERVER_PORT);
    let attach = || {
        let mut adbd = Command::new(packages.join("usr/lib/android-sdk/platform-tools/adbd"));
        adbd.env("ADBD_PORT", ADBD_PORT.to_string()).env("LD_LIBRARY_PATH", libraries(&packages));
        adbd.env("PATH", path_with(&scripts().join("phone"))).env("STAND_IN", phone.path(""));
        let adbd = start(&mut adbd, ADBD_PORT);
        Command::new(&adb).args(["connect", &format!("127.0.0.1:{ADBD_PORT}")]).status().unwrap();
        adbd
    };
    let adbd = attach();
    phone.run_llama_cpp();
    let forwards = Command::new(&adb).args(["forward", "--list"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&forwards.stdout).trim(), "");

    // Killing adbd drops the link in the middle of the phone's first round.
    phone.add_litert();
    let mut run = phone.set("hang", "").user.start(&format!("{} --adb", on_device(2)));
    phone.hung_engine();
    drop(adbd);
    run.says("has gone");
    let _adbd = attach();
    let results = run.wait().exits(0).results();
    let [here, there, graded_here, graded_there] = &results[..] else { panic!("{results:?}") };
    assert_eq!([&here["agent"], &here["tokens"]], [&"local".into(), &there["tokens"]]);
    assert_eq!(there["lost_attempts"], 1);
    assert_eq!(graded_here["input_digest"], graded_there["input_digest"]);
    assert_only_the_phone_s(there);
    assert_only_the_phone_s(graded_there);
    phone.assert_nothing_left_running();

    let compared = phone.user.run("compare latest --json").exits(0).json();
    let comparison = &compared["comparisons"][0];
    assert!(comparison["ratio"].as_f64() > Some(0.0), "{compared}");
    assert_has(comparison, "slab-9-");
    println!("{}", phone.user.run("show").exits(0).stdout);
    phone.user.run("cache prune --adb").exits(0);
    assert!(!phone.path("regatta").exists());
}

#[test]
fn the_test_with_the_real_adb_refuses_to_start_without_isolation() {
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([TEST, "--exact", "--ignored"])
        .env(INSIDE_VARIABLE, "1")
        .env(PACKAGES_VARIABLE, "/nowhere");
    let output = test.output().unwrap();
    assert!(!output.status.success());
    assert_has(String::from_utf8_lossy(&output.stdout), "refusing to start adbd");
}

/// The shipped plan, with a tiny model and few requests.
fn on_device(rounds: u32) -> String {
    let [model, questions] = ["litert-lm/tiny-random.litertlm", "gsm8k/test.jsonl"]
        .map(|name| sample(name).expect(name));
    format!(
        "run on-device --json --set rounds={rounds} --set engine.settings.backend=cpu --set model={} \
         --set workload.dataset={} --set workload.requests=2 --set workload.max_tokens=8",
        model.display(),
        questions.display(),
    )
}

/// Installs the engines while there is a network, and then runs the test again without one.
fn run_isolated() {
    gguf();
    let user = User::with_engines();
    user.run(&on_device(1)).exits(0);
    let isolate = user.path("isolate");
    let built =
        Command::new("cc").arg(scripts().join("isolate.c")).arg("-o").arg(&isolate).status();
    assert!(built.unwrap().success());
    let mut test = Command::new(isolate);
    test.arg(env::current_exe().unwrap()).args([TEST, "--exact", "--ignored", "--nocapture"]);
    assert!(test.env(INSIDE_VARIABLE, "1").status().unwrap().success());
}

/// A new namespace may have a few tunnels besides loopback, but it has no route through any of them.
fn check_isolation() -> Result<(), &'static str> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let parent = std::os::unix::process::parent_id().to_string();
    let has_route = read("/proc/self/net/route").lines().count() > 1
        || read("/proc/self/net/if_inet6").lines().any(|line| !line.ends_with(" lo"));
    if has_route || namespace("self") == namespace(&parent) {
        return Err("this is not a network namespace of its own with only loopback");
    }
    match socket(AddressFamily::Vsock, SockType::Stream, SockFlag::empty(), None) {
        Err(Errno::EPERM) => Ok(()),
        _ => Err("seccomp does not refuse vsock"),
    }
}

fn libraries(packages: &Path) -> String {
    let folder = packages.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
    format!("{0}:{0}/android", folder.display())
}

/// Starts a program, and waits until it listens on a loopback port.
fn start(command: &mut Command, port: u16) -> Daemon {
    let mut daemon = Daemon(command.stdin(Stdio::null()).spawn().unwrap());
    eventually("a daemon listens", || {
        assert_eq!(daemon.0.try_wait().unwrap(), None, "{command:?} ended");
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
    daemon
}
