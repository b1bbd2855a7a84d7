//! Reads the deep test, and decides whether the finalist becomes the baseline.

use super::{
    Decision, Outcome, Tuning,
    trial::{describe_change, is_same_engine, lost_work},
};
use crate::{
    base::text::{Invalid, percent},
    compare::{Comparison, Verdict, baseline::why_not_a_baseline},
    study::{Abort, Evidence, JobPair, NewBaseline, PairVerdict, Step, Study as _},
};

/// The positions of the deep test's two jobs.
const BASE: usize = 0;
const FINALIST: usize = 1;

impl Tuning {
    pub(super) fn after_deep_test(
        &mut self,
        evidence: &Evidence,
        verdict: Option<&PairVerdict>,
    ) -> Result<Step, Invalid> {
        let [base, finalist] = &evidence.jobs[..] else {
            return Err(Invalid::new("the deep test does not have exactly two jobs"));
        };
        let base_works = base.result.is_comparable();
        if verdict.is_none() && base_works && finalist.result.is_comparable() {
            let pair =
                JobPair { baseline: BASE, candidate: FINALIST, options: self.options(base)? };
            return Ok(Step::Compare(vec![pair]));
        }
        let (decision, reason) = self.decide_on_finalist(evidence, verdict);
        let base_decision = if base_works { Decision::Base } else { Decision::Failed };
        let comparison = verdict.map(|verdict| &verdict.comparison);
        self.add_trial(base, base, None, base_decision, None);
        self.add_trial(finalist, base, comparison, decision, None);

        let change = describe_change(finalist, base);
        if evidence.was_cancelled() {
            self.abort(&Abort::Cancelled);
        } else if decision == Decision::Promoted {
            self.end(Outcome::Promoted, format!("{change} is the new baseline: {reason}"));
        } else {
            let outcome = if base_works { Outcome::Kept } else { Outcome::Failed };
            self.end(outcome, format!("{change} is not promoted: {reason}"));
        }

        let winner = if decision == Decision::Promoted { FINALIST } else { BASE };
        let result = &evidence.jobs[winner].result;
        if result.is_comparable() {
            self.command = result.command();
        }
        // A base that is kept becomes the first baseline, but never replaces a stored one.
        let sets_baseline = match self.outcome {
            Outcome::Promoted => true,
            Outcome::Kept => evidence.baseline.is_none(),
            _ => false,
        };
        if sets_baseline && why_not_a_baseline(result).is_none() {
            return Ok(Step::Done(Some(NewBaseline { job: winner, metric: self.metric })));
        }
        Ok(Step::Done(None))
    }

    /// Returns the decision and its reason. `verdict` is absent if either job did not succeed.
    fn decide_on_finalist(
        &self,
        evidence: &Evidence,
        verdict: Option<&PairVerdict>,
    ) -> (Decision, String) {
        let base = &evidence.jobs[BASE];
        let finalist = &evidence.jobs[FINALIST];
        let not_promoted = |reason: &str| (Decision::NotPromoted, reason.to_owned());
        let stored = evidence.baseline.as_ref();
        if stored.is_some_and(|stored| !is_same_engine(&stored.engine, &base.engine)) {
            return not_promoted("another baseline was set meanwhile; tune again");
        }
        if !finalist.result.is_comparable() {
            return (Decision::Failed, "it failed the deep test".to_owned());
        }
        let Some(verdict) = verdict else {
            return not_promoted("the base failed, so there is nothing to compare it with");
        };
        if let Some(loss) = lost_work(&base.result, &finalist.result, verdict) {
            return not_promoted(&loss);
        }
        let min_gain = percent(self.min_gain);
        match verdict.comparison.verdict {
            Verdict::Faster => {
                (Decision::Promoted, format!("the whole interval clears {min_gain}"))
            }
            Verdict::Slower => not_promoted("it is slower"),
            Verdict::Same => not_promoted(&format!("it is within {min_gain} of the base")),
            _ => not_promoted(&why_undecided(&verdict.comparison)),
        }
    }
}

fn why_undecided(comparison: &Comparison) -> String {
    let reason = comparison.reason.as_deref().unwrap_or_default();
    let mut text = format!("it is {}, as {reason}", comparison.verdict.in_words());
    if let Some(rounds) = comparison.rounds_needed {
        text += &format!("; {rounds} rounds a side would settle it");
    }
    text
}
