//! What the agents that shared a result's load did.

use regatta_shared::{base::text::figure, results::result::JobResult};

use super::Table;

/// Absent unless a shared round was measured.
pub(super) fn summary(result: &JobResult) -> Option<String> {
    let uncertainty = figure(result.clock_uncertainty_ms?);
    let agents = result.agents().join(", ");
    Some(format!("sent by {agents}, whose clocks agreed to within {uncertainty} ms"))
}

/// A table with a row for each agent. Empty unless a shared round was measured.
pub(super) fn every_agent(result: &JobResult) -> String {
    if result.shares.is_empty() {
        return String::new();
    }
    let mut table = Table::new("<>>>>");
    table.row(["agent", "requests", "busy", "started late", "clock error"]);
    for share in &result.shares {
        table.row([
            share.agent.clone(),
            share.requests.to_string(),
            format!("{:.0}%", 100.0 * share.client_busy),
            format!("{} ms", figure(share.start_delay_ms)),
            format!("{} ms", figure(share.clock_error_ms)),
        ]);
    }
    format!("\n{}", table.draw())
}
