//! Writes tables as CSV. Names are escaped, so that a spreadsheet runs none as a formula.

use super::{
    cell,
    row::{Cell, Row},
};
use crate::base::text;

pub fn csv_header(columns: &Row) -> String {
    csv_row(columns.0.iter().map(|(name, _)| name.to_string()))
}

pub fn csv_line(row: Row) -> String {
    csv_row(row.0.into_iter().map(|(_, value)| match value {
        Cell::Text(text) => text.unwrap_or_default(),
        Cell::Count(count) => cell(count),
        Cell::Number(number) => cell(number),
        Cell::Time(ms) => cell(ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok())),
    }))
}

/// Writes one row, with an apostrophe before any text that starts like a formula. No figure is
/// negative, so no number gets an apostrophe. In some locales a spreadsheet starts a new cell after
/// each `;`, so text after a `;` is escaped too.
fn csv_row(cells: impl IntoIterator<Item = String>) -> String {
    let quoted = |cell: String| {
        let cell = text::one_line(&cell);
        let cell = text::pattern!(r#"(^|;)([ "]*[=+@-])"#).replace_all(&cell, "$1'$2");
        if cell.contains([',', '"', ';']) {
            format!("\"{}\"", cell.replace('"', "\"\""))
        } else {
            cell.into_owned()
        }
    };
    cells.into_iter().map(quoted).collect::<Vec<_>>().join(",") + "\n"
}
