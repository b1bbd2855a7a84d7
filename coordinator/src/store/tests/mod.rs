//! Helpers for the store's tests. Every test runs on both databases.

use std::time::Duration;

use regatta_shared::{
    base::digest::Digest,
    fixtures,
    fleet::agent::Progress,
    queue::task::{Assignment, Input, Outcome, Prepared, Task},
    results::{sample::Sample, status::Status},
    spec::{model::Weights, run::RunSpec},
};

use super::{Heartbeat, HeartbeatReply, Store};
use crate::error::Error;

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let home = tempfile::tempdir().unwrap();
                super::$test(super::Store::open(None, home.path()).await.unwrap()).await;
            }
        )+}
        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                let server = regatta_testkit::Postgres::start();
                super::$test(super::Store::open(Some(&server.url), "".as_ref()).await.unwrap()).await;
            }
        )+}
    };
}

mod faults;
mod heartbeats;
mod housekeeping;
mod queue;
mod records;
mod rounds;
mod schedules;
mod shares;
mod standings;

async fn submit(store: &Store, spec: &RunSpec, names: &[&str]) -> String {
    let agents: Vec<_> = names.iter().map(|name| fixtures::agent(name)).collect();
    for agent in &agents {
        store.register(agent, "process", "link").await.unwrap();
    }
    store.submit(spec, &agents.iter().collect::<Vec<_>>()).await.unwrap()
}

async fn claim(store: &Store, agent: &str) -> Assignment {
    store.claim(agent).await.unwrap().expect("a task is ready")
}

fn prepared() -> Prepared {
    let weights = Weights {
        files: fixtures::spec().models[0].sources[0].files.clone(),
        recipe: None,
        shape: None,
    };
    Prepared {
        weights,
        inputs: vec![Input {
            digest: Digest::of("input"),
            slot_tokens: 256,
            lengths: Vec::new(),
            ignores_thinking: false,
        }],
        canary_input: None,
    }
}

async fn prepare(store: &Store, agent: &str) {
    store
        .finish(agent, &claim(store, agent).await.attempt, Outcome::Prepared(prepared()), "")
        .await
        .unwrap();
}

async fn measure(store: &Store, attempt: &str, samples: &[Sample]) {
    store.add_samples("a", attempt, samples).await.unwrap();
    let report = Box::new(fixtures::report(samples.len() as u32));
    store.finish("a", attempt, Outcome::Measured(report), "log").await.unwrap();
}

fn two_samples() -> [Sample; 2] {
    [0, 1].map(|request| Sample { request, ..fixtures::sample(0.0, 0.25, 1.0, 11) })
}

/// Whether a heartbeat of agent `a` would leave the attempt running.
async fn may_continue(store: &Store, attempt: &str) -> bool {
    let progress = [(attempt.to_owned(), Progress::default())].into();
    let heartbeat = Heartbeat { progress, ..heartbeat("a", "link") };
    store.record_heartbeats(&[heartbeat]).await.unwrap()[0].cancelled.is_empty()
}

fn heartbeat(agent: &str, link: &str) -> Heartbeat {
    Heartbeat { agent: agent.into(), link: link.into(), ..Heartbeat::default() }
}

/// Each job's status and the number of its rounds.
async fn jobs(store: &Store, run: &str) -> Vec<(Status, u32)> {
    store
        .results(run, 0, 99)
        .await
        .unwrap()
        .iter()
        .map(|result| (result.status, result.rounds))
        .collect()
}
