//! A version or a commit of an engine.

use serde::{Deserialize, Serialize};

use crate::{
    base::{limits, text},
    spec::engine::{
        Engine, Launch,
        source::{is_commit, short_commit},
    },
};

/// With this limit, the most revisions fit in one message.
const MAX_SUBJECT_CHARS: usize = 80;

/// `bisection_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub id: String,
    pub subject: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub platforms: Vec<String>,
}

impl Revision {
    /// A commit's subject as a revision keeps it.
    pub fn short_subject(subject: &str) -> String {
        text::shorten(&text::one_line(subject), MAX_SUBJECT_CHARS)
    }

    /// The version, or the start of the commit's hash.
    pub fn name(&self) -> &str {
        if is_commit(&self.id) { short_commit(&self.id) } else { &self.id }
    }

    /// "commit" or "version".
    pub fn noun(&self) -> &'static str {
        if is_commit(&self.id) { "commit" } else { "version" }
    }

    /// The name, with a commit's subject.
    pub fn describe(&self) -> String {
        match &self.subject {
            Some(subject) => format!("{} ({subject})", self.name()),
            None => self.name().to_owned(),
        }
    }

    /// The plan's engine at this revision.
    pub fn engine(&self, planned: &Engine) -> Engine {
        let launch = match &planned.launch {
            Launch::Source(source) => Launch::Source(source.at(&self.id)),
            _ => Launch::Package {
                version: self.id.clone(),
                platforms: self.platforms.clone(),
                pinned: true,
            },
        };
        // The planned label leaves room for the name, so that two revisions never share a label.
        let room = limits::NAME_CHARS.saturating_sub(self.name().len() + 1);
        let label = format!("{} {}", text::shorten(&planned.label, room), self.name());
        Engine { label, launch, ..planned.clone() }
    }
}
