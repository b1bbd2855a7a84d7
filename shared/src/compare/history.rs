//! One case on one machine over time.

use serde::Serialize;

use super::{Comparison, Options, Side};
use crate::{
    base::{stats::Interval, text::pattern},
    results::{metrics::Metric, result::JobResult},
};

/// `result_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct History {
    pub metric: Metric,
    pub entries: Vec<Entry>,
}

/// `HistoryEntry` in `result_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub side: Side,
    pub measured_ms: Option<i64>,
    pub version: Option<String>,
    pub value: Option<f64>,
    pub interval: Option<Interval>,
    pub changes: Vec<String>,
    pub comparison: Option<Comparison>,
    pub set_aside: Option<String>,
}

impl History {
    /// The comparisons that a history shows, as a baseline and a candidate: each result with the
    /// one before it, leaving out void and disturbed results. `series` is oldest first.
    pub fn pairs(series: &[JobResult]) -> Vec<(&JobResult, &JobResult)> {
        let usable: Vec<_> =
            series.iter().filter(|result| why_set_aside(result).is_none()).collect();
        usable.windows(2).map(|pair| (pair[0], pair[1])).collect()
    }

    /// `comparisons` are those of [`History::pairs`], in order. An empty series has no history.
    pub fn new(
        series: &[JobResult],
        comparisons: Vec<Comparison>,
        options: Options,
    ) -> Option<Self> {
        let metric = options.metric_for(series.last()?);
        let mut comparisons = comparisons.into_iter().peekable();
        let mut entries = Vec::new();
        let mut previous = None;
        for result in series {
            entries.push(Entry {
                side: Side::of(result),
                measured_ms: result.measured_ms,
                version: result.version().map(str::to_owned),
                value: result.headline(metric),
                interval: result.intervals.get(&metric).copied(),
                changes: previous.map(|previous| changes(previous, result)).unwrap_or_default(),
                comparison: comparisons.next_if(|next| next.candidate.job == result.job),
                set_aside: why_set_aside(result),
            });
            previous = Some(result);
        }
        Some(Self { metric, entries })
    }
}

fn why_set_aside(result: &JobResult) -> Option<String> {
    match &result.void {
        Some(reason) => Some(format!("void: {reason}")),
        None => result.disturbance().map(|warning| format!("disturbed ({})", warning.code)),
    }
}

/// What changed in the set-up between two results, such as "driver 570 to 580".
pub(super) fn changes(before: &JobResult, after: &JobResult) -> Vec<String> {
    type Fact = fn(&JobResult) -> Option<String>;
    let facts: [(&str, Fact); 6] = [
        ("engine", |result| result.version().map(str::to_owned)),
        ("build", |result| Some(result.engine_facts.as_ref()?.build.clone())),
        ("driver", driver),
        ("kernel", |result| result.hardware.as_ref()?.kernel.clone()),
        ("hardware", JobResult::machine),
        ("model", |result| Some(result.model_sha256.as_ref()?.chars().take(8).collect())),
    ];
    let mut changes = Vec::new();
    for (name, fact) in facts {
        let (Some(old), Some(new)) = (fact(before), fact(after)) else { continue };
        // Two versions of one package need no second mention.
        let is_new_version = name == "build"
            && before.version() != after.version()
            && is_package(&old)
            && is_package(&new);
        if old != new && !is_new_version {
            changes.push(format!("{name} {} to {}", short_hashes(&old), short_hashes(&new)));
        }
    }
    changes
}

/// A build from an archive or an image names its digest, and one from source its commit.
fn is_package(build: &str) -> bool {
    !build.contains("sha256:") && !build.contains('@')
}

fn short_hashes(text: &str) -> String {
    pattern!("([0-9a-f]{9})[0-9a-f]{31,}").replace_all(text, "$1").into_owned()
}

fn driver(result: &JobResult) -> Option<String> {
    let gpu = result.hardware.as_ref()?.gpus().find(|gpu| result.device.allows(&gpu.id))?;
    gpu.driver.clone()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        compare::{Verdict, judge_whole},
        fixtures::decoding,
        fleet::hardware::Accelerator,
        results::keys::Keys,
    };

    fn result(run: &str, version: &str, driver: &str, speed: f64, lag_ns: u64) -> JobResult {
        let speeds = [speed, speed + 0.1, speed];
        let mut result = decoding(run, &speeds, |sample| sample.read_lag_ns = Some(lag_ns));
        result.engine_facts.as_mut().unwrap().version = Some(version.into());
        let gpu = Accelerator { driver: Some(driver.into()), ..Default::default() };
        result.hardware.as_mut().unwrap().accelerators.push(gpu);
        result
    }

    #[test]
    fn a_new_version_from_another_place_is_also_a_change_of_build() {
        let [mut before, mut after] = ["1", "2"].map(|version| result("a", version, "570", 9.0, 0));
        before.engine_facts.as_mut().unwrap().build = "1 cpu".into();
        after.engine_facts.as_mut().unwrap().build = "2 cpu".into();
        assert_eq!(changes(&before, &after), ["engine 1 to 2"]);
        after.engine_facts.as_mut().unwrap().build = format!("b2, sha256:{}", "a".repeat(64));
        let expected = ["engine 1 to 2", "build 1 cpu to b2, sha256:aaaaaaaaa"];
        assert_eq!(changes(&before, &after), expected);
    }

    #[test]
    fn changes_are_marked_and_a_disturbed_result_is_not_compared() {
        let series = [
            result("a", "1", "570", 100.0, 0),
            result("b", "1", "570", 50.0, 80_000_000),
            result("c", "2", "580", 90.0, 0),
        ];
        let [first, _, last] = series.each_ref().map(Keys::of);
        assert!(first.series == last.series && first.contender != last.contender);

        let options = Options::new(None, None).unwrap();
        let judge = |(baseline, candidate)| judge_whole(baseline, candidate, options);
        let comparisons = History::pairs(&series).into_iter().map(judge).collect();
        let entries = History::new(&series, comparisons, options).unwrap().entries;
        assert_eq!(entries[1].set_aside.as_deref(), Some("disturbed (client_limited)"));
        assert_eq!(entries[1].comparison, None);
        assert_eq!(entries[2].changes, ["engine 1 to 2", "driver 570 to 580"]);
        let comparison = entries[2].comparison.as_ref().unwrap();
        assert_eq!(comparison.baseline.run, "a");
        assert_eq!(comparison.verdict, Verdict::Slower);
    }
}
