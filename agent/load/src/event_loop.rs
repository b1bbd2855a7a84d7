//! The event loop that drives every load. Loads differ only in their agenda, which says when each
//! request is due.

use std::{
    io, panic, thread,
    time::{Duration, Instant},
};

use regatta_host::FreeCores;

use crate::{
    agenda::Agenda,
    endpoint::Endpoint,
    mailbox::Mailbox,
    pace::Pace,
    read::{Team, threads_for},
    script::Script,
    stream::Stream,
};

/// A burst of requests opens only this many connections between reads, so that the streams in
/// flight are still read on time.
const MAX_OPENS_PER_TURN: usize = 4;
/// A scheduled request connects ahead of its due time, so that it can be sent on time. The lead is
/// twice the connection time, within these bounds. A longer lead would hold a server's threads with
/// idle connections.
const MIN_CONNECT_LEAD: Duration = Duration::from_millis(2);
const MAX_CONNECT_LEAD: Duration = Duration::from_millis(500);
/// Over less time than this, the share of it that a thread was busy means nothing.
const MIN_BUSY_WINDOW: Duration = Duration::from_millis(10);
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
    /// The fraction of the time that the busiest thread spent working rather than waiting.
    pub busy: f64,
}

/// Sends the requests, and puts each in the mailbox when it ends. Blocks until all have ended.
///
/// The load starts at once, unless `start` names an instant that it shares with other agents.
pub fn run(
    endpoint: &Endpoint,
    pace: Pace,
    script: Script,
    start: Option<Instant>,
    cores: &FreeCores,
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
    let drive = || {
        cores.confine_this_thread();
        let team = Team::start(pace, threads_for(pace.concurrency, cores.count()))?;
        let lead = if agenda.is_open_loop() { connect_lead } else { Duration::ZERO };
        let start = start.unwrap_or_else(|| Instant::now() + lead);
        EventLoop { endpoint, pace, mailbox, agenda, team, connect_lead, start, in_flight: 0 }.run()
    };
    // The loop has a new thread, because the caller's may later start an engine, which would inherit
    // its cores.
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("load".into()).spawn_scoped(scope, drive)?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

struct EventLoop<'a> {
    endpoint: &'a Endpoint,
    pace: Pace,
    mailbox: &'a Mailbox,
    agenda: Agenda,
    team: Team,
    connect_lead: Duration,
    start: Instant,
    in_flight: usize,
}

impl EventLoop<'_> {
    fn run(mut self) -> io::Result<Summary> {
        let began = self.start.max(Instant::now());
        let mut samples = 0;
        loop {
            self.mailbox.check_not_stopped()?;
            let now = Instant::now();
            self.open_due(now)?;
            let next_opening = self.next_opening(now);
            if self.in_flight == 0 && next_opening.is_none() {
                break;
            }
            for stream in self.team.turn(next_opening)? {
                self.end(stream);
                samples += 1;
            }
        }
        Ok(Summary {
            start: Some(self.start),
            samples,
            abandoned: self.agenda.abandoned(),
            busy: self.team.finish()?.div_duration_f64(began.elapsed().max(MIN_BUSY_WINDOW)),
        })
    }

    /// Returns when to connect for the next request. `None` if no request is left, if the time limit
    /// has passed, or if every request waits for another to end.
    fn next_opening(&self, now: Instant) -> Option<Instant> {
        let planned = self.agenda.next_due().filter(|_| self.in_flight < self.pace.concurrency)?;
        let earliest = planned.max(now.saturating_duration_since(self.start));
        let is_in_time = self.pace.cap.is_none_or(|cap| earliest < cap);
        is_in_time.then(|| self.start + planned - self.connect_lead)
    }

    fn open_due(&mut self, now: Instant) -> io::Result<()> {
        for _ in 0..MAX_OPENS_PER_TURN {
            if self.next_opening(now).is_none_or(|opening| opening > now) {
                break;
            }
            let Some(due) = self.agenda.take()? else { break };
            self.team.adopt(Stream::open(due, self.start, self.endpoint)?)?;
            self.in_flight += 1;
        }
        Ok(())
    }

    fn end(&mut self, stream: Stream) {
        let id = stream.id;
        let ended = stream.finish();
        self.agenda.end(id, &ended.sample, &ended.output.text);
        self.in_flight -= 1;
        self.mailbox.put(ended);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read as _, Write as _},
        net::{TcpListener, TcpStream},
    };

    use regatta_shared::spec::workload::{Arrival, Timeouts};

    use super::*;
    use crate::{
        decode::Protocol,
        request::{Exchange, Request},
        script::{Body, ScriptWriter, Timing},
    };

    const STREAMS: usize = 600;
    const WAVES: usize = 2;

    /// Answers only once [`STREAMS`] requests are in flight, each with the body that it sent. Returns
    /// how many threads helped to read.
    fn echo_in_waves(listener: &TcpListener) -> usize {
        let mut helpers = 0;
        for _ in 0..WAVES {
            let sockets = listener.incoming().flatten();
            let wave: Vec<_> = sockets.filter_map(read_body).take(STREAMS).collect();
            helpers = count_helpers();
            for (mut socket, body) in wave {
                let line = format!(r#"{{"response": "{body}", "done": true}}"#);
                writeln!(socket, "HTTP/1.1 200 OK\r\n\r\n{line}").unwrap();
            }
        }
        helpers
    }

    /// Returns `None` for the connection that only tries the address.
    fn read_body(mut socket: TcpStream) -> Option<(TcpStream, String)> {
        let mut request = [0; 1024];
        let length = socket.read(&mut request).unwrap();
        let (_, body) = str::from_utf8(&request[..length]).unwrap().split_once("\r\n\r\n")?;
        Some((socket, body.to_owned()))
    }

    fn count_helpers() -> usize {
        let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let names = threads.flat_map(|thread| std::fs::read(thread.path().join("comm")));
        names.filter(|name| name == b"load helper\n").count()
    }

    #[test]
    fn several_threads_keep_every_stream_in_flight_and_give_each_request_its_own_reply() {
        regatta_host::socket::allow_open_files(4 * STREAMS as u64).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut writer = ScriptWriter::create(folder.path()).unwrap();
        for number in 0..STREAMS * WAVES {
            let request = Request { keep_text: true, ..Request::default() };
            let json = number.to_string();
            let body = Body { json: json.as_bytes(), ..Body::default() };
            writer.add(Timing::default(), request, body).unwrap();
            writer.end_session().unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let server = thread::spawn(move || echo_in_waves(&listener));
        let endpoint = Endpoint::reach(url, Protocol::Ollama, None).unwrap();
        let timeouts = Timeouts::default();
        let pace =
            Pace { arrival: Arrival::CLOSED, seed: 0, concurrency: STREAMS, cap: None, timeouts };

        let mailbox = Mailbox::default();
        let script = writer.finish().unwrap();
        let summary = run(&endpoint, pace, script, None, &FreeCores::any(8), &mailbox).unwrap();

        let mut exchanges = mailbox.take(&endpoint);
        exchanges.sort_by_key(|exchange| exchange.sample.request);
        assert_eq!([summary.samples as usize, exchanges.len()], [STREAMS * WAVES; 2]);
        for (number, Exchange { sample, text, .. }) in exchanges.into_iter().enumerate() {
            assert_eq!((sample.error_message, text), (None, number.to_string()));
        }
        let helpers = server.join().unwrap();
        assert!(helpers == 2 || !cfg!(target_os = "linux"), "{helpers}");
    }
}
