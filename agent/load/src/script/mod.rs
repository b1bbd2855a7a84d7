//! A script holds every request of a load, and says when each is due. It is written before the load
//! is timed and waits on disk, so memory does not grow with the number of requests.

mod bodies;
mod history;

use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, BufWriter, Write as _},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use self::bodies::{BodyReader, BodyWriter, Stored};
pub(crate) use self::history::LiveHistory;
pub use self::{bodies::Body, history::reply_placeholder};
use crate::request::Request;

/// The file that has one line of JSON for each session.
const SESSIONS_FILE: &str = ".sessions";

/// When a request is due.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    /// The time since the start of the load, for a request that waits for no other. Without it,
    /// such a request is due when the [`Pace`](crate::Pace) opens its session.
    pub start: Option<Duration>,
    /// The numbers of the session's earlier requests that must all have ended.
    pub after: Vec<u32>,
    /// The pause after the last of them.
    pub think: Duration,
}

/// One request of a session.
#[derive(Serialize, Deserialize)]
pub(crate) struct Turn {
    /// The request's position in the whole script, from 0.
    pub(crate) number: u32,
    pub(crate) timing: Timing,
    pub(crate) request: Request,
    body: Stored,
    /// Present if the body has placeholders for replies. See [`Body::recorded_reply`].
    recorded_reply: Option<Stored>,
}

pub struct ScriptWriter {
    folder: PathBuf,
    sessions: BufWriter<File>,
    bodies: BodyWriter,
    session: Vec<Turn>,
    requests: u32,
}

impl ScriptWriter {
    /// Replaces any earlier script in the folder.
    pub fn create(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            sessions: BufWriter::new(File::create(folder.join(SESSIONS_FILE))?),
            bodies: BodyWriter::create(folder)?,
            session: Vec::new(),
            requests: 0,
        })
    }

    /// Makes the next request the first of a session. Sessions must come in the order that they open.
    pub fn end_session(&mut self) -> io::Result<()> {
        if !self.session.is_empty() {
            serde_json::to_writer(&mut self.sessions, &std::mem::take(&mut self.session))?;
            self.sessions.write_all(b"\n")?;
        }
        Ok(())
    }

    /// Adds a request to the current session.
    pub fn add(&mut self, timing: Timing, request: Request, body: Body) -> io::Result<()> {
        let number = self.requests;
        let first = number - self.session.len() as u32;
        if timing.after.iter().any(|earlier| !(first..number).contains(earlier)) {
            return Err(io::Error::other(format!(
                "request {number} waits for one that is not an earlier request of its session"
            )));
        }
        let recorded_reply =
            body.recorded_reply.map(|text| self.bodies.add_alone(text.as_bytes())).transpose()?;
        let body = self.bodies.add(body)?;
        self.session.push(Turn { number, timing, request, body, recorded_reply });
        self.requests += 1;
        Ok(())
    }

    /// Uses up the number of a request that another agent sends. Only whole sessions may be skipped.
    pub fn skip(&mut self) {
        self.requests += 1;
    }

    pub fn finish(mut self) -> io::Result<Script> {
        self.end_session()?;
        self.sessions.flush()?;
        Ok(Script {
            sessions: BufReader::new(File::open(self.folder.join(SESSIONS_FILE))?),
            line: String::new(),
            bodies: self.bodies.finish(&self.folder)?,
        })
    }
}

/// A script that is ready to be sent.
pub struct Script {
    sessions: BufReader<File>,
    line: String,
    bodies: BodyReader,
}

impl Script {
    /// Returns the turns of the next session. There is at least one.
    pub(crate) fn next_session(&mut self) -> io::Result<Option<Vec<Turn>>> {
        self.line.clear();
        if self.sessions.read_line(&mut self.line)? == 0 {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(&self.line)?))
    }

    /// Returns a turn's request and its body, with the session's replies in their places.
    pub(crate) fn read(
        &mut self,
        turn: &Turn,
        history: &mut LiveHistory,
    ) -> io::Result<(Request, Vec<u8>)> {
        let mut request = turn.request.clone();
        let mut body = self.bodies.read(&turn.body)?;
        if let Some(recorded) = &turn.recorded_reply {
            let recorded = self.bodies.read(recorded)?;
            body = history.fill(&body, &String::from_utf8_lossy(&recorded), &mut request);
        }
        Ok((request, body))
    }

    /// Every body in order, as it would be sent if no request had a reply.
    pub fn into_bodies(mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut bodies = Vec::new();
        while let Some(session) = self.next_session()? {
            let mut history = LiveHistory::default();
            for turn in &session {
                bodies.push(self.read(turn, &mut history)?.1);
            }
        }
        Ok(bodies)
    }
}
