//! Says with a verdict that a side ran a slow build, because the verdict may then name the wrong winner.

use crate::{
    base::warning::{Code, Warning},
    results::{metrics::Metric, result::JobResult},
};

/// The first has the most useful advice, because it knows why the faster build was not used.
const CODES: [Code; 3] = [Code::FallbackBuild, Code::UnusedCpuFeatures, Code::UnusedGpuFeatures];

pub(super) fn notes(baseline: &JobResult, candidate: &JobResult, metric: Metric) -> Vec<String> {
    if metric == Metric::Accuracy {
        return Vec::new();
    }
    let note = |who: &str, warning: &Warning| {
        format!("{who} ran a slow build, so this may not hold at full speed: {}", warning.advice)
    };
    match [baseline, candidate].map(slow_build) {
        [Some(first), Some(second)] if first.advice == second.advice => {
            vec![note("each side", first)]
        }
        [first, second] => {
            let sides = [("baseline", baseline, first), ("candidate", candidate, second)];
            let slow = sides.into_iter().filter_map(|(role, result, warning)| {
                Some(note(&format!("the {role} ({})", result.engine_label), warning?))
            });
            slow.collect()
        }
    }
}

fn slow_build(result: &JobResult) -> Option<&Warning> {
    CODES.iter().find_map(|code| result.warnings.iter().find(|warning| warning.code == *code))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    fn with_warnings(codes: &[Code]) -> JobResult {
        let warnings = codes.iter().map(|code| Warning::new(*code, "", format!("cure {code}")));
        let result = fixtures::decoding("run", &[100.0], |_| {});
        JobResult { warnings: warnings.collect(), engine_label: "a".into(), ..result }
    }

    #[test]
    fn a_note_names_the_slow_side_and_the_cure() {
        let fast = with_warnings(&[Code::TimeCap]);
        let slow = with_warnings(&[Code::UnusedCpuFeatures, Code::FallbackBuild]);
        let ending = "ran a slow build, so this may not hold at full speed: cure fallback_build";
        assert_eq!(notes(&fast, &slow, Metric::Decode), [format!("the candidate (a) {ending}")]);
        assert_eq!(notes(&slow, &slow, Metric::Decode), [format!("each side {ending}")]);
        assert!(notes(&fast, &fast, Metric::Decode).is_empty());
        assert!(notes(&fast, &slow, Metric::Accuracy).is_empty());
    }
}
