//! Machines that come and go: an agent that exits when idle, alone and in a Slurm allocation.

use std::{
    fs::{self, File},
    process::{Child, Command},
};

use regatta_testkit::{eventually, free_port};
use serde_json::json;

use crate::{
    engine_cache::gguf,
    fake::{Fake, healthy},
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
    results::items,
};

#[test]
fn an_agent_stays_for_a_whole_study_and_then_leaves() {
    let fleet = Fleet::start(None);
    let (first_visit, home) = fleet.agent(User::new(), "--name visitor --exit-when-idle 0");
    first_visit.wait().exits(0);

    let user = fleet.admit(User::new(), "submit");
    let server = Fake::engine(healthy);
    user.write("plan.toml", format!("agents = ['visitor']\n{}", server.plan(2, SMALL)));
    user.run("capacity plan.toml --max 4 --ttft-ms 600000 --detach").exits(0);
    // With no patience at all, the agent would leave in any gap between two runs.
    home.run("agent --name visitor --exit-when-idle 0").exits(0);

    let study = user.run("studies --json").exits(0).json()["studies"][0].take();
    assert_eq!(study["outcome"], "succeeded");
    assert_eq!(items(&user.run("runs --json").exits(0).json()["runs"]).len(), 3);
}

/// A cluster of one node on loopback, with no authentication. Dropping it stops its daemons.
struct Slurm {
    folder: User,
    daemons: Vec<Child>,
}

impl Slurm {
    fn start() -> Self {
        let folder = User::new();
        let root = folder.path("").display().to_string();
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser=root\n\
             AuthType=auth/none\nCredType=cred/none\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
             SlurmctldPort={}\nSlurmdPort={}\n\
             StateSaveLocation={root}\nSlurmdSpoolDir={root}\n\
             SlurmctldPidFile={root}/slurmctld.pid\nSlurmdPidFile={root}/slurmd.pid\n\
             NodeName=n1 NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=1\n\
             PartitionName=p Nodes=n1 Default=YES State=UP\n",
            free_port(),
            free_port()
        );
        folder.write("slurm.conf", settings);
        let mut slurm = Self { folder, daemons: Vec::new() };
        for (program, flags) in [("slurmctld", "-D"), ("slurmd", "-D -N n1")] {
            let log = File::create(slurm.folder.path(&format!("{program}.log"))).unwrap();
            let daemon = slurm.command(program).args(flags.split(' ')).stderr(log).spawn();
            slurm.daemons.push(daemon.expect("Slurm is installed"));
        }
        eventually("the node is idle", || {
            let state = slurm.command("sinfo").args(["--noheader", "--format=%t"]).output();
            (state.unwrap().stdout.trim_ascii() == b"idle").then_some(())
        });
        slurm
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("SLURM_CONF", self.folder.path("slurm.conf")).current_dir(self.folder.path(""));
        command
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        let _ = self.command("scancel").arg("--partition=p").status();
        for daemon in &mut self.daemons {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }
}

#[test]
#[ignore = "needs root, and Slurm's slurmctld, slurmd and client on the PATH"]
fn a_plan_runs_through_slurm_and_the_agent_leaves_by_itself() {
    let plan = format!(
        "rounds = 2\n[[model]]\nsource = '{}'\n[[engine]]\nkind = 'llama-cpp'\nversion = '9222'\n\
         [[workload]]\nkind = 'fixed'\nprompt_tokens = 16\noutput_tokens = 4\nrequests = 2\nwarmup = 0",
        gguf().display()
    );
    let fleet = Fleet::start(None);
    let slurm = Slurm::start();
    slurm.folder.write("plan.toml", plan);
    let job = slurm
        .command("sbatch")
        .args(["--wait", "--output=job.out", "--error=job.log"])
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/slurm/run-plan"), "plan.toml"])
        .env("REGATTA", env!("CARGO_BIN_EXE_regatta"))
        .env("REGATTA_HOME", slurm.folder.path("home"))
        .env("REGATTA_CACHE", slurm.folder.path("cache"))
        .env("REGATTA_NODE_CACHE", regatta_testkit::cache())
        .env("REGATTA_COORDINATOR", &fleet.address)
        .env("REGATTA_TOKEN", fleet.token("submit"))
        .env("REGATTA_AGENT_TOKEN", fleet.token("agent"))
        .envs([("REGATTA_IDLE_SECONDS", "30"), ("REGATTA_REMEASURE", "0")])
        .status();
    let log = fs::read_to_string(slurm.folder.path("job.log")).unwrap();
    assert!(job.unwrap().success(), "{log}");
    assert_has(log, "leaving, because no work is left");

    let reader = fleet.admit(User::new(), "read");
    let result = reader.run("show --json").exits(0).result();
    assert_eq!([&result["agent"], &result["status"]], ["n1", "succeeded"]);
    assert_eq!(result["requests"]["completed"], 4);
    assert_eq!(result["hardware"]["cpu"]["logical_cores"], 1);
    assert_eq!(reader.run("agents --json").exits(0).json()["agents"][0]["online"], json!(false));
}
