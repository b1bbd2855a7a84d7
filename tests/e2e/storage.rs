//! A database that is full, read-only, locked, or written by two calls at once.

use std::{fs, process::Command};

use regatta_proto::v1::{self, result_service_client::ResultServiceClient};
use regatta_testkit::Postgres;
use sqlx::{Connection as _, SqliteConnection};
use tokio::runtime::Runtime;

use crate::{
    fake::{Fake, healthy},
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
    releases::{each_release, restore_home},
};

/// A user in `owner`'s home, whose commands start through a shell script. `$REGATTA` is the binary.
fn through_script(owner: &User, script: &str) -> User {
    let user = User::new()
        .with("REGATTA", env!("CARGO_BIN_EXE_regatta"))
        .with("REGATTA_HOME", owner.path("home").to_str().unwrap());
    let program = user.write_program("regatta", script).path("regatta");
    user.with_program(&program)
}

/// Runs `check` as a user who can read `owner`'s home and cannot write to it.
fn while_read_only(owner: &User, check: impl FnOnce(&User)) {
    let chmod = |mode| {
        let status = Command::new("chmod").args(["-R", mode]).arg(owner.path("home")).status();
        assert!(status.unwrap().success());
    };
    // Root ignores permissions unless it gives up its capabilities.
    let script = r#"[ "$(id -u)" = 0 ] && drop='setpriv --bounding-set=-all --inh-caps=-all'
        exec $drop "$REGATTA" "$@""#;
    let reader = through_script(owner, script);
    let temporary = reader.path("temporary");
    fs::create_dir(&temporary).unwrap();
    chmod("a-w");
    check(&reader.with("TMPDIR", temporary.to_str().unwrap()));
    chmod("u+w");
}

#[test]
fn a_local_run_on_a_full_disk_fails_with_the_cause_and_keeps_its_finished_rounds() {
    let server = Fake::engine(healthy);
    let owner = User::new();
    // No file can grow beyond 2 MB. The database's log has half of that with the schema alone.
    let cramped = through_script(&owner, r#"trap '' XFSZ; ulimit -f 4000; exec "$REGATTA" "$@""#);
    cramped.run_plan(&server.plan(20, SMALL)).complains(1, "cannot store results");

    let rounds = cramped.run("show --json").exits(0).result()["rounds"].as_u64().unwrap();
    assert!((1..20).contains(&rounds), "{rounds}");
    let retried = owner.run("retry --json").exits(0).result();
    assert_eq!(retried["requests"]["completed"], 20 * 3);
}

#[test]
fn a_read_only_home_is_read_as_before_and_refuses_only_writes() {
    let server = Fake::engine(healthy);
    let plan = server.plan(2, SMALL);
    let owner = User::new();
    owner.run_plan(&plan).exits(0);
    let commands = ["show --json", "show --samples", "runs --json", "logs", "export latest"];
    let before = commands.map(|command| owner.run(command).exits(0).stdout);

    while_read_only(&owner, |reader| {
        assert_eq!(commands.map(|command| reader.run(command).exits(0).stdout), before);
        reader.run("export latest --format archive --output runs.gz").exits(0);
        reader.run("void latest --reason fan").complains(1, "can only be read");
        reader.run_plan(&plan).complains(1, "can only be read");
        assert_has(reader.run("check plan.toml").stderr, "can only be read");
    });
}

#[test]
fn a_read_only_backup_keeps_the_results_that_are_only_in_its_log() {
    let owner = User::new();
    let backup = User::new();
    owner.run("runs").exits(0);
    // While another connection is open, SQLite leaves new rows in the log.
    let runtime = Runtime::new().unwrap();
    let _connection = runtime.block_on(connect(&owner, "SELECT 1 FROM runs"));
    owner.write("one.csv", "model,decode_tok_s\nm,40\n").run("import one.csv").exits(0);
    fs::create_dir(backup.path("home")).unwrap();
    for file in ["home/regatta.db", "home/regatta.db-wal"] {
        fs::copy(owner.path(file), backup.path(file)).unwrap();
    }

    while_read_only(&backup, |reader| {
        assert_eq!(reader.run("show --json").exits(0).result()["model"], "m");
    });
}

#[test]
fn a_read_only_home_of_an_earlier_release_is_read_and_no_copy_of_it_remains() {
    each_release(|release| {
        let owner = User::new();
        restore_home(&owner, release);
        let mut runs = Vec::new();
        while_read_only(&owner, |reader| {
            runs = run_ids(reader);
            assert_eq!(fs::read_dir(reader.path("temporary")).unwrap().count(), 0);
        });
        assert!(!runs.is_empty());
        assert_eq!(runs, run_ids(&owner));
    });
}

#[test]
fn commands_that_only_read_work_while_another_holds_the_write_lock() {
    let owner = User::new();
    owner.run_plan(&Fake::engine(healthy).plan(1, SMALL)).exits(0);
    let runtime = Runtime::new().unwrap();
    let _writer = runtime.block_on(connect(&owner, "BEGIN IMMEDIATE"));
    assert_eq!(run_ids(&owner).len(), 1);
    assert_eq!(owner.run("show --json").exits(0).result()["requests"]["completed"], 3);
}

#[test]
fn two_voids_at_once_leave_the_place_to_the_result_that_is_not_void() {
    let postgres = Postgres::start();
    let fleet = Fleet::start(Some(&postgres));
    let _agent = fleet.agent(User::new(), "--name a");
    let user = fleet.admit(User::new(), "submit");
    let server = Fake::engine(healthy);
    let [first, second, third] =
        [(); 3].map(|()| user.run_plan(&server.plan(1, SMALL)).exits(0).result());
    let text = |result: &serde_json::Value, key| result[key].as_str().unwrap().to_owned();

    regatta_load::install_tls_provider();
    let token = fleet.token("submit").parse().unwrap();
    Runtime::new().unwrap().block_on(async {
        let client =
            ResultServiceClient::new(regatta_client::connect(&fleet.address, &token).unwrap());
        let void = async |result, reason: Option<&str>| {
            let reason = reason.map(str::to_owned);
            let request = v1::VoidResultsRequest { target: text(result, "run"), reason };
            client.clone().void_results(request).await.unwrap();
        };
        let holder = async || {
            let workload_digest = text(&first, "workload_digest");
            let request = v1::GetRankingRequest { workload_digest, ..Default::default() };
            let ranking = client.clone().get_ranking(request).await.unwrap().into_inner().ranking;
            ranking.unwrap().places.remove(0).side.unwrap().job
        };
        // Without a lock, about half of such races go wrong.
        for _ in 0..25 {
            tokio::join!(void(&second, Some("fan")), void(&third, Some("fan")));
            assert_eq!(holder().await, first["job"]);
            tokio::join!(void(&second, None), void(&third, None));
            assert_eq!(holder().await, third["job"]);
        }
    });
}

fn run_ids(user: &User) -> Vec<serde_json::Value> {
    let listed = user.run("runs --json").exits(0).json();
    listed["runs"].as_array().unwrap().iter().map(|run| run["run"].clone()).collect()
}

/// Opens the user's database as another program would, and runs one statement.
async fn connect(user: &User, statement: &'static str) -> SqliteConnection {
    let url = format!("sqlite://{}", user.path("home/regatta.db").display());
    let mut connection = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(statement).execute(&mut connection).await.unwrap();
    connection
}
