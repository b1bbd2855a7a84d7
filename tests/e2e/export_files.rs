//! The format that an export's file name asks for, and one CSV of several runs.

use std::fs;

use crate::{
    fake::{Fake, healthy},
    harness::{User, assert_has},
    lab::SMALL,
};

#[test]
fn a_file_s_name_chooses_the_format_unless_the_flag_does() {
    let user = User::new();
    user.run_plan(&Fake::engine(healthy).plan(1, SMALL)).exits(0);
    for (flags, name, start) in [
        ("", "x.csv", &b"run,job,"[..]),
        ("", "X.MD", b"# plan"),
        ("", "x.html", b"<!doctype html>"),
        ("", "x.jsonl.gz", b"\x1f\x8b"),
        ("", "x.parquet", b"PAR1"),
        ("", "x.json", b"{"),
        ("", "x", b"{"),
        (" --format csv-requests", "x.csv", b"job,agent,"),
    ] {
        user.run(&format!("export latest -o {name}{flags}")).exits(0);
        assert!(fs::read(user.path(name)).unwrap().starts_with(start), "{name}{flags}");
    }
    user.run("export latest -o x.xlsx").complains(2, "give --format");
    assert!(!user.path("x.xlsx").exists());
}

#[test]
fn one_csv_holds_every_run_and_names_each_server() {
    let user = User::new();
    let servers = ["tuned", "stock"].map(|name| (name, Fake::engine(healthy)));
    let mut runs = Vec::new();
    for (name, server) in &servers {
        user.write("plan.toml", server.plan(1, SMALL));
        let run = user.run(&format!("run plan.toml --json --set engine.name={name}")).exits(0);
        runs.push(run.json()["run"].as_str().unwrap().to_owned());
    }
    let export = |flags: &str| user.run(&format!("export {flags}")).exits(0).stdout;

    let csv = export("--all --format csv");
    let [header, rows @ ..] = &csv.lines().collect::<Vec<_>>()[..] else { panic!() };
    assert_has(header, ",engine_label,url,");
    assert_eq!(rows.len(), 2);
    for ((row, run), (name, server)) in rows.iter().zip(&runs).zip(&servers) {
        assert!(row.starts_with(run), "{row}");
        assert_has(row, &format!(",{name},{}", server.url));
    }
    assert_eq!(export(&format!("{} latest --format csv", runs.join(" "))), csv);
    assert_eq!(export("--all --format csv --where label=stock").lines().nth(1), Some(rows[1]));

    let reader = User::new();
    let imported = reader.write("all.csv", &csv).run("import all.csv --json").exits(0).results();
    let labels = imported.iter().map(|result| &result["imported"]["settings"]["engine_label"]);
    assert_eq!(Vec::from_iter(labels), ["tuned", "stock"]);
    let histories = reader.run("history --json").exits(0).json();
    assert_eq!(histories["histories"].as_array().unwrap().len(), 2);
    assert_eq!(reader.run("import all.csv --json").exits(0).json()["new_results"], 0);

    let requests = export("--all --format csv-requests");
    assert_eq!([",tuned,", ",stock,"].map(|name| requests.matches(name).count()), [3, 3]);
    user.run("export --all --format md").complains(2, "take several runs");
}
