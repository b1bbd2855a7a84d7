//! Reads a JSON array or JSON Lines, one entry at a time.

use std::{
    fmt,
    io::{self, Read},
};

use serde::de::{self, DeserializeOwned, Deserializer as _, SeqAccess, Visitor};
use serde_json::Deserializer;

use super::{
    bounded::{EntrySize, Extent},
    error::DatasetError,
};

/// Takes one entry, and returns whether enough have been taken.
pub(super) type Take<'a, T> = &'a mut dyn FnMut(T, Extent) -> Result<bool, DatasetError>;

pub(super) fn read_lines<T: DeserializeOwned>(
    file: impl Read,
    size: &EntrySize,
    take: Take<'_, T>,
) -> Result<(), DatasetError> {
    for entry in Deserializer::from_reader(size.bound(file)).into_iter::<T>() {
        if take(entry.map_err(|error| explain(error, size))?, size.end_entry())? {
            return Ok(());
        }
    }
    if size.is_too_large() { Err(DatasetError::TooLarge) } else { Ok(()) }
}

pub(super) fn read_array<T: DeserializeOwned>(
    file: impl Read,
    size: &EntrySize,
    take: Take<'_, T>,
) -> Result<(), DatasetError> {
    let mut json = Deserializer::from_reader(size.bound(file));
    let mut entries = Entries { take, size, stopped: None };
    let parsed = json.deserialize_seq(&mut entries).and_then(|()| json.end());
    entries.stopped.unwrap_or_else(|| parsed.map_err(|error| explain(error, size)))
}

fn explain(error: serde_json::Error, size: &EntrySize) -> DatasetError {
    if size.is_too_large() {
        return DatasetError::TooLarge;
    }
    let line = size.end_entry().line;
    if error.is_io() {
        io::Error::from(error).into()
    } else if error.is_data() {
        DatasetError::at_line(line, error)
    } else if line < error.line() as u64 {
        // An entry that lacks its end is only found to be broken on a later line.
        DatasetError::at_line(
            line,
            format!("the entry that starts here is not valid JSON: {error}"),
        )
    } else {
        DatasetError::Syntax(error)
    }
}

/// Passes on each entry of an array as it is read.
struct Entries<'a, 'b, T> {
    take: Take<'a, T>,
    size: &'b EntrySize,
    /// Only an error can stop a deserialiser early, so this records the real outcome.
    stopped: Option<Result<(), DatasetError>>,
}

impl<'de, T: DeserializeOwned> Visitor<'de> for &mut Entries<'_, '_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        // The array's own bracket is no part of its first entry.
        self.size.end_entry();
        while let Some(entry) = entries.next_element()? {
            let taken = (self.take)(entry, self.size.end_entry());
            if !matches!(taken, Ok(false)) {
                self.stopped = Some(taken.map(drop));
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}
