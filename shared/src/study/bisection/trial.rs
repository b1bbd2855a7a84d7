//! One run of a bisection: what it asks, and what the judge's verdicts on it mean.
//!
//! To show that two revisions are the `same` within 1% takes many rounds. A search needs less: it
//! only has to tell the good end's speed from the bad end's. So a revision counts as fast if it is
//! the same as the good end within a wide margin, half of the distance between the ends.

use serde::{Deserialize, Serialize};

use super::revision::Revision;
use crate::{
    base::{
        limits,
        stats::Interval,
        text::{Invalid, counted},
    },
    compare::{Comparison, Options, Verdict},
    results::{metrics::Metric, result::JobResult},
    spec::engine::source::DOES_NOT_BUILD,
    study::{JobPair, PairVerdict},
};

/// Each try after an unclear one has twice the rounds.
const MAX_TRIES: u32 = 3;
/// A failure may be the network's or the machine's, unless it is the compiler's.
const MAX_TRIES_AFTER_FAILURE: u32 = 2;
/// The judge's widest margin, which is a factor of 2.
const MAX_MARGIN: f64 = 1.0;
/// A slower revision counts as slow from this share of the wide margin on. The two overlap, so that
/// enough rounds place any revision, even one that lies halfway between the ends.
const SLOW_SHARE_OF_WIDE_MARGIN: f64 = 2.0 / 3.0;

/// `bisection_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub purpose: Purpose,
    pub run: String,
    pub baseline: String,
    pub candidate: String,
    pub rounds: u32,
    pub speed: Option<f64>,
    pub interval: Option<Interval>,
    pub finding: Finding,
    pub reason: Option<String>,
}

keyword! {
    pub enum Purpose {
        Ends = "ends",
        Search = "search",
        Confirmation = "confirmation",
        ..
    }
}

keyword! {
    /// What a trial says about its candidate.
    pub enum Finding {
        Fast = "fast",
        /// Slower than the good end, but by too little to be the slowdown that is being sought.
        SlightlySlow = "slightly_slow",
        Slow = "slow",
        Unclear = "unclear",
        /// It did not build or run, or it did other work than the baseline.
        Failed = "failed",
        BaselineFailed = "baseline_failed",
        ..
    }
}

/// The two revisions of a trial, as positions from the good end, and how often they have been tried.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) purpose: Purpose,
    pub(super) baseline: usize,
    pub(super) candidate: usize,
    pub(super) rounds: u32,
    tries: u32,
    /// Only a search has one.
    wide_margin: Option<f64>,
}

impl Trial {
    pub(super) fn describe_failure(&self) -> String {
        let failed = match self.finding {
            Finding::BaselineFailed => &self.baseline,
            _ => &self.candidate,
        };
        format!("{failed} cannot be measured: {}", self.reason.as_deref().unwrap_or_default())
    }
}

impl Finding {
    pub(super) fn counts_as_fast(self) -> bool {
        matches!(self, Self::Fast | Self::SlightlySlow)
    }
}

impl Question {
    pub(super) fn new(purpose: Purpose, baseline: usize, candidate: usize, rounds: u32) -> Self {
        Self { purpose, baseline, candidate, rounds, tries: 1, wide_margin: None }
    }

    /// Asks which end a revision is like. `ends_speed` is the bad end's speed over the good end's.
    pub(super) fn search(candidate: usize, ends_speed: f64, rounds: u32) -> Self {
        let wide_margin = (ends_speed.sqrt().recip() - 1.0).min(MAX_MARGIN);
        Self { wide_margin: Some(wide_margin), ..Self::new(Purpose::Search, 0, candidate, rounds) }
    }

    /// The verdicts to ask for: one at the user's margin, and for a search one at the wide margin.
    pub(super) fn pairs(
        &self,
        sides: [&JobResult; 2],
        metric: Metric,
        margin: f64,
    ) -> Result<Vec<JobPair>, Invalid> {
        if !sides.iter().all(|side| side.is_comparable()) {
            return Ok(Vec::new());
        }
        let pair = |margin: f64| {
            let options = Options::new(None, Some(margin))?.or_metric(metric, sides[0])?;
            Ok(JobPair { baseline: 0, candidate: 1, options })
        };
        [margin].into_iter().chain(self.wide_margin).map(pair).collect()
    }

    /// `verdicts` are those of [`Self::pairs`].
    pub(super) fn read(
        &self,
        revisions: &[Revision],
        [baseline, candidate]: [&JobResult; 2],
        verdicts: &[PairVerdict],
    ) -> Trial {
        let comparison = verdicts.first().map(|verdict| &verdict.comparison);
        let wide = verdicts.get(1).map(|verdict| verdict.comparison.verdict);
        let failure = |side: &JobResult| side.reason.clone().or(side.void.clone());
        let (finding, reason) = match comparison {
            None if !baseline.is_comparable() => (Finding::BaselineFailed, failure(baseline)),
            None => (Finding::Failed, failure(candidate)),
            Some(comparison) => match self.finding(comparison, wide) {
                finding @ (Finding::Unclear | Finding::Failed) => {
                    (finding, comparison.reason.clone())
                }
                finding => (finding, None),
            },
        };
        Trial {
            purpose: self.purpose,
            run: candidate.run.clone(),
            baseline: revisions[self.baseline].name().to_owned(),
            candidate: revisions[self.candidate].name().to_owned(),
            rounds: self.rounds,
            speed: comparison.and_then(Comparison::speedup),
            interval: comparison.and_then(Comparison::speedup_interval),
            finding,
            reason,
        }
    }

    fn finding(&self, comparison: &Comparison, wide: Option<Verdict>) -> Finding {
        let slow_speed =
            self.wide_margin.map_or(1.0, |margin| (1.0 + margin).powf(-SLOW_SHARE_OF_WIDE_MARGIN));
        let looks_slow = comparison.speedup().is_some_and(|speed| speed <= slow_speed);
        let is_near_good_end = !looks_slow && matches!(wide, Some(Verdict::Same | Verdict::Faster));
        match comparison.verdict {
            Verdict::NotComparable => Finding::Failed,
            Verdict::Same | Verdict::Faster => Finding::Fast,
            Verdict::Slower if looks_slow => Finding::Slow,
            Verdict::Slower if is_near_good_end => Finding::SlightlySlow,
            _ if is_near_good_end => Finding::Fast,
            _ => Finding::Unclear,
        }
    }

    /// The same question for a new run, if `trial` left it open and another try may settle it.
    pub(super) fn again(self, trial: &Trial, sides: [&JobResult; 2]) -> Option<Self> {
        let is_compile_error =
            trial.reason.as_ref().is_some_and(|why| why.contains(DOES_NOT_BUILD));
        let was_disturbed = sides.iter().any(|side| side.disturbance().is_some());
        let (max_tries, rounds) = match trial.finding {
            // More rounds are only more chances to be disturbed.
            Finding::Unclear if was_disturbed => (MAX_TRIES, self.rounds),
            Finding::Unclear => (MAX_TRIES, (2 * self.rounds).min(*limits::ROUNDS.end())),
            Finding::Failed | Finding::BaselineFailed if !is_compile_error => {
                (MAX_TRIES_AFTER_FAILURE, self.rounds)
            }
            _ => return None,
        };
        (self.tries < max_tries).then_some(Self { rounds, tries: self.tries + 1, ..self })
    }

    /// `suspects` is how many revisions may still be the first slow one.
    pub(super) fn describe(&self, revisions: &[Revision], suspects: usize) -> String {
        let baseline = revisions[self.baseline].name();
        let candidate = &revisions[self.candidate];
        let left = counted(suspects, candidate.noun());
        let candidate = candidate.name();
        match self.purpose {
            Purpose::Search => format!("measuring {candidate}, with {left} left"),
            Purpose::Ends => format!("checking that {candidate} is slower than {baseline}"),
            _ => format!("confirming that {candidate} is slower than {baseline}"),
        }
    }
}
