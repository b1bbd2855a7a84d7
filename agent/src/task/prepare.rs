//! Prepares a model once for a whole run: fetches or converts it, and renders each workload with
//! its template and tokenizer. Every agent and engine then gets those same bytes.
//!
//! llama-server does the rendering, so the tokens are the ones that llama.cpp itself would use.

use std::{
    fs::File,
    io::{BufWriter, Write as _},
    path::Path,
};

use anyhow::{Context as _, bail};
use regatta_shared::{
    digest::{Digest, Hasher},
    model::{ModelFile, Weights},
    task::{Input, Preparation, Prepared},
    workload::Workload,
};

use super::{
    Site, convert,
    drafts::{Body, Draft, Drafts, filler_for},
    requests::Prompt,
};
use crate::{
    describe,
    engines::{
        self, Adapter as _,
        llama_cpp::{self, Server},
    },
};

/// A slot holds a prompt and its reply, and an engine stops one token short of its end.
const SPARE_TOKENS: u32 = 2;
const SIZING_TRIES: usize = 32;

pub(super) async fn run(site: &Site, preparation: &Preparation) -> anyhow::Result<Prepared> {
    let weights = match &preparation.quantize {
        Some(quantize) => convert::run(site, preparation, quantize).await?,
        None => Weights { files: preparation.source.files.clone(), recipe: None },
    };
    let local = site.lay_out(&weights.files).await?;
    let pin = |(file, local): (ModelFile, &super::LocalFile)| {
        let size_bytes = local.path.metadata().ok().map(|file| file.len());
        ModelFile { digest: Some(local.digest), size_bytes, ..file }
    };
    let weights =
        Weights { files: weights.files.into_iter().zip(&local).map(pin).collect(), ..weights };

    let server = tokenizer(site, preparation, &local[0].name).await?;
    let is_marked = preparation.engines.iter().any(|engine| !engine.abilities.cache_off);
    let mut inputs = Vec::new();
    for workload in &preparation.workloads {
        let input = render(site, &server, workload, is_marked).await;
        inputs.push(
            server
                .process
                .explain(input)
                .await
                .with_context(|| format!("cannot render {}", workload.name))?,
        );
    }
    Ok(Prepared { weights, inputs })
}

/// The run's own llama.cpp builds come first, as a new model may need a new build.
async fn tokenizer(site: &Site, preparation: &Preparation, model: &str) -> anyhow::Result<Server> {
    let own =
        preparation.engines.iter().filter(|engine| engine.kind == llama_cpp::LlamaCpp.kind().name);
    let mut launches: Vec<_> = own.map(|engine| engine.launch.clone()).collect();
    launches.dedup();
    launches.push(engines::pinned(llama_cpp::PRIVATE));
    let mut first_error = None;
    for launch in &launches {
        let start = async {
            let program = engines::program(site, llama_cpp::PRIVATE, launch).await?;
            site.progress.phase("reading the model's tokenizer");
            Server::for_tokens(site, &program, model, None)
                .await
                .with_context(|| format!("cannot load {model}"))
        };
        match start.await {
            Ok(server) => return Ok(server),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.context("no build of llama.cpp was tried")?)
}

async fn render(
    site: &Site,
    server: &Server,
    workload: &Workload,
    is_marked: bool,
) -> anyhow::Result<Input> {
    let drafts = Drafts::fetch(site, workload).await?;
    site.progress.counting(
        format!("rendering {}", workload.name),
        (workload.warmup + workload.requests).into(),
    );
    let path = site.folder().join(".input");
    let (mut file, mut hasher, mut longest) =
        (BufWriter::new(File::create(&path)?), Hasher::default(), 0);
    for (done, draft) in (1..).zip(drafts.iter(workload.seed.into())?) {
        let Draft { marker, body } = draft?;
        let prompt = match body {
            Body::Listed(message) => {
                // Before the template, because a cache matches from the very first token.
                let marker =
                    if is_marked && !marker.is_empty() { marker + "\n" } else { String::new() };
                counted(server, marker + &server.apply_template(&message).await?).await?
            }
            Body::Generated { seed, index, tokens } => {
                sized(server, &marker, seed, index, tokens).await?
            }
        };
        longest = longest.max(prompt.tokens.unwrap_or(0));
        let line = serde_json::to_string(&prompt)? + "\n";
        hasher.update(&line);
        file.write_all(line.as_bytes())?;
        site.progress.done(done);
    }
    file.flush()?;
    let digest = hasher.finish();
    share(site, &path, digest, "the input").await?;
    let needed = longest + workload.output_tokens + SPARE_TOKENS;
    Ok(Input { digest, slot_tokens: needed.min(server.context_limit().await.unwrap_or(u32::MAX)) })
}

async fn counted(server: &Server, text: String) -> anyhow::Result<Prompt> {
    Ok(Prompt { tokens: Some(server.tokenize(&text, true).await?.len() as u32), text })
}

/// Filler of exactly `tokens`: drops words while it is too long, and pads while it is too short.
async fn sized(
    server: &Server,
    marker: &str,
    seed: u32,
    index: u32,
    tokens: u32,
) -> anyhow::Result<Prompt> {
    let (mut filler, mut words) = filler_for(seed, index, tokens);
    let mut padding = 0;
    for _ in 0..SIZING_TRIES {
        let prompt = counted(server, marker.to_owned() + &filler.text(words, padding)).await?;
        match prompt.tokens.unwrap_or(0) {
            found if found == tokens => return Ok(prompt),
            found if found < tokens => padding += tokens - found,
            _ if words == 0 => ((filler, words), padding) = (filler_for(seed, index, 0), 0),
            found => (words, padding) = (words.saturating_sub((found - tokens).div_ceil(2)), 0),
        }
    }
    bail!(
        "no text of exactly {tokens} tokens was found for this tokenizer; try another `prompt_tokens`"
    )
}

/// Moves a new file into the cache, and gives the coordinator a copy for the other agents.
pub(super) async fn share(
    site: &Site,
    path: &Path,
    digest: Digest,
    what: &str,
) -> anyhow::Result<()> {
    upload(site, &site.machine.cache.insert(path, digest)?, digest, what).await
}

pub(super) async fn upload(
    site: &Site,
    path: &Path,
    digest: Digest,
    what: &str,
) -> anyhow::Result<()> {
    site.progress.transferring(format!("storing {what}"), Some(path.metadata()?.len()));
    let progress = site.progress.clone();
    let uploaded = site.machine.client.upload(digest, path, move |sent| progress.done(sent)).await;
    uploaded.map_err(|status| anyhow::anyhow!("cannot store {what}: {}", describe(&status)))
}
