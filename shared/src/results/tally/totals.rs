//! Sums over the requests of a round or a job, and the formulas that use those sums.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use super::{cache::Hits, count::add_count};
use crate::{
    base::stats::Distribution,
    results::{
        metrics::{
            Figure, Metric, delivery,
            request::{self, PER_REQUEST},
        },
        sample::{ErrorKind, Sample},
    },
    spec::workload::Workload,
};

pub(super) struct Totals {
    pub(super) samples: u64,
    /// The time from the first request sent to the last request ended, summed over rounds.
    window_ns: u64,
    /// The window times the number of GPUs, summed over rounds. Unknown if a round had no GPU.
    gpu_ns: Option<f64>,
    per_request: BTreeMap<Metric, Vec<f64>>,
    /// A job can have a billion gaps, so they are rounded to three significant digits.
    chunk_gaps_us: Histogram<u64>,
    /// Unknown if any request lacks a count.
    input_tokens: Option<u64>,
    output_tokens: u64,
    /// Unknown unless every completed request was a batch.
    items: Option<u64>,
    pub(super) hits: Hits,
    pub(super) draft_tokens: u64,
    accepted_draft_tokens: u64,
    completed: u64,
    within_goodput_limits: u64,
    in_flight_ns: u128,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            samples: 0,
            window_ns: 0,
            gpu_ns: Some(0.0),
            per_request: PER_REQUEST.map(|metric| (metric, Vec::new())).into(),
            chunk_gaps_us: Histogram::new(3).expect("three digits is a valid precision"),
            input_tokens: Some(0),
            output_tokens: 0,
            items: Some(0),
            hits: Hits::default(),
            draft_tokens: 0,
            accepted_draft_tokens: 0,
            completed: 0,
            within_goodput_limits: 0,
            in_flight_ns: 0,
        }
    }
}

impl Totals {
    /// A perfect cache would have held `ideal_tokens` of the prompt.
    pub(super) fn add(&mut self, sample: &Sample, ideal_tokens: Option<u32>, workload: &Workload) {
        self.samples += 1;
        let in_flight = sample.sent_ns.map_or(0, |sent| sample.ended_ns.saturating_sub(sent));
        self.in_flight_ns += u128::from(in_flight);
        for (metric, values) in &mut self.per_request {
            values.extend(request::value(*metric, sample, workload));
        }
        match sample.error_kind {
            None => {
                self.completed += 1;
                self.hits.add(sample, ideal_tokens);
                add_count(&mut self.items, sample.items);
                let meets_limits = |limits| request::meets_limits(sample, limits, workload);
                self.within_goodput_limits += u64::from(workload.goodput.is_some_and(meets_limits));
                if let Some((drafted, accepted)) =
                    sample.draft_tokens.zip(sample.accepted_draft_tokens)
                {
                    self.add_drafts(drafted.into(), accepted.into());
                }
                for gap in delivery::step_gaps_us(sample).iter() {
                    // The histogram grows to fit any value, so recording cannot fail.
                    let _ = self.chunk_gaps_us.record(u64::from(*gap));
                }
            }
            // The window includes the time of a request that was cut off, so its tokens count too.
            Some(ErrorKind::CutOff) if sample.first_token_ns.is_some() => {}
            Some(_) => return,
        }
        add_count(&mut self.input_tokens, request::input_tokens(sample));
        self.output_tokens += u64::from(sample.output_tokens);
    }

    /// Adds the time of a round, which ran on this many GPUs.
    pub(super) fn add_window(&mut self, window_ns: u64, gpus: usize) {
        self.window_ns = self.window_ns.saturating_add(window_ns);
        let so_far = self.gpu_ns.filter(|_| gpus > 0);
        self.gpu_ns = so_far.map(|total| total + window_ns as f64 * gpus as f64);
    }

    pub(super) fn add_drafts(&mut self, drafted: u64, accepted: u64) {
        self.draft_tokens = self.draft_tokens.saturating_add(drafted);
        self.accepted_draft_tokens =
            self.accepted_draft_tokens.saturating_add(accepted.min(drafted));
    }

    pub(super) fn into_figures(self, workload: &Workload) -> BTreeMap<Metric, Figure> {
        let good_requests = workload.goodput.is_some().then_some(self.within_goodput_limits as f64);
        let input_tokens = self.input_tokens.map(|tokens| tokens as f64);
        let acceptance = (self.draft_tokens > 0)
            .then(|| self.accepted_draft_tokens as f64 / self.draft_tokens as f64);
        let mean_gpus = self.gpu_ns.map(|gpu_ns| gpu_ns / self.window_ns as f64);
        let tokens_per_gpu = mean_gpus.map(|gpus| self.output_tokens as f64 / gpus);
        let mut figures = BTreeMap::from([
            (Metric::ThroughputPerGpu, self.per_second(tokens_per_gpu)),
            (Metric::DraftAcceptance, Figure::Value(acceptance)),
            (Metric::CacheHitRate, Figure::Value(self.hits.rate())),
            (Metric::IdealCacheHitRate, Figure::Value(self.hits.ideal_rate())),
            (Metric::ItemThroughput, self.per_second(self.items.map(|items| items as f64))),
            (Metric::ChunkGap, Figure::Distribution(self.chunk_gaps_ms())),
            (Metric::InputThroughput, self.per_second(input_tokens)),
            (Metric::OutputThroughput, self.per_second(Some(self.output_tokens as f64))),
            (Metric::RequestThroughput, self.per_second(Some(self.completed as f64))),
            (Metric::Goodput, self.per_second(good_requests)),
            (Metric::MeanConcurrency, self.per_second(Some(self.in_flight_ns as f64 / 1e9))),
        ]);
        for (metric, values) in self.per_request {
            figures.insert(metric, Figure::Distribution(Distribution::of(values)));
        }
        figures
    }

    /// Divides by the window. The figure is unknown if no request completed.
    fn per_second(&self, amount: Option<f64>) -> Figure {
        if self.window_ns == 0 || self.completed == 0 {
            return Figure::Value(None);
        }
        let seconds = self.window_ns as f64 / 1e9;
        Figure::Value(amount.map(|amount| amount / seconds))
    }

    fn chunk_gaps_ms(&self) -> Distribution {
        let gaps = Some(&self.chunk_gaps_us).filter(|gaps| !gaps.is_empty());
        let mean_ms = gaps.map(|gaps| gaps.mean() / 1e3);
        let quantile_ms = |quantile| {
            gaps.map(|gaps| gaps.median_equivalent(gaps.value_at_quantile(quantile)) as f64 / 1e3)
        };
        Distribution::from_quantiles(self.chunk_gaps_us.len(), mean_ms, quantile_ms)
    }
}
