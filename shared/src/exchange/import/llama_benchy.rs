//! Reads llama-benchy's Markdown, CSV and JSON. The tool imitates llama-bench's table, but it is a
//! client of any OpenAI-style server.

use super::{
    findings::Findings,
    llama_bench,
    names::model_name,
    parse::{
        date,
        record::Record,
        table::{Layout, Table, has_all},
    },
    reading::Reading,
};
use crate::{
    base::{
        limits,
        text::{Invalid, pattern},
    },
    results::metrics::{Metric, Source},
};

const NOTES: &[&str] = &[
    "it is a client of any server, so the engine is unknown unless --engine names it",
    "its figures are means, and it takes an estimate of the server's latency off the time of prefill",
    "each throughput covers all streams, but only its own phase",
];

pub(super) const MARKDOWN: Layout = Layout {
    is_header: |names| {
        let own_columns = pattern!(r"^(ttfr|est_ppt|e2e_ttft|peak_t/s|t/s_\((total|req)\))");
        has_all(names, &["test"]) && names.iter().any(|name| own_columns.is_match(name))
    },
    is_row: llama_bench::MARKDOWN.is_row,
};

pub(super) const CSV: Layout = Layout {
    is_header: |names| has_all(names, &["test_name", "t_s_mean", "e2e_ttft_mean"]),
    is_row: |cells| cells.len() > 2,
};

/// One row of the tool's table: either the prefill or the decode of a batch of requests.
#[derive(Default)]
struct Test {
    /// As the tool prints it, without the number of streams: `pp2048 @ d4096`, or `ctx_tg @ d4096`.
    name: String,
    streams: u64,
    /// The name of the test that sent the prompt. A decode test's own name does not give its length.
    prompt_test: String,
    prefix_caching: bool,
    /// The speed of all streams together.
    total_speed: Option<f64>,
    stream_speed: Option<f64>,
    peak_speed: Option<f64>,
    ttfr_ms: Option<f64>,
    est_ppt_ms: Option<f64>,
    ttft_ms: Option<f64>,
}

impl Test {
    /// Reads a name such as `tg32 @ d4096 (c2)`.
    fn parse(name: &str) -> Option<Self> {
        let names = pattern!(
            r"^((?:\S+ )?(?:ctx_pp|ctx_tg|pp[0-9]+|tg[0-9]+)(?: @ d[0-9]+)?)(?: \(c([0-9]+)\))?$"
        );
        let found = names.captures(name)?;
        let streams = found.get(2).map_or(Some(1), |digits| digits.as_str().parse().ok())?;
        Some(Self { name: found[1].to_owned(), streams, ..Self::default() })
    }

    fn is_prefill(&self) -> bool {
        pattern!(r"\b(ctx_pp|pp[0-9]+)( @|$)").is_match(&self.name)
    }

    fn into_reading(self, line: usize, model: Option<&str>) -> Reading {
        let (stream_metric, total_metric) = if self.is_prefill() {
            (Metric::Prefill, Metric::InputThroughput)
        } else {
            (Metric::Decode, Metric::OutputThroughput)
        };
        let is_cached = self.prefix_caching && self.name.contains('@');
        let mut reading = Reading {
            workload: self.name,
            workload_detail: Some(format!("{}, cached: {is_cached}", self.prompt_test)),
            concurrency: Some(self.streams),
            notes: NOTES,
            headline_is_mean: true,
            ..Reading::new(Source::LlamaBenchy, line)
        };
        reading.names.model = model.map(model_name);
        if self.streams > 1 {
            reading.workload += &format!(" (c{})", self.streams);
            reading.mean(total_metric, self.total_speed);
            reading.mean(stream_metric, self.stream_speed);
        } else {
            reading.mean(stream_metric, self.stream_speed.or(self.total_speed));
        }
        reading.mean(Metric::Ttft, self.ttft_ms);
        reading.other("peak_t_s", self.peak_speed);
        reading.other("ttfr_ms", self.ttfr_ms);
        reading.other("est_ppt_ms", self.est_ppt_ms);
        reading
    }
}

pub(super) fn read_markdown(tables: &[Table], findings: &mut Findings) -> Result<(), Invalid> {
    for table in tables {
        let footer =
            pattern!(r"date: ([0-9: -]{19})Z? \| latency mode: (\w{1,40})").captures(table.text);
        let fill = |row: &Record, test: &mut Test| {
            let mean = |key| row.mean_and_deviation(key).map(|pair| pair.map(|(mean, _)| mean));
            test.total_speed = mean("t/s")?.or(mean("t/s_(total)")?);
            test.stream_speed = mean("t/s_(req)")?;
            test.peak_speed = mean("peak_t/s")?;
            test.ttfr_ms = mean("ttfr_(ms)")?;
            test.est_ppt_ms = mean("est_ppt_(ms)")?;
            test.ttft_ms = mean("e2e_ttft_(ms)")?;
            Ok(())
        };
        for (row, mut reading) in read_rows(table, "test", fill, findings)? {
            if let Some(footer) = &footer {
                reading.measured_ms = date::parse_iso(&footer[1]);
                reading.settings.insert("latency_mode".to_owned(), footer[2].to_owned());
            }
            // Release 0.1 took the rows that it could parse for llama-bench's.
            let misread = llama_bench::read_row(&row).ok().flatten();
            reading.original_digest = misread.as_ref().map(Reading::digest);
            findings.add(reading)?;
        }
    }
    Ok(())
}

pub(super) fn read_csv(tables: &[Table], findings: &mut Findings) -> Result<(), Invalid> {
    let fill = |row: &Record, test: &mut Test| {
        test.total_speed = row.number("t_s_mean")?;
        test.stream_speed = row.number("t_s_req_mean")?;
        test.peak_speed = row.number("peak_ts_mean")?;
        test.ttfr_ms = row.number("ttfr_mean")?;
        test.est_ppt_ms = row.number("est_ppt_mean")?;
        test.ttft_ms = row.number("e2e_ttft_mean")?;
        Ok(())
    };
    for table in tables {
        for (_, reading) in read_rows(table, "test_name", fill, findings)? {
            findings.add(reading)?;
        }
    }
    Ok(())
}

/// Reads the rows whose test is known. `fill` copies a row's figures into its test.
fn read_rows(
    table: &Table,
    name_column: &str,
    fill: impl Fn(&Record, &mut Test) -> Result<(), Invalid>,
    findings: &mut Findings,
) -> Result<Vec<(Record<'static>, Reading)>, Invalid> {
    let mut cells = table.rows.iter().flat_map(|row| &row.cells);
    let prefix_caching = cells.any(|cell| cell.starts_with("ctx_"));
    let mut prompt_test = String::new();
    let mut readings = Vec::new();
    for row in table.records() {
        let row = row?;
        let Some(mut test) = row.text(name_column).and_then(|name| Test::parse(&name)) else {
            findings.skipped.skip(row.line, "Regatta does not know this test of llama-benchy's");
            continue;
        };
        if test.is_prefill() {
            prompt_test.clone_from(&test.name);
        }
        test.prompt_test.clone_from(&prompt_test);
        test.prefix_caching = prefix_caching;
        fill(&row, &mut test)?;
        let reading = test.into_reading(row.line, row.text("model").as_deref());
        readings.push((row, reading));
    }
    Ok(readings)
}

pub(super) fn read_json(report: &Record) -> Result<Vec<Reading>, Invalid> {
    let mut runs = report.list("benchmarks").map(Record::of_json).peekable();
    if !runs.peek().is_some_and(|run| run.has("pp_throughput") || run.has("e2e_ttft")) {
        return Ok(Vec::new());
    }
    let model = report.text("model");
    let mut readings = Vec::new();
    for run in runs.take(limits::IMPORTED_RESULTS / 2 + 1) {
        for test in tests_of(&run, report.is_true("prefix_caching_enabled"))? {
            readings.push(Reading {
                settings: report.texts(["latency_mode"]),
                measured_ms: report.time("timestamp"),
                ..test.into_reading(run.line, model.as_deref())
            });
        }
    }
    Ok(readings)
}

/// Splits one run of a JSON report into the two rows that it has in a table.
fn tests_of(run: &Record, prefix_caching: bool) -> Result<[Test; 2], Invalid> {
    let mean = |key| run.object(key).number("mean");
    let streams = run.count("concurrency")?.unwrap_or(1);
    let depth = run.count("context_size")?.filter(|depth| *depth > 0);
    let depth = depth.map(|depth| format!(" @ d{depth}")).unwrap_or_default();
    let name = |phase: &str, size_key| {
        if run.is_true("is_context_prefill_phase") {
            return Ok(format!("ctx_{phase}{depth}"));
        }
        let prompt = run.text("prompt_id").map(|id| id + " ").unwrap_or_default();
        run.required_count(size_key).map(|size| format!("{prompt}{phase}{size}{depth}"))
    };
    let prompt_test = name("pp", "prompt_size")?;
    let prefill = Test {
        name: prompt_test.clone(),
        streams,
        prompt_test: prompt_test.clone(),
        prefix_caching,
        total_speed: mean("pp_throughput")?,
        stream_speed: mean("pp_req_throughput")?,
        peak_speed: None,
        ttfr_ms: mean("ttfr")?,
        est_ppt_ms: mean("est_ppt")?,
        ttft_ms: mean("e2e_ttft")?,
    };
    let decode = Test {
        name: name("tg", "response_size")?,
        streams,
        prompt_test,
        prefix_caching,
        total_speed: mean("tg_throughput")?,
        stream_speed: mean("tg_req_throughput")?,
        peak_speed: mean("peak_throughput")?,
        ..Test::default()
    };
    Ok([prefill, decode])
}
