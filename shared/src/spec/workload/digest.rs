//! The digests that identify a workload. Stored results are matched by them.

use std::fmt::Write as _;

use super::{
    Arrival, Batches, Conversations, Images, Prompts, Trace, Varied, Workload, builtin,
    encode_prompts, filler, gsm8k,
};
use crate::base::digest::Digest;

impl Workload {
    /// Identifies the work, whatever the model. The hashed text is written out here, so the digest
    /// depends on no platform or serialiser. The name, timeouts and goodput limits are left out. A
    /// field that is added later must be left out while it has its default value.
    pub fn digest(&self) -> Digest {
        let mut text = format!("{} {}\n", self.kind(), identify(self.prompts));
        for (key, value) in [
            ("requests", self.requests.to_string()),
            ("warmup", self.warmup.to_string()),
            ("output_tokens", self.output_tokens.to_string()),
            ("arrival", self.arrival.kind().to_string()),
            ("rate", optional(self.arrival.rate())),
            ("concurrency", self.concurrency.to_string()),
            ("max_seconds", optional(self.max_seconds)),
            ("temperature", self.sampling.temperature.abs().to_string()),
            ("top_p", self.sampling.top_p.to_string()),
            ("cache", self.cache.to_string()),
            ("seed", self.seed.to_string()),
        ] {
            let _ = writeln!(text, "{key} {value}");
        }
        if let Some(burstiness) = self.arrival.burstiness() {
            let _ = writeln!(text, "burstiness {burstiness}");
        }
        if let Some(Images { per_request, width, height, given }) = self.images {
            let _ = writeln!(text, "images {per_request} {width}x{height} {}", optional(given));
        }
        Digest::of(text)
    }

    /// Identifies the work without its load (requests, concurrency, rate, speed and time cap). A
    /// higher load uses more prompts, so listed prompts are identified by what they were taken from.
    pub fn family(&self) -> Digest {
        let mut prompts = self.prompts;
        let grows_with_load = !matches!(prompts, Prompts::Questions(_) | Prompts::Trace(_));
        if let Some(listed) = prompts.artifact_mut().filter(|_| grows_with_load) {
            *listed = self.prompt_source(*listed);
        }
        let given = Digest::of("given images");
        let unloaded = Self {
            prompts,
            images: self
                .images
                .map(|images| Images { given: images.given.map(|_| given), ..images }),
            concurrency: 1,
            arrival: Arrival::CLOSED,
            max_seconds: None,
            ..self.clone()
        };
        let unloaded = Self { requests: 1, ..unloaded.with_entries(1).with_speed(1.0) };
        let bursts = self.arrival.burstiness().map(|shape| format!(" {shape}")).unwrap_or_default();
        Digest::of(format!("{} {}{bursts}", unloaded.digest(), self.arrival.kind()))
    }

    fn prompt_source(&self, listed: Digest) -> Digest {
        let is_builtin = || {
            let prompts = builtin::prompts(self.requests);
            prompts.is_ok_and(|prompts| Digest::of(encode_prompts(&prompts)) == listed)
        };
        match (self.source_digest, &self.dataset) {
            (Some(digest), _) => digest,
            (None, Some(dataset)) => Digest::of(&dataset.origin),
            (None, None) if is_builtin() => Digest::of("the built-in prompts"),
            // Release 0.1 kept nothing of a plan's `prompt` that is the same at every load.
            (None, None) => Digest::of("an unknown prompt"),
        }
    }
}

/// The rest of the first hashed line, after the kind. What an artifact determines is left out.
fn identify(prompts: Prompts) -> String {
    match prompts {
        Prompts::Listed(artifact) => artifact.to_string(),
        Prompts::Questions(artifact) => format!("{artifact} {}", gsm8k::digest()),
        Prompts::Native { prompt_tokens, depth } => format!("{prompt_tokens} {depth}"),
        Prompts::GeneratedTokens(tokens) => format!("{tokens} {}", filler::digest()),
        Prompts::Varied(Varied {
            prompt_tokens,
            output_tokens,
            prefix_tokens,
            prefixes,
            depth,
        }) => {
            let lengths = [prompt_tokens, output_tokens].map(|lengths| {
                let normal = [lengths.mean, lengths.stddev].map(optional).join(" ");
                format!("{} {} {normal}", lengths.min, lengths.max)
            });
            format!("{} {prefix_tokens} {prefixes} {depth} {}", lengths.join(" "), filler::digest())
        }
        Prompts::Conversations(Conversations {
            artifact,
            sessions,
            history,
            think_seconds,
            max_turns,
            ..
        }) => {
            let think_seconds = optional(think_seconds.map(f64::abs));
            format!("{artifact} {sessions} {history} {think_seconds} {}", optional(max_turns))
        }
        Prompts::Trace(Trace { artifact, speed, scale, .. }) => {
            format!("{artifact} {speed} {scale} {}", filler::digest())
        }
        Prompts::Graded(graded) => format!("{} {}", graded.artifact, graded.grader),
        Prompts::Embeddings(batches) | Prompts::Reranks(batches) => match batches {
            Batches { size, artifact: Some(artifact), .. } => format!("{size} {artifact}"),
            Batches { size, tokens, .. } => {
                format!("{size} {} {}", optional(tokens), filler::digest())
            }
        },
    }
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or("none".to_owned(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    #[test]
    fn a_digest_is_the_hash_of_the_documented_text() {
        let prompts = encode_prompts(&["Grüß \"dich\"\n".to_owned()]);
        assert_eq!(prompts, "\"Grüß \\\"dich\\\"\\n\"\n".as_bytes());
        let prompts = Digest::of(prompts);
        let workload = Workload { prompts: Prompts::Listed(prompts), ..fixtures::workload() };
        let text = format!(
            "serving {prompts}\nrequests 2\nwarmup 1\noutput_tokens 11\narrival closed\nrate none\n\
             concurrency 1\nmax_seconds none\ntemperature 0\ntop_p 1\ncache cold\nseed 0\n"
        );
        assert_eq!(workload.digest(), Digest::of(text));
    }

    /// Stored results are matched by digest, so a change here splits every user's history.
    #[test]
    fn digests_do_not_drift() {
        let builtin = Digest::of(encode_prompts(&builtin::prompts(1000).unwrap()));
        assert_eq!(&fixtures::workload().digest().hex()[..16], "8cbbdc19f4ed71db");
        assert_eq!(&builtin.hex()[..16], "0baeb39db8251bd4");
    }

    #[test]
    fn only_the_work_changes_a_digest() {
        let base = fixtures::workload();
        assert_eq!(Workload { name: "other".into(), ..base.clone() }.digest(), base.digest());
        assert_ne!(Workload { seed: 1, ..base.clone() }.digest(), base.digest());
    }
}
