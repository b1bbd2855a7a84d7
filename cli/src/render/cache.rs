//! What the prefix cache did: a result's hit rate, and the figures of each turn.

use regatta_shared::results::{metrics::Metric, result::JobResult, turn::TurnFigures};

use super::{Table, UNKNOWN, maybe, names::Names};

/// A summary shows this many first turns of a long session, and its last.
const FIRST_TURNS_SHOWN: usize = 8;

/// Describes the achieved hit rate beside the ideal one, if the workload shares prefixes.
pub(super) fn hits(result: &JobResult) -> Option<String> {
    let ideal = share(Some(result.headline(Metric::IdealCacheHitRate)?));
    Some(match result.headline(Metric::CacheHitRate) {
        None => format!("the server does not report its hits; the ideal is {ideal}"),
        rate => format!("{} of prompt tokens were hits; the ideal is {ideal}", share(rate)),
    })
}

/// Draws the turns of one workload's results. Empty if the workload has no sessions.
pub(super) fn turns_in_brief(results: &[&JobResult], names: &Names) -> String {
    if results.iter().all(|result| result.turns.is_empty()) {
        return String::new();
    }
    let mut table = turn_table();
    let mut is_shortened = false;
    for result in results {
        let mut name = names.of(result);
        for (index, turn) in result.turns.iter().enumerate() {
            if index < FIRST_TURNS_SHOWN || index + 1 == result.turns.len() {
                table.row(turn_row(std::mem::take(&mut name), turn));
            } else if index == FIRST_TURNS_SHOWN {
                table.row(["", "..."]);
                is_shortened = true;
            }
        }
    }
    table.draw() + if is_shortened { "`regatta show --details` lists every turn.\n" } else { "" }
}

/// Draws all of a result's turns, after a blank line. Empty if the workload has no sessions.
pub(super) fn every_turn(result: &JobResult) -> String {
    if result.turns.is_empty() {
        return String::new();
    }
    let mut table = turn_table();
    for turn in &result.turns {
        table.row(turn_row(String::new(), turn));
    }
    format!("\n{}", table.draw())
}

/// Formats a fraction as a percentage, or a dash if it is unknown.
pub(super) fn share(fraction: Option<f64>) -> String {
    fraction.map_or(UNKNOWN.to_owned(), |fraction| format!("{:.1}%", 100.0 * fraction))
}

fn turn_table() -> Table {
    let mut table = Table::new("<>>>>>>>>");
    table.row(["", "turn", "completed", "failed", "prompt", "cache", "ideal", "TTFT", "p90"]);
    table.row(["", "", "", "", "tokens", "hits", "hits", "ms", "ms"]);
    table
}

fn turn_row(name: String, turn: &TurnFigures) -> [String; 9] {
    [
        name,
        turn.turn.to_string(),
        turn.completed.to_string(),
        turn.failed.to_string(),
        turn.prompt_tokens.map_or(UNKNOWN.to_owned(), |tokens| format!("{tokens:.0}")),
        share(turn.cache_hit_rate),
        share(turn.ideal_cache_hit_rate),
        maybe(turn.ttft_ms.p50),
        maybe(turn.ttft_ms.p90),
    ]
}
