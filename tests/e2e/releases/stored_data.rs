//! What each release stored still opens whole: its databases, its spool and its archive.

use std::{fs, path::Path};

use serde_json::{Map, Value};

use super::{each_release, gunzip, newest_run, restore_home, restore_postgres};
use crate::{
    fake::{Fake, healthy},
    harness::User,
    lab::{Fleet, SMALL},
};

/// `printed` maps each command to the JSON values that the release printed for it.
fn assert_prints_as_it_did(user: &User, printed: &Path) {
    let printed: Map<_, _> = serde_json::from_reader(gunzip(printed)).unwrap();
    for (command, then) in &printed {
        let output = user.run(command).exits(0).stdout;
        let now = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
        assert_contains(&now.map(Result::unwrap).collect(), then, command);
    }
}

/// A later release may print more keys and more notes on a verdict, but it may not drop a key or change a value.
fn assert_contains(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, value) in then {
                let place = format!("{place}.{key}");
                assert_contains(now.get(key).expect(&place), value, &place);
            }
        }
        (Value::Array(now), Value::Array(then))
            if place.contains(".comparisons[") && place.ends_with(".notes") =>
        {
            assert!(now.starts_with(then), "{place}: {now:?} does not start with {then:?}");
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_contains(now, then, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn each_release_s_database_opens_and_its_spool_is_delivered() {
    each_release(|release| {
        let user = User::new();
        restore_home(&user, release);
        assert_prints_as_it_did(&user, &release.join("printed.json.gz"));
        let interrupted = user.run("show --json").exits(0).result();
        assert_eq!(interrupted["rounds"], 0);

        user.run_plan(&Fake::engine(healthy).plan(1, SMALL)).exits(0);
        let run = interrupted["run"].as_str().unwrap();
        let delivered = user.run(&format!("show {run} --json")).result();
        assert_eq!(delivered["status"], "succeeded");
        assert_eq!(delivered["requests"]["completed"], 3);
    });
}

#[test]
fn each_release_s_archive_imports() {
    each_release(|release| {
        let user = User::new();
        user.write("archive.gz", fs::read(release.join("archive.jsonl.gz")).unwrap());
        user.run("import archive.gz").exits(0);
        assert_prints_as_it_did(&user, &release.join("printed.json.gz"));
    });
}

#[test]
fn each_release_s_postgresql_database_opens_and_takes_new_work() {
    each_release(|release| {
        let postgres = restore_postgres(release);
        let fleet = Fleet::start(Some(&postgres));
        let user = fleet.admit(User::new(), "submit");
        assert_prints_as_it_did(&user, &release.join("postgres-printed.json.gz"));

        // The newest run is queued for the agent `lab`, and its server no longer runs.
        let show = format!("show {} --json", newest_run(&user));
        assert_eq!(user.run(&show).exits(0).result()["status"], "queued");
        fleet.owner.run("token revoke lab").exits(0);
        let _agent = fleet.agent(User::new(), "--name lab");
        user.run_plan(&Fake::engine(healthy).plan(2, SMALL)).exits(0);
        assert_eq!(user.run(&show).result()["status"], "failed");
    });
}
