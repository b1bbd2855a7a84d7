//! Writes a workload's prompts into an artifact.

use std::{
    fs::File,
    io::{BufWriter, Write as _},
};

use anyhow::{bail, ensure};
use regatta_shared::{
    base::{digest::Digest, limits, text::counted},
    exchange::localmaxxing::Canonical,
    plan::{Listing, Located, PlannedWorkload, Reference},
    spec::{
        grade::Grader,
        workload::{
            Dataset, Graded, Kind, Prompts, Workload, builtin,
            dataset::{Counts, Extract},
            encode_prompts,
        },
    },
};
use tempfile::NamedTempFile;

use super::{Freezer, dataset::DatasetFile};
use crate::{blocking, localmaxxing::Site};

const MAX_CANONICAL_REQUESTS: u32 = 100;

impl Freezer<'_> {
    pub(super) async fn freeze_workload(
        &mut self,
        planned: PlannedWorkload,
    ) -> anyhow::Result<Workload> {
        let mut workload = planned.unfrozen().clone();
        if let Some(listing) = &planned.listing {
            let artifact = NamedTempFile::new_in(&self.scratch)?;
            workload = self.list_prompts(&planned, listing, artifact.reopen()?).await?;
            let digest = self.add_artifact(artifact).await?;
            workload
                .prompts
                .artifact_mut()
                .into_iter()
                .for_each(|placeholder| *placeholder = digest);
        }
        if let Some(images) = workload.images.as_mut().filter(|images| images.given.is_some()) {
            let artifact = NamedTempFile::new_in(&self.scratch)?;
            let output = artifact.reopen()?;
            workload.requests =
                self.copy_images(&planned, images.per_request, workload.requests, output).await?;
            images.given = Some(self.add_artifact(artifact).await?);
        }
        let checked = workload.check().and(self.mode.check_prompts_size(self.scratch_bytes));
        checked.map_err(|error| planned.requests.error(error))?;
        Ok(workload)
    }

    /// Writes the artifact to `output`, and returns the workload without the artifact's digest.
    async fn list_prompts(
        &mut self,
        planned: &PlannedWorkload,
        listing: &Listing,
        output: File,
    ) -> anyhow::Result<Workload> {
        let requests = &planned.requests;
        let count = requests.value;
        let mut workload = planned.unfrozen().clone().with_entries(count);
        match (listing, Extract::for_prompts(workload.prompts)) {
            (Listing::Builtin, extract @ Extract::Sessions(options)) => {
                let set = planned.builtin_sessions;
                let counts = blocking(move || set.write(options, count, BufWriter::new(output)))
                    .await
                    .map_err(|error| requests.error(format!("the built-in {set} set: {error}")))?;
                workload = with_counts(workload, extract, &counts);
                workload.source_digest = Some(Digest::of(format!("the built-in {set} set")));
                let origin = format!("builtin:{set}");
                workload.dataset = Some(Dataset { origin, ..Dataset::default() });
            }
            (Listing::Builtin, _) => {
                let prompts = builtin::prompts(count).map_err(|error| requests.error(error))?;
                write_prompts(output, move || prompts).await?;
            }
            (Listing::Repeated(prompt), _) => {
                ensure!(
                    prompt.len() * count as usize <= limits::PROMPTS_BYTES,
                    requests.error("that many copies of the prompt pass 256 MiB")
                );
                workload.source_digest = Some(Digest::of(prompt));
                let prompt = prompt.clone();
                write_prompts(output, move || vec![prompt; count as usize]).await?;
            }
            (Listing::Canonical(id), _) => {
                let prompt = self.fetch_canonical(id, requests).await?;
                workload.dataset = Some(prompt.dataset());
                write_prompts(output, move || prompt.prompts(count)).await?;
            }
            (Listing::Dataset { place, sha256 }, _) if workload.kind() == Kind::Trace => {
                let file = self.find_dataset(place, *sha256).await?;
                workload = self.copy_trace(planned, place, file, output).await?;
            }
            (Listing::Dataset { place, sha256 }, extract) => {
                let file = self.find_dataset(place, *sha256).await?;
                // A Hub reference pins its content already.
                let needs_digest = !matches!(place.value, Reference::Hub(_));
                let may_guess = planned.guesses_grader;
                let reader = file.clone();
                let read = move || {
                    let digest = if needs_digest { reader.digest()? } else { None };
                    reader
                        .copy_entries(extract, may_guess, count, &output)
                        .map(|copied| (digest, copied))
                };
                let (source_digest, (extracted, counts)) =
                    blocking(read).await.map_err(|error| place.error(error))?;
                self.check_counts(planned, &file, extracted, &counts)?;
                let dataset = Some(Dataset {
                    origin: file.origin,
                    skipped: counts.skipped,
                    parts_left_out: Some(counts.parts_left_out),
                    ..Dataset::default()
                });
                workload = Workload {
                    dataset,
                    source_digest,
                    ..with_counts(workload, extracted, &counts)
                };
            }
        }
        Ok(workload)
    }

    /// Keeps the file, unless an earlier workload has the same prompts.
    async fn add_artifact(&mut self, artifact: NamedTempFile) -> anyhow::Result<Digest> {
        let input = artifact.reopen()?;
        let digest = blocking(move || Digest::of_reader(input)).await?;
        if self.files.iter().all(|(known, _)| *known != digest) {
            let (file, path) = artifact.keep()?;
            self.scratch_bytes += file.metadata()?.len();
            self.files.push((digest, path));
        }
        Ok(digest)
    }

    async fn fetch_canonical(
        &self,
        id: &Located<String>,
        requests: &Located<u32>,
    ) -> anyhow::Result<Canonical> {
        self.mode.check_localmaxxing().map_err(|error| id.error(error))?;
        let context = Site::new(&self.localmaxxing_url)?.agent_context().await?;
        let prompt = Canonical::find(&context, &id.value).map_err(|error| id.error(error))?;
        if requests.value > MAX_CANONICAL_REQUESTS {
            bail!(requests.error(format!(
                "one canonical prompt is sent at most {MAX_CANONICAL_REQUESTS} times"
            )));
        }
        Ok(prompt)
    }

    /// Fails if the data set has fewer entries than the plan asks for. Notes what is not sent.
    fn check_counts(
        &mut self,
        planned: &PlannedWorkload,
        file: &DatasetFile,
        extract: Extract,
        counts: &Counts,
    ) -> anyhow::Result<()> {
        let name = file.name();
        let Counts { taken, skipped, shortened, parts_left_out, .. } = *counts;
        let (unit, lack) = match extract {
            Extract::Sessions(_) => ("session", "no turn to send".to_owned()),
            Extract::Embeddings(_) => ("request", "no text".to_owned()),
            Extract::Reranks(size) => {
                ("request", format!("no query or fewer than {size} documents"))
            }
            Extract::Prompts | Extract::Questions(_) => ("prompt", "no prompt".to_owned()),
        };
        let lack = match counts.other_grader {
            Some(grader) => {
                format!("no number for an answer; to ask all, set grader = \"{grader}\"")
            }
            None => lack,
        };
        let skipped = match skipped {
            0 => None,
            1 => Some(format!("passed over 1 entry with {lack}")),
            _ => Some(format!("passed over {skipped} entries with {lack}")),
        };
        if taken < planned.requests.value && !planned.requests_by_default {
            let entries = counted(taken, unit);
            let key = planned.unfrozen().entries_key();
            let skipped = skipped.map(|skipped| format!(" ({skipped})")).unwrap_or_default();
            bail!(planned.requests.error(format!(
                "{name} has only {entries}{skipped}, and none is sent twice; set {key} = {taken}"
            )));
        }
        self.add_notice(skipped.map(|skipped| format!("{name}: {skipped}")));
        let advice = match extract {
            Extract::Prompts => "; to send whole conversations, use kind = \"conversation\"",
            _ => "",
        };
        self.add_notice((shortened > 0).then(|| {
            format!(
                "{name}: only an entry's first user message is sent, which leaves out {} from \
                 {shortened} of {} (system prompts, contexts, images and other turns){advice}",
                counted(parts_left_out, "part"),
                counted(taken, "prompt")
            )
        }));
        Ok(())
    }
}

/// Gives a workload what only its entries can tell.
fn with_counts(workload: Workload, extract: Extract, counts: &Counts) -> Workload {
    let Counts { has_tools, has_images, .. } = *counts;
    let mut workload =
        Workload { requests: counts.requests, ..workload.with_entries(counts.taken) };
    match (&mut workload.prompts, extract) {
        (Prompts::Conversations(conversations), _) => {
            conversations.has_tools = has_tools;
            conversations.has_images = has_images;
        }
        (prompts, Extract::Questions(grader)) if grader != Grader::Number => {
            let artifact = Digest::of("");
            *prompts = Prompts::Graded(Graded { artifact, grader, has_tools, has_images });
        }
        _ => {}
    }
    workload
}

/// Builds and writes the prompts on a blocking thread, because they can take 256 MiB.
async fn write_prompts(
    mut output: File,
    prompts: impl FnOnce() -> Vec<String> + Send + 'static,
) -> std::io::Result<()> {
    blocking(move || output.write_all(&encode_prompts(&prompts()))).await
}
