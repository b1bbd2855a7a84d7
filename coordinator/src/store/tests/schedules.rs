//! Firing schedules and delivering alerts, when several coordinators try at once.

use regatta_shared::schedule::{self, Settings, Timing};

use super::*;
use crate::store::{Decision, Findings, ScheduledRun};

on_both! {
    each_time_fires_once_and_runs_never_pile_up,
    a_person_s_run_goes_ahead_at_the_next_task,
    a_failure_is_raised_once_and_leased_to_one_coordinator,
    alerts_are_listed_in_pages_and_acknowledged,
}

const NAME: &str = "night";
const PERIOD_MS: i64 = 60_000;

/// Adds the schedule, and returns when it is due.
async fn add(store: &Store, name: &str) -> i64 {
    let timing = Timing { every_seconds: Some(PERIOD_MS as u64 / 1_000), ..Timing::default() };
    let settings = Settings { name: name.into(), timing, ..Settings::default() };
    store.add_schedule(&settings, &fixtures::spec()).await.unwrap();
    store.stored_schedule(name).await.unwrap().due_ms.unwrap()
}

fn run() -> ScheduledRun {
    ScheduledRun { spec: fixtures::spec(), agents: vec![fixtures::agent("a")], note: None }
}

/// Two coordinators fire the same time. Returns what the one that won stored.
async fn race(store: &Store, due_ms: i64, decide: fn() -> Decision) -> schedule::Firing {
    let fire = || store.fire(NAME, due_ms, due_ms + 1, decide());
    let (first, second) = tokio::join!(fire(), fire());
    first.unwrap().xor(second.unwrap()).expect("exactly one coordinator fires")
}

async fn each_time_fires_once_and_runs_never_pile_up(store: Store) {
    let start = || Decision::Start(Box::new(run()));
    let due_ms = add(&store, NAME).await;
    let first = race(&store, due_ms, start).await.run.unwrap();
    assert_eq!(race(&store, due_ms + 1, start).await.outcome, schedule::Outcome::Busy);
    assert!(matches!(store.fire_now(NAME, due_ms - PERIOD_MS, run()).await, Err(Error::Taken(_))));
    assert!(store.runs_to_judge(None).await.unwrap().is_empty());

    store.cancel(&first).await.unwrap();
    let ended = store.runs_to_judge(None).await.unwrap().remove(0);
    let findings = Findings::default();
    let (one, other) = tokio::join!(
        store.save_findings(&ended, &findings),
        store.save_findings(&ended, &findings)
    );
    assert_ne!(one.unwrap(), other.unwrap());
    assert!(!store.last_run(NAME).await.unwrap().unwrap().is_settled);
    assert_eq!(race(&store, due_ms + 2, start).await.outcome, schedule::Outcome::Started);

    store.pause_schedule(NAME).await.unwrap();
    assert_eq!(store.fire(NAME, due_ms + 3, due_ms + 4, start()).await.unwrap(), None);
    assert_eq!(store.firings(NAME).await.unwrap().len(), 3);
}

async fn a_person_s_run_goes_ahead_at_the_next_task(store: Store) {
    let created_ms = add(&store, NAME).await - PERIOD_MS;
    let of_removed_schedule = store.fire_now(NAME, created_ms - 1, run()).await;
    assert!(matches!(of_removed_schedule, Err(Error::NotFound(_))));
    let scheduled = store.fire_now(NAME, created_ms, run()).await.unwrap();
    prepare(&store, "a").await;
    let running = claim(&store, "a").await.attempt;
    let personal = submit(&store, &RunSpec { rounds: 1, ..fixtures::spec() }, &["a"]).await;
    assert!(may_continue(&store, &running).await);
    measure(&store, &running, &two_samples()).await;

    prepare(&store, "a").await;
    for run in [&personal, &scheduled] {
        let attempt = claim(&store, "a").await.attempt;
        assert!(attempt.starts_with(run.as_str()), "{attempt} is not of {run}");
        measure(&store, &attempt, &two_samples()).await;
    }
    assert_eq!(jobs(&store, &scheduled).await, [(Status::Succeeded, 2)]);
}

async fn a_failure_is_raised_once_and_leased_to_one_coordinator(store: Store) {
    let fail = || Decision::Fail("no agent is online".into());
    let due_ms = add(&store, NAME).await;
    race(&store, due_ms, fail).await;
    race(&store, due_ms + 1, fail).await;
    assert_eq!(store.alerts(true, "", 9).await.unwrap().len(), 1);

    // A coordinator that dies with its lease leaves the alert to the next.
    assert_eq!(store.claim_delivery(Duration::ZERO).await.unwrap().unwrap().tries, 1);
    let lease = Duration::from_secs(3_600);
    let (one, other) = tokio::join!(store.claim_delivery(lease), store.claim_delivery(lease));
    let id = one.unwrap().xor(other.unwrap()).unwrap().alert.id;
    store.mark_delivered(&id).await.unwrap();
    store.postpone_delivery(&id, Duration::ZERO, "a late failure").await.unwrap();
    assert!(store.claim_delivery(lease).await.unwrap().is_none());

    race(&store, due_ms + 2, || Decision::Unchanged).await;
    race(&store, due_ms + 3, fail).await;
    let alerts = store.alerts(true, "", 9).await.unwrap();
    assert_eq!(alerts.len(), 2);
    assert!(alerts.iter().all(|alert| alert.resolved_ms.is_some() == (alert.id == id)));
}

async fn alerts_are_listed_in_pages_and_acknowledged(store: Store) {
    for name in ["a", "b", "c"] {
        let due_ms = add(&store, name).await;
        store.fire(name, due_ms, due_ms + 1, Decision::Fail("why".into())).await.unwrap();
    }
    let all = store.alerts(false, "", 9).await.unwrap();
    assert_eq!(store.alerts(false, &all[0].id, 9).await.unwrap(), all[1..]);

    let ids = [all[1].id.clone(), "unknown".to_owned()];
    assert!(matches!(store.acknowledge(Some(&ids), None).await, Err(Error::NotFound(_))));
    assert_eq!(store.acknowledge(Some(&ids[..1]), Some("ci")).await.unwrap(), 1);
    assert_eq!(store.alerts(false, "", 9).await.unwrap().len(), 2);
    assert_eq!(store.acknowledge(None, None).await.unwrap(), 2);
    assert_eq!(store.alerts(true, "", 9).await.unwrap()[1].acknowledged_by.as_deref(), Some("ci"));
    assert!(store.claim_delivery(Duration::ZERO).await.unwrap().is_none());
}
