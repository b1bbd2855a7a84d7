//! Groups results into curves: the same work at several loads, or at several depths.

use std::collections::BTreeMap;

use super::{
    Side,
    distinction::distinctions,
    likeness,
    prices::{Host, Prices},
    rank,
};
use crate::{
    base::{digest::Digest, stats::Interval, text::figure},
    results::{
        keys::Keys,
        metrics::{Metric, Source},
        result::JobResult,
    },
    spec::workload::Workload,
};

/// More curves than this cannot be read in one chart, and their points might not fit in a message.
pub const MAX_CURVES: usize = 50;

/// The metrics that a point carries.
const CHARTED: [Metric; 9] = [
    Metric::Decode,
    Metric::Prefill,
    Metric::Ttft,
    Metric::Latency,
    Metric::OutputThroughput,
    Metric::ThroughputPerGpu,
    Metric::ItemThroughput,
    Metric::TokensPerJoule,
    Metric::CacheHitRate,
];

/// `result_service.proto` documents each field of `Sweep`, `Curve` and `CurvePoint`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub axis: Axis,
    pub workload: String,
    pub curves: Vec<Curve>,
    pub total: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    pub side: Side,
    pub distinction: Option<String>,
    pub points: Vec<CurvePoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CurvePoint {
    pub job: String,
    pub at: f64,
    pub values: BTreeMap<Metric, f64>,
    pub intervals: BTreeMap<Metric, Interval>,
    pub sources: BTreeMap<Metric, Source>,
    pub cost: Option<f64>,
    pub failures: Option<String>,
    pub doubt: Option<String>,
}

keyword! {
    /// What changes along a curve.
    pub enum Axis {
        Concurrency = "concurrency",
        Rate = "rate",
        Speed = "speed",
        Depth = "depth",
        ..
    }
}

/// Where a result lies: on which sweep, on which of its curves, and how far along it.
struct Position {
    axis: Axis,
    sweep: Digest,
    curve: Digest,
    at: f64,
}

/// A curve's results, each with its place along the axis, in order.
type Track<'a> = Vec<(f64, &'a JobResult)>;

impl Sweep {
    /// The sweeps over load. Of two results at one point, the first is used. `prices` replace those
    /// that the results have.
    pub fn over_load(results: &[&JobResult], prices: &Prices) -> Vec<Self> {
        Self::find(results, prices, Position::by_load)
    }

    /// Like [`Self::over_load`], for workloads that differ only in their depth.
    pub fn over_depth(results: &[&JobResult], prices: &Prices) -> Vec<Self> {
        Self::find(results, prices, Position::by_depth)
    }

    fn find(
        results: &[&JobResult],
        prices: &Prices,
        position: fn(&JobResult) -> Option<Position>,
    ) -> Vec<Self> {
        let mut groups: Vec<(Digest, Axis, BTreeMap<Digest, Track>)> = Vec::new();
        for &result in results {
            let Some(Position { axis, sweep, curve, at }) = position(result) else { continue };
            let index = groups.iter().position(|group| group.0 == sweep).unwrap_or_else(|| {
                groups.push((sweep, axis, BTreeMap::new()));
                groups.len() - 1
            });
            groups[index].2.entry(curve).or_default().push((at, result));
        }
        let sweep = |(_, axis, tracks): (Digest, Axis, BTreeMap<Digest, Track>)| {
            Self::new(axis, tracks.into_values().collect(), prices)
        };
        groups.into_iter().filter_map(sweep).collect()
    }

    /// Absent if no curve has two points.
    fn new(axis: Axis, mut tracks: Vec<Track>, prices: &Prices) -> Option<Self> {
        for track in &mut tracks {
            track.sort_by(|a, b| a.0.total_cmp(&b.0));
            track.dedup_by_key(|point| point.0);
        }
        let swept = tracks.iter().find(|track| track.len() > 1)?;
        let workload = name_without(axis, &swept[0].1.workload);
        let metric = if axis == Axis::Depth { Metric::Decode } else { Metric::OutputThroughput };
        rank::sort_best_first(&mut tracks, metric, |track| {
            track.iter().filter_map(|(_, result)| result.headline(metric)).reduce(f64::max)
        });
        let total = tracks.len() as u32;
        tracks.truncate(MAX_CURVES);

        let references = references(&tracks);
        let point = |&(at, result): &(f64, &JobResult)| {
            CurvePoint::new(at, result, references.get(&at.to_bits()).copied(), prices)
        };
        let firsts = Vec::from_iter(tracks.iter().map(|track| track[0].1));
        let curve = |(track, distinction): (&Track, Option<String>)| Curve {
            side: Side::of(track[0].1),
            distinction,
            points: track.iter().map(point).collect(),
        };
        let curves = tracks.iter().zip(distinctions(&firsts)).map(curve).collect();
        Some(Self { axis, workload, curves, total })
    }
}

impl CurvePoint {
    fn new(at: f64, result: &JobResult, reference: Option<&JobResult>, prices: &Prices) -> Self {
        let failure_share = likeness::failure_share(result);
        let failures = (failure_share > 0.0)
            .then(|| format!("{}% of its requests failed", figure(100.0 * failure_share)));
        // Failed requests are themselves a difference in the work, which needs no second mention.
        let other_work = reference.filter(|_| failures.is_none()).and_then(|reference| {
            likeness::why_not_comparable(reference, result, reference.default_metric())
        });
        let disturbance =
            result.disturbance().map(|warning| format!("disturbed ({})", warning.code));
        let price = prices.of(Host::of(result)).or(result.price_per_hour);
        Self {
            job: result.job.clone(),
            at,
            values: charted(&result.headlines()),
            intervals: charted(&result.intervals),
            sources: charted(&result.sources),
            cost: price.and_then(|price| result.cost(price)),
            failures,
            doubt: other_work.map(|reason| format!("not comparable: {reason}")).or(disturbance),
        }
    }
}

impl Position {
    fn by_load(result: &JobResult) -> Option<Self> {
        let workload = result.workload_spec.as_ref();
        let speed = workload.and_then(Workload::speed);
        let rate = workload.and_then(|workload| workload.arrival.rate());
        let (axis, at) = match (speed, rate) {
            (Some(speed), _) => (Axis::Speed, speed),
            (None, Some(rate)) => (Axis::Rate, rate),
            (None, None) => (Axis::Concurrency, result.streams()?.into()),
        };
        let sweep = workload.map_or(result.workload_digest, Workload::family);
        Some(Self { axis, sweep, curve: Keys::of(result).curve, at })
    }

    fn by_depth(result: &JobResult) -> Option<Self> {
        let workload = result.workload_spec.as_ref()?;
        let sweep = workload.at_any_depth();
        let curve = Keys::of(&JobResult { workload_digest: sweep, ..result.clone() }).contender;
        Some(Self { axis: Axis::Depth, sweep, curve, at: workload.depth().into() })
    }
}

/// At each place along the axis, the result that the others must be comparable with: a reliable
/// one that did the same work as most. The keys are the bits of the places.
fn references<'a>(tracks: &[Track<'a>]) -> BTreeMap<u64, &'a JobResult> {
    let mut peers = BTreeMap::<u64, Vec<&JobResult>>::new();
    for &(at, result) in tracks.iter().flatten() {
        peers.entry(at.to_bits()).or_default().push(result);
    }
    let mut references = BTreeMap::new();
    for (at, mut peers) in peers {
        let rules = rank::Rules::new(&peers, peers[0].default_metric());
        rules.sort(&mut peers);
        references.extend(rules.default_baseline(&peers).map(|reference| (at, reference)));
    }
    references
}

/// A plan names the workloads of a sweep as in `fixed concurrency=4`.
fn name_without(axis: Axis, name: &str) -> String {
    let swept = format!("{axis}=");
    Vec::from_iter(name.split(' ').filter(|word| !word.starts_with(&swept))).join(" ")
}

fn charted<T: Copy>(all: &BTreeMap<Metric, T>) -> BTreeMap<Metric, T> {
    CHARTED.into_iter().filter_map(|metric| Some((metric, *all.get(&metric)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{self, assert_near, sample},
        spec::workload::Prompts,
    };

    fn measured(agent: &str, workload: Workload, last_token: f64) -> JobResult {
        let samples = vec![sample(0.0, 0.1, last_token, 11)];
        JobResult { agent: agent.into(), ..fixtures::result(workload, &[samples]) }
    }

    fn at_load(agent: &str, concurrency: u32, last_token: f64) -> JobResult {
        let name = format!("fixed concurrency={concurrency}");
        let workload = Workload { name, concurrency, requests: 8, ..fixtures::workload() };
        measured(agent, workload, last_token)
    }

    fn places(curve: &Curve) -> (&str, Vec<f64>) {
        (&curve.side.agent, curve.points.iter().map(|point| point.at).collect())
    }

    #[test]
    fn each_set_up_has_a_curve_and_the_best_is_first() {
        let results = [
            at_load("a", 4, 2.0),
            at_load("a", 1, 2.0),
            at_load("b", 1, 1.0),
            at_load("a", 4, 9.0),
        ];
        let results = Vec::from_iter(&results);
        let sweeps = Sweep::over_load(&results, &Prices::new([("b".into(), 3.6)]).unwrap());
        let [Sweep { axis: Axis::Concurrency, workload, curves, total: 2 }] = &sweeps[..] else {
            panic!("{sweeps:?}");
        };
        assert_eq!(workload, "fixed");
        assert_eq!(places(&curves[0]), ("b", vec![1.0]));
        assert_eq!(places(&curves[1]), ("a", vec![1.0, 4.0]));
        assert_near(curves[1].points[1].values.get(&Metric::OutputThroughput).copied(), 5.5, 1e-6);
        // 11 tokens a second, at a price of 0.001 a second.
        assert_near(curves[0].points[0].cost, 1e3 / 11.0, 1e-6);
        assert!(Sweep::over_depth(&results, &Prices::default()).is_empty());
        assert!(Sweep::over_load(&results[1..3], &Prices::default()).is_empty());
    }

    #[test]
    fn a_point_says_that_requests_failed_or_that_it_did_other_work() {
        let mut results = [at_load("a", 1, 1.0), at_load("a", 2, 1.0), at_load("b", 1, 2.0)];
        results[1].requests.failed = Some(3);
        results[2].tokens.output = Some(5);
        let sweeps = Sweep::over_load(&Vec::from_iter(&results), &Prices::default());
        let [a, b] = &sweeps[0].curves[..] else { panic!("{sweeps:?}") };
        assert_eq!(a.points[0].failures, None);
        assert_eq!(a.points[1].failures.as_deref(), Some("75.0% of its requests failed"));
        let doubt = b.points[0].doubt.as_deref().unwrap();
        assert!(doubt.starts_with("not comparable: reply lengths differ"), "{doubt}");
    }

    #[test]
    fn depths_of_one_workload_form_a_curve() {
        let at_depth = |prompt_tokens, depth| {
            let prompts = Prompts::Native { prompt_tokens, depth };
            measured("a", Workload { prompts, ..fixtures::workload() }, 1.0)
        };
        let results = [at_depth(64, 512), at_depth(64, 0), at_depth(32, 1024)];
        let sweeps = Sweep::over_depth(&Vec::from_iter(&results), &Prices::default());
        assert_eq!(sweeps.len(), 1);
        assert_eq!(Vec::from_iter(sweeps[0].curves.iter().map(places)), [("a", vec![0.0, 512.0])]);
    }
}
