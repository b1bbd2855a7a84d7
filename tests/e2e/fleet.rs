//! A coordinator and agents as separate processes, over TLS.

use std::{
    process::Command,
    sync::{Mutex, mpsc},
};

use nix::sys::signal::Signal;
use regatta_testkit::{Postgres, eventually, install};
use serde_json::{Value, json};

use crate::{
    fake::{Fake, healthy},
    harness::{Running, User, assert_has, gguf},
};

const SMALL: &str = "kind = 'serving'\nrequests = 3\nmax_tokens = 2\nwarmup = 0";

struct Fleet {
    owner: User,
    database: String,
    address: String,
    coordinator: Option<Running>,
}

impl Fleet {
    fn start(postgres: Option<&Postgres>) -> Self {
        let database =
            postgres.map(|server| format!(" --database-url {}", server.url)).unwrap_or_default();
        let mut fleet =
            Self { owner: User::new(), database, address: "127.0.0.1:0".into(), coordinator: None };
        fleet.restart();
        fleet
    }

    fn restart(&mut self) {
        self.coordinator = None;
        let mut coordinator =
            self.owner.start(&format!("coordinator --listen {}{}", self.address, self.database));
        self.address = coordinator.says("listening on ");
        self.coordinator = Some(coordinator);
    }

    fn token(&self, role: &str) -> String {
        let printed =
            self.owner.run(&format!("token create --role {role}{}", self.database)).exits(0).stdout;
        printed.strip_suffix('\n').unwrap().to_owned()
    }

    fn admit(&self, user: User, role: &str) -> User {
        user.with("REGATTA_COORDINATOR", &self.address).with("REGATTA_TOKEN", &self.token(role))
    }

    /// An agent that is online, and the user that it runs as.
    fn agent(&self, user: User, flags: &str) -> (Running, User) {
        let user = self.admit(user, "agent");
        let mut agent = user.start(&format!("agent {flags}"));
        agent.says("online as");
        (agent, user)
    }

    /// What `grpcurl` prints, on either stream.
    fn grpcurl(&self, token: Option<&str>, request: &Value, call: &str) -> String {
        let mut command = Command::new(install("grpcurl", "1.9.3", "*").join("grpcurl"));
        command
            .arg("-cacert")
            .arg(self.owner.path("home/ca.pem"))
            .args(["-d", &request.to_string()]);
        command.args(["-reflect-header", &format!("authorization: Bearer {}", self.token("read"))]);
        command.args(token.iter().flat_map(|token| {
            ["-rpc-header".to_owned(), format!("authorization: Bearer {token}")]
        }));
        let output = command.arg(&self.address).args(call.split(' ')).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}

/// A server that holds each completion until the test lets it go, and says when one has come.
fn gated() -> (Fake, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((arrived, has_arrived), (go, may_go)) = (mpsc::channel(), mpsc::channel());
    let may_go = Mutex::new(may_go);
    let fake = Fake::engine(move |request, response| {
        let _ = arrived.send(());
        let _ = may_go.lock().unwrap().recv();
        healthy(request, response);
    });
    (fake, has_arrived, go)
}

#[test]
fn two_agents_run_one_plan_on_real_llama_cpp_into_postgres() {
    let (postgres, model) = (Postgres::start(), gguf());
    let fleet = Fleet::start(Some(&postgres));
    // The second has only the engine, so the model can reach it only through the coordinator.
    let _agents = [
        fleet.agent(User::with_engines(), "--name one"),
        fleet.agent(User::with_engines_only(), "--name two --label site=lab"),
        fleet.agent(User::new(), "--name unused --label site=home"),
    ];
    let user = fleet.admit(User::new(), "submit");
    let entry = |text| json!({"id": text, "conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "."}]});
    user.write(
        "data.json",
        json!(["Why is the sky blue?", "Name three rivers.", "Write a poem."].map(entry))
            .to_string(),
    );
    let plan = format!(
        "rounds = 2\nagents = ['one', 'site=lab,cores>=1']\n[[model]]\nsource = '{}'\n[[engine]]\nkind = 'llama-cpp'\n\
         [[workload]]\nkind = 'serving'\ndataset = 'data.json'\nrequests = 3\nconcurrency = 2\nmax_tokens = 8",
        model.display()
    );
    let output = user.run_plan(&plan).exits(0);
    let [one, two] = &output.results()[..] else { panic!("{}", output.stdout) };
    assert_eq!([&one["agent"], &two["agent"]], ["one", "two"]);
    for same in ["/workload_digest", "/model_sha256", "/input_digest", "/tokens/input"] {
        assert_eq!(one.pointer(same), two.pointer(same));
    }
    assert_eq!(two["model_sha256"].as_str(), model.file_name().unwrap().to_str());
    assert_eq!((&two["requests"]["completed"], user.samples().len()), (&json!(6), 12));
    assert!(!fleet.owner.path("home/regatta.db").exists());

    let token = fleet.token("read");
    let call = |request: Value, method: &str| fleet.grpcurl(Some(&token), &request, method);
    assert_has(call(json!({}), "list"), "regatta.v1.RunService");
    assert_has(
        call(json!({}), "describe regatta.v1.RunService.GetRun"),
        "A run with its results so far.",
    );
    let runs: Value = call(json!({}), "regatta.v1.RunService/ListRuns").parse().unwrap();
    let run: Value = call(json!({"run": runs["runs"][0]["run"]}), "regatta.v1.RunService/GetRun")
        .parse()
        .unwrap();
    assert_eq!(run["results"][1]["workloadDigest"], two["workload_digest"]);
    assert_eq!(
        run["results"][1]["metrics"]["ttft_ms"]["distribution"]["p50"],
        two["metrics"]["ttft_ms"]["p50"]
    );
}

#[test]
fn every_call_needs_a_token_of_the_right_role_from_this_coordinator() {
    let fleet = Fleet::start(None);
    let list = |what: &str| fleet.grpcurl(None, &json!({}), what.trim());
    let services = list("list");
    let methods: String = services
        .lines()
        .filter(|it| it.starts_with("regatta"))
        .map(|it| list(&format!("list {it}")))
        .collect();
    let methods: Vec<_> = methods.lines().filter(|line| line.starts_with("regatta")).collect();
    assert_eq!(methods.len(), 18);
    methods.iter().for_each(|method| assert_has(list(method), "Unauthenticated"));
    assert_has(list("grpc.health.v1.Health/Check"), "SERVING");

    let plan = Fake::engine(healthy).plan(1, SMALL);
    fleet.admit(User::new(), "read").run_plan(&plan).complains(2, "no agent is online");
    let _agent = fleet.agent(User::new(), "--name a");
    fleet.admit(User::new(), "read").run_plan(&plan).complains(1, "--role submit");
    fleet.admit(User::new(), "agent").run("runs").complains(1, "this token has the role agent");
    fleet.admit(User::new(), "submit").run("agent --name b").complains(1, "--role agent");
    fleet.admit(User::new(), "admin").run_plan(&plan).exits(0);

    let foreign = User::new().run("token create --role admin").exits(0).stdout;
    let stranger = fleet.admit(User::new(), "read").with("REGATTA_TOKEN", &foreign);
    stranger.run("runs").complains(1, "the token is for another coordinator");
    stranger.run("agent --name c").complains(1, "the token is for another coordinator");
    let mut forged = fleet.token("admin");
    forged.replace_range(forged.len() - 9..forged.len() - 1, "AAAAAAAA");
    stranger.with("REGATTA_TOKEN", &forged).run("runs").complains(1, "does not know this token");
}

#[test]
fn a_detached_run_can_be_watched_and_cancelled_and_the_agent_goes_on() {
    let (fleet, (fake, has_arrived, go)) = (Fleet::start(None), gated());
    let (_agent, user) = (fleet.agent(User::new(), "--name a"), fleet.admit(User::new(), "submit"));
    let run =
        user.write("plan.toml", fake.plan(1, SMALL)).run("run plan.toml --detach").exits(0).stdout;
    has_arrived.recv().unwrap();
    let agent = &user.run("agents --json").exits(0).json()["agents"][0];
    assert_eq!(
        (&agent["name"], &agent["online"], &agent["run"]),
        (&json!("a"), &json!(true), &json!(run.trim()))
    );
    assert_eq!(
        user.run(&format!("cancel {} --json", run.trim())).exits(0).json()["status"],
        "cancelled"
    );
    user.run_plan(&Fake::engine(healthy).plan(1, SMALL)).exits(0);
    assert_eq!(fake.prompts().len(), 1);
    drop(go);
}

#[test]
fn a_round_outlives_its_coordinator() {
    let (mut fleet, (fake, has_arrived, go)) = (Fleet::start(None), gated());
    let (_agent, user) = (fleet.agent(User::new(), "--name a"), fleet.admit(User::new(), "submit"));
    let run = user.write("plan.toml", fake.plan(1, SMALL)).start("run plan.toml --json");
    has_arrived.recv().unwrap();
    fleet.coordinator = None;
    drop(go);
    eventually("the round is over", || (fake.prompts().len() == 3).then_some(()));
    fleet.restart();
    assert_eq!(run.wait().exits(0).result()["requests"]["completed"], 3);
    assert_eq!(fake.prompts().len(), 3, "nothing was measured twice");
}

#[test]
fn a_round_whose_agent_died_is_tried_again_when_it_is_back() {
    let (fleet, (fake, has_arrived, go)) = (Fleet::start(None), gated());
    let ((agent, host), user) =
        (fleet.agent(User::new(), "--name a"), fleet.admit(User::new(), "submit"));
    let mut run = user.write("plan.toml", fake.plan(1, SMALL)).start("run plan.toml --json");
    has_arrived.recv().unwrap();
    agent.signal(Signal::SIGKILL);
    run.says("waiting for a, offline");
    drop(go);
    let _agent = host.start("agent --name a");
    assert_eq!(run.wait().exits(0).result()["requests"]["completed"], 3);
    assert_has(user.run("logs").exits(0).stdout, "attempt 2");
}

#[test]
fn a_plan_cannot_take_a_variable_that_the_agent_s_owner_did_not_offer() {
    let (fleet, fake) = (Fleet::start(None), Fake::engine(healthy));
    let host = || User::new().with("LAB_KEY", "secret");
    let _agents = [
        fleet.agent(host(), "--name closed"),
        fleet.agent(host(), "--name open --allow-key LAB_KEY"),
    ];
    let plan = fake.plan(1, SMALL).replace("'openai'", "'openai'\napi_key_env = 'LAB_KEY'");
    let results = fleet.admit(User::new(), "submit").run_plan(&plan).exits(1).results();
    assert_has(&results[0]["reason"], "--allow-key LAB_KEY");
    assert_eq!((&results[1]["status"], fake.prompts().len()), (&json!("succeeded"), 3));
}

#[test]
fn two_local_runs_take_turns_and_one_can_be_cancelled_from_elsewhere() {
    let (user, (fake, has_arrived, _go)) = (User::new(), gated());
    let first = user.write("first.toml", fake.plan(1, SMALL)).start("run first.toml --json");
    has_arrived.recv().unwrap();
    let mut second =
        user.write("second.toml", Fake::engine(healthy).plan(1, SMALL)).start("run second.toml");
    second.says("Waiting for another run");
    user.run("cancel latest").exits(0);
    assert_eq!(first.wait().exits(1).result()["status"], "cancelled");
    second.wait().exits(0);
}

#[test]
fn a_paused_agent_takes_no_work_until_it_is_resumed() {
    let (fleet, server) = (Fleet::start(None), Fake::engine(healthy));
    let ((_agent, owner), user) =
        (fleet.agent(User::new(), "--name a"), fleet.admit(User::new(), "submit"));
    owner.run("pause").exits(0);
    eventually("it shows as paused", || {
        (user.run("agents --json").json()["agents"][0]["paused"] == true).then_some(())
    });
    let mut run = user
        .write("p.toml", format!("agents = 'a'\n{}", server.plan(1, SMALL)))
        .start("run p.toml");
    run.says("offline or paused");
    assert!(server.requests().is_empty());
    owner.run("resume").exits(0);
    run.wait().exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_card_that_its_owner_keeps_back_gets_no_job_and_the_reserve_stops_an_engine() {
    use crate::devices::{plan, with_two_gpus};
    let fleet = Fleet::start(None);
    let (agent, owner) =
        fleet.agent(with_two_gpus(User::with_engines()), "--name a --exclude-device e1:00.0");
    let user = fleet.admit(User::new(), "submit");
    let result = user.run_plan(&plan("", "")).exits(0).result();
    assert_eq!(result["metrics"]["peak_device_memory_bytes"], 2u64 << 30);
    assert_has(
        &user.run_plan(&plan("devices = 'e1:00.0'", "")).exits(1).result()["reason"],
        "keeps it out of reach",
    );
    owner.run("agent --name b --exclude-device e9:00.0").complains(2, "has no device");

    drop(agent);

    let mut wary = owner.start("agent --name c --reserve-mib 99999999");
    wary.says("online as");
    assert_has(&user.run_plan(&plan("agents = 'c'", "")).exits(1).result()["reason"], "in reserve");
}
