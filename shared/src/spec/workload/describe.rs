//! Describes a workload for people.

use super::{ArrivalKind, Batches, Cache, Conversations, Images, Prompts, Trace, Varied, Workload};
use crate::base::text::{counted, figure};

impl Workload {
    /// Describes the requests and the load in one line.
    pub fn describe(&self) -> String {
        let output = self.output_tokens;
        let questions = counted(self.requests, "question");
        let mut phrases = vec![format!("{} a round", counted(self.requests, "request"))];
        match self.prompts {
            Prompts::Native { prompt_tokens, depth } => {
                let repeats = counted(self.requests, "repeat");
                let depth = if depth > 0 { format!(" at depth {depth}") } else { String::new() };
                return format!(
                    "{repeats} a round, {prompt_tokens} tokens in and {output} out{depth}, \
                     measured by the engine's own tool"
                );
            }
            Prompts::Questions(_) => {
                return format!("{questions}, greedy, up to {output} tokens out");
            }
            Prompts::Graded(graded) => {
                let grader = graded.grader;
                return format!(
                    "{questions} graded by `{grader}`, greedy, up to {output} tokens out"
                );
            }
            Prompts::Listed(_) => phrases.push(format!("up to {output} tokens out")),
            Prompts::GeneratedTokens(input) => {
                phrases.push(format!("{input} tokens in and {output} out"));
            }
            Prompts::Varied(varied) => phrases.push(describe_varied(varied)),
            Prompts::Conversations(conversations) => {
                phrases = self.describe_sessions(conversations);
            }
            Prompts::Trace(trace) => phrases.push(self.describe_trace(trace)),
            Prompts::Embeddings(batches) => {
                phrases.push(describe_batches(batches, "embeds", "text"))
            }
            Prompts::Reranks(batches) => {
                phrases.push(describe_batches(batches, "ranks", "document"))
            }
        }
        phrases.extend(self.images.map(describe_images));
        phrases.push(self.describe_arrival());
        match self.cache {
            Cache::Warm => phrases.push("warm cache".to_owned()),
            Cache::Cold if self.prompts.share_prefixes() => phrases.push("cold cache".to_owned()),
            _ => {}
        }
        phrases.join(", ")
    }

    fn describe_arrival(&self) -> String {
        let streams = self.streams();
        if let Some(Trace { seconds, speed, .. }) = self.trace() {
            let speed_up = if speed == 1.0 { String::new() } else { format!(" at speed {speed}") };
            return format!("recorded times over {} seconds{speed_up}", figure(seconds / speed));
        }
        match (self.arrival.kind(), self.arrival.rate(), self.arrival.burstiness()) {
            (_, Some(rate), Some(shape)) => format!("{rate} a second (burstiness {shape})"),
            (kind, Some(rate), None) => format!("{rate} a second ({kind})"),
            (ArrivalKind::AllAtOnce, ..) if streams == self.entries() => "all at once".to_owned(),
            _ => format!("{streams} at a time"),
        }
    }

    fn describe_sessions(&self, conversations: Conversations) -> Vec<String> {
        let Conversations { sessions, history, think_seconds, .. } = conversations;
        let mut phrases = vec![
            format!(
                "{} a round with {}",
                counted(sessions, "session"),
                counted(self.requests, "turn")
            ),
            format!("{history} history"),
        ];
        phrases.extend(conversations.has_tools.then(|| "tools".to_owned()));
        phrases.extend(conversations.has_images.then(|| "images".to_owned()));
        phrases.push(format!("up to {} tokens out", self.output_tokens));
        match think_seconds {
            Some(0.0) => {}
            Some(seconds) => phrases.push(format!("{seconds} s of think time")),
            None => phrases.push("recorded think times".to_owned()),
        }
        phrases
    }

    fn describe_trace(&self, trace: Trace) -> String {
        let sessions = trace.sessions.map(|count| counted(count, "session") + ", ");
        let scale = (trace.scale != 1.0).then(|| format!(" at scale {}", trace.scale));
        format!(
            "{}up to {} tokens in{} and {} out",
            sessions.unwrap_or_default(),
            trace.scaled_prompt(trace.longest_prompt),
            scale.unwrap_or_default(),
            self.output_tokens
        )
    }
}

fn describe_varied(varied: Varied) -> String {
    let Varied { prompt_tokens, output_tokens, prefix_tokens, prefixes, depth } = varied;
    let lengths = format!("{prompt_tokens} tokens in and {output_tokens} out");
    match (depth, prefix_tokens, prefixes) {
        (1.., ..) => format!("{lengths} at depth {depth}"),
        (_, 0, _) => lengths,
        (_, _, 1) => format!("{lengths}, with a shared prefix of {prefix_tokens}"),
        _ => format!("{lengths}, with {prefixes} shared prefixes of {prefix_tokens}"),
    }
}

fn describe_batches(batches: Batches, verb: &str, noun: &str) -> String {
    let length = batches.tokens.map(|tokens| format!(" of {tokens} tokens")).unwrap_or_default();
    format!("each {verb} {}{length}", counted(batches.size, noun))
}

fn describe_images(images: Images) -> String {
    let Images { per_request, width, height, given } = images;
    match given {
        Some(_) => format!("{} each", counted(per_request, "given image")),
        None => format!("{} of {width}x{height} each", counted(per_request, "image")),
    }
}
