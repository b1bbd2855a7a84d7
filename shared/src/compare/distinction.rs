//! Tells apart results that have the same agent, devices, model and engine label.

use std::collections::BTreeMap;

use super::prices::Host;
use crate::{
    base::text::{bytes, counted},
    results::result::JobResult,
};

type Aspect = fn(&JobResult) -> Vec<String>;

/// What may tell two results apart, with the most telling first. The job's id always does.
const ASPECTS: [Aspect; 13] = [
    |result| Vec::from_iter(result.quantization.clone()),
    |result| Vec::from_iter(result.version().map(|version| format!("version {version}"))),
    JobResult::settings_and_variables,
    |result| Vec::from_iter(Host::of(result).url.map(str::to_owned)),
    |result| Vec::from_iter(result.engine_facts.as_ref().and_then(|facts| facts.server.clone())),
    |result| {
        Vec::from_iter(result.engine_facts.as_ref().and_then(|facts| facts.served_model.clone()))
    },
    |result| Vec::from_iter(result.machine()),
    gpu_memory,
    |result| Vec::from_iter(result.imported.as_ref().map(|imported| imported.file.clone())),
    |result| Vec::from_iter(result.engine_facts.as_ref().map(|facts| facts.build.clone())),
    |result| Vec::from_iter(result.model_sha256.as_ref().map(|hash| format!("file {hash:.8}"))),
    |result| Vec::from_iter(result.streams().map(|streams| counted(streams, "stream"))),
    |result| vec![format!("job {}", result.job)],
];

/// Returns what each result needs besides its usual name to have a name of its own. Most need
/// nothing.
pub(super) fn distinctions(results: &[&JobResult]) -> Vec<Option<String>> {
    let mut phrases = vec![Vec::new(); results.len()];
    for aspect in ASPECTS {
        let groups = namesakes(results, &phrases);
        if groups.is_empty() {
            break;
        }
        for namesakes in groups {
            let values = Vec::from_iter(namesakes.iter().map(|&index| aspect(results[index])));
            let mut common = values[0].clone();
            common.retain(|value| values.iter().all(|others| others.contains(value)));
            for (index, own) in namesakes.into_iter().zip(values) {
                phrases[index].extend(own.into_iter().filter(|value| !common.contains(value)));
            }
        }
    }
    phrases.into_iter().map(|own| (!own.is_empty()).then(|| own.join(", "))).collect()
}

/// The groups of positions whose results still share a name.
fn namesakes(results: &[&JobResult], phrases: &[Vec<String>]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, result) in results.iter().enumerate() {
        let name = (&result.agent, result.device.to_string(), &result.model, &result.engine_label);
        groups.entry((name, &phrases[index])).or_default().push(index);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

fn gpu_memory(result: &JobResult) -> Vec<String> {
    let gpus = result.hardware.iter().flat_map(|hardware| &hardware.accelerators);
    let most = gpus.filter_map(|gpu| gpu.memory_bytes).max();
    Vec::from_iter(most.map(|most| format!("{} of GPU memory", bytes(most))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::decoding;

    fn server(job: &str, label: &str, url: &str, served_model: &str) -> JobResult {
        let mut result = JobResult { model_origin: None, ..decoding(job, &[1.0], |_| ()) };
        result.engine_label = label.into();
        let facts = result.engine_facts.get_or_insert_default();
        facts.build = url.into();
        facts.served_model = Some(served_model.into());
        result
    }

    #[test]
    fn namesakes_get_only_what_tells_them_apart() {
        let results = [
            server("r-1", "alone", "http://a/v1", "x"),
            server("r-2", "openai", "http://a/v1", "x"),
            server("r-3", "openai", "http://b/v1", "x"),
            server("r-4", "openai", "http://b/v1", "y"),
            server("r-5", "twin", "http://a/v1", "x"),
            server("r-6", "twin", "http://a/v1", "x"),
        ];
        let found = distinctions(&Vec::from_iter(&results));
        assert_eq!(
            Vec::from_iter(found.iter().map(|text| text.as_deref().unwrap_or_default())),
            ["", "http://a/v1", "http://b/v1, x", "http://b/v1, y", "job r-5", "job r-6"]
        );
    }
}
