//! A plan's `[[workload]]` sections.

use super::{Located, PlanError, table::Table, tell_apart};
use crate::{
    digest::Digest,
    limits, text,
    workload::{Arrival, ArrivalKind, Cache, GoodputLimits, Prompts, Sampling, Timeouts, Workload},
};

keyword! {
    enum Kind {
        Serving = "serving",
        Fixed = "fixed",
    }
}

const COMMON_KEYS: &[&str] = &[
    "kind",
    "name",
    "requests",
    "concurrency",
    "rate",
    "arrival",
    "max_seconds",
    "warmup",
    "temperature",
    "top_p",
    "cache",
    "seed",
    "goodput",
    "timeouts",
];
const SWEPT_KEYS: &[&str] =
    &["concurrency", "rate", "prompt_tokens", "output_tokens", "max_tokens", "cache"];

/// A workload whose prompts, if it lists them, have yet to be read.
#[derive(Debug)]
pub struct PlannedWorkload {
    workload: Workload,
    /// Absent if its prompts are generated.
    pub listing: Option<Listing>,
    pub requests: Located<u32>,
    /// The plan gave no count, so a smaller data set is used whole.
    pub requests_by_default: bool,
}

/// Where a `serving` workload's prompts are to be had.
#[derive(Debug)]
pub enum Listing {
    Builtin,
    Dataset(Located<String>),
    /// One prompt for every request.
    Repeated(String),
}

impl PlannedWorkload {
    /// `listed` is the artifact with its prompts and their count, if it lists them.
    pub fn freeze(self, listed: Option<(Digest, u32)>) -> Workload {
        match listed {
            Some((digest, requests)) => {
                Workload { prompts: Prompts::Listed(digest), requests, ..self.workload }
            }
            None => self.workload,
        }
    }
}

impl Kind {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Serving => &["dataset", "prompt", "max_tokens"],
            Self::Fixed => &["prompt_tokens", "output_tokens"],
        }
    }
}

pub(super) fn read_all(sections: &[Table<'_>]) -> Result<Vec<PlannedWorkload>, PlanError> {
    let mut workloads = Vec::new();
    for section in sections {
        section.allow(&[COMMON_KEYS, Kind::Serving.keys(), Kind::Fixed.keys()].concat())?;
        let missing = || section.place("kind").error("a workload needs a `kind`: serving or fixed");
        let kind: Kind = section.parsed("kind")?.ok_or_else(missing)?;
        let fits = |key: &str| COMMON_KEYS.contains(&key) || kind.keys().contains(&key);
        if let Some(key) = section.keys().find(|key| !fits(key.value)) {
            let own = kind.keys().join("`, `");
            return Err(key.error(format!("a {kind} workload has no `{}`, but `{own}`", key.value)));
        }
        for section in section.sweep(SWEPT_KEYS)? {
            workloads.push(read(&section, kind)?);
        }
        if workloads.len() > limits::JOBS {
            return Err(section.place("kind").error("this sweep makes too many jobs"));
        }
    }
    tell_apart(workloads.iter_mut().map(|planned| &mut planned.workload.name).collect());
    Ok(workloads)
}

fn read(section: &Table<'_>, kind: Kind) -> Result<PlannedWorkload, PlanError> {
    let (prompts, output_tokens, least_requests) = match kind {
        Kind::Serving => {
            let output = section.count("max_tokens", &limits::OUTPUT_TOKENS)?.unwrap_or(256);
            (Prompts::Listed(Digest::of("")), output, 32)
        }
        Kind::Fixed => {
            let input = section.count("prompt_tokens", &limits::PROMPT_TOKENS)?.unwrap_or(512);
            let output = section.count("output_tokens", &limits::OUTPUT_TOKENS)?.unwrap_or(128);
            (Prompts::GeneratedTokens(input), output, 4)
        }
    };
    let arrival = arrival(section)?;
    let concurrency = section.count("concurrency", &limits::CONCURRENCY)?;
    let requests = section.count("requests", &limits::REQUESTS)?;
    let unbounded = if arrival == Arrival::CLOSED { 1 } else { *limits::CONCURRENCY.end() };
    let name = section.name()?.unwrap_or_else(|| kind.to_string());
    let name = [&[name][..], &section.swept].concat().join(" ");
    let max_seconds = section.number("max_seconds", &limits::SECONDS)?;
    let workload = Workload {
        name: text::shorten(&name, limits::NAME_CHARS - 8),
        prompts,
        // Four a stream, so that ramping up and down is not most of the round.
        requests: requests.unwrap_or(least_requests.max(4 * concurrency.unwrap_or(1))),
        warmup: section.count("warmup", &limits::WARMUP)?.unwrap_or(1),
        output_tokens,
        arrival,
        concurrency: concurrency.unwrap_or(unbounded),
        max_seconds,
        sampling: Sampling {
            temperature: section.number("temperature", &limits::TEMPERATURE)?.unwrap_or(0.0),
            top_p: section.number("top_p", &limits::TOP_P)?.unwrap_or(1.0),
        },
        cache: section.parsed("cache")?.unwrap_or(Cache::Cold),
        seed: section.count("seed", &limits::SEED)?.unwrap_or(0),
        goodput: goodput(&section.table("goodput")?)?,
        timeouts: timeouts(&section.table("timeouts")?, max_seconds)?,
    };
    workload.check().map_err(|invalid| section.place("requests").error(invalid))?;
    Ok(PlannedWorkload {
        listing: (kind == Kind::Serving).then(|| listing(section)).transpose()?,
        requests: Located { value: workload.requests, span: section.place("requests").span },
        requests_by_default: requests.is_none(),
        workload,
    })
}

fn listing(section: &Table<'_>) -> Result<Listing, PlanError> {
    match (section.text("dataset")?, section.text("prompt")?) {
        (None, None) => Ok(Listing::Builtin),
        (Some(path), None) => Ok(Listing::Dataset(path.try_map(|path| Ok(path.to_string()))?)),
        (None, Some(blank)) if blank.value.trim().is_empty() => {
            Err(blank.error("the prompt is empty"))
        }
        (None, Some(prompt)) => Ok(Listing::Repeated(prompt.value.to_owned())),
        (Some(_), Some(prompt)) => Err(prompt.error("give a `prompt` or a `dataset`, not both")),
    }
}

fn arrival(section: &Table<'_>) -> Result<Arrival, PlanError> {
    let (usual, rate) = match section.number("rate", &(f64::INFINITY..=f64::INFINITY)) {
        Ok(Some(_)) => (ArrivalKind::AllAtOnce, None),
        Ok(None) => (ArrivalKind::Closed, None),
        Err(_) => (ArrivalKind::Poisson, section.number("rate", &limits::RATE)?),
    };
    let kind = section.parsed("arrival")?.unwrap_or(usual);
    Arrival::new(kind, rate).map_err(|invalid| section.place("arrival").error(invalid))
}

fn goodput(table: &Table<'_>) -> Result<Option<GoodputLimits>, PlanError> {
    table.allow(&["ttft_ms", "tpot_ms", "latency_ms"])?;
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
    let seconds = |key, usual| Ok(table.number(key, &limits::SECONDS)?.unwrap_or(usual));
    let usual = Timeouts::default();
    Ok(Timeouts {
        first_token_seconds: seconds("first_token_seconds", usual.first_token_seconds)?,
        idle_seconds: seconds("idle_seconds", usual.idle_seconds)?,
        request_seconds: seconds("request_seconds", usual.request_seconds)?,
        grace_seconds: seconds(
            "grace_seconds",
            usual.grace_seconds.max(max_seconds.unwrap_or(0.0)),
        )?,
    })
}
