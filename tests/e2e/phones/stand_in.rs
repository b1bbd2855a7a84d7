//! A stand-in phone, which is the scripts in `tests/android` and a folder with their state.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use regatta_testkit::eventually;
use serde_json::Value;

use crate::{
    engine_cache::{gguf, llama_cpp},
    harness::{User, assert_has},
    processes::processes,
};

pub(super) const SERIAL: &str = "SERIAL0042";
pub(super) const NATIVE: &str =
    "[[workload]]\nkind = 'native'\nprompt_tokens = 16\noutput_tokens = 8\nrequests = 2\n";
pub(super) const MODEL_BYTES: usize = 2 << 20;

/// The owner of a computer with one phone attached.
pub(super) struct StandIn {
    pub(super) user: User,
}

pub(super) fn scripts() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/android")
}

/// The PATH with a folder before all others.
pub(super) fn path_with(folder: &Path) -> String {
    format!("{}:{}", folder.display(), env::var("PATH").unwrap())
}

impl StandIn {
    pub(super) fn new() -> Self {
        Self::of(User::new(), &scripts().join("computer"))
    }

    /// `adb_folder` has the `adb` that the user runs.
    pub(super) fn of(user: User, adb_folder: &Path) -> Self {
        let state = user.path("phone");
        fs::create_dir(&state).unwrap();
        let state = state.to_str().unwrap();
        let user = user.with("PATH", &path_with(adb_folder)).with("STAND_IN", state);
        let phone = Self { user: user.with("REGATTA_PHONE_FOLDER", state) };
        phone.set("available-kib", "8000000").set("battery", "80");
        phone.set("low-power", "0").set("thermal-status", "0").plug_in(1);
        phone
    }

    /// Changes a file of the phone's state. The scripts never see it half written.
    pub(super) fn set(&self, name: &str, value: &str) -> &Self {
        self.user.write("state", format!("{value}\n"));
        fs::rename(self.user.path("state"), self.path(name)).unwrap();
        self
    }

    pub(super) fn get(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.user.path("phone").join(name)
    }

    pub(super) fn plug_in(&self, transport: u32) {
        self.set("listing", &format!("{SERIAL} device usb:1-1 transport_id:{transport}"));
    }

    pub(super) fn unplug(&self) {
        self.set("listing", "");
    }

    pub(super) fn add_litert(&self) {
        symlink(scripts().join("litert"), self.user.path("litert")).unwrap();
        self.user.run("engine add litert litert --adb").exits(0);
    }

    /// Adds the stand-in for LiteRT-LM, and writes `plan.toml` with it. `rest` follows the engine's
    /// kind. The model's name would run a command if a shell read it.
    pub(super) fn with_plan(rest: &str) -> Self {
        let phone = Self::new();
        phone.add_litert();
        let mut model = b"LITERTLM".to_vec();
        model.resize(MODEL_BYTES, 0);
        phone.user.write("it's $(touch ran).litertlm", model);
        let plan = format!(
            "rounds = 1\nagents = ['os=android,phone=slab,android>=15']\n[[model]]\nname = 'm'\n\
             source = \"it's $(touch ran).litertlm\"\n[[engine]]\nkind = 'litert-lm'\n{rest}"
        );
        phone.user.write("plan.toml", plan);
        phone
    }

    /// Runs the real llama-bench and llama-server at the far end, and checks their results.
    pub(super) fn run_llama_cpp(&self) {
        for program in ["llama-server", "llama-bench"] {
            let script = format!("exec {} \"$@\"", llama_cpp().join(program).display());
            self.user.write_program(&format!("llama/{program}"), &script);
        }
        self.user.run("engine add llama llama --adb").exits(0);
        let model = "it's $(touch ran).gguf";
        symlink(gguf(), self.user.path(model)).unwrap();
        let plan = format!(
            "rounds = 1\nagents = ['os=android']\n[[model]]\nname = 'm'\nsource = \"{model}\"\n\
             [[engine]]\nkind = 'llama-cpp'\nsettings = {{ threads = 1, gpu_layers = 0 }}\n{NATIVE}\
             [[workload]]\nkind = 'fixed'\nprompt_tokens = 16\noutput_tokens = 4\nrequests = 2"
        );
        let results = self.user.write("llama.toml", plan).run("run llama.toml --adb --json");
        let results = results.exits(0).results();
        let [native, served] = &results[..] else { panic!("{results:?}") };
        assert_eq!(
            [&native["tokens"]["output"], &served["tokens"]["output"]],
            [16, 8],
            "{results:?}"
        );
        assert!(served["metrics"]["link_delay_ms"].as_f64() > Some(0.0), "{served}");
        assert!(served["metrics"]["peak_memory_bytes"].as_f64() > Some(50e6), "{served}");
        results.iter().for_each(assert_only_the_phone_s);
        assert_has(self.user.run("show").exits(0).stdout, "the link to the phone adds");
        self.assert_nothing_left_running();
    }

    /// Waits until the engine that was told to hang does so, and returns its process id.
    pub(super) fn hung_engine(&self) -> u32 {
        eventually("the engine hangs", || self.get("hung").trim().parse().ok())
    }

    pub(super) fn assert_nothing_left_running(&self) {
        let root = self.path("regatta/").display().to_string();
        eventually("no program is left on the phone", || {
            processes().iter().all(|process| !process.command_line.contains(&root)).then_some(())
        });
    }
}

/// Asserts that a result has the phone's hardware, no serial number, and none of the figures that
/// only this machine's sensors could give.
pub(super) fn assert_only_the_phone_s(result: &Value) {
    let hardware = &result["hardware"];
    assert_eq!([&hardware["os"], &hardware["cpu"]["model"]], ["android", "AC100"], "{result}");
    assert_eq!(hardware["cpu"]["logical_cores"], 7);
    assert_eq!(hardware["memory"]["total_bytes"], 11u64 << 30);
    assert!(hardware["memory"]["bandwidth_gb_s"].is_null() && result["peak"].is_null(), "{result}");
    for (metric, value) in result["metrics"].as_object().unwrap() {
        let is_the_host_s = ["ceiling", "power", "joule"].iter().any(|word| metric.contains(word));
        assert!(!is_the_host_s || value.is_null(), "{metric} is {value}");
    }
    assert!(!result.to_string().contains(SERIAL), "{result}");
}
