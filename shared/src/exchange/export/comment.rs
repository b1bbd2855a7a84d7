//! Verdicts as Markdown for a pull request's comment.
//!
//! A code host turns `@name`, `#12` and a bare URL into a mention or a link even after a backslash.
//! Only a code span stops that, so every word that is not plain is put in one.

use crate::{
    base::text::{self, figure, pattern},
    compare::{
        Comparison, Side,
        gate::{GateOutcome, GateReport},
        ranking::Ranking,
    },
};

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_BYTES: usize = 60_000;
/// One long reason, such as an engine's log, must not crowd out the other results.
const MAX_TEXT_CHARS: usize = 1_000;

/// The gate's outcome, why any result did not pass, and every comparison.
pub fn gate_comment(report: &GateReport) -> String {
    let outcome = match report.outcome {
        GateOutcome::Passed => "passed",
        GateOutcome::Regressed => "regressed",
        GateOutcome::NotCompared | GateOutcome::Unknown(_) => "not compared",
    };
    let mut lines = vec![format!("### Regatta gate: {outcome}"), String::new()];
    lines.extend([prose(&report.reason), String::new()]);
    for finding in &report.findings {
        let outcome = prose(&finding.outcome.as_str().replace('_', " "));
        lines.push(format!("- **{outcome}**: {}: {}", name(&finding.side), prose(&finding.reason)));
    }
    lines.extend((!report.findings.is_empty()).then(String::new));
    lines.extend(verdicts(&report.comparisons));
    within_limit(&lines)
}

/// Every comparison, and the cost of each result that has a price.
pub fn comparison_comment(comparisons: &[Comparison], rankings: &[Ranking]) -> String {
    let mut lines = vec!["### Regatta comparison".to_owned(), String::new()];
    if comparisons.is_empty() {
        lines.push("Nothing to compare: it takes two results that succeeded.".to_owned());
    }
    lines.extend(verdicts(comparisons));
    let places = rankings.iter().flat_map(|ranking| &ranking.places);
    let costs: Vec<_> =
        places.filter_map(|place| Some(row([name(&place.side), figure(place.cost?)]))).collect();
    if !costs.is_empty() {
        lines.extend(
            ["", "| Result | Cost of a million tokens |", "| --- | --: |"].map(String::from),
        );
        lines.extend(costs);
    }
    within_limit(&lines)
}

fn verdicts(comparisons: &[Comparison]) -> Vec<String> {
    if comparisons.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![
        "| Candidate | Baseline | Metric | Baseline's | Candidate's | Change (95% interval) | Verdict |".to_owned(),
        "| --- | --- | --- | --: | --: | --: | --- |".to_owned(),
    ];
    for comparison in comparisons {
        let value = |value: Option<f64>| value.map(figure).unwrap_or_default();
        lines.push(row([
            name(&comparison.candidate),
            name_beside(&comparison.baseline, &comparison.candidate),
            prose(comparison.metric.as_str()),
            value(comparison.baseline_value),
            value(comparison.candidate_value),
            change(comparison),
            verdict(comparison),
        ]));
    }
    lines
}

fn change(comparison: &Comparison) -> String {
    if let Some(difference) = comparison.difference {
        let [estimate, low, high] =
            [difference.estimate, difference.low, difference.high].map(|share| 100.0 * share);
        return format!("{estimate:+.1} points ({low:+.1} to {high:+.1})");
    }
    let percent = |ratio: f64| format!("{:+.1}%", 100.0 * (ratio - 1.0));
    match (comparison.ratio, comparison.interval) {
        (Some(ratio), Some(interval)) => {
            format!("{} ({} to {})", percent(ratio), percent(interval.low), percent(interval.high))
        }
        (ratio, _) => ratio.map(percent).unwrap_or_default(),
    }
}

/// A verdict is never shown without its reason and its notes.
fn verdict(comparison: &Comparison) -> String {
    let rounds = comparison.rounds_needed.map(|rounds| format!("try {rounds} rounds"));
    let remarks = comparison.reason.iter().chain(&rounds).chain(&comparison.notes);
    let word = format!("**{}**", prose(&comparison.verdict.in_words()));
    [word].into_iter().chain(remarks.map(|remark| prose(remark))).collect::<Vec<_>>().join("; ")
}

fn name(side: &Side) -> String {
    label(side, names(side).into_iter())
}

/// Leaves out the names that `other` has too.
fn name_beside(side: &Side, other: &Side) -> String {
    let pairs = names(side).into_iter().zip(names(other));
    label(side, pairs.filter(|(own, other)| own != other).map(|(own, _)| own))
}

fn names(side: &Side) -> [String; 4] {
    let place = format!("{} {}", side.agent, side.device);
    [place, side.model.clone(), side.engine_label.clone(), side.workload.clone()]
}

fn label(side: &Side, names: impl Iterator<Item = String>) -> String {
    let spans: Vec<_> =
        names.chain([format!("job {}", side.job)]).map(|name| code(&name)).collect();
    spans.join(" ")
}

/// In a table, even a code span ends at a `|` that is not escaped.
fn row<const CELLS: usize>(cells: [String; CELLS]) -> String {
    format!("| {} |", cells.map(|cell| cell.replace('|', r"\|")).join(" | "))
}

/// Text that may quote a user, a server or a model. Their words must not start a line, where even
/// a plain word such as `1.` has a meaning.
fn prose(text: &str) -> String {
    // Regatta's messages put names and commands in backticks. Each becomes one code span.
    let quotation_or_word = pattern!(r"(\(?)`([^`]+)`([).,;:]*)(?: |$)|\S+");
    let text = text::one_line(&text::shorten(text, MAX_TEXT_CHARS));
    let parts = quotation_or_word.captures_iter(&text).map(|part| match part.get(2) {
        Some(quoted) => format!("{}{}{}", &part[1], code(quoted.as_str()), &part[3]),
        None if is_plain(&part[0]) => part[0].to_owned(),
        None => code(&part[0]),
    });
    parts.collect::<Vec<_>>().join(" ")
}

fn is_plain(word: &str) -> bool {
    pattern!(r"^\(?[\p{L}\p{N}]+([.,'_-][\p{L}\p{N}]+)*%?\)?[.,;:]?$").is_match(word)
        && !pattern!(r"(?i)www\.|gh-\d").is_match(word)
}

/// The fence has more backticks than any run of them in the text.
fn code(text: &str) -> String {
    let text = text::one_line(text);
    match text.split(|character| character != '`').map(str::len).max() {
        _ if text.is_empty() => text,
        None | Some(0) => format!("`{text}`"),
        Some(longest) => format!("{fence} {text} {fence}", fence = "`".repeat(longest + 1)),
    }
}

/// Leaves out whole lines from the end, so that no code span is cut open.
fn within_limit(lines: &[String]) -> String {
    let mut comment = String::new();
    for (shown, line) in lines.iter().enumerate() {
        if comment.len() + line.len() > MAX_BYTES {
            let rest = text::counted(lines.len() - shown, "more line");
            return format!("{comment}\n{rest} did not fit. `--json` gives everything.\n");
        }
        comment += line;
        comment.push('\n');
    }
    comment
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{compare::gate::Finding, fixtures};

    /// Removes the code spans as CommonMark finds them. A fence that is never closed stays.
    fn outside_code(line: &str) -> String {
        let fences: Vec<_> = pattern!("`+").find_iter(line).collect();
        let mut outside = String::new();
        let mut start = 0;
        for (position, fence) in fences.iter().enumerate() {
            let close = fences[position + 1..].iter().find(|later| later.len() == fence.len());
            if let Some(close) = close.filter(|_| fence.start() >= start) {
                outside += &line[start..fence.start()];
                start = close.end();
            }
        }
        outside + &line[start..]
    }

    #[test]
    fn only_words_that_could_be_markup_become_code() {
        assert_eq!(
            prose("ttft_ms rose 4.5% (a-b); ask @ops, see #7\nor www.example.com (`a b`), x`"),
            "ttft_ms rose 4.5% (a-b); ask `@ops,` see `#7` or `www.example.com` (`a b`), `` x` ``"
        );
    }

    #[test]
    fn a_long_report_keeps_its_outcome_and_says_what_is_left_out() {
        let finding = Finding {
            side: Side::of(&fixtures::decoding("r-1", &[8.0], |_| ())),
            outcome: GateOutcome::Regressed,
            reason: "slow ".repeat(500),
        };
        let comment = gate_comment(&GateReport {
            outcome: GateOutcome::Regressed,
            reason: "failed".to_owned(),
            comparisons: Vec::new(),
            findings: vec![finding; 100],
            slowdown_ruled_out: None,
            accuracy_loss_ruled_out: None,
        });
        assert!(comment.starts_with("### Regatta gate: regressed\n") && comment.len() < 65_536);
        assert!(comment.contains("more lines did not fit"));
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn no_markup_is_left_outside_a_code_span(
            text in r"([ \n`@#<>\[\]()*_~!&$\\:/a1.]|www\.|GH-1|http://){0,16}"
        ) {
            for written in [prose(&text), code(&text)] {
                let outside = outside_code(&written);
                let markup = pattern!(r"[\n`@#<>\[\]*~!&$\\/]|\b_|_\b|www\.|GH-1");
                prop_assert!(!markup.is_match(&outside), "{written}");
            }
        }
    }
}
