//! Reads a workload's prompts into an artifact.

use std::{fs::File, io::BufReader};

use regatta_shared::{
    digest::Digest,
    limits,
    plan::{Listing, Located, PlanError, PlannedWorkload},
    text::counted,
    workload::{Workload, builtin, dataset, encode_prompts},
};

use super::Freezer;
use crate::render;

impl Freezer<'_> {
    pub(super) fn workload(&mut self, planned: PlannedWorkload) -> anyhow::Result<Workload> {
        let requests = &planned.requests;
        let prompts = match &planned.listing {
            None => return Ok(planned.freeze(None)),
            Some(Listing::Builtin) => {
                builtin::prompts(requests.value).map_err(|error| requests.error(error))?
            }
            Some(Listing::Dataset(path)) => self.dataset(path, &planned)?,
            Some(Listing::Repeated(prompt))
                if prompt.len() * requests.value as usize > limits::PROMPTS_BYTES =>
            {
                return Err(requests.error("that many copies of the prompt pass 256 MiB").into());
            }
            Some(Listing::Repeated(prompt)) => vec![prompt.clone(); requests.value as usize],
        };
        let bytes = encode_prompts(&prompts);
        let digest = Digest::of(&bytes);
        let path = self.scratch.path().join(digest.hex());
        std::fs::write(&path, bytes)?;
        self.files.push((digest, path));
        Ok(planned.freeze(Some((digest, prompts.len() as u32))))
    }

    fn dataset(
        &self,
        written: &Located<String>,
        planned: &PlannedWorkload,
    ) -> Result<Vec<String>, PlanError> {
        let (path, wanted) = (self.path(&written.value), planned.requests.value);
        let read = File::open(&path)
            .map_err(Into::into)
            .and_then(|file| dataset::read(BufReader::new(file), wanted));
        let dataset =
            read.map_err(|error| written.error(format!("cannot use {}: {error}", path.display())))?;
        let found = dataset.prompts.len();
        if found < wanted as usize && !planned.requests_by_default {
            return Err(planned.requests.error(format!(
                "{} has only {}, and none is sent twice; set requests = {found}",
                written.value,
                counted(found, "prompt"),
            )));
        }
        if dataset.skipped > 0 {
            let skipped = counted(dataset.skipped, "conversation");
            render::note(&render::safe(&format!(
                "{}: passed over {skipped} with no human turn.",
                written.value
            )));
        }
        Ok(dataset.prompts)
    }
}
