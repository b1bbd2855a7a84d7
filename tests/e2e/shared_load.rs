//! One server, loaded from several agents. Each agent has an API key of its own, by which the server
//! knows who sent each request.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::{Command, Stdio},
    sync::Barrier,
    time::Duration,
};

use nix::sys::signal::Signal;
use regatta_host::ProcessGroup;
use regatta_testkit::{Postgres, eventually, free_port};
use serde_json::{Value, json};

use crate::{
    engine_cache::{gguf, llama_cpp, lock_machine},
    fake::{Fake, Request, gated, healthy},
    harness::{Running, User, assert_has},
    lab::Fleet,
    results::{all_warnings, items},
    views::Database,
};

const KEY_PREFIX: &str = "key-of-agent-";
const TWO_STREAMS: &str =
    "kind = 'serving'\nrequests = 4\nconcurrency = 2\nmax_tokens = 2\nwarmup = 0";

fn agent(fleet: &Fleet, name: &str) -> (Running, User) {
    let host = User::new().with("REGATTA_API_KEY", &format!("{KEY_PREFIX}{name}"));
    fleet.agent(host, &format!("--name {name}"))
}

fn shared(plan: &str) -> String {
    format!("share_load = true\n{plan}")
}

fn sender(request: &Request) -> String {
    request.header("authorization").unwrap().split_once(KEY_PREFIX).unwrap().1.to_owned()
}

fn completions(fake: &Fake) -> Vec<Request> {
    Vec::from_iter(fake.requests().into_iter().filter(|request| request.body.is_object()))
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn three_agents_of_two_coordinators_send_each_request_once_and_make_one_result() {
    let postgres = Postgres::start();
    let [first, second] = Fleet::pair(&postgres);
    let _agents = [agent(&first, "a"), agent(&second, "b"), agent(&first, "c")];
    // No request is answered until four are in flight, which takes all three agents.
    let wave = Barrier::new(4);
    let fake = Fake::engine(move |request, response| {
        wave.wait();
        healthy(request, response);
    });
    let user = first.admit(User::new(), "submit");
    let plan = fake
        .plan(2, "kind = 'serving'\nrequests = 12\nconcurrency = 4\nmax_tokens = 4\nwarmup = 0");
    let [result] = &user.run_plan(&shared(&plan)).exits(0).results()[..] else { panic!() };

    let mut received = BTreeMap::<String, u32>::new();
    for request in completions(&fake) {
        *received.entry(sender(&request)).or_default() += 1;
    }
    assert_eq!(json!(received), json!({"a": 12, "b": 6, "c": 6}));
    assert_eq!(BTreeSet::from_iter(fake.prompts()).len(), 24);
    assert_eq!([&result["agent"], &result["partners"]], [&json!("a"), &json!(["b", "c"])]);
    assert_eq!(column(items(&result["shares"]), "requests"), json!([12, 6, 6]));
    assert_eq!(result["requests"]["completed"], 24);
    assert_eq!(result["metrics"]["peak_concurrency"].as_f64().map(|peak| peak >= 4.0), Some(true));
    assert!(result["clock_uncertainty_ms"].as_f64().unwrap() >= 2.0);
    assert_eq!(column(&user.samples(), "request"), Value::from_iter((0..12).chain(0..12)));
    assert_has(user.run("show").exits(0).stdout, "sent by a, b, c, whose clocks");
    assert_has(user.run("check plan.toml").exits(0).stdout, "a+b+c");

    let request = json!({"run": result["run"]});
    let reply =
        second.grpcurl(Some(&second.token("read")), &request, "regatta.v1.RunService/GetRun");
    let reply: Value = reply.parse().unwrap();
    assert_eq!(
        reply["results"][0]["clockUncertaintyMs"].as_f64(),
        result["clock_uncertainty_ms"].as_f64()
    );
    user.run("export latest --format archive --output run.gz").exits(0);
    let elsewhere = User::new();
    elsewhere.run(&format!("import {}", user.path("run.gz").display())).exits(0);
    assert_eq!(&elsewhere.run("show --json").exits(0).result(), result);
    for database in
        [Database::Postgres(&postgres), Database::Sqlite(elsewhere.path("home/regatta.db"))]
    {
        let shares = database.rows("SELECT * FROM report_shares ORDER BY agent");
        assert_eq!(column(&shares, "requests"), json!([12, 6, 6]));
        assert_eq!(database.rows("SELECT request FROM report_requests").len(), 24);
    }

    let alone = user.run_plan(&format!("agents = ['a']\n{plan}")).exits(0).result();
    for same in ["workload_digest", "input_digest", "tokens"] {
        assert_eq!(alone[same], result[same], "{same}");
    }
    let line = format!("compare {} latest --json", result["run"].as_str().unwrap());
    let comparison = &user.run(&line).exits(0).json()["comparisons"][0];
    assert_has(&comparison["notes"], "different numbers of agents: 3 and 1");
}

#[test]
fn rates_bursts_traces_and_sessions_are_the_same_as_from_one_agent() {
    let fleet = Fleet::start(None);
    let _agents = [agent(&fleet, "a"), agent(&fleet, "b")];
    let fake = Fake::engine(healthy);
    let user = fleet.admit(User::new(), "submit");
    let row =
        |ms: u32| json!({"timestamp": ms, "input_length": 40, "output_length": 2, "hash_ids": [1]});
    user.write("trace.jsonl", [0, 10, 10, 70, 90].map(|ms| format!("{}\n", row(ms))).concat());
    let workloads = [
        "kind = 'conversation'\nsessions = 4\nmax_turns = 3\nrate = 50\nmax_tokens = 2\nwarmup = 0",
        "kind = 'serving'\nrequests = 9\nrate = 80\nburstiness = 0.5\nmax_tokens = 2",
        "kind = 'trace'\ndataset = 'trace.jsonl'",
        // One of the agents has no stream.
        "kind = 'fixed'\nrequests = 2\nprompt_tokens = 64\noutput_tokens = 2",
    ];
    let plan = fake.plan(1, &workloads.join("\n[[workload]]\n"));
    let measure = |plan: String| {
        let results = user.run_plan(&plan).exits(0).results();
        let mut work = Vec::new();
        for sample in user.samples() {
            let place = ["request", "session", "turn", "input_tokens"];
            // The shared bytes begin with a marker, whose length differs from run to run.
            let shared = sample["shared_bytes"].as_u64().filter(|bytes| *bytes > 0);
            let new_bytes = shared.map(|bytes| sample["prompt_bytes"].as_u64().unwrap() - bytes);
            work.push((place.map(|name| sample[name].clone()), new_bytes));
        }
        // Only the first turn of a session in an open loop is due at a set time.
        let mut timed = user.samples();
        timed.truncate(timed.len() - 2);
        timed.retain(|sample| sample["turn"].as_u64() <= Some(1));
        (work, column(&timed, "planned_ns"), column(&results, "input_digest"))
    };
    let together = measure(shared(&plan));

    let mut senders_by_session = BTreeMap::<String, Vec<String>>::new();
    for request in &completions(&fake)[..12] {
        let messages = items(&request.body["messages"]);
        let opening = messages.iter().find(|message| message["role"] == "user").unwrap();
        senders_by_session.entry(opening.to_string()).or_default().push(sender(request));
    }
    let mut senders = Vec::from_iter(senders_by_session.into_values().map(|turns| turns.concat()));
    senders.sort_unstable();
    assert_eq!(senders, ["aaa", "aaa", "bbb", "bbb"]);
    assert_eq!(together, measure(format!("agents = ['a']\n{plan}")));
}

#[test]
fn a_round_that_loses_an_agent_or_is_cancelled_is_measured_again_by_all() {
    let fleet = Fleet::start(None);
    let _a = agent(&fleet, "a");
    let (b, host) = agent(&fleet, "b");
    let (fake, arrivals, release) = gated();
    let user = fleet.admit(User::new(), "submit");
    let both_are_sending = || arrivals.iter().take(2).count();
    user.write("plan.toml", shared(&fake.plan(1, TWO_STREAMS)))
        .run("run plan.toml --detach")
        .exits(0);
    both_are_sending();
    drop(b);
    let _b = host.start("agent --name b");
    both_are_sending();
    user.run("cancel latest").exits(0);

    let retry = user.start("retry latest --json");
    both_are_sending();
    drop(release);
    let result = retry.wait().exits(0).result();
    assert_eq!([&result["rounds"], &result["lost_attempts"]], [1, 1]);
    assert_eq!(column(&user.samples(), "request"), json!([0, 1, 2, 3]));
    let prompts = fake.prompts();
    assert_eq!(BTreeSet::from_iter(&prompts).len(), prompts.len(), "no prompt is sent twice");
    assert_eq!(user.run("rerun --json").exits(0).result()["partners"], json!(["b"]));
}

#[test]
fn an_agent_that_starts_late_is_named_and_rules_out_a_verdict() {
    let fleet = Fleet::start(None);
    let _a = agent(&fleet, "a");
    let (b, _host) = agent(&fleet, "b");
    let (fake, arrivals, release) = gated();
    let user = fleet.admit(User::new(), "submit");
    let workload = "kind = 'fixed'\nprompt_tokens = 64\noutput_tokens = 2\ndepth = 64\n\
                    requests = 2\nconcurrency = 2\nwarmup = 0";
    let run =
        user.write("plan.toml", shared(&fake.plan(1, workload))).start("run plan.toml --json");

    // The first agent is held while it loads the `depth`, until the second is ready and frozen.
    arrivals.recv().unwrap();
    let database = Database::Sqlite(fleet.owner.path("home/regatta.db"));
    eventually("b is ready", || database.rows("SELECT id FROM attempts WHERE barrier = 3").pop());
    b.signal(Signal::SIGSTOP);
    drop(release);
    eventually("a has measured", || {
        database.rows("SELECT id FROM attempts WHERE state = 'delivered'").pop()
    });
    std::thread::sleep(Duration::from_millis(200));
    b.signal(Signal::SIGCONT);

    let result = run.wait().exits(0).result();
    assert!(all_warnings(&result).contains(&"late_start"), "{}", result["warnings"]);
    assert_has(&result["warnings"], "agent b started");
    assert!(result["shares"][1]["start_delay_ms"].as_f64().unwrap() >= 200.0);
}

#[test]
fn a_capacity_search_has_one_curve_for_all_agents() {
    let fleet = Fleet::start(None);
    let _agents = [agent(&fleet, "a"), agent(&fleet, "b")];
    let fake = Fake::engine(healthy);
    let user = fleet.admit(User::new(), "submit");
    user.write("plan.toml", shared(&fake.plan(1, TWO_STREAMS)));
    let search = user.run("capacity plan.toml --max 4 --ttft-ms 600000 --json").exits(0).json();
    let [curve] = items(&search["curves"]) else { panic!("{search}") };
    assert_eq!(curve["capacity"].as_f64(), Some(4.0));
    assert_eq!(sender_names(&fake), ["a", "b"]);
}

fn sender_names(fake: &Fake) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(completions(fake).iter().map(sender)))
}

#[test]
fn a_load_that_cannot_be_shared_is_refused_with_the_fix() {
    let user = User::new();
    let fake = Fake::engine(healthy);
    let plan = shared(&fake.plan(1, TWO_STREAMS));
    user.run_plan(&plan).complains(2, "needs 2 to 64 agents");
    user.run_plan(&format!("devices = 'each'\n{plan}")).complains(2, "remove `devices`");
    let private = format!("{plan}[[engine]]\nkind = 'llama-cpp'");
    user.run_plan(&private).complains(2, "give the engine llama-cpp a `url`");
    assert!(completions(&fake).is_empty());
}

#[test]
fn two_agents_load_a_real_llama_server() {
    let model = gguf();
    let _lock = lock_machine();
    let port = free_port();
    let mut llama = Command::new(llama_cpp().join("llama-server"));
    llama.arg("--model").arg(model).stdout(Stdio::null()).stderr(Stdio::null());
    llama.args(
        format!("--port {port} --parallel 2 --ctx-size 1024 --threads 1 --metrics").split(' '),
    );
    let _server = ProcessGroup::spawn(llama).unwrap();
    let url = format!("http://127.0.0.1:{port}");
    eventually("llama-server is ready", || {
        let health = ["-sf", "--noproxy", "*", &format!("{url}/health")];
        Command::new("curl").args(health).output().unwrap().status.success().then_some(())
    });

    let fleet = Fleet::start(None);
    let _agents = [agent(&fleet, "a"), agent(&fleet, "b")];
    let plan = format!(
        "rounds = 1\n[[model]]\nname = 'smol'\n[[engine]]\nkind = 'openai'\nurl = '{url}/v1'\n\
         [[workload]]\nkind = 'fixed'\nprompt_tokens = 48\noutput_tokens = 4\nrequests = 4\n\
         concurrency = 2\nwarmup = 1"
    );
    let result = fleet.admit(User::new(), "submit").run_plan(&shared(&plan)).exits(0).result();
    assert_eq!(column(items(&result["shares"]), "requests"), json!([2, 2]));
    assert_eq!([&result["requests"]["completed"], &result["tokens"]["output"]], [4, 16]);
    assert_eq!(result["engine_facts"]["server"], "llama-cpp");
    assert!(!all_warnings(&result).contains(&"prompt_length"), "{}", result["warnings"]);
}
