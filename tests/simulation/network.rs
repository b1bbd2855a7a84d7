//! Carries bytes between clients and coordinators as TCP does: in order and only once, but late or
//! never if a fault says so.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::FutureExt as _;
use regatta_proto::Connection;
use regatta_shared::fleet::token::Token;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _, DuplexStream, ReadHalf, WriteHalf, duplex, split},
    sync::mpsc,
    time::sleep,
};

use crate::world::World;

pub(crate) const COORDINATORS: [&str; 2] = ["north", "south"];
/// More than a connection ever has in flight, so no write has to wait.
const BUFFER_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Network {
    world: Arc<World>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    listeners: Vec<(&'static str, mpsc::UnboundedSender<io::Result<DuplexStream>>)>,
    wires: Vec<Wire>,
    partitions: Vec<Partition>,
}

/// Holds back what one host sends to another.
struct Partition {
    route: Route,
    until_ms: u64,
}

/// The sender and the receiver.
type Route = (&'static str, &'static str);

/// One connection, with a lane for each direction.
struct Wire {
    lanes: [Lane; 2],
    delay_ms: u64,
    delayed_until_ms: u64,
}

struct Lane {
    route: Route,
    source: ReadHalf<DuplexStream>,
    sink: WriteHalf<DuplexStream>,
    /// Each piece with the time at which it arrives. An empty piece ends the stream.
    in_flight: VecDeque<(u64, Vec<u8>)>,
    has_ended: bool,
    /// Nothing arrives any more, not even the end of the stream.
    is_severed: bool,
}

impl Network {
    pub(crate) fn new(world: Arc<World>) -> Self {
        Self { world, state: Mutex::default() }
    }

    pub(crate) fn listen(
        &self,
        coordinator: &'static str,
    ) -> mpsc::UnboundedReceiver<io::Result<DuplexStream>> {
        let (listener, incoming) = mpsc::unbounded_channel();
        let listeners = &mut self.state.lock().unwrap().listeners;
        listeners.retain(|(name, _)| *name != coordinator);
        listeners.push((coordinator, listener));
        incoming
    }

    /// The product's own connection, with its pings and time limits, to whichever coordinator answers.
    pub(crate) fn connect(self: &Arc<Self>, client: &'static str, token: &Token) -> Connection {
        let network = self.clone();
        regatta_client::connect_through(move || network.clone().dial(client), token).unwrap()
    }

    /// Moves the bytes that are due.
    pub(crate) fn deliver(&self) {
        let now_ms = self.world.now_ms();
        let State { wires, partitions, .. } = &mut *self.state.lock().unwrap();
        partitions.retain(|partition| partition.until_ms > now_ms);
        for wire in wires.iter_mut() {
            let delay_ms = if now_ms < wire.delayed_until_ms { wire.delay_ms } else { 0 };
            for lane in &mut wire.lanes {
                lane.read(now_ms + delay_ms);
                if partitions.iter().all(|partition| partition.route != lane.route) {
                    lane.write(now_ms);
                }
            }
        }
        wires.retain(|wire| !wire.lanes.iter().all(Lane::is_done));
    }

    pub(crate) fn partition(&self, route: Route, until_ms: u64) {
        self.state.lock().unwrap().partitions.push(Partition { route, until_ms });
    }

    /// Delays the host's open connections, but not its later ones, so that an old connection's
    /// messages can arrive after a new one's. Returns false if the host has no connection.
    pub(crate) fn delay(&self, host: &str, delay_ms: u64) -> bool {
        self.change_wires_of(host, |wire| {
            wire.delay_ms = delay_ms;
            wire.delayed_until_ms = self.world.now_ms() + delay_ms;
        })
    }

    /// Drops what is in flight on the host's connections, and tells the host that they have closed.
    /// The other ends are told only if `both_ends`. Returns false if the host has no connection.
    pub(crate) fn reset(&self, host: &str, both_ends: bool) -> bool {
        self.change_wires_of(host, |wire| {
            for lane in &mut wire.lanes {
                lane.is_severed = true;
                if both_ends || lane.route.1 == host {
                    lane.sink.shutdown().now_or_never();
                }
            }
        })
    }

    fn change_wires_of(&self, host: &str, change: impl Fn(&mut Wire)) -> bool {
        let wires = &mut self.state.lock().unwrap().wires;
        let is_of_host = |wire: &&mut Wire| {
            wire.lanes
                .iter()
                .any(|lane| lane.route.0 == host && !lane.is_severed && !lane.has_ended)
        };
        let mut has_changed = false;
        for wire in wires.iter_mut().filter(is_of_host) {
            change(wire);
            has_changed = true;
        }
        has_changed
    }

    /// Tries each coordinator once, as the product's dialler does.
    async fn dial(self: Arc<Self>, client: &'static str) -> io::Result<DuplexStream> {
        let first = self.world.random(client).usize(..COORDINATORS.len());
        let mut failure = io::ErrorKind::ConnectionRefused;
        for coordinator in COORDINATORS.into_iter().cycle().skip(first).take(COORDINATORS.len()) {
            if self.are_partitioned(client, coordinator) {
                sleep(CONNECT_TIMEOUT).await;
                failure = io::ErrorKind::TimedOut;
            } else if let Some(stream) = self.open(client, coordinator) {
                return Ok(stream);
            }
        }
        Err(failure.into())
    }

    fn are_partitioned(&self, one: &'static str, other: &'static str) -> bool {
        let partitions = &self.state.lock().unwrap().partitions;
        partitions.iter().any(|partition| [(one, other), (other, one)].contains(&partition.route))
    }

    fn open(&self, client: &'static str, coordinator: &'static str) -> Option<DuplexStream> {
        let mut state = self.state.lock().unwrap();
        let (_, listener) = state.listeners.iter().find(|(name, _)| *name == coordinator)?;
        let (client_end, near) = duplex(BUFFER_BYTES);
        let (coordinator_end, far) = duplex(BUFFER_BYTES);
        listener.send(Ok(coordinator_end)).ok()?;
        let (from_client, to_client) = split(near);
        let (from_coordinator, to_coordinator) = split(far);
        let lanes = [
            Lane::new((client, coordinator), from_client, to_coordinator),
            Lane::new((coordinator, client), from_coordinator, to_client),
        ];
        state.wires.push(Wire { lanes, delay_ms: 0, delayed_until_ms: 0 });
        Some(client_end)
    }
}

impl Lane {
    fn new(route: Route, source: ReadHalf<DuplexStream>, sink: WriteHalf<DuplexStream>) -> Self {
        Self {
            route,
            source,
            sink,
            in_flight: VecDeque::new(),
            has_ended: false,
            is_severed: false,
        }
    }

    fn read(&mut self, arrival_ms: u64) {
        let mut buffer = [0; 4_096];
        while !self.has_ended
            && let Some(read) = self.source.read(&mut buffer).now_or_never()
        {
            let piece = &buffer[..read.unwrap_or(0)];
            self.has_ended = piece.is_empty();
            self.in_flight.push_back((arrival_ms, piece.to_vec()));
        }
    }

    fn write(&mut self, now_ms: u64) {
        while let Some((_, piece)) = self.in_flight.pop_front_if(|(due_ms, _)| *due_ms <= now_ms) {
            // A write fails only if the receiver has gone.
            match (self.is_severed, piece.is_empty()) {
                (true, _) => None,
                (false, true) => self.sink.shutdown().now_or_never(),
                (false, false) => self.sink.write_all(&piece).now_or_never(),
            };
        }
    }

    fn is_done(&self) -> bool {
        self.has_ended && self.in_flight.is_empty()
    }
}
