//! A table of results, whether it was written as CSV or as Markdown.

use super::{
    record::{Record, key},
    skipped::too_many_results,
};
use crate::base::{limits, text::Invalid};

pub(super) const MAX_COLUMNS: usize = 500;
/// Leaves room for a spreadsheet's subtotals between the results.
const MAX_ROWS: usize = 2 * limits::IMPORTED_RESULTS;

/// How to recognise one tool's table.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// Whether these cells, each normalised by [`key`], are the table's header.
    pub(crate) is_header: fn(&[String]) -> bool,
    /// Whether these cells are a row, and not a log line that was printed into the table. There is
    /// at least one cell.
    pub(crate) is_row: fn(&[&str]) -> bool,
}

#[derive(Default)]
pub(crate) struct Table<'a> {
    /// The position of the table's layout in the list that was searched.
    pub(crate) layout: usize,
    pub(crate) line: usize,
    pub(crate) header: Vec<String>,
    pub(crate) rows: Vec<Row>,
    /// In Markdown, the text from the previous header to this one.
    pub(crate) before: &'a str,
    /// In Markdown, the text from this header to the next one.
    pub(crate) text: &'a str,
}

pub(crate) struct Row {
    pub(crate) line: usize,
    pub(crate) cells: Vec<String>,
}

impl Table<'_> {
    pub(crate) fn has_column(&self, name: &str) -> bool {
        self.header.iter().any(|column| column == name)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Result<Record<'static>, Invalid>> {
        self.rows.iter().map(|row| self.record(row))
    }

    /// Fails if the row's cells do not line up with the header.
    pub(crate) fn record(&self, row: &Row) -> Result<Record<'static>, Invalid> {
        let mut record = Record::new(row.line);
        let extra_cells = row.cells.get(self.header.len()..);
        if extra_cells.is_none_or(|cells| cells.iter().any(|cell| !cell.is_empty())) {
            return Err(Invalid(format!(
                "line {} has {} cells and the header {}; quote a value that has a comma",
                row.line,
                row.cells.len(),
                self.header.len()
            )));
        }
        for (column, cell) in self.header.iter().zip(&row.cells) {
            record.set(column, cell);
        }
        Ok(record)
    }
}

/// The tables of one file, while they are being read.
#[derive(Default)]
pub(super) struct Tables<'a> {
    pub(super) all: Vec<Table<'a>>,
    rows: usize,
}

impl<'a> Tables<'a> {
    pub(super) fn start(&mut self, table: Table<'a>) {
        self.all.pop_if(|last| last.rows.is_empty());
        self.all.push(table);
    }

    /// Adds a row to the last table.
    pub(super) fn add_row(&mut self, line: usize, cells: &[&str]) -> Result<(), Invalid> {
        self.rows += 1;
        if self.rows > MAX_ROWS {
            return Err(too_many_results());
        }
        if let Some(table) = self.all.last_mut() {
            table
                .rows
                .push(Row { line, cells: cells.iter().map(|cell| cell.to_string()).collect() });
        }
        Ok(())
    }

    /// Returns the tables that have rows.
    pub(super) fn finish(mut self) -> Vec<Table<'a>> {
        self.all.pop_if(|last| last.rows.is_empty());
        self.all
    }
}

/// If `cells` are a header, returns the position of its layout and its normalised names.
pub(super) fn as_header(cells: &[&str], layouts: &[Layout]) -> Option<(usize, Vec<String>)> {
    if cells.len() < 2 {
        return None;
    }
    let names: Vec<_> = cells.iter().map(|cell| key(cell)).collect();
    Some((layouts.iter().position(|layout| (layout.is_header)(&names))?, names))
}

/// Whether a header has all of `columns`.
pub(crate) fn has_all(header: &[String], columns: &[&str]) -> bool {
    columns.iter().all(|column| header.iter().any(|name| name == column))
}
