//! Holds all the prompts of a round, and writes any batch of them as a script for the load generator.

use std::{
    io,
    path::{Path, PathBuf},
};

use regatta_shared::{
    base::{
        digest::{Digest, Hasher},
        warning::Warning,
    },
    queue::{
        share::Share,
        task::{Input, Round},
    },
    spec::{canary::Case, grade::Answer},
};

use super::{
    drafts::{Content, Draft, Drafts, Markers, Phase},
    input::{RenderedPrompt, read_input},
    requests::{Writer, Written, hash_text},
};
use crate::{
    engines::{Dropped, GenerationParams, Prompt, Target},
    executor::Workspace,
};

/// More than any chat template adds to one message, including its default system message.
const TEMPLATE_TOKENS: u64 = 512;
/// More than any chat template adds for each further message.
const TOKENS_PER_EXTRA_MESSAGE: u64 = 32;

#[derive(Clone)]
pub(crate) struct Source {
    drafts: Drafts,
    markers: Markers,
    /// The workload as it was rendered, and its digest. Absent for a server whose tokenizer the agent
    /// does not have.
    input: Option<(PathBuf, Digest)>,
    cases: Vec<Case>,
    canary_input: Option<(PathBuf, Digest)>,
    /// Makes this round's `cache_salt` values unlike those of any other.
    salt: u64,
    /// Absent unless other agents send a part of the measured requests.
    share: Option<Share>,
    /// The tokens that the server was seen to add to a generated prompt.
    pub(crate) overhead: i32,
}

type LoneMessages = (Vec<(String, u32)>, Digest);

/// Requests that are sent together.
#[derive(Clone, Copy)]
pub(crate) enum Batch {
    /// The canary's case at this position.
    Case(usize),
    Warmups,
    /// This many copies of the request that puts a workload's `depth` into the cache.
    Primers(u32),
    Measured,
}

impl Source {
    pub(crate) async fn of_round(workspace: &Workspace, round: &Round) -> anyhow::Result<Self> {
        let has_cache = !round.engine.abilities.cache_off;
        let seed = if has_cache { round.marker_seed } else { round.workload.seed.into() };
        let input = round.input.as_ref().filter(|_| !round.workload.info().uses_engine_tool());
        Ok(Self {
            drafts: Drafts::fetch(workspace, &round.workload).await?,
            markers: Markers { seed, has_cache },
            input: fetch_input(workspace, input).await?,
            cases: round.canary.iter().flat_map(|canary| canary.cases.clone()).collect(),
            canary_input: fetch_input(workspace, round.canary_input.as_ref()).await?,
            // Agents that share a load must share the server's cache too, as one agent's requests do.
            salt: if round.share.is_some() { round.marker_seed } else { new_salt()? },
            share: round.share,
            overhead: 0,
        })
    }

    /// The right answer to each measured request. Empty unless the prompts are questions.
    pub(crate) fn answers(&self) -> io::Result<Vec<Option<Answer>>> {
        self.drafts.answers()
    }

    /// The text and the token limit of each measured request, and the digest of that input. Absent
    /// unless each request is a lone user message.
    pub(crate) fn lone_messages(&self) -> io::Result<Option<LoneMessages>> {
        let mut hasher = Hasher::default();
        let mut messages = Vec::new();
        for draft in self.drafts_of(Batch::Measured)? {
            let Draft { content, output_tokens, .. } = draft?;
            let Content::Given(Prompt::Chat(chat)) = content else { return Ok(None) };
            let Some(text) = chat.as_user_text() else { return Ok(None) };
            hash_text(&mut hasher, text);
            messages.push((text.to_owned(), output_tokens));
        }
        Ok(Some((messages, hasher.finish())))
    }

    pub(crate) fn has_primer(&self) -> bool {
        self.drafts.count(Phase::Primer) > 0
    }

    /// How a batch's replies are generated. Each request may have a lower limit of its own.
    pub(crate) fn params(&self, batch: Batch) -> GenerationParams {
        match batch {
            Batch::Case(position) => GenerationParams::greedy(self.cases[position].max_tokens),
            _ => (&self.drafts.workload).into(),
        }
    }

    /// Warns if rendering showed that the template leaves out tools.
    pub(crate) fn template_warning(&self) -> io::Result<Option<Warning>> {
        let mut all = Dropped::default();
        if let Some((path, _)) = self.input.as_ref().filter(|_| self.drafts.workload.uses_tools()) {
            for prompt in read_input(path)? {
                let Dropped { tools, tool_calls, tool_results } = prompt?.dropped;
                all.tools |= tools;
                all.tool_calls |= tool_calls;
                all.tool_results |= tool_results;
            }
        }
        Ok(all.warning())
    }

    /// Writes a batch's script into a folder. The call blocks.
    pub(crate) fn write(
        &self,
        target: &Target,
        batch: Batch,
        folder: &Path,
    ) -> io::Result<Written> {
        let Self { drafts, salt, overhead, .. } = self;
        let workload = &drafts.workload;
        let is_case = matches!(batch, Batch::Case(_));
        let input = if is_case { &self.canary_input } else { &self.input };
        let input = input.as_ref().filter(|_| target.takes_rendered());
        let mut writer =
            Writer::create(folder, target, (!is_case).then_some(workload), self.params(batch))?;
        // A repeat of a question must not be answered from a cache either.
        writer.salt = if is_case { new_salt()? } else { *salt };
        writer.overhead = *overhead;
        writer.share = self.share.filter(|_| matches!(batch, Batch::Measured));
        // A share keeps the times that its sessions have in the whole load.
        let mut schedule = writer.share.and(workload.arrival.schedule(workload.seed));
        let before_primer = drafts.count(Phase::Warmups) as usize;
        let (skipped, passes) = match batch {
            Batch::Case(position) => (position, 1),
            Batch::Warmups => (0, 1),
            Batch::Primers(copies) => (before_primer, copies),
            Batch::Measured => (before_primer + drafts.count(Phase::Primer) as usize, 1),
        };
        for _ in 0..passes {
            let lines = input.map(|(path, _)| read_input(path)).transpose()?;
            let mut lines = lines.map(|lines| lines.skip(skipped));
            for draft in self.drafts_of(batch)? {
                let mut draft = draft?;
                if draft.turn == 1 {
                    draft.timing.start = draft.timing.start.or_else(|| schedule.as_mut()?.next());
                }
                writer.add(draft, lines.as_mut().map(next_prompt).transpose()?)?;
            }
        }
        let written = writer.finish()?;
        Ok(Written { input_digest: input.map_or(written.input_digest, |input| input.1), ..written })
    }

    fn drafts_of(&self, batch: Batch) -> io::Result<Box<dyn Iterator<Item = io::Result<Draft>>>> {
        let phase = match batch {
            Batch::Case(position) => {
                return Ok(Box::new(std::iter::once(Ok(Draft::of_case(&self.cases[position])))));
            }
            Batch::Warmups => Phase::Warmups,
            Batch::Primers(_) => Phase::Primer,
            Batch::Measured => Phase::Measured,
        };
        Ok(Box::new(self.drafts.iter(phase, self.markers)?))
    }
}

fn new_salt() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
}

fn next_prompt(
    lines: &mut impl Iterator<Item = io::Result<RenderedPrompt>>,
) -> io::Result<RenderedPrompt> {
    lines.next().unwrap_or_else(|| Err(io::Error::other("the input has too few prompts")))
}

async fn fetch_input(
    workspace: &Workspace,
    input: Option<&Input>,
) -> anyhow::Result<Option<(PathBuf, Digest)>> {
    let Some(&Input { digest, .. }) = input else { return Ok(None) };
    Ok(Some((workspace.fetcher().fetch_artifact("input", digest).await?, digest)))
}

/// An upper bound on the tokens of any prompt of a round, for an engine whose tokenizer the agent
/// cannot call. The bound counts bytes, because a token is at least one byte.
pub(crate) async fn max_prompt_tokens(workspace: &Workspace, round: &Round) -> anyhow::Result<u64> {
    let workload = &round.workload;
    let generated = u64::from(workload.longest_prompt().unwrap_or(0));
    let cases = round.canary.iter().flat_map(|canary| &canary.cases);
    let bound_of = |case: &Case| bytes_bound(&Draft::of_case(case)) + u64::from(case.max_tokens);
    let mut longest = cases.map(bound_of).max();
    if !workload.info().generated_text {
        let drafts = Drafts::fetch(workspace, workload).await?;
        for draft in drafts.iter(Phase::Measured, Markers { seed: 0, has_cache: false })? {
            longest = longest.max(Some(bytes_bound(&draft?)));
        }
    }
    Ok(match longest {
        None if workload.info().uses_engine_tool() => generated,
        _ => generated.max(longest.unwrap_or(0)) + TEMPLATE_TOKENS,
    })
}

fn bytes_bound(draft: &Draft) -> u64 {
    let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0) as u64;
    match &draft.content {
        Content::Generated(generated) => generated.tokens().into(),
        Content::Given(Prompt::Chat(chat)) => {
            let extra_messages = chat.messages.len().saturating_sub(1) as u64;
            chat.text().len() as u64
                + extra_messages * TOKENS_PER_EXTRA_MESSAGE
                + draft.live_tokens_bound()
        }
        Content::Given(Prompt::Embed { inputs }) => longest(inputs),
        Content::Given(Prompt::Rerank { query, documents }) => {
            query.len() as u64 + longest(documents)
        }
        Content::Given(other) => other.text().len() as u64,
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::{
        fixtures,
        spec::workload::{Prompts, Workload, filler},
    };

    use super::*;

    /// Returns the body and the input digest for a prompts artifact of one line.
    fn request_for(line: &str) -> io::Result<(String, Digest)> {
        let folder = tempfile::tempdir()?;
        let artifact = folder.path().join("prompts");
        std::fs::write(&artifact, line)?;
        let prompts = Prompts::Listed(Digest::of(line));
        let workload = Workload { prompts, warmup: 0, requests: 1, ..fixtures::workload() };
        let source = Source {
            drafts: Drafts::new(workload, [(Digest::of(line), artifact)].into()),
            markers: Markers { seed: 7, has_cache: true },
            input: None,
            cases: Vec::new(),
            canary_input: None,
            salt: 0,
            share: None,
            overhead: 0,
        };
        let written = source.write(&Target::bare_chat(), Batch::Measured, folder.path())?;
        let body = String::from_utf8(written.script.into_bodies()?.remove(0)).unwrap();
        Ok((body.replace(&filler::marker(7, 0), "MARKER"), written.input_digest))
    }

    #[test]
    fn a_lone_user_message_has_the_body_and_the_digest_of_the_first_release() {
        let (body, digest) = request_for(r#""Hello""#).unwrap();
        assert_eq!(body, r#"{"messages":[{"role":"user","content":"MARKER\nHello"}]}"#);
        assert_eq!(digest, Digest::of("5\nHello"));
    }

    #[test]
    fn every_message_of_a_turn_is_sent_with_its_role() {
        let system = r#"{"role":"system","parts":[{"text":"Be "},{"text":"brief."}]}"#;
        let user = r#"{"role":"user","parts":[{"text":"Hello"}]}"#;
        let line = format!(r#"{{"turns":[{{"messages":[{system},{user}]}}]}}"#);
        let (body, digest) = request_for(&line).unwrap();
        let system = r#"{"role":"system","content":"MARKER\nBe brief."}"#;
        assert_eq!(
            body,
            format!(r#"{{"messages":[{system},{{"role":"user","content":"Hello"}}]}}"#)
        );
        assert_ne!(digest, request_for(&line.replace("system", "user")).unwrap().1);
    }
}
