//! Where a workload's prompts come from. `spec.proto` documents each field.

use serde::{Deserialize, Serialize};

use super::{kind::Kind, lengths::Lengths};
use crate::{
    base::{digest::Digest, limits},
    spec::grade::Grader,
};

/// In every artifact a line is one request, except that a conversation's line is one session. The
/// first lines of an artifact are therefore the artifact of a smaller workload.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prompts {
    /// An artifact of lone user messages. The model decides when a reply ends.
    Listed(Digest),
    /// Filler of this many tokens. Replies are forced to their full length.
    GeneratedTokens(u32),
    /// An artifact of questions whose answers are numbers, as in GSM8K.
    Questions(Digest),
    /// The engine's own benchmark tool generates the tokens.
    Native {
        prompt_tokens: u32,
        depth: u32,
    },
    Varied(Varied),
    Conversations(Conversations),
    Trace(Trace),
    Graded(Graded),
    Embeddings(Batches),
    Reranks(Batches),
}

/// Filler whose lengths are drawn, or whose prompts start alike.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Varied {
    pub prompt_tokens: Lengths,
    pub output_tokens: Lengths,
    pub prefix_tokens: u32,
    pub prefixes: u32,
    pub depth: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversations {
    pub artifact: Digest,
    pub sessions: u32,
    pub history: History,
    /// Absent if each turn has its recorded pause.
    pub think_seconds: Option<f64>,
    pub max_turns: Option<u32>,
    pub has_tools: bool,
    pub has_images: bool,
}

keyword! {
    /// Which replies a session's later turns hold.
    pub enum History {
        /// The recorded ones, so that every engine gets the same prompts.
        Scripted = "scripted",
        /// The model's own.
        Live = "live",
    }
}

/// A trace. The figures after `scale` describe the artifact, before `speed` and `scale` apply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub artifact: Digest,
    pub speed: f64,
    pub scale: f64,
    /// Absent if every row stands alone.
    pub sessions: Option<u32>,
    pub seconds: f64,
    pub input_tokens: u64,
    pub longest_prompt: u32,
}

/// Questions for any grader but the one of [`Prompts::Questions`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Graded {
    pub artifact: Digest,
    pub grader: Grader,
    pub has_tools: bool,
    pub has_images: bool,
}

/// Texts to embed or to rank. They are generated, with `tokens` each, or are in an `artifact`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batches {
    pub size: u32,
    pub tokens: Option<u32>,
    pub artifact: Option<Digest>,
}

/// The images in each prompt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Images {
    pub per_request: u32,
    pub width: u32,
    pub height: u32,
    /// An artifact of the user's own images. Warm-ups get generated ones even so.
    pub given: Option<Digest>,
}

impl Prompts {
    pub fn kind(self) -> Kind {
        match self {
            Self::Listed(_) => Kind::Serving,
            Self::GeneratedTokens(_) | Self::Varied(_) => Kind::Fixed,
            Self::Questions(_) | Self::Graded(_) => Kind::Accuracy,
            Self::Native { .. } => Kind::Native,
            Self::Conversations(_) => Kind::Conversation,
            Self::Trace(_) => Kind::Trace,
            Self::Embeddings(_) => Kind::Embedding,
            Self::Reranks(_) => Kind::Rerank,
        }
    }

    pub fn artifact(mut self) -> Option<Digest> {
        self.artifact_mut().copied()
    }

    pub fn artifact_mut(&mut self) -> Option<&mut Digest> {
        match self {
            Self::Listed(artifact)
            | Self::Questions(artifact)
            | Self::Conversations(Conversations { artifact, .. })
            | Self::Trace(Trace { artifact, .. })
            | Self::Graded(Graded { artifact, .. }) => Some(artifact),
            Self::Embeddings(batches) | Self::Reranks(batches) => batches.artifact.as_mut(),
            Self::GeneratedTokens(_) | Self::Native { .. } | Self::Varied(_) => None,
        }
    }

    /// The tokens of a prompt, if every prompt is generated to the same length.
    pub fn tokens(self) -> Option<u32> {
        match self {
            Self::GeneratedTokens(tokens) | Self::Native { prompt_tokens: tokens, .. } => {
                Some(tokens)
            }
            Self::Varied(varied) => {
                Some(varied.prompt_tokens.exact()?.saturating_add(varied.depth))
            }
            _ => None,
        }
    }

    /// Whether the prompts are meant to start alike, so that a cache can serve them.
    pub fn share_prefixes(self) -> bool {
        match self {
            Self::Varied(varied) => varied.shared_tokens() > 0,
            Self::Conversations(_) | Self::Trace(_) => true,
            _ => false,
        }
    }
}

/// Filler that does not vary keeps the form, and so the digest, that release 0.1 gave it.
impl From<Varied> for Prompts {
    fn from(varied: Varied) -> Self {
        match (varied.prompt_tokens.exact(), varied.output_tokens.exact(), varied.shared_tokens()) {
            (Some(tokens), Some(_), 0) => Self::GeneratedTokens(tokens),
            _ => Self::Varied(varied),
        }
    }
}

impl Varied {
    /// The tokens at the start of a prompt that other prompts have too.
    pub(super) fn shared_tokens(self) -> u32 {
        self.prefix_tokens.max(self.depth)
    }
}

impl Trace {
    /// Scales a position in a prompt. Scaling positions, and not the lengths of blocks, keeps
    /// rounding from adding up.
    pub(super) fn scaled(self, tokens: u32) -> u32 {
        (f64::from(tokens) * self.scale).round() as u32
    }

    /// A row's prompt length at this scale.
    pub fn scaled_prompt(self, tokens: u32) -> u32 {
        self.scaled(tokens).max(*limits::PROMPT_TOKENS.start())
    }
}
