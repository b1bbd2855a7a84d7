//! The promises that a simulation checks.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Promise {
    /// A round that was measured to its end counts, unless its run was cancelled or it was disturbed.
    NothingIsLost,
    /// A round that counts has exactly the samples of one finished measurement, which counts only there.
    NothingCountsTwice,
    /// Each time of a schedule and each step of a study happens once.
    NothingStartsTwice,
    /// Once the faults stop, every run and study ends without help, and every spool is emptied.
    EverythingEnds,
    /// A job fails only for a documented reason, and a study whose jobs succeed finds the truth.
    AnswersAreRight,
    NothingCrashes,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) promise: Promise,
    /// The attempt, run or host whose lines in the trace explain the violation.
    pub(crate) subject: String,
    pub(crate) text: String,
}

impl Violation {
    pub(crate) fn new(
        promise: Promise,
        subject: impl Into<String>,
        text: impl Into<String>,
    ) -> Self {
        Self { promise, subject: subject.into(), text: text.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken by {}: {}", self.promise, self.subject, self.text)
    }
}

impl std::error::Error for Violation {}
