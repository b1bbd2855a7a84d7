//! `export --format svg` and `--format png`, on scripted samples.

use std::{fs, io::Read as _};

use flate2::read::ZlibDecoder;
use regatta_shared::results::sample::ErrorKind;

use crate::{
    harness::assert_has,
    script::Exchange,
    scripted::{ScriptedFleet, WORKLOAD, plan},
};

#[test]
fn a_ranking_is_drawn_as_bars_with_its_names_as_text() {
    let fleet = ScriptedFleet::start(|round| match round.label() {
        "quick" => round.at_tpot(5.0),
        _ => round.at_tpot(20.0),
    });
    let plan = plan(2, &["slow", "quick"], WORKLOAD);
    fleet.run_plan(&format!(
        "name = '<b>&'\n{plan}[[workload]]\nname = 'other'\nseed = 9\n{WORKLOAD}"
    ));

    let export = fleet.user.run("export latest --format svg");
    let svg = export.complains(0, "leaves out 1 other workload").stdout;
    assert_has(&svg, ">&lt;b&gt;&amp;: decode (tok/s)<");
    let position = |text: &str| svg.find(text).unwrap_or_else(|| panic!("no {text} in {svg}"));
    let order = ["scripted · quick", ">200 (", "scripted · slow", ">50.0 ("].map(position);
    assert!(order.is_sorted(), "{svg}");
    let other = fleet.user.run("export latest --format svg --where workload=other").exits(0);
    assert_has(other.stdout, ">other: 4 requests");

    fleet.user.run("export latest --output chart.png").exits(0);
    let png = fs::read(fleet.user.path("chart.png")).unwrap();
    let number = |at: usize| u32::from_be_bytes(png[at..at + 4].try_into().unwrap()) as usize;
    assert_eq!(&png[1..4], b"PNG");
    let mut rows = Vec::new();
    ZlibDecoder::new(&png[41..41 + number(33)]).read_to_end(&mut rows).unwrap();
    let row_bytes = 1 + 3 * number(16);
    assert_eq!(rows.len(), row_bytes * number(20));
    // The bars are the only blue, and the quick engine's is four times as long.
    let blue =
        |row: &[u8]| row[1..].chunks(3).filter(|pixel| **pixel == [0x00, 0x69, 0xa5]).count();
    let lengths = Vec::from_iter(rows.chunks(row_bytes).map(blue).filter(|length| *length > 0));
    let ratio = lengths[0] as f64 / lengths[lengths.len() - 1] as f64;
    assert!((ratio - 4.0).abs() < 0.05, "{lengths:?}");

    fleet.user.run("export --all --format png").complains(2, "take several runs");
    fleet.user.run("void latest --reason fan").exits(0);
    fleet.user.run("export latest --format svg").complains(1, "has no chart");
}

#[test]
fn a_sweep_is_drawn_as_curves_that_mark_failed_requests() {
    let fleet = ScriptedFleet::start(|round| {
        let is_overloaded = round.streams == 4;
        round.measure(|request| Exchange {
            error: (is_overloaded && request == 0).then_some(ErrorKind::Overloaded),
            ..Exchange::at_tpot(10.0)
        })
    });
    let labels = ["a", "b", "c", "d", "e", "f", "g", "h"];
    fleet.run_plan(&plan(1, &labels, &format!("{WORKLOAD}\nconcurrency = [1, 4]")));

    let svg = fleet.user.run("export latest --format svg").exits(0).stdout;
    assert_has(&svg, "throughput against the speed of each stream");
    assert_has(&svg, "A cross marks a point at which requests failed.");
    for label in labels {
        assert_has(&svg, &format!(">scripted · {label} · scripted<"));
    }
}
