//! Tests that each heartbeat of a batch gets its own effect and its own reply.

use super::*;

on_both! {
    each_heartbeat_is_told_of_its_own_link_and_work,
    progress_is_stored_only_for_the_agent_s_own_open_attempts,
}

/// Submits a run on `a` and `b`, registers `c` too, and starts the first round of `a`. Each link is
/// named after its agent. Returns the run and the attempt.
async fn start(store: &Store) -> (String, String) {
    let run = submit(store, &RunSpec { rounds: 1, ..fixtures::spec() }, &["a", "b"]).await;
    for name in ["a", "b", "c"] {
        store.register(&fixtures::agent(name), "process", name).await.unwrap();
    }
    prepare(store, "a").await;
    (run, claim(store, "a").await.attempt)
}

async fn each_heartbeat_is_told_of_its_own_link_and_work(store: Store) {
    let (run, attempt) = start(&store).await;
    let forget = store.sql("UPDATE agents SET seen_ms = 0, available_ms = 0");
    forget.execute(&store.pool).await.unwrap();

    let paused = Heartbeat { is_paused: true, ..heartbeat("b", "b") };
    let batch = [heartbeat("a", "old"), heartbeat("a", "a"), paused, heartbeat("c", "old too")];
    let linked = || HeartbeatReply { is_linked: true, ..HeartbeatReply::default() };
    let expected = [
        HeartbeatReply::default(),
        HeartbeatReply { open_attempts: vec![attempt], ..linked() },
        HeartbeatReply { may_have_task: true, ..linked() },
        HeartbeatReply::default(),
    ];
    assert_eq!(store.record_heartbeats(&batch).await.unwrap(), expected);

    let agents = store.agents("", "", 9).await.unwrap();
    assert_eq!(Vec::from_iter(agents.iter().map(|status| status.online)), [true, true, false]);
    assert_eq!(store.state(&run).await.unwrap().waiting_for, ["b"]);
}

async fn progress_is_stored_only_for_the_agent_s_own_open_attempts(store: Store) {
    let (run, of_a) = start(&store).await;
    let of_b = claim(&store, "b").await.attempt;
    let progress = |phase: &str| Progress { phase: phase.into(), ..Progress::default() };
    let reporting = |agent: &str, phases: &[(&str, &str)]| Heartbeat {
        progress: phases.iter().map(|&(id, phase)| (id.to_owned(), progress(phase))).collect(),
        ..heartbeat(agent, agent)
    };
    let odd = "\"é\\u0000', $1 {now}";
    for phase in ["loading", odd] {
        let batch = [
            reporting("a", &[(&of_a, phase), (odd, "unknown")]),
            reporting("b", &[(&of_b, "measuring")]),
            reporting("c", &[(&of_a, "not its own")]),
        ];
        let replies = store.record_heartbeats(&batch).await.unwrap();
        let cancelled = Vec::from_iter(replies.into_iter().map(|reply| reply.cancelled));
        assert_eq!(cancelled, [vec![odd], vec![], vec![of_a.as_str()]]);

        let activities = store.state(&run).await.unwrap().activities;
        let stored = Vec::from_iter(activities.into_iter().map(|activity| activity.progress));
        assert_eq!(stored, [Some(progress(phase)), Some(progress("measuring"))]);
    }
}
