//! A row of typed cells, which CSV and Parquet both write.

use std::borrow::Cow;

/// A missing value keeps its type, so any row can describe the table's columns.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Text(Option<String>),
    Count(Option<u64>),
    Number(Option<f64>),
    /// Milliseconds since 1970.
    Time(Option<i64>),
}

/// Each column's name and cell, in order. All rows of a table have the same columns.
#[derive(Debug, Default)]
pub struct Row(pub Vec<(Cow<'static, str>, Cell)>);

impl Row {
    pub(super) fn add(&mut self, name: impl Into<Cow<'static, str>>, cell: Cell) {
        self.0.push((name.into(), cell));
    }

    pub(super) fn add_all(&mut self, cells: impl IntoIterator<Item = (&'static str, Cell)>) {
        self.0.extend(cells.into_iter().map(|(name, cell)| (name.into(), cell)));
    }
}

pub(super) fn text(value: impl ToString) -> Cell {
    maybe_text(Some(value))
}

pub(super) fn maybe_text(value: Option<impl ToString>) -> Cell {
    Cell::Text(value.map(|value| value.to_string()))
}

pub(super) fn count(value: Option<impl Into<u64>>) -> Cell {
    Cell::Count(value.map(Into::into))
}
