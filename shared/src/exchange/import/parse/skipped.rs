//! The rows of a file that were not stored, each with its reason.

use crate::base::{limits, text::Invalid};

/// The most rows of one file that are listed. The rest are only counted.
const MAX_LISTED: usize = limits::IMPORTED_RESULTS;

#[derive(Default)]
pub(crate) struct SkipLog {
    /// Each row's line and reason.
    pub(crate) listed: Vec<(usize, String)>,
    pub(crate) unlisted: usize,
    /// What to tell the user if the file turns out to have no results at all.
    pub(crate) first_fault: Option<Invalid>,
}

impl SkipLog {
    /// Records a row that is in a known format, but cannot be stored.
    pub(crate) fn skip(&mut self, line: usize, reason: &str) {
        self.first_fault.get_or_insert_with(|| Invalid(format!("line {line}: {reason}")));
        self.list(line, reason);
    }

    /// Records a row that may be a measurement, but that no reader knows.
    pub(crate) fn skip_unknown(&mut self, line: usize) {
        self.list(line, "it is in no format that Regatta knows");
    }

    pub(crate) fn list(&mut self, line: usize, reason: &str) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push((line, reason.to_owned()));
        } else {
            self.unlisted += 1;
        }
    }
}

/// Whether a column's or a key's name suggests that it holds a benchmark's figure.
pub(crate) fn names_a_speed(name: &str) -> bool {
    crate::base::text::pattern!(
        r"(?i)\bt/s|_t/s|tok(en)?s?[/_ ]?(per[_ ]?)?s(ec|out|[^a-z]|$)|ttft|tpot|t(hrough)?put|avg_ts"
    )
    .is_match(name)
}

pub(crate) fn too_many_results() -> Invalid {
    Invalid(format!("it holds over {} results; split it", limits::IMPORTED_RESULTS))
}
