//! What the readers have found in one file so far.

use super::{
    names::Names,
    parse::skipped::{SkipLog, too_many_results},
    reading::Reading,
};
use crate::{
    base::{limits, text::Invalid},
    results::result::JobResult,
};

pub(super) struct Findings<'a> {
    /// Each result, with the line on which it starts.
    pub(super) results: Vec<(usize, JobResult)>,
    pub(super) skipped: SkipLog,
    file: &'a str,
    names: &'a Names,
}

impl<'a> Findings<'a> {
    pub(super) fn new(file: &'a str, names: &'a Names) -> Self {
        Self { results: Vec::new(), skipped: SkipLog::default(), file, names }
    }

    /// Fails as soon as the file has too many results.
    pub(super) fn add(&mut self, reading: Reading) -> Result<(), Invalid> {
        if self.results.len() == limits::IMPORTED_RESULTS {
            return Err(too_many_results());
        }
        self.results.push((reading.line, reading.into_result(self.file, self.names)));
        Ok(())
    }

    /// The number of rows that are accounted for, as results or as skipped.
    pub(super) fn rows(&self) -> usize {
        self.results.len() + self.skipped.listed.len() + self.skipped.unlisted
    }
}
