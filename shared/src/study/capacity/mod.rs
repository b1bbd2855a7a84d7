//! The capacity search: finds how much load each model and engine takes on each machine.
//!
//! Every load is a run of its own. Each step queues the next load of every curve that has not
//! ended, so that the machines work at the same time.

#[cfg(test)]
mod coverage_tests;
mod curve;
mod interval;
mod parameters;
mod quote;
mod step;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::{
    curve::{Curve, Stop},
    interval::LoadInterval,
    parameters::{Goal, LoadUnit, Parameters, Percentile},
    quote::Quote,
    step::LoadStep,
};
use super::{Abort, Evidence, NewRun, PairVerdict, Step, Study};
use crate::{
    base::{
        limits,
        text::{Invalid, counted},
    },
    compare::prices::Prices,
    fleet::agent::Agent,
    queue::jobs,
    results::{metrics::Metric, result::cost_per_million_tokens, status::Status},
    spec::{run::RunSpec, workload::Workload},
};

/// No quote may need more machines than can be counted.
const MAX_LOAD_TO_SERVE: f64 = 1e6;

/// The stored state of a search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capacity {
    pub search: CapacitySearch,
    /// The spec at the first load. Its one workload may list more prompts than it sends.
    spec: RunSpec,
    /// How many prompts or sessions the workload lists. Absent if no load can run out of them.
    listed_prompts: Option<u32>,
    /// The prices that the search was started with.
    #[serde(default)]
    prices: Prices,
}

/// A load to find the cheapest machines for, and prices that replace the stored ones.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub load: Option<f64>,
    pub prices: Prices,
}

/// What a client sees of a search. `capacity_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapacitySearch {
    pub id: String,
    pub name: String,
    pub created_ms: i64,
    pub status: Status,
    pub reason: Option<String>,
    pub parameters: Parameters,
    pub curves: Vec<Curve>,
    pub current_runs: Vec<String>,
    pub load: Option<f64>,
    #[serde(default)]
    pub quotes: Vec<Quote>,
}

impl Capacity {
    pub const KIND: &str = "capacity";

    /// Returns a new search and its first runs. `agents` are those that the spec selects.
    pub fn start(
        mut spec: RunSpec,
        agents: &[&Agent],
        goal: Goal,
        listed_prompts: Option<u32>,
    ) -> Result<(Self, Vec<NewRun>), Invalid> {
        let parameters = Parameters {
            rounds: spec.rounds,
            repeats_disturbed: spec.remeasure > 0,
            ..Parameters::new(&spec.workloads, goal)?
        };
        let planned = &spec.workloads[0];
        let first = parameters.workload_at(planned, parameters.first_load)?;
        first.check()?;
        // Every load sends the whole of a trace.
        let listed_prompts = listed_prompts
            .filter(|_| planned.prompts.artifact().is_some() && parameters.unit != LoadUnit::Speed);
        if let Some(listed) = listed_prompts.filter(|listed| *listed < first.entries()) {
            let noun = if planned.sessions().is_some() { "session" } else { "prompt" };
            return Err(Invalid(format!(
                "the first load needs {}, but the workload has only {listed} and none is sent \
                 twice; lower `{}` or the load, or give a larger `dataset`",
                counted(first.entries(), noun),
                first.entries_key()
            )));
        }
        if spec.share_load {
            // Every load must come from the same agents.
            spec.agents =
                agents.iter().map(|agent| agent.name.parse()).collect::<Result<_, _>>()?;
        }
        let jobs = jobs::expand(&spec, agents)?;
        let search = CapacitySearch {
            id: String::new(),
            name: spec.name.clone(),
            created_ms: 0,
            status: Status::Running,
            reason: None,
            parameters,
            curves: jobs.iter().map(|job| Curve::new(&spec, job)).collect(),
            current_runs: Vec::new(),
            load: None,
            quotes: Vec::new(),
        };
        let mut study = Self { search, spec, listed_prompts, prices: Prices::default() };
        let runs = study.plan_next_loads()?;
        Ok((study, runs))
    }

    /// Sets the load that [`Self::priced`] finds machines for, and adds prices.
    pub fn set_demand(&mut self, demand: Demand) -> Result<(), Invalid> {
        if demand.load.is_some_and(|load| !(load > 0.0 && load <= MAX_LOAD_TO_SERVE)) {
            return Err(Invalid(format!("--load is above 0, and at most {MAX_LOAD_TO_SERVE}")));
        }
        demand.prices.check_used(&Vec::from_iter(self.search.curves.iter().map(Curve::host)))?;
        self.search.load = demand.load.or(self.search.load);
        self.prices.extend(demand.prices);
        Ok(())
    }

    /// The search with its costs. They are never stored, so that they follow the stored prices.
    pub fn priced(self, stored: &Prices) -> CapacitySearch {
        let mut search = self.search;
        for curve in &mut search.curves {
            let price = self.prices.of(curve.host()).or(stored.stored_for(curve.host()));
            let throughput = curve.step_at_capacity().and_then(|step| step.output_throughput_tok_s);
            curve.price_per_hour = price;
            curve.cost_per_million_tokens = price
                .zip(throughput)
                .and_then(|(price, throughput)| cost_per_million_tokens(price, throughput));
        }
        if let Some(load) = search.load {
            search.quotes = Quote::for_each(&search.parameters, &search.curves, load);
        }
        search
    }

    /// Adds the result of each current run to its curve.
    fn record_results(&mut self, evidence: &Evidence) {
        let CapacitySearch { parameters, curves, current_runs, .. } = &mut self.search;
        let open_curves = curves.iter_mut().filter(|curve| curve.stop.is_none());
        for (curve, run) in open_curves.zip(std::mem::take(current_runs)) {
            let Ok(load) = curve.next_load(parameters) else { continue };
            let Some(job) = evidence.jobs.iter().find(|job| job.result.run == run) else {
                continue;
            };
            let result = &job.result;
            // A load that a cancellation or an abort cut short says nothing about the machine.
            let was_cut_short = evidence.abort.is_some() || result.status == Status::Cancelled;
            if result.status == Status::Succeeded || !was_cut_short {
                let rounds = evidence.rounds.get(&result.job).map_or(&[][..], Vec::as_slice);
                curve.gpus = curve.gpus.max(result.gpus.len() as u32);
                curve.add_step(parameters, LoadStep::new(parameters, load, result, rounds));
            }
        }
    }

    /// Returns a run for each curve that goes on, in order, and stops the other curves.
    fn plan_next_loads(&mut self) -> Result<Vec<NewRun>, Invalid> {
        let parameters = &self.search.parameters;
        let mut runs = Vec::new();
        for curve in self.search.curves.iter_mut().filter(|curve| curve.stop.is_none()) {
            let load = match curve.next_load(parameters) {
                Ok(load) => load,
                Err(stop) => {
                    curve.stop = Some(stop);
                    continue;
                }
            };
            let workload = parameters.workload_at(&self.spec.workloads[0], load)?;
            // The first load passed this check, so only the limit on generated tokens can fail it.
            let has_prompts = workload.check().is_ok()
                && self.listed_prompts.is_none_or(|listed| listed >= workload.entries());
            if !has_prompts {
                curve.stop = Some(curve.stop_without_prompts(parameters));
                continue;
            }
            let mut spec = curve.narrow(&self.spec)?;
            note_load_in_plan(&mut spec.plan, parameters.load_key(), load, &workload);
            spec.workloads = vec![workload];
            runs.push(NewRun { spec, trim_prompts: self.listed_prompts.is_some() });
        }
        Ok(runs)
    }
}

impl Study for Capacity {
    fn next(&mut self, evidence: &Evidence, _: &[PairVerdict]) -> Result<Step, Invalid> {
        self.record_results(evidence);
        let runs = self.plan_next_loads()?;
        if evidence.was_cancelled() && evidence.abort.is_none() {
            self.abort(&Abort::Cancelled);
            return Ok(Step::Done(None));
        }
        if runs.is_empty() {
            self.search.status = Status::Succeeded;
            return Ok(Step::Done(None));
        }
        Ok(Step::Run(runs))
    }

    fn record_runs(&mut self, runs: &[String], now_ms: i64) {
        if self.search.id.is_empty() {
            self.search.id = runs.first().cloned().unwrap_or_default();
            self.search.created_ms = now_ms;
        }
        self.search.current_runs = runs.to_vec();
    }

    fn abort(&mut self, why: &Abort) {
        self.search.current_runs.clear();
        match why {
            Abort::Cancelled => self.search.status = Status::Cancelled,
            Abort::Failed(reason) => {
                self.search.status = Status::Failed;
                self.search.reason = Some(reason.clone());
            }
        }
    }

    fn outcome(&self) -> &str {
        self.search.status.as_str()
    }

    fn summary(&self) -> String {
        let CapacitySearch { status, reason, parameters, curves, .. } = &self.search;
        if let Some(reason) = reason {
            return reason.clone();
        }
        if *status != Status::Succeeded {
            let loads: usize = curves.iter().map(|curve| curve.steps.len()).sum();
            return format!("{} measured", counted(loads, "load"));
        }
        let [curve] = &curves[..] else {
            let answers = curves.iter().filter(|curve| curve.has_answer()).count();
            return format!("{answers} of {} have an answer", counted(curves.len(), "curve"));
        };
        let Some(capacity) = curve.capacity else { return "no load passed".to_owned() };
        let doubt = curve.disturbance.map(|code| format!(", but disturbed ({code})"));
        let bound = if curve.is_lower_bound() { "at least " } else { "" };
        format!("{bound}{}{}", parameters.describe(capacity), doubt.unwrap_or_default())
    }

    fn waits_needed(&self) -> Vec<Metric> {
        // With no limit on any wait, the rounds still show whether each of them lost requests.
        let limited = self.search.parameters.limits().map(|limit| limit.metric);
        limited.chain([Metric::Latency]).collect()
    }
}

/// A run shows the text of its plan, and that text gives only the first load.
fn note_load_in_plan(plan: &mut String, key: &str, load: f64, workload: &Workload) {
    let note = format!(
        "# A capacity search ran this plan with\n\
         # --set workload.{key}={load} --set workload.{}={}\n",
        workload.entries_key(),
        workload.entries()
    );
    if !plan.is_empty() && note.len() + plan.len() <= limits::PLAN_BYTES {
        plan.insert_str(0, &note);
    }
}
