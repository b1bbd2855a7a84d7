//! Results as Markdown. Names are escaped, so that none is rendered as markup.

use super::{cell, unknown_metrics};
use crate::{
    base::text::{self, figure},
    compare::Comparison,
    results::{
        metrics::{Metric, Unit},
        result::JobResult,
    },
};

/// The metrics that may get a column.
const SHOWN: [Metric; 9] = [
    Metric::Ttft,
    Metric::Latency,
    Metric::Prefill,
    Metric::Decode,
    Metric::OutputThroughput,
    Metric::ItemThroughput,
    Metric::CacheHitRate,
    Metric::IdealCacheHitRate,
    Metric::Accuracy,
];
const MAX_TURNS: usize = 20;

/// Writes a page with one table for each workload. Warnings and failures follow each table.
pub fn markdown(name: &str, results: &[JobResult], comparisons: &[Comparison]) -> String {
    let mut page = format!("# {}\n", markdown_text(name));
    for results in results.chunk_by(|a, b| a.workload_digest == b.workload_digest) {
        let title = markdown_text(&results[0].workload);
        let shape = markdown_text(&results[0].shape());
        page += &format!("\n## {title}\n\n{shape}.\n\n{}", results_table(results, comparisons));
        page += &turns_table(results);
        let caveats: String = results.iter().map(|result| caveats(result, comparisons)).collect();
        if !caveats.is_empty() {
            page += &format!("\n{caveats}");
        }
    }
    if results.iter().any(|result| result.imported.is_none()) {
        page += "\nFigures for each request are medians. In brackets is the 95% interval over rounds.\n";
    }
    page
}

/// Writes a table whose first row is the header. `columns` has one character for each column: `<`
/// aligns it left and `>` aligns it right.
pub fn markdown_table(columns: &str, rows: &[Vec<String>]) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut lines: Vec<_> =
        rows.iter().map(|row| line(row.iter().map(|cell| markdown_text(cell)).collect())).collect();
    let rule = columns.chars().map(|column| if column == '>' { "--:" } else { "---" }.to_owned());
    lines.insert(lines.len().min(1), line(rule.collect()));
    lines.concat()
}

/// Escapes `text`, so that Markdown shows it literally and on one line.
pub fn markdown_text(text: &str) -> String {
    text::pattern!(r"[\\`*\[\]<>|&~#!$@]|\b_|_\b")
        .replace_all(&text::one_line(text), r"\$0")
        .into_owned()
}

fn results_table(results: &[JobResult], comparisons: &[Comparison]) -> String {
    let mut shown = SHOWN.to_vec();
    shown.extend(unknown_metrics(results));
    shown.retain(|metric| results.iter().any(|result| is_telling(*metric, result)));
    let has_prices = results.iter().any(|result| result.price_per_hour.is_some());

    let mut header = ["job", "machine", "model", "engine"].map(str::to_owned).to_vec();
    header.extend(shown.iter().copied().map(heading));
    if has_prices {
        header.extend(["price an hour", "cost of a million tokens"].map(str::to_owned));
    }
    let alignments = format!("<<<<{}<", ">".repeat(header.len() - 4));
    header.push("verdict".to_owned());
    let mut rows = vec![header];
    for result in results {
        let machine = match result.machine() {
            Some(machine) if machine != result.agent => {
                format!("{} ({machine})", result.agents().join(", "))
            }
            _ => result.agents().join(", "),
        };
        let mut row =
            vec![result.job.clone(), machine, result.model.clone(), result.engine_label.clone()];
        row.extend(shown.iter().map(|metric| figure_cell(result, *metric)));
        if has_prices {
            row.extend([
                cell(result.price_per_hour),
                cell(result.cost_per_million_tokens.map(figure)),
            ]);
        }
        row.push(verdict_cell(result, comparisons));
        rows.push(row);
    }
    markdown_table(&alignments, &rows)
}

/// Whether the result has the metric, and it adds something to the other columns.
fn is_telling(metric: Metric, result: &JobResult) -> bool {
    let has = |metric| result.headline(metric).is_some();
    has(metric)
        && match metric {
            Metric::Latency => result.default_metric() == metric || !has(Metric::Ttft),
            Metric::CacheHitRate => has(Metric::IdealCacheHitRate),
            _ => true,
        }
}

/// The figures of the first turns. Empty unless the workload has conversations.
fn turns_table(results: &[JobResult]) -> String {
    let header = ["job", "turn", "completed", "failed", "TTFT (ms)", "cache hit rate", "ideal"];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    for result in results {
        rows.extend(result.turns.iter().take(MAX_TURNS).map(|turn| {
            let counts =
                [u64::from(turn.turn), turn.completed, turn.failed].map(|count| count.to_string());
            let figures = [turn.ttft_ms.p50, turn.cache_hit_rate, turn.ideal_cache_hit_rate];
            let figures = figures.map(|value| cell(value.map(figure)));
            [result.job.clone()].into_iter().chain(counts).chain(figures).collect()
        }));
    }
    if rows.len() == 1 {
        return String::new();
    }
    format!("\nBy turn, up to turn {MAX_TURNS}:\n\n{}", markdown_table("<>>>>>>", &rows))
}

fn heading(metric: Metric) -> String {
    match metric.info().map(|info| info.unit) {
        None | Some(Unit::Fraction) => metric.label(),
        Some(unit) => format!("{} ({unit})", metric.label()),
    }
}

fn figure_cell(result: &JobResult, metric: Metric) -> String {
    let value = cell(result.headline(metric).map(figure));
    match result.intervals.get(&metric) {
        Some(interval) => {
            format!("{value} ({} to {})", figure(interval.low), figure(interval.high))
        }
        None => value,
    }
}

fn verdict_cell(result: &JobResult, comparisons: &[Comparison]) -> String {
    match comparisons.iter().find(|comparison| comparison.candidate.job == result.job) {
        Some(comparison @ Comparison { verdict, ratio: Some(ratio), metric, .. }) => {
            let values = comparison.values_in_words().unwrap_or_default();
            format!("{verdict}, {}x the {metric} ({values})", figure(*ratio))
        }
        Some(comparison) => comparison.verdict.to_string(),
        None if result.void.is_some() => "void".to_owned(),
        None if comparisons.iter().any(|comparison| comparison.baseline.job == result.job) => {
            "baseline".to_owned()
        }
        None if result.reason.is_some() => result.status.to_string(),
        None => String::new(),
    }
}

/// Lists why a result is void, why it failed, its warnings, and the notes on its verdict.
fn caveats(result: &JobResult, comparisons: &[Comparison]) -> String {
    let comparison = comparisons.iter().find(|comparison| comparison.candidate.job == result.job);
    let notes = comparison.into_iter().flat_map(|comparison| &comparison.notes);
    let warnings = result.warnings.iter().map(|warning| &warning.message);
    let caveats = result.void.iter().chain(&result.reason).chain(warnings).chain(notes);
    caveats.map(|caveat| format!("- {}: {}\n", result.job, markdown_text(caveat))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_markup() {
        assert_eq!(markdown_text("<b>|[x](y)\n_a_ Q4_K"), r"\<b\>\|\[x\](y) \_a\_ Q4_K");
    }
}
