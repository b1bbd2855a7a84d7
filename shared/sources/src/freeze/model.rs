//! Pins a model's sources: a Hub reference to a commit, and a local file to its hash.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use regatta_shared::{
    base::{digest::Digest, text::Invalid},
    plan::{Located, PlanError, PlannedModel, Reference},
    spec::{
        engine::Engine,
        model::{Format, Model, ModelFile, ModelSource, PROJECTOR_PREFIX, split_parts},
    },
};
use url::Url;

use super::{Freezer, local_model::LocalModel, locate_error};
use crate::{blocking, library, lookup::Lookup};

impl Freezer<'_> {
    pub(super) async fn freeze_model(
        &mut self,
        planned: PlannedModel,
        engines: &[Located<Engine>],
    ) -> anyhow::Result<Model> {
        let quantize = planned.quantize.as_ref().map(|quantize| quantize.value.clone());
        let mut sources: Vec<ModelSource> = Vec::new();
        for reference in &planned.sources {
            let source = self
                .resolve_source(&reference.value, quantize.as_deref())
                .await
                .map_err(|error| locate_error(reference, error))?;
            let format = source.format;
            if sources.iter().any(|other| other.format == format) {
                bail!(reference.error(format!(
                    "this is a second {format} source; give it a [[model]] of its own"
                )));
            }
            for file in &source.files {
                file.check().map_err(|error| reference.error(error))?;
            }
            sources.push(source);
        }
        if let Some(expected) = &planned.sha256
            && let Some(source) = sources.first_mut()
        {
            pin_digest(source, expected)?;
        }
        if let Some(quantize) = &planned.quantize {
            for (source, reference) in sources.iter().zip(&planned.sources) {
                // For a whole repository, `quantize` chose among the GGUF files. For any other
                // GGUF, it would label the file with a type that the file may not have.
                let is_repository =
                    matches!(&reference.value, Reference::Hub(hub) if hub.file.is_none());
                if source.format == Format::Gguf && !is_repository {
                    bail!(quantize.error("this model is a GGUF already; remove `quantize`"));
                }
            }
        }
        if let Some(projector) = &planned.projector {
            let Some(gguf) = sources.iter_mut().find(|source| source.format == Format::Gguf) else {
                bail!(projector.error("a projector goes with a ready-made GGUF in `source`"));
            };
            let file = self.resolve_projector(&projector.value).await;
            gguf.files.push(file.map_err(|error| locate_error(projector, error))?);
        }
        let model = Model { name: planned.name, sources, quantize };
        self.check_loadable(&model, &planned.sources, engines).await?;
        Ok(model)
    }

    async fn resolve_projector(&mut self, reference: &Reference) -> anyhow::Result<ModelFile> {
        let names_a_file = match reference {
            Reference::Hub(hub) => hub.file.is_some(),
            Reference::Library(_) => false,
            Reference::Path(_) | Reference::Url(_) => true,
        };
        let not_one_file =
            || Invalid::new("`projector` must name one GGUF file, such as mmproj-F16.gguf");
        ensure!(names_a_file, not_one_file());
        let source = self.resolve_source(reference, None).await?;
        let (Format::Gguf, [file]) = (source.format, &source.files[..]) else {
            bail!(not_one_file())
        };
        let mut file = file.clone();
        if !file.name.starts_with(PROJECTOR_PREFIX) {
            file.name = format!("{PROJECTOR_PREFIX}-{}", file.name);
        }
        file.check()?;
        Ok(file)
    }

    async fn resolve_source(
        &mut self,
        reference: &Reference,
        quantize: Option<&str>,
    ) -> anyhow::Result<ModelSource> {
        match reference {
            // Freezing does not fetch this URL. Each agent does, if the agent's owner allows it.
            Reference::Url(url) => Ok(source_at_url(url)?),
            Reference::Hub(reference) => {
                self.list_repository(reference).await?.model(&self.hub, reference, quantize)
            }
            Reference::Library(reference) => {
                self.mode.check_host("source", &library::manifest_url(reference)?, &self.hub)?;
                let Lookup { value, notice } =
                    library::resolve(self.cache, self.progress, reference).await?;
                self.add_notice(notice);
                Ok(value)
            }
            Reference::Path(path) => {
                let path = self.mode.resolve_path("source", path)?;
                Ok(self.read_local_model(path).await?)
            }
        }
    }

    async fn read_local_model(&mut self, path: PathBuf) -> Result<ModelSource, Invalid> {
        let cache = self.cache.clone();
        let progress = self.progress.clone();
        let read = move || {
            LocalModel::read(&path, &cache, &progress)
                .map_err(|error| Invalid(format!("cannot use {}: {error}", path.display())))
        };
        let model = blocking(read).await?;
        self.files.extend(model.artifacts);
        Ok(model.source)
    }
}

/// Applies the plan's `sha256` to a source, and fails if the file is known to have another hash.
fn pin_digest(source: &mut ModelSource, expected: &Located<Digest>) -> Result<(), PlanError> {
    let [file] = &mut source.files[..] else {
        return Err(expected.error("`sha256` is for a model that is one file"));
    };
    if let Some(actual) = file.digest
        && actual != expected.value
    {
        return Err(expected.error(format!("the file's SHA-256 is {}", actual.hex())));
    }
    file.digest = Some(expected.value);
    Ok(())
}

fn source_at_url(url: &Url) -> Result<ModelSource, Invalid> {
    let (folder, name) = url.path().rsplit_once('/').unwrap_or_default();
    let format = Format::of_file(name)
        .filter(|format| *format != Format::Safetensors)
        .ok_or_else(|| Invalid::new("a model's URL ends in .gguf or .litertlm"))?;
    let part = |name: String| {
        let mut url = url.clone();
        url.set_path(&format!("{folder}/{name}"));
        ModelFile { name, size_bytes: None, digest: None, url: Some(url.into()) }
    };
    // The query may hold a signature, which must not appear in a result.
    let origin = url[..url::Position::AfterPath].to_owned();
    Ok(ModelSource { format, origin, files: split_parts(name).into_iter().map(part).collect() })
}
