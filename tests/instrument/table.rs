//! Prints a benchmark's figures as a Markdown table, each row with its target. The `host` benchmark
//! shares this file.

use std::process::ExitCode;

use regatta_shared::base::{stats::Distribution, text::figure};

pub(crate) struct Table {
    columns: &'static [&'static str],
    has_heading: bool,
    has_miss: bool,
}

impl Table {
    pub(crate) fn new(columns: &'static [&'static str]) -> Self {
        Self { columns, has_heading: false, has_miss: false }
    }

    /// Prints figures that have no target.
    pub(crate) fn show(&mut self, what: &str, figures: &[Option<f64>]) {
        self.print(what, figures, "", "");
    }

    pub(crate) fn check(
        &mut self,
        what: &str,
        figures: &[Option<f64>],
        target: &str,
        is_met: bool,
    ) {
        self.has_miss |= !is_met;
        self.print(what, figures, target, if is_met { "met" } else { "missed" });
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        if self.has_miss { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn print(&mut self, what: &str, figures: &[Option<f64>], target: &str, verdict: &str) {
        if !std::mem::replace(&mut self.has_heading, true) {
            println!("| | {} | Target | |", self.columns.join(" | "));
            println!("|---|{}---|---|", "--:|".repeat(self.columns.len()));
        }
        let cells: Vec<_> =
            figures.iter().map(|value| value.map(figure).unwrap_or_default()).collect();
        println!("| {what} | {} | {target} | {verdict} |", cells.join(" | "));
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    Distribution::of(values.into_iter().collect()).p50
}

/// Returns the parts of a benchmark that `names` asks for, or all of them if it is empty.
pub(crate) fn chosen_parts<'a>(names: &[&'a str], all: &[&'a str]) -> anyhow::Result<Vec<&'a str>> {
    if let Some(unknown) = names.iter().find(|name| !all.contains(name)) {
        anyhow::bail!("there is no part `{unknown}`; name any of: {}", all.join(", "));
    }
    Ok(if names.is_empty() { all } else { names }.to_vec())
}
