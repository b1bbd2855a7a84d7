//! What a capacity search looks for, and the workload that it runs at each load.

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        limits,
        stats::Distribution,
        text::{self, Invalid, counted},
    },
    results::metrics::Metric,
    spec::workload::Workload,
};

const DEFAULT_MAX_LOAD: f64 = 256.0;
/// With fewer requests per stream, ramping up and down would be most of a round.
const MIN_REQUESTS_PER_STREAM: f64 = 4.0;
/// A session has several requests, so it needs fewer.
const MIN_SESSIONS_PER_STREAM: f64 = 2.0;
/// Long enough for a growing queue to show in the latencies.
const MIN_SECONDS_OF_ARRIVALS: f64 = 20.0;

/// `CapacityParameters` in `capacity_service.proto` documents each field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    pub by_rate: bool,
    #[serde(rename = "first")]
    pub first_load: f64,
    #[serde(rename = "most")]
    pub max_load: f64,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub percentile: Percentile,
    pub latency_ms: Option<f64>,
    #[serde(default)]
    pub rounds: u32,
    #[serde(default)]
    pub repeats_disturbed: bool,
    #[serde(default)]
    pub unit: LoadUnit,
}

/// The parameters that the caller chooses. The others follow from the plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Goal {
    pub max_load: Option<f64>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub latency_ms: Option<f64>,
    pub percentile: Option<Percentile>,
}

/// The longest that a kind of wait may be, at the search's percentile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub(super) metric: Metric,
    pub(super) name: &'static str,
    pub(super) max_ms: f64,
}

keyword! {
    /// What a load is a number of.
    #[derive(Default)]
    pub enum LoadUnit {
        #[default]
        Streams = "streams",
        RequestsPerSecond = "requests_per_second",
        /// The sessions of a conversation that are open at once.
        Sessions = "sessions",
        SessionsPerSecond = "sessions_per_second",
        /// How many times as fast as it was recorded a trace is replayed.
        Speed = "speed",
    }
}

keyword! {
    pub enum Percentile {
        P50 = "p50",
        P90 = "p90",
        P95 = "p95",
        P99 = "p99",
    }
}

impl Parameters {
    /// Checks that a plan's workloads can be searched for this goal. The parameters are those of a
    /// plan with one round, which is never measured again.
    pub fn new(workloads: &[Workload], goal: Goal) -> Result<Self, Invalid> {
        let [workload] = workloads else {
            return Err(Invalid::new(
                "a capacity search needs a plan with one workload, and no sweep of its load",
            ));
        };
        if !workload.info().is_load_test() {
            return Err(Invalid::new(
                "a capacity search needs a workload that loads a server, not `native` or `accuracy`",
            ));
        }
        let Goal { ttft_ms, tpot_ms, latency_ms, .. } = goal;
        let times = [ttft_ms, tpot_ms, latency_ms];
        if !times.iter().flatten().all(|ms| limits::MILLISECONDS.contains(ms)) {
            return Err(Invalid::new("a limit is a time above 0"));
        }
        if !workload.info().generates() && ttft_ms.or(tpot_ms).is_some() {
            return Err(Invalid::new(
                "this workload streams no tokens, so it has no TTFT or TPOT; use --latency-ms",
            ));
        }
        let (unit, first_load) = planned_load(workload);
        let max_load = goal.max_load.unwrap_or(DEFAULT_MAX_LOAD);
        let max_load = if unit.is_open_loop() { max_load } else { max_load.floor() };
        let highest = f64::from(*limits::CONCURRENCY.end());
        if !(first_load..=highest).contains(&max_load) {
            return Err(Invalid(format!(
                "--max is from the plan's load, {first_load}, to {highest}"
            )));
        }
        Ok(Self {
            by_rate: workload.arrival.rate().is_some(),
            first_load,
            max_load,
            ttft_ms,
            tpot_ms,
            percentile: goal.percentile.unwrap_or(Percentile::P99),
            latency_ms,
            rounds: 1,
            repeats_disturbed: false,
            unit,
        })
    }

    /// How many requests, or sessions of a conversation, a round sends at this load. It is never
    /// fewer than the plan asks for.
    pub fn entries_at(&self, planned: &Workload, load: f64) -> u32 {
        let per_unit_of_load = match self.unit {
            LoadUnit::Streams => MIN_REQUESTS_PER_STREAM,
            LoadUnit::Sessions => MIN_SESSIONS_PER_STREAM,
            LoadUnit::RequestsPerSecond | LoadUnit::SessionsPerSecond => MIN_SECONDS_OF_ARRIVALS,
            // A trace is the same rows at every speed.
            LoadUnit::Speed => 0.0,
        };
        planned.entries().max((per_unit_of_load * load).ceil() as u32)
    }

    /// A load with its unit, such as "8 streams".
    pub fn describe(&self, load: f64) -> String {
        match self.unit {
            LoadUnit::Streams => counted(load, "stream"),
            LoadUnit::Sessions => counted(load, "open session"),
            LoadUnit::RequestsPerSecond => counted(load, "request") + " a second",
            LoadUnit::SessionsPerSecond => counted(load, "new session") + " a second",
            LoadUnit::Speed => format!("{load}x the trace's speed"),
        }
    }

    pub(super) fn workload_at(&self, planned: &Workload, load: f64) -> Result<Workload, Invalid> {
        let mut workload = planned.clone().with_entries(self.entries_at(planned, load));
        let name = format!("{} {}={load}", planned.name, self.load_key());
        workload.name = text::shorten(&name, limits::NAME_CHARS);
        match self.unit {
            LoadUnit::Streams | LoadUnit::Sessions => workload.concurrency = load as u32,
            LoadUnit::RequestsPerSecond | LoadUnit::SessionsPerSecond => {
                workload.arrival = planned.arrival.with_rate(load)?;
            }
            LoadUnit::Speed => workload = workload.with_speed(load),
        }
        Ok(workload)
    }

    /// The key of a plan's workload that sets the load.
    pub(super) fn load_key(&self) -> &'static str {
        match self.unit {
            LoadUnit::Streams | LoadUnit::Sessions => "concurrency",
            LoadUnit::RequestsPerSecond | LoadUnit::SessionsPerSecond => "rate",
            LoadUnit::Speed => "speed",
        }
    }

    /// Whether requests arrive however many are waiting. The load is then not a whole number.
    pub(super) fn is_open_loop(&self) -> bool {
        self.unit.is_open_loop()
    }

    /// Streams that a saturated machine cannot serve only wait, and may still meet the limits. In
    /// an open loop, the queue grows for as long as the load lasts.
    pub(super) fn stops_at_saturation(&self) -> bool {
        self.is_open_loop() || !self.has_limits()
    }

    pub(super) fn limits(&self) -> impl Iterator<Item = Limit> + use<> {
        let all = [
            (Metric::Ttft, "TTFT", self.ttft_ms),
            (Metric::Tpot, "TPOT", self.tpot_ms),
            (Metric::Latency, "latency", self.latency_ms),
        ];
        all.into_iter()
            .filter_map(|(metric, name, max_ms)| Some(Limit { metric, name, max_ms: max_ms? }))
    }

    pub fn has_limits(&self) -> bool {
        self.limits().next().is_some()
    }
}

impl LoadUnit {
    fn is_open_loop(self) -> bool {
        !matches!(self, Self::Streams | Self::Sessions)
    }
}

fn planned_load(workload: &Workload) -> (LoadUnit, f64) {
    let concurrency = f64::from(workload.concurrency);
    match (workload.speed(), workload.arrival.rate(), workload.sessions()) {
        (Some(speed), ..) => (LoadUnit::Speed, speed),
        (_, Some(rate), Some(_)) => (LoadUnit::SessionsPerSecond, rate),
        (_, Some(rate), None) => (LoadUnit::RequestsPerSecond, rate),
        (_, None, Some(_)) => (LoadUnit::Sessions, concurrency),
        (_, None, None) => (LoadUnit::Streams, concurrency),
    }
}

impl Percentile {
    /// With fewer requests than this, none is expected above the percentile.
    pub fn min_requests(self) -> u64 {
        match self {
            Self::P50 => 2,
            Self::P90 => 10,
            Self::P95 => 20,
            Self::P99 => 100,
        }
    }

    pub(super) fn of(self, distribution: &Distribution) -> Option<f64> {
        match self {
            Self::P50 => distribution.p50,
            Self::P90 => distribution.p90,
            Self::P95 => distribution.p95,
            Self::P99 => distribution.p99,
        }
    }
}
