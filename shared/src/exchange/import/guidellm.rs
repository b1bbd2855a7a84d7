//! Reads GuideLLM's JSON report. Its versions have the same figures, but keep the model, the load and
//! the counts of requests in different places.

use super::{
    names::model_name,
    parse::record::Record,
    reading::{Reading, statistics},
    serving::Load,
};
use crate::{
    base::{digest::Digest, limits, text::Invalid},
    results::metrics::{Metric, Source},
};

const NOTES: &[&str] =
    &["TPOT is its `inter_token_latency_ms`, because its `time_per_output_token_ms` includes TTFT"];
const STATISTICS: &[&str] = &["mean", "median", "p90", "p95", "p99", "min", "max"];
/// Each figure's key, its metric, and the factor that converts it to the metric's unit.
const LATENCIES: [(&str, Metric, f64); 3] = [
    ("time_to_first_token_ms", Metric::Ttft, 1.0),
    ("inter_token_latency_ms", Metric::Tpot, 1.0),
    ("request_latency", Metric::Latency, 1e3),
];
/// The tool gives each of these as a distribution over time, whose mean is the run's figure.
const RATES: [(&str, Metric); 4] = [
    ("output_tokens_per_second", Metric::OutputThroughput),
    ("prompt_tokens_per_second", Metric::InputThroughput),
    ("requests_per_second", Metric::RequestThroughput),
    ("request_concurrency", Metric::MeanConcurrency),
];

pub(super) fn read(report: &Record) -> Result<Vec<Reading>, Invalid> {
    let is_generative =
        |benchmark: &Record| benchmark.text("type_").as_deref() == Some("generative_benchmark");
    let mut benchmarks = report.list("benchmarks").map(Record::of_json).peekable();
    if !benchmarks.peek().is_some_and(is_generative) {
        return Ok(Vec::new());
    }
    let data = Data::of(&first_present(report, &["config.spec", "args"]));
    benchmarks
        .take(limits::IMPORTED_RESULTS + 1)
        .map(|benchmark| read_benchmark(&benchmark, &data))
        .collect()
}

/// The prompts that a run was configured with.
struct Data {
    digest: Option<Digest>,
    prompt_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Data {
    fn of(config: &Record) -> Self {
        let text = config.json("data").map(|data| data.text.to_owned()).or(config.text("data"));
        let first_source = config.list("data").next().map(Record::of_json).unwrap_or_default();
        let length = |key| first_source.count(key).ok().flatten();
        Self {
            digest: text.map(|text| Digest::of(text.replace(char::is_whitespace, ""))),
            prompt_tokens: length("prompt_tokens"),
            output_tokens: length("output_tokens"),
        }
    }
}

fn read_benchmark(benchmark: &Record, data: &Data) -> Result<Reading, Invalid> {
    let strategy =
        first_present(benchmark, &["config.strategy", "scheduler.strategy", "args.strategy"]);
    let kind = strategy.text("type_");
    let concurrency = match kind.as_deref() {
        Some("synchronous") => Some(1),
        Some("throughput") => strategy.count("max_concurrency")?,
        _ => strategy.count("streams")?,
    };
    let load = Load {
        input_tokens: data.prompt_tokens,
        output_tokens: data.output_tokens,
        concurrency,
        rate: strategy.number("rate")?.map(|rate| ((rate * 1e3).round() / 1e3).to_string()),
        ..Load::default()
    };
    let data_digest = data.digest.or_else(|| Data::of(&benchmark.object("request_loader")).digest);
    let totals = first_present(benchmark, &["metrics.request_totals", "request_totals"]);
    let mut reading = Reading {
        workload: kind
            .map_or_else(|| load.describe(), |kind| format!("{} ({kind})", load.describe())),
        workload_detail: data_digest.map(|digest| digest.to_string()),
        concurrency,
        completed: totals.count("successful")?,
        failed: totals.count("errored")?,
        measured_ms: benchmark.number("start_time")?.map(|seconds| (seconds * 1e3) as i64),
        notes: NOTES,
        ..Reading::new(Source::Guidellm, benchmark.line)
    };
    let backend = first_present(benchmark, &["config.backend", "benchmarker.backend", "worker"]);
    let model = backend.text("model").or(backend.text("backend_model"));
    reading.names.model = model.map(|id| model_name(&id));
    reading.mean(Metric::Duration, benchmark.number("duration")?);
    // These were still running at the time limit. They did not fail.
    reading.other("incomplete_requests", totals.number("incomplete")?);
    read_metrics(&benchmark.object("metrics"), &mut reading)?;
    Ok(reading)
}

fn read_metrics(metrics: &Record, reading: &mut Reading) -> Result<(), Invalid> {
    let successful = |name: &str| metrics.object(name).object("successful");
    for (name, metric, scale) in LATENCIES {
        let summary = successful(name);
        let percentiles = summary.object("percentiles");
        let value_of = |statistic: &str| {
            let value = summary.number(statistic)?.or(percentiles.number(statistic)?);
            Ok(value.map(|value| value * scale))
        };
        reading.distribution(metric, statistics(STATISTICS, value_of)?);
    }
    reading.decode_from_tpot();
    for (name, metric) in RATES {
        reading.mean(metric, successful(name).number("mean")?);
    }
    let total = |name| successful(name).number("total_sum").map(|sum| Some(sum?.round() as u64));
    reading.tokens.input = total("prompt_token_count")?;
    reading.tokens.output = total("output_token_count")?;
    Ok(())
}

/// Returns the object at the first of `paths` that the record has.
fn first_present<'a>(record: &Record<'a>, paths: &[&str]) -> Record<'a> {
    let mut objects = paths.iter().map(|path| record.object(path));
    objects.find(|object| object.keys().next().is_some()).unwrap_or_default()
}
