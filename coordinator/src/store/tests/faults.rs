//! Tests jobs that fail or are cancelled, and agents that restart or go silent.

use regatta_shared::results::sample::ErrorKind;

use super::*;

on_both! {
    a_job_has_the_figures_of_its_finished_rounds_however_it_ends,
    a_stale_attempt_cannot_add_to_a_job_or_end_it,
    a_failure_ends_its_own_job_only,
    a_preparation_that_fails_passes_to_another_agent,
    cancelling_keeps_finished_rounds,
    a_silent_agent_does_not_hold_up_a_run,
    a_round_that_comes_late_counts_and_a_retry_runs_only_the_rest,
    a_silent_agent_s_preparation_passes_to_one_that_waits,
    an_attempt_ends_at_its_deadline,
    a_finished_round_counts_although_it_arrives_after_its_deadline,
    a_round_that_hangs_after_it_has_lapsed_is_stopped_at_its_deadline,
    an_agent_cannot_write_another_s_attempt,
}

async fn a_job_has_the_figures_of_its_finished_rounds_however_it_ends(store: Store) {
    let mut spec = RunSpec { rounds: 3, ..fixtures::spec() };
    spec.engines = ["read-while-open", "fails", "cancelled"].map(fixtures::engine).into();
    let run = submit(&store, &spec, &["a"]).await;
    prepare(&store, "a").await;
    let rounds = [0.25, 0.5].map(|first_token| {
        let sample = fixtures::sample(0.0, first_token, 1.0, 11);
        Vec::from([0, 1].map(|request| Sample { request, ..sample.clone() }))
    });
    for (finished, samples) in (1..).zip(&rounds) {
        for _ in 0..3 {
            measure(&store, &claim(&store, "a").await.attempt, samples).await;
        }
        let open = store.results(&run, 0, 1).await.unwrap().remove(0);
        let expected = fixtures::result(fixtures::workload(), &rounds[..finished]);
        assert_eq!((open.status, open.metrics), (Status::Running, expected.metrics));
    }
    measure(&store, &claim(&store, "a").await.attempt, &rounds[0]).await;
    let attempt = claim(&store, "a").await.attempt;
    store.finish("a", &attempt, Outcome::Failed("crashed".into()), "").await.unwrap();
    store.cancel(&run).await.unwrap();

    let ended = [(Status::Succeeded, 3), (Status::Failed, 2), (Status::Cancelled, 2)];
    assert_eq!(jobs(&store, &run).await, ended);
    let expected = fixtures::result(fixtures::workload(), &rounds);
    for result in store.results(&run, 1, 2).await.unwrap() {
        assert_eq!(result.metrics, expected.metrics);
    }
}

async fn a_stale_attempt_cannot_add_to_a_job_or_end_it(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    prepare(&store, "a").await;
    let stale = claim(&store, "a").await;
    store.release("a").await.unwrap();
    measure(&store, &stale.attempt, &two_samples()).await;
    assert_eq!(store.samples(&stale.attempt, 0).await.unwrap().0, []);
    assert_eq!(jobs(&store, &run).await, [(Status::Running, 0)]);

    for _ in 0..2 {
        assert_ne!(claim(&store, "a").await.task, stale.task, "a new attempt has new markers");
        store.release("a").await.unwrap();
    }
    let result = store.results(&run, 0, 1).await.unwrap().remove(0);
    assert_eq!(result.reason.unwrap(), "agent a stopped during each of 3 attempts");
}

async fn a_failure_ends_its_own_job_only(store: Store) {
    let mut spec = fixtures::spec();
    spec.engines = ["crashes", "refuses", "loses", "works"].map(fixtures::engine).into();
    let run = submit(&store, &spec, &["a"]).await;
    prepare(&store, "a").await;
    store
        .finish("a", &claim(&store, "a").await.attempt, Outcome::Failed("boom".into()), "")
        .await
        .unwrap();
    let refused =
        two_samples().map(|sample| Sample { error_kind: Some(ErrorKind::Overloaded), ..sample });
    measure(&store, &claim(&store, "a").await.attempt, &refused).await;
    let short = Outcome::Measured(Box::new(fixtures::report(2)));
    store.finish("a", &claim(&store, "a").await.attempt, short, "").await.unwrap();
    for _ in 0..2 {
        measure(&store, &claim(&store, "a").await.attempt, &two_samples()).await;
    }
    let failed = |rounds| (Status::Failed, rounds);
    assert_eq!(jobs(&store, &run).await, [failed(0), failed(1), failed(0), (Status::Succeeded, 2)]);
    assert_eq!(store.summary(&run).await.unwrap().status, Status::Failed);
    assert_eq!(store.retry(&run).await.unwrap(), 2, "the bad benchmark is not tried again");
}

async fn a_preparation_that_fails_passes_to_another_agent(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a", "b"]).await;
    store
        .finish("a", &claim(&store, "a").await.attempt, Outcome::Failed("no network".into()), "")
        .await
        .unwrap();
    assert_eq!(store.claim("a").await.unwrap(), None);
    prepare(&store, "b").await;
    claim(&store, "b").await;
    assert_eq!(jobs(&store, &run).await, [(Status::Failed, 0), (Status::Running, 0)]);
}

async fn cancelling_keeps_finished_rounds(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    prepare(&store, "a").await;
    measure(&store, &claim(&store, "a").await.attempt, &two_samples()).await;
    let second = claim(&store, "a").await.attempt;
    assert!(may_continue(&store, &second).await);
    store.cancel(&run).await.unwrap();
    assert!(!may_continue(&store, &second).await);
    assert_eq!(jobs(&store, &run).await, [(Status::Cancelled, 1)]);
}

async fn a_silent_agent_does_not_hold_up_a_run(store: Store) {
    let run = submit(&store, &impatient(), &["a"]).await;
    claim(&store, "a").await;
    store.unlink("a", "link").await.unwrap();
    enforce_deadlines(&store, Duration::ZERO).await;
    assert_eq!(
        store.state(&run).await.unwrap().waiting_for,
        ["a"],
        "the silence may have been the coordinator's"
    );
    enforce_deadlines(&store, Duration::MAX).await;
    let state = store.state(&run).await.unwrap();
    assert_eq!(
        (state.summary.status, state.activities, state.tasks_done),
        (Status::Failed, vec![], 3)
    );
}

async fn a_round_that_comes_late_counts_and_a_retry_runs_only_the_rest(store: Store) {
    let run = submit(&store, &impatient(), &["a"]).await;
    prepare(&store, "a").await;
    for rounds in [1, 2] {
        let late = claim(&store, "a").await.attempt;
        store.unlink("a", "link").await.unwrap();
        enforce_deadlines(&store, Duration::MAX).await;
        assert_eq!(jobs(&store, &run).await, [(Status::Failed, rounds - 1)]);
        assert!(may_continue(&store, &late).await, "it may go on measuring");
        measure(&store, &late, &two_samples()).await;
        assert_eq!(store.retry(&run).await.unwrap(), 2 - rounds);
    }
    assert_eq!(
        (jobs(&store, &run).await, store.claim("a").await.unwrap()),
        (vec![(Status::Succeeded, 2)], None)
    );
}

async fn a_silent_agent_s_preparation_passes_to_one_that_waits(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a", "b"]).await;
    claim(&store, "a").await;
    store.sql("UPDATE agents SET seen_ms = 0 WHERE name = 'a'").execute(&store.pool).await.unwrap();
    enforce_deadlines(&store, Duration::MAX).await;
    prepare(&store, "b").await;
    claim(&store, "b").await;
    assert_eq!(jobs(&store, &run).await, [(Status::Queued, 0), (Status::Running, 0)]);
}

async fn an_attempt_ends_at_its_deadline(store: Store) {
    let mut spec = fixtures::spec();
    spec.guard.deadline_seconds = Some(0.01);
    let run = submit(&store, &spec, &["a"]).await;
    let attempt = claim(&store, "a").await.attempt;
    enforce_deadlines(&store, Duration::ZERO).await;
    assert!(!may_continue(&store, &attempt).await);
    assert_eq!(jobs(&store, &run).await, [(Status::Failed, 0)]);
}

async fn a_finished_round_counts_although_it_arrives_after_its_deadline(store: Store) {
    let mut spec = RunSpec { rounds: 1, ..fixtures::spec() };
    spec.guard.deadline_seconds = Some(0.01);
    let run = submit(&store, &spec, &["a"]).await;
    prepare(&store, "a").await;
    let late = claim(&store, "a").await.attempt;
    enforce_deadlines(&store, Duration::ZERO).await;
    assert!(!may_continue(&store, &late).await);
    assert_eq!(jobs(&store, &run).await, [(Status::Failed, 0)]);
    measure(&store, &late, &two_samples()).await;
    assert_eq!(jobs(&store, &run).await, [(Status::Succeeded, 1)]);
}

async fn a_round_that_hangs_after_it_has_lapsed_is_stopped_at_its_deadline(store: Store) {
    let mut spec = impatient();
    spec.guard.deadline_seconds = Some(0.01);
    submit(&store, &spec, &["a"]).await;
    prepare(&store, "a").await;
    let hung = claim(&store, "a").await.attempt;
    store.unlink("a", "link").await.unwrap();
    enforce_deadlines(&store, Duration::MAX).await;
    store.register(&fixtures::agent("a"), "process", "link").await.unwrap();
    enforce_deadlines(&store, Duration::MAX).await;
    assert!(!may_continue(&store, &hung).await);
}

async fn an_agent_cannot_write_another_s_attempt(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    prepare(&store, "a").await;
    let attempt = claim(&store, "a").await.attempt;
    store.add_samples("b", &attempt, &two_samples()).await.unwrap();
    store.finish("b", &attempt, Outcome::Failed("forged".into()), "forged").await.unwrap();
    assert!(matches!(store.run_of("b", &attempt).await, Err(Error::Refused(_))));
    assert_eq!(
        (store.samples(&attempt, 0).await.unwrap().0, jobs(&store, &run).await),
        (vec![], vec![(Status::Running, 0)])
    );
}

/// A spec that waits 10 ms for an agent, which is the shortest wait that a plan can have.
fn impatient() -> RunSpec {
    let mut spec = fixtures::spec();
    spec.guard.wait_for_agent_seconds = Some(0.01);
    spec
}

/// Lets the shortest time limit that a plan can have pass, and then enforces the deadlines.
async fn enforce_deadlines(store: &Store, reachable_for: Duration) {
    tokio::time::sleep(Duration::from_millis(20)).await;
    store.enforce_deadlines(reachable_for).await.unwrap();
}
