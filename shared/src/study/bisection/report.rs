//! What a client sees of a bisection, and the words in which it gives its answer.

use serde::{Deserialize, Serialize};

use super::{
    revision::Revision,
    trial::{Finding, Trial},
};
use crate::{
    base::{
        stats::Interval,
        text::{counted, figure},
    },
    results::metrics::Metric,
};

/// `Bisection` in `bisection_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub id: String,
    pub name: String,
    pub created_ms: i64,
    pub agent: String,
    pub model: String,
    pub engine_label: String,
    pub workload: String,
    pub metric: Metric,
    pub margin: f64,
    pub good: Revision,
    pub bad: Revision,
    pub revisions: u32,
    pub outcome: Outcome,
    pub summary: String,
    pub first_slow: Option<Revision>,
    pub slowdowns: Vec<Slowdown>,
    pub notes: Vec<String>,
    pub trials: Vec<Trial>,
}

/// `bisection_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slowdown {
    pub before: Revision,
    pub suspects: Vec<Revision>,
    pub speed: Option<Interval>,
}

keyword! {
    pub enum Outcome {
        Running = "running",
        Found = "found",
        Range = "range",
        NotSlower = "not_slower",
        Inconclusive = "inconclusive",
        Failed = "failed",
        Cancelled = "cancelled",
        ..
    }
}

impl Report {
    /// `bracket` reaches from a fast revision to a slow one, which `confirmation` compared.
    pub(super) fn add_slowdown(&mut self, bracket: &[Revision], confirmation: &Trial) {
        self.slowdowns.insert(0, Slowdown::new(bracket, confirmation.interval));
    }

    /// Ends with the earliest slowdown as the answer.
    pub(super) fn end_with_slowdowns(&mut self) {
        let Some((first, later)) = self.slowdowns.split_first() else { return };
        let noun = self.good.noun();
        if let [culprit] = &first.suspects[..] {
            self.outcome = Outcome::Found;
            self.first_slow = Some(culprit.clone());
            self.summary = format!("{} is the first slow {noun}", culprit.describe());
        } else {
            self.outcome = Outcome::Range;
            self.summary = format!("the first slow {noun} is {}", first.describe_suspects());
            self.notes.extend(self.why_range(first));
        }
        self.summary += &format!(": {}", first.describe_speed());
        self.notes.extend(later.iter().map(Slowdown::describe_as_later));
        self.notes.extend(self.unexplained_rest());
    }

    /// Ends after two neighbours were twice not shown to differ. `bracket` reaches from the good end
    /// to the first revision that was slow against it.
    pub(super) fn end_unconfirmed(&mut self, bracket: &[Revision]) {
        let slowdown = Slowdown::new(bracket, None);
        let suspects = slowdown.describe_suspects();
        let noun = self.good.noun();
        let cause = format!(
            "no single {noun} was confirmed to be slower than the one before, so the slowdown is \
             gradual or the rounds are too noisy"
        );
        if self.slowdowns.is_empty() {
            self.outcome = Outcome::Range;
            self.summary = format!("the first slow {noun} is {suspects}; {cause}");
            self.slowdowns.push(slowdown);
        } else {
            self.end_with_slowdowns();
            self.notes.push(format!("an earlier, smaller slowdown is {suspects}; {cause}"));
        }
    }

    /// Ends after a trial that did not show its bad end to be slower.
    pub(super) fn end_without_slowdown(&mut self, ends: &Trial) {
        // The search for an earlier slowdown has found none.
        if !self.slowdowns.is_empty() {
            return self.end_with_slowdowns();
        }
        let Trial { baseline, candidate, .. } = ends;
        let speed = describe_speed(candidate, ends.interval, baseline);
        (self.outcome, self.summary) = match ends.finding {
            Finding::Fast => (Outcome::NotSlower, format!("there is nothing to find: {speed}")),
            Finding::Unclear => {
                let reason = ends.reason.as_deref().unwrap_or_default();
                let rounds = counted(ends.rounds, "round");
                let summary =
                    format!("the ends were not shown to differ in {rounds}, as {reason}: {speed}");
                (Outcome::Inconclusive, summary)
            }
            _ => (Outcome::Failed, ends.describe_failure()),
        };
    }

    /// Says where a bisection that ends early can be taken up again.
    pub(super) fn note_progress(&mut self, fast: &Revision, slow: &Revision) {
        self.notes.extend(self.slowdowns.iter().map(Slowdown::describe_as_later));
        self.notes.push(format!(
            "to go on, bisect with --good {} --bad {}",
            fast.name(),
            slow.name()
        ));
    }

    fn why_range(&self, slowdown: &Slowdown) -> Vec<String> {
        let suspects = Vec::from_iter(slowdown.suspects.iter().map(Revision::name));
        let with_finding = |finding: Finding| {
            let last_trial = |name: &str| self.trials.iter().rfind(|trial| trial.candidate == name);
            let has_finding =
                |name: &&str| last_trial(name).is_some_and(|trial| trial.finding == finding);
            Vec::from_iter(suspects.iter().copied().filter(has_finding)).join(", ")
        };
        let causes = [
            ("these could not be built or measured", with_finding(Finding::Failed)),
            (
                "noise left these unclear, so raise `rounds` or quieten the machine",
                with_finding(Finding::Unclear),
            ),
        ];
        let causes = causes.into_iter().filter(|(_, names)| !names.is_empty());
        causes.map(|(cause, names)| format!("{cause}: {names}")).collect()
    }

    /// Says so if the bad end is slower than all the slowdowns together can explain.
    fn unexplained_rest(&self) -> Option<String> {
        let ends = self.trials.iter().find(|trial| trial.finding == Finding::Slow)?.interval?;
        let lowest_speeds = self.slowdowns.iter().map(|slowdown| Some(slowdown.speed?.low));
        let explained: f64 = lowest_speeds.product::<Option<f64>>()?;
        let last = self.slowdowns.last()?.suspects.last().filter(|last| **last != self.bad)?;
        (ends.high * (1.0 + self.margin) < explained).then(|| {
            format!(
                "that is not all: {}; bisect with --good {} for the rest",
                describe_speed(self.bad.name(), Some(ends), self.good.name()),
                last.name()
            )
        })
    }
}

impl Slowdown {
    fn new(bracket: &[Revision], speed: Option<Interval>) -> Self {
        Self { before: bracket[0].clone(), suspects: bracket[1..].to_vec(), speed }
    }

    fn describe_as_later(&self) -> String {
        format!("a later slowdown is {}: {}", self.describe_suspects(), self.describe_speed())
    }

    fn describe_suspects(&self) -> String {
        match &self.suspects[..] {
            [first, .., last] => {
                let count = self.suspects.len();
                format!("one of the {count} from {} to {}", first.name(), last.name())
            }
            suspects => suspects.iter().map(Revision::describe).collect(),
        }
    }

    fn describe_speed(&self) -> String {
        let slow = self.suspects.last().map(Revision::name).unwrap_or_default();
        describe_speed(slow, self.speed, self.before.name())
    }
}

fn describe_speed(candidate: &str, speed: Option<Interval>, baseline: &str) -> String {
    match speed {
        Some(Interval { estimate, low, high }) => format!(
            "{candidate} has {}x ({low:.3} to {high:.3}) the speed of {baseline}",
            figure(estimate)
        ),
        None => format!("the speed of {candidate} against {baseline} is unknown"),
    }
}
