//! Checks that a workload is within the limits, and that its parts go together.

use super::{
    ArrivalKind, Batches, Cache, Conversations, Images, Kind, Prompts, Timeouts, Trace, Varied,
    Workload,
};
use crate::base::{
    keyword::Keyword as _,
    limits::{self, check_name, within},
    text::Invalid,
};

impl Workload {
    pub fn check(&self) -> Result<(), Invalid> {
        check_name(&self.name)?;
        self.cache.known()?;
        within("requests", self.requests, &limits::REQUESTS)?;
        within("warmup", self.warmup, &limits::WARMUP)?;
        if self.info().generates() && !self.info().uses_engine_tool() {
            within("output_tokens", self.output_tokens, &limits::OUTPUT_TOKENS)?;
        }
        within("concurrency", self.concurrency, &limits::CONCURRENCY)?;
        within("seed", self.seed, &limits::SEED)?;
        within("temperature", self.sampling.temperature, &limits::TEMPERATURE)?;
        within("top_p", self.sampling.top_p, &limits::TOP_P)?;
        self.check_prompts()?;
        self.check_cache()?;
        self.images.map_or(Ok(()), |images| self.check_images(images))?;
        require(
            (self.arrival.kind() == ArrivalKind::Trace) == (self.kind() == Kind::Trace),
            "only a trace has arrival \"trace\", and it has no other",
        )?;
        let Timeouts { first_token_seconds, idle_seconds, request_seconds, grace_seconds } =
            self.timeouts;
        [first_token_seconds, idle_seconds, request_seconds, grace_seconds]
            .into_iter()
            .chain(self.max_seconds)
            .try_for_each(|seconds| within("a time limit", seconds, &limits::SECONDS).map(drop))
    }

    fn check_prompts(&self) -> Result<(), Invalid> {
        match self.prompts {
            Prompts::Listed(_) | Prompts::Questions(_) | Prompts::Graded(_) => Ok(()),
            Prompts::GeneratedTokens(tokens) => {
                within("prompt_tokens", tokens, &limits::PROMPT_TOKENS)?;
                self.check_total("prompt_tokens x requests", tokens.into())
            }
            Prompts::Native { prompt_tokens, depth } => {
                for tokens in [prompt_tokens, depth, self.output_tokens] {
                    within("a length", tokens, &limits::NATIVE_TOKENS)?;
                }
                require(
                    prompt_tokens > 0 || self.output_tokens >= 2,
                    "that leaves nothing to measure; raise one of the lengths",
                )
            }
            Prompts::Varied(varied) => self.check_varied(varied),
            Prompts::Conversations(Conversations { sessions, think_seconds, .. }) => {
                within("sessions", sessions, &(1..=self.requests))?;
                within("think_seconds", think_seconds.unwrap_or(0.0), &limits::THINK_SECONDS)?;
                Ok(())
            }
            Prompts::Trace(trace) => check_trace(trace),
            Prompts::Embeddings(batches) | Prompts::Reranks(batches) => self.check_batches(batches),
        }
    }

    fn check_varied(&self, varied: Varied) -> Result<(), Invalid> {
        let Varied { prompt_tokens, output_tokens, prefix_tokens, prefixes, depth } = varied;
        prompt_tokens.check("prompt_tokens", &limits::PROMPT_TOKENS)?;
        output_tokens.check("output_tokens", &(1..=self.output_tokens))?;
        within("depth", depth, &(0..=limits::PROMPT_TOKENS.end() - prompt_tokens.max))?;
        within("prefixes", prefixes, &limits::REQUESTS)?;
        if prefix_tokens > prompt_tokens.min {
            return Err(Invalid(format!(
                "`prefix_tokens` is a part of `prompt_tokens`, so it can be at most {}",
                prompt_tokens.min
            )));
        }
        require(depth == 0 || prefix_tokens == 0, "give `depth` or `prefix_tokens`, not both")?;
        require(prefixes == 1 || prefix_tokens > 0, "`prefixes` needs `prefix_tokens`")?;
        require(
            depth == 0 || self.cache.is_on(),
            "`depth` is loaded once into the cache, so the cache cannot be cold",
        )?;
        self.check_total("prompt_tokens x requests", (prompt_tokens.max + depth).into())
    }

    fn check_batches(&self, batches: Batches) -> Result<(), Invalid> {
        within("batch_size", batches.size, &limits::BATCH_SIZE)?;
        match (batches.tokens, batches.artifact) {
            (None, Some(_)) => Ok(()),
            (Some(tokens), None) => {
                within("prompt_tokens", tokens, &limits::PROMPT_TOKENS)?;
                let batch_tokens = u64::from(tokens) * u64::from(batches.size);
                let most = u64::from(*limits::PROMPT_TOKENS.end());
                within("prompt_tokens x batch_size", batch_tokens, &(1..=most))?;
                self.check_total("prompt_tokens x batch_size x requests", batch_tokens)
            }
            _ => Err(Invalid::new("give `prompt_tokens` or a `dataset`, not both")),
        }
    }

    fn check_total(&self, what: &str, tokens_per_request: u64) -> Result<(), Invalid> {
        let total = tokens_per_request * u64::from(self.requests + self.warmup);
        within(what, total, &limits::GENERATED_TOKENS).map(drop)
    }

    fn check_cache(&self) -> Result<(), Invalid> {
        match (self.cache, self.prompts.share_prefixes()) {
            (Cache::Shared, false) => Err(Invalid::new(
                "cache = \"shared\" needs prompts that start alike: a conversation, a trace, \
                 `prefix_tokens` or `depth`",
            )),
            (Cache::Warm, true) => Err(Invalid::new("these prompts need cache = \"shared\"")),
            _ => Ok(()),
        }
    }

    fn check_images(&self, images: Images) -> Result<(), Invalid> {
        require(
            matches!(self.kind(), Kind::Serving | Kind::Fixed)
                && self.cache == Cache::Cold
                && !self.prompts.share_prefixes(),
            "`images` go with a serving or fixed workload that has a cold cache and no prefix",
        )?;
        within("images", images.per_request, &limits::IMAGES)?;
        for side in [images.width, images.height] {
            within("a side of `image_size`", side, &limits::IMAGE_PIXELS)?;
        }
        let generated = self.warmup + if images.given.is_some() { 0 } else { self.requests };
        let factors = [images.width, images.height, images.per_request, generated];
        let pixels: u64 = factors.into_iter().map(u64::from).product();
        within("the pixels of a round's images", pixels, &(0..=limits::GENERATED_PIXELS)).map(drop)
    }
}

fn check_trace(trace: Trace) -> Result<(), Invalid> {
    within("speed", trace.speed, &limits::SPEED)?;
    within("scale", trace.scale, &limits::SCALE)?;
    let longest = trace.scaled(trace.longest_prompt);
    let total = (trace.input_tokens as f64 * trace.scale) as u64;
    let seconds = trace.seconds / trace.speed;
    for (what, value, limit, fix) in [
        (
            "tokens in one prompt",
            longest.into(),
            u64::from(*limits::PROMPT_TOKENS.end()),
            "lower `scale`",
        ),
        ("prompt tokens", total, *limits::GENERATED_TOKENS.end(), "lower `scale` or `requests`"),
        (
            "seconds",
            seconds as u64,
            *limits::SECONDS.end() as u64,
            "raise `speed` or set `max_idle_seconds`",
        ),
    ] {
        if value > limit {
            return Err(Invalid(format!(
                "the trace has {value} {what}, and the limit is {limit}; {fix}"
            )));
        }
    }
    Ok(())
}

fn require(holds: bool, message: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(message)) }
}
