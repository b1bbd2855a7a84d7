//! Ranks the results of one workload, and says what differs between them.

use std::{collections::BTreeMap, ops::Range};

use serde::Serialize;

pub use super::rank::{Entrant, Rules, sort_best_first};
use super::{
    Comparison, Side,
    distinction::distinctions,
    likeness,
    prices::{Host, Prices},
};
use crate::{
    base::{digest::Digest, stats::Interval, warning::Warning},
    results::{
        metrics::{Metric, Source},
        result::{JobResult, RequestCounts},
    },
};

/// The differences that leave the software stack the same.
const HARDWARE_DIFFERENCES: [&str; 3] = ["agent", "hardware", "device"];

/// `result.proto` documents each field of `Ranking`, `Place` and `LoadPoint`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranking {
    pub workload: String,
    pub workload_digest: Digest,
    pub metric: Metric,
    pub differences: Vec<String>,
    pub whole_stacks: bool,
    pub places: Vec<Place>,
    pub total: u32,
    pub shape: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    pub rank: Option<u32>,
    pub side: Side,
    pub hardware: Option<String>,
    pub version: Option<String>,
    pub rounds: u32,
    pub values: BTreeMap<Metric, f64>,
    pub intervals: BTreeMap<Metric, Interval>,
    pub sources: BTreeMap<Metric, Source>,
    pub warnings: Vec<Warning>,
    pub comparison: Option<Comparison>,
    pub cost: Option<f64>,
    pub curve: Vec<LoadPoint>,
    pub requests: RequestCounts,
    pub no_rank_reason: Option<String>,
    pub distinction: Option<String>,
    pub quantization: Option<String>,
    pub price_target: String,
    pub price_per_hour: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoadPoint {
    pub job: String,
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub output_throughput_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
}

/// `result_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq)]
pub struct MeasuredWorkload {
    pub workload: String,
    pub workload_digest: Digest,
    pub shape: String,
    pub model: String,
    pub places: u32,
}

impl Ranking {
    /// The places have no load curves yet. `prices` replace those that the results have.
    pub fn new(
        baseline: &JobResult,
        entrants: Vec<Entrant>,
        rules: &Rules,
        prices: &Prices,
    ) -> Self {
        Self::page(baseline, entrants, rules, prices, 0..usize::MAX)
    }

    /// Like [`Self::new`], with only the places at the positions in `page`, counted from 0.
    pub fn page(
        baseline: &JobResult,
        mut entrants: Vec<Entrant>,
        rules: &Rules,
        prices: &Prices,
        page: Range<usize>,
    ) -> Self {
        rules.sort_entrants(baseline, &mut entrants);
        let mut differences = Vec::new();
        let mut places = Vec::new();
        let mut ranks = 1..;
        let results = Vec::from_iter(entrants.iter().map(|entrant| entrant.result));
        let distinguished = entrants.into_iter().zip(distinctions(&results));
        for (position, (entrant, distinction)) in distinguished.enumerate() {
            let no_rank_reason = rules.why_no_rank(baseline, &entrant);
            let rank = if no_rank_reason.is_none() { ranks.next() } else { None };
            let Entrant { result, comparison } = entrant;
            for difference in likeness::differences(baseline, result) {
                if !differences.contains(&difference) {
                    differences.push(difference);
                }
            }
            if !page.contains(&position) {
                continue;
            }
            let mut place = Place {
                rank,
                side: Side::of(result),
                hardware: result.machine(),
                version: result.version().map(str::to_owned),
                rounds: result.rounds,
                values: result.headlines(),
                intervals: result.intervals.clone(),
                sources: result.sources.clone(),
                warnings: result.warnings.clone(),
                comparison,
                cost: None,
                curve: Vec::new(),
                requests: result.requests.clone(),
                no_rank_reason,
                distinction,
                quantization: result.quantization.clone(),
                price_target: Host::of(result).target(result.device.is_pinned()).to_string(),
                price_per_hour: None,
            };
            place.set_price(result, prices);
            places.push(place);
        }
        let only_hardware_differs =
            differences.iter().all(|name| HARDWARE_DIFFERENCES.contains(&name.as_str()));
        Self {
            workload: baseline.workload.clone(),
            workload_digest: baseline.workload_digest,
            metric: rules.metric,
            whole_stacks: !only_hardware_differs,
            differences,
            total: results.len() as u32,
            places,
            shape: baseline.shape(),
        }
    }
}

impl Place {
    /// Gives the place its result's price and cost. `prices` replace the one that the result has.
    pub fn set_price(&mut self, result: &JobResult, prices: &Prices) {
        self.price_per_hour = prices.of(Host::of(result)).or(result.price_per_hour);
        self.cost = self.price_per_hour.and_then(|price| result.cost(price));
    }
}

impl LoadPoint {
    /// One point for each load, lightest first. Of results at the same load, the first is used.
    pub fn curve<'a>(results: impl IntoIterator<Item = &'a JobResult>) -> Vec<Self> {
        let mut points: Vec<_> = results.into_iter().map(Self::of).collect();
        points.sort_by(|a, b| a.load().total_cmp(&b.load()));
        points.dedup_by_key(|point| point.load());
        points
    }

    fn of(result: &JobResult) -> Self {
        let rate = result.workload_spec.as_ref().and_then(|workload| workload.arrival.rate());
        Self {
            job: result.job.clone(),
            concurrency: if rate.is_some() { None } else { result.streams() },
            rate,
            output_throughput_tok_s: result.headline(Metric::OutputThroughput),
            decode_tok_s: result.headline(Metric::Decode),
        }
    }

    fn load(&self) -> f64 {
        self.rate.or(self.concurrency.map(f64::from)).unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        compare::{Options, judge_whole},
        fixtures::{assert_near, decoding},
    };

    /// Ranks the results against the first.
    fn rank(results: &[JobResult], metric: Metric) -> Ranking {
        let options = Options::new(Some(metric), None).unwrap();
        let prices = Prices::new([("b".into(), 3.6)]).unwrap();
        let baseline = &results[0];
        let entrant =
            |result| Entrant { result, comparison: Some(judge_whole(baseline, result, options)) };
        let rules = Rules::new(&Vec::from_iter(results), metric);
        Ranking::new(baseline, results.iter().map(entrant).collect(), &rules, &prices)
    }

    #[test]
    fn the_best_is_first_and_different_work_has_no_rank() {
        let results = [
            decoding("r-1", &[10.0], |_| ()),
            JobResult { agent: "b".into(), ..decoding("r-2", &[20.0], |_| ()) },
            decoding("r-3", &[90.0], |sample| sample.cached_tokens = Some(90)),
        ];
        for metric in [Metric::Decode, Metric::Tpot] {
            let places: Vec<_> = rank(&results, metric)
                .places
                .into_iter()
                .map(|place| (place.side.job, place.rank))
                .collect();
            assert_eq!(
                places,
                [("r-3".into(), None), ("r-2".into(), Some(1)), ("r-1".into(), Some(2))]
            );
        }
        // 11 tokens in 0.6 s, at a price of 0.001 per second.
        assert_near(rank(&results, Metric::Decode).places[1].cost, 1e3 * 0.6 / 11.0, 1e-6);
    }

    #[test]
    fn a_page_that_skips_needless_comparisons_has_the_ranks_of_the_whole() {
        let mut results = [
            decoding("r-1", &[10.0, 11.0], |_| ()),
            decoding("r-2", &[20.0, 21.0], |_| ()),
            decoding("r-3", &[30.0, 31.0], |_| ()),
            decoding("r-4", &[40.0, 41.0], |sample| sample.cached_tokens = Some(90)),
            decoding("r-5", &[50.0, 51.0], |_| ()),
        ];
        results[2].by_round[0].values.remove(&Metric::Decode);
        let baseline = &results[0];
        let options = Options::new(Some(Metric::Decode), None).unwrap();
        let rules = Rules::new(&Vec::from_iter(&results), Metric::Decode);
        let entrant = |result| {
            let is_needed = rules.needs_comparison(baseline, result);
            Entrant {
                result,
                comparison: is_needed.then(|| judge_whole(baseline, result, options)),
            }
        };
        let entrants = Vec::from_iter(results.iter().map(entrant));
        assert_eq!(entrants.iter().filter(|entrant| entrant.comparison.is_some()).count(), 1);

        let page = Ranking::page(baseline, entrants, &rules, &Prices::default(), 1..4);
        let ranks = |places: &[Place]| Vec::from_iter(places.iter().map(|place| place.rank));
        assert_eq!(ranks(&page.places), [None, None, Some(2)]);
        assert_eq!(ranks(&page.places), ranks(&rank(&results, Metric::Decode).places[1..4]));
        assert_eq!(page.total, 5);
    }

    #[test]
    fn results_that_differ_in_more_than_hardware_are_whole_stacks() {
        let mut results = ["a", "b"]
            .map(|agent| JobResult { agent: agent.into(), ..decoding(agent, &[1.0], |_| ()) });
        assert!(!rank(&results, Metric::Decode).whole_stacks);
        results[1].engine = "ollama".into();
        assert!(rank(&results, Metric::Decode).whole_stacks);
    }
}
