//! Checks the memory bandwidth that Regatta measures against a C program.

use std::process::Command;

use anyhow::Context as _;

use crate::table::{Table, median};

const REPEATS: usize = 5;

pub(crate) fn run(table: &mut Table) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/stream.c");
    let program = folder.path().join("stream");
    let built = Command::new("cc")
        .args(["-O3", "-march=native", "-fopenmp", source, "-o"])
        .arg(&program)
        .status()?;
    anyhow::ensure!(built.success(), "this needs a C compiler with OpenMP");
    // Regatta's figures, then those of the C program's dot product and of its triad.
    let mut figures = [const { Vec::new() }; 3];
    for _ in 0..REPEATS {
        figures[0].extend(regatta_host::measure_bandwidth(u64::MAX));
        let printed = String::from_utf8(Command::new(&program).output()?.stdout)?;
        for (figures, word) in figures[1..].iter_mut().zip(printed.split_whitespace()) {
            figures.push(word.parse()?);
        }
    }
    let [ours, dot, triad] = figures.map(median);
    let ratio = ours.zip(dot).map(|(ours, dot)| ours / dot).context("a figure is missing")?;
    let is_met = (ratio - 1.0).abs() < 0.1;
    table.check("Memory bandwidth (GB/s)", &[dot, ours], "within 10%", is_met);
    table.show("Memory bandwidth of STREAM's triad (GB/s)", &[triad, None]);
    Ok(())
}
