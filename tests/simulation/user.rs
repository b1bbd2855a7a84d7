//! Keeps the fleet busy through the API: with runs of several kinds, studies and a schedule. It also
//! cancels and retries runs.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use regatta_proto::{
    Connection,
    v1::{
        self, capacity_service_client::CapacityServiceClient, run_service_client::RunServiceClient,
        schedule_service_client::ScheduleServiceClient, tuning_service_client::TuningServiceClient,
    },
};
use regatta_shared::{
    fixtures,
    schedule::{Settings, Timing},
    spec::{
        engine::Launch,
        rounds::AutoRounds,
        run::RunSpec,
        settings::{Setting, Value},
    },
    wire::Wire as _,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::{
    ledger::Ledger,
    machine::{AGENT_WITH_GPUS, AGENTS, DECAYING, FLAKY, QUICK},
    world::World,
};

const SCHEDULE: &str = "nightly";
const SCHEDULE_PERIOD_SECONDS: u64 = 15;
/// The name of the runs that belong to no study and no schedule. Only these are cancelled or retried.
const PLAIN: &str = "plain";
const MAX_OPEN_RUNS: usize = 4;
const THINK_TIME: Duration = Duration::from_secs(2);
/// Many times the length of a round, and short enough for an outage to outlast it.
const DEADLINE_SECONDS: f64 = 45.0;

pub(crate) struct User {
    pub(crate) connection: Connection,
    pub(crate) world: Arc<World>,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
}

impl User {
    /// Works until `leave` is cancelled, and then pauses the schedule.
    pub(crate) async fn work(self, leave: CancellationToken) -> anyhow::Result<()> {
        let mut has_schedule = false;
        while !leave.is_cancelled() {
            sleep(THINK_TIME).await;
            has_schedule = has_schedule || self.add_schedule().await;
            // A call that a fault breaks may or may not have taken effect, and the checks allow both.
            if let Err(status) = self.act().await {
                self.world.note(format!("a call fails: {}", regatta_client::describe(&status)));
            }
        }
        let pause = || v1::PauseScheduleRequest { name: SCHEDULE.into(), resume: false };
        let mut schedules = ScheduleServiceClient::new(self.connection.clone());
        while schedules.pause_schedule(pause()).await.is_err_and(|no| no.code() != Code::NotFound) {
            sleep(THINK_TIME).await;
        }
        Ok(())
    }

    async fn add_schedule(&self) -> bool {
        let timing = Timing { every_seconds: Some(SCHEDULE_PERIOD_SECONDS), ..Timing::default() };
        let settings = Settings { name: SCHEDULE.into(), timing, ..Settings::default() };
        let request = v1::AddScheduleRequest {
            settings: settings.into_wire(),
            spec: spec(SCHEDULE, &AGENTS[2..], &[DECAYING]).into_wire(),
            version: None,
        };
        let added = ScheduleServiceClient::new(self.connection.clone()).add_schedule(request).await;
        added.map_or_else(|status| status.code() == Code::AlreadyExists, |_| true)
    }

    async fn act(&self) -> Result<(), Status> {
        let mut random = self.world.random("user");
        let mut client = RunServiceClient::new(self.connection.clone());
        let runs = client.list_runs(v1::ListRunsRequest::default()).await?.into_inner().runs;
        let mut pick = |statuses: &[&str]| {
            let fits =
                |run: &&v1::RunSummary| run.name == PLAIN && statuses.contains(&&*run.status);
            random.choice(Vec::from_iter(runs.iter().filter(fits))).map(|run| run.run.clone())
        };
        let open = pick(&["running"]);
        let broken = pick(&["failed", "cancelled"]);
        let open_runs = runs.iter().filter(|run| run.status == "running").count();
        match (random.u8(..20), open, broken) {
            (0, Some(run), _) => {
                self.world.note(format!("cancels {run}"));
                self.ledger.lock().unwrap().cancelled.insert(run.clone());
                client.cancel_run(v1::CancelRunRequest { run }).await.map(drop)
            }
            (1..4, _, Some(run)) => {
                self.world.note(format!("retries {run}"));
                client.retry_run(v1::RetryRunRequest { run }).await.map(drop)
            }
            _ if open_runs < MAX_OPEN_RUNS => self.start_something(&mut random).await,
            _ => Ok(()),
        }
    }

    async fn start_something(&self, random: &mut Rng) -> Result<(), Status> {
        let connection = self.connection.clone();
        let one_agent = &[AGENTS[random.usize(..AGENTS.len())]];
        let mut spec = match random.u8(..12) {
            0 => {
                let spec = tuning_spec(one_agent, random.u32(..)).into_wire();
                let request =
                    v1::StartTuningRequest { spec, rounds: Some(2), ..Default::default() };
                return TuningServiceClient::new(connection).start_tuning(request).await.map(drop);
            }
            1 => {
                let spec =
                    RunSpec { rounds: 1, ..spec("capacity", one_agent, &["base"]) }.into_wire();
                let request = v1::StartCapacitySearchRequest { spec, ..Default::default() };
                let mut searches = CapacityServiceClient::new(connection);
                return searches.start_capacity_search(request).await.map(drop);
            }
            2 => RunSpec {
                auto_rounds: Some(AutoRounds { max_rounds: 4, margin: 0.01 }),
                ..spec(PLAIN, one_agent, &["base", FLAKY])
            },
            3 => RunSpec {
                devices: vec!["each".into()],
                side_by_side: true,
                ..spec(PLAIN, &[AGENT_WITH_GPUS], &["base"])
            },
            4 => shared_spec(&AGENTS, "base"),
            5 => shared_spec(&AGENTS[random.usize(..2)..][..2], FLAKY),
            6..9 => spec(PLAIN, &AGENTS, &[FLAKY]),
            _ => spec(PLAIN, &AGENTS, &["base"]),
        };
        spec.guard.wait_for_agent_seconds = random.bool().then(|| random.u8(5..40).into());
        let request = v1::SubmitRunRequest { spec: spec.into_wire(), version: None };
        RunServiceClient::new(connection).submit_run(request).await.map(drop)
    }
}

/// Two rounds of each engine on each agent, after a preparation. Only an engine that can hang has a
/// short deadline, which would otherwise end a task that the coordinator has forgotten.
fn spec(name: &str, agents: &[&str], engines: &[&str]) -> RunSpec {
    let mut spec = RunSpec {
        name: name.into(),
        agents: agents.iter().map(|agent| agent.parse().unwrap()).collect(),
        engines: engines.iter().map(|label| fixtures::engine(label)).collect(),
        remeasure: 2,
        ..fixtures::spec()
    };
    for engine in &mut spec.engines {
        if let Launch::Package { platforms, .. } = &mut engine.launch {
            *platforms = vec![regatta_agent::conda::platform().to_owned()];
        }
    }
    spec.guard.deadline_seconds = engines.contains(&FLAKY).then_some(DEADLINE_SECONDS);
    spec
}

/// A candidate must differ from the base in more than its label. A `seed` of its own keeps the
/// tuning from finding an earlier tuning's baseline.
fn tuning_spec(agents: &[&str], seed: u32) -> RunSpec {
    let mut spec = spec("tuning", agents, &["base", QUICK]);
    spec.engines[1].settings.insert(Setting::Threads, Value::Number(2));
    spec.workloads[0].seed = seed;
    spec
}

/// The agents share the load of one server, which nothing ever dials.
fn shared_spec(agents: &[&str], engine: &str) -> RunSpec {
    let RunSpec { mut engines, share_load, .. } = fixtures::shared_spec("http://server.invalid/v1");
    engines[0].label = engine.into();
    let mut spec = RunSpec { engines, share_load, ..spec(PLAIN, agents, &[engine]) };
    spec.workloads[0].concurrency = 3;
    spec.workloads[0].requests = 6;
    spec
}
