//! Baselines: which results can be one, and which results are held to one.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Side, likeness, pairs};
use crate::{
    base::digest::Digest,
    results::{metrics::Metric, result::JobResult},
};

/// `tuning_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Baseline {
    pub hardware: String,
    pub workload_digest: Digest,
    pub side: Side,
    pub metric: Metric,
    pub value: Option<f64>,
    pub set_ms: i64,
    pub tuning: Option<String>,
    pub current: bool,
    pub command: Option<String>,
    pub shape: String,
    pub quantization: Option<String>,
    pub url: Option<String>,
}

/// Why a result cannot become a baseline, if it cannot.
pub fn why_not_a_baseline(result: &JobResult) -> Option<String> {
    if !result.is_comparable() {
        return Some("it is void, or did not succeed".to_owned());
    }
    if result.imported.is_some() {
        return Some("it is imported".to_owned());
    }
    // Questions are asked in one round, and a busy machine changes no answer.
    if result.grades.is_some() {
        return None;
    }
    if result.rounds < 2 {
        return Some("one round shows nothing of the noise".to_owned());
    }
    let warning = result.disturbance()?;
    Some(format!("its rounds were disturbed ({})", warning.code))
}

/// Finds the closest earlier result to each of `results`. A result's own agent usually has a match
/// that no other could better, and then the rest of a large fleet is not searched.
pub fn closest_to_each<'a>(
    earlier: &[&'a JobResult],
    results: &[&JobResult],
) -> Vec<Option<&'a JobResult>> {
    let mut by_agent = BTreeMap::<_, Vec<_>>::new();
    for &baseline in earlier {
        by_agent.entry(&baseline.agent).or_default().push(baseline);
    }
    let closest_to = |&result: &&JobResult| {
        let is_unbeatable = |own: &&JobResult| {
            changes(own, result) == Changes::default()
                && pairs::distance(own, result) <= pairs::NEAREST_ON_ANOTHER_AGENT
        };
        let own = by_agent.get(&result.agent).and_then(|own| closest(own, result));
        own.filter(is_unbeatable).or_else(|| closest(earlier, result))
    };
    results.iter().map(closest_to).collect()
}

/// The result of an earlier run that is most like `result`, among those with its hardware, model
/// and engine.
fn closest<'a>(earlier: &[&'a JobResult], result: &JobResult) -> Option<&'a JobResult> {
    let hardware = |result: &JobResult| match &result.hardware {
        Some(hardware) => Some(hardware.class_and_sizes(&result.device)),
        None => result.machine(),
    };
    let own_hardware = hardware(result);
    let alike = earlier.iter().copied().filter(|baseline| {
        likeness::is_same_model(baseline, result)
            && !likeness::known_and_differ(
                baseline.quantization.as_ref(),
                result.quantization.as_ref(),
            )
            && is_same_engine(baseline, result)
            && hardware(baseline) == own_hardware
    });
    alike.min_by_key(|baseline| {
        let other_workload = baseline.workload_digest != result.workload_digest;
        (other_workload, changes(baseline, result), pairs::distance(baseline, result))
    })
}

/// Why `result` is not held to `baseline`, if it is not. `rivals` are all the results of its run
/// that have the same baseline.
///
/// A sweep gives many results for one baseline. Only the closest to the baseline are held to it,
/// because the slower settings of a sweep are no sign of a regression.
pub fn why_not_held_to(
    baseline: &JobResult,
    result: &JobResult,
    rivals: &[&JobResult],
) -> Option<String> {
    if result.job == baseline.job {
        return Some("it is the baseline itself; run the plan again".to_owned());
    }
    let own_changes = changes(baseline, result);
    let is_closer =
        |rival: &&&JobResult| rival.agent == result.agent && changes(baseline, rival) < own_changes;
    let closer = rivals.iter().find(is_closer)?;
    Some(format!(
        "`{}` is closer to the baseline, and only the closest is held to it; leave this one out \
         with --where, or use --against a run that has it too",
        closer.engine_label
    ))
}

/// How far a result's engine is from the baseline's. The earlier fields count for more.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Changes {
    settings: usize,
    name: bool,
    /// Running servers with no name differ only in their URLs, and in the numbers in their labels.
    server_url: bool,
    server_label: bool,
}

fn changes(baseline: &JobResult, result: &JobResult) -> Changes {
    let before = baseline.settings_and_variables();
    let after = result.settings_and_variables();
    let removed = before.iter().filter(|setting| !after.contains(setting));
    let added = after.iter().filter(|setting| !before.contains(setting));
    let is_server = result.is_of_running_server();
    Changes {
        settings: removed.count() + added.count(),
        name: name(baseline) != name(result),
        server_url: is_server && url(baseline) != url(result),
        server_label: is_server && baseline.engine_label != result.engine_label,
    }
}

/// Whether two results come from one engine, whatever its version and settings.
///
/// All running servers are of a few kinds, so their names in the plan tell them apart. A server may
/// move to another port between runs, so its URL counts only where its label has no name.
fn is_same_engine(a: &JobResult, b: &JobResult) -> bool {
    if a.engine != b.engine || a.is_of_running_server() != b.is_of_running_server() {
        return false;
    }
    if !a.is_of_running_server() {
        return true;
    }
    let has_names = !name(a).is_empty() && !name(b).is_empty();
    let is_same_place = if has_names { name(a) == name(b) } else { url(a) == url(b) };
    is_same_place && !likeness::servers_differ(a, b) && !likeness::served_models_differ(a, b)
}

/// The words of the engine's label, without the `KEY=VALUE` of a sweep or the `#2` of a duplicate.
fn name(result: &JobResult) -> Vec<&str> {
    result.engine_label.split(' ').filter(|word| !word.contains(['=', '#'])).collect()
}

/// A running server's `build` is its URL.
fn url(result: &JobResult) -> Option<&str> {
    Some(&result.engine_facts.as_ref()?.build)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::decoding,
        spec::settings::{Setting, Value},
    };

    fn with_threads(job: &str, threads: u64) -> JobResult {
        let settings = [(Setting::Threads, Value::Number(threads))].into();
        JobResult { settings, ..decoding(job, &[10.0], |_| ()) }
    }

    #[test]
    fn only_the_closest_settings_of_a_sweep_are_held_to_the_baseline() {
        let baseline = with_threads("a-1", 8);
        let same = with_threads("b-1", 8);
        let fewer = with_threads("b-2", 4);
        assert_eq!(why_not_held_to(&baseline, &same, &[&same, &fewer]), None);
        assert!(why_not_held_to(&baseline, &fewer, &[&same, &fewer]).is_some());
        assert_eq!(why_not_held_to(&baseline, &fewer, &[&fewer]), None);
    }

    fn server(label: &str, url: &str, model: &str) -> JobResult {
        let mut result = decoding(label, &[10.0], |_| ());
        result.model_origin = None;
        result.engine_label = label.into();
        let facts = result.engine_facts.as_mut().unwrap();
        facts.build = url.into();
        facts.served_model = Some(model.into());
        result
    }

    #[test]
    fn servers_with_no_name_are_matched_by_url_and_never_across_models() {
        let first = server("openai", "a", "m");
        let second = server("openai #2", "b", "m");
        let earlier = [&first, &second];
        assert_eq!(closest(&earlier, &server("openai", "b", "m")), Some(&second));
        assert_eq!(closest(&earlier, &server("openai #2", "c", "m")), Some(&second));
        assert_eq!(closest(&earlier, &server("openai", "a", "other")), None);
    }

    #[test]
    fn an_earlier_result_of_another_stack_is_no_baseline() {
        let earlier = JobResult { quantization: Some("Q8_0".into()), ..with_threads("a-1", 8) };
        let changes: [fn(&mut JobResult); 4] = [
            |result| result.engine = "ollama".into(),
            |result| result.quantization = Some("Q4_K_M".into()),
            |result| result.hardware.as_mut().unwrap().cpu.logical_cores = 64,
            |result| {
                result.model = "small".into();
                result.model_sha256 = None;
            },
        ];
        for change in changes {
            let mut result = earlier.clone();
            assert!(closest(&[&earlier], &result).is_some());
            change(&mut result);
            assert_eq!(closest(&[&earlier], &result), None);
        }
    }
}
