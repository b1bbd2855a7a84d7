//! The file of a rendered input. It has one line of JSON for each prompt: the warm-ups, any primer,
//! and then the measured prompts.

use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, BufWriter, Write as _},
    path::Path,
};

use regatta_shared::base::digest::{Digest, Hasher};
use serde::{Deserialize, Serialize};

use super::prefix_tree::common_prefix;
use crate::engines::Dropped;

/// One prompt. Stored results hold the digests of inputs, so a field that release 0.1 did not have
/// is left out where it has nothing to say.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RenderedPrompt {
    /// The marker, if `text` does not open with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) marker: String,
    pub(super) text: String,
    /// `None` if the count depends on what is not text, or on replies that are still to come.
    pub(super) tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ideal_cached_tokens: Option<u32>,
    /// The texts to embed, each sized for the tokenizer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) inputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Dropped::is_nothing")]
    pub(super) dropped: Dropped,
    /// How many bytes of the previous prompt's text come before `text`. Only the file uses this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) kept_bytes: Option<usize>,
}

pub(super) struct InputWriter {
    file: BufWriter<File>,
    hasher: Hasher,
    /// The previous prompt's text. `None` if every prompt is written whole.
    previous: Option<String>,
}

impl InputWriter {
    /// If prompts `may_share` their start, a line holds only what the one before did not have.
    pub(super) fn create(path: &Path, may_share: bool) -> io::Result<Self> {
        let file = BufWriter::new(File::create(path)?);
        Ok(Self { file, hasher: Hasher::default(), previous: may_share.then(String::new) })
    }

    pub(super) fn add(&mut self, mut prompt: RenderedPrompt) -> io::Result<()> {
        match &mut self.previous {
            Some(previous) => {
                let alike = common_prefix(previous.as_bytes(), prompt.text.as_bytes());
                let kept = prompt.text.floor_char_boundary(alike);
                let added = prompt.text[kept..].to_owned();
                *previous = std::mem::replace(&mut prompt.text, added);
                prompt.kept_bytes = Some(kept);
            }
            None => prompt.text.insert_str(0, &std::mem::take(&mut prompt.marker)),
        }
        let line = serde_json::to_string(&prompt)? + "\n";
        self.hasher.update(&line);
        self.file.write_all(line.as_bytes())
    }

    pub(super) fn finish(mut self) -> io::Result<Digest> {
        self.file.flush()?;
        Ok(self.hasher.finish())
    }
}

/// Reads an input's prompts, each with its whole text.
pub(super) fn read_input(
    path: &Path,
) -> io::Result<impl Iterator<Item = io::Result<RenderedPrompt>> + use<>> {
    let mut previous = String::new();
    Ok(BufReader::new(File::open(path)?).lines().map(move |line| {
        let mut prompt: RenderedPrompt = serde_json::from_str(&line?)?;
        if let Some(kept) = prompt.kept_bytes.take() {
            previous.truncate(previous.floor_char_boundary(kept));
            previous += &prompt.text;
            prompt.text.clone_from(&previous);
        }
        Ok(prompt)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the file, and the marker and text of each prompt as it reads back.
    fn store(texts: &[&str], may_share: bool) -> (String, Vec<String>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = InputWriter::create(file.path(), may_share).unwrap();
        for text in texts {
            let marker = "M ".to_owned();
            let text = (*text).to_owned();
            writer
                .add(RenderedPrompt { marker, text, tokens: Some(2), ..Default::default() })
                .unwrap();
        }
        writer.finish().unwrap();
        let prompts = read_input(file.path()).unwrap().map(Result::unwrap);
        let read = prompts.map(|prompt| prompt.marker + &prompt.text).collect();
        (std::fs::read_to_string(file.path()).unwrap(), read)
    }

    #[test]
    fn a_prompt_that_shares_nothing_has_the_line_of_the_first_release() {
        assert_eq!(store(&["Hello"], false).0, "{\"text\":\"M Hello\",\"tokens\":2}\n");
    }

    #[test]
    fn a_shared_start_is_stored_once_even_if_it_ends_inside_a_character() {
        let (file, read) = store(&["history é", "history è, more", "other"], true);
        assert_eq!(read, ["M history é", "M history è, more", "M other"]);
        assert_eq!(file.matches("history").count(), 1);
    }
}
