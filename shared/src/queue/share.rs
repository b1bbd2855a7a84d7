//! Divides a round's load among the agents that share it.
//!
//! Streams are dealt to the agents in turn, and sessions to the streams in turn. So every stream has
//! the same amount of work, even if the agents have different numbers of streams.

use crate::{
    base::{
        limits::{self, within},
        text::{Invalid, counted},
        url::{is_loopback, parse_url},
    },
    fleet::agent::Agent,
    spec::{run::RunSpec, workload::Workload},
};

/// One agent's part of a round. `agent_service.proto` documents each field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub position: u32,
    pub agents: u32,
}

/// The points of a shared round at which each agent waits for the others, in their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Barrier {
    /// The agent has its machine to itself.
    Joined = 1,
    Warm = 2,
    /// The agent's requests are written.
    Ready = 3,
}

impl Share {
    pub fn check(self) -> Result<(), Invalid> {
        within("the agents that share a load", self.agents, &limits::SHARING_AGENTS)?;
        within("a share's position", self.position, &(0..=self.agents - 1)).map(drop)
    }

    /// How many of the workload's streams are this agent's. It has none if there are too few.
    pub fn streams(self, workload: &Workload) -> u32 {
        workload.streams().saturating_sub(self.position).div_ceil(self.agents)
    }

    /// Whether this agent sends the session. A lone request is a session of one turn.
    pub fn sends(self, session: u32, workload: &Workload) -> bool {
        session % workload.streams() % self.agents == self.position
    }

    /// How many requests this agent sends. If sessions differ in length, it is an estimate.
    pub fn requests(self, workload: &Workload) -> u64 {
        let entries = workload.entries();
        let own = (0..entries).filter(|entry| self.sends(*entry, workload)).count() as u64;
        own * u64::from(workload.requests) / u64::from(entries)
    }
}

/// Splits a run's agents into those that get jobs, and the partners that share each job's load.
pub(super) fn split<'a>(
    spec: &RunSpec,
    agents: &'a [&'a Agent],
) -> Result<(&'a [&'a Agent], &'a [&'a Agent]), Invalid> {
    if !spec.share_load {
        return Ok((agents, &[]));
    }
    let allowed = limits::SHARING_AGENTS;
    if !allowed.contains(&u32::try_from(agents.len()).unwrap_or(u32::MAX)) {
        return Err(Invalid(format!(
            "`share_load` needs {} to {} agents of a fleet, and this run has {}; choose them with \
             `agents`",
            allowed.start(),
            allowed.end(),
            counted(agents.len(), "agent")
        )));
    }
    let (first, partners) = agents.split_at(1);
    let hostname = &first[0].hardware.hostname;
    let mut urls = spec.engines.iter().filter_map(|engine| engine.launch.url());
    if let Some(url) = urls.find(|url| parse_url(url).is_ok_and(|url| is_loopback(&url)))
        && let Some(other) = partners.iter().find(|agent| agent.hardware.hostname != *hostname)
    {
        return Err(Invalid(format!(
            "{url} is another server for agent {} than for agent {}; `share_load` needs an address \
             that leads all agents to one server",
            first[0].name, other.name
        )));
    }
    Ok((first, partners))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures;

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn every_request_and_stream_has_one_agent_and_streams_have_equal_work(
            agents in 2..9u32,
            concurrency in 1..40u32,
            requests in 1..200u32,
        ) {
            let workload = Workload { concurrency, requests, ..fixtures::workload() };
            let shares = Vec::from_iter((0..agents).map(|position| Share { position, agents }));
            for request in 0..requests {
                let senders = shares.iter().filter(|share| share.sends(request, &workload));
                prop_assert_eq!(senders.count(), 1);
            }
            let streams: u32 = shares.iter().map(|share| share.streams(&workload)).sum();
            prop_assert_eq!(streams, workload.streams());
            for share in shares {
                let own = share.streams(&workload);
                let range = own * (requests / streams)..=own * requests.div_ceil(streams);
                prop_assert!(range.contains(&(share.requests(&workload) as u32)));
            }
        }
    }

    #[test]
    fn a_load_is_shared_only_by_several_agents_that_reach_one_server() {
        let agents = ["a", "b"].map(fixtures::agent);
        let [a, b] = &agents;
        let refusal = |url: &str, agents: &[&Agent]| {
            split(&fixtures::shared_spec(url), agents).err().map(|invalid| invalid.0)
        };
        assert_eq!(refusal("http://gpu.example/v1", &[a, b]), None);
        assert!(refusal("http://gpu.example/v1", &[a]).unwrap().contains("this run has 1 agent"));
        assert!(refusal("http://localhost/v1", &[a, b]).unwrap().contains("another server"));
    }
}
