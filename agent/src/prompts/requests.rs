//! Builds request bodies before they are timed. The bodies wait in a script on disk, so the
//! measuring thread only copies bytes.

use std::{io, path::Path};

use regatta_load::{Body, Request, Script, ScriptWriter};
use regatta_shared::{
    base::{
        digest::{Digest, Hasher},
        text,
    },
    queue::share::Share,
    spec::workload::{Cache, History, Workload},
};

use super::{
    batches::{with_marker, without_last_words},
    drafts::{Content, Draft},
    generated::Generated,
    input::RenderedPrompt,
    prefix_tree::PrefixTree,
};
use crate::engines::{Chat, GenerationParams, Prompt, Target};

/// Enough replies for a person to see what was generated.
pub(crate) const MAX_REPLIES_SHOWN: u32 = 3;
/// Enough for a whole reply of 256 tokens.
pub(crate) const MAX_REPLY_CHARS: usize = 2_000;
pub(crate) const EXCERPT_CHARS: usize = 400;

/// A batch that is ready to be sent.
pub(crate) struct Written {
    pub(crate) script: Script,
    pub(crate) input_digest: Digest,
    /// The start of each of the first few prompts.
    pub(crate) excerpts: Vec<String>,
}

/// Adds a text to an input's digest.
pub(super) fn hash_text(hasher: &mut Hasher, text: &str) {
    hasher.update(format!("{}\n", text.len()));
    hasher.update(text);
}

pub(super) struct Writer<'a> {
    script: ScriptWriter,
    target: &'a Target,
    /// Absent for the canary's questions.
    workload: Option<&'a Workload>,
    params: GenerationParams,
    pub(super) salt: u64,
    /// The tokens that the server adds to a generated prompt.
    pub(super) overhead: i32,
    /// Other agents' requests get no body. They still count for the digest and the ideal cache.
    pub(super) share: Option<Share>,
    /// Hashes the prompts without their markers, which differ from round to round by design.
    hasher: Hasher,
    /// The text of the chats so far, where their tokens are unknown.
    ideal_cache: PrefixTree<u8>,
    previous_prompt_bytes: u32,
    excerpts: Vec<String>,
}

impl<'a> Writer<'a> {
    pub(super) fn create(
        folder: &Path,
        target: &'a Target,
        workload: Option<&'a Workload>,
        params: GenerationParams,
    ) -> io::Result<Self> {
        Ok(Self {
            script: ScriptWriter::create(folder)?,
            target,
            workload,
            params,
            salt: 0,
            overhead: 0,
            share: None,
            hasher: Hasher::default(),
            ideal_cache: PrefixTree::new(),
            previous_prompt_bytes: 0,
            excerpts: Vec::new(),
        })
    }

    /// Adds a request. `rendered` is its line of the run's input, if the server takes that.
    pub(super) fn add(&mut self, draft: Draft, rendered: Option<RenderedPrompt>) -> io::Result<()> {
        let prompt_tokens = rendered.as_ref().and_then(|rendered| rendered.tokens);
        let ideal = rendered.as_ref().and_then(|rendered| rendered.ideal_cached_tokens);
        let (prompt, marker) = match rendered {
            Some(rendered) => rendered_prompt(&draft, rendered),
            None => (self.own_prompt(&draft)?, draft.marker.clone()),
        };
        let text = prompt.text();
        let is_shown = self.excerpts.len() < MAX_REPLIES_SHOWN as usize;
        if is_shown {
            self.excerpts.push(text::shorten(&text, EXCERPT_CHARS));
        }
        let mut request = Request {
            prompt_bytes: (text.len() as u32).saturating_sub(draft.live.placeholder_bytes),
            prompt_tokens,
            items: prompt.items(),
            token_limit: draft.output_tokens,
            thinking: !self.target.is_chat() && text.trim_end().ends_with("<think>"),
            keep_text: is_shown,
            ..Request::default()
        };
        if let Some(workload) = self.workload {
            describe(&mut request, &draft, workload);
            if workload.cache == Cache::Shared {
                self.set_ideal_cache(&mut request, &draft, ideal, &text);
            }
        }
        self.previous_prompt_bytes = request.prompt_bytes;
        if draft.turn == 1 {
            self.script.end_session()?;
        }
        if let Some((share, workload)) = self.share.zip(self.workload)
            && !share.sends(draft.session, workload)
        {
            self.script.skip();
            return Ok(());
        }

        let params = GenerationParams { output_tokens: draft.output_tokens, ..self.params };
        let salt = || format!("{:x}-{}", self.salt, draft.group);
        let json = self.target.body(params, &prompt, salt).to_string();
        let marker = marker.trim();
        let body = Body {
            json: json.as_bytes(),
            head_bytes: json
                .rfind(marker)
                .filter(|_| !marker.is_empty())
                .map_or(0, |start| start + marker.len()),
            recorded_reply: (draft.live.count > 0).then_some(draft.live.recorded.as_str()),
        };
        self.script.add(draft.timing, request, body)
    }

    pub(super) fn finish(self) -> io::Result<Written> {
        let Self { script, hasher, excerpts, .. } = self;
        Ok(Written { script: script.finish()?, input_digest: hasher.finish(), excerpts })
    }

    /// Makes a prompt without a tokenizer, and opens it with its marker.
    fn own_prompt(&mut self, draft: &Draft) -> io::Result<Prompt> {
        let mut prompt = match &draft.content {
            Content::Generated(generated) => Prompt::Text(generated.estimated_text(self.overhead)),
            Content::Given(Prompt::Chat(chat)) => self.target.prompt_for(chat)?,
            Content::Given(batch) => batch.clone(),
        };
        let marker = draft.marker.as_str();
        let is_generated = self.workload.and_then(Workload::longest_prompt).is_some();
        // Stored results hold these digests, so the hashed text must never change.
        match &mut prompt {
            Prompt::Text(text) | Prompt::TextWithImages { text, .. } => {
                self.hash(text);
                text.insert_str(0, marker);
            }
            Prompt::Chat(chat) => {
                self.hash_chat(chat);
                chat.open_with(marker);
            }
            Prompt::Embed { inputs } => {
                let added_to_each = self.overhead.max(0) as u32 / inputs.len().max(1) as u32;
                for text in inputs {
                    self.hash(text);
                    let fitted = without_last_words(text, added_to_each);
                    *text = with_marker(marker, fitted, is_generated);
                }
            }
            Prompt::Rerank { query, documents } => {
                self.hash(query);
                documents.iter().for_each(|document| self.hash(document));
                *query = with_marker(marker, query, is_generated);
            }
        }
        Ok(prompt)
    }

    fn hash(&mut self, text: &str) {
        hash_text(&mut self.hasher, text);
    }

    /// Images are only counted, because a generated image differs from round to round too.
    fn hash_chat(&mut self, chat: &Chat) {
        self.hasher.update(format!("messages {}\n", chat.messages.len()));
        for tool in chat.tools.iter() {
            self.hash(&tool.to_string());
        }
        for message in &chat.messages {
            self.hasher.update(format!("{} ", message.role));
            self.hash(&message.content);
            self.hasher.update("image\n".repeat(message.images.len()));
            let calls = message.tool_calls.iter();
            let calls = calls.flat_map(|call| [&call.id, &call.name, &call.arguments]);
            for text in message.reasoning.iter().chain(&message.call_id).chain(calls) {
                self.hash(text);
            }
        }
    }

    /// Says how much of a prompt an ideal cache would hold: in tokens if they are known, and
    /// otherwise in bytes.
    fn set_ideal_cache(
        &mut self,
        request: &mut Request,
        draft: &Draft,
        tokens: Option<u32>,
        text: &str,
    ) {
        request.ideal_cached_tokens = match &draft.content {
            Content::Generated(Generated::Words(words)) => Some(words.shared_tokens()),
            Content::Generated(Generated::Filler { .. }) => Some(0),
            Content::Given(_) => tokens,
        };
        if request.ideal_cached_tokens.is_none() {
            // No other session has this session's replies. The load generator adds their bytes.
            let is_live = draft.live.count > 0;
            let shared = if is_live {
                self.previous_prompt_bytes
            } else {
                self.ideal_cache.insert(text.as_bytes()) as u32
            };
            request.shared_bytes = Some(shared);
        }
    }
}

/// Returns the prompt that a line of an input stands for, and the marker that opens it.
fn rendered_prompt(draft: &Draft, rendered: RenderedPrompt) -> (Prompt, String) {
    let RenderedPrompt { marker, text, inputs, .. } = rendered;
    let prompt = match &draft.content {
        Content::Given(Prompt::Embed { .. }) => Prompt::Embed { inputs },
        Content::Given(ranking @ Prompt::Rerank { .. }) => ranking.clone(),
        Content::Given(Prompt::Chat(chat)) if chat.images().next().is_some() => {
            let images = chat.images().cloned().collect();
            Prompt::TextWithImages { text: format!("{marker}{text}"), images }
        }
        _ => Prompt::Text(format!("{marker}{text}")),
    };
    (prompt, marker)
}

/// Says where a request stands in its workload, and which lengths it asks for.
fn describe(request: &mut Request, draft: &Draft, workload: &Workload) {
    request.keep_text |= workload.info().graded || workload.history() == History::Live;
    if workload.has_turns() {
        request.session = Some(draft.session);
        request.turn = Some(draft.turn);
    }
    request.asked_output_tokens =
        Some(draft.output_tokens).filter(|tokens| *tokens != workload.output_tokens);
    request.asked_input_tokens = match &draft.content {
        Content::Generated(generated) => Some(generated.tokens()),
        Content::Given(Prompt::Embed { inputs }) => {
            workload.longest_prompt().map(|tokens| tokens.saturating_mul(inputs.len() as u32))
        }
        Content::Given(_) => None,
    };
}
