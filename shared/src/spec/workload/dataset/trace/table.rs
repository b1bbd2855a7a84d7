//! Turns the tables of Azure and BurstGPT into rows. Columns are found by their names.

use std::io::{BufRead, Read as _};

use super::{
    row::{Row, microseconds, parse_instant, whole},
    selection::Selection,
};
use crate::{
    base::text::{Invalid, counted, shorten},
    spec::workload::dataset::{MAX_ENTRY_BYTES, error::DatasetError},
};

/// Each column's names, in lower case and with only their letters.
const TIME: &[&str] = &["timestamp"];
const INPUT: &[&str] = &["contexttokens", "requesttokens"];
const OUTPUT: &[&str] = &["generatedtokens", "responsetokens"];
const IMAGES: &[&str] = &["numimages"];
/// Titles and empty rows may come before the header.
const MAX_LINES_ABOVE: u64 = 20;

struct Header {
    line: String,
    delimiter: char,
    names: Vec<String>,
    time: usize,
    input: usize,
    output: usize,
    images: Option<usize>,
}

/// No cell of a trace holds a line break, so each line is a row.
pub(super) fn read(mut file: impl BufRead, selection: &mut Selection) -> Result<(), DatasetError> {
    let mut header: Option<Header> = None;
    let mut bytes = Vec::new();
    let mut number = 0;
    while (&mut file).take(MAX_ENTRY_BYTES as u64).read_until(b'\n', &mut bytes)? > 0 {
        if bytes.len() == MAX_ENTRY_BYTES {
            return Err(DatasetError::at_line(number + 1, "it is longer than 16 MiB"));
        }
        for line in String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).split('\r') {
            let line = line.trim_start_matches('\u{feff}');
            number += 1;
            let is_empty =
                line.chars().all(|letter| letter.is_whitespace() || ",;\"".contains(letter));
            match &header {
                None if line.starts_with('{') => {
                    return Err(DatasetError::at_line(number, "remove the text above this JSON"));
                }
                None if number > MAX_LINES_ABOVE => return Err(no_header()),
                None => header = Header::find(line),
                // Files that were joined repeat their header.
                Some(header) if is_empty || line == header.line => {}
                Some(header) => {
                    selection.offer(
                        header.row(line).map_err(|fault| DatasetError::at_line(number, fault))?,
                    )?;
                }
            }
            if selection.is_settled()? {
                return Ok(());
            }
        }
        bytes.clear();
    }
    if number == 0 {
        return Err(DatasetError::Empty("rows"));
    }
    header.map(drop).ok_or_else(no_header)
}

fn no_header() -> DatasetError {
    DatasetError::Table(
        "it is not JSON, and has neither Azure's columns (TIMESTAMP, ContextTokens, \
         GeneratedTokens) nor BurstGPT's (Timestamp, Request tokens, Response tokens)"
            .to_owned(),
    )
}

impl Header {
    fn find(line: &str) -> Option<Self> {
        [',', '\t', ';'].into_iter().find_map(|delimiter| {
            let names: Vec<_> = cells(line, delimiter).map(str::to_owned).collect();
            let letters = |name: &str| name.to_lowercase().replace([' ', '_'], "");
            let column = |known: &[&str]| {
                names.iter().position(|name| known.contains(&letters(name).as_str()))
            };
            Some(Self {
                line: line.to_owned(),
                delimiter,
                time: column(TIME)?,
                input: column(INPUT)?,
                output: column(OUTPUT)?,
                images: column(IMAGES),
                names,
            })
        })
    }

    fn row(&self, line: &str) -> Result<Row, Invalid> {
        let cells: Vec<_> = cells(line, self.delimiter).collect();
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < width || cells[width..].iter().any(|cell| !cell.is_empty()) {
            let found = counted(cells.len(), "cell");
            return Err(Invalid(format!("it has {found}, and the header has {width}")));
        }
        let count = |column: usize| {
            // "1.000" is a thousand in much of the world, so it is not read as 1.
            let cell = cells[column];
            cell.parse().ok().and_then(whole).filter(|_| !cell.ends_with(".000")).ok_or_else(|| {
                let name = &self.names[column];
                Invalid(format!("`{name}` is `{}`, which is not a whole number", shorten(cell, 60)))
            })
        };
        let key = &self.names[self.time];
        let time_us = match cells[self.time].parse() {
            Ok(seconds) => microseconds(key, seconds, 1e6)?,
            Err(_) => parse_instant(key, cells[self.time])?,
        };
        Ok(Row {
            time_us,
            input: count(self.input)?,
            output: count(self.output)?,
            images: self.images.map_or(Ok(0), count)?,
            ..Row::default()
        })
    }
}

/// Splits a line at each delimiter that is outside quotes.
fn cells(line: &str, delimiter: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |letter: char| {
        is_quoted ^= letter == '"';
        letter == delimiter && !is_quoted
    };
    line.split(ends_cell).map(|cell| cell.trim().trim_matches('"').trim())
}
