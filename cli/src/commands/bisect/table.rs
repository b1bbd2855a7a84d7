//! Draws a bisection's trials as a table, with its answer below it.

use regatta_shared::{
    base::text::{self, counted},
    study::bisection::{Report, Trial},
};

use crate::render::{Table, UNKNOWN, paragraph};

const MAX_REASON_CHARS: usize = 400;
const MAX_SUSPECTS_LISTED: usize = 20;

pub(super) fn draw(report: &Report) -> String {
    let Report { name, id, engine_label, model, agent, workload, metric, .. } = report;
    let title = format!(
        "{name}: bisection {id} of {engine_label} with {model} on {agent}, by {metric} of {workload}"
    );
    let ends = format!(
        "{}, from {} to {}",
        counted(report.revisions, report.good.noun()),
        report.good.name(),
        report.bad.name()
    );
    let mut page =
        paragraph("", &title) + &paragraph("", &ends) + "\n" + &trials(&report.trials) + "\n";
    page.extend(reasons(&report.trials));
    page +=
        &paragraph(&format!("{}: ", report.outcome.as_str().replace('_', " ")), &report.summary);
    page += &suspects(report);
    page.extend(report.notes.iter().map(|note| paragraph("note: ", note)));
    page
}

fn trials(trials: &[Trial]) -> String {
    let mut table = Table::new("<<<<>><");
    table.row(["run", "purpose", "candidate", "against", "rounds", "speed (95%)", "finding"]);
    for trial in trials {
        let speed = trial.interval.map_or(UNKNOWN.to_owned(), |speed| {
            format!("{:.3}x ({:.3} to {:.3})", speed.estimate, speed.low, speed.high)
        });
        table.row([
            trial.run.clone(),
            trial.purpose.to_string(),
            trial.candidate.clone(),
            trial.baseline.clone(),
            trial.rounds.to_string(),
            speed,
            trial.finding.as_str().replace('_', " "),
        ]);
    }
    table.draw()
}

/// Why trials failed or stayed unclear. A trial that was tried again needs no reason.
fn reasons(trials: &[Trial]) -> impl Iterator<Item = String> {
    let is_same_question =
        |a: &Trial, b: &Trial| a.purpose == b.purpose && a.candidate == b.candidate;
    trials.chunk_by(is_same_question).filter_map(|tries| {
        let last = tries.last()?;
        let reason = text::shorten(last.reason.as_ref()?, MAX_REASON_CHARS);
        Some(paragraph(&format!("run {}: ", last.run), &reason))
    })
}

/// The revisions of a range, one on each line, if they are few.
fn suspects(report: &Report) -> String {
    let suspects = report.slowdowns.first().map_or(&[][..], |first| &first.suspects);
    if !(2..=MAX_SUSPECTS_LISTED).contains(&suspects.len()) {
        return String::new();
    }
    suspects.iter().map(|suspect| paragraph("  ", &suspect.describe())).collect()
}
