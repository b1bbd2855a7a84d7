//! Renders inputs for the engines that load safetensors and take raw prompts.
//!
//! Those engines tokenise with Hugging Face's `transformers`, but take minutes to start. So a short
//! script serves that library under llama-server's routes, and one renderer serves both formats.

mod shape;

use std::fs;

use anyhow::Context as _;
use regatta_shared::{
    base::digest::Digest,
    spec::{
        engine::Engine,
        engine_kind::{BuildInfo, PrivateKind},
    },
};
use serde_json::Value as Json;

pub(crate) use self::shape::shape;
use super::{api::Api, llama_cpp::Server, pytorch, vllm};
use crate::{
    builds::{Program, Provisioner},
    executor::{LocalFile, Workspace},
};

const SCRIPT: &str = include_str!("tokenizer.py");
const PYTHON: &str = "python3";

/// The package that renders when the run's own builds cannot.
const PACKAGE: PrivateKind = PrivateKind {
    package: "transformers",
    version: "5.19.0",
    program: PYTHON,
    build: BuildInfo {
        extra_requirements: |_, _| args!["jinja2", "protobuf", "sentencepiece"],
        ..pytorch::BUILD
    },
    ..vllm::PRIVATE
};

/// Whether the engine's inputs are rendered here.
pub(crate) fn renders_for(engine: &Engine) -> bool {
    private_kind(engine).is_some_and(|kind| kind.build.needs_rendered_input)
}

/// Tries the run's own builds first, because they have the library that will read the prompts.
pub(crate) async fn start_tokenizer(
    provisioner: Provisioner<'_>,
    engines: &[Engine],
    files: &[LocalFile],
) -> anyhow::Result<Server> {
    let workspace = provisioner.workspace;
    let mut own = Vec::from_iter(engines);
    own.dedup_by_key(|engine| (&engine.launch, &engine.env));
    for engine in own {
        // A build that cannot be had fails its own jobs later, and with its own error.
        if let Some(kind) = private_kind(engine)
            && let Ok(program) = provisioner.engine(kind, engine).await
            && let Ok(server) = start(workspace, &program, files).await
        {
            return Ok(server);
        }
    }
    let program = provisioner.package(PACKAGE, PACKAGE.version).await?;
    start(workspace, &program, files).await.context("cannot read the model's tokenizer")
}

fn private_kind(engine: &Engine) -> Option<PrivateKind> {
    super::adapter(&engine.kind).ok()?.kind().private
}

async fn start(
    workspace: &Workspace,
    program: &Program,
    files: &[LocalFile],
) -> anyhow::Result<Server> {
    workspace.progress.phase("reading the model's tokenizer");
    program.stage_files(files).await?;
    let path = workspace.folder().join(".tokenizer");
    fs::write(&path, SCRIPT)?;
    let script =
        LocalFile { name: ".scripts/tokenizer.py".into(), path, digest: Digest::of(SCRIPT) };
    let script = program.executor.stage(&script).await?;

    let (api, port) = Api::on_free_port()?;
    let folder = program.executor.folder();
    let context = shape(files).max_context.unwrap_or(0);
    let command = pytorch::without_network(program.tool(PYTHON), folder).arg(script).arg(folder);
    let command = command.args(args![context, program.executor.listen_address(), port]);
    let process = workspace.spawn(&program.executor, command, Some(port)).await?;
    process.wait_until_ready(|| async { api.get::<Json>("/health").await.is_ok() }).await?;
    Ok(Server::for_stand_in(api, process))
}
