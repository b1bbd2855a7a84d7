//! The adapter for llama.cpp's `llama-server`.

mod bench;
mod builds;
mod conflicts;
mod devices;
mod facts;
mod flags;
#[cfg(test)]
mod refusal_tests;
mod requests;
mod reserved;
mod server;
mod speculation;

use std::{path::PathBuf, time::Instant};

use anyhow::ensure;
use async_trait::async_trait;
use regatta_shared::{
    base::warning::{Code, Warning},
    spec::{
        engine::{Abilities, arguments},
        engine_kind::{BuildInfo, DefaultFor, EngineKind, PrivateKind, Registry},
        model::Format,
        settings::Setting,
    },
};

use self::flags::Flags;
pub(super) use self::{
    conflicts::check_cache_types,
    facts::{facts_in_log, facts_in_props},
    reserved::check_variables,
    speculation::check_prompts,
};
pub(crate) use self::{flags::pre_tokenizer_flags, server::Server};
use super::{
    adapter::{Adapter, Ready, StartContext, Tool, slots},
    logs::between,
};
use crate::{executor::LocalFile, process::parse_plain_error};

pub(crate) const NAME: &str = "llama-cpp";
pub(crate) const PRIVATE: PrivateKind = PrivateKind {
    registry: Registry::CondaForge,
    package: "llama.cpp",
    version: "9222",
    platforms: &["linux-64", "linux-aarch64", "osx-arm64", "osx-64"],
    program: "llama-server",
    has_releases: true,
    settings: &[
        Setting::Parallel,
        Setting::Context,
        Setting::Threads,
        Setting::GpuLayers,
        Setting::Batch,
        Setting::MicroBatch,
        Setting::FlashAttention,
        Setting::CacheTypeK,
        Setting::CacheTypeV,
        Setting::ContinuousBatching,
        Setting::Poll,
        Setting::CacheRam,
        Setting::Thinking,
        Setting::Speculation,
        Setting::DraftModel,
        Setting::DraftTokens,
        Setting::DraftMinTokens,
        Setting::DraftMinProbability,
        Setting::DraftGpuLayers,
        Setting::NgramSize,
        Setting::CpuMoeLayers,
        Setting::OverrideTensor,
        Setting::TensorParallel,
        Setting::PipelineParallel,
        Setting::SplitMode,
        Setting::TensorSplit,
        Setting::MainGpu,
    ],
    abilities: Abilities {
        format: Some(Format::Gguf),
        split_files: true,
        cache_off: true,
        native: true,
        native_depth: true,
        images: true,
        embeddings: true,
        rerank: true,
    },
    spills_to_ram: false,
    build: BuildInfo {
        release_urls: &["https://github.com/ggml-org/llama.cpp/releases/download/*"],
        releases: Some(&builds::RELEASES),
        cmake: Some(&builds::CMAKE),
        image_folder: "/app",
        program_prefix: "llama-",
        tools: &[bench::PROGRAM],
        library_prefixes: &["libggml", "libllama", "libmtmd"],
        hidden_variables: &["LLAMA_"],
        parse_error: Some(parse_error),
        takes_args: true,
        check: |engine| conflicts::check(&engine.settings).and_then(|()| reserved::check(engine)),
        ..BuildInfo::PLAIN
    },
};

/// A draft model's folder within the scratch folder. Its file may have the same name as the model's.
const DRAFT_FOLDER: &str = ".draft";

pub(super) struct LlamaCpp;

#[async_trait]
impl Adapter for LlamaCpp {
    fn kind(&self) -> EngineKind {
        let default_for = Some(DefaultFor::File(Format::Gguf));
        EngineKind { name: NAME, private: Some(PRIVATE), existing: None, default_for }
    }

    fn parse_version(&self, output: &str) -> Option<String> {
        between(output, "version:", '\n').map(str::to_owned)
    }

    fn phone_program(&self) -> Option<&'static str> {
        Some(PRIVATE.program)
    }

    async fn start(&self, context: StartContext<'_>) -> anyhow::Result<Ready> {
        let StartContext { workspace, round, program, .. } = context;
        let settings = &round.engine.settings;
        let cache = round.workload.cache;
        // With these settings the server crashes, sometimes before it has logged the cause.
        ensure!(
            Setting::FlashAttention.flag_in(settings) != Some(false)
                || !Setting::CacheTypeV.word_in(settings).is_some_and(|word| word.contains('q')),
            "a quantised `cache_type_v` needs `flash_attention`"
        );
        speculation::check_prompts(context).await?;
        let flags = Flags::for_round(context, || program.command()).await?;
        let mut arguments = flags.for_server(settings, slots(round), context.threads(), cache);
        arguments.extend(flags.for_speculation(settings)?);
        let operation = round.workload.info().operation;
        arguments.extend(Flags::for_operation(settings, slots(round), operation));
        // In a `native` round the server only answers the canary, and `args` are for llama-bench.
        if !round.workload.info().uses_engine_tool() {
            arguments.extend(round.engine.args.clone());
        }
        let files = context.fetch_model().await?;
        let paths = program.stage_files(&files).await?;
        let mut command = [args!["llama-server", "-m", files[0].name], arguments.clone()].concat();
        // A job is skipped if it has images and its model has no projector, which is the last file.
        if round.workload.has_images() {
            let last = files.len() - 1;
            arguments.extend(args!["--mmproj", paths[last].display()]);
            command.extend(args!["--mmproj", files[last].name]);
        }
        if let Some((path, name)) = stage_draft_model(context).await? {
            arguments.extend(args!["-md", path.display()]);
            command.extend(args!["-md", name]);
        }

        workspace.progress.phase("starting llama-server");
        let started = Instant::now();
        let server = Server::start(workspace, program, &paths[0], &arguments).await?;
        let load_ms = Some(server.ready_at.duration_since(started).as_secs_f64() * 1e3);

        let log = server.process.log();
        let mut facts = facts::facts(&log, &server.props);
        devices::check_all_used(&round.device, &facts, &log)?;
        facts.settings.extend(speculation::confirm(&server.api, settings, &log).await?);
        // A package names the commit of its recipe, which is not a commit of llama.cpp.
        facts.commit.take_if(|_| program.version.is_some());
        facts.command = Some(arguments::describe(&command));
        let warnings = Vec::from_iter(config_file_warning(&log));
        let target = requests::target(&server.api, round);
        Ok(Ready { target, facts, load_ms, process: Some(server.process), warnings })
    }

    async fn tool(&self, context: StartContext<'_>) -> anyhow::Result<Tool> {
        bench::tool(context).await
    }
}

/// Returns the draft model's path and the name of its file, if the round has a draft model.
async fn stage_draft_model(context: StartContext<'_>) -> anyhow::Result<Option<(PathBuf, String)>> {
    let Some(source) = context.round.engine.draft_model() else { return Ok(None) };
    let files = context.workspace.fetch_files(&source.files).await?;
    let in_folder = |file: &LocalFile| LocalFile {
        name: format!("{DRAFT_FOLDER}/{}", file.name),
        ..file.clone()
    };
    let staged: Vec<_> = files.iter().map(in_folder).collect();
    let path = context.program.stage_files(&staged).await?.remove(0);
    Ok(Some((path, files[0].name.clone())))
}

/// Newer builds read flags from a file in `/etc` and from one in the user's home, unasked.
fn config_file_warning(log: &str) -> Option<Warning> {
    let file = between(log, "using config file:", '\n')?;
    Some(Warning::new(
        Code::SettingChanged,
        format!("llama-server also took settings from {file}, which the result does not show"),
        "move that file away, and put its settings in the plan",
    ))
}

/// Newer builds log an error as `TIME E MESSAGE`, and older builds as plain text.
fn parse_error(line: &str) -> Option<&str> {
    let error = match line.split_once(" E ") {
        Some((time, message)) if !time.contains(' ') => message,
        // This is logged as a warning, and the error that follows it names no cause.
        _ if line.ends_with("doesn't contain MTP layers") => line.rsplit(": ").next()?,
        _ => parse_plain_error(line)?,
    };
    // The step that fits a model to memory fails first, but the real load logs the better cause.
    (!error.trim_start().starts_with("common_fit_params")).then_some(error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::failure_cause;

    #[test]
    fn settings_from_a_config_file_are_reported() {
        let warning = config_file_warning("I using config file: /etc/llama.cpp/config.ini\n");
        assert!(warning.unwrap().message.contains("from /etc/llama.cpp/config.ini,"));
        assert_eq!(config_file_warning("I model loaded\n"), None);
    }

    #[test]
    fn a_model_without_mtp_layers_is_named_as_the_cause() {
        let cause = "context type MTP requested but model doesn't contain MTP layers";
        let log =
            format!("0.38 W llama_init_from_model: {cause}\n0.39 E failed to create MTP context");
        assert_eq!(failure_cause(&log, parse_error), cause);
    }

    #[test]
    fn the_cause_is_found_in_real_failures() {
        let failures = include_str!("../../../../tests/captures/llama-cpp/startup-failures.txt");
        let causes: Vec<_> = failures
            .split("$ llama-server")
            .skip(1)
            .map(|log| failure_cause(log, parse_error))
            .collect();
        let expected = [
            "invalid argument: --bogus",
            "No such file or directory",
            "invalid magic characters",
            "model is corrupted or incomplete",
            "unknown value for --flash-attn",
            "V cache quantization requires flash_attn",
            "invalid device: CUDA0",
            "invalid argument: --ctx-size",
            "couldn't bind HTTP server socket",
        ];
        assert_eq!(causes.len(), expected.len());
        for (cause, expected) in causes.iter().zip(expected) {
            assert!(cause.contains(expected), "{cause}");
        }
    }
}
