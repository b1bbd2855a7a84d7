//! Two coordinators, three agents and a database, with a supervisor that restarts whatever has died.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::Context as _;
use regatta_client::AgentClient;
use regatta_shared::fleet::token::{Role, Token};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::{
    coordinator::{self, Report, Reports},
    database::{self, Database},
    ledger::Ledger,
    logs,
    machine::{AGENTS, Machine, Signals, spool_in},
    network::{COORDINATORS, Network},
    process::{Process, TURN_MS},
    violation::{Promise, Violation},
    world::World,
};

const RESTART_DELAY_MS: u64 = 1_000;
/// No step of the set-up or of the checks takes this long, unless something is stuck.
const MAX_STEP_MS: u64 = 600_000;

pub(crate) struct Fleet {
    pub(crate) hosts: Vec<Host>,
    pub(crate) world: Arc<World>,
    pub(crate) network: Arc<Network>,
    pub(crate) database: Arc<Database>,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub(crate) reports: Reports,
    pub(crate) admin: Token,
    folder: TempDir,
}

/// The place of one agent or coordinator. Its files outlive its processes.
pub(crate) struct Host {
    pub(crate) name: &'static str,
    pub(crate) process: Option<Process>,
    pub(crate) down_until_ms: u64,
    pub(crate) frozen_until_ms: u64,
    pub(crate) role: HostRole,
}

pub(crate) enum HostRole {
    Agent { key: Token, signals: Signals },
    Coordinator { duplicates: Option<mpsc::UnboundedSender<Report>> },
}

impl Fleet {
    /// Creates the database, starts the coordinators and enrols the agents.
    pub(crate) fn start(world: Arc<World>) -> anyhow::Result<Self> {
        // The spool syncs its files, which is far quicker in memory.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new())?;
        let database = Arc::new(Database::new(world.clone())?);
        database::install(&database);
        let admin = create_admin(&world, folder.path().join(COORDINATORS[0]))?;
        database.trace_changes()?;
        let coordinator = |name| Host::new(name, HostRole::Coordinator { duplicates: None });
        let mut fleet = Self {
            hosts: COORDINATORS.map(coordinator).into(),
            network: Arc::new(Network::new(world.clone())),
            world,
            database,
            ledger: Arc::default(),
            reports: Reports::default(),
            admin,
            folder,
        };
        for (number, name) in (0..).zip(AGENTS) {
            let key = Token::new(fleet.admin.authority(), [number; 32]);
            let network = fleet.network.clone();
            let admin = fleet.admin.clone();
            let key_hash = key.hash();
            fleet.complete(name, async move {
                Ok(regatta_client::enrol(network.connect(name, &admin), name, key_hash).await?)
            })?;
            fleet.hosts.push(Host::new(name, HostRole::Agent { key, signals: Signals::default() }));
        }
        Ok(fleet)
    }

    /// Moves the clock on by one turn, and gives that turn to each agent and coordinator.
    pub(crate) fn take_turn(&mut self) -> Result<(), Violation> {
        self.world.advance(TURN_MS);
        self.network.deliver();
        let now_ms = self.world.now_ms();
        for position in 0..self.hosts.len() {
            let host = &self.hosts[position];
            if host.process.is_none() && now_ms >= host.down_until_ms {
                self.restart(position);
            }
            let host = &mut self.hosts[position];
            if now_ms >= host.frozen_until_ms {
                host.take_turn(&self.world)?;
            }
        }
        Ok(())
    }

    /// Runs a client to its end, beside the fleet.
    pub(crate) fn complete<T: Send + 'static>(
        &mut self,
        name: &'static str,
        client: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut process = Process::start(&self.world, name, client);
        for _ in 0..MAX_STEP_MS / TURN_MS {
            self.take_turn()?;
            if let Some(outcome) = process.take_turn(&self.world) {
                return outcome;
            }
        }
        anyhow::bail!("{name} got no answer")
    }

    pub(crate) fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|host| host.name == name).unwrap()
    }

    /// The attempts that agents still have on their disks.
    pub(crate) fn spooled(&self) -> Vec<String> {
        let spools = AGENTS.map(|agent| spool_in(&self.folder.path().join(agent)));
        let entries = spools.iter().flat_map(|spool| spool.read_dir()).flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    fn restart(&mut self, position: usize) {
        let Host { name, process, role, .. } = &mut self.hosts[position];
        let name = *name;
        let world = &self.world;
        let network = self.network.clone();
        let home = self.folder.path().join(name);
        world.give_turn_to(name);
        world.note(format!("log: {name} starts"));
        *process = Some(match role {
            HostRole::Agent { key, signals } => {
                *signals = Signals::default();
                let key = key.clone();
                let signals = signals.clone();
                let machine_world = world.clone();
                let ledger = self.ledger.clone();
                // A connection spawns a task, so it is made inside the process.
                Process::start(world, name, async move {
                    let client = AgentClient(network.connect(name, &key));
                    let machine = Machine { name, home, client, world: machine_world, ledger };
                    machine.run_agent(signals).await
                })
            }
            HostRole::Coordinator { duplicates } => {
                let (sender, receiver) = mpsc::unbounded_channel();
                *duplicates = Some(sender);
                let reports = self.reports.clone();
                Process::start(
                    world,
                    name,
                    coordinator::serve(name, home, network, reports, receiver),
                )
            }
        });
    }
}

impl Host {
    fn new(name: &'static str, role: HostRole) -> Self {
        Self { name, process: None, down_until_ms: 0, frozen_until_ms: 0, role }
    }

    /// A coordinator may fail to start while the database is down, but an agent never gives up.
    fn take_turn(&mut self, world: &World) -> Result<(), Violation> {
        let Self { name, process: Some(process), .. } = self else { return Ok(()) };
        let ended = process.take_turn(world);
        let crash = |text| Violation::new(Promise::NothingCrashes, *name, text);
        if let Some(panic) = logs::take_panic() {
            return Err(crash(panic));
        }
        match (ended, &self.role) {
            (None, _) => return Ok(()),
            (Some(Ok(())), _) => world.note(format!("log: {name} exits")),
            (Some(Err(error)), HostRole::Coordinator { .. }) => {
                world.note(format!("log: {error:#}"))
            }
            (Some(Err(error)), HostRole::Agent { .. }) => {
                world.note(format!("log: {name} exits: {error:#}"));
                return Err(crash(format!("it gave up: {error:#}")));
            }
        }
        self.process = None;
        self.down_until_ms = self.down_until_ms.max(world.now_ms() + RESTART_DELAY_MS);
        Ok(())
    }
}

fn create_admin(world: &World, home: PathBuf) -> anyhow::Result<Token> {
    let create =
        async { coordinator::open(home).await?.create_token(Role::Admin, None, None).await };
    let mut process = Process::start(world, "admin", create);
    let created = (0..MAX_STEP_MS / TURN_MS).find_map(|_| {
        world.advance(TURN_MS);
        process.take_turn(world)
    });
    created.context("the database never opened")?
}
