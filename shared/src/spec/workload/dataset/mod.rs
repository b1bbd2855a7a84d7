//! Reads a data set: a JSON array, JSON Lines, CSV, TSV or plain text, with or without gzip.
//!
//! The file is read as a stream, and no further than the last entry that is needed. Parquet cannot
//! be read as a stream, so `regatta-sources` reads it and hands its rows to a [`Collector`].

mod bounded;
mod builtin;
mod collector;
mod entry;
mod error;
mod extract;
mod json;
mod layout;
mod lines;
mod messages;
mod question;
mod quotes;
mod session;
#[cfg(test)]
mod session_tests;
mod table;
#[cfg(test)]
mod tests;
mod trace;

use std::io::{BufRead, BufReader, Read, Write};

use flate2::bufread::MultiGzDecoder;
use serde_json::Value;

pub use self::{
    bounded::MAX_ENTRY_BYTES,
    builtin::BuiltinSessions,
    collector::{Collector, Counts},
    entry::{is_entry_key, is_message_key, is_prompt_key},
    error::DatasetError,
    extract::{Extract, SessionOptions},
    trace::{TraceCounts, TraceOptions, read_trace},
};
use self::{
    bounded::{EntrySize, Extent},
    layout::Layout,
};
use crate::base::encoding::to_utf8;

/// The format is detected from this many bytes at the start of the file.
const HEAD_BYTES: u64 = 8 << 10;

/// Writes a workload's artifact of up to `wanted` lines.
pub fn read(
    file: impl BufRead,
    name: &str,
    extract: impl Into<Extract>,
    wanted: u32,
    mut artifact: impl Write,
) -> Result<Counts, DatasetError> {
    let mut collector = Collector::new(extract, wanted, &mut artifact);
    with_text(file, name, |layout, head, file| {
        let size = EntrySize::new(MAX_ENTRY_BYTES);
        let mut take = |entry: Value, extent: Extent| -> Result<bool, DatasetError> {
            collector.move_to("line", extent.line);
            collector.take(&entry, extent.bytes)?;
            Ok(collector.is_full())
        };
        match layout {
            Layout::JsonArray => json::read_array(file, &size, &mut take),
            Layout::JsonLines => json::read_lines(file, &size, &mut take),
            Layout::Text => lines::read(file, &mut collector),
            Layout::Table => table::read(head, file, &mut collector),
        }
    })?;
    collector.finish()
}

/// Unpacks and decodes a file. `read` gets its layout, a copy of its start, and all of it as UTF-8.
fn with_text(
    mut file: impl BufRead,
    name: &str,
    read: impl FnOnce(Layout, &[u8], BufReader<&mut dyn Read>) -> Result<(), DatasetError>,
) -> Result<(), DatasetError> {
    let is_packed = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let file: Box<dyn Read + '_> =
        if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut file = to_utf8(file);
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let name = name.to_lowercase();
    let layout = Layout::detect(head.trim_ascii_start(), name.trim_end_matches(".gz"))?;
    let mut whole = head.as_slice().chain(file);
    read(layout, &head, BufReader::new(&mut whole as &mut dyn Read))
}
