//! Filters, deletion, retention and retired agents.

use regatta_shared::queue::run_filter::RunFilter;
use sqlx::AssertSqlSafe;

use super::*;
use crate::store::dialect::Dialect;

on_both! {
    a_filter_takes_its_text_literally_and_pages,
    the_filter_by_status_agrees_with_the_summary,
    a_deleted_run_leaves_no_row_and_the_earlier_result_stands,
    only_a_baseline_in_force_keeps_its_run,
    samples_are_dropped_only_from_ended_runs_that_nothing_needs,
    a_retired_agent_is_gone_until_it_registers_again,
}

/// Measures every round of a new run on agent `a`.
async fn finished_run(store: &Store) -> String {
    let run = submit(store, &fixtures::spec(), &["a"]).await;
    prepare(store, "a").await;
    while let Some(round) = store.claim("a").await.unwrap() {
        measure(store, &round.attempt, &two_samples()).await;
    }
    run
}

async fn listed(store: &Store, filter: RunFilter) -> Vec<String> {
    store.runs(&filter, None, 99).await.unwrap().into_iter().map(|summary| summary.run).collect()
}

/// The tables in which some row has the text.
async fn tables_with(store: &Store, text: &str) -> Vec<String> {
    let list = match store.dialect {
        Dialect::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table'",
        Dialect::Postgres => {
            "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'public'"
        }
    };
    let tables: Vec<String> = sqlx::query_scalar(list).fetch_all(&store.pool).await.unwrap();
    let mut found = Vec::new();
    for table in tables.into_iter().filter(|table| !table.starts_with('_')) {
        let query = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}")));
        let has_text = |row: &sqlx::any::AnyRow| {
            use sqlx::Row as _;
            (0..row.len())
                .any(|at| row.try_get::<String, _>(at).is_ok_and(|cell| cell.contains(text)))
        };
        if query.fetch_all(&store.pool).await.unwrap().iter().any(has_text) {
            found.push(table);
        }
    }
    found
}

async fn a_filter_takes_its_text_literally_and_pages(store: Store) {
    let plain = submit(&store, &fixtures::spec(), &["a"]).await;
    let marked = submit(&store, &fixtures::spec(), &["Spark"]).await;
    store.tag(&plain, &["night".into()], &[]).await.unwrap();
    store.tag(&marked, &["Night".into(), "NIGHT".into(), "pr=7".into()], &[]).await.unwrap();
    store.set_note(&marked, " 100% of it's fan_2 ").await.unwrap();
    assert_eq!(store.summary(&marked).await.unwrap().tags, ["Night", "pr=7"]);

    let any = RunFilter::default;
    let search = |text: &str| RunFilter { search: Some(text.into()), ..any() };
    for filter in [
        search("%"),
        search("IT'S FAN_"),
        search("pr="),
        search(&marked),
        RunFilter { tags: vec!["night".into(), "PR=7".into()], ..any() },
        RunFilter {
            agent: Some("spark".into()),
            model: Some(fixtures::spec().models[0].name.to_uppercase()),
            ..search("fan")
        },
    ] {
        assert_eq!(listed(&store, filter.clone()).await, [&*marked], "{filter:?}");
    }
    let created_ms = store.summary(&plain).await.unwrap().created_ms;
    for filter in [
        search("f_n"),
        search("' OR 1=1 -- $1 {now} ?"),
        RunFilter { model: Some("%".into()), ..any() },
        RunFilter { before_ms: Some(created_ms), ..any() },
        RunFilter { since_ms: Some(i64::MAX), ..any() },
    ] {
        assert!(listed(&store, filter.clone()).await.is_empty(), "{filter:?}");
    }
    let night = RunFilter { tags: vec!["night".into()], since_ms: Some(created_ms), ..any() };
    let both = store.runs(&night, None, 9).await.unwrap();
    assert_eq!(store.runs(&night, Some(&both[0].run), 9).await.unwrap(), both[1..2]);

    let many: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    assert!(store.tag(&plain, &many, &[]).await.is_err());
    store.tag(&plain, &many, &["NIGHT".into()]).await.unwrap();
}

async fn the_filter_by_status_agrees_with_the_summary(store: Store) {
    for first in Status::ALL {
        for second in Status::ALL {
            let run = submit(&store, &fixtures::spec(), &["a", "b"]).await;
            let query = store.sql(
                "UPDATE jobs SET status = CASE agent WHEN 'a' THEN $2 ELSE $3 END WHERE run = $1",
            );
            let query = query.bind(&run).bind(first.as_str()).bind(second.as_str());
            query.execute(&store.pool).await.unwrap();
        }
    }
    let all = store.runs(&RunFilter::default(), None, 99).await.unwrap();
    for status in [Status::Running, Status::Succeeded, Status::Failed, Status::Cancelled] {
        let expected = all.iter().filter(|run| run.status == status).map(|run| run.run.clone());
        let filter = RunFilter { status: Some(status), ..Default::default() };
        assert_eq!(listed(&store, filter).await, Vec::from_iter(expected), "{status}");
    }
}

async fn a_deleted_run_leaves_no_row_and_the_earlier_result_stands(store: Store) {
    let earlier = finished_run(&store).await;
    let run = finished_run(&store).await;
    store.tag(&run, &["old".into()], &[]).await.unwrap();
    store.set_note(&run, "a note").await.unwrap();
    let workload = store.results(&run, 0, 1).await.unwrap()[0].workload_digest;

    store.delete(&run, false, true).await.unwrap();
    assert!(tables_with(&store, &run).await.contains(&"samples".to_owned()));
    store.delete(&run, false, false).await.unwrap();
    assert_eq!(tables_with(&store, &run).await, Vec::<String>::new());
    let standings = store.standings(workload, None).await.unwrap();
    assert!(!standings.is_empty() && standings.iter().all(|result| result.run == earlier));

    let open = submit(&store, &fixtures::spec(), &["a"]).await;
    let refusal = store.delete(&open, false, false).await.unwrap_err();
    assert!(refusal.to_string().contains("has not ended"), "{refusal}");
}

async fn only_a_baseline_in_force_keeps_its_run(store: Store) {
    let mut runs = Vec::new();
    for _ in 0..2 {
        let run = finished_run(&store).await;
        let result = store.results(&run, 0, 1).await.unwrap().remove(0);
        let mut tx = store.begin().await.unwrap();
        store.add_baseline(&mut tx, &result, result.default_metric(), None).await.unwrap();
        tx.commit().await.unwrap();
        runs.push(run);
    }
    let is_kept = async |run: &str| store.delete(run, false, true).await.is_err();
    assert_eq!([is_kept(&runs[0]).await, is_kept(&runs[1]).await], [false, true]);
    store.void(&runs[1], None, Some("fan")).await.unwrap();
    assert_eq!([is_kept(&runs[0]).await, is_kept(&runs[1]).await], [true, false]);
    store.delete(&runs[1], false, false).await.unwrap();
    assert_eq!(store.baselines().await.unwrap().len(), 1);
}

async fn samples_are_dropped_only_from_ended_runs_that_nothing_needs(store: Store) {
    let baseline = finished_run(&store).await;
    let result = store.results(&baseline, 0, 1).await.unwrap().remove(0);
    let mut tx = store.begin().await.unwrap();
    store.add_baseline(&mut tx, &result, result.default_metric(), None).await.unwrap();
    tx.commit().await.unwrap();
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    prepare(&store, "a").await;
    let attempt = claim(&store, "a").await.attempt;
    measure(&store, &attempt, &two_samples()).await;

    store.drop_old_samples(Duration::ZERO).await.unwrap();
    store.cancel(&run).await.unwrap();
    store.drop_old_samples(Duration::from_secs(3_600)).await.unwrap();
    store.require_samples(&run).await.unwrap();

    let figures = store.results(&run, 0, 99).await.unwrap();
    store.drop_old_samples(Duration::ZERO).await.unwrap();
    assert!(store.require_samples(&run).await.is_err());
    assert!(store.samples(&attempt, 0).await.unwrap().0.is_empty());
    assert!(store.retry(&run).await.unwrap_err().to_string().contains("were dropped"));
    assert_eq!(store.results(&run, 0, 99).await.unwrap(), figures);
    store.require_samples(&baseline).await.unwrap();
}

async fn a_retired_agent_is_gone_until_it_registers_again(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    prepare(&store, "a").await;
    claim(&store, "a").await;
    assert!(store.has_work_for("a").await.unwrap() && !store.has_work_for("b").await.unwrap());

    assert!(store.retire("a").await.unwrap() > 0);
    assert_eq!(store.summary(&run).await.unwrap().status, Status::Failed);
    assert!(!store.has_work_for("a").await.unwrap());
    assert_eq!(
        (store.agent("a").await.unwrap(), store.count_agents().await.unwrap()),
        (None, (0, 0))
    );
    assert!(matches!(store.retire("a").await, Err(Error::NotFound(_))));

    store.register(&fixtures::agent("a"), "another", "link").await.unwrap();
    assert!(store.agent("a").await.unwrap().is_some());
}
