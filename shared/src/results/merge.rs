//! Makes one report of a round from the reports of the agents that shared its load.

use super::{
    report::RoundReport,
    share::{ShareReport, clock_uncertainty_ms},
    telemetry::EngineUsage,
};
use crate::base::{
    text::figure,
    warning::{Code, Warning},
};

/// Agents may be out of step by this share of a round, which moves throughput by as much at most.
const MAX_SHARE_OUT_OF_STEP: f64 = 0.01;
/// In a short round, they may be out of step by what a scheduler and a network can cause.
const MAX_JITTER_MS: f64 = 50.0;

/// Merges reports that each have one entry in `shares`. The first describes the server and machine.
pub fn merge(mut whole: RoundReport, others: Vec<RoundReport>) -> RoundReport {
    for other in others {
        whole.add_share(other);
    }
    whole.replies.sort_unstable_by_key(|reply| reply.request);
    // The first agent's meter ran only for as long as its own share did.
    whole.usage.energy_j = None;
    whole.usage.energy_source = None;
    whole.warnings.extend(out_of_step(&whole.shares));
    whole
}

impl RoundReport {
    fn add_share(&mut self, other: Self) {
        let agent = other.shares.first().map(|share| share.agent.clone()).unwrap_or_default();
        if self.server_identity() != other.server_identity() {
            let message = format!(
                "agent {agent} reached another server, version or model than the first agent did"
            );
            let advice = "use a `url` that leads all agents to the same server";
            self.warnings.push(Warning::new(Code::EngineChanged, message, advice));
        }
        for warning in other.warnings {
            if self.warnings.iter().all(|known| known.code != warning.code) {
                let message = format!("on agent {agent}, {}", warning.message);
                self.warnings.push(Warning { message, ..warning });
            }
        }
        self.samples = self.samples.saturating_add(other.samples);
        self.abandoned_requests = self.abandoned_requests.saturating_add(other.abandoned_requests);
        self.canary_passed = self.canary_passed.saturating_add(other.canary_passed);
        self.client_busy = self.client_busy.max(other.client_busy);
        self.engine_usage = self.engine_usage.into_iter().chain(other.engine_usage).reduce(highest);
        self.replies.extend(other.replies);
        self.shares.extend(other.shares);
    }

    fn server_identity(&self) -> [Option<&String>; 4] {
        let facts = &self.facts;
        [&facts.server, &facts.version, &facts.commit, &facts.served_model].map(Option::as_ref)
    }
}

/// Every agent reads the same counters, so the highest reading is that of the last agent to finish.
fn highest(a: EngineUsage, b: EngineUsage) -> EngineUsage {
    let kv_cache_shares = a.peak_kv_cache_share.into_iter().chain(b.peak_kv_cache_share);
    EngineUsage {
        peak_queued_requests: a.peak_queued_requests.max(b.peak_queued_requests),
        peak_kv_cache_share: kv_cache_shares.reduce(f64::max),
        preemptions: a.preemptions.max(b.preemptions),
        draft_tokens: a.draft_tokens.max(b.draft_tokens),
        accepted_draft_tokens: a.accepted_draft_tokens.max(b.accepted_draft_tokens),
    }
}

fn out_of_step(shares: &[ShareReport]) -> Vec<Warning> {
    let seconds = shares.iter().map(|share| share.duration_s).fold(0.0, f64::max);
    let max_ms = MAX_JITTER_MS.max(MAX_SHARE_OUT_OF_STEP * 1e3 * seconds);
    let mut warnings = Vec::new();
    let latest = shares.iter().max_by(|a, b| a.start_delay_ms.total_cmp(&b.start_delay_ms));
    if let Some(latest) = latest.filter(|share| share.start_delay_ms > max_ms) {
        let message = format!(
            "agent {} started {} ms late in a round of {} s, so the server had less load than planned",
            latest.agent,
            figure(latest.start_delay_ms),
            figure(seconds),
        );
        let advice = "check that the agent is idle, and its link to the coordinator";
        warnings.push(Warning::new(Code::LateStart, message, advice));
    }
    if let Some(uncertainty) = clock_uncertainty_ms(shares).filter(|ms| *ms > max_ms) {
        let message = format!(
            "the agents' clocks may have been {} ms apart in a round of {} s, which throughput and \
             concurrency depend on",
            figure(uncertainty),
            figure(seconds),
        );
        let advice = "raise `requests`, or run the coordinator nearer to the agents";
        warnings.push(Warning::new(Code::UncertainClocks, message, advice));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    type Change = fn(&mut RoundReport);

    /// Merges the reports of `a` and `b` for a round of 10 s, after changing that of `b`.
    fn merged(change: Change) -> RoundReport {
        let [mut a, mut b] = ["a", "b"].map(|agent| fixtures::share_report(agent, 2));
        a.usage.energy_j = Some(5.0);
        a.engine_usage = Some(EngineUsage { preemptions: Some(3), ..EngineUsage::default() });
        change(&mut b);
        merge(a, vec![b])
    }

    #[test]
    fn counts_add_up_and_the_server_s_own_counters_do_not() {
        let whole = merged(|b| {
            b.abandoned_requests = 1;
            b.client_busy = 0.95;
            b.engine_usage = Some(EngineUsage { preemptions: Some(4), ..EngineUsage::default() });
        });
        assert_eq!((whole.samples, whole.abandoned_requests, whole.client_busy), (4, 1, 0.95));
        assert_eq!(whole.engine_usage.unwrap().preemptions, Some(4));
        assert_eq!(whole.usage.energy_j, None);
        assert_eq!(clock_uncertainty_ms(&whole.shares), Some(4.0));
    }

    #[test]
    fn whatever_is_wrong_on_one_agent_disturbs_the_round() {
        let cases: [(Change, &[Code]); 6] = [
            (|b| b.shares[0].start_delay_ms = 99.0, &[]),
            (|b| b.shares[0].start_delay_ms = 101.0, &[Code::LateStart]),
            (|b| b.shares[0].clock_error_ms = 97.0, &[]),
            (|b| b.shares[0].clock_error_ms = 99.0, &[Code::UncertainClocks]),
            (|b| b.facts.served_model = Some("other".into()), &[Code::EngineChanged]),
            (|b| b.warnings.push(Warning::new(Code::Slept, "it slept", "")), &[Code::Slept]),
        ];
        for (change, codes) in cases {
            let whole = merged(change);
            assert_eq!(Vec::from_iter(whole.warnings.iter().map(|warning| warning.code)), codes);
            assert_eq!(whole.is_disturbed(), !codes.is_empty());
        }
    }
}
