//! Follows one request from opening its connection to producing its sample.

use std::{
    io,
    os::fd::RawFd,
    time::{Duration, Instant},
};

use regatta_shared::{
    results::sample::{ErrorKind, Sample},
    spec::workload::Timeouts,
};

use crate::{
    agenda::{Due, TurnId},
    connection::Connection,
    decode::{Decoder, Failure},
    ended::Ended,
    endpoint::{CONNECT_TIMEOUT, Endpoint},
    pace::Pace,
};

/// A stream is read at most this many times in a row, so that a fast server cannot starve the other
/// streams.
const MAX_READS_PER_TURN: usize = 16;

/// One request in flight. Every `_ns` time is in nanoseconds since `start`, the start of the round.
pub(crate) struct Stream {
    pub(crate) id: TurnId,
    start: Instant,
    /// `None` if the connection could not be opened.
    connection: Option<Connection>,
    /// The bytes to send. Empty once they have been handed to the connection.
    http_request: Vec<u8>,
    opened_ns: u64,
    last_arrival_ns: u64,
    decoder: Decoder,
    sample: Sample,
}

impl Stream {
    pub(crate) fn open(
        Due { id, sample, request, body }: Due,
        start: Instant,
        endpoint: &Endpoint,
    ) -> io::Result<Self> {
        let mut stream = Self {
            id,
            start,
            connection: None,
            http_request: endpoint.http_request(&body)?,
            opened_ns: ns_since(start, Instant::now()),
            last_arrival_ns: 0,
            decoder: Decoder::new(endpoint.protocol, request.thinking, request.keep_text)
                .with_token_limit(request.token_limit),
            sample,
        };
        match Connection::open(endpoint) {
            Ok(connection) => stream.connection = Some(connection),
            Err(error) => stream.fail(ErrorKind::Connect, error.to_string()),
        }
        Ok(stream)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.decoder.has_ended()
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.sample.sent_ns.is_some()
    }

    /// Whether the first token has arrived.
    pub(crate) fn is_streaming(&self) -> bool {
        self.decoder.chunks() > 0
    }

    /// When the request is to be sent.
    pub(crate) fn due(&self) -> Instant {
        self.start + Duration::from_nanos(self.sample.planned_ns)
    }

    pub(crate) fn socket(&self) -> Option<RawFd> {
        self.connection.as_ref().map(Connection::socket)
    }

    /// Advances the handshakes, and sends the request if the connection is ready and the request is
    /// due.
    pub(crate) fn send_if_ready(&mut self) {
        let Some(connection) = &mut self.connection else { return };
        if self.sample.connect_ns.is_none() {
            match connection.establish() {
                Ok(true) => {
                    self.sample.connect_ns =
                        Some(ns_since(self.start, Instant::now()) - self.opened_ns)
                }
                Ok(false) => return,
                Err(error) => return self.fail(ErrorKind::Connect, error.to_string()),
            }
        }
        if self.sample.sent_ns.is_none()
            && ns_since(self.start, Instant::now()) >= self.sample.planned_ns
        {
            // A write error is ignored, because a server may reject a request before it has read
            // all of it. The next read returns either the server's response or the same error.
            let (sent, _) = connection.send(std::mem::take(&mut self.http_request));
            self.last_arrival_ns = ns_since(self.start, sent);
            self.sample.sent_ns = Some(self.last_arrival_ns);
        }
    }

    /// Reads and decodes the bytes that have arrived. `unwatched_since` is the last time at which
    /// the thread was watching the sockets.
    ///
    /// Returns true if bytes may still be waiting. The caller must then read again, because mio
    /// sends no further event for those bytes.
    pub(crate) fn read(
        &mut self,
        buffer: &mut [u8],
        hung_up: bool,
        unwatched_since: Instant,
    ) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        let _ = connection.flush();
        for _ in 0..MAX_READS_PER_TURN {
            let received = match connection.receive(buffer) {
                Ok(Some(received)) => received,
                Ok(None) => return false,
                Err(error) => {
                    self.decoder
                        .end_of_input(&error.to_string(), ns_since(self.start, Instant::now()));
                    return false;
                }
            };
            let at = ns_since(self.start, received.at).max(self.last_arrival_ns);
            let chunks_before = self.decoder.chunks();
            self.decoder.feed(received.bytes, at);
            // A read has one kernel timestamp, so the time is exact only if the read held at most
            // one chunk. Otherwise, record how much earlier the chunks could have arrived.
            let chunks = self.decoder.chunks() - chunks_before;
            let earliest_arrival = ns_since(self.start, unwatched_since).max(self.last_arrival_ns);
            let is_exact = chunks <= u32::from(received.has_kernel_time);
            let lag = if is_exact { 0 } else { at.saturating_sub(earliest_arrival) };
            self.sample.read_lag_ns = self.sample.read_lag_ns.max(Some(lag));
            self.last_arrival_ns = at;
            if received.closed {
                self.decoder.close(at);
            }
            // A read that did not fill the buffer has emptied the socket. Stopping here saves a
            // system call that would only return `WouldBlock`.
            if self.decoder.has_ended() || !(received.filled_buffer || hung_up) {
                return false;
            }
        }
        true
    }

    /// Fails the request if one of its deadlines has passed. Only a new token resets the idle
    /// timeout, because a stuck server can keep sending keep-alives.
    pub(crate) fn check_deadlines(&mut self, now: Instant, pace: &Pace) {
        let now = ns_since(self.start, now);
        let has_passed = |from: u64, seconds: f64| now.saturating_sub(from) as f64 > seconds * 1e9;
        let Timeouts { first_token_seconds, idle_seconds, request_seconds, grace_seconds } =
            pace.timeouts;
        let cap_ns = pace.cap.map(|cap| cap.as_nanos() as u64);
        if self.is_sent() && cap_ns.is_some_and(|cap_ns| has_passed(cap_ns, grace_seconds)) {
            return self.fail(ErrorKind::CutOff, "the time cap and its grace ran out".to_owned());
        }
        let connect_seconds = CONNECT_TIMEOUT.as_secs_f64();
        let (kind, awaited, seconds) = match (self.sample.sent_ns, self.decoder.last_token_ns()) {
            (None, _) if has_passed(self.opened_ns, connect_seconds) => {
                (ErrorKind::Connect, "connection", connect_seconds)
            }
            (Some(sent), None) if has_passed(sent, first_token_seconds) => {
                (ErrorKind::FirstTokenTimeout, "token", first_token_seconds)
            }
            (_, Some(last)) if has_passed(last, idle_seconds) => {
                (ErrorKind::IdleTimeout, "further token", idle_seconds)
            }
            (Some(sent), _) if has_passed(sent, request_seconds) => {
                (ErrorKind::RequestTimeout, "end", request_seconds)
            }
            _ => return,
        };
        self.fail(kind, format!("no {awaited} within {seconds} s"));
    }

    pub(crate) fn fail(&mut self, kind: ErrorKind, message: String) {
        self.decoder.fail(Failure { kind, message }, ns_since(self.start, Instant::now()));
    }

    /// Closes the connection and returns what was measured.
    pub(crate) fn finish(mut self) -> Ended {
        let output = self.decoder.finish_with_output(&mut self.sample);
        Ended { sample: self.sample, output }
    }
}

fn ns_since(start: Instant, instant: Instant) -> u64 {
    instant.saturating_duration_since(start).as_nanos() as u64
}
