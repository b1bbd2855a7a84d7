//! A workload's prompts in the order that they are sent, warm-ups first, before any model has
//! had a say in them.

use std::{
    fs::File,
    io::{self, BufRead as _, BufReader},
    path::{Path, PathBuf},
};

use regatta_shared::workload::{
    Cache, Workload, builtin,
    filler::{self, Filler, MARKER_WORDS},
};
use serde::de::DeserializeOwned;

use super::Site;

pub(super) struct Draft {
    /// Opens the prompt wherever a cache must be defeated. Empty if the cache is meant to be used.
    pub(super) marker: String,
    pub(super) body: Body,
}

pub(super) enum Body {
    Listed(String),
    Generated { seed: u32, index: u32, tokens: u32 },
}

#[derive(Clone)]
pub(super) struct Drafts {
    workload: Workload,
    listed: Option<PathBuf>,
}

impl Drafts {
    pub(super) async fn fetch(site: &Site, workload: &Workload) -> anyhow::Result<Self> {
        let listed = match workload.prompts.artifact() {
            Some(digest) => Some(site.fetcher().fetch_artifact("prompts", digest).await?),
            None => None,
        };
        Ok(Self { workload: workload.clone(), listed })
    }

    /// Reads as it goes, so memory does not grow with the number of requests.
    pub(super) fn iter(
        &self,
        marker_seed: u64,
    ) -> io::Result<impl Iterator<Item = io::Result<Draft>> + Send + use<>> {
        let Workload { warmup, requests, seed, cache, prompts, .. } = self.workload;
        let is_warm = cache == Cache::Warm;
        let mut measured = self.listed.as_deref().map(lines::<String>).transpose()?;
        let mut primers =
            self.listed.as_deref().filter(|_| is_warm).map(lines::<String>).transpose()?;
        Ok((0..warmup + requests).map(move |position| {
            let body = match prompts.tokens() {
                Some(tokens) => {
                    Body::Generated { seed, index: if is_warm { 0 } else { position }, tokens }
                }
                None if position < warmup => {
                    let primer = primers.as_mut().and_then(Iterator::next).transpose()?;
                    Body::Listed(primer.unwrap_or_else(|| builtin::warmup(position)))
                }
                None => {
                    let next = measured.as_mut().and_then(Iterator::next);
                    Body::Listed(
                        next.ok_or_else(|| io::Error::other("the workload has too few prompts"))??,
                    )
                }
            };
            let marker = match (is_warm, &body) {
                (false, _) => filler::marker(marker_seed, position),
                (true, Body::Generated { .. }) => filler::marker(seed.into(), 0),
                (true, Body::Listed(_)) => String::new(),
            };
            Ok(Draft { marker, body })
        }))
    }
}

/// The filler that, after its marker, should bring a prompt to `tokens`, and its first guess at
/// the number of words.
pub(super) fn filler_for(seed: u32, index: u32, tokens: u32) -> (Filler, u32) {
    let room = tokens.saturating_sub(MARKER_WORDS);
    let filler = Filler::new(seed, index, room);
    (filler, filler.words_for(room))
}

/// The JSON values of a file that has one a line.
pub(super) fn lines<T: DeserializeOwned>(
    path: &Path,
) -> io::Result<impl Iterator<Item = io::Result<T>> + Send + use<T>> {
    let lines = BufReader::new(File::open(path)?).lines();
    Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
}
