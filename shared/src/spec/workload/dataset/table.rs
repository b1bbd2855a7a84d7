//! Reads CSV and TSV. A column is found by the same names as a key in JSON.

use std::io::{BufRead, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use serde_json::Map;

use super::{
    bounded::{EntrySize, MAX_ENTRY_BYTES},
    collector::Collector,
    entry,
    error::DatasetError,
    quotes::CheckedQuotes,
};
use crate::{base::text::counted, spec::workload::kind::Kind};

const DELIMITERS: [u8; 3] = [b',', b'\t', b';'];
/// UTF-8 never has this byte, so it keeps each line of a table with one column whole.
const NO_DELIMITER: u8 = 0xff;

struct Header {
    delimiter: u8,
    /// Titles and empty rows may come before the header.
    rows_above: usize,
    cells: ByteRecord,
}

/// `head` is a copy of the start of `file`.
pub(super) fn read(
    head: &[u8],
    file: impl BufRead,
    collector: &mut Collector<'_>,
) -> Result<(), DatasetError> {
    let header = Header::find(head)?;
    let columns = header.columns(collector.kind())?;
    let size = EntrySize::new(MAX_ENTRY_BYTES);
    let file = size.bound(CheckedQuotes::new(file, header.delimiter));
    let mut reader = csv_reader(file, header.delimiter);
    for (index, row) in reader.byte_records().enumerate() {
        let row = row.map_err(|error| DatasetError::Table(error.to_string()))?;
        if size.is_too_large() {
            break;
        }
        size.end_entry();
        let size_bytes = row.as_slice().len() + row.len();
        // Files that were joined repeat their header.
        if index <= header.rows_above || filled_cells(&row) == 0 || row == header.cells {
            collector.pass_over(size_bytes)?;
            continue;
        }
        let number = index + 1;
        header.check_width(&row, number)?;
        let mut entry = Map::new();
        for (position, name) in &columns {
            let cell = row.get(*position).unwrap_or_default();
            let cell = str::from_utf8(cell).map_err(|_| {
                DatasetError::Table(format!("row {number} is not UTF-8 text; save it as CSV UTF-8"))
            })?;
            entry.insert(name.clone(), if header.is_padded() { cell.trim() } else { cell }.into());
        }
        collector.move_to("row", number as u64);
        collector.take_row(entry, size_bytes)?;
        if collector.is_full() {
            return Ok(());
        }
    }
    if size.is_too_large() { Err(DatasetError::TooLarge) } else { Ok(()) }
}

impl Header {
    /// Tries each delimiter. A header of several columns with one of prompts settles the question.
    /// Otherwise the header that comes first is taken.
    fn find(head: &[u8]) -> Result<Self, DatasetError> {
        let candidates = DELIMITERS.map(|delimiter| Self::with_delimiter(head, delimiter));
        let candidates = candidates.into_iter().flatten();
        let best = candidates.min_by_key(|header| {
            let is_clear = header.has_prompts() && header.cells.len() > 1;
            (!is_clear, header.rows_above, !header.has_prompts())
        });
        match best {
            Some(header) if !header.has_prompts() => {
                Err(DatasetError::NoPromptColumn(header.names().collect()))
            }
            Some(header) if header.cells.len() == 1 => {
                Ok(Self { delimiter: NO_DELIMITER, ..header })
            }
            Some(header) => Ok(header),
            None => {
                let head = String::from_utf8_lossy(head.trim_ascii_start());
                Err(DatasetError::NoPromptColumn(head.lines().take(1).map(Into::into).collect()))
            }
        }
    }

    /// Returns the first row that is not a title. A title is one cell that names no known column.
    fn with_delimiter(head: &[u8], delimiter: u8) -> Option<Self> {
        let rows = csv_reader(head, delimiter).into_byte_records().map_while(Result::ok);
        rows.enumerate()
            .map(|(rows_above, cells)| Self { delimiter, rows_above, cells })
            .find(|header| header.has_prompts() || filled_cells(&header.cells) > 1)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_lowercase())
    }

    fn has_prompts(&self) -> bool {
        self.names().any(|name| entry::is_prompt_key(&name))
    }

    /// Spaces around a column's name show that the spaces around its cells are layout too.
    fn is_padded(&self) -> bool {
        self.cells.iter().any(|cell| cell.trim_ascii() != cell)
    }

    /// The position and the name of each column that the workload reads.
    fn columns(&self, kind: Kind) -> Result<Vec<(usize, String)>, DatasetError> {
        let mut columns = Vec::new();
        for (position, name) in self.names().enumerate() {
            if columns.iter().any(|(_, earlier)| *earlier == name) {
                return Err(DatasetError::Table(format!("it has two columns `{name}`")));
            }
            if entry::is_entry_key(kind, &name) {
                columns.push((position, name));
            }
        }
        Ok(columns)
    }

    /// A row of another width has a cell that was split or cut off, so its prompt is in doubt.
    fn check_width(&self, row: &ByteRecord, number: usize) -> Result<(), DatasetError> {
        let width = used_width(&self.cells);
        if row.len() >= width && used_width(row) <= self.cells.len() {
            return Ok(());
        }
        Err(DatasetError::Table(format!(
            "row {number} has {} and the header has {width}; put quotes around a cell that holds \
             a line break or {:?}",
            counted(row.len(), "cell"),
            char::from(self.delimiter)
        )))
    }
}

fn csv_reader<R: Read>(file: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(file)
}

fn is_filled(cell: &[u8]) -> bool {
    !cell.trim_ascii().is_empty()
}

fn filled_cells(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| is_filled(cell)).count()
}

/// The number of cells up to the last one that is filled.
fn used_width(row: &ByteRecord) -> usize {
    row.iter().rposition(is_filled).map_or(0, |last| last + 1)
}
