//! Chooses which runs to list.

use super::annotations::{check_tag, check_tag_count};
use crate::{
    base::{limits::NAME_CHARS, text::Invalid},
    results::status::Status,
};

/// A run must pass every part that is set. `run_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunFilter {
    pub tags: Vec<String>,
    pub search: Option<String>,
    pub status: Option<Status>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub since_ms: Option<i64>,
    pub before_ms: Option<i64>,
}

impl RunFilter {
    pub fn check(&self) -> Result<(), Invalid> {
        check_tag_count(self.tags.len())?;
        self.tags.iter().try_for_each(|tag| check_tag(tag))?;
        let mut texts = [&self.search, &self.agent, &self.model].into_iter().flatten();
        if texts.any(|text| text.chars().count() > NAME_CHARS) {
            return Err(Invalid(format!("a filter's text has at most {NAME_CHARS} characters")));
        }
        match self.status {
            Some(status @ (Status::Queued | Status::Skipped | Status::Unknown(_))) => Err(Invalid(
                format!("no run is `{status}`; a run is running, succeeded, failed or cancelled"),
            )),
            _ => Ok(()),
        }
    }
}
