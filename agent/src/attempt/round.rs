//! Runs one round: starts the engine, checks its answers, warms it up, and measures it.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Context as _, anyhow};
use regatta_client::AgentClient;
use regatta_host::Host;
use regatta_load::{Exchange, Pace};
use regatta_shared::{
    base::{
        text,
        url::{is_loopback, parse_url},
    },
    queue::task::{Outcome, Round},
    results::report::{Reply, RoundReport},
    spec::{canary::CanaryResult, engine::Launch},
};
use regatta_sources::blocking;

use super::{
    canary,
    driver::{Driver, Sent, reply_of},
    engine_metrics::Scraper,
    fit::Need,
    group::BarrierGuard,
    guard, native,
    partners::{Partners, SentRequests},
    phone, report, serverless,
    spool::Spool,
};
use crate::{
    builds::{Program, Provisioner},
    engines::{self, Adapter, Ready, StartContext},
    executor::Workspace,
    monitor::Window,
    policy::Policy,
    prompts::{self, Batch, MAX_REPLIES_SHOWN, MAX_REPLY_CHARS, Source},
};

pub(super) async fn run(
    provisioner: Provisioner<'_>,
    barrier: BarrierGuard,
    client: &AgentClient,
    spool: &Spool,
    round: &Round,
) -> anyhow::Result<Outcome> {
    let Provisioner { workspace, policy, .. } = provisioner;
    round.workload.check()?;
    let gpus = workspace.gpus();
    if let Some(id) = round.device.ids().find(|id| gpus.iter().all(|gpu| gpu.id != *id)) {
        return Ok(Outcome::Skipped(format!("the agent can no longer use the device {id}")));
    }
    let adapter = engines::adapter(&round.engine.kind)?;
    // The coordinator has checked this for a private engine, but not for one that already runs.
    if let Some(kind) = adapter.kind().private.filter(|_| round.engine.launch.url().is_some())
        && let Err(reason) = kind.abilities.check_workload(&round.engine.kind, &round.workload)
    {
        return Ok(Outcome::Skipped(reason));
    }
    if let Some(reason) = phone::reason_to_skip(workspace, round, adapter) {
        return Ok(Outcome::Skipped(reason));
    }
    let need = Need::of(round, adapter.kind());
    if let Some(reason) = need.and_then(|need| need.check_capacity(workspace)) {
        return Ok(Outcome::Skipped(reason));
    }
    let program = match adapter.kind().private {
        Some(kind) if round.engine.launch.url().is_none() => {
            Some(provisioner.engine(kind, &round.engine).await?)
        }
        _ => None,
    };
    let context =
        RoundContext { workspace, policy, round, adapter, program: program.as_ref(), spool };
    context.check_build_unchanged().await?;
    let partners = Partners::join(client, spool.attempt(), round, &workspace.progress).await?;
    if let Some(reason) = guard::wait_for_machine(workspace, round, need).await {
        return Ok(Outcome::Skipped(reason));
    }

    let outcome = if round.workload.info().uses_engine_tool() {
        context.measure_with_tool(barrier).await
    } else if context.is_serverless() {
        context.measure_without_server().await
    } else {
        context.measure_server(barrier, partners).await
    };
    // A rebuild can also be the reason that an engine died, so this error comes first.
    context.check_build_unchanged().await?;
    outcome
}

/// The inputs that every step of a round needs.
struct RoundContext<'a> {
    workspace: &'a Workspace,
    policy: &'a Policy,
    round: &'a Round,
    adapter: &'static dyn Adapter,
    /// Absent for a server that already runs.
    program: Option<&'a Program>,
    spool: &'a Spool,
}

impl RoundContext<'_> {
    async fn measure_server(
        &self,
        barrier: BarrierGuard,
        mut partners: Partners<'_>,
    ) -> anyhow::Result<Outcome> {
        let Self { workspace, round, .. } = *self;
        let workload = &round.workload;
        let mut source = Source::of_round(workspace, round).await?;
        let answers = source.answers()?;
        let Ready { target, facts, load_ms, process, mut warnings } = self.ready_server().await?;
        guard::check_on_gpu(workspace, round, &facts)?;
        let mut driver = Driver::new(workspace, target, process).await?;
        let canary = self.run_canary(&mut driver, &source).await?;
        if canary.failure.is_some() {
            return Ok(Outcome::Rejected(canary));
        }
        if driver.target().needs_chat(workload)
            && let Some(chat_driver) = driver.for_chat().await?
        {
            driver = chat_driver;
            warnings.extend(driver.target().unmarked_template_warning(workload));
        }
        warnings.extend(source.template_warning()?);
        let software = facts.server.as_deref().unwrap_or(&round.engine.kind);
        let mut scraper = Scraper::find(driver.target(), software).await;
        let link_delay_ms = phone::link_delay_ms(workspace, driver.target()).await?;
        phone::wait_until_cool(workspace, round).await;
        // The wait comes before the warm-up, because a GPU that has been idle is slow at first.
        let neighbours = barrier.wait(self.name()).await;
        let own_load = round.own_load();
        warnings.extend(driver.warm_up(&mut source, &own_load).await?);
        partners.wait_until_warm().await?;
        if round.is_on_first_agent() {
            let slots = engines::slots(round).count as u32;
            warnings.extend(driver.prime(&source, workload, slots).await?);
        }
        warnings.extend(driver.target().sampling_warning(workload.into()));

        workspace.progress.counting("measuring", workload.requests.into());
        let mut shown_replies = BTreeMap::new();
        let mut sent = SentRequests::default();
        let mut to_sample = |exchange: Exchange| {
            let answer = answers.get(exchange.sample.request as usize).and_then(Option::as_ref);
            let answer = answer.filter(|_| exchange.sample.error_kind.is_none());
            let grade = answer.map(|answer| answer.grade(reply_of(&exchange)));
            let Exchange { mut sample, text, counters, .. } = exchange;
            sample.grade = grade;
            sent.add(&sample);
            if sample.request < MAX_REPLIES_SHOWN {
                shown_replies
                    .insert(sample.request, (text::shorten(&text, MAX_REPLY_CHARS), counters));
            }
            sample
        };
        let deliver =
            |ended: Vec<_>| self.spool.add(ended.into_iter().map(&mut to_sample).collect());
        let pace = Pace::from(&own_load);
        driver.choose_cores().await;
        self.spool.hold_uploads(driver.needs_all_cores(pace));
        scraper.begin().await;
        let period = workspace.monitor.begin_period().await;
        let start = async { Ok(partners.agree_on_start().await?.map(Instant::from)) };
        let measure = driver.drive_from(&source, pace, Batch::Measured, start, deliver);
        // Polls from many agents would be a load of their own, so partners read only the totals.
        let Sent { summary, input_digest, excerpts } = if round.is_on_first_agent() {
            scraper.during(measure).await?
        } else {
            let outcome = measure.await;
            scraper.during(std::future::ready(outcome)).await?
        };
        let conditions = workspace.monitor.end_period(period).await;
        self.spool.hold_uploads(false);
        let measured = sent.window();
        let window = Window { origin: summary.start.unwrap_or_else(Instant::now), measured };

        let reply = |(request, prompt)| {
            let (text, counters) = shown_replies.remove(&request)?;
            Some(Reply { request, prompt, text, counters })
        };
        let report = RoundReport {
            facts,
            neighbours,
            input_digest,
            samples: summary.samples,
            abandoned_requests: summary.abandoned,
            load_ms,
            link_delay_ms,
            client_busy: summary.busy,
            replies: (0..).zip(excerpts).filter_map(reply).collect(),
            canary_passed: canary.passed,
            warnings,
            shares: partners.report(&sent, summary.busy).await,
            ..RoundReport::default()
        };
        let mut report =
            report::complete(workspace, round, self.program, report, window, conditions).await?;
        scraper.add_to(&mut report, window.origin);
        Ok(Outcome::Measured(Box::new(report)))
    }

    /// A tool generates no text, so the same build's server answers the canary first.
    async fn measure_with_tool(&self, barrier: BarrierGuard) -> anyhow::Result<Outcome> {
        let Self { workspace, round, spool, .. } = *self;
        let program = self.program.context("a server that already runs has no benchmark tool")?;
        let mut canary = CanaryResult::default();
        if let Some(cases) = round.canary.as_ref().filter(|_| self.is_serverless()) {
            let runner = self.adapter.prompt_runner(self.start_context().await?).await?;
            canary = serverless::run_canary(workspace, &*runner, cases).await?;
        } else if round.canary.is_some() {
            let Ready { target, process, .. } = self.ready_server().await?;
            let source = Source::of_round(workspace, round).await?;
            let mut driver = Driver::new(workspace, target, process).await?;
            canary = self.run_canary(&mut driver, &source).await?;
            workspace.stop_processes().await;
        }
        if canary.failure.is_some() {
            return Ok(Outcome::Rejected(canary));
        }
        let tool = self.adapter.tool(self.start_context().await?).await?;
        phone::wait_until_cool(workspace, round).await;
        let neighbours = barrier.wait(self.name()).await;
        let period = workspace.monitor.begin_period().await;
        // A tool spends much of its time outside its repeats, so there is no window for energy.
        let window = Window { origin: Instant::now(), measured: None };
        let report = native::measure(workspace, round, program, tool, spool).await?;
        let conditions = workspace.monitor.end_period(period).await;
        guard::check_on_gpu(workspace, round, &report.facts)?;
        let report = RoundReport { canary_passed: canary.passed, neighbours, ..report };
        let report = report::complete(workspace, round, self.program, report, window, conditions);
        Ok(Outcome::Measured(Box::new(report.await?)))
    }

    async fn measure_without_server(&self) -> anyhow::Result<Outcome> {
        let Self { workspace, round, spool, .. } = *self;
        let runner = self.adapter.prompt_runner(self.start_context().await?).await?;
        phone::wait_until_cool(workspace, round).await;
        let period = workspace.monitor.begin_period().await;
        let window = Window { origin: Instant::now(), measured: None };
        let report = serverless::measure(workspace, round, &*runner, spool, window.origin).await?;
        let conditions = workspace.monitor.end_period(period).await;
        guard::check_on_gpu(workspace, round, &report.facts)?;
        let report = report::complete(workspace, round, self.program, report, window, conditions);
        Ok(Outcome::Measured(Box::new(report.await?)))
    }

    fn is_serverless(&self) -> bool {
        self.workspace.phone.is_some() && !self.adapter.serves_on_phone()
    }

    /// Starts a private server, or connects to the server that the plan names.
    async fn ready_server(&self) -> anyhow::Result<Ready> {
        let Self { workspace, policy, round, adapter, .. } = *self;
        let Launch::Existing { url, api_key_env } = &round.engine.launch else {
            return adapter.start(self.start_context().await?).await;
        };
        let url = parse_url(url)?;
        policy.check_endpoint(&url)?;
        if is_loopback(&url)
            && let Some(port) = url.port_or_known_default()
        {
            workspace.monitor.follow(blocking(move || Host::this().listeners(port)).await);
        }
        let key = policy.api_key(api_key_env.as_deref())?;
        let ready = adapter.connect(workspace, round, url, key.clone()).await;
        let Some(key) = key else { return ready };
        let mut ready = ready.map_err(|error| anyhow!(key.redact_name(&format!("{error:#}"))))?;
        ready.mask_key(&key, &round.model);
        Ok(ready)
    }

    async fn start_context(&self) -> anyhow::Result<StartContext<'_>> {
        let Self { workspace, round, .. } = *self;
        let program = self.program.context("this engine needs a `url`")?;
        let max_prompt_tokens = match round.input {
            Some(_) => None,
            None => Some(prompts::max_prompt_tokens(workspace, round).await?),
        };
        Ok(StartContext { workspace, round, program, max_prompt_tokens })
    }

    /// A graded workload needs no canary, because it checks the engine's answers itself. A model that
    /// embeds or ranks cannot answer one.
    async fn run_canary(
        &self,
        driver: &mut Driver<'_>,
        source: &Source,
    ) -> anyhow::Result<CanaryResult> {
        let info = self.round.workload.info();
        match &self.round.canary {
            Some(cases) if info.generates() && !info.graded => {
                canary::run(self.workspace, driver, source, self.round, cases).await
            }
            _ => Ok(CanaryResult::default()),
        }
    }

    async fn check_build_unchanged(&self) -> anyhow::Result<()> {
        match self.program {
            Some(program) => program.check_unchanged(self.workspace, &self.round.run).await,
            None => Ok(()),
        }
    }

    /// The name under which the rounds on the other devices list this round.
    fn name(&self) -> String {
        let Round { device, model, engine, workload, .. } = self.round;
        format!("{device}: {model}, {}, {}", engine.label, workload.name)
    }
}
