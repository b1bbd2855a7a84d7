//! Limits the size of one entry while a parser reads it, so that memory use is bounded, and notes
//! the line that the entry starts on.

use std::{
    cell::Cell,
    io::{self, Read},
};

use crate::base::limits;

/// Twice the longest prompt, which leaves room for the other turns of a conversation.
pub const MAX_ENTRY_BYTES: usize = 2 * limits::PROMPT_BYTES;

/// Counts the bytes that were read for the current entry.
pub(super) struct EntrySize {
    max_bytes: usize,
    bytes: Cell<usize>,
    line: Cell<u64>,
    first_line: Cell<Option<u64>>,
}

/// Where an entry is in its file.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) line: u64,
    pub(super) bytes: usize,
}

impl EntrySize {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: Cell::new(0), line: Cell::new(1), first_line: Cell::new(None) }
    }

    /// Wraps `file`, so that it ends when an entry reaches the limit.
    pub(super) fn bound(&self, file: impl Read) -> impl Read {
        Bounded { file, size: self }
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.bytes.get() == self.max_bytes
    }

    /// Describes the entry that has ended, and starts to count the next. The line is exact for a
    /// parser that does not read ahead, such as the one for JSON.
    pub(super) fn end_entry(&self) -> Extent {
        Extent { line: self.first_line.take().unwrap_or(self.line.get()), bytes: self.bytes.take() }
    }
}

struct Bounded<'a, R> {
    file: R,
    size: &'a EntrySize,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let EntrySize { max_bytes, bytes, line, first_line } = self.size;
        let room = buffer.len().min(max_bytes - bytes.get());
        let count = self.file.read(&mut buffer[..room])?;
        bytes.set(bytes.get() + count);
        for byte in &buffer[..count] {
            match byte {
                b'\n' => line.set(line.get() + 1),
                b' ' | b'\t' | b'\r' | b',' => {}
                _ => first_line.set(first_line.get().or(Some(line.get()))),
            }
        }
        Ok(count)
    }
}
