//! Turns a job's samples, one round after another, into its figures and warnings.

mod cache;
mod checks;
mod client_checks;
mod count;
mod delivery_checks;
mod grades;
mod per_round;
mod round_checks;
mod shares;
#[cfg(test)]
mod speculation_tests;
#[cfg(test)]
mod tests;
mod totals;
#[cfg(test)]
mod traffic_tests;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use self::{
    cache::{Hits, IdealCache},
    checks::Checks,
    client_checks::ClientChecks,
    count::add_count,
    per_round::Flight,
    shares::Imbalance,
    totals::Totals,
    turns::Turns,
};
use crate::{
    base::{
        stats::{self, Distribution, LogMean},
        warning::{Code, Warning},
    },
    fleet::peaks::MEASURED,
    results::{
        metrics::{
            Figure, Metric, Source, VERSION,
            info::{Aggregation, SourceRule},
            request,
            sustained::Sustained,
        },
        report::RoundReport,
        result::{Grades, JobResult, RequestCounts, RoundFigures, TokenCounts},
        sample::{ErrorKind, Sample},
        share,
    },
    spec::{
        canary::CanaryResult,
        workload::{Cache, Workload},
    },
};

/// The metrics that cannot pass 1, so their intervals must not either.
const SHARES_OF_A_WHOLE: [Metric; 4] =
    [Metric::DraftAcceptance, Metric::PeakKvCache, Metric::CacheHitRate, Metric::IdealCacheHitRate];

/// Call [`add`](Self::add) for each sample of a round in their planned order, then
/// [`end_round`](Self::end_round). After the last round, call [`finish`](Self::finish).
pub struct Tally {
    workload: Workload,
    requests: RequestCounts,
    tokens: TokenCounts,
    checks: Checks,
    client_checks: ClientChecks,
    imbalance: Imbalance,
    grades: Option<Grades>,
    turns: Turns,
    round_ideal: IdealCache,
    round_totals: Totals,
    round_flights: Vec<Flight>,
    round_sustained: Sustained,
    job_totals: Totals,
    by_round: Vec<RoundFigures>,
    reports: Vec<RoundReport>,
}

impl Tally {
    pub fn new(workload: Workload) -> Self {
        Self {
            grades: workload.info().graded.then(|| Grades::new(workload.requests)),
            workload,
            requests: RequestCounts { completed: Some(0), failed: Some(0), ..Default::default() },
            tokens: TokenCounts { input: Some(0), output: Some(0), cached: Some(0) },
            checks: Checks::default(),
            client_checks: ClientChecks::default(),
            imbalance: Imbalance::default(),
            turns: Turns::default(),
            round_ideal: IdealCache::default(),
            round_totals: Totals::default(),
            round_flights: Vec::new(),
            round_sustained: Sustained::default(),
            job_totals: Totals::default(),
            by_round: Vec::new(),
            reports: Vec::new(),
        }
    }

    pub fn add(&mut self, sample: &Sample) {
        // An engine's benchmark tool needs no checks: it does exactly what was asked, or fails.
        if !self.workload.info().uses_engine_tool() {
            self.checks.add(sample, &self.workload);
        }
        if let Some(grades) = &mut self.grades {
            grades.add(sample);
        }
        let ideal_tokens = self.round_ideal.tokens_of(sample);
        self.turns.add(sample, ideal_tokens, &self.workload);
        self.round_totals.add(sample, ideal_tokens, &self.workload);
        self.job_totals.add(sample, ideal_tokens, &self.workload);
        self.round_flights.extend(Flight::of(sample));
        self.round_sustained.add(sample, &self.workload);
        self.client_checks.add(sample);
        self.imbalance.add(sample, &self.workload);
        match sample.error_kind {
            None => {
                add_count(&mut self.requests.completed, Some(1));
                add_count(&mut self.tokens.input, request::input_tokens(sample));
                add_count(&mut self.tokens.output, Some(sample.output_tokens));
                add_count(&mut self.tokens.cached, sample.cached_tokens);
            }
            Some(ErrorKind::CutOff) => self.requests.cut_off += 1,
            Some(kind) => {
                add_count(&mut self.requests.failed, Some(1));
                *self.requests.errors.entry(kind).or_default() += 1;
            }
        }
    }

    pub fn end_round(&mut self, round: u32, mut report: RoundReport) {
        let mut totals = mem::take(&mut self.round_totals);
        let flights = mem::take(&mut self.round_flights);
        let sustained = mem::take(&mut self.round_sustained);
        self.round_ideal = IdealCache::default();
        self.client_checks.end_round();
        self.imbalance.end_round(&report, &self.workload);
        let window_ns = per_round::window_ns(&flights).unwrap_or(0);
        totals.add_window(window_ns, report.gpus.len());
        self.job_totals.add_window(window_ns, report.gpus.len());
        let engine = report.engine_usage.unwrap_or_default();
        if totals.draft_tokens == 0
            && let Some((drafted, accepted)) = engine.draft_tokens.zip(engine.accepted_draft_tokens)
        {
            totals.add_drafts(drafted, accepted);
            self.job_totals.add_drafts(drafted, accepted);
        }
        let unsent = u64::from(self.workload.requests).saturating_sub(totals.samples);
        self.requests.unsent += unsent;
        self.requests.abandoned += unsent.min(report.abandoned_requests.into());

        let kind = self.workload.info();
        let if_applicable = |(metric, value): (Metric, Option<f64>)| {
            if metric.applies_to(kind) { Some((metric, value?)) } else { None }
        };
        let mut values: BTreeMap<_, _> = totals
            .into_figures(&self.workload)
            .into_iter()
            .map(|(metric, figure)| (metric, figure.headline()))
            .chain(per_round::load_values(&flights, &self.workload))
            .chain(sustained.values())
            .filter_map(if_applicable)
            .collect();
        let machine_values = per_round::machine_values(&report, &values);
        values.extend(machine_values.into_iter().filter_map(if_applicable));
        self.by_round.push(RoundFigures { round, values });

        // No figure needs the timeline, and the timelines of 100 rounds take much memory.
        report.usage.timeline = Vec::new();
        self.reports.push(report);
    }

    /// Writes the figures into `result`, replacing any that it had.
    pub fn finish(mut self, result: &mut JobResult) {
        let accuracy = self.grades.as_ref().and_then(Grades::accuracy);
        let hits = self.job_totals.hits;
        if self.workload.cache == Cache::Shared {
            self.tokens.cached = hits.cached_tokens;
        }
        result.metrics = self.take_figures(accuracy.map(|interval| interval.estimate));
        result.metrics_version = VERSION;
        result.warnings = self.warnings(result, hits);

        result.sources.clear();
        result.intervals.clear();
        for (&metric, figure) in &result.metrics {
            if figure.headline().is_none() {
                continue;
            }
            result.sources.insert(metric, self.source(metric));
            let mean = LogMean::of(&self.round_values(metric));
            if let Some(interval) =
                mean.and_then(|mean| mean.after_looks(result.looks()).interval())
            {
                result.intervals.insert(metric, interval);
            }
        }
        for share in SHARES_OF_A_WHOLE {
            if let Some(interval) = result.intervals.get_mut(&share) {
                interval.high = interval.high.min(1.0);
            }
        }
        if let Some(interval) = accuracy {
            result.intervals.insert(Metric::Accuracy, interval);
        }

        result.grades = if accuracy.is_some() { self.grades } else { None };
        result.rounds = self.by_round.len() as u32;
        result.by_round = self.by_round;
        result.turns = self.turns.into_figures();
        result.tokens =
            if self.requests.completed > Some(0) { self.tokens } else { TokenCounts::default() };
        result.requests = self.requests;
        copy_reported_facts(self.reports, result);
    }

    /// Returns a figure for every metric. The figure of a metric that does not apply is empty.
    fn take_figures(&mut self, accuracy: Option<f64>) -> BTreeMap<Metric, Figure> {
        let mut figures = mem::take(&mut self.job_totals).into_figures(&self.workload);
        figures.insert(Metric::Accuracy, Figure::Value(accuracy));
        for &metric in Metric::ALL {
            let value = match metric.aggregation() {
                Some(Aggregation::MeanOfRounds) => stats::mean(&self.round_values(metric)),
                Some(Aggregation::MaxOfRounds) => {
                    self.round_values(metric).into_iter().reduce(f64::max)
                }
                _ => continue,
            };
            figures.insert(metric, Figure::Value(value));
        }
        for (metric, figure) in &mut figures {
            if !metric.applies_to(self.workload.info()) {
                *figure = match figure {
                    Figure::Value(_) => Figure::Value(None),
                    Figure::Distribution(_) => Figure::Distribution(Distribution::of(Vec::new())),
                };
            }
        }
        figures
    }

    fn warnings(&self, result: &JobResult, hits: Hits) -> Vec<Warning> {
        let reports = &self.reports;
        let main_metric = Metric::default_for(&self.workload);
        let decode_shares = self.round_values(Metric::DecodeShare);
        let ceiling_source = self.source(Metric::DecodeShare);

        let mut warnings = self.checks.warnings(
            &self.workload,
            &self.requests,
            reports,
            result.is_of_running_server(),
        );
        if self.workload.info().is_load_test() {
            warnings.extend(self.client_checks.warnings(&self.workload, &result.metrics, reports));
            warnings.extend(self.imbalance.warning());
        }
        if self.workload.cache == Cache::Shared {
            warnings.extend(hits.unplanned(self.requests.completed.unwrap_or(0)));
        }
        warnings.extend(round_checks::reported_by_agent(reports));
        // The agent gives this warning itself if the plan asked for speculation.
        if !warnings.iter().any(|warning| warning.code == Code::SyntheticPrompts) {
            let acceptance = result.headline(Metric::DraftAcceptance);
            warnings.extend(round_checks::drafted_filler(&self.workload, acceptance));
        }
        warnings.extend(round_checks::engine_changed(reports));
        warnings.extend(round_checks::model_changed(reports));
        warnings.extend(round_checks::hardware_changed(reports));
        warnings.extend(round_checks::noisy(main_metric, &self.round_values(main_metric)));
        warnings.extend(round_checks::above_ceiling(&decode_shares, ceiling_source));
        warnings.extend(self.grades.as_ref().and_then(|grades| grades.warning(&self.workload)));
        warnings
    }

    /// Returns who measured a metric.
    fn source(&self, metric: Metric) -> Source {
        let timer =
            if self.workload.info().uses_engine_tool() { Source::Engine } else { Source::Client };
        let mut reports = self.reports.iter();
        let source = metric.info().and_then(|info| match info.source {
            SourceRule::TimerAndTokenCount if self.checks.tokens_are_estimated() => {
                Some(Source::Estimate)
            }
            SourceRule::Timer | SourceRule::TimerAndTokenCount => Some(timer),
            SourceRule::MemorySensor => reports.find_map(|report| report.usage.memory_source),
            SourceRule::EnergySensor => reports.find_map(|report| report.usage.energy_source),
            SourceRule::DevicePeak => {
                let peak = reports.find_map(|report| report.peak.as_ref())?;
                let is_measured = peak.source == MEASURED;
                Some(if is_measured { Source::MeasuredPeak } else { Source::PublishedPeak })
            }
            SourceRule::Always(source) => Some(source),
        });
        source.unwrap_or(Source::Client)
    }

    /// Returns the metric's value in each round that has one.
    fn round_values(&self, metric: Metric) -> Vec<f64> {
        self.by_round.iter().filter_map(|round| round.values.get(&metric).copied()).collect()
    }
}

/// Copies what the agent reported about the canary, the engine, the model and the machine.
fn copy_reported_facts(reports: Vec<RoundReport>, result: &mut JobResult) {
    let passed = reports.iter().fold(0, |sum, report| report.canary_passed.saturating_add(sum));
    result.canary = (passed > 0).then_some(CanaryResult { passed, failure: None });
    let neighbours: BTreeSet<_> = reports.iter().flat_map(|report| &report.neighbours).collect();
    result.neighbours = neighbours.into_iter().cloned().collect();
    result.shares = shares::over_rounds(&reports);
    result.clock_uncertainty_ms = share::clock_uncertainty_ms(&result.shares);
    if let Some(first) = reports.into_iter().next() {
        result.input_digest = Some(first.input_digest);
        result.engine_facts = Some(first.facts);
        result.replies = first.replies;
        result.hardware = Some(first.hardware);
        result.model_shape = first.shape;
        result.peak = first.peak;
        result.gpus = first.gpus;
    }
}
