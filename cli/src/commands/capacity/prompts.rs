//! Adjusts a plan so that freezing it reads the prompts for a search's highest load.

use regatta_shared::{
    base::{limits, text::Invalid},
    plan::{Listing, Plan},
    spec::workload::Workload,
    study::capacity::{Goal, LoadUnit, Parameters},
};

/// Freezing refuses to make more prompts than these from each source.
const MAX_BUILTIN_PROMPTS: u32 = 65_536;
const MAX_CANONICAL_PROMPTS: u32 = 100;
/// The built-in sessions never run out, but each one makes the artifact larger.
const MAX_BUILTIN_SESSIONS: u32 = 2_048;

/// The number of requests, or of a conversation's sessions, that the plan had before it was adjusted.
pub(super) struct PlannedEntries {
    count: u32,
    is_default: bool,
}

/// Raises the plan's number of entries to what the highest load needs, or to as many as their source
/// has. Returns `None` if the plan needs no change.
pub(super) fn raise_to_highest_load(
    plan: &mut Plan,
    goal: Goal,
) -> Result<Option<PlannedEntries>, Invalid> {
    let workloads = Vec::from_iter(plan.workloads.iter().map(|planned| planned.unfrozen().clone()));
    let parameters = Parameters::new(&workloads, goal)?;
    let needed = parameters.entries_at(&workloads[0], parameters.max_load);

    let workload = &mut plan.workloads[0];
    let available = match &workload.listing {
        None => return Ok(None),
        Some(_) if parameters.unit == LoadUnit::Speed => return Ok(None),
        Some(Listing::Builtin) if workloads[0].sessions().is_some() => MAX_BUILTIN_SESSIONS,
        Some(Listing::Builtin) => MAX_BUILTIN_PROMPTS,
        Some(Listing::Canonical(_)) => MAX_CANONICAL_PROMPTS,
        Some(Listing::Repeated(prompt)) => (limits::PROMPTS_BYTES / prompt.len()) as u32,
        Some(Listing::Dataset { .. }) => needed,
    };
    let planned =
        PlannedEntries { count: workload.requests.value, is_default: workload.requests_by_default };
    workload.requests.value = needed.min(available).max(planned.count);
    // A data set with fewer entries is then read whole, instead of being refused.
    workload.requests_by_default = true;
    Ok(Some(planned))
}

impl PlannedEntries {
    /// Gives a frozen workload the plan's own number of entries again. Its artifact keeps them all.
    pub(super) fn restore(&self, workload: &mut Workload) {
        // As in any run, the default number shrinks to fit a small data set.
        let count = if self.is_default { self.count.min(workload.entries()) } else { self.count };
        *workload = workload.clone().with_entries(count);
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::workload::builtin;

    use super::*;

    #[test]
    fn the_limit_on_built_in_prompts_is_their_number() {
        assert!(builtin::prompts(MAX_BUILTIN_PROMPTS).is_ok());
        assert!(builtin::prompts(MAX_BUILTIN_PROMPTS + 1).is_err());
    }
}
