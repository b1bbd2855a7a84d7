//! The warnings under a table of results.

use std::collections::BTreeMap;

use regatta_shared::{
    base::{text, warning::Warning},
    results::result::JobResult,
};

use super::{names::Names, paragraph};

const MAX_NAMES_CHARS: usize = 200;

/// Draws each distinct warning once, with the names of the results that have it.
pub(super) fn draw(results: &[JobResult]) -> String {
    let names = Names::new(results);
    let mut distinct: Vec<(&Warning, Vec<String>)> = Vec::new();
    let mut positions = BTreeMap::new();
    for result in results {
        for warning in &result.warnings {
            let position =
                *positions.entry((&warning.message, &warning.advice)).or_insert_with(|| {
                    distinct.push((warning, Vec::new()));
                    distinct.len() - 1
                });
            distinct[position].1.push(names.of(result));
        }
    }
    let mut page = String::new();
    for (warning, affected) in distinct {
        let affected = text::shorten(&affected.join("; "), MAX_NAMES_CHARS);
        page += &paragraph("warning: ", &format!("{affected}: {}", warning.message));
        page += &paragraph("         ", &warning.advice);
    }
    page
}
