//! Workloads: the requests in order, with their sampling and arrival rule.

mod arrival;
pub mod builtin;
mod check;
pub mod dataset;
mod describe;
mod digest;
pub mod filler;
pub mod gsm8k;
mod kind;
mod lengths;
mod prompts;
mod request;
mod requests;
mod stored;
mod words;

use serde::{Deserialize, Serialize};

pub use self::{
    arrival::{Arrival, ArrivalKind, Schedule},
    kind::{Kind, KindInfo, Measurer, Operation},
    lengths::Lengths,
    prompts::{Batches, Conversations, Graded, History, Images, Prompts, Trace, Varied},
    request::{PlannedRequest, Prompt},
    requests::{Artifact, Requests},
    words::Words,
};
use crate::{
    base::digest::Digest,
    spec::{conversation::Conversation, grade::Grader},
};

/// `spec.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub prompts: Prompts,
    pub requests: u32,
    pub warmup: u32,
    pub output_tokens: u32,
    pub arrival: Arrival,
    pub concurrency: u32,
    pub max_seconds: Option<f64>,
    pub sampling: Sampling,
    pub cache: Cache,
    pub seed: u32,
    pub goodput: Option<GoodputLimits>,
    pub timeouts: Timeouts,
    pub dataset: Option<Dataset>,
    pub source_digest: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
}

/// The file that a workload's prompts were read from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    pub origin: String,
    /// The number of entries that were skipped because they held no prompt.
    pub skipped: u64,
    /// The system prompts, contexts, images and other turns that the entries held besides their
    /// prompts. Release 0.1 did not count them.
    pub parts_left_out: Option<u64>,
    pub prompt: Option<String>,
    pub prompt_sha256: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: f64,
    pub top_p: f64,
}

keyword! {
    pub enum Cache {
        /// No prompt may be served from a cache.
        Cold = "cold",
        /// Caches stay on, and warm-ups are the workload's own prompts.
        Warm = "warm",
        /// A round's prompts may reuse one another, but nothing from before the round.
        Shared = "shared",
        ..
    }
}

impl Cache {
    pub fn is_on(self) -> bool {
        self != Self::Cold
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoodputLimits {
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub latency_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    pub first_token_seconds: f64,
    pub idle_seconds: f64,
    pub request_seconds: f64,
    /// How long requests in flight may go on after the time cap.
    pub grace_seconds: f64,
}

impl Default for Timeouts {
    /// The defaults are long, because on a slow CPU one stream can wait minutes for the prefill of
    /// other streams.
    fn default() -> Self {
        Self {
            first_token_seconds: 600.0,
            idle_seconds: 300.0,
            request_seconds: 3600.0,
            grace_seconds: 5.0,
        }
    }
}

impl Workload {
    pub fn kind(&self) -> Kind {
        self.prompts.kind()
    }

    pub fn info(&self) -> KindInfo {
        self.kind().info()
    }

    /// The most requests that can be in flight at once.
    pub fn streams(&self) -> u32 {
        self.concurrency.min(self.entries())
    }

    /// The artifacts that hold the workload's prompts and images.
    pub fn artifacts(&self) -> impl Iterator<Item = Digest> + use<> {
        self.prompts.artifact().into_iter().chain(self.images.and_then(|images| images.given))
    }

    /// The sessions of a `conversation` workload.
    pub fn sessions(&self) -> Option<u32> {
        self.conversations().map(|conversations| conversations.sessions)
    }

    /// How many lines of an artifact a round sends: sessions for a conversation, else requests.
    pub fn entries(&self) -> u32 {
        self.sessions().unwrap_or(self.requests)
    }

    /// The plan's key for [`Self::entries`].
    pub fn entries_key(&self) -> &'static str {
        if self.sessions().is_some() { "sessions" } else { "requests" }
    }

    /// Sets [`Self::entries`]. A conversation's `requests` is then an estimate, which the caller
    /// must replace with the count of the turns in the artifact.
    pub fn with_entries(mut self, entries: u32) -> Self {
        let turns_per_entry = self.requests / self.entries().max(1);
        self.requests = entries.saturating_mul(turns_per_entry.max(1));
        if let Prompts::Conversations(conversations) = &mut self.prompts {
            conversations.sessions = entries;
        }
        self
    }

    /// How many times as fast as it was recorded a trace is replayed.
    pub fn speed(&self) -> Option<f64> {
        self.trace().map(|trace| trace.speed)
    }

    /// Sets the speed of a trace. Any other workload is returned as it is.
    pub fn with_speed(mut self, speed: f64) -> Self {
        if let Prompts::Trace(trace) = &mut self.prompts {
            trace.speed = speed;
        }
        self
    }

    pub fn history(&self) -> History {
        self.conversations().map_or(History::Scripted, |conversations| conversations.history)
    }

    /// Whether requests belong to sessions, in which each waits for the one before it.
    pub fn has_turns(&self) -> bool {
        self.sessions().is_some() || self.trace().is_some_and(|trace| trace.sessions.is_some())
    }

    /// Whether a session may pause between its turns.
    pub fn has_think_time(&self) -> bool {
        match self.conversations() {
            Some(conversations) => conversations.think_seconds != Some(0.0),
            None => self.has_turns(),
        }
    }

    /// The tokens that are in the context before each prompt.
    pub fn depth(&self) -> u32 {
        match self.prompts {
            Prompts::Native { depth, .. } | Prompts::Varied(Varied { depth, .. }) => depth,
            _ => 0,
        }
    }

    /// The digest that the plan would give with `depth = 0`. The points of a curve over depth all
    /// have the same one.
    pub fn at_any_depth(&self) -> Digest {
        let (prompts, cache) = match self.prompts {
            Prompts::Native { prompt_tokens, .. } => {
                (Prompts::Native { prompt_tokens, depth: 0 }, self.cache)
            }
            Prompts::Varied(varied) if varied.depth > 0 => {
                (Varied { depth: 0, ..varied }.into(), Cache::Cold)
            }
            other => (other, self.cache),
        };
        Self { prompts, cache, ..self.clone() }.digest()
    }

    /// The most tokens in a prompt of generated text. For a batch, the tokens of one of its texts.
    pub fn longest_prompt(&self) -> Option<u32> {
        match self.prompts {
            Prompts::Varied(varied) => Some(varied.prompt_tokens.max.saturating_add(varied.depth)),
            Prompts::Trace(trace) => Some(trace.scaled_prompt(trace.longest_prompt)),
            Prompts::Embeddings(batches) | Prompts::Reranks(batches) => batches.tokens,
            other => other.tokens(),
        }
    }

    /// The length, or the limit, of a reply, if every request has the same one.
    pub fn uniform_output(&self) -> Option<u32> {
        match self.prompts {
            Prompts::Varied(varied) => varied.output_tokens.exact(),
            Prompts::Trace(_) => None,
            _ => Some(self.output_tokens),
        }
    }

    /// The texts in each request of an `embedding` or `rerank` workload.
    pub fn batch_size(&self) -> Option<u32> {
        match self.prompts {
            Prompts::Embeddings(batches) | Prompts::Reranks(batches) => Some(batches.size),
            _ => None,
        }
    }

    pub fn grader(&self) -> Option<Grader> {
        match self.prompts {
            Prompts::Questions(_) => Some(Grader::Number),
            Prompts::Graded(graded) => Some(graded.grader),
            _ => None,
        }
    }

    pub fn uses_tools(&self) -> bool {
        match self.prompts {
            Prompts::Conversations(Conversations { has_tools, .. })
            | Prompts::Graded(Graded { has_tools, .. }) => has_tools,
            _ => false,
        }
    }

    pub fn has_images(&self) -> bool {
        match self.prompts {
            Prompts::Conversations(Conversations { has_images, .. })
            | Prompts::Graded(Graded { has_images, .. }) => has_images,
            _ => self.images.is_some(),
        }
    }

    pub fn trace(&self) -> Option<Trace> {
        if let Prompts::Trace(trace) = self.prompts { Some(trace) } else { None }
    }

    fn conversations(&self) -> Option<Conversations> {
        if let Prompts::Conversations(found) = self.prompts { Some(found) } else { None }
    }
}

/// Encodes a prompts artifact in which each prompt is a conversation of one user message.
pub fn encode_prompts(prompts: &[String]) -> Vec<u8> {
    let lines = prompts.iter().map(|prompt| Conversation::of_user(prompt).to_line() + "\n");
    lines.collect::<String>().into_bytes()
}
