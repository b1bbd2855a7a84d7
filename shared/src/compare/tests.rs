use super::*;
use crate::{
    fixtures::{self, assert_near},
    sample::{Sample, TokenSource},
};

/// A job with one request a round, which decodes at the given speeds.
fn decoding(job: &str, speeds: &[f64], change: impl Fn(&mut Sample)) -> JobResult {
    let round = |speed: &f64| {
        let mut sample = fixtures::sample(0.0, 0.1, 0.1 + 10.0 / speed, 11);
        change(&mut sample);
        vec![sample]
    };
    let rounds: Vec<_> = speeds.iter().map(round).collect();
    JobResult { job: job.into(), ..fixtures::result(fixtures::workload(), &rounds) }
}

fn across(a: JobResult, b: JobResult, metric: Option<Metric>) -> Comparison {
    let runs = [("a".to_owned(), vec![a]), ("b".to_owned(), vec![b])];
    compare(&runs, Options::new(metric, None).unwrap()).remove(0)
}

fn speeds(a: &[f64], b: &[f64]) -> Comparison {
    across(decoding("1", a, |_| ()), decoding("2", b, |_| ()), None)
}

#[test]
fn the_verdict_follows_the_whole_interval() {
    let base = [100.0, 100.1, 99.9];
    for (candidate, verdict) in [
        (&[110.0, 110.2, 109.8][..], Verdict::Faster),
        (&[90.0, 90.2, 89.8], Verdict::Slower),
        (&[100.2, 100.1, 100.3], Verdict::Same),
        (&[95.0, 104.0, 112.0], Verdict::Inconclusive),
        (&[200.0], Verdict::Inconclusive),
    ] {
        assert_eq!(speeds(&base, candidate).verdict, verdict, "{candidate:?}");
    }
}

#[test]
fn a_shorter_wait_is_faster() {
    let side = |speed| decoding("1", &[speed; 2], |_| ());
    let comparison = across(side(50.0), side(100.0), Some(Metric::Tpot));
    assert_eq!(comparison.verdict, Verdict::Faster);
    assert_near(comparison.ratio, 0.5, 1e-6);
}

/// Four runs of one recipe in the tuning study, split as if they were two candidates.
#[test]
fn a_false_a_b_is_inconclusive_and_says_what_would_settle_it() {
    let comparison = speeds(&[115.515, 114.520], &[119.019, 120.202]);
    assert_eq!(comparison.verdict, Verdict::Inconclusive);
    assert_eq!(comparison.rounds_needed, Some(3));
    assert_eq!(speeds(&[41.9213], &[42.1539]).verdict, Verdict::Inconclusive);
}

#[test]
fn only_interleaved_rounds_on_one_agent_are_paired() {
    let (a, b) = ([100.0, 80.0, 120.0], [105.0, 84.1, 125.9]);
    let one_run = |agent: &str| {
        let other = JobResult { agent: agent.into(), ..decoding("2", &b, |_| ()) };
        let run = ("r".to_owned(), vec![decoding("1", &a, |_| ()), other]);
        compare(&[run], Options::new(None, None).unwrap()).remove(0)
    };
    assert_eq!((one_run("a").paired, one_run("a").verdict), (true, Verdict::Faster));
    assert_eq!((one_run("b").paired, one_run("b").verdict), (false, Verdict::Inconclusive));
    assert_eq!(speeds(&a, &b).verdict, Verdict::Inconclusive);
}

#[test]
fn other_work_is_not_comparable_and_has_no_ratio() {
    let changes: [(fn(&mut Sample), _); 4] = [
        (|s| s.input_tokens = Some(50), "prompt lengths"),
        (|s| s.output_tokens = 5, "reply lengths"),
        (|s| s.cached_tokens = Some(60), "cached prompt tokens"),
        (|s| s.token_source = TokenSource::Chunks, "the measurers"),
    ];
    for (change, reason) in changes {
        let c = across(decoding("1", &[9.0; 2], |_| ()), decoding("2", &[9.0; 2], change), None);
        assert_eq!((c.verdict, c.ratio), (Verdict::NotComparable, None));
        assert!(c.reason.as_ref().unwrap().starts_with(reason), "{:?}", c.reason);
    }
    let base = decoding("1", &[9.0; 2], |_| ());
    let other = JobResult { workload_digest: crate::digest::Digest::of("x"), ..base.clone() };
    assert_eq!(across(base, other, None).reason.unwrap(), "the workloads differ");
}

#[test]
fn other_models_are_compared_with_a_flag() {
    let other = decoding("2", &[20.0; 2], |s| s.input_tokens = Some(120));
    let c =
        across(decoding("1", &[9.0; 2], |_| ()), JobResult { model: "x".into(), ..other }, None);
    assert_eq!((c.verdict, c.differences), (Verdict::Faster, vec!["model".to_owned()]));
    assert!(c.notes[0].contains("a token may not be the same"));
}

#[test]
fn disturbed_rounds_settle_nothing() {
    let lagging = decoding("2", &[20.0; 2], |s| s.read_lag_ns = Some(80_000_000));
    let comparison = across(decoding("1", &[9.0; 2], |_| ()), lagging, None);
    assert_eq!(comparison.verdict, Verdict::Inconclusive);
    assert_eq!(comparison.reason.unwrap(), "the rounds were disturbed (client_limited)");
}
