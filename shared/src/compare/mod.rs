//! Sets results against a baseline, and says how sure the difference is.

mod accuracy;
mod likeness;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::{
    metrics::Metric,
    result::JobResult,
    run::Status,
    stats::{Interval, LogMean},
    text::Invalid,
    workload::Kind,
};

const DEFAULT_MARGIN: f64 = 0.01;
/// The most rounds that are worth suggesting.
const MOST_ROUNDS: u32 = 10_000;
/// What to suggest when one round has shown nothing of the noise.
const ROUNDS_TO_START: u32 = 3;

keyword! {
    pub enum Verdict {
        Faster = "faster",
        Slower = "slower",
        Better = "better",
        Worse = "worse",
        Same = "same",
        Inconclusive = "inconclusive",
        NotComparable = "not_comparable",
    }
}

/// `result.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub baseline: Side,
    pub candidate: Side,
    pub metric: Metric,
    pub verdict: Verdict,
    pub ratio: Option<f64>,
    pub interval: Option<Interval>,
    pub paired: bool,
    pub reason: Option<String>,
    pub rounds_needed: Option<u32>,
    pub differences: Vec<String>,
    pub notes: Vec<String>,
    pub difference: Option<Interval>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Side {
    pub run: String,
    pub job: String,
    pub agent: String,
    pub device: Option<String>,
    pub model: String,
    pub engine: String,
    pub engine_label: String,
    pub workload: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    metric: Option<Metric>,
    margin: f64,
}

impl Options {
    pub fn new(metric: Option<Metric>, margin: Option<f64>) -> Result<Self, Invalid> {
        if let Some(metric) = metric
            .filter(|metric| metric.rises_with_speed().is_none() && *metric != Metric::Accuracy)
        {
            return Err(Invalid(format!(
                "{metric} is not a speed or a wait, so it has no verdict"
            )));
        }
        let margin = margin.unwrap_or(DEFAULT_MARGIN);
        if !(0.0..=1.0).contains(&margin) {
            return Err(Invalid::new("the margin is from 0 to 100%"));
        }
        Ok(Self { metric, margin })
    }
}

/// A result, with the run that it belongs to.
#[derive(Clone, Copy)]
struct Entry<'a> {
    run: &'a str,
    result: &'a JobResult,
}

/// With one run, each result is set against the first that has its workload. With more, each
/// result of the later runs is set against its closest match in the first. Only jobs that
/// succeeded take part.
pub fn compare(runs: &[(String, Vec<JobResult>)], options: Options) -> Vec<Comparison> {
    fn entries((run, results): &(String, Vec<JobResult>)) -> impl Iterator<Item = Entry<'_>> {
        let succeeded = results.iter().filter(|result| result.status == Status::Succeeded);
        succeeded.map(move |result| Entry { run, result })
    }
    let Some((first, later)) = runs.split_first() else { return Vec::new() };
    let baselines: Vec<_> = entries(first).collect();
    let within_one_run = |candidate: &Entry<'_>| {
        let digest = candidate.result.workload_digest;
        let is_native = candidate.result.workload_spec.kind() == Kind::Native;
        let measures_alike =
            |other: &JobResult| !is_native || other.engine == candidate.result.engine;
        let mut alike = baselines.iter().filter(|other| measures_alike(other.result));
        let baseline = alike.find(|other| other.result.workload_digest == digest)?;
        (baseline.result.job != candidate.result.job).then(|| judge(*baseline, *candidate, options))
    };
    let across_runs = |candidate: Entry<'_>| {
        let distance = |baseline: &&Entry<'_>| {
            let (a, b) = (baseline.result, candidate.result);
            let differences = likeness::differences(a, b).len();
            (a.workload_digest != b.workload_digest, differences, a.engine_label != b.engine_label)
        };
        Some(judge(*baselines.iter().min_by_key(distance)?, candidate, options))
    };
    if later.is_empty() {
        baselines.iter().filter_map(within_one_run).collect()
    } else {
        later.iter().flat_map(entries).filter_map(across_runs).collect()
    }
}

fn judge(baseline: Entry<'_>, candidate: Entry<'_>, options: Options) -> Comparison {
    let (a, b) = (baseline.result, candidate.result);
    let metric = options.metric.unwrap_or(Metric::usual_for(&a.workload_spec));
    let mut comparison = Comparison {
        baseline: Side::of(baseline.run, a),
        candidate: Side::of(candidate.run, b),
        metric,
        verdict: Verdict::NotComparable,
        ratio: None,
        interval: None,
        paired: baseline.run == candidate.run && (&a.agent, &a.device) == (&b.agent, &b.device),
        reason: likeness::obstacle(a, b, metric),
        rounds_needed: None,
        differences: likeness::differences(a, b),
        notes: likeness::notes(a, b, metric),
        difference: None,
    };
    if comparison.reason.is_some() {
        return comparison;
    }
    if let Some((a, b)) =
        a.grades.as_ref().zip(b.grades.as_ref()).filter(|_| metric == Metric::Accuracy)
    {
        return accuracy::judge(a, b, options.margin, comparison);
    }
    let Some(ratio) = log_ratio(a, b, metric, comparison.paired) else {
        comparison.reason = Some(format!("a round has no {metric} above zero"));
        return comparison;
    };
    comparison.ratio = Some(ratio.mean.exp());
    comparison.interval = ratio.interval();
    comparison.verdict = Verdict::Inconclusive;
    let settled = |ratio: LogMean| verdict(ratio.interval()?, metric, options.margin);
    if let Some(warning) = a.warnings.iter().chain(&b.warnings).find(|w| w.code.disturbs()) {
        comparison.reason = Some(format!("the rounds were disturbed ({})", warning.code));
    } else if comparison.interval.is_none() {
        comparison.reason = Some("one round shows nothing of the noise".to_owned());
        comparison.rounds_needed = Some(ROUNDS_TO_START);
    } else if let Some(verdict) = settled(ratio) {
        comparison.verdict = verdict;
    } else {
        comparison.reason =
            Some(format!("the interval overlaps the {}% margin", options.margin * 100.0));
        let counts: Vec<u32> = (a.rounds.min(b.rounds) + 1..=MOST_ROUNDS).collect();
        let too_few = counts.partition_point(|count| settled(ratio.with_count(*count)).is_none());
        comparison.rounds_needed = counts.get(too_few).copied();
    }
    comparison
}

/// The candidate over the baseline. Rounds that ran next to each other share the machine's drift,
/// which pairing takes out.
fn log_ratio(a: &JobResult, b: &JobResult, metric: Metric, paired: bool) -> Option<LogMean> {
    let values = |result: &JobResult| -> Option<Vec<f64>> {
        result.by_round.iter().map(|round| round.values.get(&metric).copied()).collect()
    };
    let (a, b) = (values(a)?, values(b)?);
    if paired {
        LogMean::of(&a.iter().zip(&b).map(|(a, b)| b / a).collect::<Vec<_>>())
    } else {
        Some(LogMean::of(&b)?.over(LogMean::of(&a)?))
    }
}

fn verdict(ratio: Interval, metric: Metric, margin: f64) -> Option<Verdict> {
    let (below, above) = (1.0 / (1.0 + margin), 1.0 + margin);
    if below <= ratio.low && ratio.high <= above {
        return Some(Verdict::Same);
    }
    let rose = (ratio.low > above || ratio.high < below).then_some(ratio.low > above)?;
    Some(if rose == metric.rises_with_speed()? { Verdict::Faster } else { Verdict::Slower })
}

impl Side {
    pub(crate) fn of(run: &str, result: &JobResult) -> Self {
        Self {
            run: run.to_owned(),
            device: result.device.clone(),
            job: result.job.clone(),
            agent: result.agent.clone(),
            model: result.model.clone(),
            engine: result.engine.clone(),
            engine_label: result.engine_label.clone(),
            workload: result.workload.clone(),
        }
    }
}
