//! Reads the plain CSV that `docs/exchange.md` describes. Regatta's own summary is one.

use super::{
    findings::Findings,
    names::{Names, UNKNOWN},
    parse::{
        date::DateOrder,
        number::DecimalMark,
        record::Record,
        table::{Layout, Table},
    },
    reading::{Reading, statistics},
};
use crate::{
    base::text::{self, Invalid, pattern},
    results::metrics::{Metric, Source, Unit},
};

/// The columns that are neither metrics nor settings. Settings are part of a result's digest, so
/// this list must not grow.
const FACTS: &str = "run job agent device hardware model quantization model_sha256 engine version \
    settings workload workload_digest concurrency status reason void measured_at measured_by rounds \
    completed failed input_tokens output_tokens cached_tokens warnings";
/// Regatta's own summary, which `workload_digest` identifies, has these columns. A cost differs from
/// run to run, so as a setting it would give each row a history of its own.
const COSTS: [&str; 2] = ["price_per_hour", "cost_per_million_tokens"];
const STATISTICS: &[&str] = &["mean", "p50", "p90", "p95", "p99"];

pub(super) const CSV: Layout = Layout {
    is_header: |names| {
        names.iter().any(|name| name == "model")
            && names.iter().any(|name| metric_of(name).is_some())
    },
    is_row: |_| true,
};

pub(super) fn read(tables: &[Table], findings: &mut Findings) -> Result<(), Invalid> {
    for table in tables {
        let columns = Columns::of(table)?;
        for row in &table.rows {
            if let Some(reason) = columns.reason_to_skip(&row.cells) {
                findings.skipped.skip(row.line, reason);
                continue;
            }
            let mut record = table.record(row)?;
            record.decimal_mark = columns.decimal_mark;
            findings.add(read_row(&record, &columns)?)?;
        }
    }
    Ok(())
}

/// Returns the metric in a column such as `ttft_ms` or `ttft_ms_p50`.
fn metric_of(column: &str) -> Option<Metric> {
    let name = match column.rsplit_once('_') {
        Some((name, last)) if STATISTICS.contains(&last) || ["low", "high"].contains(&last) => name,
        _ => column,
    };
    Metric::ALL.iter().copied().find(|metric| metric.as_str() == name)
}

/// What a table's header and all its rows together say about each cell.
struct Columns<'a> {
    header: &'a [String],
    is_metric: Vec<bool>,
    settings: Vec<&'a str>,
    decimal_mark: DecimalMark,
    date_order: DateOrder,
    has_one_row: bool,
}

impl<'a> Columns<'a> {
    fn of(table: &'a Table) -> Result<Self, Invalid> {
        let header = &table.header[..];
        let is_metric: Vec<_> = header.iter().map(|name| metric_of(name).is_some()).collect();
        let is_summary = header.iter().any(|name| name == "workload_digest");
        let is_fact = |name: &str| {
            name.is_empty()
                || FACTS.split(' ').any(|fact| fact == name)
                || is_summary && COSTS.contains(&name)
        };
        let names = header.iter().map(String::as_str);
        let settings: Vec<_> =
            names.filter(|name| !is_fact(name) && metric_of(name).is_none()).collect();
        let is_misspelt_metric = |name: &&&str| {
            name.len() < 50 && Metric::WORDS.iter().any(|word| strsim::levenshtein(name, word) <= 2)
        };
        if let Some(name) = settings.iter().find(is_misspelt_metric) {
            let suggestion = text::suggest(name, Metric::WORDS);
            return Err(Invalid(format!("the column `{name}` is no metric; {suggestion}")));
        }

        let mut decimal_mark = DecimalMark::default();
        let mut date_order = DateOrder::default();
        for row in &table.rows {
            for ((name, is_metric), cell) in header.iter().zip(&is_metric).zip(&row.cells) {
                if *is_metric {
                    decimal_mark = decimal_mark.with(split_unit(cell).0);
                } else if name == "measured_at" {
                    date_order = date_order.with(cell);
                }
            }
        }
        let has_one_row = table.rows.len() == 1;
        Ok(Self { header, is_metric, settings, decimal_mark, date_order, has_one_row })
    }

    /// Says why a row is not a measurement, if it is not.
    fn reason_to_skip(&self, cells: &[String]) -> Option<&'static str> {
        let mut model = None;
        let mut words = Vec::new();
        let mut figures = Vec::new();
        for ((name, is_metric), cell) in self.header.iter().zip(&self.is_metric).zip(cells) {
            if *is_metric && !["", "-"].contains(&cell.as_str()) {
                figures.push(cell.as_str());
            } else if cell.contains(char::is_alphabetic)
                || name == "model" && cell.contains(char::is_numeric)
            {
                words.push(cell.as_str());
                model = model.or((name == "model").then_some(cell));
            }
        }
        // A summary's label may be in any column, even in one of figures.
        let has_label =
            cells.iter().find(|cell| !cell.is_empty()).is_some_and(|first| is_summary_label(first));
        // The same word can be a name. It is one if the row names anything else beside a model.
        let is_measurement = model.is_some() && (words.len() > 1 || self.has_one_row);
        if has_label && !is_measurement {
            return Some("it looks like a spreadsheet's summary of other rows");
        }
        let is_unit = |cell: &&str| pattern!(r"^[(\[]?[\p{L}%/ ]+[)\]]?$").is_match(cell);
        let has_units = !figures.is_empty() && figures.iter().all(is_unit);
        let names_no_model = model.is_none_or(|model| model.starts_with(['(', '[']));
        (has_units && names_no_model).then_some("it looks like a row of units")
    }
}

/// Whether a cell is what a spreadsheet, in one of the commonest languages, calls a total or a mean.
fn is_summary_label(cell: &str) -> bool {
    pattern!(
        r"(?ix)^(
            (.+\s|sub)?totals? | (.+\s)?average | avg | (geo)?mean | median | sum | min(imum)? | max(imum)?
            | overall | std\s?(dev)? | stdev
            | summe | gesamt(ergebnis|summe)? | mittelwert | durchschnitt | moyenne | somme | promedio
            | m[eé]dia | suma | soma | somma | totale | totaal | gemiddelde
            | итого | среднее | 合计 | 总计 | 平均值? | 合計 | 합계 | 평균
        )[.:]?$"
    )
    .is_match(cell)
}

fn read_row(row: &Record, columns: &Columns) -> Result<Reading, Invalid> {
    let [agent, hardware, model, engine] =
        ["agent", "hardware", "model", "engine"].map(|key| row.text(key));
    if model.is_none() {
        return Err(row.fault("model", "is empty"));
    }
    let measured_ms = row.number_text("measured_at").map(|text| columns.date_order.parse(&text));
    let status = row.text("status").filter(|status| !status.eq_ignore_ascii_case("succeeded"));
    let mut reading = Reading {
        names: Names { agent, hardware, model, engine },
        version: row.text("version"),
        quantization: row.text("quantization"),
        workload: row.text("workload").unwrap_or(UNKNOWN.to_owned()),
        concurrency: row.count("concurrency")?,
        settings: row.texts(columns.settings.iter().copied().chain(["settings"])),
        completed: row.count("completed")?,
        failed: row.count("failed")?,
        failure: status.or(row.text("void")).map(|status| format!("its row says: {status}")),
        measured_ms: measured_ms.transpose().map_err(|fault| row.fault("measured_at", fault))?,
        ..Reading::new(Source::Csv, row.line)
    };
    if let Some(digest) = row.text("workload_digest") {
        let start: String = digest.chars().skip("sha256:".len()).take(8).collect();
        reading.workload += &format!(" ({start})");
    }
    reading.tokens.input = row.count("input_tokens")?;
    reading.tokens.output = row.count("output_tokens")?;
    reading.tokens.cached = row.count("cached_tokens")?;
    for metric in Metric::ALL.iter().copied() {
        let plain = figure(row, metric.as_str(), metric)?;
        if metric.is_per_request() {
            let value_of = |statistic: &str| figure(row, &format!("{metric}_{statistic}"), metric);
            let mut all = statistics(STATISTICS, value_of)?;
            all.mean = all.mean.or(plain);
            reading.distribution(metric, all);
        } else {
            reading.mean(metric, plain);
        }
    }
    Ok(reading)
}

/// Reads a cell such as `250` or `2.5 s`, in the metric's unit.
fn figure(row: &Record, column: &str, metric: Metric) -> Result<Option<f64>, Invalid> {
    let Some(cell) = row.number_text(column) else { return Ok(None) };
    let (number, unit) = split_unit(&cell);
    let scale = metric.info().and_then(|info| scale(unit, info.unit)).ok_or_else(|| {
        row.fault(
            column,
            format!("is in `{}`; write it in the column's own unit", text::shorten(unit, 20)),
        )
    })?;
    Ok(Some(row.parse(column, number)? * scale))
}

fn split_unit(cell: &str) -> (&str, &str) {
    match pattern!(r"^(.*[0-9]) *([\p{L}%][\p{L}/ ]*)$").captures(cell).map(|found| found.extract())
    {
        Some((_, [number, unit])) => (number, unit),
        None => (cell, ""),
    }
}

/// Returns the factor that converts a number in the `written` unit to the `wanted` one.
fn scale(written: &str, wanted: Unit) -> Option<f64> {
    let written = written.to_lowercase().replace(" per ", "/").replace(' ', "");
    let written = pattern!("sec(ond)?s?$").replace(&written, "s");
    Some(match (wanted, &*written) {
        (_, "")
        | (Unit::Milliseconds, "ms" | "millis")
        | (Unit::Seconds, "s")
        | (Unit::TokensPerSecond, "tok/s" | "toks/s" | "token/s" | "tokens/s" | "t/s" | "tps")
        | (Unit::RequestsPerSecond, "req/s" | "requests/s" | "rps")
        | (Unit::Bytes, "bytes")
        | (Unit::Watts, "w") => 1.0,
        (Unit::Milliseconds, "s") => 1e3,
        (Unit::Milliseconds, "us" | "µs" | "μs") | (Unit::Seconds, "ms") => 1e-3,
        (Unit::Fraction, "%") => 0.01,
        (Unit::Bytes, "mib") => f64::from(1 << 20),
        (Unit::Bytes, "gib") => f64::from(1 << 30),
        _ => return None,
    })
}
