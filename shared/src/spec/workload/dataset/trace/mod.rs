//! Reads a trace: Mooncake, WEKA or TraceLab as JSON, or Azure or BurstGPT as CSV.
//!
//! Each format's reader turns its entries into rows. A `Selection` keeps the earliest of them, and
//! `link` works out what each waits for and shares.

mod blocks;
mod entries;
mod link;
mod row;
mod selection;
mod table;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Write};

use self::{entries::Entry, selection::Selection};
use super::{
    bounded::{EntrySize, Extent},
    error::DatasetError,
    json,
    layout::Layout,
};

/// A WEKA session lists every block of every request, so its entry can be far larger than a prompt.
const MAX_ENTRY_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TraceOptions {
    /// Rows at the start of the file that are passed over.
    pub skip: u32,
    /// Longer gaps between rows, and longer think times, are cut to this.
    pub max_idle_seconds: Option<f64>,
    /// The tokens that a block id stands for, if the file does not say and is not Mooncake's own.
    pub block_tokens: Option<u32>,
}

/// Describes the rows that were taken.
#[derive(Debug, Default, PartialEq)]
pub struct TraceCounts {
    pub taken: u32,
    /// Rows up to the last one taken that have no prompt or no reply.
    pub failed: u64,
    /// Images that the rows had, and that are not sent.
    pub images: u64,
    /// Absent if every row stands alone.
    pub sessions: Option<u32>,
    /// The most requests that can be in flight at once.
    pub streams: u32,
    pub seconds: f64,
    pub input_tokens: u64,
    pub longest_prompt: u32,
    pub longest_reply: u32,
}

/// Writes the artifact of the first `wanted` usable rows in time order, or of all of them.
pub fn read_trace(
    file: impl BufRead,
    options: TraceOptions,
    wanted: Option<u32>,
    mut artifact: impl Write,
) -> Result<TraceCounts, DatasetError> {
    let mut selection = Selection::new(options.skip, wanted);
    // Whatever its name, a trace that is not JSON is a table.
    super::with_text(file, "trace.csv", |layout, _, file| {
        let size = EntrySize::new(MAX_ENTRY_BYTES);
        let mut take = |entry: Entry, extent: Extent| {
            let rows = entry.into_rows(selection.rows_seen(), options.block_tokens);
            for row in rows.map_err(|fault| DatasetError::at_line(extent.line, fault))? {
                selection.offer(row)?;
            }
            selection.is_settled()
        };
        let outcome = match layout {
            Layout::JsonArray => json::read_array(file, &size, &mut take),
            Layout::JsonLines => json::read_lines(file, &size, &mut take),
            Layout::Table | Layout::Text => table::read(file, &mut selection),
        };
        match outcome {
            Err(DatasetError::TooLarge) => {
                Err(DatasetError::Table("one of its entries takes more than 64 MiB".to_owned()))
            }
            other => other,
        }
    })?;
    let counts = link::write(selection.finish()?, options.max_idle_seconds, &mut artifact)?;
    artifact.flush()?;
    Ok(counts)
}
