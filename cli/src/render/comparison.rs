//! Verdicts in words.

use regatta_shared::{
    compare::{Comparison, Side},
    text::figure,
};

use super::paragraph;

/// Comparisons that stand by themselves, so each names its sides in full.
pub(crate) fn draw(comparisons: &[Comparison]) -> String {
    let name = |it: &Side| {
        format!(
            "{} / {} / {} / {} (job {})",
            super::place(&it.agent, it.device.as_deref()),
            it.model,
            it.engine_label,
            it.workload,
            it.job
        )
    };
    let draw = |it: &Comparison| {
        let differences = if it.differences.is_empty() {
            "nothing".to_owned()
        } else {
            it.differences.join(", ")
        };
        [
            paragraph("baseline:  ", &name(&it.baseline)),
            paragraph("candidate: ", &name(&it.candidate)),
            paragraph("differs:   ", &differences),
            sentence(it, "the candidate", "the baseline"),
        ]
        .concat()
    };
    comparisons.iter().map(draw).collect::<Vec<_>>().join("\n")
}

pub(super) fn sentence(comparison: &Comparison, candidate: &str, baseline: &str) -> String {
    let Comparison { metric, verdict, .. } = comparison;
    let interval = comparison.interval.map(|it| format!(" ({:.3} to {:.3})", it.low, it.high));
    let mut parts = vec![match (comparison.ratio, comparison.difference) {
        (_, Some(it)) => format!(
            "{candidate} has {:+.1} points ({:+.1} to {:+.1}) of {metric} on {baseline}",
            100.0 * it.estimate,
            100.0 * it.low,
            100.0 * it.high
        ),
        (Some(ratio), _) => format!(
            "{candidate} has {}x{} the {metric} of {baseline}",
            figure(ratio),
            interval.unwrap_or_default()
        ),
        _ => format!("{candidate} against {baseline}"),
    }];
    parts.extend(comparison.reason.clone());
    parts.extend(comparison.rounds_needed.map(|rounds| format!("try rounds = {rounds}")));
    parts.extend(comparison.notes.clone());
    paragraph(&format!("{}: ", verdict.as_str().replace('_', " ")), &parts.join("; "))
}
