//! Stores request bodies on disk. What a body shares with the one before is stored once, so a
//! session takes room for its length, and not for the square of its length.

use std::{
    fs::File,
    io::{self, BufWriter, Read as _, Seek as _, SeekFrom, Write as _},
    ops::Range,
    path::Path,
};

use serde::{Deserialize, Serialize};

/// Shared bytes have a file of their own. A session's turns then extend one range of it, and any
/// body can be read in a few calls.
const SHARED_FILE: &str = ".shared-bodies";
const OWN_FILE: &str = ".bodies";
/// Sharing less than this would not be worth a further read.
const MIN_SHARED_BYTES: usize = 256;

/// The JSON of a request.
#[derive(Clone, Copy, Default)]
pub struct Body<'a> {
    pub json: &'a [u8],
    /// How many bytes at the start may differ from the previous body's, although what follows them
    /// is alike. A marker that defeats a cache is such a start.
    pub head_bytes: usize,
    /// Present if `json` has a [`reply_placeholder`](super::reply_placeholder) for each earlier
    /// turn of the session. This text stands in for the last reply if that reply is empty.
    pub recorded_reply: Option<&'a str>,
}

/// Where a body's bytes are. `head` and `tail` are ranges of the file of unshared bytes.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stored {
    head: Range<u64>,
    shared: Vec<Range<u64>>,
    tail: Range<u64>,
}

pub(super) struct BodyWriter {
    shared: Appender,
    own: Appender,
    /// The previous body without its head, and the ranges that hold its start.
    previous: Vec<u8>,
    previous_shared: Vec<Range<u64>>,
}

impl BodyWriter {
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            shared: Appender::create(&folder.join(SHARED_FILE))?,
            own: Appender::create(&folder.join(OWN_FILE))?,
            previous: Vec::new(),
            previous_shared: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, body: Body) -> io::Result<Stored> {
        let (head, rest) = body.json.split_at(body.head_bytes);
        let alike = rest.iter().zip(&self.previous).take_while(|(new, old)| new == old).count();
        let stored = if alike < MIN_SHARED_BYTES {
            self.add_alone(body.json)?
        } else {
            let shared = self.share(&rest[..alike])?;
            Stored { head: self.own.append(head)?, shared, tail: self.own.append(&rest[alike..])? }
        };
        rest.clone_into(&mut self.previous);
        self.previous_shared.clone_from(&stored.shared);
        Ok(stored)
    }

    /// Stores bytes that share nothing.
    pub(super) fn add_alone(&mut self, bytes: &[u8]) -> io::Result<Stored> {
        Ok(Stored { tail: self.own.append(bytes)?, ..Stored::default() })
    }

    /// Returns ranges that hold `start`, with which the previous body starts too.
    fn share(&mut self, start: &[u8]) -> io::Result<Vec<Range<u64>>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        let mut missing = start;
        for range in &self.previous_shared {
            let length = (range.end - range.start).min(missing.len() as u64);
            ranges.extend((length > 0).then_some(range.start..range.start + length));
            missing = &missing[length as usize..];
        }
        if !missing.is_empty() {
            let added = self.shared.append(missing)?;
            match ranges.last_mut() {
                Some(last) if last.end == added.start => last.end = added.end,
                _ => ranges.push(added),
            }
        }
        Ok(ranges)
    }

    pub(super) fn finish(mut self, folder: &Path) -> io::Result<BodyReader> {
        self.shared.file.flush()?;
        self.own.file.flush()?;
        Ok(BodyReader {
            shared: File::open(folder.join(SHARED_FILE))?,
            own: File::open(folder.join(OWN_FILE))?,
        })
    }
}

struct Appender {
    file: BufWriter<File>,
    length: u64,
}

impl Appender {
    fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(File::create(path)?), length: 0 })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.file.write_all(bytes)?;
        let start = self.length;
        self.length += bytes.len() as u64;
        Ok(start..self.length)
    }
}

pub(super) struct BodyReader {
    shared: File,
    own: File,
}

impl BodyReader {
    pub(super) fn read(&self, stored: &Stored) -> io::Result<Vec<u8>> {
        let shared = stored.shared.iter().map(|range| (&self.shared, range));
        let pieces = [(&self.own, &stored.head)]
            .into_iter()
            .chain(shared)
            .chain([(&self.own, &stored.tail)]);
        let length: u64 = pieces.clone().map(|(_, range)| range.end - range.start).sum();
        let mut body = vec![0; length as usize];
        let mut filled = 0;
        for (mut file, range) in pieces.filter(|(_, range)| !range.is_empty()) {
            let end = filled + (range.end - range.start) as usize;
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut body[filled..end])?;
            filled = end;
        }
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regatta_shared::fixtures::seeded;

    use super::*;

    /// Stores bodies that have a head of `head_bytes`, and checks that they read back. Returns the
    /// bytes on disk, and the most ranges that one body has.
    fn store(bodies: &[Vec<u8>], head_bytes: usize) -> (u64, usize) {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = BodyWriter::create(folder.path()).unwrap();
        let stored: Vec<_> = bodies
            .iter()
            .map(|json| writer.add(Body { json, head_bytes, recorded_reply: None }).unwrap())
            .collect();
        let bytes = writer.shared.length + writer.own.length;
        let reader = writer.finish(folder.path()).unwrap();
        for (stored, body) in stored.iter().zip(bodies) {
            assert!(reader.read(stored).unwrap() == *body);
        }
        (bytes, stored.iter().map(|stored| stored.shared.len()).max().unwrap_or(0))
    }

    #[test]
    fn a_long_session_takes_room_for_its_length_even_with_a_marker_in_each_turn() {
        let mut history = String::new();
        let mut turn = |turn: usize| {
            history += &format!("{turn:<1000}");
            format!("{turn:08}{history}the end").into_bytes()
        };
        let bodies: Vec<_> = (0..200).map(&mut turn).collect();
        let (bytes, ranges) = store(&bodies, 8);
        assert!(bytes < 3 * 200 * 1000, "{bytes}");
        assert_eq!(ranges, 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn bodies_read_back_however_they_branch(
            edits in prop::collection::vec((0..2000usize, 0..900usize, any::<u8>()), 1..30),
        ) {
            let mut body = vec![0; 4];
            let mut bodies = Vec::new();
            for (kept, added, byte) in edits {
                body.truncate(4 + kept);
                body.resize(body.len() + added, byte);
                body[0] = byte;
                bodies.push(body.clone());
            }
            store(&bodies, 4);
        }
    }
}
