//! One round: start the engine, check its answers, warm it up, and measure it.

use std::collections::BTreeMap;

use anyhow::Context as _;
use regatta_load::Exchange;
use regatta_shared::{
    canary::CanaryResult,
    engine::{Launch, parse_url},
    settings::{Setting, Value},
    task::{Outcome, Reply, Round, RoundReport},
    text,
    warning::{Code, Warning},
    workload::{Kind, gsm8k},
};

use super::{
    Site, canary,
    drafts::Drafts,
    driver::Driver,
    monitor::Monitor,
    native,
    requests::{Batch, REPLIES_KEPT, Source},
    spool::Spool,
};
use crate::{
    builds::Program,
    engines::{self, Adapter, Ready},
};

const REPLY_CHARS: usize = 1_500;

pub(super) async fn run(site: &Site, attempt: &str, round: &Round) -> anyhow::Result<Outcome> {
    round.workload.check()?;
    let adapter = engines::adapter(&round.engine.kind)?;
    let program = match adapter.kind().private.filter(|_| round.engine.launch.url().is_none()) {
        Some(kind) => Program::of(site, kind, &round.engine).await?,
        None => Program::default(),
    };
    program.check_unchanged(site, &round.run).await?;

    let spool = Spool::create(site.folder().join(".spool"), attempt)?;
    let stage = Stage { site, round, adapter, program: &program, spool: &spool };
    let measure = async {
        let measured = if round.workload.kind() == Kind::Native {
            stage.native().await
        } else {
            stage.served().await
        };
        spool.close();
        // A rebuild can also be why an engine died.
        program.check_unchanged(site, &round.run).await.and(measured)
    };
    Ok(match tokio::try_join!(measure, spool.upload(&site.machine.client))?.0 {
        Ok(report) => Outcome::Measured(Box::new(stage.complete(report))),
        Err(canary) => Outcome::Rejected(canary),
    })
}

/// A report, or else the canary that stood in its way.
type Measured = anyhow::Result<Result<RoundReport, CanaryResult>>;

/// All that a round is played with.
struct Stage<'a> {
    site: &'a Site,
    round: &'a Round,
    adapter: &'static dyn Adapter,
    program: &'a Program,
    spool: &'a Spool,
}

impl Stage<'_> {
    async fn server(&self) -> anyhow::Result<Ready> {
        let Self { site, round, adapter, .. } = *self;
        let Launch::Existing { url, api_key_env } = &round.engine.launch else {
            return adapter.start(site, round, self.program).await;
        };
        let (url, policy) = (parse_url(url)?, &site.machine.policy);
        policy.check_endpoint(&url)?;
        adapter.reach(site, round, url, policy.api_key(api_key_env.as_deref())?).await
    }

    /// The canary guards speeds. An accuracy workload is a check of its own.
    async fn canary(&self, driver: &mut Driver<'_>) -> anyhow::Result<CanaryResult> {
        match self.round.canary.as_ref().filter(|_| self.round.workload.kind() != Kind::Accuracy) {
            Some(cases) => canary::run(self.site, driver, self.round, cases).await,
            None => Ok(CanaryResult::default()),
        }
    }

    async fn served(&self) -> Measured {
        let (site, workload) = (self.site, &self.round.workload);
        let mut source = Source::of_round(site, self.round).await?;
        let is_graded = workload.kind() == Kind::Accuracy;
        let answers =
            if is_graded { Drafts::fetch(site, workload).await?.answers()? } else { Vec::new() };
        let Ready { target, facts, load_ms, process, mut warnings } = self.server().await?;
        let mut driver = Driver::new(site, target, Monitor::new(process)).await?;
        let canary = self.canary(&mut driver).await?;
        if canary.failure.is_some() {
            return Ok(Err(canary));
        }
        warnings.extend(driver.warm_up(&mut source, workload).await?);

        site.progress.counting("measuring", workload.requests.into());
        let positions = workload.warmup..workload.warmup + workload.requests;
        let (batch, mut texts) =
            (Batch { positions, ask: workload.into(), keeps_text: is_graded }, BTreeMap::new());
        let mut keep = |Exchange { mut sample, text }| {
            let answer =
                answers.get(sample.request as usize).filter(|_| sample.error_kind.is_none());
            sample.grade = answer.map(|answer| gsm8k::grade(&text, *answer, sample.hit_a_limit()));
            if sample.request < REPLIES_KEPT {
                texts.insert(sample.request, text::shorten(&text, REPLY_CHARS));
            }
            sample
        };
        let deliver = |ended: Vec<_>| self.spool.add(ended.into_iter().map(&mut keep).collect());
        let (summary, written) = driver.drive(&source, workload.into(), batch, deliver).await?;
        let reply =
            |(request, prompt)| Some(Reply { request, prompt, text: texts.remove(&request)? });
        Ok(Ok(RoundReport {
            facts,
            input_digest: written.input_digest,
            samples: summary.samples,
            load_ms,
            peak_memory_bytes: driver.monitor.peak_memory_bytes,
            client_busy: summary.busy,
            replies: (0..).zip(written.excerpts).filter_map(reply).collect(),
            canary_passed: canary.passed,
            warnings,
        }))
    }

    /// A tool generates no text, so the canary is put to the same build's server first.
    async fn native(&self) -> Measured {
        let mut canary = CanaryResult::default();
        if self.round.canary.is_some() {
            let Ready { target, process, .. } = self.server().await?;
            let process = process.context("a server that already runs has no benchmark tool")?;
            canary = self
                .canary(
                    &mut Driver::new(self.site, target, Monitor::new(Some(process.clone())))
                        .await?,
                )
                .await?;
            process.stop().await;
        }
        if canary.failure.is_some() {
            return Ok(Err(canary));
        }
        let tool = self.adapter.tool(self.site, self.round, self.program).await?;
        let report = native::measure(self.site, self.round, tool, self.spool).await?;
        Ok(Ok(RoundReport { canary_passed: canary.passed, ..report }))
    }

    /// Adds what is the same however the round was measured.
    fn complete(&self, mut report: RoundReport) -> RoundReport {
        let (Round { engine, input, .. }, facts) = (self.round, &mut report.facts);
        if engine.launch.url().is_none() {
            facts.build = self.program.build.clone();
            facts.version = self.program.version.clone().or(facts.version.take());
        }
        report.warnings.extend(self.round.warnings.clone());
        let mut asked = engine.settings.clone();
        if input.is_some() {
            asked.insert(Setting::Parallel, Value::Number(engines::slots(self.round).count));
        }
        report.warnings.extend(engines::doubts(&asked, facts, &self.site.machine.hardware));
        if Setting::Thinking.flag_in(&engine.settings) == Some(true)
            && input.as_ref().is_some_and(|it| it.ignores_thinking)
        {
            let message =
                "the model's template has no switch for thinking, so `thinking` changed nothing";
            report.warnings.push(Warning::new(Code::SettingChanged, message, "remove the setting"));
        }
        report
    }
}
