//! One thread's share of the streams in flight. It sends each when it is due, and reads its reply.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io, mem,
    time::{Duration, Instant},
};

use regatta_shared::results::sample::ErrorKind;

use super::{
    nap::{Activity, Nap},
    poller::{Bell, Poller, Ready},
};
use crate::{pace::Pace, stream::Stream};

/// The longest wait for socket events. A later wake-up shows that the thread was descheduled.
const MAX_WAIT: Duration = Duration::from_millis(10);
/// The same once every stream has had its first token. Most tokens then come before the timer does.
const MAX_STREAMING_WAIT: Duration = Duration::from_millis(25);
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// If a first token waited for a long turn, the second could join it, and the two would have the
/// second's timestamp. So a turn reads first tokens first, and looks for new ones this often.
const READS_BETWEEN_URGENT_CHECKS: usize = 64;
const READ_BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Reader {
    pace: Pace,
    poller: Poller,
    nap: Nap,
    /// The stream in each slot. The poller knows a socket by its slot.
    slots: Vec<Option<Stream>>,
    free_slots: Vec<usize>,
    /// The number of streams that have had their first token.
    streaming: usize,
    /// The due time of each request that connected ahead of time, and its slot.
    waiting_to_send: BinaryHeap<Reverse<(Instant, usize)>>,
    /// The sockets to read in the next turn, because they reached their limit of reads in the last.
    unread: Vec<Ready>,
    ended: Vec<Stream>,
    buffer: Vec<u8>,
    woke_at: Instant,
    /// How much later than it had asked for the thread last woke.
    overslept: Duration,
    busy: Duration,
    next_deadline_check: Instant,
}

impl Reader {
    pub(super) fn new(pace: Pace) -> io::Result<(Self, Bell)> {
        let (poller, bell) = Poller::new()?;
        let now = Instant::now();
        let reader = Self {
            pace,
            poller,
            nap: Nap::new(now),
            slots: Vec::with_capacity(pace.concurrency),
            free_slots: Vec::new(),
            streaming: 0,
            waiting_to_send: BinaryHeap::new(),
            unread: Vec::new(),
            ended: Vec::new(),
            buffer: vec![0; READ_BUFFER_BYTES],
            woke_at: now,
            overslept: Duration::ZERO,
            busy: Duration::ZERO,
            next_deadline_check: now,
        };
        Ok((reader, bell))
    }

    pub(super) fn in_flight(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    /// The time that the thread has spent working rather than waiting.
    pub(super) fn busy(&self) -> Duration {
        self.busy
    }

    /// Takes charge of a stream that has just been opened.
    pub(super) fn adopt(&mut self, mut stream: Stream) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        if let Some(Err(error)) = stream.socket().map(|socket| self.poller.watch(socket, slot)) {
            stream.fail(ErrorKind::Connect, error.to_string());
        }
        if stream.due() > Instant::now() {
            self.waiting_to_send.push(Reverse((stream.due(), slot)));
        }
        self.slots[slot] = Some(stream);
        // Frees the slot at once if the connection could not be opened.
        self.update(slot, |_, _| ());
    }

    /// Waits for something to do, but not beyond `until`, and does it. Returns the streams that have
    /// ended.
    pub(super) fn turn(&mut self, until: Option<Instant>) -> io::Result<Vec<Stream>> {
        let mut ready = mem::take(&mut self.unread);
        let unwatched_since = self.wait(until, &mut ready)?;
        let in_flight = self.in_flight() as u32;
        let streaming = self.streaming as u32;
        let reads = ready.len() as u32;
        self.send_due();
        if streaming < in_flight {
            ready.sort_by_key(|ready| {
                self.slots[ready.slot].as_ref().is_some_and(Stream::is_streaming)
            });
        }
        for (number, batch) in ready.chunks(READS_BETWEEN_URGENT_CHECKS).enumerate() {
            if number > 0 && self.streaming < self.in_flight() {
                let urgent = self.poller.urgent()?;
                self.serve(&urgent, unwatched_since);
            }
            self.serve(batch, unwatched_since);
        }
        self.check_deadlines();
        let ended = self.ended.len() as u32;
        self.nap.record(Activity { in_flight, streaming, reads, ended }, self.woke_at);
        Ok(mem::take(&mut self.ended))
    }

    fn serve(&mut self, sockets: &[Ready], unwatched_since: Instant) {
        for &ready in sockets {
            let mut has_more = false;
            self.update(ready.slot, |stream, buffer| {
                if stream.is_sent() {
                    has_more = stream.read(buffer, ready.hung_up, unwatched_since);
                } else {
                    stream.send_if_ready();
                }
            });
            self.unread.extend(has_more.then_some(ready));
        }
    }

    /// Adds the sockets that have events to `ready`. Returns the earliest time at which their bytes
    /// can have arrived.
    fn wait(&mut self, until: Option<Instant>, ready: &mut Vec<Ready>) -> io::Result<Instant> {
        let now = Instant::now();
        self.busy += now - self.woke_at;
        let longest = if !ready.is_empty() || !self.ended.is_empty() {
            Duration::ZERO
        } else if self.streaming < self.in_flight() {
            MAX_WAIT
        } else {
            MAX_STREAMING_WAIT
        };
        let next_send = self.waiting_to_send.peek().map(|Reverse((due, _))| *due);
        let until = until.into_iter().chain(next_send).fold(now + longest, Instant::min);
        if self.nap.is_worthwhile() {
            self.poller.nap(until)?;
        }

        let wait_start = Instant::now();
        // No socket was watched while the thread overslept, worked or napped.
        let unwatched = self.overslept + (wait_start - self.woke_at);
        let until = until.max(wait_start);
        ready.extend(self.poller.wait(until - wait_start)?);
        self.woke_at = Instant::now();
        self.overslept = self.woke_at.saturating_duration_since(until);
        Ok(self.woke_at.min(until) - unwatched)
    }

    fn send_due(&mut self) {
        while let Some(&Reverse((due, slot))) = self.waiting_to_send.peek()
            && due <= self.woke_at
        {
            self.waiting_to_send.pop();
            self.update(slot, |stream, _| stream.send_if_ready());
        }
    }

    fn check_deadlines(&mut self) {
        let Self { woke_at, pace, .. } = *self;
        if woke_at >= self.next_deadline_check {
            self.next_deadline_check = woke_at + DEADLINE_CHECK_INTERVAL;
            for slot in 0..self.slots.len() {
                self.update(slot, |stream, _| stream.check_deadlines(woke_at, &pace));
            }
        }
    }

    /// Applies `change` to the stream in a slot, if there is one, with a buffer to read into. Frees
    /// the slot if the stream has then ended.
    fn update(&mut self, slot: usize, change: impl FnOnce(&mut Stream, &mut [u8])) {
        let Some(stream) = &mut self.slots[slot] else { return };
        let was_streaming = stream.is_streaming();
        change(stream, &mut self.buffer);
        if stream.has_ended() {
            self.streaming -= usize::from(was_streaming);
            self.ended.extend(self.slots[slot].take());
            self.free_slots.push(slot);
        } else if !was_streaming
            && stream.is_streaming()
            && let Some(socket) = stream.socket()
        {
            self.streaming += 1;
            self.poller.relax(socket);
        }
    }
}
