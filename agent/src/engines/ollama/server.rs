//! A private Ollama server, and the two ways in which it gets a model.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context as _, ensure};
use regatta_shared::base::digest::Digest;
use serde_json::{Map, Value as Json, json};

use super::requests::version;
use crate::{
    builds::Program,
    engines::api::Api,
    executor::{Executor, LocalFile, Workspace},
    process::Process,
};

/// The name under which a private server knows its one model.
pub(super) const MODEL: &str = "regatta:latest";
/// A private server's home folder, within the scratch folder.
const HOME: &str = ".ollama-home";
/// The name of the model that [`Server::add_gguf`] writes into the store. Ollama pulls a model that
/// it does not find, so the name has a host that cannot exist.
const SOURCE: &str = "regatta.invalid/regatta/source";

/// A private server, with a home and a model store of its own.
pub(crate) struct Server {
    pub(super) api: Api,
    pub(crate) process: Arc<Process>,
    executor: Arc<dyn Executor>,
    /// The model store, as the agent sees it.
    store: PathBuf,
}

impl Server {
    pub(crate) async fn start(
        workspace: &Workspace,
        program: &Program,
        variables: &[(&str, String)],
    ) -> anyhow::Result<Self> {
        let executor = program.executor.clone();
        let (api, port) = Api::on_free_port()?;
        let store = workspace.folder().join(HOME).join("models");
        fs::create_dir_all(store.join("blobs"))?;
        let home = executor.folder().join(HOME);
        let command = program
            .command()
            .arg("serve")
            .env("HOME", &home)
            .env("TMPDIR", &home)
            .env("OLLAMA_MODELS", home.join("models"))
            .env("OLLAMA_HOST", format!("{}:{port}", executor.listen_address()))
            .env("OLLAMA_NO_CLOUD", "1")
            .env("OLLAMA_KEEP_ALIVE", "-1")
            .env("OLLAMA_MAX_QUEUE", "10000")
            .envs(variables.to_vec());
        let process = workspace.spawn(&executor, command, Some(port)).await?;
        process.wait_until_ready(|| async { version(&api).await.is_ok() }).await?;
        Ok(Self { api, process, executor, store })
    }

    /// Makes [`MODEL`] serve a model's file, and then any projector, as they are. Returns the digest
    /// of the file that Ollama then names as the model's.
    ///
    /// From 0.30.0, Ollama rewrites a GGUF that it imports, which takes room for two more copies
    /// and may change the bytes. It leaves a pulled model alone, so the file is stored as one.
    pub(super) async fn add_gguf(&self, files: &[LocalFile]) -> anyhow::Result<Digest> {
        let mut layers = Vec::new();
        for (file, kind) in files.iter().zip(["model", "projector"]) {
            self.link_blob(file).await?;
            layers.push(json!({
                "mediaType": format!("application/vnd.ollama.image.{kind}"),
                "digest": file.digest,
                "size": file.path.metadata()?.len(),
            }));
        }
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "layers": layers,
        });
        let folder = self.store.join("manifests").join(SOURCE);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("latest"), manifest.to_string())?;
        // Deriving a model makes Ollama record the architecture, on which its scheduler depends.
        let path = self.create("from", format!("{SOURCE}:latest").into()).await?;
        let digest = path.rsplit_once("sha256-").and_then(|(_, hex)| hex.parse().ok());
        digest.with_context(|| format!("Ollama serves {path}, which is not named by its hash"))
    }

    /// Converts a safetensors model, and returns the path of the GGUF.
    pub(crate) async fn convert(&self, files: &[LocalFile]) -> anyhow::Result<PathBuf> {
        let mut listed = Map::new();
        for file in files {
            self.link_blob(file).await?;
            listed.insert(file.name.clone(), file.digest.to_string().into());
        }
        Ok(self.create("files", listed.into()).await?.into())
    }

    async fn link_blob(&self, file: &LocalFile) -> anyhow::Result<()> {
        let name = format!("{HOME}/models/blobs/sha256-{}", file.digest.hex());
        self.executor.stage(&LocalFile { name, ..file.clone() }).await.map(drop)
    }

    /// Creates [`MODEL`] from the request's field `key`, and returns the path of its GGUF.
    async fn create(&self, key: &str, source: Json) -> anyhow::Result<String> {
        let request = json!({"model": MODEL, key: source, "stream": false});
        let answer: Json = self
            .api
            .post("/api/create", &request)
            .await
            .context("Ollama cannot import the model")?;
        ensure!(answer["status"] == "success", "Ollama cannot import the model: {answer}");
        let shown: Json = self.api.post("/api/show", &json!({"model": MODEL})).await?;
        // A later `FROM` names the projector.
        let mut lines = shown["modelfile"].as_str().unwrap_or_default().lines();
        let path = lines.find_map(|line| line.strip_prefix("FROM ")).map(str::trim);
        Ok(path.context("Ollama does not say which file the model is")?.to_owned())
    }
}
