//! Says whether an engine and a model can do what a workload asks, before anything is downloaded.

use crate::spec::{
    engine::{Abilities, Engine},
    model::{Format, ModelSource, has_projector},
    workload::{Operation, Workload},
};

/// Fails with the reason to skip the job. `source` is what the engine would load. It is absent for
/// a server that already runs, whose abilities are unknown until it is asked.
pub(super) fn check(
    engine: &Engine,
    source: Option<&ModelSource>,
    workload: &Workload,
) -> Result<(), String> {
    let Some(source) = source else { return Ok(()) };
    let Engine { kind, abilities, .. } = engine;
    abilities.check_workload(kind, workload)?;
    if workload.has_images()
        && abilities.format == Some(Format::Gguf)
        && !has_projector(&source.files)
    {
        return Err(format!(
            "{kind} reads images through a projector file, and the model has none; give the model \
             a GGUF `source` and its `projector`"
        ));
    }
    Ok(())
}

impl Abilities {
    /// Fails with the reason why the engine named `kind` cannot run the workload on any model.
    pub fn check_workload(self, kind: &str, workload: &Workload) -> Result<(), String> {
        let missing = match workload.info().operation {
            Operation::Embed if !self.embeddings => "embed texts",
            Operation::Rerank if !self.rerank => "rank documents",
            _ if workload.has_images() && !self.images => "read images",
            _ => return Ok(()),
        };
        Err(format!("{kind} cannot {missing}; use another engine, such as llama-cpp"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures,
        spec::{
            model::ModelFile,
            workload::{Batches, Images, Prompts},
        },
    };

    #[test]
    fn a_job_is_skipped_for_what_its_engine_or_its_model_lacks() {
        let able = fixtures::engine("able");
        let abilities = Abilities { format: Some(Format::Gguf), ..Abilities::default() };
        let unable = Engine { abilities, ..able.clone() };
        let plain = fixtures::spec().models[0].sources[0].clone();
        let mut seeing = plain.clone();
        seeing.files.push(ModelFile { name: "mmproj.gguf".into(), ..plain.files[0].clone() });
        let batches = Batches { size: 2, tokens: Some(16), artifact: None };
        let with = |prompts| Workload { prompts, ..fixtures::workload() };
        let images = Some(Images { per_request: 1, width: 32, height: 32, given: None });
        let pictures = Workload { images, ..fixtures::workload() };
        for (workload, reason) in [
            (&with(Prompts::Embeddings(batches)), "cannot embed texts"),
            (&with(Prompts::Reranks(batches)), "cannot rank documents"),
            (&pictures, "cannot read images"),
        ] {
            assert!(check(&unable, Some(&seeing), workload).unwrap_err().contains(reason));
            assert_eq!(check(&able, Some(&seeing), workload), Ok(()));
            assert_eq!(check(&unable, None, workload), Ok(()));
        }
        assert!(check(&able, Some(&plain), &pictures).unwrap_err().contains("`projector`"));
    }
}
