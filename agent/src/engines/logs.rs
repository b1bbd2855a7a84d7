//! Reads values out of an engine's log.

use std::collections::BTreeMap;

use regatta_shared::spec::settings::{Setting, Settings, Value};

/// The text between the last `label` in a log and the next `end`.
pub(super) fn between<'a>(log: &'a str, label: &str, end: char) -> Option<&'a str> {
    log.rsplit_once(label)?.1.split([end, '\n']).next().map(str::trim)
}

/// The number that follows the last `label` in a log, past any spaces and `=`.
pub(super) fn number_after(log: &str, label: &str) -> Option<u64> {
    let rest = log.rsplit_once(label)?.1.trim_start_matches([' ', '=']);
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The size that follows the first `label` in a log, where it is given in GiB.
pub(super) fn gib_after(log: &str, label: &str) -> Option<u64> {
    let rest = log.split_once(label)?.1.trim_start();
    from_gib(rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()?)
}

/// Absent for 0, which is a size that was rounded away.
pub(super) fn from_gib(gib: f64) -> Option<u64> {
    (gib > 0.0).then(|| (gib * f64::from(1 << 30)) as u64)
}

/// Collects the settings whose word is known.
pub(super) fn words<const N: usize>(all: [(Setting, Option<&str>); N]) -> Settings {
    all.into_iter()
        .filter_map(|(setting, word)| Some((setting, Value::Word(word?.to_lowercase()))))
        .collect()
}

/// Collects the settings whose number is known.
pub(super) fn numbers<const N: usize>(all: [(Setting, Option<u64>); N]) -> Settings {
    all.into_iter()
        .filter_map(|(setting, number)| Some((setting, Value::Number(number?))))
        .collect()
}

/// The memory that llama.cpp's loader reports as allocated, summed over devices.
pub(super) fn buffers(log: &str) -> BTreeMap<String, u64> {
    let kinds = [("weights", "model"), ("kv_cache", "KV"), ("compute", "compute")];
    let total = |(name, word): (&str, &str)| {
        // A later line for the same device replaces an earlier line. KV caches are all counted,
        // because a model with two kinds of attention has two.
        let lines = log.lines().enumerate().filter_map(|(number, line)| {
            let (start, size) = line.split_once(&format!(" {word} buffer size ="))?;
            let device = (start.rsplit(' ').next()?, if word == "KV" { number } else { 0 });
            Some((device, size.trim().strip_suffix(" MiB")?.parse::<f64>().ok()?))
        });
        let mib = lines.collect::<BTreeMap<_, _>>().into_values().reduce(|a, b| a + b)?;
        Some((name.to_owned(), (mib * f64::from(1 << 20)) as u64))
    };
    kinds.into_iter().filter_map(total).collect()
}

/// The instruction sets among a build's flags, in lower case and without repeats.
pub(super) fn cpu_features<'a>(flags: impl Iterator<Item = &'a str>) -> Vec<String> {
    const OTHER: [&str; 6] =
        ["llamafile", "openmp", "repack", "accelerate", "kleidiai", "aarch64_repack"];
    let mut features: Vec<String> = Vec::new();
    for flag in flags.map(|flag| flag.trim().to_lowercase()) {
        if !OTHER.contains(&flag.as_str()) && !features.contains(&flag) {
            features.push(flag);
        }
    }
    features
}
