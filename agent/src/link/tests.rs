//! Tests a real agent against a scripted coordinator, on a paused clock.

use std::{path::Path, time::Duration};

use regatta_proto::v1::{self, link_request::Kind, link_response};
use regatta_shared::queue::task::Outcome;
use regatta_sources::Cache;
use tempfile::tempdir;
use tokio::{task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Agent, Config};
use crate::{
    attempt::{
        Pause, Spool,
        fake_coordinator::{FakeCoordinator, Link},
    },
    builds::OwnBuilds,
    policy::Policy,
};

/// Starts a paused agent, so that an attempt waits until the test resumes the agent.
async fn start_agent(home: &Path, coordinator: &FakeCoordinator) -> JoinHandle<anyhow::Result<()>> {
    let agent = paused_agent(home, coordinator).await;
    tokio::spawn(agent.run(CancellationToken::new(), CancellationToken::new()))
}

/// Starts an agent that leaves after 30 s without work.
async fn start_ephemeral_agent(
    home: &Path,
    coordinator: &FakeCoordinator,
) -> JoinHandle<anyhow::Result<()>> {
    let mut agent = paused_agent(home, coordinator).await;
    agent.exit_when_idle(Duration::from_secs(30));
    tokio::spawn(agent.run(CancellationToken::new(), CancellationToken::new()))
}

async fn paused_agent(home: &Path, coordinator: &FakeCoordinator) -> Agent {
    let pause = Pause::in_home(home);
    pause.set(true).unwrap();
    let config = Config {
        name: "test".into(),
        labels: Default::default(),
        cache: Cache::open(&home.join("cache")).unwrap(),
        policy: Policy::Open,
        own_builds: OwnBuilds::in_home(home),
        spool: home.join("spool"),
        via_coordinator: false,
        pause: Some(pause),
        excluded_devices: Vec::new(),
        reserve_bytes: None,
    };
    Agent::new(config, coordinator.client.0.clone()).await.unwrap()
}

/// Returns the agent's next link, and the instance that its hello names.
async fn accept(coordinator: &mut FakeCoordinator) -> (Link, String) {
    let next = tokio::time::timeout(Duration::from_secs(600), coordinator.links.recv());
    let mut link = next.await.expect("the agent did not dial").unwrap();
    let Kind::Hello(hello) = receive(&mut link).await else { panic!("expected a hello") };
    (link, hello.instance)
}

async fn receive(link: &mut Link) -> Kind {
    link.from_agent.message().await.unwrap().unwrap().kind.unwrap()
}

fn send(link: &Link, kind: link_response::Kind) {
    link.to_agent.send(Ok(v1::LinkResponse { kind: Some(kind) })).unwrap();
}

/// Answers heartbeats until the agent says that it is ready.
async fn wait_until_ready(link: &mut Link) {
    for _ in 0..1_000 {
        if let Kind::Ready(_) = receive(link).await {
            return;
        }
        send(link, link_response::Kind::Heartbeat(Default::default()));
    }
    panic!("the agent never became ready");
}

/// Assigns an attempt with no task, which fails as soon as the agent runs it.
async fn assign(link: &mut Link, attempt: &str) {
    wait_until_ready(link).await;
    let assignment = v1::Assignment { attempt: attempt.into(), ..Default::default() };
    send(link, link_response::Kind::Assignment(assignment));
    assert_busy_with(link, attempt).await;
}

async fn assert_busy_with(link: &mut Link, attempt: &str) {
    let Kind::Heartbeat(heartbeat) = receive(link).await else { panic!("expected a heartbeat") };
    assert_eq!(Vec::from_iter(heartbeat.attempts.into_keys()), [attempt]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_outlives_a_dropped_link() {
    let home = tempdir().unwrap();
    let mut coordinator = FakeCoordinator::start(Vec::new());
    start_agent(home.path(), &coordinator).await;
    let (mut link, instance) = accept(&mut coordinator).await;
    assign(&mut link, "a").await;
    drop(link);

    let (mut link, same_instance) = accept(&mut coordinator).await;
    assert_eq!(instance, same_instance);
    assert_busy_with(&mut link, "a").await;
    Pause::in_home(home.path()).set(false).unwrap();
    wait_until_ready(&mut link).await;
    assert_eq!(coordinator.calls(), ["a: outcome"]);
}

#[tokio::test(start_paused = true)]
async fn twenty_seconds_of_silence_make_the_agent_dial_again() {
    let home = tempdir().unwrap();
    let mut coordinator = FakeCoordinator::start(Vec::new());
    start_agent(home.path(), &coordinator).await;
    let _silent_link = accept(&mut coordinator).await;
    let linked_at = Instant::now();
    accept(&mut coordinator).await;
    assert_eq!(linked_at.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn only_the_named_attempt_is_cancelled_and_it_reports_nothing() {
    let home = tempdir().unwrap();
    let mut coordinator = FakeCoordinator::start(Vec::new());
    start_agent(home.path(), &coordinator).await;
    let (mut link, _) = accept(&mut coordinator).await;
    assign(&mut link, "a").await;
    send(&link, link_response::Kind::Cancel("b".into()));
    assert_busy_with(&mut link, "a").await;
    send(&link, link_response::Kind::Cancel("a".into()));
    wait_until_ready(&mut link).await;
    assert!(coordinator.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_agent_is_not_ready_until_its_spool_is_acknowledged() {
    let home = tempdir().unwrap();
    let spool = Spool::new(&home.path().join("spool"), "old");
    spool.seal(Outcome::Failed("reason".into()), String::new()).await.unwrap();
    let mut coordinator = FakeCoordinator::start(vec![Err(Status::unavailable("lost")); 3]);
    start_agent(home.path(), &coordinator).await;
    let (mut link, _) = accept(&mut coordinator).await;
    wait_until_ready(&mut link).await;
    assert_eq!(coordinator.calls(), ["old: outcome"; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_agent_stops_with_the_reason() {
    let home = tempdir().unwrap();
    let mut coordinator = FakeCoordinator::start(Vec::new());
    let agent = start_agent(home.path(), &coordinator).await;
    let (link, _) = accept(&mut coordinator).await;
    link.to_agent.send(Err(Status::unauthenticated("the key was revoked"))).unwrap();
    let error = tokio::time::timeout(Duration::from_secs(600), agent).await.unwrap().unwrap();
    let error = error.unwrap_err().to_string();
    assert_eq!(error, "the coordinator refused this agent: the key was revoked");
}

/// Answers heartbeats for up to ten minutes. Returns the seconds after which the agent hung up.
async fn seconds_until_it_leaves(link: &mut Link, has_work: bool) -> Option<u64> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(600) {
        let Ok(Some(_)) = link.from_agent.message().await else {
            return Some(start.elapsed().as_secs());
        };
        let answer = link_response::Heartbeat { has_work, ..Default::default() };
        send(link, link_response::Kind::Heartbeat(answer));
    }
    None
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_agent_stays_while_work_is_meant_for_it() {
    let home = tempdir().unwrap();
    let mut coordinator = FakeCoordinator::start(Vec::new());
    let agent = start_ephemeral_agent(home.path(), &coordinator).await;
    let (mut link, _) = accept(&mut coordinator).await;
    assert_eq!(seconds_until_it_leaves(&mut link, true).await, None);
    // The first answer without work follows the next heartbeat, which is up to 5 s away.
    assert!((30..=35).contains(&seconds_until_it_leaves(&mut link, false).await.unwrap()));
    agent.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_agent_delivers_its_spool_before_it_leaves() {
    let home = tempdir().unwrap();
    let spool = Spool::new(&home.path().join("spool"), "old");
    spool.seal(Outcome::Failed("reason".into()), String::new()).await.unwrap();
    let mut coordinator = FakeCoordinator::start(vec![Err(Status::unavailable("lost")); 20]);
    let agent = start_ephemeral_agent(home.path(), &coordinator).await;
    let (mut link, _) = accept(&mut coordinator).await;
    assert!(seconds_until_it_leaves(&mut link, false).await.is_some());
    assert_eq!(coordinator.calls(), ["old: outcome"; 21]);
    agent.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_agent_gives_up_on_a_coordinator_that_stays_away() {
    let home = tempdir().unwrap();
    let mut coordinator = FakeCoordinator::start(Vec::new());
    let agent = start_ephemeral_agent(home.path(), &coordinator).await;
    let link = accept(&mut coordinator).await;
    coordinator.links.close();
    drop(link);
    let error = tokio::time::timeout(Duration::from_secs(600), agent).await.unwrap().unwrap();
    assert!(error.unwrap_err().to_string().contains("stayed out of reach"));
}
