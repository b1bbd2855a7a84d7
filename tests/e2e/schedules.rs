//! Schedules: when they fire, what they resolve again, and where their runs stand in the queue.

use std::{fs, process::Command, thread, time::Duration};

use jiff::{Timestamp, ToSpan as _};
use regatta_shared::{base::warning::Code, queue::capabilities, spec::engine::Launch};
use regatta_testkit::{Postgres, eventually};
use serde_json::Value;

use crate::{
    fake::{Fake, gated, healthy},
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
    scripted::{self, ScriptedFleet, WORKLOAD, plan},
};

/// The firings of the schedule `night`, oldest first.
pub(crate) fn firings(user: &User) -> Vec<Value> {
    let shown = user.run("schedule show night --json").exits(0).json();
    shown["firings"].as_array().unwrap().iter().rev().cloned().collect()
}

/// Waits until the schedule has fired `count` times with this outcome, and returns those firings.
fn wait_for(user: &User, outcome: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} firings are {outcome}"), || {
        let mut firings = firings(user);
        firings.retain(|firing| firing["outcome"] == outcome);
        (firings.len() >= count).then_some(firings)
    })
}

fn wait_for_run(user: &User, firing: &Value) -> Value {
    let line = format!("show {} --json", firing["run"].as_str().unwrap());
    eventually("the run ends", || {
        let result = user.run(&line).result();
        (result["status"] != "queued" && result["status"] != "running").then_some(result)
    })
}

fn runs(user: &User) -> Vec<Value> {
    user.run("runs --limit 999 --json").exits(0).json()["runs"].as_array().unwrap().clone()
}

fn time_ms(firing: &Value) -> i64 {
    firing["time_ms"].as_i64().unwrap()
}

#[test]
fn with_two_coordinators_of_which_one_is_killed_each_time_fires_once() {
    let postgres = Postgres::start();
    let [mut doomed, survivor] = Fleet::pair(&postgres);
    let through_doomed = doomed.admit(User::new(), "submit");
    let fleet = ScriptedFleet::joining(survivor, scripted::agent(), |round| round.at_tpot(10.0));
    through_doomed.write("plan.toml", plan(2, &["server"], WORKLOAD));
    let added = through_doomed.run("schedule add plan.toml --name night --every 2s --json");
    let created_ms = added.exits(0).json()["created_ms"].as_i64().unwrap();

    let before = wait_for(&fleet.user, "started", 3).len();
    doomed.coordinator = None;
    wait_for(&fleet.user, "started", before + 3);
    assert_eq!(fleet.json("schedule pause night")["paused"], true);

    let all = firings(&fleet.user);
    let times: Vec<_> = all.iter().map(|firing| time_ms(firing) - created_ms).collect();
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
    assert!(times[0] == 2_000 && times.iter().all(|time| time % 2_000 == 0), "{times:?}");
    let started: Vec<_> = all.iter().rev().filter(|firing| firing["run"].is_string()).collect();
    let runs = runs(&fleet.user);
    assert_eq!(runs.len(), started.len());
    for (run, firing) in runs.iter().zip(started) {
        assert_eq!(run["run"], firing["run"]);
        // No time is lost. The next is one period later, unless a busy machine had let that pass.
        let fired: Timestamp = run["created_at"].as_str().unwrap().parse().unwrap();
        if let Some(next_ms) = all.iter().map(time_ms).find(|time| *time > time_ms(firing)) {
            assert!(next_ms - 2_000 <= fired.as_millisecond(), "{times:?}");
        }
        assert_eq!(wait_for_run(&fleet.user, firing)["status"], "succeeded");
    }
}

#[test]
fn missed_times_give_one_run_which_needs_none_of_the_author_s_files() {
    let mut fleet = Fleet::start(None);
    let _agent = fleet.agent(User::new(), "--name a");
    let server = Fake::engine(healthy);
    let user = fleet.admit(User::new(), "submit");
    user.write("prompts.txt", "apples\npears\nplums\n");
    user.write("plan.toml", server.plan(1, &format!("{SMALL}\ndataset = 'prompts.txt'")));
    user.run("schedule add plan.toml --name night --every 1s").exits(0);
    fs::remove_file(user.path("prompts.txt")).unwrap();
    user.run("schedule pause night").exits(0);
    eventually("every run is judged", || {
        firings(&user)
            .iter()
            .all(|one| one["run"].is_null() || one["findings"].is_string())
            .then_some(())
    });
    user.run("schedule resume night").exits(0);

    fleet.coordinator = None;
    let stopped_ms = Timestamp::now().as_millisecond();
    thread::sleep(Duration::from_secs(4));
    let restarted_ms = Timestamp::now().as_millisecond();
    fleet.restart();
    let all = eventually("a time after the restart has fired", || {
        let all = firings(&user);
        all.iter().any(|firing| time_ms(firing) > restarted_ms).then_some(all)
    });
    let missed = all.iter().filter(|firing| (stopped_ms..restarted_ms).contains(&time_ms(firing)));
    assert!(missed.count() <= 1, "{all:#?}");
    // The run waited for the agent to connect again.
    assert!(all.iter().all(|firing| firing["outcome"] != "failed"), "{all:#?}");
    let catching_up =
        all.iter().rfind(|firing| time_ms(firing) < restarted_ms && firing["run"].is_string());
    assert_eq!(wait_for_run(&user, catching_up.unwrap())["status"], "succeeded");
    assert!(server.prompts().iter().any(|prompt| prompt.contains("plums")));
}

#[test]
fn runs_never_pile_up_and_a_person_s_run_goes_ahead() {
    let fleet = Fleet::start(None);
    let _agent = fleet.agent(User::new(), "--name a");
    let (server, arrivals, release) = gated();
    let user = fleet.admit(User::new(), "submit");
    let workload = |prompt| {
        format!("kind = 'serving'\nrequests = 1\nmax_tokens = 2\nwarmup = 0\nprompt = '{prompt}'")
    };
    user.write(
        "night.toml",
        format!("agents = ['a', 'typo']\n{}", server.plan(3, &workload("owl"))),
    );
    user.write("day.toml", server.plan(1, &workload("lark")));
    user.run("schedule add night.toml --name night --every 1s").complains(0, "matches `typo`");
    arrivals.recv().unwrap();
    assert_has(&firings(&user)[0]["note"], "matches `typo`");

    assert_has(&wait_for(&user, "busy", 2)[0]["note"], "had not ended");
    user.run("schedule run night").complains(1, "has not ended");
    assert_eq!(runs(&user).len(), 1);

    user.run("schedule pause night").exits(0);
    user.run("run day.toml --detach").exits(0);
    drop(release);
    assert_eq!(wait_for_run(&user, &firings(&user)[0])["rounds"], 3);
    let prompts = server.prompts();
    let birds: Vec<_> =
        prompts.iter().filter_map(|prompt| prompt.split_whitespace().last()).collect();
    assert_eq!(birds, ["owl", "lark", "owl", "owl"]);
}

#[test]
fn outside_its_hours_an_agent_takes_no_work_and_a_scheduled_run_waits() {
    let fleet = Fleet::start(None);
    let hour = |later: i64| (Timestamp::now() + later.hours()).strftime("%H").to_string();
    let flags = format!("--name a --hours {}-{}", hour(3), hour(5));
    let (agent, owner) = fleet.agent(User::new().with("TZ", "UTC"), &flags);
    let server = Fake::engine(healthy);
    let user = fleet.admit(User::new(), "submit");
    user.write("plan.toml", server.plan(1, SMALL) + "[guard]\nwait_for_agent_seconds = 1\n");
    user.run("run plan.toml").complains(2, "no agent is online");
    user.run("schedule add plan.toml --name night --every 1d --set agents=a").exits(0);
    let run = user.run("schedule run night --detach").exits(0).stdout;

    // A person's run has the same wait and started later, so its failure shows that the wait is over.
    drop(agent);
    user.run("run plan.toml --set agents=a").exits(1);
    assert_eq!(user.run(&format!("show {} --json", run.trim())).result()["status"], "queued");
    assert!(server.requests().is_empty());

    let agent = owner.start(&format!("agent --name a --hours {}-{}", hour(-1), hour(2)));
    assert_eq!(wait_for_run(&user, &firings(&user)[0])["status"], "succeeded");

    // The old hours no longer excuse the agent.
    drop(agent);
    assert_has(user.run("schedule run night").exits(1).stdout, "offline");
}

/// Makes a commit on the branch `main` of the user's folder `engine`, and returns its hash.
fn commit(user: &User) -> String {
    let script = "git init -q -b main engine && cd engine && \
                  git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m next && \
                  git rev-parse HEAD";
    let output =
        Command::new("sh").args(["-c", script]).current_dir(user.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn source_plan(repository: &str) -> String {
    format!(
        "[[model]]\nsource = 'm.gguf'\n[[engine]]\nkind = 'llama-cpp'\nsource = '{repository}'\n\
         ref = 'main'\n[[workload]]\n{WORKLOAD}"
    )
}

#[test]
fn a_branch_is_resolved_each_time_and_its_commits_share_one_history() {
    let author = User::new();
    let first = commit(&author);
    let repository = format!("file://{}", author.path("engine").display());
    let mut agent = scripted::agent();
    agent.inventory.capabilities = capabilities::offered(&regatta_agent::catalog());
    let coordinator = Fleet::with_flags(User::new(), &format!("--allow-source {repository}"));
    let fleet = ScriptedFleet::joining(coordinator, agent, |round| {
        let Launch::Source(source) = &round.task.engine.launch else { panic!("it has a source") };
        round.at_tpot(10.0).with_report(|report| report.facts.version.clone_from(&source.commit))
    });
    let user = &fleet.user;
    user.write("m.gguf", "GGUF").write("plan.toml", source_plan(&repository));
    user.run("schedule add plan.toml --name night --every 1s --if-changed").exits(0);
    fs::remove_file(user.path("m.gguf")).unwrap();

    wait_for(user, "unchanged", 1);
    let second = commit(&author);
    let started = wait_for(user, "started", 2);
    wait_for_run(user, &started[1]);
    let history = fleet.json(&format!("history {}", started[1]["run"].as_str().unwrap()));
    let entries = history["histories"][0]["entries"].as_array().unwrap();
    let versions: Vec<_> = entries.iter().map(|entry| entry["version"].as_str().unwrap()).collect();
    assert_eq!(versions, [first, second]);

    // A slow commit whose confirming run is disturbed is measured again, although nothing moves.
    fleet.set_script(|round| match round.number {
        5 => round.at_tpot(20.0).with_warning(Code::BusyMachine),
        _ => round.at_tpot(20.0),
    });
    commit(&author);
    wait_for(user, "confirming", 2);
}

#[test]
fn mistakes_are_refused_with_their_fix() {
    let fleet = Fleet::start(None);
    let user = fleet.admit(User::new(), "submit");
    user.write("plan.toml", plan(2, &["server"], WORKLOAD));
    let add = |flags: &str| user.run(&format!("schedule add plan.toml --name night {flags}"));
    for (flags, reason) in [
        ("--json", "--cron"),
        ("--every 6", "such as 6h"),
        ("--cron nightly", "five fields"),
        ("--cron @daily --time-zone Berlin", "such as Europe/Berlin"),
        ("--every 6h --time-zone UTC", "cannot be used with"),
        ("--every 6h --margin 200", "from 0 to 100%"),
        ("--every 6h --if-changed", "nothing in this plan that can change"),
        ("--every 6h --local", "schedules need a coordinator"),
    ] {
        add(flags).complains(2, reason);
    }
    commit(&user);
    let repository = format!("file://{}", user.path("engine").display());
    user.write("m.gguf", "GGUF").write("source.toml", source_plan(&repository));
    user.run("schedule add source.toml --name night --every 6h").complains(2, "--allow-source");

    add("--cron @monthly --time-zone Asia/Tokyo").complains(0, "no agent is online");
    add("--every 6h").complains(1, "remove it and add it again");
    assert_has(user.run("schedule list").exits(0).stdout, "@monthly in Asia/Tokyo");

    user.run("schedule remove night").exits(0);
    for command in ["show", "run", "pause", "resume", "remove"] {
        user.run(&format!("schedule {command} night")).complains(2, "there is no schedule");
    }
}
