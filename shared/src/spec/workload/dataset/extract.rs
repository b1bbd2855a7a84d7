//! What a workload takes from each entry of a data set.

use crate::spec::{
    grade::Grader,
    workload::{
        kind::Kind,
        prompts::{History, Prompts},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extract {
    /// The first user message.
    Prompts,
    Questions(Grader),
    Sessions(SessionOptions),
    /// The prompts, in batches of this size.
    Embeddings(u32),
    /// A query and this many of its documents.
    Reranks(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionOptions {
    pub history: History,
    pub max_turns: Option<u32>,
    pub keeps_pauses: bool,
}

/// What an `accuracy` or a `serving` workload takes by default.
impl From<Kind> for Extract {
    fn from(kind: Kind) -> Self {
        if kind.info().graded { Self::Questions(Grader::Number) } else { Self::Prompts }
    }
}

impl Extract {
    /// What the artifact of these prompts is made from.
    pub fn for_prompts(prompts: Prompts) -> Self {
        match prompts {
            Prompts::Conversations(conversations) => Self::Sessions(SessionOptions {
                history: conversations.history,
                max_turns: conversations.max_turns,
                keeps_pauses: conversations.think_seconds.is_none(),
            }),
            Prompts::Graded(graded) => Self::Questions(graded.grader),
            Prompts::Embeddings(batches) => Self::Embeddings(batches.size),
            Prompts::Reranks(batches) => Self::Reranks(batches.size),
            other => other.kind().into(),
        }
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Prompts => Kind::Serving,
            Self::Questions(_) => Kind::Accuracy,
            Self::Sessions(_) => Kind::Conversation,
            Self::Embeddings(_) => Kind::Embedding,
            Self::Reranks(_) => Kind::Rerank,
        }
    }

    /// Describes a usable entry, for the error about a file that has none.
    pub(super) fn expected_entry(self) -> &'static str {
        match self {
            Self::Prompts => {
                r#"prompts; an entry looks like {"prompt": "..."} or {"conversations": [{"from": "human", "value": "..."}]}"#
            }
            Self::Questions(Grader::Number) => {
                r#"questions; an entry looks like {"question": "...", "answer": "... #### 18"}"#
            }
            Self::Questions(_) => {
                r#"questions; an entry looks like {"question": "...", "answer": "..."}"#
            }
            Self::Sessions(SessionOptions { history: History::Scripted, .. }) => {
                r#"session with a recorded reply; to use the model's own replies, set history = "live""#
            }
            Self::Sessions(_) => {
                r#"sessions; an entry looks like {"messages": [{"role": "user", "content": "..."}]}"#
            }
            Self::Embeddings(_) => {
                r#"whole batch of texts; an entry looks like {"text": "..."}, and a batch takes `batch_size` entries"#
            }
            Self::Reranks(_) => {
                r#"query with `batch_size` documents; an entry looks like {"query": "...", "documents": ["..."]}"#
            }
        }
    }
}
