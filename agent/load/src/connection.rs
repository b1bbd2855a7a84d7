//! One non-blocking connection, with or without TLS.

use std::{
    io::{self, ErrorKind, Read as _, Write as _},
    os::fd::{AsRawFd as _, RawFd},
    time::{Duration, Instant, SystemTime},
};

use mio::net::TcpStream;
use regatta_host::socket;
use rustls::ClientConnection;

use crate::endpoint::Endpoint;

/// Two readings of the clock that are further apart than this had an interruption between them.
const MAX_CLOCK_GAP: Duration = Duration::from_micros(20);

pub(crate) struct Connection {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// The bytes to send, already encrypted if TLS is on. Freed once all are written.
    outgoing: Vec<u8>,
    written: usize,
    plaintext: Vec<u8>,
}

/// The outcome of one read.
pub(crate) struct Received<'a> {
    pub(crate) bytes: &'a [u8],
    /// When the last byte reached this machine. Without a kernel timestamp, the time of the read.
    pub(crate) at: Instant,
    /// Whether `at` comes from a kernel timestamp.
    pub(crate) has_kernel_time: bool,
    /// Whether the read filled its buffer, in which case more bytes may be waiting.
    pub(crate) filled_buffer: bool,
    pub(crate) closed: bool,
}

impl Connection {
    pub(crate) fn open(endpoint: &Endpoint) -> io::Result<Self> {
        let socket = TcpStream::connect(endpoint.address)?;
        socket.set_nodelay(true)?;
        socket::stamp_arrivals(&socket);
        let tls = endpoint.start_tls()?.map(Box::new);
        Ok(Self { socket, tls, outgoing: Vec::new(), written: 0, plaintext: Vec::new() })
    }

    pub(crate) fn socket(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Advances the TCP and TLS handshakes without blocking. Returns true once a request can be
    /// sent.
    pub(crate) fn establish(&mut self) -> io::Result<bool> {
        if let Some(error) = self.socket.take_error()? {
            return Err(error);
        }
        match self.socket.peer_addr() {
            Err(error) if error.kind() == ErrorKind::NotConnected => return Ok(false),
            other => other?,
        };
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.is_handshaking()) {
            if unless_blocked(tls.complete_io(&mut self.socket))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Starts to write a request. Returns the send time, which is taken after encryption and just
    /// before the first write.
    pub(crate) fn send(&mut self, request: Vec<u8>) -> (Instant, io::Result<()>) {
        let mut encrypted = Ok(());
        match &mut self.tls {
            None => self.outgoing = request,
            Some(tls) => {
                tls.set_buffer_limit(None);
                encrypted = tls.writer().write_all(&request);
                while encrypted.is_ok() && tls.wants_write() {
                    encrypted = tls.write_tls(&mut self.outgoing).map(drop);
                }
            }
        }
        (Instant::now(), encrypted.and_then(|()| self.flush()))
    }

    /// Writes as much of the request as the socket accepts without blocking.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        while self.written < self.outgoing.len() {
            let rest = &self.outgoing[self.written..];
            let Some(count) = unless_blocked(self.socket.write(rest))? else { return Ok(()) };
            self.written += count;
        }
        self.outgoing = Vec::new();
        Ok(())
    }

    /// Reads from the socket once. Returns `None` if no bytes are waiting.
    pub(crate) fn receive<'a>(
        &'a mut self,
        buffer: &'a mut [u8],
    ) -> io::Result<Option<Received<'a>>> {
        let Some((count, timestamp)) = unless_blocked(socket::receive(&self.socket, buffer))?
        else {
            return Ok(None);
        };
        // The kernel's timestamp is on the wall clock, which can jump. Only the timestamp's age is
        // used, to place the arrival on the monotonic clock.
        let (now, wall_now) = read_both_clocks();
        let arrived = timestamp
            .and_then(|timestamp| now.checked_sub(wall_now.duration_since(timestamp).ok()?));
        let mut bytes = &buffer[..count];
        let mut closed = count == 0;
        if let Some(tls) = &mut self.tls {
            self.plaintext.clear();
            while !bytes.is_empty() && !closed {
                tls.read_tls(&mut bytes)?;
                closed = tls.process_new_packets().map_err(io::Error::other)?.peer_has_closed();
                unless_blocked(tls.reader().read_to_end(&mut self.plaintext))?;
            }
            bytes = &self.plaintext;
        }
        Ok(Some(Received {
            bytes,
            at: arrived.unwrap_or(now),
            has_kernel_time: arrived.is_some(),
            filled_buffer: count == buffer.len(),
            closed,
        }))
    }
}

/// Reads the monotonic clock and the wall clock at one moment. If the thread lost its core between
/// the two, an arrival would seem earlier by that long, so both are then read again.
fn read_both_clocks() -> (Instant, SystemTime) {
    let read = || (Instant::now(), SystemTime::now());
    let (now, wall_now) = read();
    if now.elapsed() <= MAX_CLOCK_GAP { (now, wall_now) } else { read() }
}

/// Turns a `WouldBlock` error into `None`.
fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
