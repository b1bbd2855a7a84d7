//! Sums up the agents that shared a job's load, and checks that they kept it on the server.

use std::{collections::HashMap, mem};

use crate::{
    base::warning::{Code, Warning},
    results::{report::RoundReport, sample::Sample, share::ShareReport},
    spec::workload::{ArrivalKind, Workload},
};

/// Streams that idle for over 5% of a round put less load on the server than the plan asked for.
const MAX_IDLE_SHARE: f64 = 0.05;

/// Each agent's figures over all rounds. Empty unless the load was shared.
pub(super) fn over_rounds(reports: &[RoundReport]) -> Vec<ShareReport> {
    let mut totals: Vec<ShareReport> = Vec::new();
    for share in reports.iter().flat_map(|report| &report.shares) {
        match totals.iter_mut().find(|total| total.agent == share.agent) {
            Some(total) => total.add(share),
            None => totals.push(share.clone()),
        }
    }
    totals
}

/// Measures how long streams had no work while another agent still had sessions to open. One agent
/// would have given those sessions to the idle streams.
#[derive(Default)]
pub(super) struct Imbalance {
    /// When each session of this round was due, and when it ended.
    round_sessions: HashMap<u32, (u64, u64)>,
    worst_idle_share: f64,
}

impl Imbalance {
    pub(super) fn add(&mut self, sample: &Sample, workload: &Workload) {
        if workload.arrival.kind() == ArrivalKind::Closed {
            let session = self.round_sessions.entry(sample.session.unwrap_or(sample.request));
            let (_, ended_ns) = session.or_insert((sample.planned_ns, 0));
            *ended_ns = sample.ended_ns.max(*ended_ns);
        }
    }

    pub(super) fn end_round(&mut self, report: &RoundReport, workload: &Workload) {
        let sessions = mem::take(&mut self.round_sessions);
        let last_due_ns = sessions.values().map(|(due_ns, _)| *due_ns).max().unwrap_or(0);
        let end_ns = sessions.values().map(|(_, ended_ns)| *ended_ns).max().unwrap_or(0);
        if report.shares.is_empty() || end_ns == 0 {
            return;
        }
        let open_ns = |(due_ns, ended_ns): (u64, u64)| {
            ended_ns.min(last_due_ns).saturating_sub(due_ns) as f64
        };
        let streams = f64::from(workload.streams());
        let busy_ns: f64 = sessions.into_values().map(open_ns).sum();
        let idle_share = (streams * last_due_ns as f64 - busy_ns) / (streams * end_ns as f64);
        self.worst_idle_share = self.worst_idle_share.max(idle_share);
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        let message = format!(
            "some agents ran out of requests before the others, so streams stood idle for {:.0}% of \
             a round and throughput may read low",
            100.0 * self.worst_idle_share
        );
        let advice = "raise `requests` or `sessions`, or end the round with `max_seconds`";
        (self.worst_idle_share > MAX_IDLE_SHARE)
            .then(|| Warning::new(Code::LowConcurrency, message, advice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, results::merge::merge};

    /// Two agents with a stream each send 4 requests each. Those of the first take 1 s.
    fn idle_share(second_agent_s: f64) -> f64 {
        let workload = Workload { concurrency: 2, requests: 8, ..fixtures::workload() };
        let mut imbalance = Imbalance::default();
        for request in 0..8u32 {
            let seconds = if request.is_multiple_of(2) { 1.0 } else { second_agent_s };
            let sent = f64::from(request / 2) * seconds;
            let sample = Sample { request, ..fixtures::sample(sent, sent, sent + seconds, 2) };
            imbalance.add(&sample, &workload);
        }
        let report = merge(fixtures::share_report("a", 4), vec![fixtures::share_report("b", 4)]);
        imbalance.end_round(&report, &workload);
        assert_eq!(imbalance.warning().is_some(), imbalance.worst_idle_share > 0.0);
        imbalance.worst_idle_share
    }

    #[test]
    fn a_stream_is_idle_only_while_another_agent_has_requests_left() {
        assert_eq!(idle_share(1.25), 0.0);
        // The first stream ends at 4 s. The last request leaves at 6 s, and ends at 8 s.
        assert_eq!(idle_share(2.0), 2.0 / 16.0);
    }
}
