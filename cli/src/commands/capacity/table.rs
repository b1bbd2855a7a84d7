//! Draws each curve of a capacity search as a table, with its conclusion below it.

use regatta_shared::{
    base::text::{counted, figure},
    results::status::Status,
    study::capacity::{CapacitySearch, Curve, LoadInterval, LoadStep, LoadUnit, Parameters, Stop},
};

use crate::render::{self, Table, maybe, paragraph};

/// A column of figures.
struct Column {
    heading: String,
    unit: &'static str,
    value: fn(&LoadStep) -> Option<f64>,
}

pub(super) fn draw(search: &CapacitySearch) -> String {
    let section = |curve: &Curve| {
        let place = render::place(&curve.agent, &curve.device);
        let title = format!("{place} / {} / {}", curve.model, curve.engine_label);
        let mut section = paragraph("", &title)
            + &table(&search.parameters, curve)
            + &paragraph("capacity: ", &conclusion(search, curve));
        if curve.stop.is_some() {
            section.extend(remarks(&search.parameters, curve));
        }
        section
    };
    search.curves.iter().map(section).collect::<Vec<_>>().join("\n")
}

fn table(parameters: &Parameters, curve: &Curve) -> String {
    let columns = columns(parameters, curve);
    let mut table = Table::new(&(">".repeat(1 + columns.len()) + "<<"));
    let load = match parameters.unit {
        LoadUnit::RequestsPerSecond | LoadUnit::SessionsPerSecond => "rate",
        unit => unit.as_str(),
    };
    let headings = columns.iter().map(|column| column.heading.as_str());
    table.row([load].into_iter().chain(headings).chain(["job"]));
    table.row([""].into_iter().chain(columns.iter().map(|column| column.unit)));
    let mut steps = Vec::from_iter(&curve.steps);
    steps.sort_by(|a, b| a.load.total_cmp(&b.load));
    for step in steps {
        let mut cells = vec![step.load.to_string()];
        cells.extend(columns.iter().map(|column| maybe((column.value)(step))));
        cells.extend([step.job.clone(), notes(parameters, step)]);
        table.row(cells);
    }
    table.draw()
}

fn columns(parameters: &Parameters, curve: &Curve) -> Vec<Column> {
    let speed = |heading: &str, unit, value| Column { heading: heading.to_owned(), unit, value };
    let wait = |name: &str, value| Column {
        heading: format!("{name} {}", parameters.percentile),
        unit: "ms",
        value,
    };
    let latency = wait("latency", |step| step.latency_ms);
    if curve.steps.iter().any(|step| step.item_throughput_items_s.is_some()) {
        return vec![speed("throughput", "items/s", |step| step.item_throughput_items_s), latency];
    }
    let mut columns = vec![
        speed("throughput", "tok/s", |step| step.output_throughput_tok_s),
        speed("decode", "tok/s", |step| step.decode_tok_s),
        wait("TTFT", |step| step.ttft_ms),
        wait("TPOT", |step| step.tpot_ms),
    ];
    columns.extend(parameters.latency_ms.map(|_| latency));
    columns
}

fn notes(parameters: &Parameters, step: &LoadStep) -> String {
    let mut notes = Vec::from_iter(step.miss.clone());
    match step.disturbance {
        Some(code) => notes.push(format!("disturbed ({code})")),
        None if parameters.rounds > 1 && !step.is_certain && !step.is_broken => {
            notes.push("within noise".to_owned());
        }
        None => {}
    }
    notes.extend(step.is_repeat.then(|| "measured again".to_owned()));
    notes.join("; ")
}

fn conclusion(search: &CapacitySearch, curve: &Curve) -> String {
    let (stop, load) = match (curve.stop, curve.capacity) {
        (Some(stop), Some(load)) => (stop, search.parameters.describe(load)),
        (Some(Stop::Limit), None) => return "no load that was tried meets the limits".to_owned(),
        (Some(_), None) => return "the first load failed".to_owned(),
        (None, _) => return describe_unfinished(search),
    };
    let interval = curve.interval.map(describe_interval).unwrap_or_default();
    match stop {
        Stop::Saturated => format!("{load}{interval}: twice that adds under 10% of throughput"),
        Stop::Limit => format!("{load}{interval}: the highest load that met the limits"),
        Stop::Failure if curve.is_lower_bound() => {
            format!("at least {load}{interval}: a higher load could not be measured")
        }
        Stop::Failure => format!("{load}{interval}: a higher load failed"),
        Stop::Ceiling => format!("at least {load}{interval}: raise --max to go on"),
        Stop::OutOfPrompts => format!(
            "at least {load}{interval}: the next load needs more prompts than the workload has"
        ),
        Stop::Unknown(_) => format!("{load}{interval}: {stop}"),
    }
}

fn describe_unfinished(search: &CapacitySearch) -> String {
    match (&search.reason, search.status) {
        (Some(reason), _) => format!("the search failed: {reason}"),
        (None, Status::Running) => "the search is still running".to_owned(),
        (None, _) => "the search was cancelled".to_owned(),
    }
}

fn describe_interval(LoadInterval { low, high }: LoadInterval) -> String {
    match high {
        Some(high) => format!(" (95%: {low} to {high})"),
        None => format!(" (95%: {low} or more)"),
    }
}

/// The cost at the capacity, and each reason to doubt the capacity.
fn remarks(parameters: &Parameters, curve: &Curve) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(cost) = curve.cost_per_million_tokens {
        let cost = format!("{} for a million output tokens at that load", figure(cost));
        lines.push(paragraph("cost: ", &cost));
    }
    if let Some(code) = curve.disturbance {
        let warning = format!(
            "this answer is not to be trusted, because a load that decided it was disturbed \
             ({code}); `regatta show` of that load's run says what to do"
        );
        lines.push(paragraph("warning: ", &warning));
    } else if curve.has_answer() && curve.interval.is_none() {
        let cause = match parameters.rounds {
            0 | 1 => "one round shows nothing of the noise",
            _ => "no load passed or missed beyond noise",
        };
        lines.push(paragraph(
            "note: ",
            &format!("there is no interval, as {cause}; raise `rounds`"),
        ));
    }
    let percentile = parameters.percentile;
    if let Some(completed) = curve.step_at_capacity().and_then(|step| step.completed)
        && parameters.has_limits()
        && completed < percentile.min_requests()
    {
        let note = format!(
            "a {percentile} of only {} is probably too low; make the workload longer",
            counted(completed, "request")
        );
        lines.push(paragraph("note: ", &note));
    }
    lines
}
