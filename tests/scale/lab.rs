//! A real coordinator on a real database, with simulated agents linked to it.

use std::{
    ops::Range,
    process::{Command, Stdio},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use regatta_client::{AgentClient, connect};
use regatta_host::ProcessGroup;
use regatta_proto::{
    Connection,
    v1::{self, run_service_client::RunServiceClient},
};
use regatta_shared::{
    fixtures,
    fleet::{agent::Agent, token::Token},
    queue::capabilities,
    spec::{engine::Launch, run::RunSpec},
    wire::Wire as _,
};
use regatta_testkit::{Postgres, eventually, free_port};
use tempfile::TempDir;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::agent::{Board, Done, SimulatedAgent};

/// The longest wait for anything that the agents do.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The server that the plans name. No simulated agent sends it a request.
pub(crate) const SERVER_URL: &str = "http://127.0.0.1:1";

pub(crate) struct Lab {
    pub(crate) address: String,
    pub(crate) token: Token,
    pub(crate) admin: Connection,
    pub(crate) board: Arc<Board>,
    done: mpsc::UnboundedReceiver<anyhow::Result<Done>>,
    agents: JoinSet<()>,
    pub(crate) coordinator: ProcessGroup,
    site: Site,
}

/// Where a coordinator keeps its state.
struct Site {
    home: TempDir,
    /// Empty for SQLite.
    database_url: String,
}

impl Lab {
    /// Starts a coordinator, on SQLite if there is no `postgres`, and waits for its agents to link.
    pub(crate) async fn start(agents: usize, postgres: Option<&Postgres>) -> anyhow::Result<Self> {
        let files = agents as u64 + 1_024;
        let allowed = regatta_host::socket::allow_open_files(files)?;
        ensure!(allowed >= files, "{files} open files are needed; raise `ulimit -Hn`");
        regatta_load::install_tls_provider();

        let database_url = postgres.map(|server| server.url.clone()).unwrap_or_default();
        let site = Site { home: TempDir::new()?, database_url };
        let token = site.regatta("token create --role admin").output()?.stdout;
        let token: Token = String::from_utf8(token)?.parse()?;
        let address = format!("127.0.0.1:{}", free_port());
        let (sender, done) = mpsc::unbounded_channel();
        let board = Board {
            links_made: 0.into(),
            links_lost: 0.into(),
            rounds_started: 0.into(),
            is_holding: watch::Sender::new(false),
            done: sender,
        };
        let mut lab = Self {
            coordinator: site.start_coordinator(&address)?,
            admin: connect(&address, &token)?,
            address,
            token,
            board: Arc::new(board),
            done,
            agents: JoinSet::new(),
            site,
        };
        lab.add_agents(agents).await?;
        lab.wait_until("the agents link", |board| board.links_made.load(Relaxed) >= agents).await?;
        Ok(lab)
    }

    /// Enrols and starts agents named `a0`, `a1` and so on, with this machine's hardware.
    async fn add_agents(&mut self, count: usize) -> anyhow::Result<()> {
        let cache = regatta_sources::Cache::open(&self.site.home.path().join("cache"))?;
        let mut template = fixtures::agent("");
        template.version = env!("CARGO_PKG_VERSION").into();
        template.hardware = regatta_agent::probe(&cache);
        template.inventory.capabilities = capabilities::offered(&regatta_agent::catalog());
        for number in 0..count {
            let mut agent = Agent { name: format!("a{number}"), ..template.clone() };
            agent.hardware.hostname.clone_from(&agent.name);
            let mut secret = [0; 32];
            secret[..8].copy_from_slice(&number.to_le_bytes());
            let key = Token::new(self.token.authority(), secret);
            regatta_client::enrol(self.admin.clone(), &agent.name, key.hash()).await?;
            let client = AgentClient(connect(&self.address, &key)?);
            let slowness = (number * 37 % count) as f64 / count as f64;
            self.agents
                .spawn(SimulatedAgent::new(agent, client, self.board.clone(), slowness).run());
        }
        Ok(())
    }

    /// Kills the coordinator and starts another at the same address.
    pub(crate) fn restart(&mut self) -> anyhow::Result<()> {
        self.coordinator.stop(Duration::ZERO);
        self.coordinator = self.site.start_coordinator(&self.address)?;
        Ok(())
    }

    pub(crate) async fn wait_until(
        &self,
        what: &str,
        is_done: impl Fn(&Board) -> bool,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while !is_done(&self.board) {
            ensure!(Instant::now() < deadline, "gave up waiting until {what}");
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Returns the id of the new run.
    pub(crate) async fn submit(&self, spec: RunSpec) -> anyhow::Result<String> {
        let request = v1::SubmitRunRequest { spec: spec.into_wire(), version: None };
        Ok(RunServiceClient::new(self.admin.clone()).submit_run(request).await?.into_inner().run)
    }

    /// Waits for the next round that any agent delivers.
    pub(crate) async fn next_round(&mut self) -> anyhow::Result<Done> {
        let done = timeout(TIMEOUT, self.done.recv()).await.context("no round was delivered")?;
        done.context("the agents have stopped")?
    }
}

impl Site {
    fn regatta(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_regatta"));
        command
            .args(line.split(' '))
            .env("REGATTA_HOME", self.home.path())
            .env("REGATTA_DATABASE_URL", &self.database_url)
            .stderr(Stdio::null());
        command
    }

    fn start_coordinator(&self, address: &str) -> anyhow::Result<ProcessGroup> {
        let command = self.regatta(&format!("coordinator --listen {address}"));
        let mut coordinator = ProcessGroup::spawn(command)?;
        let is_listening =
            eventually("the coordinator listens", || match coordinator.exit_status() {
                Some(_) => Some(false),
                None => std::net::TcpStream::connect(address).is_ok().then_some(true),
            });
        ensure!(is_listening, "the coordinator stopped as it started");
        Ok(coordinator)
    }
}

/// A spec with one job for each of these agents, by number. It needs no preparation.
pub(crate) fn spec(agents: Range<usize>, rounds: u32, requests: u32) -> anyhow::Result<RunSpec> {
    let agents = agents.map(|number| format!("a{number}").parse()).collect::<Result<_, _>>()?;
    let mut spec = RunSpec { rounds, agents, ..fixtures::spec() };
    spec.engines[0].kind = "openai".into();
    spec.engines[0].label = "openai".into();
    spec.engines[0].launch = Launch::Existing { url: SERVER_URL.into(), api_key_env: None };
    spec.workloads[0].requests = requests;
    spec.workloads[0].output_tokens = crate::agent::TOKENS;
    Ok(spec)
}
