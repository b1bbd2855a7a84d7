//! How two results differ, and whether they did the same work. In each function, `a` is the
//! baseline and `b` is the candidate.

use crate::{
    base::{
        text::{figure, percent},
        warning::Code,
    },
    results::{
        metrics::{Metric, Source},
        result::JobResult,
    },
    spec::workload::{Cache, History, KindInfo},
};

/// The fraction by which the number of completed requests may differ.
pub(crate) const REQUESTS_TOLERANCE: f64 = 0.05;
const INPUT_TOLERANCE: f64 = 0.05;
/// Replies may differ more than prompts, because greedy text diverges between engines and so ends
/// at different lengths.
const OUTPUT_TOLERANCE: f64 = 0.10;
/// How far apart the shares of prompt tokens that came from a cache may be.
const CACHED_TOLERANCE: f64 = 0.05;

/// Names what differs between the two set-ups, such as "agent" or "settings".
pub(super) fn differences(a: &JobResult, b: &JobResult) -> Vec<String> {
    let build = |result: &JobResult| {
        let facts = result.engine_facts.as_ref()?;
        Some((facts.build.clone(), facts.version.clone()))
    };
    // Release 0.1 recorded a commit for a package, and later releases do not.
    let commit = |result: &JobResult| result.engine_facts.as_ref()?.commit.clone();
    let builds_differ = build(a) != build(b) || known_and_differ(commit(a), commit(b));
    let machine = |result: &JobResult| match &result.hardware {
        Some(hardware) => Some(hardware.snapshot.clone()),
        None => result.machine(),
    };
    let aspects = [
        ("agent", a.agents() != b.agents()),
        ("hardware", a.agent == b.agent && machine(a) != machine(b)),
        ("device", a.device != b.device),
        ("neighbours", a.neighbours.is_empty() != b.neighbours.is_empty()),
        ("model", models_differ(a, b)),
        ("quantization", known_and_differ(a.quantization.as_ref(), b.quantization.as_ref())),
        ("engine", a.engine != b.engine),
        ("version", a.engine == b.engine && a.version() != b.version()),
        ("build", a.engine == b.engine && a.version() == b.version() && builds_differ),
        ("server", a.engine == b.engine && servers_differ(a, b)),
        ("served model", a.model == b.model && served_models_differ(a, b)),
        ("settings", a.settings_and_variables() != b.settings_and_variables()),
        ("workload", a.workload_digest != b.workload_digest),
        ("concurrency", a.workload_digest == b.workload_digest && a.streams() != b.streams()),
        ("input", inputs_differ(a, b)),
    ];
    aspects.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name.into()).collect()
}

/// Why a ratio of the two results would mislead, if it would.
pub(super) fn why_not_comparable(a: &JobResult, b: &JobResult, metric: Metric) -> Option<String> {
    let reason = measurement_mismatch(a, b, metric);
    if reason.is_some() || metric == Metric::Accuracy {
        return reason;
    }
    work_mismatch(a, b, metric)
}

/// Why the two results get no verdict on speed however many rounds they have, if they get none.
pub(super) fn why_no_verdict(a: &JobResult, b: &JobResult) -> Option<String> {
    if let Some(warning) = a.disturbance().or(b.disturbance()) {
        return Some(format!("the rounds were disturbed ({})", warning.code));
    }
    // The other side may be from release 0.1, which timed hidden tokens as if they were streamed.
    (a.hides_reasoning() != b.hides_reasoning())
        .then(|| "only one side has hidden_reasoning, which its TTFT includes".to_owned())
}

/// Caveats that do not prevent a verdict.
pub(super) fn notes(a: &JobResult, b: &JobResult, metric: Metric) -> Vec<String> {
    let mut notes = Vec::new();
    if !is_same_model(a, b) && metric != Metric::Accuracy {
        notes.push("the models differ, so a token may not be the same amount of text".to_owned());
    }
    // This is no reason to refuse a verdict, because a chat template may hold today's date.
    if inputs_differ(a, b) {
        notes
            .push("the prompts differ as they were sent, although the workload is the same".into());
    }
    if a.partners.len() != b.partners.len() {
        let [a, b] = [a, b].map(|result| result.agents().len());
        notes.push(format!("the load came from different numbers of agents: {a} and {b}"));
    }
    if a.imported.is_some() {
        notes.push(
            "both are imported, so their prompts and conditions are not known to match".to_owned(),
        );
    }
    if a.sources.get(&metric) == Some(&Source::Estimate) {
        notes.push("token counts are estimates".to_owned());
    }
    if has_live_history(a) {
        notes.push("history is live, so each side's later prompts hold its own replies".to_owned());
    }
    if shares_prefixes(a) && hit_rates_differ(a, b) {
        notes.push(format!("their cache hit rates are {} and {}", shown_hits(a), shown_hits(b)));
    }
    let needs_first_token = matches!(
        metric,
        Metric::Ttft | Metric::FirstAnswer | Metric::Prefill | Metric::Decode | Metric::Tpot
    );
    if needs_first_token && (held_tool_calls(a) || held_tool_calls(b)) {
        notes.push(format!("held tool calls bias {metric}, but not latency_ms"));
    }
    notes
}

/// One line that says what work a result achieved.
pub(super) fn describe_work(result: &JobResult, metric: Metric) -> String {
    let tokens = |total, label| Some(format!("{:.0} {label}", per_request(result, total)?));
    let generates = result.workload_info().is_none_or(KindInfo::generates);
    let parts = [
        Some(format!("workload {}", &result.workload_digest.hex()[..8])),
        completed_per_round(result).map(|count| format!("{count:.0} completed a round")),
        tokens(result.tokens.input, "in"),
        tokens(result.tokens.output.filter(|_| generates), "out"),
        tokens(result.tokens.cached, "cached"),
        result.sources.get(&metric).map(|source| format!("by {source}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub(crate) fn completed_per_round(result: &JobResult) -> Option<f64> {
    Some(result.requests.completed? as f64 / f64::from(result.rounds))
}

/// Whether any request failed, was cut off or was never sent.
pub(super) fn has_gaps(result: &JobResult) -> bool {
    let requests = &result.requests;
    requests.failed.unwrap_or(0) > 0 || requests.cut_off > 0 || requests.unsent > 0
}

/// The share of the requests that failed, or that a failed turn kept from being sent. For questions,
/// it is the share that got no reply.
pub(super) fn failure_share(result: &JobResult) -> f64 {
    if let Some(grades) = &result.grades {
        return grades.marks.matches('-').count() as f64 / grades.marks.len().max(1) as f64;
    }
    let failed = result.requests.failed.unwrap_or(0) as f64 + result.requests.abandoned as f64;
    let completed = result.requests.completed.unwrap_or(0) as f64;
    failed / (failed + completed).max(1.0)
}

/// Checks that both sides were given the same workload, and were measured in the same way.
pub(super) fn measurement_mismatch(a: &JobResult, b: &JobResult, metric: Metric) -> Option<String> {
    if a.metrics_version != b.metrics_version {
        return Some(format!(
            "the metrics are defined differently: metrics_version {} and {}; measure the older \
             side again",
            a.metrics_version, b.metrics_version
        ));
    }
    let tool = |result: &JobResult| match &result.imported {
        Some(imported) => imported.tool.to_string(),
        None => "Regatta".to_owned(),
    };
    if tool(a) != tool(b) {
        return Some(format!("the measurers differ: {} and {}", tool(a), tool(b)));
    }
    if uses_engine_tool(a) != uses_engine_tool(b) {
        return Some(
            "one side was measured by the engine's own tool, and the other by a client".to_owned(),
        );
    }
    if uses_engine_tool(a) && a.engine != b.engine {
        return Some(
            "each engine's own tool measures in its own way; use a `fixed` workload".to_owned(),
        );
    }
    if a.workload_digest != b.workload_digest {
        return Some("the workloads differ".to_owned());
    }
    // Only imported results can have one workload and different loads.
    if let (Some(a), Some(b)) = (a.streams(), b.streams())
        && a != b
    {
        return Some(format!("the concurrency differs: {a} and {b}"));
    }
    let goodput_limits =
        |result: &JobResult| result.workload_spec.as_ref().map(|workload| workload.goodput);
    if metric == Metric::Goodput && goodput_limits(a) != goodput_limits(b) {
        return Some("the goodput limits differ".to_owned());
    }
    match (a.sources.get(&metric), b.sources.get(&metric)) {
        (Some(a), Some(b)) if a == b => None,
        (Some(a), Some(b)) => Some(format!("the measurers differ: {a} and {b}")),
        _ => Some(format!("one side has no {metric}")),
    }
}

/// Checks that both sides achieved the same work, within the tolerances.
fn work_mismatch(a: &JobResult, b: &JobResult, metric: Metric) -> Option<String> {
    let mismatch = |what: &str, tolerance: f64, amount: fn(&JobResult) -> Option<f64>| {
        let a = amount(a)?;
        let b = amount(b)?;
        ((a - b).abs() > tolerance * a.max(b)).then(|| {
            let limit = percent(tolerance);
            format!("{what} differ by more than {limit}: {} and {}", figure(a), figure(b))
        })
    };
    let mut reasons = Vec::new();
    // How often another tool repeated a request does not change a per-request figure.
    if a.imported.is_none() || !metric.is_per_request() {
        let what = "requests completed a round";
        reasons.extend(mismatch(what, REQUESTS_TOLERANCE, completed_per_round));
    }
    // Different models split the same text into different tokens, and answer at different lengths.
    if is_same_model(a, b) {
        let prompts = mismatch("prompt lengths", INPUT_TOLERANCE, |result| {
            per_request(result, result.tokens.input)
        });
        let advice = if has_live_history(a) { "; use history = \"scripted\"" } else { "" };
        reasons.extend(prompts.map(|reason| reason + advice));
        reasons.extend(mismatch("reply lengths", OUTPUT_TOLERANCE, |result| {
            per_request(result, result.tokens.output)
        }));
    }
    reasons.extend(cache_mismatch(a, b));
    reasons.into_iter().next()
}

/// Where a workload shares prefixes, the hits are a part of the engine's speed and not of the work.
fn cache_mismatch(a: &JobResult, b: &JobResult) -> Option<String> {
    if shares_prefixes(a) || !hit_rates_differ(a, b) {
        return None;
    }
    let are_known = cached_share(a).is_some() && cached_share(b).is_some();
    let differ = if are_known { "differ" } else { "may differ" };
    Some(format!("cached prompt tokens {differ}: {} and {}", shown_hits(a), shown_hits(b)))
}

/// A side that reports no cached tokens matches only a side that had almost none.
fn hit_rates_differ(a: &JobResult, b: &JobResult) -> bool {
    (cached_share(a).unwrap_or(0.0) - cached_share(b).unwrap_or(0.0)).abs() > CACHED_TOLERANCE
}

fn shown_hits(result: &JobResult) -> String {
    cached_share(result).map_or("unknown".to_owned(), |share| format!("{:.0}%", 100.0 * share))
}

fn shares_prefixes(result: &JobResult) -> bool {
    result.workload_spec.as_ref().is_some_and(|workload| workload.cache == Cache::Shared)
}

fn has_live_history(result: &JobResult) -> bool {
    result.workload_spec.as_ref().is_some_and(|workload| workload.history() == History::Live)
}

fn held_tool_calls(result: &JobResult) -> bool {
    result.warnings.iter().any(|warning| warning.code == Code::HeldToolCalls)
}

pub(super) fn uses_engine_tool(result: &JobResult) -> bool {
    result.workload_info().is_some_and(KindInfo::uses_engine_tool)
}

/// Whether the models have the same name or the same bytes.
pub(super) fn is_same_model(a: &JobResult, b: &JobResult) -> bool {
    a.model == b.model || (a.model_sha256.is_some() && a.model_sha256 == b.model_sha256)
}

/// Whether the model files differ. Where a file is unknown, the models' names decide.
fn models_differ(a: &JobResult, b: &JobResult) -> bool {
    match (&a.model_sha256, &b.model_sha256) {
        (Some(a), Some(b)) => a != b,
        _ => a.model != b.model,
    }
}

/// Whether one workload reached one model as different bytes. Each model has its own template, and
/// a running server applies that template itself, so the digests of other pairs always differ.
fn inputs_differ(a: &JobResult, b: &JobResult) -> bool {
    a.workload_digest == b.workload_digest
        && !models_differ(a, b)
        && a.is_of_running_server() == b.is_of_running_server()
        && known_and_differ(a.input_digest, b.input_digest)
}

/// Whether different kinds of server answered, such as vLLM and SGLang.
pub(super) fn servers_differ(a: &JobResult, b: &JobResult) -> bool {
    let server = |result: &JobResult| result.engine_facts.as_ref()?.server.clone();
    known_and_differ(server(a), server(b))
}

/// Whether two running servers named different models, whatever the plans called them.
pub(super) fn served_models_differ(a: &JobResult, b: &JobResult) -> bool {
    let model = |result: &JobResult| {
        let facts = result.engine_facts.as_ref().filter(|_| result.is_of_running_server())?;
        facts.served_model.clone()
    };
    known_and_differ(model(a), model(b))
}

pub(super) fn known_and_differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.is_some() && b.is_some() && a != b
}

fn per_request(result: &JobResult, total_tokens: Option<u64>) -> Option<f64> {
    Some(total_tokens? as f64 / result.requests.completed? as f64)
}

fn cached_share(result: &JobResult) -> Option<f64> {
    Some(result.tokens.cached? as f64 / result.tokens.input? as f64)
}
