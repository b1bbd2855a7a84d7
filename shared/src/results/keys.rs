//! The keys that say which stored results belong together.
//!
//! The database stores these keys. A change to a hashed text therefore needs a migration that lists
//! every run in `runs_with_old_keys`, as migration 0006 does.

use super::result::JobResult;
use crate::base::{digest::Digest, url::parse_url};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keys {
    /// The agent, model, engine, settings and workload. A history follows one series, and marks
    /// where the hardware, the model's file or the engine's build changed.
    pub series: Digest,
    /// The series with its hardware, model file and build. Each has one place in a ranking.
    pub contender: Digest,
    /// The contender without its load. Results with the same key form one load curve.
    pub curve: Digest,
    /// The hardware, model file, engine and workload. It leaves out the agent, the build, the
    /// drivers and the settings, because a baseline is there to judge a change to those.
    pub baseline: Digest,
}

impl Keys {
    pub fn of(result: &JobResult) -> Self {
        let model = [&result.model, result.quantization.as_deref().unwrap_or_default()];
        let model = digest(&model);
        let model_file = result.model_sha256.as_deref().unwrap_or_default();
        let hardware = result.hardware.as_ref().map(|all| all.class_and_sizes(&result.device));
        let hardware = hardware.unwrap_or_default();
        let build = result.engine_facts.as_ref().map_or("", |facts| &facts.build);
        // For a server that already runs, `build` is its URL.
        let address = if result.model_origin.is_none() { build } else { "" };
        let engine = engine_at(address, result);
        let baseline_engine = engine_at(&address_for_baseline(address, result), result);
        let version = result.version().unwrap_or_default();
        let settings = result.settings_and_variables().join("\n");
        let device = result.device.to_string();
        // An import is identified by the hardware that its file names, or else by the file's name.
        let import_origin = match &result.imported {
            Some(imported) => imported.hardware.as_deref().unwrap_or(&imported.file),
            None => "",
        };
        let family =
            result.workload_spec.as_ref().map_or(result.workload_digest, |spec| spec.family());
        // The rows of an imported table may share a workload's digest and differ in their load.
        let workload = match result.imported.as_ref().and_then(|imported| imported.concurrency) {
            Some(streams) => format!("{} {streams}", result.workload_digest),
            None => result.workload_digest.to_string(),
        };

        // A selector may pick other partners each night, so only their number matters.
        let agents = match result.partners.len() {
            0 => result.agent.clone(),
            partners => format!("{} and {partners}", result.agent),
        };

        let stack = digest(&[&agents, &device, import_origin, &model, &engine, &settings]);
        let exact_stack = digest(&[&stack, &hardware, model_file, build, version]);
        let baseline_stack = digest(&[&hardware, &model, model_file, &baseline_engine]);
        Self {
            series: Digest::of(format!("{stack} {workload}")),
            contender: Digest::of(format!("{exact_stack} {workload}")),
            curve: Digest::of(format!("{exact_stack} {family}")),
            baseline: Digest::of(format!("{baseline_stack} {workload}")),
        }
    }
}

/// Identifies the engine, whatever its version. One URL can lead to different servers over time, so
/// a server that already runs is also known by its name in the plan, its kind and its model.
fn engine_at(address: &str, result: &JobResult) -> String {
    let Some(facts) = result.engine_facts.as_ref().filter(|_| result.is_of_running_server()) else {
        return digest(&[&result.engine, address]);
    };
    let kind = facts.server.as_deref().unwrap_or_default();
    let served_model = facts.served_model.as_deref().unwrap_or_default();
    digest(&[&result.engine, address, name_in_plan(result), kind, served_model])
}

/// A server that the plan names keeps its baseline on any port, since CI often picks a free one.
/// Without a name, only the port may tell two servers apart.
fn address_for_baseline(address: &str, result: &JobResult) -> String {
    match parse_url(address) {
        Ok(url) if name_in_plan(result) != result.engine => {
            let host = url.host_str().unwrap_or_default();
            format!("{host}{}?{}", url.path(), url.query().unwrap_or_default())
        }
        _ => address.to_owned(),
    }
}

/// The engine's label without what depends on the rest of the plan: the values of swept settings,
/// and the number that tells equal labels apart, as in `openai thinking=true #2`.
fn name_in_plan(result: &JobResult) -> &str {
    let mut name = result.engine_label.as_str();
    while let Some((start, last_word)) = name.rsplit_once(' ') {
        let is_number = last_word.strip_prefix('#').is_some_and(|rest| rest.parse::<u32>().is_ok());
        let key = last_word.split_once('=').map(|(key, _)| key);
        let is_setting = result.settings.keys().any(|setting| key == Some(setting.as_str()));
        if !is_number && !is_setting {
            break;
        }
        name = start;
    }
    name
}

/// Hashes each part with its length, so that text cannot move from one part to the next unnoticed.
fn digest(parts: &[&str]) -> String {
    let text: String = parts.iter().map(|part| format!("{} {part}\n", part.len())).collect();
    Digest::of(text).hex()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures,
        fleet::hardware::{Accelerator, Hardware},
        spec::{
            engine::EngineFacts,
            settings::{Setting, Value},
        },
    };

    type Change = fn(&mut JobResult);

    const GIB: u64 = 1 << 30;
    const EVERY_KEY: &str = "series contender curve baseline";

    fn hardware(result: &mut JobResult) -> &mut Hardware {
        result.hardware.as_mut().unwrap()
    }

    fn facts(result: &mut JobResult) -> &mut EngineFacts {
        result.engine_facts.as_mut().unwrap()
    }

    fn gpu() -> Accelerator {
        Accelerator { name: "RTX 3060".into(), memory_bytes: Some(12 * GIB), ..Default::default() }
    }

    fn started_engine() -> JobResult {
        let mut result = fixtures::decoding("run-1", &[100.0], |_| {});
        hardware(&mut result).accelerators.push(gpu());
        hardware(&mut result).memory.total_bytes = Some(503 * GIB);
        result
    }

    fn running_server() -> JobResult {
        let settings = [(Setting::Thinking, Value::Flag(true))].into();
        let mut result = JobResult { model_origin: None, settings, ..started_engine() };
        result.engine_label = "a".into();
        facts(&mut result).build = "http://gpu:8000/v1".into();
        result
    }

    #[track_caller]
    fn assert_changed_keys(result: &JobResult, cases: &[(Change, &str)]) {
        let list = |keys: Keys| [keys.series, keys.contender, keys.curve, keys.baseline];
        let before = list(Keys::of(result));
        for (position, (change, expected)) in cases.iter().enumerate() {
            let mut other = result.clone();
            change(&mut other);
            let after = list(Keys::of(&other));
            let names = EVERY_KEY.split(' ').enumerate();
            let changed =
                names.filter_map(|(key, name)| (before[key] != after[key]).then_some(name));
            assert_eq!(changed.collect::<Vec<_>>().join(" "), *expected, "case {position}");
        }
    }

    #[test]
    fn each_fact_of_the_stack_changes_the_keys_that_it_should() {
        let all_but_series = "contender curve baseline";
        assert_changed_keys(
            &started_engine(),
            &[
                (|result| result.quantization = Some("Q8_0".into()), EVERY_KEY),
                (|result| result.engine = "ollama".into(), EVERY_KEY),
                (|result| result.model_sha256 = Some("00".into()), all_but_series),
                (|result| hardware(result).accelerators.push(gpu()), all_but_series),
                (|result| hardware(result).accelerators[0].cores = Some(30), all_but_series),
                (
                    |result| hardware(result).accelerators[0].memory_bytes = Some(8 * GIB),
                    all_but_series,
                ),
                (|result| hardware(result).memory.total_bytes = Some(377 * GIB), all_but_series),
                (|result| hardware(result).container.cpu_limit = Some(2.0), all_but_series),
                (|result| result.args = vec!["--mlock".into()], "series contender curve"),
                (|result| result.agent = "b".into(), "series contender curve"),
                (|result| result.partners = vec!["b".into()], "series contender curve"),
                (|result| facts(result).version = Some("2".into()), "contender curve"),
                (|result| hardware(result).memory.total_bytes = Some(499 * GIB), ""),
                (|result| hardware(result).accelerators[0].driver = Some("580".into()), ""),
                (|result| result.engine_label = "renamed".into(), ""),
            ],
        );
    }

    #[test]
    fn a_running_server_is_known_by_its_url_name_kind_and_model() {
        let to_another_port: Change = |result| facts(result).build = "http://gpu:8001/v1".into();
        let unnamed = JobResult { engine_label: running_server().engine, ..running_server() };
        assert_changed_keys(&unnamed, &[(to_another_port, EVERY_KEY)]);
        assert_changed_keys(
            &running_server(),
            &[
                (|result| facts(result).build = "http://other:8000/v1".into(), EVERY_KEY),
                (to_another_port, "series contender curve"),
                (|result| facts(result).server = Some("sglang".into()), EVERY_KEY),
                (|result| facts(result).served_model = Some("other".into()), EVERY_KEY),
                (|result| result.engine_label = "a tp=2".into(), EVERY_KEY),
                (|result| result.engine_label = "a thinking=true #2".into(), ""),
            ],
        );
    }
}
