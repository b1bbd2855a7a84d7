//! Looks for a slowdown in the results that one case gave night after night.
//!
//! Nothing here gives a verdict. It chooses what the judge compares, and a margin that allows for
//! how much the case varies between nights, which the rounds of one night cannot show.

mod noise;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::{Comparison, Options, Verdict, history, likeness};
use crate::{
    base::stats::{self, Interval},
    results::{
        metrics::Metric,
        result::{JobResult, RoundFigures},
    },
};

/// A step is judged against this many of the latest nights.
const STEP_NIGHTS: usize = 7;
/// Drift is judged between the latest nights and the fastest earlier period.
const RECENT_NIGHTS: usize = 5;
const PERIOD_NIGHTS: usize = 10;
/// The margins, in standard errors. A lab of 20 machines judges 7,300 results a year, and these
/// keep its false alerts under one a year even if measuring again repeats the night's bad luck.
const STEP_ERRORS: f64 = 4.0;
const DRIFT_ERRORS: f64 = 3.0;

/// The earlier results of a case, oldest first.
pub struct Past<'a> {
    pub results: &'a [JobResult],
    /// The position of the result that confirmed the last regression, or 0. Earlier results show
    /// only the noise, so that one regression is not found twice.
    pub level_start: usize,
}

/// A comparison for the judge.
pub struct Question {
    pub pattern: Pattern,
    /// A typical earlier result, with the rounds of several nights in place of its own.
    pub reference: JobResult,
    pub candidate: JobResult,
    pub options: Options,
}

keyword! {
    pub enum Pattern {
        /// A result is slower than the nights just before it.
        Step = "step",
        /// The latest nights are slower than an earlier period.
        Drift = "drift",
        ..
    }
}

/// `alert_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    pub pattern: Pattern,
    pub job: String,
    pub reference_job: String,
    pub agent: String,
    pub model: String,
    pub engine_label: String,
    pub workload: String,
    pub metric: Metric,
    pub value: f64,
    pub reference_value: f64,
    pub interval: Option<Interval>,
    pub margin: f64,
    pub changes: Vec<String>,
}

#[derive(Clone, Copy)]
struct Night<'a> {
    result: &'a JobResult,
    /// Higher is better. For a speed or a wait it is a logarithm, so a difference is a ratio.
    level: f64,
}

impl Past<'_> {
    /// What to ask the judge about a new result. The margin of `options` is the smallest that is
    /// used. There is no question if the result is disturbed, or has nothing to be compared with.
    pub fn questions(&self, result: &JobResult, options: Options) -> Vec<Question> {
        let metric = options.metric_for(result);
        let Some(tonight) = Night::of(result, metric) else { return Vec::new() };
        let (older, current) = self.results.split_at(self.level_start.min(self.results.len()));
        let nights = Night::all(current, metric);
        let all = [Night::all(older, metric), nights.clone()].concat();
        // The judge pairs graded answers question by question, and those do not vary by night.
        let is_speed = metric.rises_with_speed().is_some();
        let noise = if is_speed { noise::between_nights(&levels(&all)) } else { 0.0 };
        let search = Search { tonight, nights, metric, noise, options };
        search.step().into_iter().chain(search.drift().filter(|_| is_speed)).collect()
    }
}

impl Question {
    /// Whether the judge's answer is reason to measure again. A ratio beyond the margin is enough
    /// for a step, because the night may have had too few rounds for a verdict.
    pub fn raises_suspicion(&self, answer: &Comparison) -> bool {
        let is_beyond_margin =
            answer.speedup().is_some_and(|speedup| speedup * (1.0 + self.options.margin()) < 1.0);
        is_worse(answer) || (self.pattern == Pattern::Step && is_beyond_margin)
    }

    /// The options for asking again, if the judge refused a throughput that the user chose. Under a
    /// time cap a slower server completes fewer requests, and only their latency can be compared.
    pub fn fallback(&self, answer: &Comparison) -> Option<Options> {
        let metric = self.options.metric()?;
        let is_throughput = metric.rises_with_speed() == Some(true) && !metric.is_per_request();
        if answer.verdict != Verdict::NotComparable || !is_throughput {
            return None;
        }
        Options::new(Some(Metric::Latency), Some(self.options.margin())).ok()
    }

    /// The regression that the judge's answer shows, if it shows one.
    pub fn regression(&self, answer: &Comparison) -> Option<Regression> {
        let Self { pattern, reference, candidate, options } = self;
        let metric = Some(answer.metric).filter(|_| is_worse(answer))?;
        Some(Regression {
            pattern: *pattern,
            job: candidate.job.clone(),
            reference_job: reference.job.clone(),
            agent: candidate.agent.clone(),
            model: candidate.model.clone(),
            engine_label: candidate.engine_label.clone(),
            workload: candidate.workload.clone(),
            metric,
            value: answer.candidate_value.or(candidate.headline(metric))?,
            reference_value: answer.baseline_value.or(reference.headline(metric))?,
            interval: answer.interval,
            margin: options.margin(),
            changes: history::changes(reference, candidate),
        })
    }
}

fn is_worse(answer: &Comparison) -> bool {
    matches!(answer.verdict, Verdict::Slower | Verdict::Worse)
}

/// One result and one metric, with the nights since the last regression.
struct Search<'a> {
    tonight: Night<'a>,
    nights: Vec<Night<'a>>,
    metric: Metric,
    /// The standard deviation of a night's level.
    noise: f64,
    options: Options,
}

impl Search<'_> {
    fn step(&self) -> Option<Question> {
        let latest = self.nights.iter().rev().filter(|night| self.is_like_tonight(night));
        let mut latest: Vec<_> = latest.take(STEP_NIGHTS).copied().collect();
        let typical = median(&latest)?;
        // One odd night must not widen the interval until it hides a real step.
        latest.retain(|night| (night.level - typical.level).abs() <= STEP_ERRORS * self.noise);
        let rounds = latest.iter().flat_map(|night| &night.result.by_round);
        Some(Question {
            pattern: Pattern::Step,
            reference: JobResult { by_round: rounds.cloned().collect(), ..typical.result.clone() },
            candidate: self.tonight.result.clone(),
            options: self.with_margin(&typical, STEP_ERRORS, latest.len(), 1)?,
        })
    }

    /// Absent unless tonight and the latest nights all in all are beyond the margin.
    fn drift(&self) -> Option<Question> {
        let split = self.nights.len().checked_sub(RECENT_NIGHTS - 1)?;
        let (earlier, recent) = self.nights.split_at(split);
        let recent = [recent, &[self.tonight]].concat();
        let mut periods: Vec<_> = earlier.rchunks(PERIOD_NIGHTS).collect();
        periods.retain(|period| period.len() >= RECENT_NIGHTS);
        periods.sort_by(|a, b| mean_level(b).total_cmp(&mean_level(a)));
        let is_alike =
            |period: &[Night<'_>]| period.iter().all(|night| self.is_like_tonight(night));
        let fastest = periods.into_iter().find(|period| is_alike(period))?;

        let typical = median(fastest)?;
        let options = self.with_margin(&typical, DRIFT_ERRORS, fastest.len(), recent.len())?;
        let limit = mean_level(fastest) - options.margin().ln_1p();
        if self.tonight.level.max(mean_level(&recent)) >= limit || !is_alike(&recent) {
            return None;
        }
        Some(Question {
            pattern: Pattern::Drift,
            reference: self.nights_as_rounds(typical.result, fastest),
            candidate: self.nights_as_rounds(self.tonight.result, &recent),
            options,
        })
    }

    /// Whether the judge could give a verdict. If requests were lost, only their samples can tell.
    fn is_like_tonight(&self, night: &Night<'_>) -> bool {
        let earlier = night.result;
        let tonight = self.tonight.result;
        if likeness::has_gaps(earlier) || likeness::has_gaps(tonight) {
            return likeness::measurement_mismatch(earlier, tonight, self.metric).is_none();
        }
        likeness::why_not_comparable(earlier, tonight, self.metric).is_none()
    }

    /// The options for comparing the means of two sides that have these numbers of nights.
    fn with_margin(
        &self,
        typical: &Night<'_>,
        errors: f64,
        reference: usize,
        candidate: usize,
    ) -> Option<Options> {
        // If requests were lost, the judge may go back to the samples of these two nights alone.
        let factor =
            if likeness::has_gaps(typical.result) || likeness::has_gaps(self.tonight.result) {
                STEP_ERRORS * std::f64::consts::SQRT_2
            } else {
                errors * (1.0 / reference as f64 + 1.0 / candidate as f64).sqrt()
            };
        let margin = (factor * self.noise).exp_m1().clamp(self.options.margin(), 1.0);
        Options::new(self.options.metric(), Some(margin)).ok()
    }

    /// A result with one round for each night, so that its interval comes from the nights' spread.
    fn nights_as_rounds(&self, like: &JobResult, nights: &[Night<'_>]) -> JobResult {
        let rounds = (1..).zip(nights).map(|(round, night)| RoundFigures {
            round,
            values: [(self.metric, (direction(self.metric) * night.level).exp())].into(),
        });
        JobResult { by_round: rounds.collect(), ..like.clone() }
    }
}

impl<'a> Night<'a> {
    fn all(results: &'a [JobResult], metric: Metric) -> Vec<Self> {
        results.iter().filter_map(|result| Self::of(result, metric)).collect()
    }

    /// Absent for a result that is void or disturbed, or that lacks the metric.
    fn of(result: &'a JobResult, metric: Metric) -> Option<Self> {
        if !result.is_comparable() || result.disturbance().is_some() {
            return None;
        }
        if metric.rises_with_speed().is_none() {
            return Some(Self { result, level: result.headline(metric)? });
        }
        let logs = result.by_round.iter().map(|round| Some(round.values.get(&metric)?.ln()));
        let level = direction(metric) * logs.sum::<Option<f64>>()? / result.by_round.len() as f64;
        level.is_finite().then_some(Self { result, level })
    }
}

fn direction(metric: Metric) -> f64 {
    if metric.rises_with_speed() == Some(false) { -1.0 } else { 1.0 }
}

fn levels(nights: &[Night<'_>]) -> Vec<f64> {
    nights.iter().map(|night| night.level).collect()
}

fn mean_level(nights: &[Night<'_>]) -> f64 {
    stats::mean(&levels(nights)).unwrap_or_default()
}

/// Of two nights in the middle, takes the better.
fn median<'a>(nights: &[Night<'a>]) -> Option<Night<'a>> {
    let mut sorted = nights.to_vec();
    sorted.sort_by(|a, b| a.level.total_cmp(&b.level));
    sorted.get(sorted.len() / 2).copied()
}
