//! Studies: searches that take several runs, where the results so far decide what runs next.
//!
//! A study is a state machine that does no I/O. The coordinator stores its state as JSON, carries
//! out each [`Step`] that it asks for, and calls it again when the runs of that step have ended.

pub mod bisection;
pub mod capacity;
mod machine;
#[cfg(test)]
mod noise;
mod summary;
pub mod tuning;

use self::{bisection::Bisection, capacity::Capacity, tuning::Tuning};
pub use self::{
    machine::{
        Abort, Evidence, JobPair, Measurement, NewBaseline, NewRun, PairVerdict, RoundWaits, Step,
        Study, StudyState,
    },
    summary::StudySummary,
};
use machine::restore_as;

type Restore = fn(&str) -> serde_json::Result<Box<dyn Study>>;

/// Every kind of study.
const KINDS: &[(&str, Restore)] = &[
    (Tuning::KIND, restore_as::<Tuning>),
    (Capacity::KIND, restore_as::<Capacity>),
    (Bisection::KIND, restore_as::<Bisection>),
];

/// Reads a study's stored state. Returns `None` for a kind that this release does not know.
pub fn restore(kind: &str, json: &str) -> serde_json::Result<Option<Box<dyn Study>>> {
    let found = KINDS.iter().find(|(known, _)| *known == kind);
    found.map(|(_, restore)| restore(json)).transpose()
}
