//! Shares the streams in flight among readers. The first reader runs on the calling thread, and each
//! helper on a thread of its own.

use std::{
    io, panic,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, TryRecvError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{poller::Bell, reader::Reader};
use crate::{pace::Pace, stream::Stream};

/// One thread reads this many streams with half of a core to spare, even at 500 tokens a second each.
const STREAMS_PER_THREAD: usize = 256;
/// The one thread that opens connections cannot keep more readers than this busy.
const MAX_THREADS: usize = 16;

/// The number of threads that read a load of `streams`, if this many cores are free.
pub fn threads_for(streams: usize, free_cores: usize) -> usize {
    streams.div_ceil(STREAMS_PER_THREAD).min(free_cores).clamp(1, MAX_THREADS)
}

/// When the team is dropped, its helpers close their connections and end. No channel holds more
/// streams than are in flight.
pub(crate) struct Team {
    own: Reader,
    helpers: Vec<Helper>,
}

struct Helper {
    opened: Sender<Stream>,
    ended: Receiver<Stream>,
    in_flight: usize,
    bell: Bell,
    /// The thread returns how long it worked.
    thread: JoinHandle<io::Result<Duration>>,
}

impl Team {
    /// The helpers may run on the same cores as the calling thread.
    pub(crate) fn start(pace: Pace, threads: usize) -> io::Result<Self> {
        let (own, own_bell) = Reader::new(pace)?;
        let own_bell = Arc::new(own_bell);
        let helpers = (1..threads).map(|_| Helper::start(pace, own_bell.clone()));
        Ok(Self { own, helpers: helpers.collect::<io::Result<_>>()? })
    }

    /// Gives a stream to the reader that has the fewest. A light load stays on the calling thread,
    /// which saves two wake-ups for each request.
    pub(crate) fn adopt(&mut self, stream: Stream) -> io::Result<()> {
        let own = self.own.in_flight();
        match self.helpers.iter_mut().min_by_key(|helper| helper.in_flight) {
            Some(helper) if own >= STREAMS_PER_THREAD && helper.in_flight < own => {
                helper.in_flight += 1;
                // A helper that has failed takes no stream. The next turn reports its error.
                let _ = helper.opened.send(stream);
                helper.bell.ring()
            }
            _ => {
                self.own.adopt(stream);
                Ok(())
            }
        }
    }

    /// Reads the calling thread's streams once, waiting at most until `until`. Returns the streams
    /// that have ended on any thread.
    pub(crate) fn turn(&mut self, until: Option<Instant>) -> io::Result<Vec<Stream>> {
        let mut ended = self.own.turn(until)?;
        if let Some(failed) = self.helpers.iter().position(|helper| helper.thread.is_finished()) {
            self.helpers.swap_remove(failed).finish()?;
        }
        for helper in &mut self.helpers {
            let before = ended.len();
            ended.extend(helper.ended.try_iter());
            helper.in_flight -= ended.len() - before;
        }
        Ok(ended)
    }

    /// Ends the helpers. Returns how long the busiest thread worked.
    pub(crate) fn finish(self) -> io::Result<Duration> {
        let own = self.own.busy();
        self.helpers.into_iter().try_fold(own, |busiest, helper| Ok(busiest.max(helper.finish()?)))
    }
}

impl Helper {
    fn start(pace: Pace, team_bell: Arc<Bell>) -> io::Result<Self> {
        let (mut reader, bell) = Reader::new(pace)?;
        let (opened, inbox) = mpsc::channel();
        let (outbox, ended) = mpsc::channel();
        let read = move || {
            loop {
                match inbox.try_recv() {
                    Ok(stream) => reader.adopt(stream),
                    Err(TryRecvError::Disconnected) => return Ok(reader.busy()),
                    Err(TryRecvError::Empty) => {
                        let ended = reader.turn(None)?;
                        if !ended.is_empty() {
                            // Sending fails only once the team has gone.
                            ended.into_iter().for_each(|stream| drop(outbox.send(stream)));
                            team_bell.ring()?;
                        }
                    }
                }
            }
        };
        let thread = thread::Builder::new().name("load helper".into()).spawn(read)?;
        Ok(Self { opened, ended, in_flight: 0, bell, thread })
    }

    fn finish(self) -> io::Result<Duration> {
        drop(self.opened);
        self.bell.ring()?;
        self.thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_gets_the_threads_that_it_needs_and_the_cores_allow() {
        let threads = [(1, 64), (256, 64), (257, 64), (4_096, 3), (4_096, 0), (10_000, 64)]
            .map(|(streams, cores)| threads_for(streams, cores));
        assert_eq!(threads, [1, 1, 2, 3, 1, 16]);
    }
}
