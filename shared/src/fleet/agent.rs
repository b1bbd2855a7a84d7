//! An agent's description of itself, and its status.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    base::{digest::Digest, text::Invalid},
    fleet::hardware::Hardware,
};

/// The label of an agent that leaves when it is idle.
const EPHEMERAL_LABEL: &str = "ephemeral";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub version: String,
    pub hardware: Hardware,
    pub inventory: Inventory,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentStatus {
    pub agent: Agent,
    pub online: bool,
    pub last_seen_ms: i64,
    pub run: Option<String>,
    pub task: Option<String>,
    pub progress: Option<Progress>,
}

/// The builds and files that an agent has. The coordinator previews a run from them, without
/// contacting the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub platform: String,
    pub packages: Vec<Build>,
    pub installed: Vec<Build>,
    pub cached: Vec<Digest>,
    pub renderer: Build,
    pub converters: Vec<Build>,
    pub registered: Vec<RegisteredBuild>,
    pub flavour: Flavour,
    /// The agent's owner has told the agent to take no work.
    pub paused: bool,
    /// What the agent's release can do. An agent of release 0.1 lists nothing.
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// When the agent's hours next begin, if it is paused only because they are over.
    #[serde(default)]
    pub resumes_ms: Option<i64>,
}

keyword! {
    /// The kind of package that suits a machine.
    #[derive(Default)]
    pub enum Flavour {
        Cuda = "cuda",
        Metal = "metal",
        Vulkan = "vulkan",
        #[default]
        Cpu = "cpu",
        ..
    }
}

/// An engine build that the agent's owner added with `regatta engine add`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegisteredBuild {
    pub name: String,
    pub engine: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub engine: String,
    pub version: String,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.engine, self.version)
    }
}

/// The progress of an agent's current task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: String,
    pub done: u64,
    pub total: Option<u64>,
    pub bytes: bool,
}

impl AgentStatus {
    pub(crate) fn is_available(&self) -> bool {
        self.online && !self.agent.inventory.paused
    }
}

impl Agent {
    /// Whether the agent leaves when it is idle, so that its absence is no fault.
    pub fn is_ephemeral(&self) -> bool {
        self.labels.get(EPHEMERAL_LABEL).is_some_and(|value| value == "true")
    }

    pub fn make_ephemeral(&mut self) {
        self.labels.insert(EPHEMERAL_LABEL.to_owned(), "true".to_owned());
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_word(&self.name)?;
        self.labels.iter().try_for_each(|(key, value)| check_label(key, value))
    }
}

/// Checks an agent's name or a label's key. Both appear in selectors, so they may not contain a
/// selector's punctuation.
pub fn check_word(word: &str) -> Result<(), Invalid> {
    let plain = word.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    if plain && (1..=64).contains(&word.chars().count()) {
        return Ok(());
    }
    Err(Invalid(format!("`{word}` must be 1 to 64 letters, digits, dots, dashes or underscores")))
}

pub fn check_label(key: &str, value: &str) -> Result<(), Invalid> {
    check_word(key)?;
    if value.is_empty() || value.len() > 200 || value.contains(|c: char| c == ',' || c.is_control())
    {
        return Err(Invalid(format!(
            "label `{key}` needs a short value on one line, with no comma"
        )));
    }
    Ok(())
}
