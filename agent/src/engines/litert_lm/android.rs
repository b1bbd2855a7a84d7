//! Runs LiteRT-LM on a phone, where it is one program and has no server.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use regatta_shared::{base::digest::Digest, spec::engine::EngineFacts};

use super::{
    android_log::{check_backend, iterations, split_thought},
    options::{BENCHMARK_SETTINGS, Options},
};
use crate::{
    engines::{
        adapter::{Answered, PromptRunner, StartContext, Tool},
        target::{GenerationParams, TOP_K},
    },
    executor::LocalFile,
    process::Invocation,
};

/// Plain `litert_lm_main` accepts the same flags, but ignores the lengths.
pub(super) const PROGRAM: &str = "litert_lm_advanced_main";
const PROMPT_FILE: &str = ".prompt";
/// The program takes what follows one of these in a prompt for the path of a file.
const FILE_TAGS: [&str; 2] = ["[image:", "[audio:"];

pub(super) struct Android<'a> {
    start: StartContext<'a>,
    options: Options,
    model: PathBuf,
}

impl<'a> Android<'a> {
    pub(super) async fn new(start: StartContext<'a>) -> anyhow::Result<Self> {
        let model = start.fetch_model().await?.remove(0);
        let model = LocalFile { name: "model.litertlm".to_owned(), ..model };
        let model = start.program.executor.stage(&model).await?;
        Ok(Self { start, options: Options::new(start, u64::MAX)?, model })
    }

    pub(super) fn tool(self) -> anyhow::Result<Tool> {
        let workload = &self.start.round.workload;
        let (prefill, decode) = self.options.benchmark_lengths(workload)?;
        // The cache of packed weights is off, as it is on a computer.
        let flags = args![
            format!("--benchmark_prefill_tokens={prefill}"),
            format!("--benchmark_decode_tokens={decode}"),
            format!("--num_iterations={}", workload.warmup + workload.requests),
            "--disable_cache=true",
        ];
        let facts = self.facts_with(&flags);
        let invocation = self.command().args(flags);
        let warmup = workload.warmup as usize;
        let backend = self.options.backend;
        let read = move |_: &str, log: &str| {
            check_backend(&backend, log)?;
            Ok((iterations(log)?.into_iter().skip(warmup).collect(), facts))
        };
        Ok(Tool { invocation, settings: BENCHMARK_SETTINGS, read: Box::new(read) })
    }

    fn command(&self) -> Invocation {
        let model = format!("--model_path={}", self.model.display());
        self.start.program.command().arg(model).args(self.common_flags())
    }

    fn common_flags(&self) -> Vec<String> {
        let Options { backend, threads, context } = &self.options;
        args![
            format!("--backend={backend}"),
            format!("--num_cpu_threads={threads}"),
            format!("--max_num_tokens={context}"),
            "--benchmark",
            "--async=false",
        ]
    }

    fn facts_with(&self, flags: &[String]) -> EngineFacts {
        let flags = [&self.common_flags()[..], flags].concat().join(" ");
        self.options.facts(format!("{PROGRAM} --model_path=MODEL {flags}"))
    }

    /// A prompt goes to the phone as a file, so no shell ever reads it.
    async fn stage_prompt(&self, prompt: &str) -> anyhow::Result<PathBuf> {
        ensure!(
            FILE_TAGS.iter().all(|tag| !prompt.contains(tag)),
            "a prompt has `[image:` or `[audio:` in it, which {PROGRAM} would take for a file on \
             the phone; leave that prompt out"
        );
        let path = self.start.workspace.folder().join(PROMPT_FILE);
        fs::write(&path, prompt)?;
        let file = LocalFile { name: PROMPT_FILE.to_owned(), path, digest: Digest::of(prompt) };
        self.start.program.executor.stage(&file).await
    }
}

#[async_trait]
impl PromptRunner for Android<'_> {
    async fn answer(
        &self,
        prompt: &str,
        params: GenerationParams,
    ) -> anyhow::Result<Option<Answered>> {
        let StartContext { workspace, round, program, .. } = self.start;
        let file = self.stage_prompt(prompt).await?;
        // With a cache, only the round's first prompt waits for the weights to be packed.
        let command = self.command().args(generation_flags(params)).args([
            format!("--input_prompt_file={}", file.display()),
            format!("--cache_dir={}", program.executor.folder().display()),
        ]);
        let process = workspace.spawn(&program.executor, command.capture_stdout(), None).await?;
        let limit = Duration::from_secs_f64(round.workload.timeouts.request_seconds);
        let ended = process.wait(limit).await;
        let log = process.log();
        let stdout = process.read_stdout()?;
        process.stop().await;
        if ended.is_err() && log.contains("Input token ids are too long") {
            return Ok(None);
        }
        ended?;

        check_backend(&self.options.backend, &log)?;
        // The log repeats the reply before the figures, so only the last figures are the engine's.
        let last = log.rfind("BenchmarkInfo:").map_or("", |start| &log[start..]);
        let work = iterations(last)?.pop().with_context(|| format!("{PROGRAM} gave no figures"))?;
        let used = u64::from(work.prompt_tokens) + u64::from(work.output_tokens);
        let (has_thought, text) = split_thought(&stdout);
        Ok(Some(Answered {
            text: text.to_owned(),
            has_thought,
            at_limit: work.output_tokens >= params.output_tokens || used >= self.options.context,
            work,
        }))
    }

    fn facts(&self) -> EngineFacts {
        let mut flags = generation_flags((&self.start.round.workload).into());
        flags.push("--input_prompt_file=PROMPT".to_owned());
        self.facts_with(&flags)
    }
}

/// Without these flags, the sampler would be whichever the model's bundle names.
fn generation_flags(params: GenerationParams) -> Vec<String> {
    let mut flags = args![format!("--max_output_tokens={}", params.output_tokens)];
    flags.extend(if params.is_greedy() {
        args!["--sampler_top_k=1"]
    } else {
        args![
            format!("--sampler_top_k={TOP_K}"),
            format!("--sampler_top_p={}", params.sampling.top_p),
            format!("--sampler_temperature={}", params.sampling.temperature),
            format!("--sampler_seed={}", params.seed),
        ]
    });
    flags
}
