//! The overview's grid: the best result of each machine and model, for one workload.
//!
//! Each column is ranked by the rules of a ranking, so a result that did less work never wins a cell.

use std::cmp::Reverse;

use super::{
    Judgement, Options, Side, Verdict,
    rank::{Entrant, Rules},
};
use crate::{
    base::{
        digest::Digest,
        stats::Interval,
        url::{is_loopback, parse_url},
        warning::Warning,
    },
    fleet::hardware::Hardware,
    results::{metrics::Metric, result::JobResult},
};

/// `overview_service.proto` documents each field of `WorkloadCoverage`, `Grid`, `Row` and `Cell`.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadCoverage {
    pub workload: String,
    pub workload_digest: Digest,
    pub shape: String,
    pub machines: u32,
    pub models: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub workload: String,
    pub workload_digest: Digest,
    pub shape: String,
    pub metric: Metric,
    pub metrics: Vec<Metric>,
    pub models: Vec<String>,
    pub rows: Vec<Row>,
    pub total_machines: u32,
    pub total_models: u32,
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub agent: String,
    pub hardware: Option<Hardware>,
    pub can_fill: bool,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub side: Side,
    pub value: Option<f64>,
    pub interval: Option<Interval>,
    pub quantization: Option<String>,
    pub version: Option<String>,
    pub measured_ms: Option<i64>,
    pub rounds: u32,
    pub warnings: Vec<Warning>,
    pub results: u32,
    pub no_rank_reason: Option<String>,
    pub share_of_best: Option<f64>,
    pub verdict: Option<Verdict>,
    pub leads: bool,
    pub imported_concurrency: Option<u32>,
}

impl Grid {
    /// Fills the rows' cells from `results`. A row without hardware gets that of its newest result.
    pub fn fill(&mut self, results: &[JobResult], options: Options) {
        let mut current = Vec::new();
        for row in &mut self.rows {
            let own = results.iter().filter(|result| {
                result.agent == row.agent && result.workload_digest == self.workload_digest
            });
            if row.hardware.is_none() {
                let newest = own.clone().max_by_key(|result| result.measured_ms);
                row.hardware = newest.and_then(|result| result.hardware.clone());
            }
            current.extend(own.filter(|result| ran_on(result, row.hardware.as_ref())));
        }
        let is_offered = |metric: &Metric| {
            Options::new(Some(*metric), None).is_ok()
                && current.iter().any(|result| result.headline(*metric).is_some())
        };
        self.metrics = Metric::ALL.iter().copied().filter(is_offered).collect();
        for model in &self.models {
            let of_model = current.iter().copied().filter(|result| result.model == *model);
            for cell in column(of_model.collect(), self.metric, options) {
                if let Some(row) = self.rows.iter_mut().find(|row| row.agent == cell.side.agent) {
                    row.cells.push(cell);
                }
            }
        }
    }
}

/// The best of one model's results: the one that would head its column.
pub fn best(results: &[JobResult], metric: Metric) -> Option<&JobResult> {
    ranked(results.iter().collect(), metric).first().map(|(result, _)| *result)
}

/// Whether the machine still has the hardware that a result was measured on.
fn ran_on(result: &JobResult, now: Option<&Hardware>) -> bool {
    result.hardware.as_ref().zip(now).is_none_or(|(then, now)| {
        then.class_and_sizes(&result.device) == now.class_and_sizes(&result.device)
    })
}

/// One cell for each machine that has a result, best first.
fn column(results: Vec<&JobResult>, metric: Metric, options: Options) -> Vec<Cell> {
    let ranked = ranked(results, metric);
    let Some(&(leader, _)) = ranked.first() else { return Vec::new() };
    let mut cells: Vec<Cell> = Vec::new();
    for (result, no_rank_reason) in ranked {
        if let Some(cell) = cells.iter_mut().find(|cell| cell.side.agent == result.agent) {
            cell.results += 1;
            continue;
        }
        let mut cell = Cell::of(result, metric, no_rank_reason);
        if cell.no_rank_reason.is_none() {
            cell.set_beside(leader, result, metric, options);
        }
        cells.push(cell);
    }
    if let [first, others @ ..] = cells.as_mut_slice() {
        let mut rivals = others.iter().filter(|cell| cell.no_rank_reason.is_none()).peekable();
        first.leads = rivals.peek().is_some()
            && rivals.all(|cell| matches!(cell.verdict, Some(Verdict::Slower | Verdict::Worse)));
    }
    cells
}

/// The results that have a rank, best first, and then the others, each with the reason.
fn ranked(mut results: Vec<&JobResult>, metric: Metric) -> Vec<(&JobResult, Option<String>)> {
    let is_on_machine = |result: &&JobResult| remote_server(result).is_none();
    let rules = Rules::new(&Vec::from_iter(results.iter().copied().filter(is_on_machine)), metric);
    // Of equal results the newest wins, in whatever order they were read.
    results.sort_by_key(|result| Reverse(result.measured_ms));
    rules.sort(&mut results);
    let baseline =
        rules.default_baseline(&Vec::from_iter(results.iter().copied().filter(is_on_machine)));
    let mut ranked = Vec::new();
    for result in results {
        let reason = match remote_server(result) {
            Some(host) => Some(format!("it measured the server at {host}, not this machine")),
            None => baseline.and_then(|baseline| {
                rules.why_no_rank(baseline, &Entrant { result, comparison: None })
            }),
        };
        ranked.push((result, reason));
    }
    ranked.sort_by_key(|(_, reason)| reason.is_some());
    ranked
}

/// The host of the server that a result measured, if that is not the agent's own machine.
fn remote_server(result: &JobResult) -> Option<String> {
    let facts = result.engine_facts.as_ref().filter(|_| result.is_of_running_server())?;
    let url = parse_url(&facts.build).ok().filter(|url| !is_loopback(url))?;
    url.host_str().map(str::to_owned)
}

impl Cell {
    fn of(result: &JobResult, metric: Metric, no_rank_reason: Option<String>) -> Self {
        Self {
            side: Side::of(result),
            value: result.headline(metric),
            interval: result.intervals.get(&metric).copied(),
            quantization: result.quantization.clone(),
            version: result.version().map(str::to_owned),
            measured_ms: result.measured_ms,
            rounds: result.rounds,
            warnings: result.warnings.clone(),
            results: 1,
            no_rank_reason,
            share_of_best: None,
            verdict: None,
            leads: false,
            imported_concurrency: result.imported.as_ref().and_then(|import| import.concurrency),
        }
    }

    /// Compares the cell's result with the best of its column.
    fn set_beside(
        &mut self,
        leader: &JobResult,
        result: &JobResult,
        metric: Metric,
        options: Options,
    ) {
        // A verdict that needs the raw samples would take too long to get for a whole grid.
        if result.job != leader.job
            && let Judgement::Decided(comparison) = Judgement::of(leader, result, options)
        {
            if comparison.verdict == Verdict::NotComparable {
                self.no_rank_reason = comparison.reason;
                return;
            }
            self.verdict = Some(comparison.verdict);
        }
        // The smaller over the larger suits both a speed and a wait.
        let share = self.value.zip(leader.headline(metric)).map(|(a, b)| a.min(b) / a.max(b));
        self.share_of_best = share.filter(|share| share.is_finite());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{assert_near, decoding};

    fn measured(job: &str, agent: &str, speeds: &[f64]) -> JobResult {
        JobResult { agent: agent.into(), ..decoding(job, speeds, |_| ()) }
    }

    /// The cells of the machines `a` and `b`, which both have the first result's hardware.
    fn cells(results: &[JobResult], metric: Metric) -> [Option<Cell>; 2] {
        let first = &results[0];
        let row = |agent: &str| Row {
            agent: agent.into(),
            hardware: first.hardware.clone(),
            can_fill: true,
            cells: Vec::new(),
        };
        let mut grid = Grid {
            workload: first.workload.clone(),
            workload_digest: first.workload_digest,
            shape: first.shape(),
            metric,
            metrics: Vec::new(),
            models: vec![first.model.clone()],
            rows: vec![row("a"), row("b")],
            total_machines: 2,
            total_models: 1,
            truncated: false,
        };
        grid.fill(results, Options::new(Some(metric), None).unwrap());
        [0, 1].map(|row| grid.rows[row].cells.pop())
    }

    #[test]
    fn a_cell_holds_the_best_result_and_a_clear_winner_leads() {
        let results = [
            measured("r-1", "a", &[10.0, 10.1, 9.9]),
            measured("r-2", "a", &[20.0, 20.1, 19.9]),
            measured("r-3", "b", &[40.0, 40.1, 39.9]),
        ];
        for metric in [Metric::Decode, Metric::Tpot] {
            let [a, b] = cells(&results, metric).map(Option::unwrap);
            assert_eq!((a.side.job.as_str(), a.results, a.leads), ("r-2", 2, false));
            assert_eq!((a.verdict, b.verdict, b.leads), (Some(Verdict::Slower), None, true));
            assert_near(a.share_of_best, 0.5, 1e-3);
        }
    }

    #[test]
    fn no_cell_leads_by_a_difference_that_may_be_noise() {
        let results =
            [measured("r-1", "a", &[10.0, 14.0, 8.0]), measured("r-2", "b", &[11.0, 15.0, 8.0])];
        let [a, b] = cells(&results, Metric::Decode).map(Option::unwrap);
        assert_eq!((a.verdict, a.leads, b.leads), (Some(Verdict::Inconclusive), false, false));
    }

    #[test]
    fn a_result_that_did_less_work_or_ran_elsewhere_wins_nothing() {
        let cached = decoding("r-9", &[90.0], |sample| sample.cached_tokens = Some(90));
        let mut remote = JobResult { model_origin: None, ..decoding("r-9", &[90.0], |_| ()) };
        remote.engine_facts.as_mut().unwrap().build = "http://gpu:8000/v1".into();
        for (odd, reason) in [(cached, "cached prompt tokens"), (remote, "the server at gpu")] {
            let results = [
                measured("r-1", "a", &[10.0]),
                measured("r-2", "a", &[11.0]),
                measured("r-3", "a", &[12.0]),
                JobResult { agent: "a".into(), ..odd.clone() },
                JobResult { agent: "b".into(), ..odd },
            ];
            let [a, b] = cells(&results, Metric::Decode).map(Option::unwrap);
            assert_eq!((a.side.job.as_str(), a.leads), ("r-3", false));
            assert!(b.no_rank_reason.unwrap().contains(reason), "{reason}");
            assert_eq!(b.share_of_best, None);
        }
    }

    #[test]
    fn other_workloads_and_replaced_hardware_leave_a_gap() {
        let other_workload =
            JobResult { workload_digest: Digest::of("other"), ..measured("r-2", "b", &[9.0]) };
        let mut old_hardware = measured("r-3", "b", &[9.0]);
        old_hardware.hardware.as_mut().unwrap().cpu.logical_cores += 8;
        let results = [measured("r-1", "a", &[10.0]), other_workload, old_hardware];
        assert_eq!(cells(&results, Metric::Decode).map(|cell| cell.is_some()), [true, false]);
    }
}
