//! Runs plans, a schedule and studies while agents, coordinators, the database and the links between
//! them fail at random.
//!
//! `REGATTA_CHAOS_FAULTS` sets the number of faults (12), and `REGATTA_CHAOS_SEED` picks others.

mod checks;

use std::{collections::BTreeMap, sync::Mutex, thread, time::Duration};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng as _},
};
use regatta_testkit::{Postgres, eventually};
use serde_json::{Value, json};

use self::checks::Totals;
use crate::{
    engine_cache::{gguf, lock_machine},
    fake::Fake,
    harness::{Running, User},
    lab::Fleet,
    processes::processes,
    proxy::{Link, Proxy},
    schedules::firings,
};

const AGENTS: usize = 3;
const ROUNDS: usize = 3;
const REQUESTS: usize = 4;
/// No request can miss a limit of 10 minutes, so the loads do not depend on the machine's speed.
const SEARCH: &str = "capacity search.toml --max 2 --ttft-ms 600000 --detach";
/// The search's second load has twice the requests of its first.
const MAX_REQUESTS: usize = 2 * REQUESTS;

struct Machine {
    host: User,
    proxies: [Proxy; 2],
    line: String,
    agent: Option<Running>,
    kills: usize,
}

#[test]
fn after_many_faults_every_round_is_whole_and_counted_once_and_no_engine_is_left() {
    let variable =
        |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let faults = variable("REGATTA_CHAOS_FAULTS", 12);
    let seed = variable("REGATTA_CHAOS_SEED", 1851);
    let model = gguf();
    let server = numbering_server();
    let mut postgres = Postgres::start();
    let _lock = lock_machine();
    let mut fleets = Fleet::pair(&postgres);
    let mut machines: Vec<_> = (0..AGENTS).map(|number| Machine::join(number, &fleets)).collect();
    let user = fleets[0].admit(User::new(), "submit");
    let workload = format!("kind = 'serving'\nrequests = {REQUESTS}\nmax_tokens = 2\nwarmup = 0");
    let names: Vec<_> = (0..AGENTS).map(|number| format!("a{number}")).collect();
    let plan = server
        .plan(ROUNDS as u32, &workload)
        .replace("'fake'", &format!("'fake'\nsource = {model:?}"));
    let engine = "[[engine]]\nkind = 'llama-cpp'\nsettings = { threads = 1 }";
    user.write("plan.toml", format!("agents = {names:?}\n{plan}{engine}"));
    user.write("search.toml", server.plan(1, &workload));
    user.write("night.toml", format!("agents = {names:?}\n{}", server.plan(1, &workload)));
    user.run("schedule add night.toml --name night --every 5s").exits(0);
    let runs = || {
        let listed = eventually("the coordinator answers", || {
            user.run("runs --limit 500 --json").stdout.parse::<Value>().ok()
        });
        listed["runs"].as_array().unwrap().clone()
    };
    let is_running = |runs: &[Value], name: &str| {
        runs.iter().any(|run| run["name"] == name && run["status"] == "running")
    };

    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    for fault in 0..faults {
        // People's runs go first, so they pause for the schedule during every second 20 faults.
        let listed = runs();
        if fault % 40 < 20 && !is_running(&listed, "plan") {
            user.run("run plan.toml --detach");
        }
        if fault % 10 == 0 && !is_running(&listed, "search") {
            user.run(&format!("{SEARCH} --set agents=a{}", fault as usize / 10 % AGENTS));
        }
        thread::sleep(Duration::from_millis(below(3_000) as u64));
        let machine = &mut machines[below(AGENTS)];
        let side = below(2);
        let outage = Duration::from_millis(below(1_500) as u64);
        // The first 6 faults are one of each kind, so that a short run has every kind.
        match if fault < 6 { fault as usize } else { below(6) } {
            0 => {
                machine.agent = None;
                machine.kills += 1;
                thread::sleep(outage);
                machine.agent = Some(machine.host.start(&machine.line));
            }
            1 => {
                fleets[side].coordinator = None;
                thread::sleep(outage);
                fleets[side].restart();
            }
            2 => {
                postgres.crash();
                thread::sleep(outage);
                postgres.resume();
            }
            kind => {
                let link = [Link::Cut, Link::Stalled, Link::BlackHole][kind - 3];
                machine.proxies.iter().for_each(|proxy| proxy.set(link));
                thread::sleep(outage);
                machine.proxies.iter().for_each(|proxy| proxy.set(Link::Open));
            }
        }
    }
    eventually("the schedule has started a run, and is paused", || {
        thread::sleep(Duration::from_secs(1));
        let has_started = runs().iter().any(|run| run["name"] == "night");
        (has_started && user.run("schedule pause night --json").stdout.contains("paused"))
            .then_some(())
    });
    let runs = eventually("every study has ended, and every run has ended and is judged", || {
        thread::sleep(Duration::from_secs(1));
        let is_judged = |firing: &Value| firing["run"].is_null() || firing["findings"].is_string();
        let is_settled = checks::studies(&user).iter().all(|study| study["outcome"] != "running")
            && firings(&user).iter().all(is_judged);
        Some(runs()).filter(|runs| is_settled && runs.iter().all(|run| run["status"] != "running"))
    });

    let mut totals = Totals::default();
    for run in &runs {
        totals.check_run(&user, run);
    }
    let times = checks::check_schedule(&user, &runs);
    let studies = checks::check_studies(&user, &runs);
    let Totals { rounds, lost, counted } = totals;
    let kills: usize = machines.iter().map(|machine| machine.kills).sum();
    let uncounted = server.prompts().len() - counted.len();
    assert!(rounds > 0 && uncounted <= kills * MAX_REQUESTS, "{uncounted} requests went missing");
    for machine in &machines {
        let folder = machine.host.path("cache").display().to_string();
        let mut left = processes();
        left.retain(|process| process.command_line.contains(&folder));
        assert_eq!(left, []);
    }
    println!(
        "{faults} faults ({kills} agents killed): {rounds} rounds counted, {lost} attempts \
         lost, {uncounted} requests sent again, {times} firings, {studies} studies"
    );
}

impl Machine {
    fn join(number: usize, fleets: &[Fleet; 2]) -> Self {
        let proxies = fleets.each_ref().map(|fleet| Proxy::to(&fleet.address));
        let [first, second] = [number, number + 1].map(|side| &proxies[side % 2].address);
        let flags = format!("--name a{number} --coordinator {first},{second}");
        let host =
            User::with_engines_unlocked().with("REGATTA_API_KEY", &format!("key-of-{number}"));
        let (agent, host) = fleets[0].agent(host, &flags);
        Self { host, proxies, line: format!("agent {flags}"), agent: Some(agent), kills: 0 }
    }
}

/// A server that numbers each agent's requests, and reports the number as the prompt's length. A
/// stored sample then shows which request it came from.
fn numbering_server() -> Fake {
    let serials = Mutex::new(BTreeMap::<String, u32>::new());
    Fake::engine(move |request, response| {
        let agent = request.header("authorization").unwrap().to_owned();
        let serial =
            *serials.lock().unwrap().entry(agent).and_modify(|serial| *serial += 1).or_insert(100);
        response.begin();
        thread::sleep(Duration::from_millis(300));
        response.token(" tick");
        response.token(" tick");
        response.end(json!({"prompt_tokens": serial, "completion_tokens": 2}));
    })
}
