//! Waits for the events of a reader's sockets.
//!
//! A socket is urgent until its first token has been read. A nap ends as soon as an urgent socket has
//! an event, so a nap never delays a request or a first token.

use std::{
    io,
    os::fd::RawFd,
    thread,
    time::{Duration, Instant},
};

use mio::{Events, Interest, Poll, Token, Waker, unix::SourceFd};
use regatta_host::socket::STAMPS_ARRIVALS;

use super::nap::NAP;

const BELL: Token = Token(usize::MAX);
const EPOLL_RESOLUTION: Duration = Duration::from_millis(1);

pub(super) struct Poller {
    all: Poll,
    urgent: Poll,
    events: Events,
}

/// Ends a poller's wait or nap from another thread.
pub(super) struct Bell([Waker; 2]);

/// A socket that has an event.
#[derive(Clone, Copy)]
pub(super) struct Ready {
    pub(super) slot: usize,
    pub(super) hung_up: bool,
}

impl Poller {
    pub(super) fn new() -> io::Result<(Self, Bell)> {
        let all = Poll::new()?;
        let urgent = Poll::new()?;
        let bell = Bell([Waker::new(all.registry(), BELL)?, Waker::new(urgent.registry(), BELL)?]);
        Ok((Self { all, urgent, events: Events::with_capacity(1024) }, bell))
    }

    /// Watches a socket, as an urgent one, until it is closed.
    pub(super) fn watch(&self, socket: RawFd, slot: usize) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        [&self.all, &self.urgent].into_iter().try_for_each(|poll| {
            poll.registry().register(&mut SourceFd(&socket), Token(slot), interest)
        })
    }

    /// Lets the socket's events wait for the end of a nap.
    pub(super) fn relax(&self, socket: RawFd) {
        // A socket that stays urgent only costs some wake-ups.
        let _ = self.urgent.registry().deregister(&mut SourceFd(&socket));
    }

    /// Naps, unless that could last beyond `until`, or would change the times of arrivals.
    pub(super) fn nap(&mut self, until: Instant) -> io::Result<()> {
        if STAMPS_ARRIVALS && Instant::now() + 2 * NAP <= until {
            unless_interrupted(self.urgent.poll(&mut self.events, Some(NAP)))?;
        }
        Ok(())
    }

    /// Waits for events, for at most `wait`.
    ///
    /// epoll rounds a timeout up to whole milliseconds, which would make every scheduled request
    /// late. On Linux the timeout is therefore rounded down, and the last fraction of a millisecond
    /// is a plain sleep. The kernel timestamps any bytes that arrive meanwhile.
    pub(super) fn wait(&mut self, wait: Duration) -> io::Result<impl Iterator<Item = Ready>> {
        let timeout =
            if STAMPS_ARRIVALS { EPOLL_RESOLUTION * wait.as_millis() as u32 } else { wait };
        unless_interrupted(self.all.poll(&mut self.events, Some(timeout)))?;
        if self.events.is_empty() && timeout.is_zero() {
            thread::sleep(wait);
        }
        Ok(self.ready())
    }

    /// Returns the urgent sockets that have had an event since the last such call or nap.
    pub(super) fn urgent(&mut self) -> io::Result<Vec<Ready>> {
        unless_interrupted(self.urgent.poll(&mut self.events, Some(Duration::ZERO)))?;
        Ok(self.ready().collect())
    }

    fn ready(&self) -> impl Iterator<Item = Ready> {
        self.events.iter().filter(|event| event.token() != BELL).map(|event| Ready {
            slot: event.token().0,
            hung_up: event.is_read_closed() || event.is_error(),
        })
    }
}

impl Bell {
    pub(super) fn ring(&self) -> io::Result<()> {
        self.0.iter().try_for_each(Waker::wake)
    }
}

fn unless_interrupted(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
        other => other,
    }
}
