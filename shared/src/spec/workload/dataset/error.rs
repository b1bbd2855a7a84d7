//! Why a data set cannot be used. Each message follows "cannot use FILE: ".

use std::io;

use super::entry::PROMPT_KEYS;
use crate::{
    base::{limits, text},
    spec::grade::Grader,
};

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not valid JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("it is {0}; a data set is JSON, JSON Lines, CSV, TSV, Parquet or a .txt file")]
    Format(&'static str),
    #[error("its first line is a Markdown fence; remove the fences around the data")]
    Fence,
    #[error("line {0} is not UTF-8 text; save the file in that encoding")]
    Encoding(u64),
    /// A fault of a table, with its own fix.
    #[error("{0}")]
    Table(String),
    /// Holds the names of the columns that the table does have.
    #[error("it has no column of prompts; name one `{}` (its columns: {})",
        PROMPT_KEYS.join("`, `"), text::shorten(&.0.join(", "), limits::NAME_CHARS))]
    NoPromptColumn(Vec<String>),
    #[error("its questions are multiple choice; set grader = \"choice\"")]
    MultipleChoice,
    /// Holds the grader that would suit the questions.
    #[error("none of its answers is a number; set grader = \"{0}\"")]
    NoNumbers(Grader),
    /// `unit` is "line" or "row".
    #[error("{unit} {number}: {fault}")]
    Malformed { unit: &'static str, number: u64, fault: String },
    /// Holds the plan's key that limits how much of the file is used.
    #[error("it makes more than {limit} requests; set `{0}` to use a part of it",
        limit = limits::REQUESTS.end())]
    TooManyRequests(&'static str),
    #[error("its prompts are too large: one may take {} and all together {}",
        text::bytes(limits::PROMPT_BYTES as u64), text::bytes(limits::PROMPTS_BYTES as u64))]
    TooLarge,
    #[error("it has no {0}")]
    Empty(&'static str),
    #[error("it has {stretch} in a row with no {expected}")]
    LongGap { stretch: String, expected: &'static str },
}

impl DatasetError {
    pub(super) fn at_line(number: u64, fault: impl ToString) -> Self {
        Self::Malformed { unit: "line", number, fault: fault.to_string() }
    }
}
