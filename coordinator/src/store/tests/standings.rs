//! Tests that the cached results of standings follow the stored ones.

use super::*;

on_both! {
    standings_follow_new_and_void_results,
}

async fn standings_follow_new_and_void_results(store: Store) {
    let spec = RunSpec { rounds: 1, ..fixtures::spec() };
    let workload = spec.workloads[0].digest();
    let measure_run = async || {
        let run = submit(&store, &spec, &["a"]).await;
        prepare(&store, "a").await;
        measure(&store, &claim(&store, "a").await.attempt, &two_samples()).await;
        run
    };
    let runs_of_standings = async || {
        let read = store.standings(workload, None).await.unwrap();
        assert_eq!(read, store.standings(workload, None).await.unwrap(), "the cache agrees");
        assert!(read.iter().all(|result| result.is_comparable()));
        Vec::from_iter(read.into_iter().map(|result| result.run))
    };

    let first = measure_run().await;
    assert_eq!(runs_of_standings().await, [first.as_str()]);
    // The later result must have a later time.
    tokio::time::sleep(Duration::from_millis(2)).await;
    let second = measure_run().await;
    assert_eq!(runs_of_standings().await, [second.as_str()]);
    store.void(&second, None, Some("a test")).await.unwrap();
    assert_eq!(runs_of_standings().await, [first.as_str()]);
    store.void(&first, None, Some("a test")).await.unwrap();
    assert!(runs_of_standings().await.is_empty());
}
