//! The flags of `regatta bench` that choose its workload.

use regatta_shared::spec::workload::{Kind, dataset::BuiltinSessions};
use toml::{Table, Value};

use super::{located, table};

/// Three rounds of this length, with starting and warming up, take about a minute.
const SECONDS_PER_ROUND: u32 = 15;
/// On a slow machine one request can outlast the time cap. It gets this long to finish.
const GRACE_SECONDS: u32 = 600;
const DEFAULT_PROMPT_TOKENS: u32 = 256;
const DEFAULT_OUTPUT_TOKENS: u32 = 64;
/// The flags that choose a kind other than `fixed` and `serving`.
const KINDS: [&str; 5] = ["conversation", "trace", "questions", "embedding", "rerank"];
/// The flags that only generated prompts take.
const FIXED: [&str; 2] = ["prefix_tokens", "depth"];

#[derive(clap::Args)]
pub(super) struct Workload {
    /// Send this text, in place of generated prompts
    #[arg(long, conflicts_with_all = ["dataset", "prompt_tokens"], conflicts_with_all = KINDS)]
    prompt: Option<String>,
    /// Send the prompts of this data set: a file, a URL or a Hub reference
    #[arg(long, value_name = "FILE", conflicts_with = "prompt_tokens")]
    dataset: Option<String>,
    /// Send sessions of many turns, from a file or a built-in set: chat or coding-agent
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "chat")]
    #[arg(group = "kind", conflicts_with_all = ["dataset", "prompt_tokens"])]
    conversation: Option<String>,
    /// Replay a Mooncake, Azure, BurstGPT, WEKA or TraceLab trace
    #[arg(long, value_name = "FILE", group = "kind", conflicts_with_all = ["dataset", "prompt_tokens"])]
    trace: Option<String>,
    /// Ask the questions in this file, and grade the answers
    #[arg(long, value_name = "FILE", group = "kind", conflicts_with_all = ["dataset", "prompt_tokens"])]
    questions: Option<String>,
    /// Measure embeddings, with this many texts in a request [default: 8]
    #[arg(long, value_name = "BATCH", num_args = 0..=1, default_missing_value = "8")]
    #[arg(group = "kind", value_delimiter = ',', conflicts_with = "output_tokens")]
    embedding: Vec<u32>,
    /// Measure reranking, with this many documents in a request [default: 8]
    #[arg(long, value_name = "BATCH", num_args = 0..=1, default_missing_value = "8")]
    #[arg(group = "kind", value_delimiter = ',', conflicts_with = "output_tokens")]
    rerank: Vec<u32>,
    /// Make this many tokens at the start of every generated prompt the same
    #[arg(long, value_delimiter = ',', value_name = "N")]
    #[arg(conflicts_with_all = ["prompt", "dataset", "depth"], conflicts_with_all = KINDS)]
    prefix_tokens: Vec<u32>,
    /// Measure with this many tokens already in the context. Give several, with commas, for a curve
    #[arg(long, value_delimiter = ',', value_name = "N")]
    #[arg(conflicts_with_all = ["prompt", "dataset"], conflicts_with_all = KINDS)]
    depth: Vec<u32>,
    /// Put this many generated images in each prompt [default: 1]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1")]
    #[arg(conflicts_with_all = KINDS, conflicts_with_all = FIXED)]
    images: Option<u32>,
    /// The length of generated prompts. The default is on top of any --prefix-tokens [default: 256]
    #[arg(long, value_name = "N")]
    prompt_tokens: Option<u32>,
    /// The length of replies; with real prompts or a trace, their limit [default: 64]
    #[arg(long, value_name = "N", alias = "max-tokens")]
    output_tokens: Option<u32>,
    /// Requests or sessions in flight at once. Give several, with commas, to measure each [default: 1]
    #[arg(long, value_delimiter = ',', value_name = "N")]
    concurrency: Vec<u32>,
    /// Requests per round, or sessions. By default 4 per stream
    #[arg(long, value_name = "N", alias = "sessions")]
    requests: Option<u32>,
}

impl Workload {
    /// The plan's `[[workload]]`.
    pub(super) fn section(&self) -> anyhow::Result<Table> {
        let kind = self.kind();
        let info = kind.info();
        let file = [&self.dataset, &self.trace, &self.questions, &self.conversation];
        let file = file.into_iter().find_map(Option::as_deref);
        let builtin = self.conversation.as_deref().and_then(builtin_sessions);
        let dataset = match builtin {
            Some(set) => Some(format!("builtin:{set}")),
            None => file.map(located).transpose()?,
        };
        let has_file = file.is_some() && builtin.is_none();
        let streams = self.concurrency.iter().max().copied().unwrap_or(1);
        // A data set may be shorter than any count chosen here.
        let has_few_requests = !has_file && info.generates();
        let requests = self.requests.or(has_few_requests.then(|| streams.saturating_mul(4)));
        let prefix_tokens = self.prefix_tokens.iter().max().copied().unwrap_or(0);
        let prompt_tokens = self
            .prompt_tokens
            .or((kind == Kind::Fixed).then(|| DEFAULT_PROMPT_TOKENS.saturating_add(prefix_tokens)));
        // A question needs room for its answer, and a trace has lengths of its own.
        let keeps_own_limit = matches!(kind, Kind::Accuracy | Kind::Trace) || !info.generates();
        let output_tokens =
            self.output_tokens.or((!keeps_own_limit).then_some(DEFAULT_OUTPUT_TOKENS));
        let concurrency = sweep(&self.concurrency).or((kind != Kind::Trace).then(|| 1.into()));
        let is_capped = self.requests.is_none() && info.is_load_test();
        Ok(table([
            ("kind", Some(kind.as_str().into())),
            ("prompt", self.prompt.clone().map(Into::into)),
            ("dataset", dataset.map(Into::into)),
            ("prompt_tokens", prompt_tokens.map(Into::into)),
            (
                if kind == Kind::Fixed { "output_tokens" } else { "max_tokens" },
                output_tokens.map(Into::into),
            ),
            ("prefix_tokens", sweep(&self.prefix_tokens)),
            ("depth", sweep(&self.depth)),
            ("images", self.images.map(Into::into)),
            ("batch_size", sweep(&self.embedding).or(sweep(&self.rerank))),
            ("concurrency", concurrency),
            (
                if kind == Kind::Conversation { "sessions" } else { "requests" },
                requests.map(Into::into),
            ),
            ("max_seconds", is_capped.then(|| SECONDS_PER_ROUND.into())),
            (
                "timeouts",
                is_capped.then(|| table([("grace_seconds", Some(GRACE_SECONDS.into()))]).into()),
            ),
        ]))
    }

    fn kind(&self) -> Kind {
        let chosen = [
            (Kind::Conversation, self.conversation.is_some()),
            (Kind::Trace, self.trace.is_some()),
            (Kind::Accuracy, self.questions.is_some()),
            (Kind::Embedding, !self.embedding.is_empty()),
            (Kind::Rerank, !self.rerank.is_empty()),
            (Kind::Serving, self.dataset.is_some() || self.prompt.is_some()),
        ];
        chosen.into_iter().find(|(_, is_chosen)| *is_chosen).map_or(Kind::Fixed, |(kind, _)| kind)
    }
}

/// A file that has the name of a built-in set wins.
fn builtin_sessions(name: &str) -> Option<BuiltinSessions> {
    let set = name.strip_prefix("builtin:").unwrap_or(name).parse().ok();
    set.filter(|_| !std::path::Path::new(name).is_file())
}

fn sweep(values: &[u32]) -> Option<Value> {
    match values {
        [] => None,
        [one] => Some((*one).into()),
        _ => Some(values.to_vec().into()),
    }
}
