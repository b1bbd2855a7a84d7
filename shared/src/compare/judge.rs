//! The only way to get a verdict on two results.
//!
//! A side that lost its slowest requests would look faster than it is. So where the sides may have
//! completed different requests, there is no verdict until the caller has read their samples and
//! narrowed both sides to the requests that both completed.

use super::{Comparison, Options, Side, Verdict, accuracy, likeness, ratio, slow_build};
use crate::{
    base::text,
    results::{metrics::Metric, result::JobResult},
    spec::workload::KindInfo,
};

const NO_THROUGHPUT: &str =
    "the sides completed different requests, so throughput cannot be compared";

pub enum Judgement<'a> {
    Decided(Box<Comparison>),
    /// Only the samples can tell whether the sides completed the same requests.
    NeedsSamples(Undecided<'a>),
}

/// A comparison that waits to learn which requests both sides completed.
pub struct Undecided<'a> {
    baseline: &'a JobResult,
    candidate: &'a JobResult,
    options: Options,
}

/// Both sides, narrowed to the requests that both completed in every round.
pub struct Common {
    pub baseline: JobResult,
    pub candidate: JobResult,
    pub requests: u32,
}

impl<'a> Judgement<'a> {
    pub fn of(baseline: &'a JobResult, candidate: &'a JobResult, options: Options) -> Self {
        let options = options.or_margin_of(candidate);
        if may_differ_in_requests(baseline, candidate) {
            Self::NeedsSamples(Undecided { baseline, candidate, options })
        } else {
            let metric = options.metric_for(baseline);
            Self::Decided(Box::new(compare(baseline, candidate, metric, options.margin())))
        }
    }
}

impl Undecided<'_> {
    /// The verdict if a run's samples were dropped, so that its requests cannot be matched.
    pub fn without_samples_of(self, run: &str) -> Comparison {
        let whole = self.decide(None);
        if whole.metric == Metric::Load {
            return whole;
        }
        let reason = format!(
            "the sides may have completed different requests, and the raw samples of run {run}, \
             which would show that, were dropped"
        );
        refuse(whole, reason)
    }

    /// `common` is absent if the samples show that every round completed the same requests.
    ///
    /// A per-request metric is compared on the common requests. Throughput belongs to a whole
    /// round and cannot be narrowed, so it is compared only if at least 95% of the requests are
    /// common. Otherwise latency takes its place, unless the caller asked for throughput.
    pub fn decide(self, common: Option<&Common>) -> Comparison {
        let Self { baseline, candidate, options } = self;
        let whole = compare(baseline, candidate, options.metric_for(baseline), options.margin());
        let Some(common) = common else { return whole };
        if whole.metric == Metric::Load {
            return whole;
        }
        if common.requests == 0 {
            return refuse(whole, "no request completed on both sides in every round".to_owned());
        }
        let completed = |result| likeness::completed_per_round(result).unwrap_or(0.0);
        let max_completed = completed(baseline).max(completed(candidate));
        let are_most_common =
            f64::from(common.requests) >= (1.0 - likeness::REQUESTS_TOLERANCE) * max_completed;
        let metric = if whole.metric.is_per_request() {
            whole.metric
        } else if are_most_common {
            return whole;
        } else if options.metric().is_some() {
            return refuse(whole, format!("{NO_THROUGHPUT}; try --metric latency_ms"));
        } else {
            Metric::Latency
        };

        let mut narrowed = compare(&common.baseline, &common.candidate, metric, options.margin());
        let requests = text::counted(common.requests, "request");
        narrowed.notes.push(format!("on the {requests} that both completed"));
        if !are_most_common {
            narrowed.notes.push(NO_THROUGHPUT.to_owned());
        }
        Comparison {
            common_requests: Some(common.requests),
            baseline_work: whole.baseline_work,
            candidate_work: whole.candidate_work,
            ..narrowed
        }
    }
}

fn may_differ_in_requests(baseline: &JobResult, candidate: &JobResult) -> bool {
    // Narrowing derives both sides again, which would hide a difference in `metrics_version`.
    baseline.metrics_version == candidate.metrics_version
        && baseline.workload_info().is_some_and(KindInfo::is_load_test)
        && baseline.workload_digest == candidate.workload_digest
        && (likeness::has_gaps(baseline) || likeness::has_gaps(candidate))
}

/// Compares the two results as they stand.
fn compare(baseline: &JobResult, candidate: &JobResult, metric: Metric, margin: f64) -> Comparison {
    let were_interleaved = baseline.imported.is_none()
        && baseline.run == candidate.run
        && baseline.agent == candidate.agent
        && baseline.device == candidate.device;
    let comparison = Comparison {
        baseline: Side::of(baseline),
        candidate: Side::of(candidate),
        metric,
        verdict: Verdict::NotComparable,
        ratio: None,
        interval: None,
        paired: were_interleaved,
        reason: likeness::why_not_comparable(baseline, candidate, metric),
        rounds_needed: None,
        differences: likeness::differences(baseline, candidate),
        notes: [
            likeness::notes(baseline, candidate, metric),
            slow_build::notes(baseline, candidate, metric),
        ]
        .concat(),
        difference: None,
        baseline_work: likeness::describe_work(baseline, metric),
        candidate_work: likeness::describe_work(candidate, metric),
        common_requests: None,
        baseline_value: None,
        candidate_value: None,
    };
    if comparison.reason.is_some() {
        return comparison;
    }
    match metric {
        Metric::Accuracy => accuracy::decide(baseline, candidate, margin, comparison),
        _ => ratio::decide(baseline, candidate, margin, comparison),
    }
}

fn refuse(comparison: Comparison, reason: String) -> Comparison {
    Comparison {
        verdict: Verdict::NotComparable,
        reason: Some(reason),
        ratio: None,
        interval: None,
        rounds_needed: None,
        baseline_value: None,
        candidate_value: None,
        ..comparison
    }
}
