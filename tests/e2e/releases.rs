//! What each release stored still opens whole. A folder in `tests/releases` has a home (its
//! database, and a spool with a round that was never delivered), an archive, and what that release
//! printed for them. None of those may ever be edited.

use std::{fs, path::Path};

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::{
    fake::{Fake, healthy},
    harness::User,
    lab::SMALL,
};

fn each_release(check: impl Fn(&Path)) {
    let folders: Vec<_> =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases")).unwrap().collect();
    assert!(!folders.is_empty());
    folders.into_iter().for_each(|folder| check(&folder.unwrap().path()));
}

fn unpacked(file: &Path) -> GzDecoder<fs::File> {
    GzDecoder::new(fs::File::open(file).unwrap())
}

/// Later releases may print more, but not less or other.
fn assert_prints_as_it_did(user: &User, release: &Path) {
    fn holds(now: &Value, then: &Value, place: &str) {
        match then {
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, value)| holds(&now[key], value, &format!("{place}.{key}"))),
            Value::Array(items) if now.as_array().is_some_and(|now| now.len() == items.len()) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(at, value)| holds(&now[at], value, &format!("{place}[{at}]")));
            }
            _ => assert_eq!(now, then, "{place}"),
        }
    }
    let printed: serde_json::Map<_, _> =
        serde_json::from_reader(unpacked(&release.join("printed.json.gz"))).unwrap();
    for (line, then) in &printed {
        let output = user.run(line).exits(0).stdout;
        holds(
            &serde_json::Deserializer::from_str(&output)
                .into_iter::<Value>()
                .map(Result::unwrap)
                .collect(),
            then,
            line,
        );
    }
}

#[test]
fn each_release_s_database_opens_and_its_spool_is_delivered() {
    each_release(|release| {
        let user = User::new();
        tar::Archive::new(unpacked(&release.join("home.tar.gz")))
            .unpack(user.path("home"))
            .unwrap();
        assert_prints_as_it_did(&user, release);
        let cut_short = user.run("show --json").exits(0).result();
        assert_eq!(cut_short["rounds"], 0);
        user.run_plan(&Fake::engine(healthy).plan(1, SMALL)).exits(0);
        let delivered =
            user.run(&format!("show {} --json", cut_short["run"].as_str().unwrap())).result();
        assert_eq!(
            (delivered["status"].as_str(), delivered["requests"]["completed"].as_u64()),
            (Some("succeeded"), Some(3))
        );
    });
}

#[test]
fn each_release_s_archive_imports() {
    each_release(|release| {
        let user = User::new();
        user.write("archive.gz", fs::read(release.join("archive.jsonl.gz")).unwrap())
            .run("import archive.gz")
            .exits(0);
        assert_prints_as_it_did(&user, release);
    });
}
