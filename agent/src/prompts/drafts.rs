//! Lists a workload's requests in the order that they are sent, each with its whole prompt and its
//! marker. No template or tokenizer has been applied to them yet.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::PathBuf,
};

use regatta_load::Timing;
use regatta_shared::{
    base::digest::Digest,
    spec::{
        canary::Case,
        conversation::{Message, Part, Role},
        grade::Answer,
        workload::{self, Cache, History, PlannedRequest, Requests, Workload, filler},
    },
};

use super::{
    generated::Generated,
    transcript::{LiveReplies, Transcript},
};
use crate::{engines::Prompt, executor::Workspace};

#[derive(Clone)]
pub(super) struct Drafts {
    pub(super) workload: Workload,
    artifacts: BTreeMap<Digest, PathBuf>,
}

/// The parts of a round, in their order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Warmups,
    /// The request that puts a workload's `depth` into the cache. Most workloads have none.
    Primer,
    Measured,
}

/// How prompts are kept from a cache that they must not hit.
#[derive(Clone, Copy)]
pub(super) struct Markers {
    pub(super) seed: u64,
    /// Whether a data set's prompts need a marker, because the engine's cache cannot be turned off.
    pub(super) has_cache: bool,
}

pub(super) struct Draft {
    pub(super) session: u32,
    pub(super) turn: u32,
    pub(super) timing: Timing,
    pub(super) output_tokens: u32,
    /// Requests may share a cache only if they have the same group. A group has one marker.
    pub(super) group: u32,
    /// Seeded words that open the prompt where a cache must be defeated. Otherwise empty.
    pub(super) marker: String,
    pub(super) content: Content,
    pub(super) live: LiveReplies,
}

pub(super) enum Content {
    Generated(Generated),
    /// A chat, or a batch of texts.
    Given(Prompt),
}

impl Drafts {
    pub(super) async fn fetch(workspace: &Workspace, workload: &Workload) -> anyhow::Result<Self> {
        let mut artifacts = BTreeMap::new();
        for digest in Vec::from_iter(workload.artifacts()) {
            artifacts.insert(digest, workspace.fetcher().fetch_artifact("prompts", digest).await?);
        }
        Ok(Self::new(workload.clone(), artifacts))
    }

    pub(super) fn new(workload: Workload, artifacts: BTreeMap<Digest, PathBuf>) -> Self {
        Self { workload, artifacts }
    }

    /// The right answers, if the prompts are questions.
    pub(super) fn answers(&self) -> io::Result<Vec<Option<Answer>>> {
        if !self.workload.info().graded {
            return Ok(Vec::new());
        }
        self.planned(Phase::Measured)?.map(|request| Ok(request?.answer)).collect()
    }

    /// The number of requests in a phase.
    pub(super) fn count(&self, phase: Phase) -> u32 {
        match phase {
            // A benchmark tool makes up its own tokens.
            _ if self.workload.info().uses_engine_tool() => 0,
            Phase::Warmups => self.workload.warmup,
            Phase::Primer => {
                u32::from(self.workload.cache.is_on() && self.workload.primer().is_some())
            }
            Phase::Measured => self.workload.requests,
        }
    }

    /// Reads the artifacts as it goes, so memory holds only one session.
    pub(super) fn iter(&self, phase: Phase, markers: Markers) -> io::Result<DraftIter> {
        Ok(DraftIter {
            workload: self.workload.clone(),
            phase,
            markers,
            planned: self.planned(phase)?,
            number: 0,
            transcript: Transcript::default(),
        })
    }

    fn planned(&self, phase: Phase) -> io::Result<Requests> {
        let artifacts = self.artifacts.clone();
        let open = move |digest| -> io::Result<Box<dyn BufRead + Send>> {
            let path = artifacts.get(&digest).ok_or(io::ErrorKind::NotFound)?;
            Ok(Box::new(BufReader::new(File::open(path)?)))
        };
        match phase {
            _ if self.count(phase) == 0 => Ok(Box::new(std::iter::empty())),
            Phase::Warmups => self.workload.warmups(open),
            Phase::Primer => Ok(Box::new(self.workload.primer().map(Ok).into_iter())),
            Phase::Measured => self.workload.measured(open),
        }
    }
}

impl Draft {
    /// A canary's question gets no marker, because a marker could change the answer.
    pub(super) fn of_case(case: &Case) -> Self {
        let (content, live) = content_of(case.prompt(), &mut Transcript::default(), false, 0);
        Self {
            session: 0,
            turn: 1,
            timing: Timing::default(),
            output_tokens: case.max_tokens,
            group: 0,
            marker: String::new(),
            content,
            live,
        }
    }

    /// The most tokens that the session's live replies can add to this prompt. A recorded reply may
    /// stand in for each, and its tokens have two bytes or more.
    pub(super) fn live_tokens_bound(&self) -> u64 {
        let replies = u64::from(self.live.count) * u64::from(self.output_tokens);
        replies.max(self.live.recorded_bytes / 2)
    }
}

pub(super) struct DraftIter {
    workload: Workload,
    phase: Phase,
    markers: Markers,
    planned: Requests,
    /// The position of the next request within its phase.
    number: u32,
    transcript: Transcript,
}

impl Iterator for DraftIter {
    type Item = io::Result<Draft>;

    fn next(&mut self) -> Option<Self::Item> {
        let draft = self.planned.next()?.map(|request| self.draft(request));
        self.number += 1;
        Some(draft)
    }
}

impl DraftIter {
    fn draft(&mut self, request: PlannedRequest) -> Draft {
        let PlannedRequest { session, turn, start, after, think, output_tokens, prompt, .. } =
            request;
        if turn == 1 {
            self.transcript = Transcript::default();
        }
        let is_live = self.workload.history() == History::Live;
        let seed = self.marker_seed();
        let (content, live) = content_of(prompt, &mut self.transcript, is_live, seed);
        let group = self.group(&content);
        let marker = self.marker(&content, group);
        let timing = Timing { start, after, think };
        Draft { session, turn, timing, output_tokens, group, marker, content, live }
    }

    /// A warm cache is meant to be hit by every round, so its markers never change.
    fn marker_seed(&self) -> u64 {
        let is_warm = self.workload.cache == Cache::Warm;
        if is_warm { self.workload.seed.into() } else { self.markers.seed }
    }

    /// Each warm-up has a group of its own, and the measured requests' groups come after those.
    fn group(&self, content: &Content) -> u32 {
        let root = match content {
            Content::Generated(Generated::Words(words)) => Some(words.root()),
            Content::Given(_) if !self.workload.info().generated_text => Some(0),
            _ => None,
        };
        let Workload { cache, warmup, .. } = self.workload;
        match (cache, self.phase) {
            (Cache::Warm, _) => root.unwrap_or(0),
            (_, Phase::Warmups) => self.number,
            (Cache::Shared, _) => warmup.wrapping_add(root.unwrap_or(self.number)),
            _ => warmup + self.number,
        }
    }

    /// Questions never get a marker, because it could change an answer. A conversation always gets
    /// one, so that its prompts have the same lengths with the cache on and off.
    fn marker(&self, content: &Content, group: u32) -> String {
        let Self { workload, markers, .. } = self;
        let info = workload.info();
        let words = filler::marker(self.marker_seed(), group);
        let is_needed = match workload.cache {
            Cache::Warm => false,
            Cache::Shared => true,
            _ => markers.has_cache || workload.sessions().is_some(),
        };
        match content {
            Content::Generated(_) => words,
            Content::Given(Prompt::Chat(_)) if info.generated_text => words,
            Content::Given(_) if is_needed && !info.graded => words + "\n",
            Content::Given(_) => String::new(),
        }
    }
}

fn content_of(
    prompt: workload::Prompt,
    transcript: &mut Transcript,
    is_live: bool,
    image_seed: u64,
) -> (Content, LiveReplies) {
    let content = match prompt {
        workload::Prompt::Chat { tools, messages } => match lone_filler(&messages) {
            Some(filler) => Content::Generated(filler),
            None => {
                let (chat, live) = transcript.add_turn(tools, &messages, is_live, image_seed);
                return (Content::Given(Prompt::Chat(chat)), live);
            }
        },
        workload::Prompt::Words(words) => Content::Generated(Generated::Words(words)),
        workload::Prompt::Embed { inputs } => Content::Given(Prompt::Embed { inputs }),
        workload::Prompt::Rerank { query, documents } => {
            Content::Given(Prompt::Rerank { query, documents })
        }
    };
    (content, LiveReplies::default())
}

fn lone_filler(messages: &[Message]) -> Option<Generated> {
    let [Message { role: Role::User, parts }] = messages else { return None };
    let [Part::Filler { seed, index, tokens }] = parts[..] else { return None };
    Some(Generated::Filler { seed, index, tokens })
}
