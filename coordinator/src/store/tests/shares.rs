//! Tests rounds whose load several agents share.

use regatta_shared::{
    base::warning::Code,
    queue::{
        capabilities,
        share::{Barrier, Share},
        task::Round,
    },
    results::{report::RoundReport, result::JobResult},
};

use super::*;

on_both! {
    the_shares_of_a_round_count_once_and_only_together,
    a_barrier_opens_for_all_at_one_time,
    a_lost_or_late_share_has_all_agents_repeat_the_round,
    a_share_that_is_not_one_fails_the_job,
    two_runs_that_cross_take_turns,
    a_shared_round_keeps_its_place_in_a_partner_s_queue,
    an_absent_partner_fails_the_run_and_a_retry_measures_the_rest,
    an_old_partner_has_the_job_skipped,
}

fn spec(rounds: u32) -> RunSpec {
    RunSpec { rounds, ..fixtures::shared_spec("http://gpu.example/v1") }
}

/// Like [`submit`], with agents of this release. An agent named `old` is of release 0.1.
async fn submit_shared(store: &Store, spec: &RunSpec, names: &[&str]) -> String {
    let mut agents = Vec::from_iter(names.iter().map(|name| fixtures::agent(name)));
    for agent in &mut agents {
        if agent.name != "old" {
            agent.inventory.capabilities = capabilities::offered(fixtures::CATALOG);
        }
        store.register(agent, "process", "link").await.unwrap();
    }
    store.submit(spec, &Vec::from_iter(&agents)).await.unwrap()
}

/// An agent's attempt at a round.
struct Part {
    agent: &'static str,
    attempt: String,
    round: Round,
}

impl Part {
    async fn claim(store: &Store, agent: &'static str) -> Self {
        let Assignment { attempt, task, .. } = claim(store, agent).await;
        let Task::Round(round) = task else { panic!("a running server needs no preparation") };
        Self { agent, attempt, round: *round }
    }

    /// Delivers one of the workload's two requests.
    async fn deliver(&self, store: &Store, request: usize) {
        self.deliver_with(store, request, fixtures::share_report("", 1)).await;
    }

    async fn deliver_with(&self, store: &Store, request: usize, report: RoundReport) {
        let Self { agent, attempt, .. } = self;
        store.add_samples(agent, attempt, &two_samples()[request..=request]).await.unwrap();
        store.finish(agent, attempt, Outcome::Measured(Box::new(report)), "").await.unwrap();
    }
}

async fn claim_both(store: &Store) -> [Part; 2] {
    [Part::claim(store, "a").await, Part::claim(store, "b").await]
}

async fn measure_round(store: &Store) {
    for (request, part) in claim_both(store).await.iter().enumerate() {
        part.deliver(store, request).await;
    }
}

async fn must_wait(store: &Store, agent: &str) -> bool {
    store.claim(agent).await.unwrap().is_none()
}

async fn result(store: &Store, run: &str) -> JobResult {
    store.results(run, 0, 1).await.unwrap().remove(0)
}

async fn the_shares_of_a_round_count_once_and_only_together(store: Store) {
    let run = submit_shared(&store, &spec(2), &["a", "b"]).await;
    let later = submit_shared(&store, &RunSpec { share_load: false, ..spec(1) }, &["b"]).await;
    assert!(store.has_work_for("b").await.unwrap());
    let [a, b] = claim_both(&store).await;
    assert_eq!(b.round, Round { share: Some(Share { position: 1, agents: 2 }), ..a.round.clone() });

    b.deliver(&store, 1).await;
    b.deliver(&store, 1).await;
    store.release("b").await.unwrap();
    assert!(must_wait(&store, "b").await, "its next task would disturb the round");
    assert_eq!(jobs(&store, &run).await, [(Status::Running, 0)]);
    a.deliver(&store, 0).await;
    measure_round(&store).await;

    let result = result(&store, &run).await;
    let alone = fixtures::result(fixtures::workload(), &vec![two_samples().to_vec(); 2]);
    assert_eq!((result.status, &result.metrics), (Status::Succeeded, &alone.metrics));
    let shares = result.shares.iter().map(|share| (&*share.agent, share.requests));
    assert_eq!(Vec::from_iter(shares), [("a", 2), ("b", 2)]);
    assert_eq!(result.clock_uncertainty_ms, Some(4.0));
    assert_eq!(Part::claim(&store, "b").await.round.run, later);
}

async fn a_barrier_opens_for_all_at_one_time(store: Store) {
    let run = submit_shared(&store, &spec(1), &["a", "b"]).await;
    let [a, b] = claim_both(&store).await;
    let reach = async |part: &Part, barrier: Barrier| {
        store.reach_barrier(part.agent, &part.attempt, barrier as u32).await
    };
    assert_eq!(reach(&a, Barrier::Warm).await.unwrap().missing, ["b"]);
    assert_eq!(reach(&b, Barrier::Warm).await.unwrap().missing, [""; 0]);
    assert_eq!(reach(&a, Barrier::Ready).await.unwrap().start_ms, None);
    let before_ms = store.clock_ms().await.unwrap();
    let open = reach(&b, Barrier::Ready).await.unwrap();
    assert!(open.start_ms > Some(before_ms));
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert_eq!(reach(&a, Barrier::Ready).await.unwrap(), open);

    assert!(store.reach_barrier("b", &a.attempt, 1).await.is_err());
    store.cancel(&run).await.unwrap();
    assert!(matches!(reach(&a, Barrier::Ready).await, Err(Error::NotFound(_))));
}

async fn a_lost_or_late_share_has_all_agents_repeat_the_round(store: Store) {
    let run = submit_shared(&store, &RunSpec { remeasure: 1, ..spec(1) }, &["a", "b"]).await;
    let [first, _] = claim_both(&store).await;
    store.release("b").await.unwrap();
    assert!(!may_continue(&store, &first.attempt).await);
    first.deliver(&store, 0).await;

    let [a, b] = claim_both(&store).await;
    assert_ne!(a.round.marker_seed, first.round.marker_seed);
    let mut late = fixtures::share_report("", 1);
    late.shares[0].start_delay_ms = 500.0;
    b.deliver_with(&store, 1, late).await;
    a.deliver(&store, 0).await;
    assert_eq!(jobs(&store, &run).await, [(Status::Running, 0)]);

    measure_round(&store).await;
    let result = result(&store, &run).await;
    assert_eq!((result.lost_attempts, result.remeasured_rounds), (1, 1));
    assert_eq!(result.requests.completed, Some(2));
    assert!(result.warnings.iter().all(|warning| warning.code != Code::LateStart));
}

async fn a_share_that_is_not_one_fails_the_job(store: Store) {
    for (request, report, reason) in [
        (1, fixtures::report(1), "on agent b: it sent the whole load"),
        (0, fixtures::share_report("", 1), "two agents sent the same request"),
        (1, fixtures::share_report("", 2), "the agent took 3 samples but 2 arrived"),
    ] {
        let run = submit_shared(&store, &spec(1), &["a", "b"]).await;
        let [a, b] = claim_both(&store).await;
        a.deliver(&store, 0).await;
        b.deliver_with(&store, request, report).await;
        let result = result(&store, &run).await;
        assert_eq!((result.status, result.rounds), (Status::Failed, 0));
        assert!(result.reason.as_ref().unwrap().starts_with(reason), "{:?}", result.reason);
    }
}

async fn two_runs_that_cross_take_turns(store: Store) {
    let mut runs = Vec::new();
    for names in [["a", "b"], ["b", "c"], ["c", "a"], ["b", "a"]] {
        runs.push(submit_shared(&store, &spec(2), &names).await);
    }
    for _ in 0..2 * runs.len() {
        let mut held = Vec::new();
        for _ in 0..2 {
            let claims = ["a", "b", "c"].map(async |agent| (agent, store.claim(agent).await));
            for (agent, claimed) in futures_util::future::join_all(claims).await {
                held.extend(claimed.unwrap().map(|assignment| (agent, assignment)));
            }
        }
        assert_eq!(held.len(), 2, "one round has both of its agents");
        for (agent, Assignment { attempt, task, .. }) in held {
            let Task::Round(round) = task else { panic!("a running server needs no preparation") };
            let request = round.share.unwrap().position as usize;
            Part { agent, attempt, round: *round }.deliver(&store, request).await;
        }
    }
    for run in &runs {
        assert_eq!(jobs(&store, run).await, [(Status::Succeeded, 2)]);
    }
}

async fn a_shared_round_keeps_its_place_in_a_partner_s_queue(store: Store) {
    let alone = RunSpec { share_load: false, ..spec(1) };
    let earlier = submit_shared(&store, &alone, &["b"]).await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    let shared = submit_shared(&store, &spec(1), &["a", "b"]).await;
    assert!(must_wait(&store, "a").await);
    let own = Part::claim(&store, "b").await;
    assert_eq!(own.round.run, earlier);
    assert!(must_wait(&store, "a").await, "it starts only when its partner is free");

    submit_shared(&store, &alone, &["b"]).await;
    own.deliver_with(&store, 0, fixtures::report(1)).await;
    assert_eq!(Part::claim(&store, "b").await.round.run, shared);
    assert_eq!(Part::claim(&store, "a").await.round.run, shared);
}

async fn an_absent_partner_fails_the_run_and_a_retry_measures_the_rest(store: Store) {
    let mut spec = spec(2);
    spec.guard.wait_for_agent_seconds = Some(0.01);
    let run = submit_shared(&store, &spec, &["a", "b"]).await;
    measure_round(&store).await;
    store.unlink("b", "link").await.unwrap();
    let waiting = Part::claim(&store, "a").await;
    tokio::time::sleep(Duration::from_millis(20)).await;
    store.enforce_deadlines(Duration::ZERO).await.unwrap();
    assert!(may_continue(&store, &waiting.attempt).await);

    store.enforce_deadlines(Duration::from_secs(1)).await.unwrap();
    assert!(!may_continue(&store, &waiting.attempt).await);
    assert!(result(&store, &run).await.reason.unwrap().starts_with("agent b was offline"));
    assert!(must_wait(&store, "b").await && !store.has_work_for("b").await.unwrap());

    store.retry(&run).await.unwrap();
    assert!(store.has_work_for("b").await.unwrap());
    measure_round(&store).await;
    assert_eq!(jobs(&store, &run).await, [(Status::Succeeded, 2)]);
}

async fn an_old_partner_has_the_job_skipped(store: Store) {
    let run = submit_shared(&store, &spec(1), &["a", "old"]).await;
    assert_eq!(
        result(&store, &run).await.reason.unwrap(),
        "agent old runs Regatta 0.1.0, which cannot share a load with other agents; upgrade it"
    );
}
