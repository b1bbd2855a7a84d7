//! Sends requests to an engine through the load generator.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, bail};
use regatta_host::FreeCores;
use regatta_load::{Endpoint, Exchange, Mailbox, Pace, Summary, decode::Protocol, threads_for};
use regatta_shared::{
    base::{
        digest::Digest,
        url::is_loopback,
        warning::{Code, Warning},
    },
    results::sample::{ErrorKind, Sample},
    spec::{
        grade::Reply,
        workload::{Arrival, Workload},
    },
};
use regatta_sources::blocking;

use crate::{
    engines::Target,
    executor::Workspace,
    process::Process,
    prompts::{Batch, Source, Written},
};

const COLLECT_INTERVAL: Duration = Duration::from_millis(250);
/// The replies to batches wait in memory until they are collected, and each may hold megabytes.
const BATCH_COLLECT_INTERVAL: Duration = Duration::from_millis(20);
/// A server whose count is short by more than this has truncated the prompt. The result must
/// report the truncation, so later prompts are not lengthened to hide it.
const MAX_TOKENS_SHORT: i32 = 8;
/// Fewer streams than this end too few requests at once for their upload to delay any reading.
const MIN_HEAVY_STREAMS: usize = 64;

pub(super) struct Driver<'a> {
    workspace: &'a Workspace,
    target: Target,
    endpoint: Endpoint,
    /// Absent for a server that somebody else runs.
    process: Option<Arc<Process>>,
    cores: FreeCores,
}

/// What is known of a batch once all of it has ended.
pub(super) struct Sent {
    pub(super) summary: Summary,
    pub(super) input_digest: Digest,
    /// The start of each of the first few prompts.
    pub(super) excerpts: Vec<String>,
}

/// Ends the load when a round is cancelled. llama-server does not exit while a stream is open.
struct StopOnDrop(Arc<Mailbox>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl<'a> Driver<'a> {
    pub(super) async fn new(
        workspace: &'a Workspace,
        target: Target,
        process: Option<Arc<Process>>,
    ) -> anyhow::Result<Self> {
        let url = target.url.clone();
        let protocol = target.protocol;
        let key = target.api.key.clone();
        let endpoint = blocking(move || Endpoint::reach(url, protocol, key)).await;
        let endpoint = endpoint.with_context(|| format!("cannot connect to {}", target.url))?;
        Ok(Self { workspace, target, endpoint, process, cores: FreeCores::any(1) })
    }

    /// A driver for the same server's chat endpoint. `None` if this one has no other to offer.
    pub(super) async fn for_chat(&self) -> anyhow::Result<Option<Self>> {
        let Some(target) = self.target.to_chat() else { return Ok(None) };
        Ok(Some(Self::new(self.workspace, target, self.process.clone()).await?))
    }

    /// Chooses the cores for all later requests. An engine pins its threads as it starts to work, so
    /// this comes after the warm-up.
    pub(super) async fn choose_cores(&mut self) {
        let monitor = self.workspace.monitor.clone();
        let is_local = self.process.is_some() || is_loopback(&self.target.url);
        self.cores = blocking(move || {
            if is_local { FreeCores::beside(&monitor.engine_processes()) } else { FreeCores::all() }
        })
        .await;
    }

    /// Whether the load is heavy and takes every free core, so that other work would delay it.
    pub(super) fn needs_all_cores(&self, pace: Pace) -> bool {
        let cores = self.cores.count();
        pace.concurrency >= MIN_HEAVY_STREAMS && threads_for(pace.concurrency, cores) >= cores
    }

    /// Sends the warm-ups. They also show how many tokens a server adds to a prompt.
    pub(super) async fn warm_up(
        &mut self,
        source: &mut Source,
        workload: &Workload,
    ) -> anyhow::Result<Option<Warning>> {
        if workload.warmup == 0 {
            return Ok(None);
        }
        self.workspace.progress.counting("warming up", workload.warmup.into());
        let concurrency = workload.streams().min(workload.warmup) as usize;
        let pace = Pace { arrival: Arrival::CLOSED, concurrency, ..workload.into() };
        let samples = self.samples_of(source, pace, Batch::Warmups).await?;
        let warmed =
            |sample: &&Sample| sample.error_kind.is_none_or(|kind| kind == ErrorKind::CutOff);
        if let Some(sample) = samples.iter().filter(warmed).min_by_key(|sample| sample.request) {
            let counts = sample.input_tokens.zip(sample.asked_input_tokens);
            let added = counts.and_then(|(counted, meant)| counted.checked_signed_diff(meant));
            if let Some(added) = added {
                source.overhead = if added < -MAX_TOKENS_SHORT { 0 } else { added };
            }
            return Ok(None);
        }
        Ok(samples.last().and_then(|sample| sample.error_message.as_ref()).map(|cause| {
            let message =
                format!("no warm-up completed, so the first requests met a cold engine: {cause}");
            Warning::new(Code::WarmupFailed, message, "raise `warmup`, or fix the cause")
        }))
    }

    /// Puts a workload's `depth` into the cache. All copies are sent at once, so that each of the
    /// server's `slots` gets one.
    pub(super) async fn prime(
        &mut self,
        source: &Source,
        workload: &Workload,
        slots: u32,
    ) -> anyhow::Result<Option<Warning>> {
        if !source.has_primer() {
            return Ok(None);
        }
        let copies = workload.streams().min(slots);
        self.workspace.progress.counting("loading the context", copies.into());
        let concurrency = copies as usize;
        let pace = Pace { arrival: Arrival::CLOSED, concurrency, cap: None, ..workload.into() };
        let samples = self.samples_of(source, pace, Batch::Primers(copies)).await?;
        Ok(samples.into_iter().find_map(|sample| sample.error_message).map(|cause| {
            let message = format!("the `depth` was not loaded ahead of the requests: {cause}");
            Warning::new(Code::WarmupFailed, message, "lower `depth`, or fix the cause")
        }))
    }

    async fn samples_of(
        &mut self,
        source: &Source,
        pace: Pace,
        batch: Batch,
    ) -> anyhow::Result<Vec<Sample>> {
        let ended = self.exchange(source, pace, batch).await?;
        Ok(ended.into_iter().map(|exchange| exchange.sample).collect())
    }

    pub(super) fn target(&self) -> &Target {
        &self.target
    }

    /// Sends requests that are not measured. If the server refuses all of them because of an
    /// optional field, they are sent again without that field.
    pub(super) async fn exchange(
        &mut self,
        source: &Source,
        pace: Pace,
        batch: Batch,
    ) -> anyhow::Result<Vec<Exchange>> {
        loop {
            let mut all = Vec::new();
            let collect = |ended| {
                all.extend(ended);
                Ok(())
            };
            self.drive(source, pace, batch, collect).await?;
            if all.iter().any(|exchange: &Exchange| exchange.sample.error_kind.is_none()) {
                return Ok(all);
            }
            let Some(Exchange { sample, unmasked, .. }) = all.last() else { return Ok(all) };
            match sample.error_kind.zip(unmasked.error.as_deref()) {
                // TGI refuses a field inside a stream that began with status 200.
                Some((ErrorKind::HttpStatus | ErrorKind::StreamError, error))
                    if self.target.drop_refused(source.params(batch), error) => {}
                Some((ErrorKind::Unauthorized, _)) => bail!(
                    "{}; set REGATTA_API_KEY, or the variable in `api_key_env`, where the agent runs",
                    sample.error_message.as_deref().unwrap_or_default()
                ),
                _ => return Ok(all),
            }
        }
    }

    /// Sends a batch, and calls `deliver` with its requests as they end.
    pub(super) async fn drive(
        &mut self,
        source: &Source,
        pace: Pace,
        batch: Batch,
        deliver: impl FnMut(Vec<Exchange>) -> io::Result<()>,
    ) -> anyhow::Result<Sent> {
        self.drive_from(source, pace, batch, async { Ok(None) }, deliver).await
    }

    /// Like [`Self::drive`], but awaits `start` once the requests are ready to be sent. If that gives
    /// an instant, the load starts then.
    pub(super) async fn drive_from(
        &mut self,
        source: &Source,
        pace: Pace,
        batch: Batch,
        start: impl Future<Output = anyhow::Result<Option<Instant>>>,
        mut deliver: impl FnMut(Vec<Exchange>) -> io::Result<()>,
    ) -> anyhow::Result<Sent> {
        let mailbox = StopOnDrop(Arc::default());
        let params = source.params(batch);
        let source = source.clone();
        let target = self.target.clone();
        let folder = self.workspace.folder().to_owned();
        let Written { script, input_digest, excerpts } =
            blocking(move || source.write(&target, batch, &folder)).await?;
        let start = start.await?;

        let endpoint = self.endpoint.clone();
        let cores = self.cores.clone();
        let thread_mailbox = mailbox.0.clone();
        let mut load = std::pin::pin!(blocking(move || {
            regatta_load::run(&endpoint, pace, script, start, &cores, &thread_mailbox)
        }));
        let is_batch = self.target.protocol == Protocol::Batch;
        let interval = if is_batch { BATCH_COLLECT_INTERVAL } else { COLLECT_INTERVAL };
        loop {
            let outcome = tokio::time::timeout(interval, &mut load).await.ok();
            if let Some(process) = &self.process {
                process.check_alive("died during the round").await?;
            }

            let mut ended = mailbox.0.take(&self.endpoint);
            for exchange in &mut ended {
                self.target.infer_finish_reason(params, &mut exchange.sample);
            }
            self.workspace.progress.advance(ended.len() as u64);
            deliver(ended).context("cannot keep samples on the agent's disk")?;
            if let Some(summary) = outcome {
                return Ok(Sent { summary: summary?, input_digest, excerpts });
            }
        }
    }
}

/// A reply as graders see it.
pub(super) fn reply_of(exchange: &Exchange) -> Reply<'_> {
    let Exchange { sample, unmasked, .. } = exchange;
    Reply { text: &unmasked.text, tool_calls: &unmasked.tool_calls, at_limit: sample.hit_a_limit() }
}
