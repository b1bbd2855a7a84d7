//! Tests the records beside the queue: samples, tokens, agents, runs and artifacts.

use regatta_shared::{
    fleet::token::{Role, TokenStatus},
    results::sample::ErrorKind,
};

use super::*;

on_both! {
    samples_read_back_whole_and_a_repeat_is_stored_once,
    tokens_expire_and_take_their_agents_with_them_when_revoked,
    a_name_belongs_to_one_process_at_a_time,
    runs_are_found_and_paged,
    artifacts_are_spare_once_their_run_ends,
}

async fn samples_read_back_whole_and_a_repeat_is_stored_once(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    prepare(&store, "a").await;
    let attempt = claim(&store, "a").await.attempt;
    let full = Sample {
        first_answer_ns: Some(1),
        connect_ns: Some(2),
        read_lag_ns: Some(3),
        chunk_gaps_us: vec![4, u32::MAX],
        prompt_bytes: 5,
        prompt_tokens: Some(6),
        hidden_tokens: Some(2),
        first_chunk_tokens: Some(3),
        draft_tokens: Some(9),
        accepted_draft_tokens: Some(4),
        engine_prefill_ns: Some(7),
        engine_decode_ns: Some(8),
        finish_reason: Some("stop".into()),
        session: Some(20),
        turn: Some(21),
        asked_input_tokens: Some(22),
        asked_output_tokens: Some(23),
        ideal_cached_tokens: Some(24),
        shared_bytes: Some(25),
        tool_calls: Some(26),
        first_tool_call_ns: Some(27),
        items: Some(28),
        ..fixtures::sample(9.0, 10.0, 11.0, 12)
    };
    let bare = Sample {
        error_kind: Some(ErrorKind::Connect),
        error_message: Some("'; -- é".into()),
        ..Sample::default()
    };
    let samples: Vec<_> = (0..300)
        .map(|request| Sample { request, ..[&bare, &full][request as usize % 2].clone() })
        .collect();
    store.add_samples("a", &attempt, &samples[..1]).await.unwrap();
    store.add_samples("a", &attempt, &samples).await.unwrap();
    measure(&store, &attempt, &samples).await;
    measure(&store, &attempt, &samples).await;

    let (first, next) = store.samples(&attempt, 0).await.unwrap();
    let (second, end) = store.samples(&attempt, next.unwrap()).await.unwrap();
    assert_eq!(([first, second].concat(), end), (samples, None));
    let result = store.results(&run, 0, 1).await.unwrap().remove(0);
    assert_eq!(
        (result.rounds, result.requests.completed, result.requests.failed),
        (1, Some(150), Some(150))
    );
}

async fn tokens_expire_and_take_their_agents_with_them_when_revoked(store: Store) {
    let status =
        async |secret| store.token(Digest::of(secret)).await.unwrap().map(|token| token.status);
    store.add_token(Digest::of("brief"), Role::Read, None, Some(Duration::ZERO)).await.unwrap();
    store.add_token(Digest::of("join"), Role::Agent, Some("lab"), None).await.unwrap();
    let by = store.token(Digest::of("join")).await.unwrap().unwrap().id;
    for _ in 0..2 {
        store.enrol("a", Digest::of("key"), &by).await.unwrap();
    }
    assert!(store.enrol("a", Digest::of("other"), &by).await.is_err());
    assert_eq!(
        [status("brief").await, status("key").await, status("other").await],
        [Some(TokenStatus::Expired), Some(TokenStatus::Valid), None]
    );

    assert_eq!(store.revoke("lab", true).await.unwrap().len(), 1);
    assert_eq!(store.revoke("lab", false).await.unwrap()[0].agent.as_deref(), Some("a"));
    assert_eq!(
        (status("key").await, store.ended_tokens().await.unwrap().len()),
        (Some(TokenStatus::Revoked), 3)
    );
    store.enrol("a", Digest::of("other"), &by).await.unwrap();
    assert_eq!(store.gauges().await.unwrap().len(), 7);
}

async fn a_name_belongs_to_one_process_at_a_time(store: Store) {
    let agent = fixtures::agent("a");
    store.register(&agent, "first", "1").await.unwrap();
    assert!(matches!(store.register(&agent, "second", "2").await, Err(Error::Taken(_))));
    store.register(&agent, "first", "3").await.unwrap();
    store.unlink("a", "1").await.unwrap();
    assert!(!store.record_heartbeats(&[heartbeat("a", "1")]).await.unwrap()[0].is_linked);
    assert!(
        store.agents("", "", 9).await.unwrap()[0].online,
        "the old link does not take the new one down"
    );
    store.unlink("a", "3").await.unwrap();
    store.register(&agent, "second", "4").await.unwrap();
}

async fn runs_are_found_and_paged(store: Store) {
    for _ in 0..3 {
        submit(&store, &fixtures::spec(), &["a"]).await;
    }
    let all = store.runs(&Default::default(), None, 9).await.unwrap();
    assert_eq!(store.runs(&Default::default(), Some(&all[0].run), 1).await.unwrap(), all[1..2]);
    assert_eq!(store.find_run("latest").await.unwrap(), all[0].run);
    assert_eq!(store.find_run(&all[2].run[..7].to_uppercase()).await.unwrap(), all[2].run);
    assert!(matches!(store.find_run("%").await, Err(Error::NotFound(_))));
}

async fn artifacts_are_spare_once_their_run_ends(store: Store) {
    let run = submit(&store, &fixtures::spec(), &["a"]).await;
    let input = Digest::of("input");
    store.add_artifact(input, 7).await.unwrap();
    prepare(&store, "a").await;
    assert_eq!(store.spare_artifacts(Duration::ZERO).await.unwrap(), []);
    store.cancel(&run).await.unwrap();
    assert_eq!(store.spare_artifacts(Duration::ZERO).await.unwrap(), [(input, 7)]);
    assert_eq!(store.artifact_bytes_beside(Digest::of("")).await.unwrap(), 7);
    store.remove_artifact(input).await.unwrap();
    assert!(!store.touch_artifact(input).await.unwrap());
}
