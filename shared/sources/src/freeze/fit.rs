//! Estimates before a run whether its prompts fit in the context that the plan sets, and a
//! trace's in the model.

use std::{
    fs::File,
    io::{self, BufReader},
};

use regatta_shared::{
    base::{digest::Digest, limits},
    queue::preview::{JobPreview, Preview},
    spec::{
        conversation::Part,
        engine_kind::EngineKind,
        settings::{Setting, Value},
        slots::{self, Slots},
        workload::{Artifact, PlannedRequest, Prompt, Prompts, Trace, Workload},
    },
};

use super::Frozen;

/// The average for English text. No tokenizer is available before the model is prepared.
const BYTES_PER_TOKEN: usize = 4;
/// What a typical chat template adds to a prompt.
const TEMPLATE_TOKENS: usize = 30;
/// What an engine may add to a generated prompt, or keep free at the end of a slot.
const SPARE_TOKENS: u64 = 2 + TEMPLATE_TOKENS as u64;

impl Frozen {
    /// Returns a warning for each `context` that looks too small for a workload's prompts. Once a
    /// GGUF model has been prepared, the coordinator gives the exact count instead. A trace is also
    /// held against each model's own limit.
    ///
    /// Blocks while it reads the prompt files.
    pub fn context_warnings(&self, preview: &Preview, kinds: &[EngineKind]) -> Vec<String> {
        let mut warnings = Vec::new();
        let tightest = self.max_contexts.iter().min_by_key(|(_, tokens)| *tokens);
        for workload in &self.spec.workloads {
            if let Some((model, tokens)) = tightest {
                warnings.extend(self.trace_shortfall(workload, *tokens, model));
            }
            let is_affected = |job: &&JobPreview| {
                job.workload == workload.name
                    && job.skipped.is_none()
                    && job.settings.contains_key(&Setting::Context)
            };
            let jobs: Vec<_> = preview.jobs.iter().filter(is_affected).collect();
            if jobs.is_empty() || workload.info().uses_engine_tool() {
                continue;
            }
            let lengths = self.prompt_lengths(workload);
            let caveat = if workload.info().forces_length { "" } else { "judging by their size, " };
            for job in jobs {
                let mut settings = job.settings.clone();
                if !self.splits_context(job, kinds) {
                    settings.insert(Setting::Parallel, Value::Number(1));
                }
                let slot_tokens = Slots::new(&settings, workload, 0).tokens;
                let shortfall = match workload.trace() {
                    None => slots::shortfall(&settings, workload, &lengths, None),
                    Some(_) if tightest.is_some_and(|(_, tokens)| *tokens <= slot_tokens) => None,
                    Some(_) => {
                        self.trace_shortfall(workload, slot_tokens, "a slot of this `context`")
                    }
                };
                let Some(shortfall) = shortfall else { continue };
                let warning = format!("{caveat}{shortfall}");
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        warnings
    }

    /// Whether the job's engine divides `context` among slots. If not, each request gets all of it.
    fn splits_context(&self, job: &JobPreview, kinds: &[EngineKind]) -> bool {
        let mut engines = self.spec.engines.iter();
        if engines.any(|engine| engine.label == job.engine_label && engine.launch.url().is_some()) {
            return false;
        }
        let kind = kinds.iter().find(|kind| kind.name == job.engine).and_then(|kind| kind.private);
        kind.is_some_and(|kind| kind.settings.contains(&Setting::Parallel))
    }

    /// A histogram of the prompts' lengths in tokens, as [`slots::count_length`] builds it.
    fn prompt_lengths(&self, workload: &Workload) -> Vec<u32> {
        let mut lengths = Vec::new();
        let mut session_tokens = 0;
        for request in self.requests(workload) {
            let earlier_tokens = if request.turn > 1 { session_tokens } else { 0 };
            session_tokens = match &request.prompt {
                Prompt::Chat { tools, messages } => {
                    let tools = tools.iter().filter(|_| request.turn == 1);
                    let parts = messages.iter().flat_map(|message| &message.parts);
                    let template = if workload.info().forces_length { 0 } else { TEMPLATE_TOKENS };
                    let tool_tokens: usize = tools.map(|tool| text_tokens(&tool.to_string())).sum();
                    earlier_tokens + tool_tokens + template + parts.map(part_tokens).sum::<usize>()
                }
                Prompt::Words(words) => words.tokens() as usize,
                Prompt::Embed { inputs: texts } | Prompt::Rerank { documents: texts, .. } => {
                    let longest = texts.iter().map(|text| text_tokens(text)).max().unwrap_or(0);
                    workload.longest_prompt().map_or(longest, |tokens| tokens as usize)
                }
            };
            slots::count_length(&mut lengths, session_tokens as u32);
        }
        lengths
    }

    /// If some rows of a trace do not fit in `limit` tokens, says how many, and which scale fits.
    fn trace_shortfall(&self, workload: &Workload, limit: u64, holder: &str) -> Option<String> {
        let trace = workload.trace()?;
        let unscaled =
            Workload { prompts: Prompts::Trace(Trace { scale: 1.0, ..trace }), ..workload.clone() };
        let mut too_long = 0;
        let mut highest_scale = f64::INFINITY;
        for request in self.requests(&unscaled) {
            let Prompt::Words(words) = &request.prompt else { continue };
            let room = limit.saturating_sub(u64::from(request.output_tokens) + SPARE_TOKENS);
            too_long += u32::from(u64::from(trace.scaled_prompt(words.tokens())) > room);
            highest_scale = highest_scale.min(room as f64 / f64::from(words.tokens()));
        }
        let fix = match rounded_down(highest_scale) {
            Some(scale) => format!("set scale = {scale}"),
            None => "lower `max_tokens`, as the replies alone fill it".to_owned(),
        };
        let Workload { requests, name, .. } = workload;
        (too_long > 0).then(|| {
            format!(
                "{too_long} of {requests} prompts of {name} will not fit with their replies: \
                 {holder} holds only {limit} tokens; {fix}"
            )
        })
    }

    fn requests(&self, workload: &Workload) -> impl Iterator<Item = PlannedRequest> + use<> {
        let open = |wanted: Digest| {
            let (_, path) = self
                .files
                .iter()
                .find(|(digest, _)| *digest == wanted)
                .ok_or(io::ErrorKind::NotFound)?;
            io::Result::Ok(Box::new(BufReader::new(File::open(path)?)) as Artifact)
        };
        workload.measured(open).into_iter().flatten().map_while(Result::ok)
    }
}

fn text_tokens(text: &str) -> usize {
    text.len() / BYTES_PER_TOKEN
}

/// Only the model knows what an image takes, and most templates drop earlier reasoning.
fn part_tokens(part: &Part) -> usize {
    match part {
        Part::Text(text) | Part::ToolResult { content: text, .. } => text_tokens(text),
        Part::ToolCall(call) => text_tokens(&call.arguments),
        Part::Filler { tokens, .. } => *tokens as usize,
        Part::Image(_) | Part::Reasoning(_) => 0,
    }
}

/// Keeps two significant digits. Returns `None` if no plan can have that scale.
fn rounded_down(scale: f64) -> Option<f64> {
    let unit = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5].into_iter().find(|unit| scale * unit >= 10.0)?;
    Some((scale * unit).floor() / unit).filter(|scale| limits::SCALE.contains(scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_is_never_rounded_up() {
        let rounded = [0.0679, 0.999, 2.0, 0.00009, 0.0].map(rounded_down);
        assert_eq!(rounded, [Some(0.067), Some(0.99), Some(2.0), None, None]);
    }
}
