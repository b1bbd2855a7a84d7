//! The tags and the note that people attach to a run.

use crate::base::text::{Invalid, shorten};

const MAX_TAGS: usize = 50;
const MAX_TAG_CHARS: usize = 64;
const MAX_NOTE_CHARS: usize = 4_000;

/// Lists of tags are joined by commas or spaces, so a tag has neither.
pub fn check_tag(tag: &str) -> Result<(), Invalid> {
    let is_separator = |c: char| c == ',' || c.is_whitespace() || c.is_control();
    if (1..=MAX_TAG_CHARS).contains(&tag.chars().count()) && !tag.contains(is_separator) {
        return Ok(());
    }
    Err(Invalid(format!(
        "`{}` is not a tag: a tag is 1 to {MAX_TAG_CHARS} characters, with no space or comma",
        shorten(tag, MAX_TAG_CHARS)
    )))
}

pub fn check_note(note: &str) -> Result<(), Invalid> {
    match note.chars().count() {
        0..=MAX_NOTE_CHARS => Ok(()),
        length => Err(Invalid(format!(
            "a note has at most {MAX_NOTE_CHARS} characters, and this one has {length}"
        ))),
    }
}

pub fn check_tag_count(count: usize) -> Result<(), Invalid> {
    if count > MAX_TAGS {
        return Err(Invalid(format!("a run has at most {MAX_TAGS} tags")));
    }
    Ok(())
}
