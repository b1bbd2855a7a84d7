//! A run's results: a table for each workload, with verdicts, failures and warnings under it.

use std::collections::{BTreeMap, BTreeSet};

use regatta_shared::{
    base::text::{self, figure},
    compare::Comparison,
    results::{
        metrics::{Metric, Source},
        result::JobResult,
        status::Status,
    },
    spec::settings::reserves_memory,
};

use super::{
    Table, UNKNOWN, cache,
    column::{
        ACCURACY, Column, DECODE, INPUT_THROUGHPUT, ITEMS, LATENCY, LOAD, PREFILL, THROUGHPUT, TTFT,
    },
    comparison, depth, failed_requests, imported,
    names::Names,
    paragraph, rounds, shares, warnings,
};
use crate::run_results::Run;

const LEGEND: &str =
    "TTFT, prefill and decode are medians over requests; ± is the 95% interval over rounds.";
const LEGEND_WITH_LATENCY: &str =
    "Figures of single requests are medians; ± is the 95% interval over rounds.";

pub(crate) fn draw(run: &Run, comparisons: &[Comparison]) -> String {
    let Run { summary, results, .. } = run;
    let title = format!("{}: run {}, {}", summary.name, summary.run, summary.status);
    let mut blocks = vec![paragraph("", &title)];
    if results.iter().any(|result| result.imported.is_some()) {
        blocks.push(imported::draw(results));
        return blocks.join("\n");
    }
    let by_candidate = comparisons.iter().map(|each| (each.candidate.job.as_str(), each)).collect();
    let baselines = comparisons.iter().map(|each| each.baseline.job.as_str()).collect();
    let mut legend = LEGEND;
    for results in results.chunk_by(|left, right| left.workload == right.workload) {
        let section = Section {
            results,
            by_job: results.iter().map(|result| (result.job.as_str(), result)).collect(),
            by_candidate: &by_candidate,
            baselines: &baselines,
            names: Names::new(results),
        };
        let turns = cache::turns_in_brief(&section.measured(), &section.names);
        blocks.extend([section.heading(), section.table(), turns, section.remarks()]);
        if section.columns().iter().any(|column| column.metric == Metric::Latency) {
            legend = LEGEND_WITH_LATENCY;
        }
    }
    blocks.extend(depth::draw(results));
    if results.iter().any(|result| result.rounds > 0 && result.grades.is_none()) {
        blocks.push(format!("{legend}\n"));
    }
    blocks.push(warnings::draw(results));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

/// The results of one workload. There is at least one.
struct Section<'a> {
    results: &'a [JobResult],
    by_job: BTreeMap<&'a str, &'a JobResult>,
    /// The comparisons of the whole run, and the jobs that are their baselines.
    by_candidate: &'a BTreeMap<&'a str, &'a Comparison>,
    baselines: &'a BTreeSet<&'a str>,
    names: Names,
}

impl Section<'_> {
    fn heading(&self) -> String {
        let first = &self.results[0];
        let title = format!("{}: {}", first.workload, first.shape());
        let common = self.names.common(first).map(|common| paragraph("", &common));
        paragraph("", &title) + &common.unwrap_or_default()
    }

    /// Empty if no result has a round.
    fn table(&self) -> String {
        let measured = self.measured();
        if measured.is_empty() {
            return String::new();
        }
        let columns = self.columns();
        let cells: Vec<_> = columns.iter().map(|column| column.cells(&measured)).collect();

        let mut table = Table::new(&format!("<{}>>>", ">".repeat(columns.len())));
        let mut headings = vec![String::new()];
        headings.extend(columns.iter().map(Column::heading));
        headings.extend(["failed", "memory", "ratio"].map(str::to_owned));
        table.row(headings);
        let ratio_column = self.ratio_column();
        let ratio_of = ratio_column.map(Column::heading);
        let mut units = vec![String::new()];
        units.extend(columns.iter().map(Column::unit));
        units.extend([String::new(), String::new(), ratio_of.unwrap_or_default()]);
        table.row(units);
        for (index, result) in measured.iter().enumerate() {
            let mut row = vec![self.row_name(result)];
            row.extend(cells.iter().map(|column| column[index].clone()));
            row.extend([
                failed_requests(&result.requests),
                reserved_memory(result).unwrap_or_else(|| peak_memory(result)),
                self.ratio(result, ratio_column),
            ]);
            table.row(row);
        }
        table.draw()
    }

    fn columns(&self) -> &'static [Column] {
        // A workload from a later release arrives without its spec, so the grades count too.
        let has_grades = self.results.iter().any(|result| result.grades.is_some());
        let info = self.results[0].workload_info();
        if has_grades || info.is_some_and(|info| info.graded) {
            &[ACCURACY, DECODE]
        } else if info.is_some_and(|info| info.uses_engine_tool()) {
            &[PREFILL, DECODE]
        } else if info.is_some_and(|info| !info.generates()) {
            &[LOAD, LATENCY, ITEMS, INPUT_THROUGHPUT]
        } else if info.is_some() && self.results[0].default_metric() == Metric::Latency {
            &[TTFT, LATENCY, DECODE, THROUGHPUT]
        } else {
            &[LOAD, TTFT, PREFILL, DECODE, THROUGHPUT]
        }
    }

    fn row_name(&self, result: &JobResult) -> String {
        let name = self.names.of(result);
        if result.void.is_some() {
            format!("{name} (void)")
        } else if result.status != Status::Succeeded {
            format!("{name} ({})", result.status)
        } else {
            name
        }
    }

    /// The column that the ratios are of. Absent if no column shows the metric of any ratio.
    fn ratio_column(&self) -> Option<&'static Column> {
        let comparisons = self.results.iter().filter_map(|result| self.comparison_of(result));
        comparisons.filter(|comparison| comparison.ratio.is_some()).find_map(|comparison| {
            self.columns().iter().find(|column| column.metric == comparison.metric)
        })
    }

    /// A ratio is in the table only if it follows from the figures in `column`. Any other ratio is
    /// left to the verdict under the table, which gives the figures that it does come from.
    fn ratio(&self, result: &JobResult, column: Option<&Column>) -> String {
        if let Some(comparison) = self.comparison_of(result)
            && let Some(ratio) = comparison.ratio
        {
            let metric = comparison.metric;
            let figures = self
                .baseline_of(comparison)
                .and_then(|baseline| baseline.headline(metric))
                .zip(result.headline(metric));
            let follows = column.is_some_and(|column| column.metric == metric)
                && figures.is_some_and(|(baseline, own)| comparison.agrees_with(baseline, own));
            return if follows { format!("{}x", figure(ratio)) } else { "see below".to_owned() };
        }
        let is_baseline = self.baselines.contains(result.job.as_str());
        if is_baseline { "base" } else { UNKNOWN }.to_owned()
    }

    /// The lines under the table: cache hits, limits, verdicts, and why a result does not count.
    fn remarks(&self) -> String {
        let mut lines = String::new();
        for result in self.measured() {
            for (lead, parts) in [
                ("cache: ", Vec::from_iter(cache::hits(result))),
                ("shared: ", Vec::from_iter(shares::summary(result))),
                ("limits: ", limits(result)),
                ("metrics: ", other_metrics(result)),
            ] {
                if !parts.is_empty() {
                    let name = self.names.of(result);
                    lines += &paragraph(lead, &format!("{name}: {}", parts.join("; ")));
                }
            }
        }
        for result in self.results {
            let name = self.names.of(result);
            if let Some(compared) = self.comparison_of(result) {
                lines += &comparison::sentence(compared, &name, &self.baseline_name(compared));
            } else if let Some(reason) = &result.void {
                lines += &paragraph("void: ", &format!("{name}: {reason}"));
            } else if result.status != Status::Succeeded {
                let text = match &result.reason {
                    Some(reason) => format!("{name}: {reason}"),
                    None => name,
                };
                lines += &paragraph(&format!("{}: ", result.status), &text);
            }
        }
        lines + &rounds::draw(self.results, &self.names)
    }

    fn measured(&self) -> Vec<&JobResult> {
        self.results.iter().filter(|result| result.rounds > 0).collect()
    }

    fn comparison_of(&self, result: &JobResult) -> Option<&Comparison> {
        self.by_candidate.get(result.job.as_str()).copied()
    }

    fn baseline_of(&self, comparison: &Comparison) -> Option<&JobResult> {
        self.by_job.get(comparison.baseline.job.as_str()).copied()
    }

    /// A baseline from another section is named by its workload.
    fn baseline_name(&self, comparison: &Comparison) -> String {
        match self.baseline_of(comparison) {
            Some(baseline) => self.names.of(baseline),
            None => comparison.baseline.workload.clone(),
        }
    }
}

/// An engine that takes its memory at the start has a peak that shows only a setting, so its
/// weights and its KV cache are shown instead.
fn reserved_memory(result: &JobResult) -> Option<String> {
    let facts = result.engine_facts.as_ref().filter(|facts| reserves_memory(&facts.settings))?;
    let size = |buffer: &str| facts.buffers.get(buffer).copied().map(text::bytes);
    Some(format!("{} + {} KV", size("weights")?, size("kv_cache")?))
}

fn peak_memory(result: &JobResult) -> String {
    let Some(size) = result.headline(Metric::PeakMemory) else { return UNKNOWN.to_owned() };
    let size = text::bytes(size as u64);
    match result.sources.get(&Metric::PeakMemory) {
        Some(Source::DeviceMemory) => format!("{size} GPU"),
        Some(Source::RamDrop) => format!("{size} drop"),
        Some(source @ Source::Unknown(_)) => format!("{size} {source}"),
        _ => size,
    }
}

/// How close a result came to the hardware's ceilings, and how much energy it used.
fn limits(result: &JobResult) -> Vec<String> {
    let mut parts = Vec::new();
    for (phase, share, ceiling) in [
        ("decode", Metric::DecodeShare, Metric::DecodeCeiling),
        ("prefill", Metric::PrefillShare, Metric::PrefillCeiling),
    ] {
        if let Some(share) = result.headline(share)
            && let Some(ceiling) = result.headline(ceiling)
        {
            let percent = 100.0 * share;
            parts.push(format!("{phase} at {percent:.0}% of a possible {} tok/s", figure(ceiling)));
        }
    }
    if let Some(tokens) = result.headline(Metric::TokensPerJoule)
        && let Some(source) = result.sources.get(&Metric::TokensPerJoule)
    {
        parts.push(format!("{} tokens a joule ({source})", figure(tokens)));
    }
    parts
}

/// The metrics that only some results have, and so have no column. Those from a later release may be
/// a new workload's main figures.
fn other_metrics(result: &JobResult) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(throughput) = result.headline(Metric::ThroughputPerGpu)
        && result.gpus.len() > 1
    {
        parts.push(format!("{} tok/s for each of {} GPUs", figure(throughput), result.gpus.len()));
    }
    if let Some(share) = result.headline(Metric::DraftAcceptance) {
        parts.push(format!("{:.0}% of drafted tokens accepted", 100.0 * share));
    }
    let first_minute = result.headline(Metric::FirstMinuteDecode);
    if let Some((first, rest)) = first_minute.zip(result.headline(Metric::SustainedDecode)) {
        let [first, rest] = [first, rest].map(figure);
        parts.push(format!("decode of {first} tok/s in the first minute, then {rest} sustained"));
    }
    if let Some(delay) = result.headline(Metric::LinkDelay) {
        parts.push(format!("the link to the phone adds up to {} ms to TTFT", figure(delay)));
    }
    let unknown = result.metrics.keys().filter(|metric| matches!(metric, Metric::Unknown(_)));
    let describe =
        |metric: &Metric| Some(format!("{metric} {}", figure(result.headline(*metric)?)));
    parts.extend(unknown.filter_map(describe));
    parts
}

#[cfg(test)]
mod tests {
    use regatta_shared::{
        base::{
            keyword::Keyword,
            warning::{Code, Warning},
        },
        queue::run_state::RunSummary,
        results::{metrics::Figure, sample::ErrorKind},
        spec::settings::{Setting, Value},
    };

    use super::*;
    use crate::render::identity;

    /// A result with no workload spec, in which every open word is unknown.
    fn from_a_later_release() -> JobResult {
        fn word<K: Keyword>(word: &str) -> K {
            K::read(word).unwrap()
        }
        let mut result = JobResult {
            workload: "embedding".to_owned(),
            engine_label: "llama-cpp".to_owned(),
            rounds: 1,
            status: word("preempted"),
            settings: [(word::<Setting>("pooling"), Value::Word("mean".to_owned()))].into(),
            metrics: [
                (word("vectors_s"), Figure::Value(Some(812.0))),
                (Metric::PeakMemory, Figure::Value(Some(2048.0))),
            ]
            .into(),
            sources: [(Metric::PeakMemory, word("npu_memory"))].into(),
            warnings: vec![Warning::new(word::<Code>("dust"), "the fan is dusty", "clean the fan")],
            ..JobResult::default()
        };
        result.requests.errors.insert(word::<ErrorKind>("bad_vector"), 3);
        result
    }

    fn assert_shows(page: &str, parts: &[&str]) {
        for part in parts {
            assert!(page.contains(part), "`{part}` is not in:\n{page}");
        }
    }

    #[test]
    fn the_summary_shows_words_from_a_later_release() {
        let result = from_a_later_release();
        let summary = RunSummary {
            run: "1".to_owned(),
            name: "later".to_owned(),
            status: result.status,
            ..Default::default()
        };
        let page = draw(&Run { summary, results: vec![result], plan: String::new() }, &[]);
        let parts = [
            "later: run 1, preempted",
            "\nembedding: a workload that this release of Regatta cannot read\n",
            "llama-cpp (preempted)",
            "2.00 KiB npu_memory",
            "vectors_s 812",
            "the fan is dusty",
        ];
        assert_shows(&page, &parts);
    }

    #[test]
    fn the_details_show_words_from_a_later_release() {
        let page = identity::details(&from_a_later_release());
        assert_shows(&page, &["vectors_s", "812", "npu_memory", "pooling=mean", "3 bad_vector"]);
    }
}
