//! One model and engine on one machine at several loads, and the rule that picks the next load.
//!
//! The load doubles until throughput stops growing or a load fails. With latency limits, the search
//! then bisects between the highest load that passed and the lowest that failed.

use serde::{Deserialize, Serialize};

use super::{interval::LoadInterval, parameters::Parameters, step::LoadStep};
use crate::{
    base::{limits, text::Invalid, url::without_query, warning::Code},
    compare::prices::Host,
    fleet::devices::Devices,
    queue::jobs::Job,
    spec::run::RunSpec,
};

/// Bisection ends when the load that failed is at most this many times the load that passed.
const RESOLUTION: f64 = 1.1;
/// If the first rate fails, the search tries lower rates, down to this fraction of it.
const MIN_FRACTION_OF_FIRST_LOAD: f64 = 1.0 / 8.0;

/// `CapacityCurve` in `capacity_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub agent: String,
    pub device: Devices,
    pub model: String,
    pub engine_label: String,
    pub steps: Vec<LoadStep>,
    pub capacity: Option<f64>,
    pub stop: Option<Stop>,
    pub interval: Option<LoadInterval>,
    pub disturbance: Option<Code>,
    pub url: Option<String>,
    #[serde(default)]
    pub gpus: u32,
    pub price_per_hour: Option<f64>,
    pub cost_per_million_tokens: Option<f64>,
}

keyword! {
    /// Why a curve ended.
    pub enum Stop {
        Saturated = "saturated",
        Limit = "limit",
        Failure = "failure",
        /// The highest load that was allowed passed, so the machine may take more.
        Ceiling = "ceiling",
        /// The next load needs more prompts than the workload has, so the machine may take more.
        OutOfPrompts = "out_of_prompts",
        ..
    }
}

impl Curve {
    pub(super) fn new(spec: &RunSpec, job: &Job) -> Self {
        Self {
            agent: job.agent.clone(),
            device: job.device.clone(),
            model: spec.models[job.model].name.clone(),
            engine_label: job.engine.label.clone(),
            url: job.engine.launch.url().map(|url| without_query(url).to_owned()),
            ..Self::default()
        }
    }

    /// False if the search was aborted, or if no load passed.
    pub fn has_answer(&self) -> bool {
        self.stop.is_some() && self.capacity.is_some()
    }

    /// Whether nothing showed that the machine takes no more than its capacity. A broken load may be
    /// the fault of the client, or of an agent that went away.
    pub fn is_lower_bound(&self) -> bool {
        matches!(self.stop, Some(Stop::Ceiling | Stop::OutOfPrompts))
            || self.lowest_miss().is_some_and(|miss| miss.is_broken)
    }

    /// What the load that is the capacity measured.
    pub fn step_at_capacity(&self) -> Option<&LoadStep> {
        self.steps.iter().find(|step| Some(step.load) == self.capacity)
    }

    pub(super) fn host(&self) -> Host<'_> {
        Host { agent: &self.agent, url: self.url.as_deref(), gpus: self.gpus }
    }

    /// The spec with only this curve's machine, model and engine.
    pub(super) fn narrow(&self, spec: &RunSpec) -> Result<RunSpec, Invalid> {
        let mut spec = spec.clone();
        spec.models.retain(|model| model.name == self.model);
        spec.engines.retain(|engine| engine.label == self.engine_label);
        if !spec.share_load {
            spec.agents = vec![self.agent.parse()?];
        }
        spec.devices = self.device.text().into_iter().collect();
        Ok(spec)
    }

    /// A step at the load of the last step replaces that step.
    pub(super) fn add_step(&mut self, parameters: &Parameters, mut step: LoadStep) {
        step.is_repeat = self.steps.pop_if(|last| last.load == step.load).is_some();
        self.steps.push(step);
        self.capacity = match (self.search(parameters), &self.steps[..]) {
            // The last load passed but added no throughput, so the capacity is the load before it.
            (Err(Stop::Saturated), [.., before, _]) => Some(before.load),
            _ => self.highest_pass(),
        };
        self.interval =
            self.capacity.and_then(|capacity| LoadInterval::of(parameters, &self.steps, capacity));
        let mut deciding = self.steps.iter().filter(|step| Some(step.load) >= self.capacity);
        self.disturbance = deciding.find_map(|step| step.disturbance);
    }

    /// The load to try next, or why there is none.
    pub(super) fn next_load(&self, parameters: &Parameters) -> Result<f64, Stop> {
        if let Some(load) = self.load_to_repeat(parameters) {
            return Ok(load);
        }
        self.search(parameters).or_else(|stop| self.load_to_close_interval(parameters).ok_or(stop))
    }

    /// Why the curve ends if its next load cannot be run for want of prompts.
    pub(super) fn stop_without_prompts(&self, parameters: &Parameters) -> Stop {
        self.search(parameters).err().unwrap_or(Stop::OutOfPrompts)
    }

    /// A load that a passing condition disturbed is measured once more, whatever it showed. If a
    /// repeat is disturbed too, the machine is never quiet, and no later load is repeated.
    fn load_to_repeat(&self, parameters: &Parameters) -> Option<f64> {
        let last = self.steps.last().filter(|last| last.disturbance.is_some_and(Code::may_pass))?;
        let is_futile = self.steps.iter().any(|step| step.is_repeat && step.disturbance.is_some());
        (parameters.repeats_disturbed && !is_futile).then_some(last.load)
    }

    /// If every miss may have been noise, one more doubling gives the interval its upper end.
    fn load_to_close_interval(&self, parameters: &Parameters) -> Option<f64> {
        let first_miss = self.steps.iter().find(|step| !step.passed())?;
        let is_open = self.interval.is_none_or(|interval| interval.high.is_none());
        let is_sound = parameters.rounds > 1 && self.disturbance.is_none() && !first_miss.is_broken;
        let is_highest = self.steps.iter().all(|step| step.load <= first_miss.load);
        let load = (2.0 * first_miss.load).min(parameters.max_load);
        let is_useful = self.capacity.is_some() && is_open && is_sound;
        (is_useful && is_highest && load > first_miss.load).then_some(load)
    }

    fn search(&self, parameters: &Parameters) -> Result<f64, Stop> {
        match self.lowest_miss() {
            None => self.double(parameters),
            Some(lowest_miss) => self.bisect(parameters, lowest_miss),
        }
    }

    fn double(&self, parameters: &Parameters) -> Result<f64, Stop> {
        match &self.steps[..] {
            [] => Ok(parameters.first_load),
            [.., before, last] if parameters.stops_at_saturation() && !before.grows_to(last) => {
                Err(Stop::Saturated)
            }
            [.., last] if last.load >= parameters.max_load => Err(Stop::Ceiling),
            [.., last] => Ok((2.0 * last.load).min(parameters.max_load)),
        }
    }

    fn bisect(&self, parameters: &Parameters, lowest_miss: &LoadStep) -> Result<f64, Stop> {
        let highest_pass = self.highest_pass();
        if !parameters.has_limits() || (lowest_miss.is_broken && highest_pass.is_none()) {
            return Err(Stop::Failure);
        }
        let low = highest_pass.unwrap_or(0.0);
        let high = lowest_miss.load;
        let middle = (low + high) / 2.0;
        let middle = if parameters.is_open_loop() { middle } else { middle.floor() };
        let min_load =
            (MIN_FRACTION_OF_FIRST_LOAD * parameters.first_load).max(*limits::RATE.start());
        if middle > low && high > RESOLUTION * low && middle >= min_load {
            return Ok(middle);
        }
        Err(if lowest_miss.is_broken { Stop::Failure } else { Stop::Limit })
    }

    fn lowest_miss(&self) -> Option<&LoadStep> {
        let misses = self.steps.iter().filter(|step| !step.passed());
        misses.min_by(|a, b| a.load.total_cmp(&b.load))
    }

    /// The highest load that passed, below every load that did not.
    fn highest_pass(&self) -> Option<f64> {
        let ceiling = self.lowest_miss().map_or(f64::INFINITY, |miss| miss.load);
        self.steps.iter().map(|step| step.load).filter(|load| *load < ceiling).reduce(f64::max)
    }
}
