//! Bisection: finds the first slow version or commit of an engine on one machine.
//!
//! Every run is a trial: two revisions in interleaved rounds, so that no verdict depends on how the
//! machine behaved at another time. The first trial checks that the ends differ. The next ones
//! compare a revision in the middle with the good end. The last compares the two revisions that are
//! left, on fresh rounds, because one wrong verdict on the way would lead to a wrong answer.

mod narrowing;
mod report;
mod revision;
mod start;
#[cfg(test)]
mod tests;
mod trial;

use serde::{Deserialize, Serialize};

use self::{narrowing::Narrowing, trial::Question};
pub use self::{
    report::{Outcome, Report, Slowdown},
    revision::Revision,
    trial::{Finding, Purpose, Trial},
};
use super::{Abort, Evidence, NewRun, PairVerdict, Step, Study};
use crate::{base::text::Invalid, spec::run::RunSpec};

/// How often a failed confirmation sends the search back, before it settles for a range.
const MAX_BACKTRACKS: u32 = 1;

/// The stored state of a bisection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bisection {
    pub report: Report,
    /// The spec of every trial, with one engine whose build is still to be chosen.
    spec: RunSpec,
    /// From the good end to the bad end.
    revisions: Vec<Revision>,
    narrowing: Narrowing,
    /// What the current run is meant to answer.
    question: Question,
}

impl Study for Bisection {
    fn next(&mut self, evidence: &Evidence, verdicts: &[PairVerdict]) -> Result<Step, Invalid> {
        if evidence.abort.is_some() || evidence.was_cancelled() {
            self.abort(evidence.abort.as_ref().unwrap_or(&Abort::Cancelled));
            return Ok(Step::Done(None));
        }
        let [baseline, candidate] = &evidence.jobs[..] else {
            return Err(Invalid::new("a trial does not have exactly two jobs"));
        };
        let sides = [&baseline.result, &candidate.result];
        let pairs = self.question.pairs(sides, self.report.metric, self.report.margin)?;
        if verdicts.len() != pairs.len() {
            return Ok(Step::Compare(pairs));
        }
        let trial = self.question.read(&self.revisions, sides, verdicts);
        let question = self.question.again(&trial, sides).or_else(|| self.conclude(&trial));
        self.report.trials.push(trial);
        Ok(match question {
            Some(question) => {
                self.question = question;
                Step::Run(vec![self.next_run()])
            }
            None => Step::Done(None),
        })
    }

    fn record_runs(&mut self, runs: &[String], now_ms: i64) {
        if self.report.id.is_empty() {
            self.report.id = runs.first().cloned().unwrap_or_default();
            self.report.created_ms = now_ms;
        }
    }

    fn abort(&mut self, why: &Abort) {
        match why {
            Abort::Cancelled => self.give_up(Outcome::Cancelled, "the bisection was cancelled"),
            Abort::Failed(reason) => self.give_up(Outcome::Failed, reason),
        }
    }

    fn outcome(&self) -> &str {
        self.report.outcome.as_str()
    }

    fn summary(&self) -> String {
        self.report.summary.clone()
    }
}

impl Bisection {
    pub const KIND: &str = "bisection";

    /// Acts on the last trial of a question. Returns the next question, or ends the bisection.
    fn conclude(&mut self, trial: &Trial) -> Option<Question> {
        match (self.question.purpose, trial.finding) {
            (Purpose::Ends, Finding::Slow) => self.narrowing.confirm_ends(trial.speed?),
            (Purpose::Ends, _) => {
                self.report.end_without_slowdown(trial);
                return None;
            }
            (_, Finding::BaselineFailed) | (Purpose::Confirmation, Finding::Failed) => {
                self.give_up(Outcome::Failed, &trial.describe_failure());
                return None;
            }
            (Purpose::Confirmation, Finding::Slow) => return self.accept(trial),
            (Purpose::Confirmation, _) if self.narrowing.backtracks < MAX_BACKTRACKS => {
                self.narrowing.backtrack();
            }
            (Purpose::Confirmation, _) => {
                let (_, slow) = self.narrowing.bracket();
                self.report.end_unconfirmed(&self.revisions[..=slow]);
                return None;
            }
            (_, finding) => self.narrowing.mark(self.question.candidate, finding),
        }
        let rounds = self.spec.rounds;
        if let Some(candidate) = self.narrowing.next_candidate() {
            return Some(Question::search(candidate, self.narrowing.ends_speed?, rounds));
        }
        // If nothing between the ends could be placed, the ends have been confirmed already.
        if self.question.purpose == Purpose::Ends {
            return self.accept(trial);
        }
        let (fast, slow) = self.narrowing.bracket();
        Some(Question::new(Purpose::Confirmation, fast, slow, rounds))
    }

    /// Records a confirmed slowdown. If the revision before it was a little slow already, the search
    /// starts again with that revision as its bad end.
    fn accept(&mut self, confirmation: &Trial) -> Option<Question> {
        let (fast, slow) = self.narrowing.bracket();
        self.report.add_slowdown(&self.revisions[fast..=slow], confirmation);
        if !self.narrowing.is_slightly_slow(fast) {
            self.report.end_with_slowdowns();
            return None;
        }
        self.narrowing = self.narrowing.restart_up_to(fast);
        Some(Question::new(Purpose::Ends, 0, fast, self.spec.rounds))
    }

    fn give_up(&mut self, outcome: Outcome, reason: &str) {
        self.report.outcome = outcome;
        self.report.summary = reason.to_owned();
        if self.narrowing.ends_speed.is_some() {
            let (fast, slow) = self.narrowing.bracket();
            self.report.note_progress(&self.revisions[fast], &self.revisions[slow]);
        }
    }

    /// The run for the current question.
    fn next_run(&mut self) -> NewRun {
        let Question { baseline, candidate, rounds, .. } = self.question;
        let (fast, slow) = self.narrowing.bracket();
        self.report.summary = self.question.describe(&self.revisions, slow - fast);
        let engines =
            [baseline, candidate].map(|side| self.revisions[side].engine(&self.spec.engines[0]));
        let spec = RunSpec { rounds, engines: engines.into(), ..self.spec.clone() };
        NewRun { spec, trim_prompts: false }
    }
}
