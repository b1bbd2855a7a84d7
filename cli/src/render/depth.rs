//! Speed against depth: one table for the workloads of a run that differ only in their `depth`.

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
    for (index, result) in results.iter().enumerate() {
        let opens_curve = curves.iter().any(|curve| curve[0].job == result.job);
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
fn group_by<'a, K: PartialEq>(
    results: impl Iterator<Item = &'a JobResult>,
    key: impl Fn(&JobResult) -> K,
) -> Vec<Vec<&'a JobResult>> {
    let mut groups: Vec<(K, Vec<_>)> = Vec::new();
    for result in results {
        let own_key = key(result);
        match groups.iter_mut().find(|(other_key, _)| *other_key == own_key) {
            Some((_, group)) => group.push(result),
            None => groups.push((own_key, vec![result])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
