//! Lists a workload's requests. Artifacts are read a line at a time, as requests are asked for.

mod generated;
mod listed;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead};

use super::{
    Cache, Workload, builtin,
    prompts::{Images, Prompts},
    request::{PlannedRequest, Prompt},
    words::{Source, Words},
};
use crate::{
    base::digest::Digest,
    spec::{conversation::Part, image::Image},
};

/// An open artifact.
pub type Artifact = Box<dyn BufRead + Send>;
pub type Requests = Box<dyn Iterator<Item = io::Result<PlannedRequest>> + Send>;

/// A trace's rows can be very long, so its warm-ups have at most these lengths.
const TRACE_WARMUP_PROMPT: u32 = 256;
const TRACE_WARMUP_REPLY: u32 = 16;
/// The length of a warm-up's texts, if the measured texts come from a data set.
const WARMUP_TEXT_TOKENS: u32 = 32;

impl Workload {
    /// The requests that a round measures. There are exactly `requests`, or the last is an error.
    pub fn measured(&self, open: impl Fn(Digest) -> io::Result<Artifact>) -> io::Result<Requests> {
        let requests = match self.prompts.artifact() {
            Some(artifact) => listed::requests(self, open(artifact)?),
            None => self.each(self.requests, generated::measured),
        };
        let requests = match self.images {
            Some(Images { given: Some(artifact), .. }) => {
                add_images(requests, listed::lines(open(artifact)?))
            }
            _ => self.add_generated_images(requests, self.warmup),
        };
        let too_few = || Err(io::Error::other("the workload has too few prompts"));
        Ok(Box::new(requests.chain(std::iter::once_with(too_few)).take(self.requests as usize)))
    }

    /// The requests before the measured ones. Each stands alone. They share nothing with the
    /// measured ones, unless the cache is `warm`.
    pub fn warmups(&self, open: impl Fn(Digest) -> io::Result<Artifact>) -> io::Result<Requests> {
        let own = self.add_generated_images(self.each(self.warmup, Self::warmup_request), 0);
        if self.cache != Cache::Warm || self.prompts.artifact().is_none() {
            return Ok(own);
        }
        let requests = self.measured(open)?.chain(own.skip(self.requests as usize));
        Ok(Box::new(requests.take(self.warmup as usize)))
    }

    /// The unmeasured request that loads the context of a `fixed` workload with a `depth`.
    pub fn primer(&self) -> Option<PlannedRequest> {
        match self.prompts {
            Prompts::Varied(varied) if varied.depth > 0 => {
                Some(generated::primer(self.seed, varied.depth))
            }
            _ => None,
        }
    }

    fn warmup_request(&self, number: u32) -> PlannedRequest {
        match self.prompts {
            Prompts::GeneratedTokens(_) | Prompts::Native { .. } | Prompts::Varied(_) => {
                generated::warmup(self, number)
            }
            Prompts::Trace(_) => {
                let tokens = self.longest_prompt().unwrap_or_default().min(TRACE_WARMUP_PROMPT);
                let words = Words::alone(self.seed, Source::Warmup(number), tokens);
                let output_tokens = self.output_tokens.min(TRACE_WARMUP_REPLY);
                PlannedRequest::alone(number, Prompt::Words(words), output_tokens)
            }
            Prompts::Embeddings(batches) | Prompts::Reranks(batches) => {
                let tokens = batches.tokens.unwrap_or(WARMUP_TEXT_TOKENS);
                generated::batch(self, number, Source::Warmup(number), tokens)
            }
            _ => {
                let prompt = Prompt::of_user(Part::Text(builtin::warmup(number)));
                PlannedRequest::alone(number, prompt, self.output_tokens)
            }
        }
    }

    fn each(&self, count: u32, request: fn(&Self, u32) -> PlannedRequest) -> Requests {
        let workload = self.clone();
        Box::new((0..count).map(move |number| Ok(request(&workload, number))))
    }

    /// `first` is the position of the first request, counting the warm-ups.
    fn add_generated_images(&self, requests: Requests, first: u32) -> Requests {
        let Some(Images { per_request, width, height, .. }) = self.images else { return requests };
        let seed = self.seed;
        let images_at = move |position: u32| {
            let indexes = position * per_request..(position + 1) * per_request;
            Ok(indexes.map(|index| Image::Generated { seed, index, width, height }).collect())
        };
        add_images(requests, (first..).map(images_at))
    }
}

fn add_images(
    requests: Requests,
    images: impl Iterator<Item = io::Result<Vec<Image>>> + Send + 'static,
) -> Requests {
    Box::new(requests.zip(images).map(|(request, images)| {
        let mut request = request?;
        if let Prompt::Chat { messages, .. } = &mut request.prompt
            && let Some(message) = messages.last_mut()
        {
            message.parts.splice(..0, images?.into_iter().map(Part::Image));
        }
        Ok(request)
    }))
}
