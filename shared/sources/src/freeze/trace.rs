//! Writes a trace's rows into an artifact.

use std::fs::File;

use anyhow::bail;
use regatta_shared::{
    base::{limits, text::counted},
    plan::{Located, PlannedWorkload, Reference},
    spec::workload::{Dataset, Prompts, Workload},
};

use super::{Freezer, dataset::DatasetFile};
use crate::blocking;

impl Freezer<'_> {
    /// Writes the artifact to `output`, and returns the workload without the artifact's digest.
    pub(super) async fn copy_trace(
        &mut self,
        planned: &PlannedWorkload,
        place: &Located<Reference>,
        file: DatasetFile,
        output: File,
    ) -> anyhow::Result<Workload> {
        let requests = &planned.requests;
        let is_whole_file =
            planned.requests_by_default && requests.value == *limits::REQUESTS.end();
        let wanted = (!is_whole_file).then_some(requests.value);
        let options = planned.trace_options;
        let reader = file.clone();
        let counts = blocking(move || reader.copy_trace(options, wanted, output))
            .await
            .map_err(|error| place.error(error))?;

        let name = file.name();
        let taken = counts.taken;
        if taken < requests.value && !planned.requests_by_default {
            let rows = counted(taken, "usable row");
            bail!(requests.error(format!("{name} has only {rows}; set requests = {taken}")));
        }
        self.add_notice((counts.failed > 0).then(|| {
            let rows = counted(counts.failed, "row");
            format!("{name}: passed over {rows} with no prompt or no reply")
        }));
        self.add_notice((counts.images > 0).then(|| {
            let images = counted(counts.images, "image");
            format!("{name}: its rows had {images}, and a trace sends only text")
        }));

        let mut workload = planned.unfrozen().clone().with_entries(taken);
        workload.output_tokens = workload.output_tokens.min(counts.longest_reply);
        workload.concurrency = workload.concurrency.min(counts.streams);
        workload.dataset = Some(Dataset {
            origin: file.origin,
            skipped: counts.failed,
            parts_left_out: Some(counts.images),
            ..Dataset::default()
        });
        if let Prompts::Trace(trace) = &mut workload.prompts {
            trace.sessions = counts.sessions;
            trace.seconds = counts.seconds;
            trace.input_tokens = counts.input_tokens;
            trace.longest_prompt = counts.longest_prompt;
        }
        Ok(workload)
    }
}
