//! A simulated agent. It dials, retries and sends heartbeats as a real one does, on a connection of
//! its own, and generates its samples.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use regatta_client::{AgentClient, Backoff};
use regatta_proto::v1::{self, link_request, link_response};
use regatta_shared::{
    fixtures,
    fleet::agent::{Agent, Progress},
    queue::task::{Assignment, Outcome, Task},
    results::{report::RoundReport, sample::Sample},
    wire::{self, Wire as _},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

// These three are the real agent's.
const IDLE_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const BUSY_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SILENCE: Duration = Duration::from_secs(20);

/// The length of every reply.
pub(crate) const TOKENS: u32 = 128;

/// What the agents of a lab tell the benchmark, and what it tells them.
pub(crate) struct Board {
    /// The links that the coordinator has answered, including those that have since been lost.
    pub(crate) links_made: AtomicUsize,
    pub(crate) links_lost: AtomicUsize,
    pub(crate) rounds_started: AtomicUsize,
    /// While this is true, no round ends.
    pub(crate) is_holding: watch::Sender<bool>,
    pub(crate) done: mpsc::UnboundedSender<anyhow::Result<Done>>,
}

/// A round that an agent has delivered.
pub(crate) struct Done {
    pub(crate) assigned: Instant,
    pub(crate) uploading: Duration,
}

pub(crate) struct SimulatedAgent {
    agent: Arc<Agent>,
    client: AgentClient,
    board: Arc<Board>,
    /// How much longer than the fastest agent's its replies take, in seconds.
    slowness: f64,
    is_linked: bool,
    /// The attempt that `round` carries out, and its progress.
    current: Option<(String, Progress)>,
    round: JoinSet<anyhow::Result<Done>>,
}

impl SimulatedAgent {
    pub(crate) fn new(agent: Agent, client: AgentClient, board: Arc<Board>, slowness: f64) -> Self {
        let agent = Arc::new(agent);
        Self {
            agent,
            client,
            board,
            slowness,
            is_linked: false,
            current: None,
            round: JoinSet::new(),
        }
    }

    /// Works until it is dropped.
    pub(crate) async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            let _ = self.link().await;
            if std::mem::take(&mut self.is_linked) {
                self.board.links_lost.fetch_add(1, Relaxed);
                backoff = Backoff::default();
            }
            backoff.wait().await;
        }
    }

    /// Serves one connection until it fails.
    async fn link(&mut self) -> anyhow::Result<()> {
        let (outbox, outgoing) = mpsc::channel(16);
        let send = |kind| {
            outbox.try_send(v1::LinkRequest { kind: Some(kind) }).ok().context("the link is stuck")
        };
        let agent = Agent::clone(&self.agent).into_wire();
        send(link_request::Kind::Hello(link_request::Hello { agent, instance: "1".into() }))?;
        let mut agents = self.client.agents();
        let linking = agents.link(ReceiverStream::new(outgoing));
        let mut inbox = timeout(MAX_SILENCE, linking).await??.into_inner();
        if self.current.is_none() {
            send(self.ready())?;
        }

        let mut busy_interval = BUSY_HEARTBEAT_INTERVAL;
        let mut last_received = Instant::now();
        let mut last_heartbeat = Instant::now();
        loop {
            let interval =
                if self.current.is_some() { busy_interval } else { IDLE_HEARTBEAT_INTERVAL };
            tokio::select! {
                biased;
                message = inbox.message() => {
                    last_received = Instant::now();
                    match message?.context("the coordinator hung up")?.kind {
                        Some(link_response::Kind::Heartbeat(answer)) => {
                            busy_interval = Duration::from_millis(answer.busy_interval_ms.into())
                                .clamp(BUSY_HEARTBEAT_INTERVAL, IDLE_HEARTBEAT_INTERVAL);
                            if !std::mem::replace(&mut self.is_linked, true) {
                                self.board.links_made.fetch_add(1, Relaxed);
                            }
                        }
                        Some(link_response::Kind::Assignment(assignment)) => self.start(assignment),
                        _ => {}
                    }
                }
                Some(done) = self.round.join_next() => {
                    self.current = None;
                    let _ = self.board.done.send(done?);
                    send(self.ready())?;
                }
                () = sleep_until(last_received + MAX_SILENCE) => anyhow::bail!("the link is silent"),
                () = sleep_until(last_heartbeat + interval) => {
                    send(self.heartbeat())?;
                    last_heartbeat = Instant::now();
                }
            }
        }
    }

    fn ready(&self) -> link_request::Kind {
        let inventory = self.agent.inventory.clone().into_wire();
        link_request::Kind::Ready(link_request::Ready { inventory })
    }

    /// A busy agent has new progress in every heartbeat, which costs the coordinator the most.
    fn heartbeat(&mut self) -> link_request::Kind {
        let advance = |(attempt, progress): &mut (String, Progress)| {
            progress.done += 1;
            (attempt.clone(), progress.clone().into_wire())
        };
        let attempts = self.current.iter_mut().map(advance).collect();
        link_request::Kind::Heartbeat(link_request::Heartbeat { attempts, inventory: None })
    }

    fn start(&mut self, assignment: v1::Assignment) {
        let assigned = Instant::now();
        let progress = Progress { phase: "measuring".into(), ..Progress::default() };
        self.current = Some((assignment.attempt.clone(), progress));
        self.board.rounds_started.fetch_add(1, Relaxed);
        let mut is_holding = self.board.is_holding.subscribe();
        let agent = self.agent.clone();
        let client = self.client.clone();
        let slowness = self.slowness;
        self.round.spawn(async move {
            is_holding.wait_for(|is_holding| !is_holding).await?;
            let uploading = deliver(&agent, &client, assignment, slowness).await?;
            Ok(Done { assigned, uploading })
        });
    }
}

/// Uploads a round's samples and its report. Returns how long the samples took.
async fn deliver(
    agent: &Agent,
    client: &AgentClient,
    assignment: v1::Assignment,
    slowness: f64,
) -> anyhow::Result<Duration> {
    let Assignment { attempt, task: Task::Round(round), .. } = Assignment::from_wire(assignment)?
    else {
        anyhow::bail!("it got a preparation")
    };
    let count = round.workload.requests;
    let delay = slowness + (round.marker_seed % 100) as f64 / 1e3;
    let batches = wire::batches((0..count).map(|request| sample(request, delay)).collect());
    let began = Instant::now();
    for samples in batches {
        client
            .upload_samples(v1::UploadSamplesRequest { attempt: attempt.clone(), samples })
            .await?;
    }
    let uploading = began.elapsed();
    let report = RoundReport { hardware: agent.hardware.clone(), ..fixtures::report(count) };
    let outcome = Outcome::Measured(Box::new(report)).into_wire();
    client.finish(v1::FinishAttemptRequest { attempt, outcome, log: String::new() }).await?;
    Ok(uploading)
}

fn sample(request: u32, delay: f64) -> Sample {
    let sent = f64::from(request) * 3.0;
    Sample {
        request,
        chunk_gaps_us: (1..TOKENS).map(|token| 9_000 + (request + 1) * token % 2_000).collect(),
        finish_reason: Some("length".into()),
        ..fixtures::sample(sent, sent + 0.1, sent + 1.4 + delay, TOKENS)
    }
}
