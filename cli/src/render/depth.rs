//! Speed against depth: one table for the workloads of a run that differ only in their `depth`.

use std::collections::{BTreeMap, BTreeSet};

use regatta_shared::{
    base::digest::Digest,
    results::{metrics::Metric, result::JobResult},
};

use super::{
    Table,
    cache::share,
    column::{DECODE, PREFILL, TTFT},
    names::Names,
};

/// Draws a block for each workload that was measured at several depths.
pub(super) fn draw(results: &[JobResult]) -> Vec<String> {
    let measured = results.iter().filter(|result| result.is_comparable());
    let mut sweeps = group_by(measured, at_any_depth);
    sweeps.retain(|sweep| sweep.iter().any(|result| depth(result) != depth(sweep[0])));
    sweeps.iter().map(|sweep| draw_sweep(sweep)).collect()
}

fn draw_sweep(sweep: &[&JobResult]) -> String {
    let names = Names::across_workloads(sweep);
    let mut curves = group_by(sweep.iter().copied(), |result| names.of(result));
    for curve in &mut curves {
        curve.sort_by_key(|result| depth(result));
    }
    let results = curves.concat();
    let columns = [TTFT, PREFILL, DECODE];
    let cells = columns.each_ref().map(|column| column.cells(&results));

    let mut table = Table::new("<>>>>>");
    let [ttft, prefill, decode] = columns.each_ref().map(|column| column.heading());
    table.row(["", "depth", "cache", &ttft, &prefill, &decode]);
    let [ttft, prefill, decode] = columns.each_ref().map(|column| column.unit());
    table.row(["", "tokens", "hits", &ttft, &prefill, &decode]);
    let first_jobs = BTreeSet::from_iter(curves.iter().map(|curve| &curve[0].job));
    for (index, result) in results.iter().enumerate() {
        let opens_curve = first_jobs.contains(&result.job);
        let mut row = vec![
            if opens_curve { names.of(result) } else { String::new() },
            depth(result).to_string(),
            share(result.headline(Metric::CacheHitRate)),
        ];
        row.extend(cells.iter().map(|column| column[index].clone()));
        table.row(row);
    }
    format!("speed against depth\n\n{}", table.draw())
}

fn depth(result: &JobResult) -> u32 {
    result.workload_spec.as_ref().map_or(0, |workload| workload.depth())
}

fn at_any_depth(result: &JobResult) -> Option<Digest> {
    result.workload_spec.as_ref().map(|workload| workload.at_any_depth())
}

/// Groups results by a key. The groups are in the order of their first results.
fn group_by<'a, K: Ord>(
    results: impl Iterator<Item = &'a JobResult>,
    key: impl Fn(&JobResult) -> K,
) -> Vec<Vec<&'a JobResult>> {
    let mut groups: Vec<Vec<_>> = Vec::new();
    let mut positions = BTreeMap::new();
    for result in results {
        let position = *positions.entry(key(result)).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[position].push(result);
    }
    groups
}
