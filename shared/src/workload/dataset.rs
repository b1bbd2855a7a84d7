//! Reads prompts from a ShareGPT-format file: a JSON array of conversations, or one a line.
//!
//! The file is read as a stream, and no further than the last prompt that is needed.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, Read},
};

use serde::de::{Deserializer as _, Error as _, SeqAccess, Visitor};
use serde_json::Value;

use crate::{limits, text};

/// Room for a conversation whose first turn is as long as a prompt may be.
const ENTRY_BYTES: usize = 2 * limits::PROMPT_BYTES;

#[derive(Debug, Default, PartialEq)]
pub struct Dataset {
    /// The first human turn of each conversation, in file order.
    pub prompts: Vec<String>,
    /// Entries passed over because they have no such turn.
    pub skipped: u64,
    bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error("{0}")]
    Read(#[from] io::Error),
    #[error("it is not valid JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("it is {0}; save it as plain JSON in UTF-8")]
    Encoding(&'static str),
    #[error("its prompts are too large: one may take {} and all together {}",
        text::bytes(limits::PROMPT_BYTES as u64), text::bytes(limits::PROMPTS_BYTES as u64))]
    TooLarge,
    #[error(
        "it has no prompts; entries look like \
             {{\"conversations\": [{{\"from\": \"human\", \"value\": \"...\"}}]}}"
    )]
    Empty,
}

/// Up to `wanted` prompts.
pub fn read(mut file: impl BufRead, wanted: u32) -> Result<Dataset, DatasetError> {
    let start = file.fill_buf()?;
    match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(DatasetError::Encoding("UTF-16")),
        [0x1f, 0x8b, ..] => return Err(DatasetError::Encoding("compressed with gzip")),
        _ => {}
    }
    let bom = if start.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let is_array = start[bom..].trim_ascii_start().starts_with(b"[");
    file.consume(bom);

    let room = Cell::new(ENTRY_BYTES);
    let mut collector =
        Collector { dataset: Dataset::default(), wanted: wanted as usize, room: &room };
    let mut json = serde_json::Deserializer::from_reader(Bounded { file, room: &room });
    let outcome = if is_array {
        json.deserialize_seq(&mut collector)
    } else {
        json.into_iter().try_for_each(|entry| collector.take(&entry?))
    };
    let dataset = collector.dataset;
    match outcome {
        _ if room.get() == 0 => Err(DatasetError::TooLarge),
        // Having enough is the one way to stop a deserialiser early, and it looks like an error.
        Err(error) if dataset.prompts.len() < wanted as usize => Err(DatasetError::Syntax(error)),
        _ if dataset.prompts.is_empty() => Err(DatasetError::Empty),
        _ => Ok(dataset),
    }
}

struct Collector<'a> {
    dataset: Dataset,
    wanted: usize,
    room: &'a Cell<usize>,
}

impl Collector<'_> {
    fn take(&mut self, entry: &Value) -> serde_json::Result<()> {
        self.room.set(ENTRY_BYTES);
        let dataset = &mut self.dataset;
        let Some(prompt) = first_human_turn(entry) else {
            dataset.skipped += 1;
            return Ok(());
        };
        dataset.bytes += prompt.len();
        if prompt.len() > limits::PROMPT_BYTES || dataset.bytes > limits::PROMPTS_BYTES {
            self.room.set(0);
        }
        dataset.prompts.push(prompt);
        if dataset.prompts.len() == self.wanted || self.room.get() == 0 {
            return Err(serde_json::Error::custom("enough"));
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Collector<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of conversations")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(entry) = entries.next_element()? {
            self.take(&entry).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}

fn first_human_turn(entry: &Value) -> Option<String> {
    let turns = field(entry, &["conversations", "conversation", "messages"])?.as_array()?;
    turns.iter().find_map(|turn| {
        let speaker = field(turn, &["from", "role"])?.as_str()?.trim();
        ["human", "user"].iter().find(|name| name.eq_ignore_ascii_case(speaker))?;
        let text = match field(turn, &["value", "content"])? {
            Value::Array(parts) => parts.iter().filter_map(|p| p["text"].as_str()).collect(),
            other => other.as_str()?.to_owned(),
        };
        (!text.trim().is_empty()).then_some(text)
    })
}

fn field<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let named = |key: &str| names.iter().any(|name| name.eq_ignore_ascii_case(key.trim()));
    object.as_object()?.iter().find_map(|(key, value)| named(key).then_some(value))
}

/// Ends the file early when one entry has used up its room, so that memory is bounded.
struct Bounded<'a, R> {
    file: R,
    room: &'a Cell<usize>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.room.get());
        let count = self.file.read(&mut buffer[..most])?;
        self.room.set(self.room.get() - count);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::seeded;

    fn entry(text: &str) -> String {
        json!({"conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": text}]})
            .to_string()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_prompts() {
        let (a, b) = (entry("one"), entry("two"));
        let messages = r#"{"Messages": [{"role": "User", "content": [{"text": "two"}]}]}"#;
        for file in [
            format!("[{a},{b}]"),
            format!("\u{feff}\r\n[\r\n{a},\r\n{b}\r\n]\r\n"),
            format!("\u{feff}{a}\r\n\r\n{b}"),
            format!("{a}\n{messages}\n"),
        ] {
            assert_eq!(read(file.as_bytes(), 5).unwrap().prompts, ["one", "two"], "{file}");
        }
    }

    #[test]
    fn entries_without_a_prompt_are_counted() {
        let file = format!(r#"[{},{{"conversations":[]}},null,{}]"#, entry(" "), entry("a"));
        let dataset = read(file.as_bytes(), 5).unwrap();
        assert_eq!((dataset.prompts.len(), dataset.skipped), (1, 3));
    }

    #[test]
    fn a_broken_file_gives_the_position_unless_enough_came_first() {
        let file = format!("[{},\n{{oops", entry("a"));
        assert_eq!(read(file.as_bytes(), 1).unwrap().prompts, ["a"]);
        let error = read(file.as_bytes(), 2).unwrap_err().to_string();
        assert!(error.contains("line 2 column"), "{error}");
    }

    #[test]
    fn an_endless_entry_is_refused() {
        let file = io::BufReader::new(b"[\"".chain(io::repeat(b'a')));
        assert!(matches!(read(file, 1), Err(DatasetError::TooLarge)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_comes_back_unchanged(texts in prop::collection::vec("a(?s:.){0,20}", 1..6)) {
            let file: Vec<_> = texts.iter().map(|text| entry(text)).collect();
            prop_assert_eq!(read(file.join("\n").as_bytes(), 9).unwrap().prompts, texts);
        }
    }
}
