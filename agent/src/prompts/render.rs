//! Renders workloads into inputs, with a model's template and tokenizer.
//!
//! llama-server does the rendering, so the tokens are those that llama.cpp itself would use.

use anyhow::bail;
use regatta_shared::{
    queue::task::Input,
    spec::{
        canary::Canary,
        engine::Engine,
        slots,
        workload::{Cache, Workload, filler::MARKER_WORDS},
    },
};

use super::{
    batches,
    drafts::{Content, Draft, Drafts, Markers, Phase},
    generated::Generated,
    input::{InputWriter, RenderedPrompt},
    prefix_tree::PrefixTree,
    template::{TemplateCheck, apply_template},
    upload::Uploader,
};
use crate::{
    engines::{Chat, Prompt, llama_cpp::Server},
    executor::Workspace,
};

/// A slot holds a prompt and its reply, and an engine stops one token before the slot's end.
const SPARE_TOKENS: u32 = 2;
/// More than a reranker's template adds to a query and a document.
const PAIR_TOKENS: u32 = 128;
/// The projector decides an image's tokens, and the tokenizer cannot count them. Models that tile an
/// image use up to about this many, and the others one for each square of 28 pixels.
const TILED_IMAGE_TOKENS: u32 = 3_072;
const PIXELS_PER_TOKEN: u32 = 28 * 28;
const MAX_SIZING_TRIES: usize = 32;
const INPUT_FILE: &str = ".input";

pub(super) struct Renderer<'a> {
    pub(super) workspace: &'a Workspace,
    pub(super) uploader: Uploader<'a>,
    pub(super) server: &'a Server,
    pub(super) thinking: Option<bool>,
}

struct Rendered {
    prompt: RenderedPrompt,
    /// The tokens that the prompt surely takes in one slot, and the most that it may take besides.
    known_tokens: u32,
    unknown_tokens: u32,
    /// The tokens of a chat, if they are known exactly.
    token_ids: Option<Vec<u32>>,
}

impl Renderer<'_> {
    /// A server that gets a rendered input is new in each round, so the markers need not change.
    pub(super) async fn workload(
        &self,
        workload: &Workload,
        engines: &[Engine],
    ) -> anyhow::Result<Input> {
        let drafts = Drafts::fetch(self.workspace, workload).await?;
        let has_cache = engines.iter().any(|engine| !engine.abilities.cache_off);
        let markers = Markers { seed: workload.seed.into(), has_cache };
        let phases = [Phase::Warmups, Phase::Primer, Phase::Measured];
        let count: u32 = phases.into_iter().map(|phase| drafts.count(phase)).sum();
        let progress = &self.workspace.progress;
        progress.counting(format!("rendering {}", workload.name), count.into());
        let pixels = workload.images.map_or(0, |images| images.width.saturating_mul(images.height));
        let image_tokens = TILED_IMAGE_TOKENS.max(pixels / PIXELS_PER_TOKEN);
        let mut input = self.create_input(workload.prompts.share_prefixes())?;
        let mut ideal_cache = PrefixTree::new();
        let mut template = TemplateCheck::default();
        for phase in phases {
            for draft in drafts.iter(phase, markers)? {
                let draft = draft?;
                let Rendered { mut prompt, known_tokens, unknown_tokens, token_ids } =
                    self.render(&draft, workload.longest_prompt(), image_tokens).await?;
                if phase == Phase::Measured {
                    slots::count_length(&mut input.lengths, known_tokens);
                    if let Some(ids) = token_ids.filter(|_| workload.cache == Cache::Shared) {
                        prompt.ideal_cached_tokens = Some(ideal_cache.insert(&ids) as u32);
                    }
                }
                if let Content::Given(Prompt::Chat(chat)) = &draft.content {
                    prompt.dropped =
                        template.check(self.server, self.thinking, chat, &prompt.text).await;
                }
                input.add(
                    prompt,
                    (known_tokens + draft.output_tokens).saturating_add(unknown_tokens),
                )?;
                progress.advance(1);
            }
        }
        self.finish(input).await
    }

    pub(super) async fn canary(&self, canary: &Canary) -> anyhow::Result<Input> {
        let mut input = self.create_input(false)?;
        for case in &canary.cases {
            let rendered = self.render(&Draft::of_case(case), None, 0).await?;
            input.add(rendered.prompt, rendered.known_tokens + case.max_tokens)?;
        }
        self.finish(input).await
    }

    /// `text_tokens` is the wanted length of each text to embed, if the texts are generated.
    async fn render(
        &self,
        draft: &Draft,
        text_tokens: Option<u32>,
        image_tokens: u32,
    ) -> anyhow::Result<Rendered> {
        let mut unknown_tokens = 0;
        let (prompt, known_tokens) = match &draft.content {
            Content::Given(Prompt::Chat(chat)) => {
                return self.chat(draft, chat, image_tokens).await;
            }
            Content::Given(Prompt::Embed { inputs }) => self.texts(inputs, text_tokens).await?,
            Content::Given(Prompt::Rerank { query, documents }) => {
                let (_, longest) = self.texts(documents, None).await?;
                unknown_tokens = PAIR_TOKENS;
                (RenderedPrompt::default(), self.count(query).await? + longest)
            }
            Content::Given(_) => bail!("a draft holds text that is already rendered"),
            Content::Generated(generated) => {
                (self.exact_filler(&draft.marker, generated).await?, generated.tokens())
            }
        };
        Ok(Rendered { prompt, known_tokens, unknown_tokens, token_ids: None })
    }

    async fn chat(
        &self,
        draft: &Draft,
        chat: &Chat,
        image_tokens: u32,
    ) -> anyhow::Result<Rendered> {
        let text = apply_template(self.server, self.thinking, chat).await?;
        // The marker goes before the template, because a cache matches from the first token.
        let marker = draft.marker.clone();
        let ids = self.server.tokenize(&format!("{marker}{text}"), true).await?;
        let unknown =
            chat.images().count() as u64 * u64::from(image_tokens) + draft.live_tokens_bound();
        let unknown_tokens = u32::try_from(unknown).unwrap_or(u32::MAX);
        let known_tokens = ids.len() as u32;
        let token_ids = (unknown == 0).then_some(ids);
        let tokens = (unknown == 0).then_some(known_tokens);
        let prompt = RenderedPrompt { marker, text, tokens, ..RenderedPrompt::default() };
        Ok(Rendered { prompt, known_tokens, unknown_tokens, token_ids })
    }

    /// Drops words while the prompt is too long, and pads it while it is too short.
    async fn exact_filler(
        &self,
        marker: &str,
        generated: &Generated,
    ) -> anyhow::Result<RenderedPrompt> {
        let wanted = generated.tokens();
        let room = wanted.saturating_sub(MARKER_WORDS);
        let mut ending = generated.ending(room);
        let mut words = ending.words_for(room);
        let mut padding = 0;
        for _ in 0..MAX_SIZING_TRIES {
            let text = generated.text(ending, words, padding);
            let found = self.count(&format!("{marker}{text}")).await?;
            if found == wanted {
                let marker = marker.to_owned();
                return Ok(RenderedPrompt {
                    marker,
                    text,
                    tokens: Some(found),
                    ..Default::default()
                });
            }
            if found < wanted {
                padding += wanted - found;
                continue;
            }
            padding = 0;
            if words == 0 {
                ending = generated.ending(0);
            } else {
                words = words.saturating_sub((found - wanted).div_ceil(2));
            }
        }
        bail!(
            "no text of exactly {wanted} tokens was found for this tokenizer; try another \
             `prompt_tokens`"
        )
    }

    /// Counts a batch's texts, and returns the tokens of the longest. Generated texts lose words
    /// until they have `wanted` tokens with the tokenizer's start and end tokens.
    async fn texts(
        &self,
        texts: &[String],
        wanted: Option<u32>,
    ) -> anyhow::Result<(RenderedPrompt, u32)> {
        let mut prompt = RenderedPrompt::default();
        let mut longest = 0;
        let mut total: u32 = 0;
        for text in texts {
            let mut text = text.as_str();
            let mut found = self.count(text).await?;
            while let Some(excess) = wanted.and_then(|wanted| found.checked_sub(wanted))
                && excess > 0
                && text.contains(' ')
            {
                text = batches::without_last_words(text, excess.div_ceil(2));
                found = self.count(text).await?;
            }
            longest = longest.max(found);
            total = total.saturating_add(found);
            prompt.inputs.push(text.to_owned());
        }
        prompt.tokens = Some(total);
        Ok((prompt, longest))
    }

    async fn count(&self, text: &str) -> anyhow::Result<u32> {
        Ok(self.server.tokenize(text, true).await?.len() as u32)
    }

    fn create_input(&self, may_share: bool) -> anyhow::Result<InputFile> {
        let writer = InputWriter::create(&self.workspace.folder().join(INPUT_FILE), may_share)?;
        Ok(InputFile { writer, needed_tokens: 0, lengths: Vec::new() })
    }

    async fn finish(&self, input: InputFile) -> anyhow::Result<Input> {
        let digest = input.writer.finish()?;
        let path = self.workspace.folder().join(INPUT_FILE);
        self.uploader.cache_and_upload(&path, digest, "the input").await?;
        let context_limit = self.server.context_limit().await.unwrap_or(u32::MAX);
        let hello = Chat::of_user("Hello");
        let with_thinking = |on| self.server.apply_template(&hello, Some(on));
        let ignores_thinking =
            self.thinking.is_some() && with_thinking(true).await? == with_thinking(false).await?;
        let slot_tokens = input.needed_tokens.min(context_limit);
        Ok(Input { digest, slot_tokens, lengths: input.lengths, ignores_thinking })
    }
}

/// An input as it is being written.
struct InputFile {
    writer: InputWriter,
    needed_tokens: u32,
    lengths: Vec<u32>,
}

impl InputFile {
    /// `tokens` is the most that the prompt and its reply can take.
    fn add(&mut self, prompt: RenderedPrompt, tokens: u32) -> std::io::Result<()> {
        self.needed_tokens = self.needed_tokens.max(tokens.saturating_add(SPARE_TOKENS));
        self.writer.add(prompt)
    }
}
