//! A plan's `[[model]]` sections.

use super::{Located, PlanError, Reference, number_duplicates, table::Table};
use crate::{
    base::{digest::Digest, limits, text},
    spec::model::quantization,
};

#[derive(Debug, Default)]
pub struct PlannedModel {
    pub name: String,
    pub sources: Vec<Located<Reference>>,
    pub quantize: Option<Located<String>>,
    /// The expected SHA-256 of the model's file. Allowed only with a single source.
    pub sha256: Option<Located<Digest>>,
    /// The GGUF file that lets the model read images.
    pub projector: Option<Located<Reference>>,
}

pub(super) fn read_all(
    sections: &[Table<'_>],
    needs_files: bool,
) -> Result<Vec<PlannedModel>, PlanError> {
    let mut models = Vec::new();
    for section in sections {
        section.allow(&["name", "source", "quantize", "sha256", "projector"])?;
        for section in section.sweep(&["quantize"])? {
            let model = read(&section)?;
            if needs_files && model.sources.is_empty() {
                let message = "this model needs a `source`: a file, a URL or hf://OWNER/REPO/FILE";
                return Err(section.place("source").error(message));
            }
            models.push(model);
        }
    }
    number_duplicates(models.iter_mut().map(|model| &mut model.name).collect());
    Ok(models)
}

fn read(section: &Table<'_>) -> Result<PlannedModel, PlanError> {
    let sources =
        section.texts("source")?.into_iter().map(|source| source.try_map(|text| text.parse()));
    let sources: Vec<Located<Reference>> = sources.collect::<Result<_, _>>()?;
    let quantize = section.text("quantize")?;
    let quantize = quantize
        .map(|word| word.try_map(|word| quantization(word).map(str::to_owned)))
        .transpose()?;
    let sha256 = section.text("sha256")?.map(|hex| hex.try_map(|hex| hex.parse())).transpose()?;
    if sha256.is_some() && sources.len() != 1 {
        return Err(section.place("sha256").error("`sha256` needs exactly one `source`"));
    }
    let mut name = match (section.name()?, sources.first()) {
        (Some(name), _) => name,
        (None, Some(source)) => text::shorten(&source.value.stem(), limits::NAME_CHARS - 20),
        (None, None) => {
            return Err(section.place("name").error("a model needs a `name` or `source`"));
        }
    };
    if let Some(quantize) = &quantize
        && !section.swept.is_empty()
    {
        name = format!("{name} {}", quantize.value);
    }
    let projector = section.text("projector")?.map(|place| place.try_map(|text| text.parse()));
    Ok(PlannedModel { name, sources, quantize, sha256, projector: projector.transpose()? })
}
