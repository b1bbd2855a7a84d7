//! Finds the machines that need their owner's attention.

use regatta_shared::{
    base::version::{VERSION, series},
    fleet::agent::AgentStatus,
};

pub(crate) struct Concern<'a> {
    pub(crate) status: &'a AgentStatus,
    pub(crate) kind: &'static str,
    pub(crate) detail: Option<String>,
}

/// The fleet's concerns, the most serious kind first. In local mode the agent runs only during a
/// run, so its absence is no concern.
pub(crate) fn concerns(fleet: &[AgentStatus], is_local: bool) -> Vec<Concern<'_>> {
    let mut concerns = Vec::new();
    let mut add = |status, kind, detail| concerns.push(Concern { status, kind, detail });
    // An agent outside its hours is paused, or even switched off, as its owner planned.
    let is_expected = |status: &&AgentStatus| {
        !is_local && !status.agent.is_ephemeral() && status.agent.inventory.resumes_ms.is_none()
    };
    for status in fleet.iter().filter(is_expected).filter(|status| !status.online) {
        add(status, "offline", None);
    }
    let online = || fleet.iter().filter(|status| status.online);
    for status in fleet.iter().filter(|status| status.online || is_local) {
        for note in status.agent.hardware.notes.values() {
            add(status, "hardware", Some(note.clone()));
        }
    }
    for status in online().filter(|status| series(&status.agent.version) < series(VERSION)) {
        let theirs = &status.agent.version;
        let detail = format!("it runs Regatta {theirs}, and the coordinator runs {VERSION}");
        add(status, "outdated", Some(detail));
    }
    for status in online().filter(is_expected).filter(|status| status.agent.inventory.paused) {
        add(status, "paused", None);
    }
    concerns
}

#[cfg(test)]
mod tests {
    use regatta_shared::{fixtures, fleet::agent::Agent};

    use super::*;

    fn status(name: &str, online: bool, change: fn(&mut Agent)) -> AgentStatus {
        let mut agent = Agent { version: VERSION.to_owned(), ..fixtures::agent(name) };
        change(&mut agent);
        AgentStatus { agent, online, last_seen_ms: 0, run: None, task: None, progress: None }
    }

    #[test]
    fn only_what_nobody_planned_is_a_concern() {
        let fleet = [
            status("fine", true, |_| ()),
            status("paused", true, |agent| agent.inventory.paused = true),
            status("old", true, |agent| agent.version = "0.0.9".into()),
            status("gone", false, |_| ()),
            status("rented", false, Agent::make_ephemeral),
            status("asleep", false, |agent| agent.inventory.resumes_ms = Some(1)),
        ];
        let found = concerns(&fleet, false);
        assert_eq!(
            Vec::from_iter(found.iter().map(|concern| (&*concern.status.agent.name, concern.kind))),
            [("gone", "offline"), ("old", "outdated"), ("paused", "paused")]
        );
        assert!(concerns(&fleet[3..], true).is_empty());
    }
}
