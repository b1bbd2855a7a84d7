//! What one load measured, whether it passed, and whether noise could have decided that.

use serde::{Deserialize, Serialize};

use super::parameters::{Limit, Parameters};
use crate::{
    base::{
        stats::{Interval, LogMean},
        text::figure,
        warning::Code,
    },
    results::{
        metrics::{Figure, Metric},
        result::JobResult,
        status::Status,
    },
    study::RoundWaits,
};

/// A machine is saturated when twice the load multiplies its throughput by less than this.
const MIN_GROWTH: f64 = 1.1;

/// `CapacityStep` in `capacity_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadStep {
    pub load: f64,
    pub job: String,
    pub output_throughput_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub miss: Option<String>,
    pub is_broken: bool,
    pub disturbance: Option<Code>,
    pub latency_ms: Option<f64>,
    pub item_throughput_items_s: Option<f64>,
    pub completed: Option<u64>,
    #[serde(default)]
    pub throughput_by_round: Vec<f64>,
    #[serde(default)]
    pub is_certain: bool,
    #[serde(default)]
    pub is_repeat: bool,
}

impl LoadStep {
    pub(super) fn new(
        parameters: &Parameters,
        load: f64,
        result: &JobResult,
        rounds: &[RoundWaits],
    ) -> Self {
        let at_percentile = |metric| match result.metrics.get(&metric)? {
            Figure::Distribution(distribution) => parameters.percentile.of(distribution),
            Figure::Value(_) => None,
        };
        let breakage = why_broken(result);
        let incomplete = result.requests.failed.unwrap_or(0) + result.requests.cut_off;
        let losses =
            (incomplete > 0).then(|| format!("{incomplete} of its requests did not complete"));
        let excess =
            parameters.limits().find_map(|limit| over_limit(limit, at_percentile(limit.metric)));
        let is_broken = breakage.is_some();
        let miss = breakage.or(losses).or(excess);

        // A limit on TTFT is absolute, so even hidden reasoning that allows a verdict is marked.
        let mut codes = result.warnings.iter().map(|warning| warning.code);
        let disturbance = codes.find(|code| code.disturbs());
        let is_beyond_noise = match miss {
            Some(_) => misses_beyond_noise(parameters, rounds),
            None => passes_beyond_noise(parameters, rounds),
        };
        let item_throughput_items_s = result.headline(Metric::ItemThroughput);
        let throughput = match item_throughput_items_s {
            Some(_) => Metric::ItemThroughput,
            None => Metric::OutputThroughput,
        };
        let by_round = result.by_round.iter().filter_map(|round| round.values.get(&throughput));
        Self {
            load,
            job: result.job.clone(),
            output_throughput_tok_s: result.headline(Metric::OutputThroughput),
            decode_tok_s: result.headline(Metric::Decode),
            ttft_ms: at_percentile(Metric::Ttft),
            tpot_ms: at_percentile(Metric::Tpot),
            miss,
            is_broken,
            disturbance,
            latency_ms: at_percentile(Metric::Latency),
            item_throughput_items_s,
            completed: result.requests.completed,
            throughput_by_round: by_round.copied().collect(),
            is_certain: rounds.len() > 1 && is_beyond_noise && !is_broken && disturbance.is_none(),
            is_repeat: false,
        }
    }

    pub(super) fn passed(&self) -> bool {
        self.miss.is_none()
    }

    /// Whether throughput grew enough from this load to a higher one.
    pub(super) fn grows_to(&self, higher: &Self) -> bool {
        let throughput =
            |step: &Self| step.item_throughput_items_s.or(step.output_throughput_tok_s);
        match (throughput(self), throughput(higher)) {
            (Some(before), Some(after)) => after >= self.min_growth_to(higher) * before,
            _ => false,
        }
    }

    /// Like [`Self::grows_to`], but absent if noise or a disturbance could have decided it.
    pub(super) fn certainly_grows_to(&self, higher: &Self) -> Option<bool> {
        if self.disturbance.or(higher.disturbance).is_some() {
            return None;
        }
        let before = LogMean::of(&self.throughput_by_round)?;
        let growth = LogMean::of(&higher.throughput_by_round)?.over(before).interval()?;
        let min_growth = self.min_growth_to(higher);
        let grows = self.grows_to(higher);
        let is_certain = if grows { growth.low >= min_growth } else { growth.high < min_growth };
        is_certain.then_some(grows)
    }

    /// A step to the highest allowed load may be less than a doubling, and then needs less growth.
    fn min_growth_to(&self, higher: &Self) -> f64 {
        MIN_GROWTH.powf((higher.load / self.load).log2())
    }
}

/// Why the job did not measure the load that was asked for, if it did not.
fn why_broken(result: &JobResult) -> Option<String> {
    if result.status != Status::Succeeded {
        return Some(result.reason.clone().unwrap_or_default());
    }
    let warning = result.warnings.iter().find(|warning| warning.code == Code::ClientBehind)?;
    Some(warning.message.clone())
}

fn over_limit(Limit { name, max_ms, .. }: Limit, value_ms: Option<f64>) -> Option<String> {
    match value_ms {
        None => Some(format!("{name} was not measured")),
        Some(value_ms) if value_ms > max_ms => {
            Some(format!("{name} is over {} ms", figure(max_ms)))
        }
        Some(_) => None,
    }
}

fn passes_beyond_noise(parameters: &Parameters, rounds: &[RoundWaits]) -> bool {
    parameters.limits().all(|limit| {
        interval(parameters, limit, rounds).is_some_and(|wait| wait.high <= limit.max_ms)
    })
}

fn misses_beyond_noise(parameters: &Parameters, rounds: &[RoundWaits]) -> bool {
    let is_over = |limit: Limit| {
        interval(parameters, limit, rounds).is_some_and(|wait| wait.low > limit.max_ms)
    };
    rounds.iter().all(|round| round.incomplete > 0) || parameters.limits().any(is_over)
}

/// The interval of a wait's percentile. The requests of one round share its queue and its luck, so
/// only whole rounds count as independent measurements.
fn interval(parameters: &Parameters, limit: Limit, rounds: &[RoundWaits]) -> Option<Interval> {
    let percentile =
        |round: &RoundWaits| parameters.percentile.of(round.waits.get(&limit.metric)?);
    let values: Vec<_> = rounds.iter().map(percentile).collect::<Option<_>>()?;
    LogMean::of(&values)?.interval()
}
