//! The canary: questions with known answers, which an engine must get right before its speed
//! counts.

mod builtin;
mod case;
mod result;

use serde::{Deserialize, Serialize};

pub use self::{
    case::Case,
    result::{CanaryResult, Failure, FailureKind},
};
use crate::base::{
    limits::{self, within},
    text::Invalid,
};

/// `spec.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub repeats: u32,
    pub cases: Vec<Case>,
}

keyword! {
    pub enum Depth {
        Viability = "viability",
        Smoke = "smoke",
        Deep = "deep",
        ..
    }
}

impl Depth {
    /// The number of repeats at this depth. Many are needed, because a faulty GPU kernel can
    /// corrupt as few as 1 reply in 100.
    pub fn repeats(self) -> u32 {
        match self {
            Self::Viability => 16,
            Self::Smoke => 32,
            Self::Deep | Self::Unknown(_) => 96,
        }
    }
}

impl Canary {
    pub fn check(&self) -> Result<(), Invalid> {
        within("the canary's repeats", self.repeats, &limits::CANARY_REPEATS)?;
        within("the number of canary cases", self.cases.len(), &(1..=limits::CANARY_CASES))?;
        self.cases.iter().try_for_each(Case::check)
    }
}
