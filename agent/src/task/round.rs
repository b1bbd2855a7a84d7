//! One round: start the engine, warm it up, and measure it.

use std::{ops::Range, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use regatta_host::TreeMemory;
use regatta_load::{Endpoint, Mailbox, Pace, Summary};
use regatta_shared::{
    digest::Digest,
    sample::{ErrorKind, Sample},
    task::{Round, RoundReport},
    warning::{Code, Warning},
    workload::{Arrival, Workload},
};

use super::{
    Process, Site,
    requests::{self, Source},
    spool::Spool,
};
use crate::{
    blocking,
    engines::{self, Ready, Target},
};

/// How often samples are collected and memory is read.
const COLLECT_EVERY: Duration = Duration::from_millis(250);
/// A server that counts this many fewer tokens than were sent has cut the prompt. That is to be
/// reported, not made up for.
const MOST_TOKENS_SHORT: i32 = 8;

pub(super) async fn run(site: &Site, attempt: &str, round: &Round) -> anyhow::Result<RoundReport> {
    let workload = &round.workload;
    workload.check()?;
    let source = Source::fetch(site, round).await?;
    let Ready { target, facts, load_ms, process, mut warnings } =
        engines::adapter(&round.engine.kind)?.start(site, round).await?;
    warnings.extend(engines::doubts(&round.engine.settings, &facts, &site.machine.hardware));

    let (url, protocol, key) = (target.url.clone(), target.protocol, target.key.clone());
    let endpoint = blocking(move || Endpoint::reach(url, protocol, key)).await;
    let endpoint = endpoint.with_context(|| format!("cannot connect to {}", target.url))?;
    let memory = process.as_ref().map(|process| TreeMemory::new(process.id()));
    let mut driver =
        Driver { site, target, endpoint, source, process, memory, peak_memory_bytes: None };
    warnings.extend(driver.warm_up(workload).await?);

    site.progress.counting("measuring", workload.requests.into());
    let spool = Spool::create(site.folder().join(".spool"), attempt)?;
    let measure = async {
        let positions = workload.warmup..workload.warmup + workload.requests;
        let measured = driver.drive(workload.into(), positions, |samples| spool.add(samples)).await;
        spool.close();
        measured
    };
    let ((summary, input_digest), ()) =
        tokio::try_join!(measure, spool.upload(&site.machine.client))?;
    Ok(RoundReport {
        facts,
        input_digest,
        samples: summary.samples,
        load_ms,
        peak_memory_bytes: driver.peak_memory_bytes,
        client_busy: summary.busy,
        replies: summary.replies,
        warnings,
    })
}

/// Runs loads against an engine, and watches the engine meanwhile.
struct Driver<'a> {
    site: &'a Site,
    target: Target,
    endpoint: Endpoint,
    source: Source,
    process: Option<Arc<Process>>,
    memory: Option<TreeMemory>,
    peak_memory_bytes: Option<u64>,
}

/// Ends the load when a round is cancelled. llama-server does not exit while a stream is open.
struct StopOnDrop(Arc<Mailbox>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Driver<'_> {
    /// Warm-ups also show which fields an existing server refuses and how many tokens it adds.
    async fn warm_up(&mut self, workload: &Workload) -> anyhow::Result<Option<Warning>> {
        if workload.warmup == 0 {
            return Ok(None);
        }
        let concurrency = workload.streams().min(workload.warmup) as usize;
        let pace = Pace { arrival: Arrival::CLOSED, concurrency, ..workload.into() };
        loop {
            self.site.progress.counting("warming up", workload.warmup.into());
            let mut samples = Vec::new();
            let collect = |batch| {
                samples.extend(batch);
                Ok(())
            };
            self.drive(pace, 0..workload.warmup, collect).await?;
            let warmed = |it: &&Sample| it.error_kind.is_none_or(|kind| kind == ErrorKind::CutOff);
            if let Some(sample) = samples.iter().filter(warmed).min_by_key(|sample| sample.request)
            {
                self.allow_for_template(workload, sample);
                return Ok(None);
            }
            let Some(Sample { error_kind, error_message: Some(message), .. }) = samples.pop()
            else {
                return Ok(None);
            };
            match error_kind {
                Some(ErrorKind::HttpStatus) if self.drop_refused_field(&message) => {}
                Some(ErrorKind::Unauthorized) => {
                    bail!(
                        "{message}; set REGATTA_API_KEY, or the variable in `api_key_env`, where the agent runs"
                    )
                }
                _ => {
                    let message = format!(
                        "no warm-up completed, so the first requests met a cold engine: {message}"
                    );
                    return Ok(Some(Warning::new(
                        Code::WarmupFailed,
                        message,
                        "raise `warmup`, or mend the cause",
                    )));
                }
            }
        }
    }

    fn allow_for_template(&mut self, workload: &Workload, warmup: &Sample) {
        let counts = warmup.input_tokens.zip(workload.prompts.tokens());
        let added = counts.and_then(|(counted, meant)| counted.checked_signed_diff(meant));
        if let (Source::Drafts { overhead, .. }, Some(added)) = (&mut self.source, added) {
            *overhead = if added < -MOST_TOKENS_SHORT { 0 } else { added };
        }
    }

    fn drop_refused_field(&mut self, message: &str) -> bool {
        let Some(fields) = self.target.fields.as_object_mut() else { return false };
        let named = self.target.optional.iter().filter(|field| message.contains(*field));
        named.filter_map(|field| fields.remove(*field)).count() > 0
    }

    /// Sends the requests at these positions, and passes their samples on as they come.
    async fn drive(
        &mut self,
        pace: Pace,
        positions: Range<u32>,
        mut deliver: impl FnMut(Vec<Sample>) -> std::io::Result<()>,
    ) -> anyhow::Result<(Summary, Digest)> {
        let mailbox = StopOnDrop(Arc::default());
        let (source, target, endpoint) =
            (self.source.clone(), self.target.clone(), self.endpoint.clone());
        let (path, shared) = (self.site.folder().join(".requests"), mailbox.0.clone());
        let load = blocking(move || {
            let digest = source.write(&target, positions, &path)?;
            regatta_load::run(&endpoint, pace, requests::read(&path)?, &shared)
                .map(|summary| (summary, digest))
        });
        let (mut load, mut done) = (std::pin::pin!(load), 0);
        loop {
            let ended = tokio::time::timeout(COLLECT_EVERY, &mut load).await.ok();
            if let Some(process) = &self.process {
                process.check_alive("died during the round").await?;
            }
            let resident = self.memory.as_mut().and_then(TreeMemory::resident_bytes);
            self.peak_memory_bytes = self.peak_memory_bytes.max(resident);
            let samples = mailbox.0.take();
            done += samples.len() as u64;
            self.site.progress.done(done);
            deliver(samples).context("cannot keep samples on the agent's disk")?;
            if let Some(ended) = ended {
                return Ok(ended?);
            }
        }
    }
}
