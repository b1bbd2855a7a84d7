//! The event loop that drives every load. Loads differ only in their agenda, which says when each
//! request is due.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    io, thread,
    time::{Duration, Instant},
};

use mio::{Events, Poll, Token};
use regatta_shared::results::sample::ErrorKind;

use crate::{
    agenda::Agenda, connection::Connection, endpoint::Endpoint, mailbox::Mailbox, nap::Nap,
    pace::Pace, script::Script, stream::Stream,
};

/// The longest wait for socket events. A later wake-up shows that the thread was descheduled.
const MAX_WAIT: Duration = Duration::from_millis(10);
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A burst of requests opens only this many connections between reads, so that the streams in
/// flight are still read on time.
const MAX_OPENS_PER_ITERATION: usize = 4;
/// A scheduled request connects ahead of its due time, so that it can be sent on time. The lead is
/// twice the connection time, within these bounds. A longer lead would hold a server's threads with
/// idle connections.
const MIN_CONNECT_LEAD: Duration = Duration::from_millis(2);
const MAX_CONNECT_LEAD: Duration = Duration::from_millis(500);
const POLL_RESOLUTION: Duration = Duration::from_millis(1);
const READ_BUFFER_BYTES: usize = 32 << 10;
/// File descriptors that the rest of the process needs, besides one for each stream.
const SPARE_FILES: u64 = 128;

/// Facts about a finished load as a whole.
#[derive(Debug, Default)]
pub struct Summary {
    /// The instant that the samples' times are measured from.
    pub start: Option<Instant>,
    pub samples: u32,
    /// The turns that were not sent because another turn of their session failed.
    pub abandoned: u32,
    /// The fraction of the time that the load thread spent working rather than waiting.
    pub busy: f64,
}

/// Sends the requests, and puts each in the mailbox when it ends. Blocks until all have ended.
pub fn run(
    endpoint: &Endpoint,
    pace: Pace,
    script: Script,
    mailbox: &Mailbox,
) -> io::Result<Summary> {
    let files = pace.concurrency as u64 + SPARE_FILES;
    let allowed = regatta_host::socket::allow_open_files(files)?;
    if allowed < files {
        return Err(io::Error::other(format!(
            "{} streams need {files} open files and the limit is {allowed}; raise `ulimit -n`",
            pace.concurrency
        )));
    }
    let agenda = Agenda::new(script, pace)?;
    let connect_lead = (endpoint.connect_time * 2).clamp(MIN_CONNECT_LEAD, MAX_CONNECT_LEAD);
    let event_loop = EventLoop {
        endpoint,
        pace,
        mailbox,
        connect_lead,
        poll: Poll::new()?,
        streams: Vec::new(),
        free_slots: (0..pace.concurrency).collect(),
        waiting_to_send: BinaryHeap::new(),
        connecting: 0,
        summary: Summary::default(),
        start: Instant::now() + if agenda.is_open_loop() { connect_lead } else { Duration::ZERO },
        agenda,
    };
    event_loop.run()
}

struct EventLoop<'a> {
    endpoint: &'a Endpoint,
    pace: Pace,
    mailbox: &'a Mailbox,
    agenda: Agenda,
    connect_lead: Duration,
    start: Instant,
    poll: Poll,
    /// The stream in each slot. A slot's index is also its socket's mio token.
    streams: Vec<Option<Box<Stream>>>,
    free_slots: VecDeque<usize>,
    /// The due time of each request that connected ahead of time, and its slot.
    waiting_to_send: BinaryHeap<Reverse<(Instant, usize)>>,
    /// The number of open streams that have not sent their request yet.
    connecting: usize,
    summary: Summary,
}

impl EventLoop<'_> {
    fn run(mut self) -> io::Result<Summary> {
        let mut events = Events::with_capacity(1024);
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        // Both lists hold a slot, and whether its server has hung up. `unread` has the streams that
        // reached their limit of reads in the last iteration.
        let mut ready = Vec::new();
        let mut unread = Vec::new();
        let began = Instant::now();
        let mut woke_at = began;
        let mut next_check = began;
        let mut nap = Nap::new(began);
        let mut busy = Duration::ZERO;
        let mut overslept = Duration::ZERO;
        self.streams.resize_with(self.pace.concurrency, || None);
        loop {
            self.send_due(woke_at);
            self.open_due(woke_at)?;
            if self.free_slots.len() == self.pace.concurrency
                && self.next_planned(woke_at).is_none()
            {
                break;
            }
            let wait_start = Instant::now();
            let wait = if unread.is_empty() {
                self.time_until_next_due(wait_start)
            } else {
                Duration::ZERO
            };
            let worked = wait_start - woke_at;
            let in_flight = self.pace.concurrency - self.free_slots.len();
            let nap_length = nap.next_length(events.iter().count(), in_flight, wait_start);
            // Skip the nap while a request is about to be sent, because the nap would delay it.
            if self.connecting == 0 && wait == MAX_WAIT && !nap_length.is_zero() {
                thread::sleep(nap_length);
            }
            self.wait_for_events(&mut events, wait)?;
            woke_at = Instant::now();
            busy += worked;

            // The earliest time at which the ready bytes can have arrived. No socket was watched
            // while the thread overslept, worked or napped.
            let unwatched_since = woke_at.min(wait_start + wait) - worked - overslept - nap_length;
            overslept = woke_at.saturating_duration_since(wait_start + wait);
            ready.append(&mut unread);
            ready.extend(
                events
                    .iter()
                    .map(|event| (event.token().0, event.is_read_closed() || event.is_error())),
            );
            for (slot, hung_up) in ready.drain(..) {
                self.update_stream(slot, |stream| {
                    if !stream.is_sent() {
                        stream.send_if_ready();
                    } else if stream.read(&mut buffer, hung_up, unwatched_since) {
                        unread.push((slot, hung_up));
                    }
                });
            }
            if woke_at >= next_check {
                self.mailbox.check_not_stopped()?;
                self.check_deadlines(woke_at);
                next_check = woke_at + DEADLINE_CHECK_INTERVAL;
            }
        }
        self.summary.abandoned = self.agenda.abandoned();
        self.summary.start = Some(self.start);
        self.summary.busy = busy.as_secs_f64() / began.elapsed().max(MAX_WAIT).as_secs_f64();

        Ok(self.summary)
    }

    /// Returns when the next request is due. `None` if no request is left, if the time limit has
    /// passed, or if every request waits for another to end.
    fn next_planned(&self, now: Instant) -> Option<Duration> {
        let planned = self.agenda.next_due()?;
        let earliest = planned.max(now.saturating_duration_since(self.start));
        self.pace.cap.is_none_or(|cap| earliest < cap).then_some(planned)
    }

    /// Returns when to connect for the next request, and when that request is due.
    fn next_opening(&self, now: Instant) -> Option<(Instant, Duration)> {
        self.free_slots.front()?;
        let planned = self.next_planned(now)?;
        Some((self.start + planned - self.connect_lead, planned))
    }

    fn open_due(&mut self, now: Instant) -> io::Result<()> {
        for _ in 0..MAX_OPENS_PER_ITERATION {
            let Some((_, planned)) = self.next_opening(now).filter(|(at, _)| *at <= now) else {
                break;
            };
            let Some(due) = self.agenda.take()? else { break };
            let Some(slot) = self.free_slots.pop_front() else { break };
            let connect = || Connection::open(self.endpoint, self.poll.registry(), Token(slot));
            let stream = Stream::open(due, self.start, self.endpoint, connect)?;
            self.streams[slot] = Some(Box::new(stream));
            self.connecting += 1;
            if self.start + planned > now {
                self.waiting_to_send.push(Reverse((self.start + planned, slot)));
            }
            // Frees the slot at once if the connection could not be opened.
            self.update_stream(slot, |_| ());
        }
        Ok(())
    }

    fn send_due(&mut self, now: Instant) {
        while let Some(&Reverse((due, slot))) = self.waiting_to_send.peek()
            && due <= now
        {
            self.waiting_to_send.pop();
            self.update_stream(slot, Stream::send_if_ready);
        }
    }

    /// Returns the time until a connection must be opened or a request sent, up to `MAX_WAIT`.
    fn time_until_next_due(&self, now: Instant) -> Duration {
        let opening = self.next_opening(now).map(|(at, _)| at);
        let sending = self.waiting_to_send.peek().map(|Reverse((due, _))| *due);
        let next = opening.into_iter().chain(sending).min();
        next.map_or(MAX_WAIT, |next| next.saturating_duration_since(now).min(MAX_WAIT))
    }

    /// Waits for socket events, for at most `wait`.
    ///
    /// epoll rounds a timeout up to whole milliseconds, which would make every scheduled request
    /// late. On Linux the timeout is therefore rounded down, and the last fraction of a millisecond
    /// is a plain sleep. The kernel timestamps any bytes that arrive meanwhile.
    fn wait_for_events(&mut self, events: &mut Events, wait: Duration) -> io::Result<()> {
        let has_coarse_timer = regatta_host::socket::STAMPS_ARRIVALS;
        let timeout =
            if has_coarse_timer { POLL_RESOLUTION * wait.as_millis() as u32 } else { wait };
        match self.poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ if events.is_empty() && timeout.is_zero() => thread::sleep(wait),
            _ => {}
        }
        Ok(())
    }

    fn check_deadlines(&mut self, now: Instant) {
        let Pace { cap, timeouts, .. } = self.pace;
        let grace = Duration::from_secs_f64(timeouts.grace_seconds);
        let is_past_grace = cap.is_some_and(|cap| now >= self.start + cap + grace);
        for slot in 0..self.streams.len() {
            self.update_stream(slot, |stream| {
                if is_past_grace && stream.is_sent() {
                    stream.fail(ErrorKind::CutOff, "the time cap and its grace ran out".to_owned());
                } else {
                    stream.check_deadlines(now, timeouts);
                }
            });
        }
    }

    /// Applies `update` to the stream in a slot, if there is one. If the stream has then ended, its
    /// sample goes to the mailbox and the slot is freed.
    fn update_stream(&mut self, slot: usize, update: impl FnOnce(&mut Stream)) {
        let ended = self.streams[slot].take_if(|stream| {
            let was_sent = stream.is_sent();
            update(stream);
            self.connecting -= usize::from(!was_sent && (stream.is_sent() || stream.has_ended()));
            stream.has_ended()
        });
        let Some(stream) = ended else { return };
        let id = stream.id;
        let ended = stream.finish();
        self.agenda.end(id, &ended.sample, &ended.output.text);
        self.free_slots.push_back(slot);
        self.summary.samples += 1;
        self.mailbox.put(ended);
    }
}
