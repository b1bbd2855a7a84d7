//! llama.cpp's `llama-server`.

use std::{path::Path, sync::Arc, time::Instant};

use anyhow::{Context as _, ensure};
use futures_util::future::BoxFuture;
use regatta_load::decode::Protocol;
use regatta_shared::{
    engine::{Abilities, EngineFacts, EngineKind, PrivateKind},
    model::Format,
    settings::{Setting, Settings, Value},
    task::Round,
    workload::Cache,
};
use serde_json::{Value as Json, json};

use super::{
    Adapter, Api, Form, Program, Ready, Sizing, TOP_K, Target,
    readback::{between, cpu_features, number_after},
};
use crate::task::{Process, Site, command, output_of};

pub(crate) const PRIVATE: PrivateKind = PrivateKind {
    package: "llama.cpp",
    version: "9222",
    platforms: &["linux-64", "linux-aarch64", "osx-arm64", "osx-64"],
    program: "llama-server",
    settings: Setting::ALL,
    abilities: Abilities { format: Some(Format::Gguf), split_files: true, cache_off: true },
};

pub(crate) struct LlamaCpp;

impl Adapter for LlamaCpp {
    fn kind(&self) -> EngineKind {
        EngineKind { name: "llama-cpp", private: Some(PRIVATE), existing: None }
    }

    fn version_in(&self, output: &str) -> Option<String> {
        between(output, "version:", '\n').map(str::to_owned)
    }

    fn start<'a>(&self, site: &'a Site, round: &'a Round) -> BoxFuture<'a, anyhow::Result<Ready>> {
        Box::pin(start(site, round))
    }
}

async fn start(site: &Site, round: &Round) -> anyhow::Result<Ready> {
    let Round { engine, workload, .. } = round;
    let program = super::program(site, PRIVATE, &engine.launch).await?;
    let model =
        site.lay_out(&round.weights.as_ref().context("the round has no model")?.files).await?;
    let flags = Flags::of(&program).await?;
    let sizing = Sizing::of(round, &site.machine.hardware)?;
    let arguments = flags.for_round(&engine.settings, sizing, workload.cache);

    site.progress.phase("starting llama-server");
    let began = Instant::now();
    let server = Server::start(site, &program, &model[0].name, &arguments).await?;
    let load_ms = server.ready_at.duration_since(began).as_secs_f64() * 1e3;
    let mut facts = facts(&server.process.log(), &server.props);
    if let regatta_shared::engine::Launch::Package { version, .. } = &engine.launch {
        // A repackaged build calls itself number 1.
        facts.version = Some(version.clone());
    }
    facts.build = program.build;
    facts.command = Some(format!("llama-server -m {} {}", model[0].name, arguments.join(" ")));

    let fields = json!({
        "stream": true,
        "max_tokens": workload.output_tokens,
        "ignore_eos": workload.forces_length(),
        "cache_prompt": workload.cache == Cache::Warm,
        "temperature": workload.sampling.temperature,
        "top_p": workload.sampling.top_p,
        "top_k": TOP_K,
        "min_p": 0,
        "repeat_penalty": 1,
        "seed": workload.seed,
    });
    let url = server.api.url("/v1/completions");
    let target = Target {
        url,
        key: None,
        protocol: Protocol::OpenAi,
        fields,
        optional: &[],
        form: Form::Rendered,
    };
    Ok(Ready {
        target,
        facts,
        load_ms: Some(load_ms),
        process: Some(server.process),
        warnings: Vec::new(),
    })
}

/// The flags that a build takes, which change from release to release.
struct Flags {
    help: String,
}

impl Flags {
    async fn of(program: &Program) -> anyhow::Result<Self> {
        Ok(Self { help: output_of(&program.path, "--help").await? })
    }

    fn for_round(&self, settings: &Settings, sizing: Sizing, cache: Cache) -> Vec<String> {
        // Naming the slots gives each its own share of the context. Otherwise they fight over one.
        let mut line = format!("-np {} -c {}", sizing.slots, sizing.slots * sizing.slot_tokens);
        let mut add = |words: String| line.extend([" ", &words]);
        add(format!("-ngl {}", Setting::GpuLayers.number_in(settings).unwrap_or(999)));
        sizing.threads.into_iter().for_each(|threads| add(format!("-t {threads}")));
        for (setting, value) in settings {
            match (setting, value) {
                (Setting::Batch, _) => add(format!("-b {value}")),
                (Setting::MicroBatch, _) => add(format!("-ub {value}")),
                (Setting::CacheTypeK, _) => add(format!("-ctk {value}")),
                (Setting::CacheTypeV, _) => add(format!("-ctv {value}")),
                (Setting::FlashAttention, Value::Flag(on))
                    if self.help.contains("[on|off|auto]") =>
                {
                    add(format!("-fa {}", if *on { "on" } else { "off" }));
                }
                (Setting::FlashAttention, Value::Flag(true)) => add("-fa".to_owned()),
                _ => {}
            }
        }
        // Requests turn reuse off, but the copy in RAM would still be filled.
        let cache = (cache == Cache::Cold).then_some(("--cache-ram", "--cache-ram 0"));
        // Fitting would change what was not set. Builds as new as `--no-ui` show what is in effect
        // only at log level 4; older ones show it anyway, and at that level would log every token.
        let wanted = cache.into_iter().chain([("--fit ", "--fit off"), ("--no-ui", "-lv 4")]);
        self.known(wanted).for_each(|words| add(words.to_owned()));
        line.split(' ').map(str::to_owned).collect()
    }

    /// Of pairs of a sign in the help and some flags, the flags whose sign is there.
    fn known<'a>(
        &self,
        wanted: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> impl Iterator<Item = &'a str> {
        wanted.into_iter().filter(|(sign, _)| self.help.contains(sign)).map(|(_, flags)| flags)
    }
}

pub(crate) struct Server {
    api: Api,
    pub(crate) process: Arc<Process>,
    props: Json,
    ready_at: Instant,
}

impl Server {
    async fn start(
        site: &Site,
        program: &Program,
        model: &str,
        arguments: &[String],
    ) -> anyhow::Result<Self> {
        let (api, port) = Api::on_free_port()?;
        let model = site.folder().join(model);
        let mut command = command(&program.path);
        command.arg("-m").arg(&model).args(arguments).args([
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
        ]);
        let process = site.spawn(command)?;
        process.until_ready(|| async { api.get::<Json>("/health").await.is_ok() }).await?;
        let ready_at = Instant::now();
        let props: Json = api.get("/props").await?;
        let is_ours = props["model_path"].as_str().is_none_or(|path| Path::new(path) == model);
        ensure!(is_ours, "another server took port {port}; run it again");
        Ok(Self { api, process, props, ready_at })
    }

    /// A server that is only asked about a model's template and tokens, so it loads next to nothing.
    pub(crate) async fn for_tokens(
        site: &Site,
        program: &Program,
        model: &str,
        pre_tokenizer: Option<&str>,
    ) -> anyhow::Result<Self> {
        let flags = Flags::of(program).await?;
        let lean =
            [("--no-repack", "--no-repack"), ("--fit ", "--fit off"), ("--jinja", "--jinja")];
        let always = "-np 1 -c 256 -ngl 0 --no-warmup";
        let words = flags.known(lean).chain([always]).flat_map(|flags| flags.split(' '));
        let mut arguments: Vec<_> = words.map(str::to_owned).collect();
        arguments.extend(pre_tokenizer.into_iter().flat_map(pre_tokenizer_flags));
        Self::start(site, program, model, &arguments).await
    }

    /// A user's message in the model's own chat template.
    pub(crate) async fn apply_template(&self, message: &str) -> anyhow::Result<String> {
        let body = json!({"messages": [{"role": "user", "content": message}]});
        let rendered: Json = self.api.post("/apply-template", &body).await?;
        Ok(rendered["prompt"].as_str().context("the template gave no prompt")?.to_owned())
    }

    /// A text's tokens. `as_prompt` adds the start token, if the model has one.
    pub(crate) async fn tokenize(&self, text: &str, as_prompt: bool) -> anyhow::Result<Vec<u32>> {
        let mut answer: Json =
            self.api.post("/tokenize", &json!({"content": text, "add_special": as_prompt})).await?;
        Ok(serde_json::from_value(answer["tokens"].take())?)
    }

    /// The context that the model was trained for.
    pub(crate) async fn context_limit(&self) -> Option<u32> {
        let models: Json = self.api.get("/v1/models").await.ok()?;
        models["data"][0]["meta"]["n_ctx_train"]
            .as_u64()?
            .try_into()
            .ok()
            .filter(|limit| *limit > 0)
    }
}

pub(crate) fn pre_tokenizer_flags(name: &str) -> [String; 2] {
    ["--override-kv".to_owned(), format!("tokenizer.ggml.pre=str:{name}")]
}

/// What `/props` says, which is all that is known of a llama-server that somebody else runs.
pub(super) fn facts_in_props(props: &Json) -> EngineFacts {
    let build =
        props["build_info"].as_str().and_then(|build| build.strip_prefix('b')?.split_once('-'));
    let slots = props["total_slots"].as_u64();
    let context = props["default_generation_settings"]["n_ctx"].as_u64().zip(slots);
    let numbers = [
        (Setting::Parallel, slots),
        (Setting::Context, context.map(|(each, n)| each.saturating_mul(n))),
    ];
    EngineFacts {
        version: build.map(|(number, _)| number.to_owned()).filter(|number| number.len() > 1),
        commit: build.map(|(_, commit)| commit.to_owned()),
        settings: numbers
            .into_iter()
            .filter_map(|(key, n)| Some((key, Value::Number(n?))))
            .collect(),
        ..EngineFacts::default()
    }
}

fn facts(log: &str, props: &Json) -> EngineFacts {
    let mut facts = facts_in_props(props);
    let system = between(log, "system_info:", '\n').unwrap_or_default();
    let cpu = system.split_once("CPU :").map_or("", |(_, rest)| rest).split('|');
    let cpu = cpu.take_while(|flag| !flag.contains(':'));
    facts.cpu_features = cpu_features(cpu.filter_map(|flag| flag.trim().strip_suffix("= 1")));

    // With no GPU there is no such line. If buffers are not logged either, nothing is known.
    let layers = number_after(log, "offloaded ").or(log.contains("model buffer size").then_some(0));
    facts.device = match layers {
        Some(0) => Some("CPU".to_owned()),
        _ => between(log, "using device ", ')').map(|device| format!("{device})")),
    };
    let numbers = [
        (Setting::Threads, number_after(system, "n_threads =")),
        (Setting::GpuLayers, layers),
        (Setting::Batch, number_after(log, ": n_batch ")),
        (Setting::MicroBatch, number_after(log, ": n_ubatch ")),
    ];
    facts
        .settings
        .extend(numbers.into_iter().filter_map(|(key, n)| Some((key, Value::Number(n?)))));
    let flash = between(log, "Flash Attention was auto, set to", '\n').or(between(
        log,
        ": flash_attn ",
        '\n',
    ));
    let flash = flash
        .filter(|word| !word.ends_with("auto"))
        .map(|word| word.ends_with("enabled") || word.ends_with('1'));
    facts.settings.extend(flash.map(|on| (Setting::FlashAttention, Value::Flag(on))));
    for (setting, label) in [(Setting::CacheTypeK, " K ("), (Setting::CacheTypeV, " V (")] {
        facts
            .settings
            .extend(between(log, label, ')').map(|word| (setting, Value::Word(word.into()))));
    }
    facts
}

#[cfg(test)]
mod tests {
    use regatta_shared::settings::describe;

    use super::*;

    #[test]
    fn facts_are_read_from_a_real_log() {
        let log = include_str!("../../../tests/captures/llama-cpp/startup-log-lv4-fit-off.txt");
        let props = json!({"build_info": "b1-3c585b3", "total_slots": 2, "default_generation_settings": {"n_ctx": 256}});
        let facts = facts(log, &props);
        assert_eq!((facts.version, facts.commit.as_deref()), (None, Some("3c585b3")));
        assert_eq!(
            (facts.cpu_features, facts.device.as_deref()),
            (vec!["sse3".to_owned()], Some("CPU"))
        );
        assert_eq!(
            describe(&facts.settings),
            "parallel=2 context=512 threads=1 gpu_layers=0 batch=512 micro_batch=512 \
             flash_attention=true cache_type_k=f16 cache_type_v=f16"
        );
    }

    #[test]
    fn an_older_build_gets_only_the_flags_that_it_has() {
        let settings = [(Setting::FlashAttention, Value::Flag(true))].into();
        let sizing = Sizing { slots: 2, slot_tokens: 256, threads: Some(4) };
        let line = |help: &str| {
            Flags { help: help.into() }.for_round(&settings, sizing, Cache::Cold).join(" ")
        };
        assert_eq!(line(""), "-np 2 -c 512 -ngl 999 -t 4 -fa");
        assert!(line("[on|off|auto] --cache-ram --no-ui").ends_with("-fa on --cache-ram 0 -lv 4"));
    }
}
