//! Tests the exports, also on results from a later release.

use std::collections::BTreeMap;

use super::*;
use crate::{
    base::{
        keyword::Keyword as _,
        stats::Distribution,
        warning::{Code, Warning},
    },
    exchange::import,
    fixtures,
    results::{
        metrics::Figure,
        sample::{ErrorKind, Sample},
    },
    spec::engine::EngineFacts,
};

/// One result from a later release, and one from this release.
fn results() -> [JobResult; 2] {
    let mut later = fixtures::decoding("r-1", &[8.0], |_| ());
    let waits = Figure::Distribution(Distribution::of(vec![2.0, 4.0]));
    later.metrics.insert(Metric::read("fan_rpm").unwrap(), Figure::Value(Some(900.0)));
    later.metrics.insert(Metric::read("wait_ms").unwrap(), waits);
    later.warnings = vec![Warning::new(Code::read("loud_fan").unwrap(), "the fan was loud", "")];
    [later, fixtures::decoding("r-2", &[8.0], |_| ())]
}

fn summary_csv(results: &[JobResult]) -> String {
    let summaries = Summaries::of(results);
    let lines: String = results.iter().map(|result| csv_line(summaries.row(result))).collect();
    csv_header(&summaries.columns()) + &lines
}

fn request_csv(result: &JobResult, sample: &Sample) -> String {
    csv_header(&request_columns()) + &csv_line(request_row(result, 1, sample))
}

/// Fails if a row is not as long as the header.
fn rows(text: &str) -> Vec<BTreeMap<String, String>> {
    ::csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_summary_has_unknown_metrics_and_warnings() {
    let rows = rows(&summary_csv(&results()));
    for (column, value) in [("fan_rpm", "900"), ("wait_ms_p50", "3"), ("warnings", "loud_fan")] {
        assert_eq!(rows[0][column], value);
    }
    assert_eq!([&rows[1]["fan_rpm"], &rows[1]["wait_ms_p50"]], ["", ""]);
}

#[test]
fn a_summary_tells_two_servers_apart() {
    let server = |label: &str, build: &str| JobResult {
        engine_label: label.to_owned(),
        engine_facts: Some(EngineFacts { build: build.to_owned(), ..EngineFacts::default() }),
        ..fixtures::decoding("r-1", &[8.0], |_| ())
    };
    let rows = rows(&summary_csv(&[
        server("tuned", "http://a:8000/v1"),
        server("stock", "https://b/v1?key=secret"),
        server("own", "https://c/llama.zip, sha256:00"),
    ]));
    let engines: Vec<_> = rows.iter().map(|row| [&row["engine_label"], &row["url"]]).collect();
    assert_eq!(engines, [["tuned", "http://a:8000/v1"], ["stock", "https://b/v1"], ["own", ""]]);
}

#[test]
fn a_request_row_has_an_unknown_error_kind() {
    let sample = Sample { error_kind: ErrorKind::read("melted").ok(), ..Sample::default() };
    assert_eq!(rows(&request_csv(&results()[0], &sample))[0]["error_kind"], "melted");
}

#[test]
fn markdown_has_unknown_metrics_and_warnings() {
    let page = markdown("run", &results(), &[]);
    for expected in ["| fan_rpm | wait_ms |", "| 900 | 3.00 |", "- r-1: the fan was loud"] {
        assert!(page.contains(expected), "{page}");
    }
}

#[test]
fn drafts_are_in_the_summary_and_in_a_request_s_row() {
    let drafts = |sample: &mut Sample| {
        sample.draft_tokens = Some(8);
        sample.accepted_draft_tokens = Some(2);
    };
    let results = [fixtures::decoding("r-1", &[8.0], drafts)];
    assert_eq!(rows(&summary_csv(&results))[0]["draft_acceptance"], "0.25");

    let mut sample = Sample::default();
    drafts(&mut sample);
    let row = rows(&request_csv(&results[0], &sample)).remove(0);
    assert_eq!([&row["draft_tokens"], &row["accepted_draft_tokens"]], ["8", "2"]);
}

#[test]
fn a_name_is_never_a_formula_and_a_summary_reads_back() {
    let result = JobResult {
        model: "=1+1;@x, \"y\"".into(),
        agent: "-a".into(),
        ..fixtures::decoding("r-1", &[8.0, 8.0], |_| ())
    };
    let csv = summary_csv(std::slice::from_ref(&result));
    assert!(csv.contains(r#",'-a,"#) && csv.contains(r#","'=1+1;'@x, ""y""","#), "{csv}");
    let back = import::read(csv.as_bytes(), "file", &Default::default()).unwrap().remove(0);
    assert_eq!(
        (&back.agent, back.tokens.output, back.headline(Metric::Decode)),
        (&result.agent, Some(22), Some(8.0))
    );
}

#[test]
fn a_price_is_exported_and_is_no_setting_of_a_summary_that_is_read_back() {
    let results = [JobResult {
        price_per_hour: Some(2.5),
        cost_per_million_tokens: Some(86.8),
        ..fixtures::decoding("r-1", &[8.0], |_| ())
    }];
    let csv = summary_csv(&results);
    let row = rows(&csv).remove(0);
    assert_eq!([&row["price_per_hour"], &row["cost_per_million_tokens"]], ["2.5", "86.8"]);
    assert!(markdown("run", &results, &[]).contains("| 2.5 | 86.8 |"));
    let back = import::read(csv.as_bytes(), "file", &Default::default()).unwrap().remove(0);
    assert_eq!(Vec::from_iter(back.imported.unwrap().settings.into_keys()), ["engine_label"]);
}
