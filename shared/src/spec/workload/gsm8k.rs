//! GSM8K: school arithmetic problems by Karl Cobbe and others at OpenAI (arXiv:2110.14168). Every
//! engine gets the same prompt, and every reply is graded by the same rule.

use serde::{Deserialize, Serialize};

use crate::{base::digest::Digest, spec::grade::number};

/// The 1,319 test problems.
pub const URL: &str = "https://raw.githubusercontent.com/openai/grade-school-math/\
    3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl";
pub const SHA256: &str = "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14";

/// One line of an `accuracy` workload's artifact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub question: String,
    pub answer: f64,
}

/// Identifies the prompt and the grading rule. This digest is part of a workload's digest.
pub(super) fn digest() -> Digest {
    Digest::of(format!("{}\n{}", number::INSTRUCTION, number::ANSWER))
}

impl Question {
    /// `solution` ends in `#### N`, or is the number alone.
    pub fn new(question: &str, solution: &str) -> Option<Self> {
        let plain = || solution.trim().parse().ok().filter(|number: &f64| number.is_finite());
        Some(Self {
            question: question.trim().to_owned(),
            answer: number::extract(solution).or_else(plain)?,
        })
    }

    pub fn prompt(&self) -> String {
        format!("{}\n\n{}", self.question, number::INSTRUCTION)
    }
}
