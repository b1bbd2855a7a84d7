//! Writes the entries of a data set to a workload's artifact, and counts what was not written.

use std::io::Write;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    entry,
    error::DatasetError,
    extract::{Extract, SessionOptions},
    messages::Transcript,
    question,
    session::{self, MessageRows},
};
use crate::{
    base::{
        limits,
        text::{self, Invalid},
    },
    spec::{
        conversation::Part,
        grade::Grader,
        workload::{kind::Kind, stored::Batch},
    },
};

/// Reading stops after this many entries in a row without a prompt, so that an endless file ends.
const MAX_GAP_ENTRIES: u32 = 1_000_000;
/// The same limit, for entries that are large.
const MAX_GAP_BYTES: usize = 256 << 20;
/// Bounds the time that templating a round's turns takes, which grows with the square of a
/// session's length.
const MAX_SENT_BYTES: u64 = 4 << 30;

#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    /// The lines of the artifact.
    pub taken: u32,
    /// The requests that those lines make.
    pub requests: u32,
    /// Entries that were skipped because they hold no prompt.
    pub skipped: u64,
    /// Entries that were taken, and that hold more than their prompt.
    pub shortened: u32,
    /// The parts of those entries that are not sent: system prompts, contexts, images and other
    /// turns.
    pub parts_left_out: u64,
    pub has_tools: bool,
    pub has_images: bool,
    /// The grader that would suit the first question that was skipped for not having a number.
    pub other_grader: Option<Grader>,
}

/// Every format's reader feeds one of these, so the same prompts give the same artifact.
pub struct Collector<'a> {
    extract: Extract,
    wanted: u32,
    artifact: &'a mut dyn Write,
    artifact_bytes: usize,
    /// The size of all the requests of the sessions so far.
    sent_bytes: u64,
    counts: Counts,
    /// What has been read since the last prompt.
    gap_entries: u32,
    gap_bytes: usize,
    /// Where the current entry is, such as `("line", 7)`.
    place: (&'static str, u64),
    message_rows: MessageRows,
    /// The texts of a batch that is not yet full, and their size.
    batch: Vec<String>,
    batch_bytes: usize,
}

impl<'a> Collector<'a> {
    pub fn new(extract: impl Into<Extract>, wanted: u32, artifact: &'a mut dyn Write) -> Self {
        Self {
            extract: extract.into(),
            wanted,
            artifact,
            artifact_bytes: 0,
            sent_bytes: 0,
            counts: Counts::default(),
            gap_entries: 0,
            gap_bytes: 0,
            place: ("row", 1),
            message_rows: MessageRows::default(),
            batch: Vec::new(),
            batch_bytes: 0,
        }
    }

    pub fn kind(&self) -> Kind {
        self.extract.kind()
    }

    pub fn is_full(&self) -> bool {
        self.counts.taken == self.wanted
    }

    /// Takes a row of a table, by column. `size_bytes` is the size of the whole row.
    pub fn take_row(
        &mut self,
        mut row: Map<String, Value>,
        size_bytes: usize,
    ) -> Result<(), DatasetError> {
        for (column, cell) in &mut row {
            // Parquet gives a nested column only the fields that a message has.
            if column.eq_ignore_ascii_case("tools") && !cell.is_string() && entry::has_content(cell)
            {
                let fault = "`tools` must be JSON text; save the data set as JSON Lines";
                return Err(self.malformed(Invalid::new(fault)));
            }
            let Some(list) = cell.as_str().filter(|text| entry::holds_list(column, text)) else {
                continue;
            };
            *cell = serde_json::from_str(list).map_err(|error| {
                let number = u64::from(self.counts.taken) + self.counts.skipped + 1;
                DatasetError::Table(format!(
                    "`{column}` of entry {number} is a list, but not valid JSON ({error}); save \
                     the data set as Parquet or JSON Lines"
                ))
            })?;
        }
        self.take(&Value::Object(row), size_bytes)?;
        self.place.1 += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Counts, DatasetError> {
        if let Extract::Sessions(options) = self.extract {
            self.end_message_rows(None, options)?;
        }
        self.artifact.flush()?;
        match (self.counts.taken, self.counts.other_grader) {
            (0, Some(grader)) => Err(DatasetError::NoNumbers(grader)),
            (0, None) => Err(DatasetError::Empty(self.extract.expected_entry())),
            _ => Ok(self.counts),
        }
    }

    /// Says where the next entry is, for the error if it is malformed.
    pub(super) fn move_to(&mut self, unit: &'static str, number: u64) {
        self.place = (unit, number);
    }

    pub(super) fn take(&mut self, entry: &Value, size_bytes: usize) -> Result<(), DatasetError> {
        match self.extract {
            Extract::Prompts => self.take_prompt(entry, size_bytes),
            Extract::Questions(Grader::Number) => self.take_number(entry, size_bytes),
            Extract::Questions(grader) => {
                let question =
                    question::read(entry, grader).map_err(|fault| self.malformed(fault))?;
                let Some(question) = question else { return self.skip(size_bytes) };
                let parts = question.messages.iter().flat_map(|message| &message.parts);
                self.note_contents(&question.tools, parts);
                self.write_json(&question)
            }
            Extract::Sessions(options) => self.take_session(entry, size_bytes, options),
            Extract::Embeddings(size) => self.take_text(entry, size_bytes, size as usize),
            Extract::Reranks(size) => match entry::query_and_documents(entry, size as usize) {
                Some((query, texts)) => self.write_json(&Batch { query, texts }),
                None => self.skip(size_bytes),
            },
        }
    }

    /// Notes a line or an entry that holds no prompt.
    pub(super) fn pass_over(&mut self, size_bytes: usize) -> Result<(), DatasetError> {
        self.gap_entries += 1;
        self.gap_bytes += size_bytes;
        let stretch = if self.gap_entries >= MAX_GAP_ENTRIES {
            format!("{MAX_GAP_ENTRIES} entries")
        } else if self.gap_bytes >= MAX_GAP_BYTES {
            text::bytes(MAX_GAP_BYTES as u64)
        } else {
            return Ok(());
        };
        Err(DatasetError::LongGap { stretch, expected: self.extract.expected_entry() })
    }

    fn take_prompt(&mut self, entry: &Value, size_bytes: usize) -> Result<(), DatasetError> {
        let Some(entry::Line { text, parts_left_out }) = entry::line_for(self.kind(), entry) else {
            return self.skip(size_bytes);
        };
        self.counts.shortened += u32::from(parts_left_out > 0);
        self.counts.parts_left_out += parts_left_out as u64;
        self.write(&text, 1)
    }

    fn take_number(&mut self, entry: &Value, size_bytes: usize) -> Result<(), DatasetError> {
        // The answer to such a question is the number of a choice that the model would never see.
        if entry::has_choices(entry) {
            return Err(DatasetError::MultipleChoice);
        }
        let skipped = self.counts.skipped;
        self.take_prompt(entry, size_bytes)?;
        if self.counts.skipped > skipped && self.counts.other_grader.is_none() {
            self.counts.other_grader =
                entry::prompt_text(entry).and(question::likely_grader(entry));
        }
        Ok(())
    }

    fn take_text(
        &mut self,
        entry: &Value,
        size_bytes: usize,
        size: usize,
    ) -> Result<(), DatasetError> {
        let Some(text) = entry::prompt_text(entry) else { return self.skip(size_bytes) };
        self.batch_bytes += text.len();
        self.batch.push(text);
        if self.batch.len() < size && self.batch_bytes <= limits::PROMPT_BYTES {
            return Ok(());
        }
        self.batch_bytes = 0;
        let texts = std::mem::take(&mut self.batch);
        self.write_json(&Batch { query: String::new(), texts })
    }

    fn take_session(
        &mut self,
        entry: &Value,
        size_bytes: usize,
        options: SessionOptions,
    ) -> Result<(), DatasetError> {
        let id = MessageRows::id_of(entry);
        self.end_message_rows(id, options)?;
        if self.is_full() {
            return Ok(());
        }
        if let Some(id) = id {
            self.gap_bytes += size_bytes;
            return self
                .message_rows
                .add(id, entry, size_bytes)
                .map_err(|fault| self.malformed(fault));
        }
        let transcript = session::transcript(entry, options.history);
        self.write_session(transcript.map_err(|fault| self.malformed(fault))?, size_bytes, options)
    }

    fn end_message_rows(
        &mut self,
        next: Option<&Value>,
        options: SessionOptions,
    ) -> Result<(), DatasetError> {
        match self.message_rows.end_unless(next) {
            Some(transcript) => self.write_session(transcript, 0, options),
            None => Ok(()),
        }
    }

    fn write_session(
        &mut self,
        transcript: Transcript,
        size_bytes: usize,
        options: SessionOptions,
    ) -> Result<(), DatasetError> {
        let session = session::split(transcript, options).map_err(|fault| self.malformed(fault))?;
        if session.turns.is_empty() {
            return self.skip(size_bytes);
        }
        self.sent_bytes += session::sent_bytes(&session).map_err(DatasetError::Syntax)?;
        if self.sent_bytes > MAX_SENT_BYTES {
            return Err(DatasetError::Table(format!(
                "its turns, each with its history, take more than {}; lower `sessions` or \
                 `max_turns`",
                text::bytes(MAX_SENT_BYTES)
            )));
        }
        self.note_contents(&session.tools, session.parts());
        self.write(&session.to_line(), session.turns.len() as u32)
    }

    fn note_contents<'p>(&mut self, tools: &[Value], parts: impl Iterator<Item = &'p Part>) {
        self.counts.has_tools |= !tools.is_empty();
        for part in parts {
            self.counts.has_tools |= matches!(part, Part::ToolCall(_));
            self.counts.has_images |= matches!(part, Part::Image(_));
        }
    }

    fn write_json(&mut self, line: &impl Serialize) -> Result<(), DatasetError> {
        self.write(&serde_json::to_string(line).map_err(DatasetError::Syntax)?, 1)
    }

    fn write(&mut self, line: &str, requests: u32) -> Result<(), DatasetError> {
        self.artifact_bytes += line.len();
        if line.len() > limits::PROMPT_BYTES || self.artifact_bytes > limits::PROMPTS_BYTES {
            return Err(DatasetError::TooLarge);
        }
        self.counts.taken += 1;
        self.counts.requests += requests;
        if self.counts.requests > *limits::REQUESTS.end() {
            return Err(DatasetError::TooManyRequests("sessions"));
        }
        self.gap_entries = 0;
        self.gap_bytes = 0;
        Ok(writeln!(self.artifact, "{line}")?)
    }

    fn skip(&mut self, size_bytes: usize) -> Result<(), DatasetError> {
        self.counts.skipped += 1;
        self.pass_over(size_bytes)
    }

    fn malformed(&self, fault: Invalid) -> DatasetError {
        let (unit, number) = self.place;
        DatasetError::Malformed { unit, number, fault: fault.0 }
    }
}
