//! The SQL views give the figures that `regatta show` gives, in plain `psql` and `sqlite3`.

use std::{collections::BTreeMap, path::PathBuf, process::Command};

use regatta_shared::results::sample::ErrorKind;
use regatta_testkit::{Postgres, install};
use serde_json::{Value, json};

use crate::{
    harness::User,
    lab::Fleet,
    releases::{each_release, restore_home, restore_postgres},
    results::items,
    sample_data::LLAMA_BENCH_TABLE,
    script::Exchange,
    scripted::{ScriptedFleet, WORKLOAD, agent, plan},
};

const DASHBOARD: &str = include_str!("../../deploy/grafana/regatta.json");
const MANUAL: &str = include_str!("../../docs/sql.md");

/// Each column of `report_results` that `show --json` also has, with its place there.
const COLUMNS: [(&str, &str); 16] = [
    ("run", "/run"),
    ("agent", "/agent"),
    ("model", "/model"),
    ("engine", "/engine"),
    ("workload", "/workload"),
    ("status", "/status"),
    ("reason", "/reason"),
    ("void", "/void"),
    ("rounds", "/rounds"),
    ("completed", "/requests/completed"),
    ("failed", "/requests/failed"),
    ("input_tokens", "/tokens/input"),
    ("output_tokens", "/tokens/output"),
    ("cached_tokens", "/tokens/cached"),
    ("price_per_hour", "/price_per_hour"),
    ("cost_per_million_tokens", "/cost_per_million_tokens"),
];

pub(crate) enum Database<'a> {
    Postgres(&'a Postgres),
    Sqlite(PathBuf),
}

impl Database<'_> {
    pub(crate) fn rows(&self, query: &str) -> Vec<Value> {
        let output = match self {
            Self::Postgres(server) => {
                server.psql().arg(format!("SELECT json_agg(found) FROM ({query}) found")).output()
            }
            Self::Sqlite(file) => Command::new(install("sqlite", "3.53.4", "*").join("sqlite3"))
                .arg("-json")
                .arg(file)
                .arg(query)
                .output(),
        };
        let output = output.unwrap();
        assert!(output.status.success(), "{query}\n{}", String::from_utf8_lossy(&output.stderr));
        match output.stdout.trim_ascii() {
            [] => Vec::new(),
            json => serde_json::from_slice(json).unwrap(),
        }
    }

    fn assert_agrees_with_show(&self, user: &User) {
        let mut results = Vec::new();
        for run in items(&user.run("runs --json").exits(0).json()["runs"]) {
            let line = format!("show {} --json", run["run"].as_str().unwrap());
            results.extend(user.run(&line).exits(0).results());
        }
        let rows = self.rows("SELECT * FROM report_results");
        let metrics = self.rows("SELECT * FROM report_metrics");
        let requests = self.rows(
            "SELECT job, count(*) AS completed, sum(output_tokens) AS output_tokens,
                avg(ttft_ms) AS ttft_ms, avg(latency_ms) AS latency_ms
             FROM report_requests WHERE status = 'completed' GROUP BY job",
        );
        assert_eq!(rows.len(), results.len());
        assert!(!metrics.is_empty() && !requests.is_empty());
        for result in &results {
            let is_own = |row: &&Value| row["job"] == result["job"];
            let row = rows.iter().find(is_own).unwrap();
            for (column, place) in COLUMNS {
                assert_same(&row[column], result.pointer(place).unwrap(), column);
            }
            assert_same_figures(metrics.iter().filter(is_own), result);
            match requests.iter().find(is_own) {
                Some(totals) => {
                    assert_same(&totals["completed"], &result["requests"]["completed"], "requests");
                    assert_same(&totals["output_tokens"], &result["tokens"]["output"], "tokens");
                    for metric in ["ttft_ms", "latency_ms"] {
                        assert_same(&totals[metric], &result["metrics"][metric]["mean"], metric);
                    }
                }
                None => assert!(
                    result["imported"].is_object() || result["tokens"]["output"].is_null(),
                    "{} has no requests",
                    result["job"]
                ),
            }
        }
    }
}

fn assert_same_figures<'a>(rows: impl Iterator<Item = &'a Value>, result: &Value) {
    let mut expected = BTreeMap::new();
    for (metric, figure) in result["metrics"].as_object().unwrap() {
        let statistics = if figure.is_object() { figure.clone() } else { json!({"value": figure}) };
        for (statistic, value) in statistics.as_object().unwrap() {
            if !value.is_null() {
                expected.insert(format!("{metric} {statistic}"), value.clone());
            }
        }
    }
    for row in rows {
        let [metric, statistic] = ["metric", "statistic"].map(|name| row[name].as_str().unwrap());
        let name = format!("{metric} {statistic}");
        assert_same(&row["value"], &expected.remove(&name).expect(&name), &name);
        if ["p50", "value"].contains(&statistic) {
            for end in ["estimate", "low", "high"] {
                assert_same(&row[end], &result["intervals"][metric][end], &name);
            }
        }
    }
    assert_eq!(expected, BTreeMap::new(), "the view lacks these figures");
}

/// A database prints and sums numbers in its own way, which can change their last digits.
#[track_caller]
fn assert_same(from_view: &Value, shown: &Value, what: &str) {
    match from_view.as_f64().zip(shown.as_f64()) {
        Some((a, b)) => assert!((a - b).abs() <= 1e-12 * b.abs(), "{what}: {a} and {b}"),
        None => assert_eq!(from_view, shown, "{what}"),
    }
}

/// Stores results that are priced, void, failed and imported, and some with failed requests.
fn fill(fleet: Fleet) -> ScriptedFleet {
    let fleet = ScriptedFleet::joining(fleet, agent(), |round| {
        round.measure(|request| match (round.label(), request) {
            ("broken", _) | ("lossy", 0) => Exchange::failing(ErrorKind::Overloaded),
            _ => Exchange {
                ttft_ms: 10.0 + f64::from(request + round.number),
                ..Exchange::at_tpot(4.0)
            },
        })
    });
    fleet.user.run_plan(&plan(2, &["base", "lossy", "broken", "void"], WORKLOAD)).exits(1);
    for line in [
        "void latest-4 --reason fan",
        "tag latest nightly",
        "price set scripted 0.35",
        "price set http://127.0.0.1:1/lossy 4",
    ] {
        fleet.user.run(line).exits(0);
    }
    fleet.user.write("bench.md", LLAMA_BENCH_TABLE).run("import bench.md").exits(0);
    fleet
}

/// Runs each SQL example of the manual.
fn assert_examples_find_rows(database: &Database) {
    let examples: Vec<_> = MANUAL.split("```sql\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples.iter().filter(|example| example.starts_with("SELECT")) {
        let (query, _) = example.split_once(';').unwrap();
        assert!(!database.rows(query).is_empty(), "{query}");
    }
}

/// Expands macros and variables as Grafana's PostgreSQL data source does.
fn expand(query: &str, variables: &BTreeMap<&str, Vec<String>>) -> String {
    let mut query = query.to_owned();
    for column in ["r.measured_at", "r.submitted_at"] {
        let range = format!("{column} BETWEEN '2020-01-01T00:00:00Z' AND '2999-01-01T00:00:00Z'");
        query = query.replace(&format!("$__timeFilter({column})"), &range);
    }
    for (name, values) in variables {
        let quoted = values.iter().map(|value| format!("'{}'", value.replace('\'', "''")));
        query = query.replace(&format!("${{{name}:sqlstring}}"), &Vec::from_iter(quoted).join(","));
    }
    query
}

fn assert_dashboard_finds_rows(database: &Database) {
    let dashboard: Value = DASHBOARD.parse().unwrap();
    let mut variables = BTreeMap::new();
    for variable in &items(&dashboard["templating"]["list"])[1..] {
        let rows = database.rows(&expand(variable["query"].as_str().unwrap(), &variables));
        let name = variable["name"].as_str().unwrap();
        let mut values =
            Vec::from_iter(rows.iter().map(|row| row[name].as_str().unwrap().to_owned()));
        match &variable["current"]["value"] {
            current if current == "$__all" => {}
            Value::String(current) => values.retain(|value| value == current),
            // The oldest job was measured. A newer one was imported, and has no requests.
            _ => values = Vec::from_iter(values.pop()),
        }
        assert!(!values.is_empty(), "{name}");
        variables.insert(name, values);
    }
    for panel in items(&dashboard["panels"]) {
        let query = expand(panel["targets"][0]["rawSql"].as_str().unwrap(), &variables);
        assert!(!database.rows(&query).is_empty(), "{}", panel["title"]);
    }
}

#[test]
fn psql_and_the_grafana_dashboard_read_what_show_prints() {
    let postgres = Postgres::start();
    let fleet = fill(Fleet::start(Some(&postgres)));
    let database = Database::Postgres(&postgres);
    database.assert_agrees_with_show(&fleet.user);
    assert_examples_find_rows(&database);
    assert_dashboard_finds_rows(&database);

    let columns = "SELECT table_name, column_name FROM information_schema.columns
                   WHERE table_name LIKE 'report%'";
    for row in database.rows(columns) {
        let name = format!("`{}`", row["column_name"].as_str().unwrap());
        assert!(MANUAL.contains(&name), "the manual lacks {row}");
    }
}

#[test]
fn sqlite3_reads_what_show_prints() {
    let coordinator = Fleet::start(None);
    let database = Database::Sqlite(coordinator.owner.path("home/regatta.db"));
    let fleet = fill(coordinator);
    database.assert_agrees_with_show(&fleet.user);
    assert_examples_find_rows(&database);
}

#[test]
fn the_views_agree_with_show_on_each_release_s_databases_and_have_the_same_columns() {
    each_release(|release| {
        let user = User::new();
        restore_home(&user, release);
        let sqlite = Database::Sqlite(user.path("home/regatta.db"));
        sqlite.assert_agrees_with_show(&user);

        let server = restore_postgres(release);
        let fleet = Fleet::start(Some(&server));
        let postgres = Database::Postgres(&server);
        postgres.assert_agrees_with_show(&fleet.admit(User::new(), "read"));

        for view in ["report_results", "report_metrics", "report_requests"] {
            let [one, other] = [&sqlite, &postgres].map(|database| {
                let row = database.rows(&format!("SELECT * FROM {view} LIMIT 1")).remove(0);
                Vec::from_iter(row.as_object().unwrap().keys().cloned())
            });
            assert_eq!(one, other);
        }
    });
}
