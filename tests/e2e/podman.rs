//! llama-server in a real Podman container, from an image that the test makes.
#![cfg(target_os = "linux")]

use std::{path::PathBuf, process::Command};

use nix::sys::{
    resource::{Resource, getrlimit},
    signal::Signal,
};
use regatta_testkit::eventually;

use crate::{
    engine_cache::{gguf, llama_cpp},
    harness::{User, assert_has},
    processes::processes,
};

const IMAGE: &str = "localhost/regatta-test:1";
const VARIABLES: [(&str, &str); 2] =
    [("CONTAINERS_CONF", "containers.conf"), ("CONTAINERS_STORAGE_CONF", "storage.conf")];

/// A user whose Podman keeps everything in the user's folder, and asks little of the kernel.
fn with_podman() -> User {
    let user = User::with_engines();
    let folder = user.path("").display().to_string();
    let limit = |resource| getrlimit(resource).unwrap().1.min(4_096);
    let files = limit(Resource::RLIMIT_NOFILE);
    let tasks = limit(Resource::RLIMIT_NPROC);
    user.write(
        "storage.conf",
        format!("[storage]\ndriver = 'vfs'\ngraphroot = '{folder}graph'\nrunroot = '{folder}run'"),
    );
    user.write(
        "containers.conf",
        format!(
            "[containers]\nnetns = 'slirp4netns'\n\
             default_ulimits = ['nofile={files}:{files}', 'nproc={tasks}:{tasks}']\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'"
        ),
    );
    // The agent would prefer a Docker that works.
    user.write_program("bin/docker", "exit 1");
    let path = format!("{folder}bin:{}", std::env::var("PATH").unwrap());
    VARIABLES.iter().fold(user.with("PATH", &path), |user, (name, file)| {
        user.with(name, &format!("{folder}{file}"))
    })
}

fn podman(user: &User, arguments: &[&str]) -> String {
    let mut podman = Command::new("podman");
    podman.envs(VARIABLES.map(|(name, file)| (name, user.path(file)))).current_dir(user.path(""));
    let output = podman.args(arguments).output().expect("podman is on the PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The image holds llama-server and the libraries that it links to, under their paths here.
fn make_image(user: &User) {
    let server = llama_cpp().join("llama-server");
    let linked = String::from_utf8(Command::new("ldd").arg(&server).output().unwrap().stdout);
    let linked = linked.unwrap().replace("/bin/../", "/");
    let libraries = linked.split_whitespace().filter(|word| word.starts_with('/'));
    let mut archive = tar::Builder::new(std::fs::File::create(user.path("image.tar")).unwrap());
    for path in libraries.map(PathBuf::from).chain([server.clone()]) {
        archive.append_path_with_name(&path, path.strip_prefix("/").unwrap()).unwrap();
    }
    archive.finish().unwrap();
    let entrypoint = format!("ENTRYPOINT [{server:?}]");
    podman(user, &["import", "--change", &entrypoint, "image.tar", IMAGE]);
}

fn plan(workload: &str) -> String {
    format!(
        "rounds = 1\n[[model]]\nsource = {:?}\n[[engine]]\nkind = 'llama-cpp'\nimage = '{IMAGE}'\n\
         [[workload]]\nkind = 'fixed'\nprompt_tokens = 16\n{workload}",
        gguf()
    )
}

#[test]
#[ignore = "needs Podman, runc and slirp4netns"]
fn a_real_podman_container_is_measured_and_goes_when_its_agent_is_killed() {
    let user = with_podman();
    make_image(&user);
    let containers = || podman(&user, &["ps", "--all", "--no-trunc", "--format", "{{.Command}}"]);

    let result = user.run_plan(&plan("output_tokens = 16\nrequests = 2")).exits(0).result();
    assert_has(&result["engine_facts"]["build"], &format!("the image {IMAGE}, sha256:"));
    assert_eq!(result["tokens"]["output"], 32);
    let memory = &result["metrics"]["peak_memory_bytes"];
    println!("the container's peak memory was {memory} bytes");
    assert!(memory.as_u64() > Some(140 << 20), "{result}");
    assert_eq!(containers(), "");

    let run = user.write("long.toml", plan("requests = 100")).start("run long.toml");
    let server = llama_cpp().join("llama-server").display().to_string();
    let engine = eventually("the round's server runs", || {
        processes().into_iter().find(|process| {
            let line = &process.command_line;
            line.starts_with(&server) && line.contains("--metrics") && line.contains("0.0.0.0")
        })
    });
    assert_has(containers(), "--metrics");
    run.signal(Signal::SIGKILL);
    eventually("the container is removed", || containers().is_empty().then_some(()));
    assert!(processes().iter().all(|process| process.id != engine.id));
}
