//! A run's specification: a submitted plan in which every model, version and prompt is pinned.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        digest::Digest,
        limits::{self, check_name, within},
        text::Invalid,
    },
    fleet::selector::Selector,
    spec::{
        canary::Canary,
        engine::Engine,
        model::{Model, ModelFile, quantization},
        rounds::AutoRounds,
        workload::Workload,
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub name: String,
    pub rounds: u32,
    pub agents: Vec<Selector>,
    pub models: Vec<Model>,
    pub engines: Vec<Engine>,
    pub workloads: Vec<Workload>,
    pub plan: String,
    pub canary: Option<Canary>,
    pub devices: Vec<String>,
    pub side_by_side: bool,
    pub guard: Guard,
    pub spread: bool,
    pub auto_rounds: Option<AutoRounds>,
    #[serde(default)]
    pub remeasure: u32,
    #[serde(default)]
    pub share_load: bool,
}

/// The word in `devices` for every GPU of each agent.
pub(crate) const EACH_DEVICE: &str = "each";

/// The limits that protect the machines of a run. `spec.proto` documents each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub wait_for_quiet_seconds: Option<f64>,
    pub ignore_fit: bool,
    pub memory_limit_mib: Option<u32>,
    pub wait_for_agent_seconds: Option<f64>,
    pub deadline_seconds: Option<f64>,
}

impl Guard {
    /// How long jobs wait for an offline agent. The default of 10 minutes allows for a reboot.
    pub fn wait_for_agent(&self) -> Duration {
        Duration::from_secs_f64(self.wait_for_agent_seconds.unwrap_or(600.0))
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_secs_f64(self.deadline_seconds.unwrap_or(86_400.0))
    }
}

impl RunSpec {
    /// Checks every limit. The API accepts a spec from any program, so the plan parser's checks are
    /// not enough.
    pub fn check(&self) -> Result<(), Invalid> {
        check_name(&self.name)?;
        within("rounds", self.rounds, &limits::ROUNDS)?;
        self.auto_rounds.iter().try_for_each(|auto| auto.check(self.rounds))?;
        within("remeasure", self.remeasure, &limits::REMEASURE)?;
        within("the plan's size", self.plan.len(), &(0..=limits::PLAN_BYTES))?;
        let cases = self.models.len().saturating_mul(self.engines.len() * self.workloads.len());
        within("models x engines x workloads", cases, &(1..=limits::CASES))?;
        for model in &self.models {
            check_name(&model.name)?;
            model.quantize.as_deref().map(quantization).transpose()?;
            for source in &model.sources {
                within("a model's files", source.files.len(), &(1..=limits::MODEL_FILES))?;
                source.files.iter().try_for_each(ModelFile::check)?;
            }
        }
        self.engines.iter().try_for_each(Engine::check)?;
        self.devices.iter().try_for_each(|device| check_name(device))?;
        if self.share_load {
            check_sharing(&self.engines, &self.devices)?;
        }
        let Guard { wait_for_quiet_seconds, wait_for_agent_seconds, deadline_seconds, .. } =
            self.guard;
        for seconds in
            [wait_for_quiet_seconds, wait_for_agent_seconds, deadline_seconds].into_iter().flatten()
        {
            within("a time in the guard", seconds, &limits::SECONDS)?;
        }
        self.canary.iter().try_for_each(Canary::check)?;
        self.workloads.iter().try_for_each(Workload::check)
    }

    /// Checks the spec, and gives its settings and quantization types their standard spellings, as
    /// the plan parser does. Adapters and result keys know only those spellings.
    pub fn standardized(mut self) -> Result<Self, Invalid> {
        self.check()?;
        self.engines.iter_mut().try_for_each(Engine::standardize)?;
        for quantize in self.models.iter_mut().filter_map(|model| model.quantize.as_mut()) {
            *quantize = quantization(quantize)?.to_owned();
        }
        Ok(self)
    }

    /// The artifacts that hold the run's prompts and images.
    pub fn prompt_artifacts(&self) -> impl Iterator<Item = Digest> {
        self.workloads.iter().flat_map(Workload::artifacts)
    }

    /// The artifacts that hold the run's local model files, and the snapshots of its sources.
    pub fn model_artifacts(&self) -> impl Iterator<Item = Digest> {
        let build_files = self.engines.iter().flat_map(Engine::build_files);
        self.model_files().chain(build_files).filter_map(ModelFile::artifact)
    }

    /// Every file of a model that an agent may need for the run.
    pub fn model_files(&self) -> impl Iterator<Item = &ModelFile> {
        let sources = self.models.iter().flat_map(|model| &model.sources);
        let drafts = self.engines.iter().flat_map(|engine| engine.draft_models.values());
        sources.chain(drafts).flat_map(|source| &source.files)
    }
}

/// Fails unless several agents can send the same work to each of these engines.
pub(crate) fn check_sharing<'a>(
    engines: impl IntoIterator<Item = &'a Engine>,
    devices: &[String],
) -> Result<(), Invalid> {
    for engine in engines {
        let label = &engine.label;
        if engine.launch.url().is_none() {
            return Err(Invalid(format!(
                "`share_load` needs a server that already runs; give the engine {label} a `url`"
            )));
        }
        if !engine.overrides.is_empty() {
            return Err(Invalid(format!(
                "with `share_load` all agents do the same; remove the overrides of the engine {label}"
            )));
        }
    }
    if !devices.is_empty() {
        return Err(Invalid::new("`share_load` starts no engine on a GPU; remove `devices`"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::keyword::Keyword as _,
        fixtures,
        spec::{
            engine::Override,
            settings::{Setting, Settings, Value},
            workload::Cache,
        },
    };

    #[test]
    fn other_spellings_become_the_standard_ones() {
        let spelled = |thinking: Value, quantize: &str| {
            let settings = Settings::from([(Setting::Thinking, thinking)]);
            let mut spec = fixtures::spec();
            spec.models[0].quantize = Some(quantize.into());
            spec.engines[0].settings = settings.clone();
            spec.engines[0].overrides.push(Override { settings, ..Override::default() });
            spec
        };
        let standard = spelled(Value::Flag(false), "Q8_0");
        assert_eq!(spelled(Value::Word("off".into()), "q8_0").standardized(), Ok(standard));
    }

    #[test]
    fn a_word_from_a_later_release_is_stored_but_never_run() {
        let settings = Settings::from([(Setting::read("future").unwrap(), Value::Number(1))]);
        let mut specs = [fixtures::spec(), fixtures::spec(), fixtures::spec()];
        specs[0].workloads[0].cache = Cache::read("future").unwrap();
        specs[1].engines[0].settings = settings.clone();
        specs[2].engines[0].overrides.push(Override { settings, ..Override::default() });
        assert_eq!(fixtures::spec().check(), Ok(()));
        for spec in specs {
            let stored = serde_json::to_string(&spec).unwrap();
            assert_eq!(serde_json::from_str::<RunSpec>(&stored).unwrap(), spec);
            let error = spec.check().unwrap_err().0;
            assert!(error.contains("`future`") && error.contains("upgrade"), "{error}");
        }
    }
}
