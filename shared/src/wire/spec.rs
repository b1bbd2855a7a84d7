//! The messages for a frozen run.

use regatta_proto::v1::{self, launch, prompts, setting};

use super::{Wire, chosen, in_field};
use crate::{
    base::text::Invalid,
    spec::{
        canary,
        engine::{self, Launch},
        gguf, model, rounds, run,
        settings::Value,
        workload::{self, Arrival, Prompts},
    },
};

records! {
    run::RunSpec => RunSpec {
        name, rounds, agents, models, engines, workloads, plan, canary, devices, side_by_side, guard,
        spread, auto_rounds, remeasure, share_load
    }
    rounds::AutoRounds => AutoRounds { max_rounds, margin }
    run::Guard => Guard {
        wait_for_quiet_seconds, ignore_fit, memory_limit_mib, wait_for_agent_seconds, deadline_seconds
    }
    canary::Canary => Canary { repeats, cases }
    canary::Case => CanaryCase { name, prompt, max_tokens, check, expected, tools }
    canary::CanaryResult => CanaryResult { passed, failure }
    canary::Failure => CanaryFailure { case, kind, expected, reply }
    model::Model => Model { name, sources, quantize }
    model::ModelSource => ModelSource { format, origin, files }
    model::ModelFile => ModelFile { name, size_bytes, digest, url }
    model::Weights => Weights { files, recipe, shape }
    gguf::Shape => Shape {
        weights_bytes, active_bytes, prefill_weights, layers, key_values, value_values,
        sliding_window, max_context
    }
    model::Recipe => Recipe { quantize, pre_tokenizer, tools }
    engine::Engine => Engine {
        kind, label, launch, settings, abilities, env, overrides, args, draft_models, cmake,
        preferred_release
    }
    engine::Override => Override { agents, launch, settings, env, args, cmake, preferred_release }
    engine::release::Release => Release { tag, builds, unavailable, only_for_gpus }
    engine::release::ReleaseBuild => ReleaseBuild { name, platform, backend, cuda_major, archives }
    engine::source::Source => EngineSource { repository, reference, commit, snapshot, modified }
    engine::Abilities => Abilities {
        format, split_files, cache_off, native, native_depth, images, embeddings, rerank
    }
    engine::EngineFacts => EngineFacts {
        build, version, commit, cpu_features, device, settings, served_model, command, server,
        buffers, tensor_units
    }
    workload::Workload => Workload {
        name, prompts, requests, warmup, output_tokens, arrival, concurrency, max_seconds,
        sampling, cache, seed, goodput, timeouts, dataset, source_digest, images
    }
    workload::Images => Images { per_request, width, height, given }
    workload::Lengths => Lengths { min, max, mean, stddev }
    workload::Varied => VariedPrompts { prompt_tokens, output_tokens, prefix_tokens, prefixes, depth }
    workload::Conversations => Conversations {
        artifact, sessions, history, think_seconds, max_turns, has_tools, has_images
    }
    workload::Trace => Trace { artifact, speed, scale, sessions, seconds, input_tokens, longest_prompt }
    workload::Graded => GradedQuestions { artifact, grader, has_tools, has_images }
    workload::Batches => Batches { size, tokens, artifact }
    workload::Dataset => Dataset { origin, skipped, parts_left_out, prompt, prompt_sha256 }
    workload::Sampling => Sampling { temperature, top_p }
    workload::GoodputLimits => GoodputLimits { ttft_ms, tpot_ms, latency_ms }
    workload::Timeouts => Timeouts { first_token_seconds, idle_seconds, request_seconds, grace_seconds }
}

required!(Launch => Launch);
required!(Prompts => Prompts);
required!(Arrival => Arrival);

impl Wire<v1::Launch> for Launch {
    fn into_wire(self) -> v1::Launch {
        let kind = match self {
            Self::Package { version, platforms, pinned } => {
                launch::Kind::Package(launch::Package { version, platforms, pinned })
            }
            Self::Registered { name } => launch::Kind::Registered(launch::Registered { name }),
            Self::Archive { url, digest } => {
                launch::Kind::Archive(launch::Archive { url, digest: digest.to_string() })
            }
            Self::Image { reference } => launch::Kind::Image(launch::Image { reference }),
            Self::Release(release) => launch::Kind::Release(release.into_wire()),
            Self::Source(source) => launch::Kind::Source(source.into_wire()),
            Self::Installed => launch::Kind::Installed(launch::Installed {}),
            Self::Existing { url, api_key_env } => {
                launch::Kind::Existing(launch::Existing { url, api_key_env })
            }
        };
        v1::Launch { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Launch) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            launch::Kind::Package(package) => Self::Package {
                version: Wire::from_wire(package.version)?,
                platforms: Wire::from_wire(package.platforms)?,
                pinned: package.pinned,
            },
            launch::Kind::Registered(build) => {
                Self::Registered { name: Wire::from_wire(build.name)? }
            }
            launch::Kind::Archive(archive) => Self::Archive {
                url: Wire::from_wire(archive.url)?,
                digest: archive.digest.parse()?,
            },
            launch::Kind::Image(image) => {
                Self::Image { reference: Wire::from_wire(image.reference)? }
            }
            launch::Kind::Release(release) => Self::Release(Wire::from_wire(release)?),
            launch::Kind::Source(source) => Self::Source(Wire::from_wire(source)?),
            launch::Kind::Installed(_) => Self::Installed,
            launch::Kind::Existing(existing) => Self::Existing {
                url: Wire::from_wire(existing.url)?,
                api_key_env: Wire::from_wire(existing.api_key_env)?,
            },
        })
    }
}

impl Wire<v1::Setting> for Value {
    fn into_wire(self) -> v1::Setting {
        let value = match self {
            Self::Number(number) => setting::Value::Number(number),
            Self::Flag(flag) => setting::Value::Flag(flag),
            Self::Word(word) => setting::Value::Word(word),
        };
        v1::Setting { value: Some(value) }
    }

    fn from_wire(wire: v1::Setting) -> Result<Self, Invalid> {
        Ok(match chosen(wire.value)? {
            setting::Value::Number(number) => Self::Number(number),
            setting::Value::Flag(flag) => Self::Flag(flag),
            setting::Value::Word(word) => Self::Word(Wire::from_wire(word)?),
        })
    }
}

impl Wire<v1::Prompts> for Prompts {
    fn into_wire(self) -> v1::Prompts {
        let kind = match self {
            Self::Listed(digest) => prompts::Kind::Listed(digest.to_string()),
            Self::Questions(digest) => prompts::Kind::Questions(digest.to_string()),
            Self::Native { prompt_tokens, depth } => {
                prompts::Kind::Native(prompts::Native { prompt_tokens, depth })
            }
            Self::GeneratedTokens(tokens) => prompts::Kind::GeneratedTokens(tokens),
            Self::Varied(varied) => prompts::Kind::Varied(varied.into_wire()),
            Self::Conversations(conversations) => {
                prompts::Kind::Conversations(conversations.into_wire())
            }
            Self::Trace(trace) => prompts::Kind::Trace(trace.into_wire()),
            Self::Graded(graded) => prompts::Kind::Graded(graded.into_wire()),
            Self::Embeddings(batches) => prompts::Kind::Embeddings(batches.into_wire()),
            Self::Reranks(batches) => prompts::Kind::Reranks(batches.into_wire()),
        };
        v1::Prompts { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Prompts) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            prompts::Kind::Listed(digest) => Self::Listed(digest.parse()?),
            prompts::Kind::Questions(digest) => Self::Questions(digest.parse()?),
            prompts::Kind::Native(prompts::Native { prompt_tokens, depth }) => {
                Self::Native { prompt_tokens, depth }
            }
            prompts::Kind::GeneratedTokens(tokens) => Self::GeneratedTokens(tokens),
            prompts::Kind::Varied(varied) => Self::Varied(Wire::from_wire(varied)?),
            prompts::Kind::Conversations(conversations) => {
                Self::Conversations(Wire::from_wire(conversations)?)
            }
            prompts::Kind::Trace(trace) => Self::Trace(Wire::from_wire(trace)?),
            prompts::Kind::Graded(graded) => Self::Graded(Wire::from_wire(graded)?),
            prompts::Kind::Embeddings(batches) => Self::Embeddings(Wire::from_wire(batches)?),
            prompts::Kind::Reranks(batches) => Self::Reranks(Wire::from_wire(batches)?),
        })
    }
}

impl Wire<v1::Arrival> for Arrival {
    fn into_wire(self) -> v1::Arrival {
        v1::Arrival {
            kind: self.kind().to_string(),
            rate: self.rate(),
            burstiness: self.burstiness(),
        }
    }

    fn from_wire(wire: v1::Arrival) -> Result<Self, Invalid> {
        Self::new(wire.kind.parse()?, wire.rate)?.with_burstiness(wire.burstiness)
    }
}
