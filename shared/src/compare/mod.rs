//! Verdicts, rankings, history and the gate.

mod accuracy;
pub mod baseline;
mod comparison;
mod distinction;
pub mod estimate;
pub mod gate;
pub mod grid;
pub mod history;
mod judge;
mod likeness;
mod look;
mod pairs;
pub mod prices;
mod rank;
pub mod ranking;
mod ratio;
pub mod regression;
mod slow_build;
pub mod sweep;
#[cfg(test)]
mod tests;

pub(crate) use self::likeness::{REQUESTS_TOLERANCE, completed_per_round};
#[cfg(test)]
pub(crate) use self::tests::judge_whole;
pub use self::{
    comparison::{Comparison, Options, Side, Verdict},
    judge::{Common, Judgement, Undecided},
    look::Look,
    pairs::pairs,
};
