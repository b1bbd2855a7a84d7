//! The order of a ranking, and which results get a rank at all.

use super::{Comparison, Verdict, likeness};
use crate::{
    base::text::percent,
    results::{
        metrics::Metric,
        result::{JobResult, RoundFigures},
    },
};

/// A result may fail this much more of its requests than the most reliable result, and keep a rank.
const FAILURE_TOLERANCE: f64 = 0.01;
/// Only this many of the best results are considered for the default baseline.
const MAX_BASELINE_CANDIDATES: usize = 10;

/// A result to rank.
pub struct Entrant<'a> {
    pub result: &'a JobResult,
    /// Against the ranking's baseline. Without it, the result's own figure decides its place.
    pub comparison: Option<Comparison>,
}

/// The rules for ranking one set of results.
pub struct Rules {
    pub(super) metric: Metric,
    /// The highest share of failed requests that still gets a rank.
    max_failure_share: f64,
}

impl Rules {
    pub fn new(results: &[&JobResult], metric: Metric) -> Self {
        let shares = results.iter().map(|result| likeness::failure_share(result));
        Self { metric, max_failure_share: shares.fold(1.0, f64::min) + FAILURE_TOLERANCE }
    }

    /// Sorts the best result first, and the results that failed too many requests last.
    pub fn sort(&self, results: &mut [&JobResult]) {
        sort_best_first(results, self.metric, |result| result.headline(self.metric));
        results.sort_by_key(|result| self.fails_too_often(result));
    }

    /// Of the best results, picks the reliable one that can be compared with the most others. Ties
    /// go to an undisturbed result, and then to the better result. `sorted` is best first.
    pub fn default_baseline<'a>(&self, sorted: &[&'a JobResult]) -> Option<&'a JobResult> {
        let peers = |result: &JobResult| {
            let is_peer = |other: &&&JobResult| {
                likeness::why_not_comparable(result, other, self.metric).is_none()
            };
            sorted.iter().filter(is_peer).count()
        };
        let merit = |result: &JobResult| {
            (!self.fails_too_often(result), peers(result), result.disturbance().is_none())
        };
        // Counting peers is most of a large ranking's cost, and usually the best result has them all.
        let best = *sorted.first()?;
        if merit(best) == (true, sorted.len(), true) {
            return Some(best);
        }
        let candidates = sorted.iter().copied().take(MAX_BASELINE_CANDIDATES);
        // `max_by_key` returns the last of equal items, so the best result must come last.
        candidates.rev().max_by_key(|result| merit(result))
    }

    /// If false, the result has the same place and rank with its comparison as without it.
    pub fn needs_comparison(&self, baseline: &JobResult, result: &JobResult) -> bool {
        let is_positive = |round: &RoundFigures| round.values.get(&self.metric) > Some(&0.0);
        let is_whole = |side: &JobResult| {
            !likeness::has_gaps(side)
                && !side.by_round.is_empty()
                && side.by_round.iter().all(is_positive)
        };
        self.metric == Metric::Accuracy || !is_whole(baseline) || !is_whole(result)
    }

    /// Like [`Self::sort`], but a result that completed other requests than the baseline is placed
    /// by its ratio on the common requests. Its rank then agrees with its verdict.
    pub(super) fn sort_entrants(&self, baseline: &JobResult, entrants: &mut [Entrant]) {
        let on_common_requests = |comparison: &Comparison| {
            comparison.common_requests.filter(|_| comparison.metric == self.metric)?;
            Some(baseline.headline(self.metric)? * comparison.ratio?)
        };
        sort_best_first(entrants, self.metric, |Entrant { result, comparison }| {
            comparison.as_ref().and_then(on_common_requests).or(result.headline(self.metric))
        });
        entrants.sort_by_key(|entrant| self.fails_too_often(entrant.result));
    }

    pub(super) fn why_no_rank(&self, baseline: &JobResult, entrant: &Entrant) -> Option<String> {
        let result = entrant.result;
        if self.fails_too_often(result) {
            let share = (1e3 * likeness::failure_share(result)).round() / 1e3;
            return Some(format!("{} of its requests failed", percent(share)));
        }
        let Some(comparison) = &entrant.comparison else {
            return likeness::why_not_comparable(baseline, result, self.metric);
        };
        if comparison.verdict != Verdict::NotComparable {
            return None;
        }
        // A result must not lose its rank because the baseline completed fewer requests.
        let was_refused_for_gaps = comparison.common_requests.is_none()
            && likeness::has_gaps(baseline)
            && likeness::completed_per_round(baseline) < likeness::completed_per_round(result);
        if was_refused_for_gaps && (self.fails_too_often(baseline) || !self.metric.is_per_request())
        {
            return likeness::measurement_mismatch(baseline, result, self.metric);
        }
        comparison.reason.clone()
    }

    fn fails_too_often(&self, result: &JobResult) -> bool {
        likeness::failure_share(result) > self.max_failure_share
    }
}

/// Sorts the best value first, and items without a value last.
pub fn sort_best_first<T>(items: &mut [T], metric: Metric, value: impl Fn(&T) -> Option<f64>) {
    let sign = if metric.rises_with_speed() == Some(false) { 1.0 } else { -1.0 };
    let key = |item: &T| value(item).map_or(f64::INFINITY, |value| sign * value);
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
}
