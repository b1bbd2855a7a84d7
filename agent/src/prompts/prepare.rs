//! Prepares a model once for a whole run: fetches or converts the model, and renders each workload
//! for it. Every agent and engine then gets the same bytes.

use std::{fs::File, io::BufReader};

use anyhow::{Context as _, anyhow};
use regatta_client::AgentClient;
use regatta_shared::{
    fleet::agent::Build,
    queue::task::{Preparation, Prepared},
    spec::{
        gguf::{Shape, ollama_layout},
        model::{Format, Weights, has_projector},
        settings::Setting,
    },
};
use regatta_sources::blocking;

use super::{convert, render::Renderer, upload::Uploader};
use crate::{
    builds::Provisioner,
    engines::{
        llama_cpp::{self, Server},
        transformers,
    },
    executor::LocalFile,
};

pub(crate) async fn prepare(
    provisioner: Provisioner<'_>,
    client: &AgentClient,
    preparation: &Preparation,
) -> anyhow::Result<Prepared> {
    let workspace = provisioner.workspace;
    let uploader = Uploader { workspace, client };
    let mut weights = match &preparation.quantize {
        Some(quantize) => convert::run(provisioner, uploader, preparation, quantize).await?,
        None => Weights { files: preparation.source.files.clone(), recipe: None, shape: None },
    };
    let local_files = workspace.fetch_files(&weights.files).await?;
    for (file, local) in weights.files.iter_mut().zip(&local_files) {
        file.digest = Some(local.digest);
        file.size_bytes = local.path.metadata().ok().map(|metadata| metadata.len());
    }
    let engine = preparation.engines.first().context("the preparation is for no engine")?;
    let server = if engine.abilities.format == Some(Format::Gguf) {
        let parts = &local_files[..local_files.len() - usize::from(has_projector(&weights.files))];
        weights.shape = Some(shape_of(parts).await?);
        match start_tokenizer(provisioner, preparation, parts).await {
            Ok(server) => server,
            Err(error) => return Err(explain_layout(error, &parts[0]).await),
        }
    } else if transformers::renders_for(engine) {
        weights.shape = Some(transformers::shape(&local_files));
        transformers::start_tokenizer(provisioner, &preparation.engines, &local_files).await?
    } else {
        // The other engines apply the template themselves.
        let weights_bytes = weights.files.iter().filter_map(|file| file.size_bytes).sum();
        weights.shape = Some(Shape { weights_bytes, ..Shape::default() });
        return Ok(Prepared { weights, inputs: Vec::new(), canary_input: None });
    };

    let mut prepared = Prepared { weights, inputs: Vec::new(), canary_input: None };
    let thinking = Setting::Thinking.flag_in(&engine.settings);
    let renderer = Renderer { workspace, uploader, server: &server, thinking };
    for workload in &preparation.workloads {
        let input = renderer.workload(workload, &preparation.engines).await;
        let input = server.process.explain(input).await;
        prepared.inputs.push(input.with_context(|| format!("cannot render {}", workload.name))?);
    }
    if let Some(canary) = &preparation.canary {
        prepared.canary_input = Some(server.process.explain(renderer.canary(canary).await).await?);
    }
    Ok(prepared)
}

/// The package that renders inputs when the run has no build of its own that can.
pub(crate) fn renderer() -> Build {
    Build { engine: llama_cpp::NAME.into(), version: llama_cpp::PRIVATE.version.into() }
}

async fn shape_of(parts: &[LocalFile]) -> anyhow::Result<Shape> {
    let files = parts
        .iter()
        .map(|part| File::open(&part.path).map(BufReader::new))
        .collect::<Result<Vec<_>, _>>()?;
    let shape = blocking(|| Shape::read(files)).await;
    shape.map_err(|error| {
        anyhow!("cannot use {}: {error}; fetch or convert it again", parts[0].name)
    })
}

/// Adds the likely cause to a failure to load `file`, if the file is in Ollama's own layout.
/// Freezing refuses most such files, but it does not read one that is on the Hub or at a URL.
async fn explain_layout(error: anyhow::Error, file: &LocalFile) -> anyhow::Error {
    let path = file.path.clone();
    let read = move || ollama_layout(BufReader::new(File::open(path).ok()?)).ok()?;
    match blocking(read).await {
        Some(sign) => error.context(format!(
            "the GGUF is in Ollama's own layout ({sign}); use one that was made for llama.cpp"
        )),
        None => error,
    }
}

/// Tries the run's own llama.cpp builds before the default, because a new model may need a new build.
async fn start_tokenizer(
    provisioner: Provisioner<'_>,
    preparation: &Preparation,
    files: &[LocalFile],
) -> anyhow::Result<Server> {
    let kind = llama_cpp::PRIVATE;
    let mut own: Vec<_> =
        preparation.engines.iter().filter(|engine| engine.kind == llama_cpp::NAME).collect();
    own.dedup_by_key(|engine| (&engine.launch, &engine.env));
    let mut first_error = None;
    for engine in own.into_iter().map(Some).chain([None]) {
        let start = async {
            let program = match engine {
                Some(engine) => provisioner.engine(kind, engine).await?,
                None => provisioner.package(kind, kind.version).await?,
            };
            provisioner.workspace.progress.phase("reading the model's tokenizer");
            let model = program.stage_files(files).await?.remove(0);
            Server::for_tokens(provisioner.workspace, &program, &model, None)
                .await
                .with_context(|| format!("cannot load {}", files[0].name))
        };
        match start.await {
            Ok(server) => return Ok(server),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.context("no build of llama.cpp was tried")?)
}
