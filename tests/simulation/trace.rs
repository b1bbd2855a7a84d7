//! What happened in a simulation, and the part of it that explains a failure.

use std::fmt;

/// The actor of the lines that announce faults.
pub(crate) const FAULT: &str = "FAULT";
/// A fault that began this long before a failure's first line may still have been in effect.
const LEAD_MS: u64 = 30_000;
const MAX_LINES_SHOWN: usize = 120;

#[derive(Debug, PartialEq)]
pub(crate) struct Line {
    pub(crate) ms: u64,
    pub(crate) actor: &'static str,
    pub(crate) text: String,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:8.2} s  {:6} {}", self.ms as f64 / 1e3, self.actor, self.text)
    }
}

/// The lines that name `subject`, with the faults and the log lines of that time. Only the end of a
/// long excerpt is kept.
pub(crate) fn excerpt(trace: &[Line], subject: &str) -> String {
    let names_subject = |line: &&Line| line.text.contains(subject);
    let first_ms = trace.iter().find(names_subject).map_or(0, |line| line.ms);
    let last_ms = trace.iter().rfind(names_subject).map_or(u64::MAX, |line| line.ms);
    let is_relevant = |line: &&Line| match line.actor {
        FAULT => (first_ms.saturating_sub(LEAD_MS)..=last_ms).contains(&line.ms),
        _ if line.text.starts_with("log:") => (first_ms..=last_ms).contains(&line.ms),
        _ => names_subject(line),
    };
    let lines: Vec<_> = trace.iter().filter(is_relevant).map(Line::to_string).collect();
    lines[lines.len().saturating_sub(MAX_LINES_SHOWN)..].join("\n")
}

/// Replaces the random ids of runs with `run-01`, `run-02` and so on, so that traces can be compared.
pub(crate) fn number_runs(text: &mut String, runs: &[String]) {
    for (number, run) in (1..).zip(runs) {
        if text.contains(run) {
            *text = text.replace(run, &format!("run-{number:02}"));
        }
    }
}
