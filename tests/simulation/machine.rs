//! Runs a real agent whose rounds take simulated time, and whose samples are made up.

use std::{
    future::pending,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::bail;
use async_trait::async_trait;
use regatta_agent::{Agent, Config, OwnBuilds, Partners, Policy, SentRequests, Spool, StandIn};
use regatta_client::AgentClient;
use regatta_shared::{
    base::warning::{Code, Warning},
    fixtures,
    fleet::hardware::{Accelerator, Hardware},
    queue::task::{Outcome, Prepared, Round, Task},
    results::sample::Sample,
    spec::model::Weights,
};
use regatta_sources::{Cache, progress::Reporter};
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    ledger::{self, Ledger},
    sabotage::Sabotage,
    world::World,
};

pub(crate) const AGENTS: [&str; 3] = ["ada", "bea", "cyd"];
/// This agent has two GPUs, and can run two rounds side by side.
pub(crate) const AGENT_WITH_GPUS: &str = AGENTS[0];

/// The label of an engine that is twice as fast as the others.
pub(crate) const QUICK: &str = "quick";
/// The label of an engine that gets slower by the minute, so that a schedule has something to confirm.
pub(crate) const DECAYING: &str = "decaying";
/// The label of an engine that sometimes dies, hangs or is disturbed.
pub(crate) const FLAKY: &str = "flaky";
pub(crate) const ENGINE_DIED: &str = "the engine died";
/// Every engine is full at this many streams.
pub(crate) const CAPACITY: u32 = 4;
const BATCHES: usize = 2;

pub(crate) struct Machine {
    pub(crate) name: &'static str,
    pub(crate) home: PathBuf,
    pub(crate) client: AgentClient,
    pub(crate) world: Arc<World>,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
}

/// The two signals that stop an agent.
#[derive(Clone, Default)]
pub(crate) struct Signals {
    pub(crate) drain: CancellationToken,
    pub(crate) stop: CancellationToken,
}

pub(crate) fn spool_in(home: &Path) -> PathBuf {
    home.join("spool")
}

impl Machine {
    pub(crate) async fn run_agent(self, signals: Signals) -> anyhow::Result<()> {
        let spool = spool_in(&self.home);
        if self.world.sabotage == Some(Sabotage::ForgetfulSpool) && spool.exists() {
            std::fs::remove_dir_all(&spool)?;
        }
        let config = Config {
            name: self.name.to_owned(),
            labels: Default::default(),
            cache: Cache::open(&self.home.join("cache"))?,
            policy: Policy::Open,
            own_builds: OwnBuilds::in_home(&self.home),
            spool,
            via_coordinator: false,
            pause: None,
            excluded_devices: Vec::new(),
            reserve_bytes: None,
        };
        let connection = self.client.0.clone();
        let agent = Agent::with_stand_in(config, connection, Arc::new(self)).await?;
        agent.run(signals.drain, signals.stop).await
    }

    async fn measure(
        &self,
        attempt: &str,
        round: &Round,
        spool: &Spool,
    ) -> anyhow::Result<Outcome> {
        let mut random = self.world.random((self.name, round.device.to_string()));
        let luck = if round.engine.label == FLAKY { random.u8(..100) } else { u8::MAX };
        let progress = Reporter::default();
        let mut partners = Partners::join(&self.client, attempt, round, &progress).await?;
        partners.wait_until_warm().await?;
        if let Some(start) = partners.agree_on_start().await? {
            sleep_until(start).await;
        }

        self.add_stale_sample(round, spool)?;
        let number = self.ledger.lock().unwrap().begin(self.name, attempt, round);
        let samples =
            Vec::from_iter(self.samples(round).map(|sample| ledger::mark(sample, number)));
        let mut sent = SentRequests::default();
        for batch in samples.chunks(samples.len().div_ceil(BATCHES)) {
            sleep(Duration::from_millis(random.u64(200..1_500))).await;
            batch.iter().for_each(|sample| sent.add(sample));
            spool.add(batch.to_vec())?;
        }
        match luck {
            0..5 => bail!(ENGINE_DIED),
            5..10 => {
                self.world.note(format!("{attempt} hangs"));
                pending().await
            }
            _ => {}
        }

        let mut report = fixtures::report(samples.len() as u32);
        report.hardware = self.hardware();
        report.shares = partners.report(&sent, 0.0).await;
        if let Some(canary) = &round.canary {
            report.canary_passed = canary.repeats * canary.cases.len() as u32;
        }
        if (10..40).contains(&luck) {
            report.warnings.push(Warning::new(Code::BusyMachine, "it was busy", "run it again"));
        }
        self.ledger.lock().unwrap().finish(number, samples, report.is_disturbed());
        self.world.note(format!("{attempt} is measured"));
        Ok(Outcome::Measured(Box::new(report)))
    }

    /// A closed loop, in which every wait grows with the load once the engine is full.
    fn samples(&self, round: &Round) -> impl Iterator<Item = Sample> {
        let streams = round.workload.streams();
        let tokens = round.workload.output_tokens;
        let slowness = match round.engine.label.as_str() {
            QUICK => 0.5,
            DECAYING => (1 + self.world.now_ms() / 60_000) as f64,
            _ => 1.0,
        };
        let gap = 0.01 * slowness * f64::from(streams.max(CAPACITY)) / f64::from(CAPACITY);
        let length = gap * f64::from(tokens);
        let is_own =
            |request: &u32| round.share.is_none_or(|share| share.sends(*request, &round.workload));
        (0..round.workload.requests).filter(is_own).map(move |request| {
            let sent = f64::from(request / streams) * length;
            Sample { request, ..fixtures::sample(sent, sent + gap, sent + length, tokens) }
        })
    }

    fn add_stale_sample(&self, round: &Round, spool: &Spool) -> io::Result<()> {
        let measurements = &self.ledger.lock().unwrap().measurements;
        if self.world.sabotage == Some(Sabotage::StaleSpool)
            && let Some(last) = measurements.iter().rposition(|begun| begun.agents == [self.name])
            && !measurements[last].is_finished()
        {
            spool.add(
                self.samples(round).take(1).map(|sample| ledger::mark(sample, last)).collect(),
            )?;
        }
        Ok(())
    }
}

#[async_trait]
impl StandIn for Machine {
    fn hardware(&self) -> Hardware {
        let gpu =
            |id: &str| Accelerator { id: id.into(), name: "GPU".into(), ..Default::default() };
        let mut hardware = fixtures::agent(self.name).hardware;
        if self.name == AGENT_WITH_GPUS {
            hardware.accelerators = vec![gpu("gpu0"), gpu("gpu1")];
        }
        hardware
    }

    async fn perform(&self, attempt: &str, task: &Task, spool: &Spool) -> Outcome {
        self.world.note(format!("{attempt} begins"));
        match task {
            Task::Round(round) => {
                let outcome = self.measure(attempt, round, spool).await;
                outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))
            }
            Task::Preparation(preparation) => {
                sleep(Duration::from_secs(1)).await;
                let files = preparation.source.files.clone();
                let weights = Weights { files, recipe: None, shape: None };
                Outcome::Prepared(Prepared { weights, inputs: Vec::new(), canary_input: None })
            }
        }
    }
}
