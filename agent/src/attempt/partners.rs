//! Keeps a round in step with the other agents that share its load.

use std::time::Duration;

use anyhow::{Context as _, bail};
use regatta_client::{AgentClient, Backoff, describe, is_transient};
use regatta_proto::v1::{self, share_service_client::ShareServiceClient};
use regatta_shared::{
    queue::{share::Barrier, task::Round},
    results::{sample::Sample, share::ShareReport},
};
use regatta_sources::progress::Reporter;
use tokio::time::{Instant, sleep, timeout};

use super::clock::{ClockReading, ms};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The coordinator knows better why an agent is absent, so it gets this long to say so first.
const JOIN_GRACE: Duration = Duration::from_secs(30);
/// The start is about a second away. If it is much further, a clock has jumped.
const MAX_START_WAIT: Duration = Duration::from_secs(30);

/// Call the methods in their order. They do nothing if the round is not shared.
pub struct Partners<'a> {
    client: &'a AgentClient,
    attempt: &'a str,
    round: &'a Round,
    progress: &'a Reporter,
    clock: Option<ClockReading>,
    start_delay: Duration,
}

impl<'a> Partners<'a> {
    /// Waits until every agent of the round has its machine to itself.
    pub async fn join(
        client: &'a AgentClient,
        attempt: &'a str,
        round: &'a Round,
        progress: &'a Reporter,
    ) -> anyhow::Result<Self> {
        let partners =
            Self { client, attempt, round, progress, clock: None, start_delay: Duration::ZERO };
        if let Some(share) = round.share {
            share.check()?;
            partners.wait_at(Barrier::Joined).await?;
        }
        Ok(partners)
    }

    /// Waits until no agent sends warm-ups any more, and then reads the clock.
    pub async fn wait_until_warm(&mut self) -> anyhow::Result<()> {
        if self.round.share.is_some() {
            self.wait_at(Barrier::Warm).await?;
            self.clock = Some(self.read_clock().await?);
        }
        Ok(())
    }

    /// Waits until every agent is ready to send, and returns the instant at which they all start.
    pub async fn agree_on_start(&mut self) -> anyhow::Result<Option<Instant>> {
        let Some((share, clock)) = self.round.share.zip(self.clock) else { return Ok(None) };
        let start_ms = self.wait_at(Barrier::Ready).await?;
        let start = start_ms.and_then(|start_ms| clock.instant_of(start_ms));
        let start = start.filter(|start| *start < Instant::now() + MAX_START_WAIT).context(
            "the agents cannot start together, because this machine slept or the database's clock \
             was set",
        )?;
        self.start_delay = start.elapsed();
        self.progress.counting("measuring", share.requests(&self.round.workload));
        Ok(Some(start))
    }

    /// Reads the clock again, and returns the report's `shares`. The coordinator adds the name.
    pub async fn report(self, sent: &SentRequests, client_busy: f64) -> Vec<ShareReport> {
        let Some(clock) = self.clock else { return Vec::new() };
        vec![ShareReport {
            agent: String::new(),
            requests: sent.count,
            duration_s: Duration::from_nanos(sent.last_ended_ns).as_secs_f64(),
            client_busy,
            start_delay_ms: ms(self.start_delay.max(sent.first_delay)),
            clock_error_ms: clock.worst_error_ms(ClockReading::take(self.client).await),
        }]
    }

    /// Returns the time of the start, which only the last barrier has.
    async fn wait_at(&self, barrier: Barrier) -> anyhow::Result<Option<i64>> {
        let guard = self.round.guard;
        let (limit, advice) = match barrier {
            Barrier::Joined => (
                guard.wait_for_agent() + JOIN_GRACE,
                "agents with the same REGATTA_CACHE take turns, and so cannot share a load",
            ),
            Barrier::Warm | Barrier::Ready => (guard.deadline(), "raise [guard] deadline_seconds"),
        };
        let mut service = ShareServiceClient::new(self.client.0.clone());
        let request =
            v1::ReachBarrierRequest { attempt: self.attempt.to_owned(), barrier: barrier as u32 };
        let began = Instant::now();
        loop {
            let awaited = match timeout(CALL_TIMEOUT, service.reach_barrier(request.clone())).await
            {
                Ok(Ok(state)) if state.get_ref().missing.is_empty() => {
                    return Ok(state.get_ref().start_ms);
                }
                Ok(Ok(state)) => state.get_ref().missing.join(", "),
                Ok(Err(status)) if !is_transient(&status) => bail!("{}", describe(&status)),
                _ => "the coordinator".to_owned(),
            };
            if began.elapsed() > limit {
                bail!("it waited {} s for {awaited}; {advice}", limit.as_secs());
            }
            self.progress.phase(format!("waiting for {awaited}"));
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn read_clock(&self) -> anyhow::Result<ClockReading> {
        let read = async {
            let mut backoff = Backoff::default();
            loop {
                match ClockReading::take(self.client).await {
                    Some(reading) => return reading,
                    None => backoff.wait().await,
                }
            }
        };
        let reading = timeout(self.round.guard.deadline(), read).await;
        reading.context("cannot read the coordinator's clock")
    }
}

/// When an agent's measured requests were in flight.
#[derive(Default)]
pub struct SentRequests {
    count: u64,
    first_sent_ns: Option<u64>,
    /// How late the first request was sent, without the time that it took to connect.
    first_delay: Duration,
    last_ended_ns: u64,
}

impl SentRequests {
    pub fn add(&mut self, sample: &Sample) {
        self.count += 1;
        self.last_ended_ns = self.last_ended_ns.max(sample.ended_ns);
        if let Some(sent_ns) = sample.sent_ns
            && self.first_sent_ns.is_none_or(|first_ns| sent_ns < first_ns)
        {
            let due_ns = sample.planned_ns.saturating_add(sample.connect_ns.unwrap_or(0));
            self.first_sent_ns = Some(sent_ns);
            self.first_delay = Duration::from_nanos(sent_ns.saturating_sub(due_ns));
        }
    }

    /// From the first request sent to the last one ended.
    pub(super) fn window(&self) -> Option<(Duration, Duration)> {
        let first_sent_ns =
            self.first_sent_ns.filter(|first_ns| *first_ns <= self.last_ended_ns)?;
        Some((Duration::from_nanos(first_sent_ns), Duration::from_nanos(self.last_ended_ns)))
    }
}
