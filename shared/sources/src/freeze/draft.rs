//! Pins the draft models that an engine's settings name.

use anyhow::bail;
use regatta_shared::{
    plan::{Located, PlannedModel, Reference},
    spec::{
        engine::Engine,
        model::{Format, ModelSource, Weights},
        settings::{Setting, Value},
    },
};

use super::Freezer;

impl Freezer<'_> {
    /// Replaces each `draft_model` with its pinned name, and gives the engine the model's files.
    pub(super) async fn freeze_draft_models(
        &mut self,
        engine: &mut Located<Engine>,
    ) -> anyhow::Result<()> {
        let place = Located { value: (), span: engine.span.clone() };
        let Engine { settings, overrides, draft_models, abilities, .. } = &mut engine.value;
        let format = abilities.format.unwrap_or(Format::Gguf);
        let mut values = Vec::from_iter(settings.get_mut(&Setting::DraftModel));
        for change in overrides {
            values.extend(change.settings.get_mut(&Setting::DraftModel));
        }
        for value in values {
            let source = self.resolve_draft_model(&value.to_string(), format, &place).await?;
            let name = pinned_name(&source);
            *value = Value::Word(name.clone());
            draft_models.insert(name, source);
        }
        Ok(())
    }

    async fn resolve_draft_model(
        &mut self,
        text: &str,
        format: Format,
        place: &Located<()>,
    ) -> anyhow::Result<ModelSource> {
        let reference: Reference =
            text.parse().map_err(|invalid| place.error(format!("`draft_model`: {invalid}")))?;
        let sources = vec![Located { value: reference, span: place.span.clone() }];
        let planned = PlannedModel { name: text.to_owned(), sources, ..PlannedModel::default() };
        let source = self.freeze_model(planned, &[]).await?.sources.pop();
        match source {
            Some(source) if source.format == format => Ok(source),
            _ if format == Format::Safetensors => bail!(place.error(
                "this engine's `draft_model` must be safetensors; name a repository or a folder"
            )),
            _ => bail!(place.error("`draft_model` must be a GGUF; name the file")),
        }
    }
}

/// The origin and the start of the file's hash, so that two files of one name are told apart.
fn pinned_name(source: &ModelSource) -> String {
    match (Weights { files: source.files.clone(), recipe: None, shape: None }).sha256() {
        Some(hash) => format!("{}#{}", source.origin, &hash[..12]),
        None => source.origin.clone(),
    }
}
