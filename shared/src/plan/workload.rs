//! A plan's `[[workload]]` sections.

use std::collections::BTreeSet;

use super::{Located, PlanError, Reference, images, lengths, number_duplicates, table::Table};
use crate::{
    base::{digest::Digest, limits, text},
    spec::{
        grade::Grader,
        workload::{
            Arrival, ArrivalKind, Batches, Cache, Conversations, GoodputLimits, Graded, History,
            Kind, Prompts, Sampling, Timeouts, Trace, Workload,
            dataset::{BuiltinSessions, TraceOptions},
            gsm8k,
        },
    },
};

const COMMON_KEYS: &[&str] = &["kind", "name", "concurrency", "warmup", "timeouts"];
const FILE_KEYS: &[&str] = &["dataset", "sha256"];
const ARRIVAL_KEYS: &[&str] = &["rate", "arrival", "burstiness"];
/// The keys of the workloads that put a server under load.
const LOAD_KEYS: &[&str] = &["max_seconds", "seed", "goodput"];
const GENERATION_KEYS: &[&str] = &["temperature", "top_p", "cache"];
const IMAGE_KEYS: &[&str] = &["images", "image_size", "image_files"];
const SWEPT_KEYS: &[&str] = &[
    "concurrency",
    "rate",
    "burstiness",
    "prompt_tokens",
    "output_tokens",
    "max_tokens",
    "depth",
    "cache",
    "prefix_tokens",
    "prefixes",
    "history",
    "think_seconds",
    "speed",
    "scale",
    "batch_size",
    "images",
    "image_size",
];
/// Starts a `dataset` that names one of the built-in sets of sessions.
const BUILTIN_SCHEME: &str = "builtin:";

/// A parsed workload. If the workload lists its prompts, freezing has yet to read them.
#[derive(Debug)]
pub struct PlannedWorkload {
    workload: Workload,
    /// `None` if the prompts are generated.
    pub listing: Option<Listing>,
    /// How many entries to take. For a conversation they are sessions.
    pub requests: Located<u32>,
    /// The plan did not set `requests`, so a data set with fewer entries than the default is not an
    /// error.
    pub requests_by_default: bool,
    /// The plan named no `grader`, so the data set's answers decide.
    pub guesses_grader: bool,
    /// What [`Listing::Builtin`] means for a conversation.
    pub builtin_sessions: BuiltinSessions,
    pub trace_options: TraceOptions,
    /// The files and folders of the user's own images.
    pub image_files: Vec<Located<String>>,
}

/// The source of a workload's prompts.
#[derive(Debug)]
pub enum Listing {
    Builtin,
    Dataset {
        place: Located<Reference>,
        sha256: Option<Digest>,
    },
    /// The same prompt for every request.
    Repeated(String),
    /// The id of one of LocalMaxxing's canonical prompts.
    Canonical(Located<String>),
}

impl PlannedWorkload {
    pub fn kind(&self) -> Kind {
        self.workload.kind()
    }

    /// The workload as the plan gives it. What depends on a file is still a placeholder.
    pub fn unfrozen(&self) -> &Workload {
        &self.workload
    }
}

/// The keys that a workload of this kind takes.
pub(super) fn keys(kind: Kind) -> Vec<&'static str> {
    let own: &[&str] = match kind {
        Kind::Serving => &["prompt", "max_tokens", "requests"],
        Kind::Fixed => {
            &["prompt_tokens", "output_tokens", "prefix_tokens", "prefixes", "depth", "requests"]
        }
        Kind::Native => &["prompt_tokens", "output_tokens", "depth", "requests"],
        Kind::Accuracy => &["grader", "max_tokens", "requests"],
        Kind::Conversation => &["sessions", "max_turns", "max_tokens", "history", "think_seconds"],
        Kind::Trace => &[
            "requests",
            "skip",
            "speed",
            "scale",
            "max_tokens",
            "max_idle_seconds",
            "block_tokens",
        ],
        Kind::Embedding | Kind::Rerank => &["prompt_tokens", "batch_size", "requests"],
    };
    let info = kind.info();
    let groups = [
        (own, true),
        (FILE_KEYS, !matches!(kind, Kind::Fixed | Kind::Native)),
        (COMMON_KEYS, true),
        (ARRIVAL_KEYS, info.is_load_test() && kind != Kind::Trace),
        (LOAD_KEYS, info.is_load_test()),
        (GENERATION_KEYS, info.is_load_test() && info.generates()),
        (IMAGE_KEYS, matches!(kind, Kind::Serving | Kind::Fixed)),
    ];
    groups.into_iter().filter(|(_, applies)| *applies).flat_map(|(keys, _)| keys).copied().collect()
}

pub(super) fn read_all(sections: &[Table<'_>]) -> Result<Vec<PlannedWorkload>, PlanError> {
    let mut workloads = Vec::new();
    for section in sections {
        section.allow(&Vec::from_iter(BTreeSet::from_iter(
            Kind::ALL.iter().copied().flat_map(keys),
        )))?;
        let missing = format!("a workload needs a `kind`: {}", Kind::WORDS.join(", "));
        let kind: Kind =
            section.parsed("kind")?.ok_or_else(|| section.place("kind").error(missing))?;
        let accepted = keys(kind);
        if let Some(key) = section.keys().find(|key| !accepted.contains(&key.value)) {
            let accepted = accepted.join("`, `");
            return Err(
                key.error(format!("a {kind} workload has no `{}`, but `{accepted}`", key.value))
            );
        }
        for section in section.sweep(SWEPT_KEYS)? {
            workloads.push(read(&section, kind)?);
        }
        if workloads.len() > limits::CASES {
            return Err(section.place("kind").error("this sweep makes too many jobs"));
        }
    }
    number_duplicates(workloads.iter_mut().map(|planned| &mut planned.workload.name).collect());
    Ok(workloads)
}

fn read(section: &Table<'_>, kind: Kind) -> Result<PlannedWorkload, PlanError> {
    let (prompts, output_tokens) = prompts(section, kind)?;
    let builtin_sessions = builtin_sessions(section, kind)?;
    let arrival = if kind == Kind::Trace { Arrival::TRACE } else { arrival(section)? };
    let concurrency = section.count("concurrency", &limits::CONCURRENCY)?;
    if kind.info().uses_engine_tool() && concurrency.is_some_and(|streams| streams > 1) {
        return Err(section
            .place("concurrency")
            .error("a benchmark tool runs one stream; use kind = \"fixed\""));
    }
    let entries_key = if kind == Kind::Conversation { "sessions" } else { "requests" };
    let entries = section.count(entries_key, &limits::REQUESTS)?;
    let min_entries = match kind {
        Kind::Fixed => 4,
        Kind::Native => 5,
        Kind::Conversation if builtin_sessions.is_some() => 8,
        Kind::Serving | Kind::Conversation | Kind::Embedding | Kind::Rerank => 32,
        Kind::Accuracy => 100,
        Kind::Trace => *limits::REQUESTS.end(),
    };
    // Default to 4 entries for each stream, so that ramping up and down is not most of the round.
    let entries_for_streams = if kind.info().graded { 0 } else { 4 * concurrency.unwrap_or(1) };
    let default_concurrency =
        if arrival == Arrival::CLOSED { 1 } else { *limits::CONCURRENCY.end() };
    let name = section.name()?.unwrap_or_else(|| kind.to_string());
    let name = [&[name][..], &section.swept].concat().join(" ");
    let max_seconds = section.number("max_seconds", &limits::SECONDS)?;
    let (images, image_files) = images::read(section)?;
    let workload = Workload {
        name: text::shorten(&name, limits::NAME_CHARS - 8),
        prompts,
        requests: 1,
        warmup: section.count("warmup", &limits::WARMUP)?.unwrap_or(1),
        output_tokens,
        arrival,
        concurrency: concurrency.unwrap_or(default_concurrency),
        max_seconds,
        sampling: Sampling {
            temperature: section.number("temperature", &limits::TEMPERATURE)?.unwrap_or(0.0),
            top_p: section.number("top_p", &limits::TOP_P)?.unwrap_or(1.0),
        },
        cache: cache(section, prompts)?,
        seed: section.count("seed", &limits::SEED)?.unwrap_or(0),
        goodput: goodput(&section.table("goodput")?, kind)?,
        timeouts: timeouts(&section.table("timeouts")?, max_seconds)?,
        dataset: None,
        source_digest: None,
        images,
    }
    .with_entries(entries.unwrap_or(entries_for_streams.max(min_entries)));
    workload.check().map_err(|invalid| section.place(entries_key).error(invalid))?;
    Ok(PlannedWorkload {
        listing: match builtin_sessions {
            Some(_) => Some(Listing::Builtin),
            None => workload.prompts.artifact().map(|_| listing(section, kind)).transpose()?,
        },
        requests: Located { value: workload.entries(), span: section.place(entries_key).span },
        requests_by_default: entries.is_none(),
        guesses_grader: !section.has("grader"),
        builtin_sessions: builtin_sessions.unwrap_or(BuiltinSessions::Chat),
        trace_options: TraceOptions {
            skip: section.count("skip", &limits::SKIPPED_ROWS)?.unwrap_or(0),
            max_idle_seconds: section.number("max_idle_seconds", &limits::THINK_SECONDS)?,
            block_tokens: section.count("block_tokens", &(1..=*limits::PROMPT_TOKENS.end()))?,
        },
        image_files,
        workload,
    })
}

/// Returns the prompts, and the most tokens in a reply.
fn prompts(section: &Table<'_>, kind: Kind) -> Result<(Prompts, u32), PlanError> {
    let artifact = Digest::of("");
    let max_tokens = section.count("max_tokens", &limits::OUTPUT_TOKENS)?;
    Ok(match kind {
        Kind::Serving => (Prompts::Listed(artifact), max_tokens.unwrap_or(256)),
        Kind::Fixed => {
            let varied = lengths::read(section)?;
            (varied.into(), varied.output_tokens.max)
        }
        Kind::Native => {
            let tokens = |key, default| {
                section.count(key, &limits::NATIVE_TOKENS).map(|given| given.unwrap_or(default))
            };
            let prompt_tokens = tokens("prompt_tokens", 512)?;
            (
                Prompts::Native { prompt_tokens, depth: tokens("depth", 0)? },
                tokens("output_tokens", 128)?,
            )
        }
        Kind::Accuracy => {
            let prompts = match section.parsed("grader")? {
                None | Some(Grader::Number) => Prompts::Questions(artifact),
                Some(_) if !section.has("dataset") => {
                    return Err(section.place("grader").error("this grader needs a `dataset`"));
                }
                Some(grader) => Prompts::Graded(Graded {
                    artifact,
                    grader,
                    has_tools: false,
                    has_images: false,
                }),
            };
            (prompts, max_tokens.unwrap_or(512))
        }
        Kind::Conversation => {
            let conversations = Conversations {
                artifact,
                sessions: 1,
                history: section.parsed("history")?.unwrap_or(History::Scripted),
                think_seconds: think_seconds(section)?,
                max_turns: section.count("max_turns", &(1..=limits::TURNS))?,
                has_tools: false,
                has_images: false,
            };
            (Prompts::Conversations(conversations), max_tokens.unwrap_or(256))
        }
        Kind::Trace => {
            let trace = Trace {
                artifact,
                speed: section.number("speed", &limits::SPEED)?.unwrap_or(1.0),
                scale: section.number("scale", &limits::SCALE)?.unwrap_or(1.0),
                sessions: None,
                seconds: 0.0,
                input_tokens: 0,
                longest_prompt: 0,
            };
            (Prompts::Trace(trace), max_tokens.unwrap_or(*limits::OUTPUT_TOKENS.end()))
        }
        Kind::Embedding => (Prompts::Embeddings(batches(section, artifact)?), 0),
        Kind::Rerank => (Prompts::Reranks(batches(section, artifact)?), 0),
    })
}

fn batches(section: &Table<'_>, artifact: Digest) -> Result<Batches, PlanError> {
    let size = section.count("batch_size", &limits::BATCH_SIZE)?.unwrap_or(8);
    let tokens = section.count("prompt_tokens", &limits::PROMPT_TOKENS)?;
    match (section.has("dataset"), tokens) {
        (true, Some(_)) => Err(section
            .place("prompt_tokens")
            .error("give `prompt_tokens` or a `dataset`, not both")),
        (true, None) => Ok(Batches { size, tokens: None, artifact: Some(artifact) }),
        (false, _) if section.has("sha256") => Err(stray_hash(section)),
        (false, _) => Ok(Batches { size, tokens: tokens.or(Some(128)), artifact: None }),
    }
}

/// Returns `None` for `"recorded"`.
fn think_seconds(section: &Table<'_>) -> Result<Option<f64>, PlanError> {
    match section.text("think_seconds") {
        Ok(Some(word)) if word.value.trim().eq_ignore_ascii_case("recorded") => Ok(None),
        Ok(Some(word)) => Err(word.error("`think_seconds` must be a number, or else \"recorded\"")),
        _ => Ok(section.number("think_seconds", &limits::THINK_SECONDS)?.or(Some(0.0))),
    }
}

fn cache(section: &Table<'_>, prompts: Prompts) -> Result<Cache, PlanError> {
    // A sweep of these keys may include 0, which leaves nothing to share.
    let could_share = section.has("depth") || section.has("prefix_tokens");
    match (section.parsed("cache")?, prompts.share_prefixes()) {
        // For prompts that start alike, `warm` can only mean that the cache is on.
        (None | Some(Cache::Warm), true) => Ok(Cache::Shared),
        (Some(Cache::Warm | Cache::Shared), false) if could_share => Ok(Cache::Cold),
        (given, _) => Ok(given.unwrap_or(Cache::Cold)),
    }
}

/// The built-in set that a conversation uses, or `None` if it has a file.
fn builtin_sessions(section: &Table<'_>, kind: Kind) -> Result<Option<BuiltinSessions>, PlanError> {
    let Some(place) = section.text("dataset")? else {
        let is_builtin = kind == Kind::Conversation && !section.has("sha256");
        return Ok(is_builtin.then_some(BuiltinSessions::Chat));
    };
    match place.value.trim().strip_prefix(BUILTIN_SCHEME) {
        None => Ok(None),
        Some(_) if kind != Kind::Conversation => {
            Err(place.error("a built-in set of sessions needs kind = \"conversation\""))
        }
        Some(_) if section.has("sha256") => Err(stray_hash(section)),
        Some(name) => name.parse().map(Some).map_err(|invalid| place.error(invalid)),
    }
}

fn stray_hash(section: &Table<'_>) -> PlanError {
    section.place("sha256").error("`sha256` goes with a `dataset`")
}

fn listing(section: &Table<'_>, kind: Kind) -> Result<Listing, PlanError> {
    let dataset = |place: Located<&str>, sha256| {
        Ok(Listing::Dataset { place: place.try_map(|text| text.parse())?, sha256 })
    };
    match (section.text("dataset")?, section.text("prompt")?) {
        (None, _) if section.has("sha256") => Err(stray_hash(section)),
        (None, None) if kind == Kind::Trace => {
            Err(section.place("kind").error("a trace workload needs a `dataset`"))
        }
        (None, None) if kind == Kind::Accuracy => dataset(
            Located { value: gsm8k::URL, span: section.place("kind").span },
            gsm8k::SHA256.parse().ok(),
        ),
        (None, None) => Ok(Listing::Builtin),
        (Some(place), None) => match place.value.trim().strip_prefix(super::CANONICAL_SCHEME) {
            Some(id) if kind == Kind::Serving => {
                Ok(Listing::Canonical(Located { value: id.to_owned(), span: place.span }))
            }
            _ => dataset(place, section.parsed("sha256")?),
        },
        (None, Some(blank)) if blank.value.trim().is_empty() => {
            Err(blank.error("the prompt is empty"))
        }
        (None, Some(prompt)) => Ok(Listing::Repeated(prompt.value.to_owned())),
        (Some(_), Some(prompt)) => Err(prompt.error("give a `prompt` or a `dataset`, not both")),
    }
}

fn arrival(section: &Table<'_>) -> Result<Arrival, PlanError> {
    // `rate = inf` sends every request at once. Any other rate implies Poisson arrivals.
    let (default, rate) = match section.number("rate", &(f64::INFINITY..=f64::INFINITY)) {
        Ok(Some(_)) => (ArrivalKind::AllAtOnce, None),
        Ok(None) => (ArrivalKind::Closed, None),
        Err(_) => (ArrivalKind::Poisson, section.number("rate", &limits::RATE)?),
    };
    let kind = section.parsed("arrival")?.unwrap_or(default);
    let arrival =
        Arrival::new(kind, rate).map_err(|invalid| section.place("arrival").error(invalid))?;
    let burstiness = section.number("burstiness", &limits::BURSTINESS)?;
    arrival
        .with_burstiness(burstiness)
        .map_err(|invalid| section.place("burstiness").error(invalid))
}

fn goodput(table: &Table<'_>, kind: Kind) -> Result<Option<GoodputLimits>, PlanError> {
    table.allow(&["ttft_ms", "tpot_ms", "latency_ms"])?;
    if let Some(key) =
        table.keys().find(|key| key.value != "latency_ms" && !kind.info().generates())
    {
        return Err(key.error("these replies have no tokens, so only `latency_ms` can limit them"));
    }
    let limit = |key| table.number(key, &limits::MILLISECONDS);
    let limits = GoodputLimits {
        ttft_ms: limit("ttft_ms")?,
        tpot_ms: limit("tpot_ms")?,
        latency_ms: limit("latency_ms")?,
    };
    Ok(table.keys().next().map(|_| limits))
}

fn timeouts(table: &Table<'_>, max_seconds: Option<f64>) -> Result<Timeouts, PlanError> {
    table.allow(&["first_token_seconds", "idle_seconds", "request_seconds", "grace_seconds"])?;
    let seconds = |key, default| Ok(table.number(key, &limits::SECONDS)?.unwrap_or(default));
    let default = Timeouts::default();
    Ok(Timeouts {
        first_token_seconds: seconds("first_token_seconds", default.first_token_seconds)?,
        idle_seconds: seconds("idle_seconds", default.idle_seconds)?,
        request_seconds: seconds("request_seconds", default.request_seconds)?,
        grace_seconds: seconds(
            "grace_seconds",
            default.grace_seconds.max(max_seconds.unwrap_or(0.0)),
        )?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::CATALOG, plan::Plan};

    fn workloads(keys: &str) -> Result<Vec<Workload>, PlanError> {
        let start = "[[model]]\nsource = 'm.gguf'\n[[engine]]\nkind = 'llama-cpp'\n[[workload]]";
        let plan = Plan::parse(&format!("{start}\n{}", keys.replace("; ", "\n")), CATALOG)?;
        Ok(plan.workloads.into_iter().map(|planned| planned.workload).collect())
    }

    #[test]
    fn each_kind_is_described_with_its_keys() {
        for (keys, description) in [
            (
                "kind = 'fixed'; prompt_tokens = { min = 400, max = 900 }; prefix_tokens = 300; \
                 output_tokens = { mean = 128, stddev = 32 }; prefixes = 4; rate = 10; burstiness = 0.25",
                "4 requests a round, 400 to 900 tokens in and 128 ± 32 out, with 4 shared prefixes \
                 of 300, 10 a second (burstiness 0.25)",
            ),
            (
                "kind = 'fixed'; depth = 2048",
                "4 requests a round, 512 tokens in and 128 out at depth 2048, 1 at a time",
            ),
            (
                "kind = 'serving'; image_size = '640x480'",
                "32 requests a round, up to 256 tokens out, 1 image of 640x480 each, 1 at a time",
            ),
            (
                "kind = 'rerank'; batch_size = 16; concurrency = 2",
                "32 requests a round, each ranks 16 documents of 128 tokens, 2 at a time",
            ),
        ] {
            assert_eq!(workloads(keys).unwrap()[0].describe(), description);
        }
    }

    #[test]
    fn keys_that_change_nothing_leave_the_first_release_s_digest() {
        let plain = workloads("kind = 'fixed'; rate = 1").unwrap().remove(0).digest();
        let keys = "kind = 'fixed'; rate = 1; burstiness = 1; images = 0; prefix_tokens = 0; \
                    prompt_tokens = { min = 512, max = 512 }; depth = [0, 64]";
        let [shallow, deep] = &workloads(keys).unwrap()[..] else { panic!("two depths") };
        assert_eq!([shallow.digest(), deep.at_any_depth()], [plain; 2]);
        assert_eq!([shallow.cache, deep.cache], [Cache::Cold, Cache::Shared]);
    }

    #[test]
    fn every_key_of_the_work_changes_the_digest() {
        for (keys, count) in [
            (
                "kind = 'fixed'; rate = 1; burstiness = [0.5, 1]; prefix_tokens = [8, 9]; prefixes = [1, 2]",
                8,
            ),
            (
                "kind = 'fixed'; prompt_tokens = [{ min = 8, max = 9 }, { min = 8, max = 10 }]; depth = [1, 2]",
                4,
            ),
            ("kind = 'fixed'; images = [1, 2]; image_size = [64, '64x32']", 4),
            (
                "kind = 'conversation'; history = ['scripted', 'live']; think_seconds = [0, 1, 'recorded']",
                6,
            ),
            (
                "kind = 'trace'; dataset = 'a'; speed = [1, 2]; scale = [1, 0.5]; cache = ['cold', 'warm']",
                8,
            ),
            ("kind = 'embedding'; batch_size = [1, 2]; prompt_tokens = [8, 9]", 4),
        ] {
            let digests: BTreeSet<_> =
                workloads(keys).unwrap().iter().map(Workload::digest).collect();
            assert_eq!(digests.len(), count, "{keys}");
        }
    }

    #[test]
    fn keys_that_do_not_go_together_are_refused() {
        for (keys, cause) in [
            (
                "kind = 'fixed'; prompt_tokens = { min = 40, max = 90 }; prefix_tokens = 41",
                "at most 40",
            ),
            (
                "kind = 'fixed'; prompt_tokens = { min = 90, max = 40 }",
                "the `max` of `prompt_tokens`",
            ),
            ("kind = 'fixed'; output_tokens = { mean = 9 }", "`mean` and `stddev`"),
            (
                "kind = 'fixed'; prompt_tokens = { mean = 50, stddev = 9, min = 20 }; prefix_tokens = 30",
                "at most 20",
            ),
            ("kind = 'fixed'; prefixes = 2", "needs `prefix_tokens`"),
            ("kind = 'fixed'; depth = 9; cache = 'cold'", "cannot be cold"),
            ("kind = 'fixed'; burstiness = 0.5", "needs a `rate`"),
            ("kind = 'fixed'; images = 1; prefix_tokens = 9", "no prefix"),
            ("kind = 'fixed'; image_size = 'big'", "looks like 512"),
            ("kind = 'serving'; cache = 'shared'", "start alike"),
            ("kind = 'serving'; dataset = 'builtin:chat'", "kind = \"conversation\""),
            ("kind = 'conversation'; dataset = 'builtin:coding'", "did you mean `coding-agent`"),
            ("kind = 'conversation'; requests = 4", "but `sessions`"),
            ("kind = 'trace'", "needs a `dataset`"),
            ("kind = 'accuracy'; grader = 'exact'", "needs a `dataset`"),
            ("kind = 'embedding'; goodput = { ttft_ms = 9 }", "only `latency_ms`"),
        ] {
            let error = workloads(keys).unwrap_err();
            assert!(error.message.contains(cause), "{keys}: {error}");
        }
    }
}
