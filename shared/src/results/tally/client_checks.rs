//! Checks that the client put the planned load on the server, and kept up with the replies.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use super::per_round::{self, Flight};
use crate::{
    base::{
        text::figure,
        warning::{Code, Warning},
    },
    results::{
        metrics::{Figure, Metric, request::ms},
        report::RoundReport,
        sample::Sample,
    },
    spec::workload::{ArrivalKind, Workload},
};

/// A delay of up to 10 ms can be the jitter of a timer or the scheduler.
const MAX_JITTER_MS: f64 = 10.0;
/// Up to 1% of requests can be late without moving the 99th percentile much.
const TAIL_SHARE: f64 = 0.01;
/// Streams that idle for over 5% of the time put less load on the server than the plan asked for.
const MAX_IDLE_SHARE: f64 = 0.05;
/// A measuring thread that is busy for over 90% of the time has no room for bursts.
const MAX_BUSY_SHARE: f64 = 0.9;

type Figures = BTreeMap<Metric, Figure>;

#[derive(Default)]
pub(super) struct ClientChecks {
    samples: u64,
    sent_late: u64,
    read_late: u64,
    send_delay_ms: f64,
    in_flight_ms: f64,
    /// When each session of this round was open: from its first request to its last reply.
    round_sessions: HashMap<u32, Flight>,
    peak_sessions: i64,
}

impl ClientChecks {
    pub(super) fn add(&mut self, sample: &Sample) {
        self.samples += 1;
        let Some(flight) = Flight::of(sample) else { return };
        let send_delay_ms = ms(flight.sent_ns.saturating_sub(sample.planned_ns));
        self.sent_late += u64::from(send_delay_ms > MAX_JITTER_MS);
        self.send_delay_ms += send_delay_ms;
        self.in_flight_ms += ms(flight.ended_ns - flight.sent_ns);
        self.read_late += u64::from(was_read_late(sample, flight));
        if let Some(session) = sample.session {
            let open = self.round_sessions.entry(session).or_insert(flight);
            open.sent_ns = open.sent_ns.min(flight.sent_ns);
            open.ended_ns = open.ended_ns.max(flight.ended_ns);
        }
    }

    pub(super) fn end_round(&mut self) {
        let sessions: Vec<_> = mem::take(&mut self.round_sessions).into_values().collect();
        self.peak_sessions = self.peak_sessions.max(per_round::peak_concurrency(&sessions));
    }

    pub(super) fn warnings(
        &self,
        workload: &Workload,
        figures: &Figures,
        reports: &[RoundReport],
    ) -> Vec<Warning> {
        let warnings = [
            self.behind(workload, figures),
            self.limited(figures, reports),
            self.low_concurrency(workload, figures),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn behind(&self, workload: &Workload, figures: &Figures) -> Option<Warning> {
        if !per_round::is_timed(workload) || !self.exceeds_tail(self.sent_late) {
            return None;
        }
        // A conversation's rate counts sessions, so it cannot be set beside a rate of requests.
        let rates = match workload.arrival.rate().filter(|_| workload.sessions().is_none()) {
            Some(rate) => {
                let sent = value(figures, Metric::SendRate).map_or("?".to_owned(), figure);
                format!(", at {sent} of the planned {rate} req/s")
            }
            None => String::new(),
        };
        let message = format!(
            "{} of {} requests left late, by up to {} ms{rates}; TTFT and latency leave that wait \
             out",
            self.sent_late,
            self.samples,
            worst(figures, Metric::SendDelay),
        );
        let pace = if workload.arrival.kind() == ArrivalKind::Trace { "speed" } else { "rate" };
        let advice = if self.peak(workload, figures) >= f64::from(workload.streams()) {
            format!("they waited for a free stream; raise `concurrency` or lower `{pace}`")
        } else {
            format!("lower `{pace}`, or give the agent a core of its own")
        };
        Some(Warning::new(Code::ClientBehind, message, advice))
    }

    fn limited(&self, figures: &Figures, reports: &[RoundReport]) -> Option<Warning> {
        let busy = reports.iter().map(|report| report.client_busy).fold(0.0, f64::max);
        if busy <= MAX_BUSY_SHARE && !self.exceeds_tail(self.read_late) {
            return None;
        }
        let shares = reports.iter().flat_map(|report| &report.shares);
        let busiest = shares.max_by(|a, b| a.client_busy.total_cmp(&b.client_busy));
        let client = busiest.map_or("it".to_owned(), |share| format!("agent {}", share.agent));
        let message = format!(
            "the client may be the limit: {client} was busy {:.0}% of the time, and {} of {} replies \
             waited to be read, for up to {} ms",
            busy * 100.0,
            self.read_late,
            self.samples,
            worst(figures, Metric::ReadLag),
        );
        let advice = match busiest {
            Some(_) => "give each agent more cores, add agents, or use fewer streams",
            None => {
                "give the agent more cores, use fewer streams, or send them from several agents with \
                 `share_load = true`"
            }
        };
        Some(Warning::new(Code::ClientLimited, message, advice))
    }

    /// Think time comes before a turn is due, so it is neither a delay nor idle time.
    fn low_concurrency(&self, workload: &Workload, figures: &Figures) -> Option<Warning> {
        let arrival = workload.arrival.kind();
        let streams = f64::from(workload.streams());
        let peak = self.peak(workload, figures);
        let should_fill_streams = matches!(arrival, ArrivalKind::Closed | ArrivalKind::AllAtOnce);
        if should_fill_streams && peak > 0.0 && peak < streams {
            let what = match workload.sessions() {
                Some(_) => "sessions were open",
                None => "requests were in flight",
            };
            let message = format!("at most {peak} {what}, not {streams}");
            let advice = "requests ended or were refused faster than connections could be made";
            return Some(Warning::new(Code::LowConcurrency, message, advice));
        }

        let idle = self.send_delay_ms / (self.send_delay_ms + self.in_flight_ms);
        let message = format!(
            "streams stood idle for {:.0}% of the time between requests, so throughput reads low",
            idle * 100.0
        );
        let advice = "if connect_ms is the cause, run the agent nearer to the server";
        let stood_idle = self.exceeds_tail(self.sent_late) && idle > MAX_IDLE_SHARE;
        (arrival == ArrivalKind::Closed && stood_idle)
            .then(|| Warning::new(Code::LowConcurrency, message, advice))
    }

    /// The most streams that were in use at once. A session keeps its stream while it thinks.
    fn peak(&self, workload: &Workload, figures: &Figures) -> f64 {
        match workload.sessions() {
            Some(_) => self.peak_sessions as f64,
            None => value(figures, Metric::PeakConcurrency).unwrap_or(0.0),
        }
    }

    fn exceeds_tail(&self, count: u64) -> bool {
        count as f64 > self.samples as f64 * TAIL_SHARE
    }
}

/// A read lag below 5% of the wait for the reply changes the figures too little to warn about.
fn was_read_late(sample: &Sample, flight: Flight) -> bool {
    // A batch does not stream, so all of its reply arrives at its end.
    let arrival_ns = sample.first_token_ns.or(sample.items.and(Some(flight.ended_ns)));
    let (None, Some(arrival_ns)) = (sample.error_kind, arrival_ns) else { return false };
    let lag_ns = sample.read_lag_ns.unwrap_or(0);
    ms(lag_ns) > MAX_JITTER_MS && lag_ns > arrival_ns.saturating_sub(flight.sent_ns) / 20
}

fn value(figures: &Figures, metric: Metric) -> Option<f64> {
    figures.get(&metric)?.headline()
}

fn worst(figures: &Figures, metric: Metric) -> String {
    match figures.get(&metric) {
        Some(Figure::Distribution(distribution)) => figure(distribution.max.unwrap_or(0.0)),
        _ => "?".to_owned(),
    }
}
