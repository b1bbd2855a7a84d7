//! The lines under a run's results: its tags, its note, and whether its samples were dropped.

use regatta_shared::queue::run_state::RunSummary;

use super::{local_time, paragraph};

/// Empty if there is nothing to say, and otherwise starts with a blank line.
pub(crate) fn draw(summary: &RunSummary) -> String {
    let tags = (!summary.tags.is_empty()).then(|| paragraph("tags: ", &summary.tags.join(", ")));
    let note = summary.note.as_ref().map(|note| paragraph("note: ", note));
    let dropped = summary.samples_dropped_ms.map(|ms| {
        format!("The raw samples were dropped on {}. The figures are kept.\n", local_time(ms))
    });
    let lines: String = [tags, note, dropped].into_iter().flatten().collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}
