//! The requests of workloads whose text is generated from the seed.

use crate::{
    base::limits,
    spec::{
        conversation::Part,
        workload::{
            Cache, Workload,
            kind::Operation,
            lengths::Lengths,
            prompts::{Prompts, Varied},
            request::{PlannedRequest, Prompt},
            words::{Source, Stretch, Words},
        },
    },
};

/// The length of a generated query, which is about that of a search.
const QUERY_TOKENS: usize = 12;

pub(super) fn measured(workload: &Workload, number: u32) -> PlannedRequest {
    let seed = workload.seed;
    if let Prompts::Embeddings(batches) | Prompts::Reranks(batches) = workload.prompts {
        return batch(workload, number, Source::Request(number), batches.tokens.unwrap_or(0));
    }
    let varied = varied(workload);
    let tokens = varied.prompt_tokens.draw("prompt", seed, number);
    let prompt = if varied.shared_tokens() == 0 {
        filler(workload, workload.warmup + number, tokens)
    } else {
        let prefix = number % varied.prefixes;
        let is_cached = varied.depth > 0 || number >= varied.prefixes;
        let stretch = Stretch {
            source: Source::Prefix(prefix),
            tokens: varied.shared_tokens(),
            own_tokens: 0,
        };
        Prompt::Words(Words {
            stretches: vec![stretch],
            shared_tokens: if is_cached { stretch.tokens } else { 0 },
            root: prefix,
            ..Words::alone(seed, Source::Request(number), varied.depth + tokens)
        })
    };
    PlannedRequest::alone(number, prompt, varied.output_tokens.draw("reply", seed, number))
}

/// A warm-up of a `fixed` workload.
pub(super) fn warmup(workload: &Workload, number: u32) -> PlannedRequest {
    let seed = workload.seed;
    let varied = varied(workload);
    let tokens = varied.prompt_tokens.draw("warm-up prompt", seed, number);
    let prompt = match varied.shared_tokens() {
        0 => filler(workload, number, tokens),
        _ => Prompt::Words(Words::alone(seed, Source::Warmup(number), tokens)),
    };
    PlannedRequest::alone(number, prompt, varied.output_tokens.draw("warm-up reply", seed, number))
}

pub(super) fn primer(seed: u32, depth: u32) -> PlannedRequest {
    let tokens = depth.max(*limits::PROMPT_TOKENS.start());
    PlannedRequest::alone(0, Prompt::Words(Words::alone(seed, Source::Prefix(0), tokens)), 1)
}

/// A request to embed or rank texts of `tokens` words each.
pub(super) fn batch(
    workload: &Workload,
    number: u32,
    source: Source,
    tokens: u32,
) -> PlannedRequest {
    let mut words = source.words(workload.seed);
    let mut text = |count: usize| Vec::from_iter(words.by_ref().take(count)).join(" ");
    let texts = (0..workload.batch_size().unwrap_or(1)).map(|_| text(tokens as usize)).collect();
    let prompt = match workload.info().operation {
        Operation::Rerank => Prompt::Rerank { query: text(QUERY_TOKENS), documents: texts },
        _ => Prompt::Embed { inputs: texts },
    };
    PlannedRequest::alone(number, prompt, 0)
}

/// `position` counts the warm-ups too. With a warm cache, every request has the same text.
fn filler(workload: &Workload, position: u32, tokens: u32) -> Prompt {
    let index = if workload.cache == Cache::Warm { 0 } else { position };
    Prompt::of_user(Part::Filler { seed: workload.seed, index, tokens })
}

/// Any `fixed` workload in its general form.
fn varied(workload: &Workload) -> Varied {
    if let Prompts::Varied(varied) = workload.prompts {
        return varied;
    }
    let exactly = |tokens| Lengths::uniform(tokens, tokens);
    Varied {
        prompt_tokens: exactly(workload.prompts.tokens().unwrap_or(0)),
        output_tokens: exactly(workload.output_tokens),
        prefix_tokens: 0,
        prefixes: 1,
        depth: 0,
    }
}
