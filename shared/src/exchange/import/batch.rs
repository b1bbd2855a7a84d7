//! The results of all the files that one command imports.

use serde::Serialize;

use super::{findings::Findings, names::Names, parse::paste, readers, stored};
use crate::{
    base::{limits, text::Invalid},
    results::result::JobResult,
};

/// Every row of an accepted file is either in `results` or is skipped with a reason.
#[derive(Default)]
pub struct Batch {
    pub results: Vec<JobResult>,
    pub skipped: Vec<SkippedRow>,
    /// The number of skipped rows that are not in `skipped`, which lists 2,000 for each file.
    pub unlisted: usize,
    /// The file and the line of each result.
    origins: Vec<(String, usize)>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct SkippedRow {
    pub file: String,
    pub line: usize,
    pub reason: String,
}

impl Batch {
    /// Adds the results in a file of any supported format. After an error, nothing was added.
    pub fn add(&mut self, bytes: &[u8], file: &str, names: &Names) -> Result<(), Invalid> {
        let text = paste::clean(bytes)?;
        if text.trim().is_empty() {
            return Err(Invalid::new("it is empty"));
        }
        let mut findings = Findings::new(file, names);
        readers::read(&text, &mut findings)?;
        let Findings { results, mut skipped, .. } = findings;
        if results.is_empty() {
            return Err(skipped.first_fault.unwrap_or(Invalid::new(
                "it holds no results in a format that Regatta knows; `regatta import --help` lists them",
            )));
        }

        let count_before = self.results.len();
        for (line, result) in results {
            match self.origin_of(&result, file) {
                Some(origin) => skipped.list(line, &format!("it repeats the result at {origin}")),
                None => {
                    self.results.push(result);
                    self.origins.push((file.to_owned(), line));
                }
            }
        }
        if self.results.len() > limits::IMPORTED_RESULTS {
            self.results.truncate(count_before);
            self.origins.truncate(count_before);
            return Err(Invalid(format!(
                "with the files before it, that makes over {} results; import it separately",
                limits::IMPORTED_RESULTS
            )));
        }

        skipped.listed.sort();
        for (line, reason) in skipped.listed {
            self.skipped.push(SkippedRow { file: file.to_owned(), line, reason });
        }
        self.unlisted += skipped.unlisted;
        Ok(())
    }

    /// Says where the batch already has this measurement, if it does.
    fn origin_of(&self, result: &JobResult, current_file: &str) -> Option<String> {
        let position = self.results.iter().position(|known| stored::is_same(known, result))?;
        let (file, line) = &self.origins[position];
        Some(if file == current_file {
            format!("line {line}")
        } else {
            format!("line {line} of {file}")
        })
    }
}
