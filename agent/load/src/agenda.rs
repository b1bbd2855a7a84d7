//! Decides which request is due next, and when. Every time is an argument or a result, measured
//! from the start of the load, so this module reads no clock.
//!
//! A session holds one of the load's places from its first request to its last, also while it
//! thinks. A lone request is a session of one turn.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    io,
    time::Duration,
};

use regatta_shared::{
    results::sample::{ErrorKind, Sample},
    spec::workload::Schedule,
};

use crate::{
    pace::Pace,
    request::Request,
    script::{LiveHistory, Script, Turn},
};

pub(crate) struct Agenda {
    script: Script,
    /// When the sessions of an open loop are due. `None` in a closed loop, and for a trace, whose
    /// script has the times.
    schedule: Option<Schedule>,
    /// The next session to open, and when it is due. Without a time, it is due once a place is free.
    upcoming: Option<(Vec<Turn>, Option<Duration>)>,
    /// The open session in each place.
    places: Vec<Option<Box<Session>>>,
    /// Each free place, with the time at which it became free.
    free_places: VecDeque<(usize, Duration)>,
    /// The turns of open sessions that wait for nothing but their time.
    ready: BinaryHeap<Reverse<(Duration, TurnId)>>,
    abandoned: u32,
}

/// Names a turn while its session is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TurnId {
    place: usize,
    position: usize,
}

/// A request that has been taken from the agenda, to be sent at its sample's `planned_ns`.
pub(crate) struct Due {
    pub(crate) id: TurnId,
    pub(crate) sample: Sample,
    pub(crate) request: Request,
    pub(crate) body: Vec<u8>,
}

struct Session {
    turns: Vec<Turn>,
    /// When each turn ended.
    ended_at: Vec<Option<Duration>>,
    history: LiveHistory,
    /// The turns that are still to be taken.
    remaining: u32,
    in_flight: u32,
}

impl Agenda {
    pub(crate) fn new(script: Script, pace: Pace) -> io::Result<Self> {
        let mut agenda = Self {
            script,
            schedule: pace.arrival.schedule(pace.seed),
            upcoming: None,
            places: std::iter::repeat_with(|| None).take(pace.concurrency).collect(),
            free_places: (0..pace.concurrency).map(|place| (place, Duration::ZERO)).collect(),
            ready: BinaryHeap::new(),
            abandoned: 0,
        };
        agenda.read_upcoming()?;
        Ok(agenda)
    }

    /// Whether sessions open at set times, and not when a place is free.
    pub(crate) fn is_open_loop(&self) -> bool {
        matches!(self.upcoming, Some((_, Some(_))))
    }

    /// When the next request is due. `None` if no request can be sent before another one ends.
    pub(crate) fn next_due(&self) -> Option<Duration> {
        self.next_ready().into_iter().chain(self.next_opening()).min()
    }

    /// Takes the request that [`Self::next_due`] is about.
    pub(crate) fn take(&mut self) -> io::Result<Option<Due>> {
        if let Some(due) = self.next_opening()
            && self.next_ready().is_none_or(|ready| due < ready)
        {
            self.open_upcoming(due)?;
        }
        let Some(Reverse((planned, id))) = self.ready.pop() else { return Ok(None) };
        let Some(session) = &mut self.places[id.place] else { return Ok(None) };
        session.remaining -= 1;
        session.in_flight += 1;
        let turn = &session.turns[id.position];
        let (request, body) = self.script.read(turn, &mut session.history)?;
        let sample =
            Sample { planned_ns: planned.as_nanos() as u64, ..request.to_sample(turn.number) };
        Ok(Some(Due { id, sample, request, body }))
    }

    /// Records that a request has ended. `reply` is its text, if that was kept.
    pub(crate) fn end(&mut self, id: TurnId, sample: &Sample, reply: &str) {
        let Some(session) = &mut self.places[id.place] else { return };
        let at = Duration::from_nanos(sample.ended_ns);
        session.in_flight -= 1;
        session.ended_at[id.position] = Some(at);
        match sample.error_kind {
            _ if session.remaining == 0 => {}
            None => {
                session.history.add_reply(reply);
                for (position, due) in session.turns_released_by(id.position) {
                    self.ready.push(Reverse((due, TurnId { position, ..id })));
                }
            }
            Some(kind) => {
                self.abandoned += if kind == ErrorKind::CutOff { 0 } else { session.remaining };
                session.remaining = 0;
                self.ready.retain(|Reverse((_, waiting))| waiting.place != id.place);
            }
        }
        if session.remaining == 0 && session.in_flight == 0 {
            self.places[id.place] = None;
            self.free_places.push_back((id.place, at));
        }
    }

    /// The number of turns that were not sent because another turn of their session failed.
    pub(crate) fn abandoned(&self) -> u32 {
        self.abandoned
    }

    fn next_ready(&self) -> Option<Duration> {
        self.ready.peek().map(|Reverse((due, _))| *due)
    }

    /// When the upcoming session is due, if there is a place for it.
    fn next_opening(&self) -> Option<Duration> {
        let (_, freed_at) = self.free_places.front()?;
        let (_, due) = self.upcoming.as_ref()?;
        Some(due.unwrap_or(*freed_at))
    }

    fn open_upcoming(&mut self, due: Duration) -> io::Result<()> {
        let Some(((turns, _), (place, _))) = self.upcoming.take().zip(self.free_places.pop_front())
        else {
            return Ok(());
        };
        for (position, turn) in turns.iter().enumerate() {
            if turn.timing.after.is_empty() {
                let due = turn.timing.start.unwrap_or(due);
                self.ready.push(Reverse((due, TurnId { place, position })));
            }
        }
        self.places[place] = Some(Box::new(Session {
            ended_at: vec![None; turns.len()],
            history: LiveHistory::default(),
            remaining: turns.len() as u32,
            in_flight: 0,
            turns,
        }));
        self.read_upcoming()
    }

    fn read_upcoming(&mut self) -> io::Result<()> {
        self.upcoming = self.script.next_session()?.map(|turns| {
            let start = turns.iter().filter_map(|turn| turn.timing.start).min();
            (turns, start.or_else(|| self.schedule.as_mut()?.next()))
        });
        Ok(())
    }
}

impl Session {
    /// The turns for which the one at `ended` was the last to wait for, and when they are due.
    fn turns_released_by(&self, ended: usize) -> impl Iterator<Item = (usize, Duration)> {
        let first = self.turns[0].number;
        let number = self.turns[ended].number;
        let later = self.turns.iter().enumerate().skip(ended + 1);
        later.filter(move |(_, turn)| turn.timing.after.contains(&number)).filter_map(
            move |(position, turn)| {
                let mut latest = Duration::ZERO;
                for earlier in &turn.timing.after {
                    latest = latest.max(self.ended_at[(earlier - first) as usize]?);
                }
                Some((position, latest.saturating_add(turn.timing.think)))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::workload::{Arrival, ArrivalKind, Timeouts};

    use super::*;
    use crate::script::{Body, ScriptWriter, Timing};

    const REPLY_MS: u64 = 10;

    fn at(ms: u64) -> Timing {
        Timing { start: Some(Duration::from_millis(ms)), ..Timing::default() }
    }

    fn after(earlier: &[u32], think_ms: u64) -> Timing {
        Timing { start: None, after: earlier.to_vec(), think: Duration::from_millis(think_ms) }
    }

    /// Plays sessions against a server that takes [`REPLY_MS`] and fails the request `failing`.
    /// Returns each sent request's number and planned millisecond, and the count of abandoned turns.
    fn play(
        sessions: &[&[Timing]],
        arrival: Arrival,
        concurrency: usize,
        failing: Option<u32>,
    ) -> (Vec<(u32, u64)>, u32) {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = ScriptWriter::create(folder.path()).unwrap();
        for session in sessions {
            for timing in *session {
                writer.add(timing.clone(), Request::default(), Body::default()).unwrap();
            }
            writer.end_session().unwrap();
        }
        let pace = Pace { arrival, seed: 0, concurrency, cap: None, timeouts: Timeouts::default() };
        let mut agenda = Agenda::new(writer.finish().unwrap(), pace).unwrap();
        let mut in_flight: VecDeque<(TurnId, Sample)> = VecDeque::new();
        let mut sent = Vec::new();
        loop {
            let due_ns = agenda.next_due().map_or(u64::MAX, |due| due.as_nanos() as u64);
            if let Some((id, sample)) = in_flight.pop_front_if(|(_, next)| next.ended_ns <= due_ns)
            {
                agenda.end(id, &sample, "");
            } else if let Some(Due { id, mut sample, .. }) = agenda.take().unwrap() {
                assert_eq!(sample.planned_ns, due_ns);
                sent.push((sample.request, sample.planned_ns / 1_000_000));
                sample.ended_ns = sample.planned_ns + REPLY_MS * 1_000_000;
                sample.error_kind = (failing == Some(sample.request)).then_some(ErrorKind::Connect);
                in_flight.push_back((id, sample));
            } else {
                sent.sort_unstable();
                return (sent, agenda.abandoned());
            }
        }
    }

    #[test]
    fn a_session_keeps_its_place_while_it_thinks() {
        let sessions: [&[_]; 2] = [&[after(&[], 0), after(&[0], 50)], &[after(&[], 0)]];
        assert_eq!(play(&sessions, Arrival::CLOSED, 1, None).0, [(0, 0), (1, 60), (2, 70)]);
        assert_eq!(play(&sessions, Arrival::CLOSED, 2, None).0, [(0, 0), (1, 60), (2, 0)]);
    }

    #[test]
    fn a_rate_opens_sessions_and_not_turns() {
        let sessions: [&[_]; 2] = [&[after(&[], 0), after(&[0], 0)], &[after(&[], 0)]];
        let arrival = Arrival::new(ArrivalKind::Fixed, Some(4.0)).unwrap();
        assert_eq!(play(&sessions, arrival, 2, None).0, [(0, 0), (1, 10), (2, 250)]);
    }

    #[test]
    fn a_failed_turn_ends_its_session_and_frees_the_place() {
        let sessions: [&[_]; 2] =
            [&[after(&[], 0), after(&[0], 0), after(&[1], 0), after(&[2], 0)], &[after(&[], 0)]];
        assert_eq!(
            play(&sessions, Arrival::CLOSED, 1, Some(1)),
            (vec![(0, 0), (1, 10), (4, 20)], 2)
        );
    }

    #[test]
    fn sub_agents_run_side_by_side_and_their_parent_waits_for_all() {
        let parent = [at(5), after(&[0], 1), after(&[1], 0), after(&[0], 30), after(&[2, 3], 2)];
        let sessions: [&[_]; 2] = [&parent, &[at(7)]];
        let expected = [(0, 5), (1, 16), (2, 26), (3, 45), (4, 57), (5, 7)];
        assert_eq!(play(&sessions, Arrival::CLOSED, 9, None), (expected.to_vec(), 0));
        let expected = [(0, 5), (1, 16), (5, 7)];
        assert_eq!(play(&sessions, Arrival::CLOSED, 9, Some(1)), (expected.to_vec(), 3));
    }

    #[test]
    fn a_request_may_wait_only_for_an_earlier_one_of_its_session() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = ScriptWriter::create(folder.path()).unwrap();
        writer.add(at(0), Request::default(), Body::default()).unwrap();
        writer.end_session().unwrap();
        for earlier in [0, 1] {
            assert!(writer.add(after(&[earlier], 0), Request::default(), Body::default()).is_err());
        }
    }
}
