//! Refuses, before its download, a model that the run could not convert or load.
//!
//! Only a known obstacle refuses a model. If the model's description cannot be read here, the run
//! goes ahead, because its agents may have a route or a token that this machine lacks.

use regatta_shared::{
    base::{digest::Digest, version::VERSION},
    plan::{Located, PlanError, Reference},
    spec::{
        engine::{Engine, Launch},
        gguf::ollama_layout,
        model::{CONFIG, Format, Model, ModelFile, ModelSource, TOKENIZER, conversion_obstacle},
    },
};

use super::Freezer;

/// The engine that renders the prompts of every GGUF model, whichever engines the plan has.
const RENDERER: &str = "llama-cpp";
const READY_MADE: &str = "name a ready-made GGUF of it, as hf://OWNER/REPO/FILE.gguf";

impl Freezer<'_> {
    /// `references` has the place in the plan of each of the model's sources.
    pub(super) async fn check_loadable(
        &mut self,
        model: &Model,
        references: &[Located<Reference>],
        engines: &[Located<Engine>],
    ) -> Result<(), PlanError> {
        let position = match model.source_for(Format::Gguf) {
            Some(position) if engines.iter().any(|engine| loads_gguf(&engine.value)) => position,
            _ => return Ok(()),
        };
        let source = &model.sources[position];
        let reference = &references[position];
        if source.format == Format::Safetensors {
            let Some(obstacle) = self.find_conversion_obstacle(source).await else { return Ok(()) };
            return Err(reference.error(format!(
                "this model cannot be converted to GGUF: {obstacle}; {READY_MADE}"
            )));
        }

        // Files on the Hub and at URLs are made for llama.cpp, so their headers are not fetched.
        if !matches!(reference.value, Reference::Library(_) | Reference::Path(_)) {
            return Ok(());
        }
        let Some(file) = source.files.first() else { return Ok(()) };
        let Some(sign) = self.find_obstacle(file, Format::Gguf).await else { return Ok(()) };
        if engines.iter().any(|engine| self.is_other_renderer(&engine.value)) {
            self.add_notice(Some(format!(
                "{} is in Ollama's own layout ({sign}), so the run fails unless the plan's build \
                 of llama.cpp can load it",
                file.name
            )));
            return Ok(());
        }
        Err(reference.error(format!(
            "this GGUF is in Ollama's own layout ({sign}), so llama.cpp, which renders the prompts \
             for every engine, cannot load it; {READY_MADE}, or measure it in your own Ollama with \
             `url`, or name a `build` of llama.cpp that can load it"
        )))
    }

    async fn find_conversion_obstacle(&mut self, source: &ModelSource) -> Option<String> {
        let file = |name: &str| source.files.iter().find(|file| file.name == name);
        let Some(config) = file(CONFIG) else { return Some(format!("it has no {CONFIG}")) };
        let obstacle = self.find_obstacle(config, Format::Safetensors).await;
        if obstacle.is_none() && file(TOKENIZER).is_none() {
            return Some(format!("it has no {TOKENIZER} to check a conversion by"));
        }
        obstacle
    }

    /// `file` is a GGUF, or the config of a safetensors model. A digest or a commit pins it, so
    /// each release reads it only once.
    async fn find_obstacle(&mut self, file: &ModelFile, format: Format) -> Option<String> {
        let key = Digest::of(format!("obstacle {VERSION} {}", file.cache_key()));
        if let Some(obstacle) = self.cache.read_note::<Option<String>>(key) {
            return obstacle;
        }
        self.progress.phase(format!("reading the start of {}", file.name));
        let outcome = match format {
            Format::Safetensors => {
                self.read_config(file).await.map(|config| conversion_obstacle(&config))
            }
            _ => self.read_header(file, |start| ollama_layout(start)).await,
        };
        self.progress.clear();
        match outcome {
            Ok(obstacle) => {
                // Without the note, the file is only read again.
                let _ = self.cache.write_note(key, &obstacle);
                obstacle
            }
            Err(error) => {
                self.add_notice(Some(format!(
                    "{} cannot be read here, so the model is not checked before its download: \
                     {error:#}",
                    file.name
                )));
                None
            }
        }
    }

    /// Whether the engine is a llama.cpp other than the default one, which may load more files.
    fn is_other_renderer(&self, engine: &Engine) -> bool {
        let kind = self.catalog.kinds().into_iter().find(|kind| kind.name == RENDERER);
        let default_version = kind.and_then(|kind| Some(kind.private?.version));
        let is_default = |launch: &Launch| match launch {
            Launch::Package { version, .. } => Some(version.as_str()) == default_version,
            _ => false,
        };
        engine.kind == RENDERER && !launches(engine).all(is_default)
    }
}

fn loads_gguf(engine: &Engine) -> bool {
    engine.abilities.format == Some(Format::Gguf)
        && launches(engine).any(|launch| launch.url().is_none())
}

fn launches(engine: &Engine) -> impl Iterator<Item = &Launch> {
    let others = engine.overrides.iter().filter_map(|change| change.launch.as_ref());
    std::iter::once(&engine.launch).chain(others)
}
