//! An engine in a run: its build, settings and variables. The adapters that start engines are in
//! the agent crate.

pub mod arguments;
mod facts;
mod launch;
pub mod release;
pub mod source;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::release::Release;
pub use self::{
    facts::EngineFacts,
    launch::{Launch, check_version},
};
use crate::{
    base::{
        limits::{self, check_name, within},
        text::Invalid,
    },
    fleet::{agent::Agent, selector::Selector},
    spec::{
        model::{Format, Model, ModelFile, ModelSource},
        settings::{Setting, Settings},
        speculation,
    },
};

pub type Variables = BTreeMap<String, String>;

/// An engine with one choice of settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    pub kind: String,
    pub label: String,
    pub launch: Launch,
    pub settings: Settings,
    pub env: Variables,
    pub overrides: Vec<Override>,
    pub abilities: Abilities,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// The files for each value of the setting `draft_model`, here or in an override.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub draft_models: BTreeMap<String, ModelSource>,
    /// The options for a build from source.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cmake: Variables,
    /// The release that agents try before the package. Only a plan that names no build has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred_release: Option<Release>,
}

/// Changes to an engine that apply only on the agents that match a selector in `agents`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub agents: Vec<Selector>,
    pub launch: Option<Launch>,
    pub settings: Settings,
    pub env: Variables,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cmake: Variables,
    /// Replaces the engine's, if the override has a `launch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred_release: Option<Release>,
}

impl Engine {
    /// An engine that is labelled with its kind, and has no settings and no abilities.
    pub fn new(kind: &str, launch: Launch) -> Self {
        Self {
            kind: kind.to_owned(),
            label: kind.to_owned(),
            launch,
            settings: Settings::new(),
            env: Variables::new(),
            overrides: Vec::new(),
            abilities: Abilities::default(),
            args: Vec::new(),
            draft_models: BTreeMap::new(),
            cmake: Variables::new(),
            preferred_release: None,
        }
    }

    /// Returns the engine as `agent` runs it, with the matching overrides applied. The agent's
    /// registered build replaces a package whose version the plan did not pin.
    pub fn on(&self, agent: &Agent) -> Self {
        let mut engine = Self { overrides: Vec::new(), ..self.clone() };
        for change in &self.overrides {
            if change.agents.iter().any(|selector| selector.matches(agent)) {
                engine.apply(change);
            }
        }
        let registered = agent.inventory.registered.iter().find(|build| build.engine == self.kind);
        if let (Launch::Package { pinned: false, .. }, Some(registered)) =
            (&engine.launch, registered)
        {
            engine.launch = Launch::Registered { name: registered.name.clone() };
        }
        engine.drop_unused();
        // Each job stores its engine, so the builds for other platforms are left out.
        if let Some(release) = &mut engine.preferred_release {
            release.builds.retain(|build| build.platform == agent.inventory.platform);
        }
        // A phone has no package to fall back on.
        let suits_phone =
            |release: &mut Release| agent.hardware.phone.is_some() && !release.builds.is_empty();
        if let Some(release) = engine.preferred_release.take_if(suits_phone) {
            engine.launch = Launch::Release(release);
        }
        engine
    }

    pub(crate) fn apply(&mut self, change: &Override) {
        if let Some(launch) = &change.launch {
            self.launch = launch.clone();
            self.preferred_release = change.preferred_release.clone();
        }
        self.settings.extend(change.settings.clone());
        self.env.extend(change.env.clone());
        self.cmake.extend(change.cmake.clone());
        arguments::merge(&mut self.args, &change.args);
    }

    /// The engine as it runs with no override, and with each one alone.
    pub(crate) fn configurations(&self) -> impl Iterator<Item = Self> {
        let base = Self { overrides: Vec::new(), ..self.clone() };
        std::iter::once(None).chain(self.overrides.iter().map(Some)).map(move |change| {
            let mut engine = base.clone();
            if let Some(change) = change {
                engine.apply(change);
            }
            engine.drop_unused();
            engine
        })
    }

    /// The files of the draft model, if the settings name one.
    pub fn draft_model(&self) -> Option<&ModelSource> {
        self.draft_models.get(Setting::DraftModel.word_in(&self.settings)?)
    }

    fn drop_unused(&mut self) {
        speculation::drop_unused(&mut self.settings);
        let name = Setting::DraftModel.word_in(&self.settings);
        self.draft_models.retain(|other, _| Some(other.as_str()) == name);
        if !matches!(self.launch, Launch::Source(_)) {
            self.cmake.clear();
        }
        if !matches!(self.launch, Launch::Package { .. }) {
            self.preferred_release = None;
        }
    }

    /// The engine's own launch, and those of its overrides.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let others = self.overrides.iter().filter_map(|change| change.launch.as_ref());
        std::iter::once(&self.launch).chain(others)
    }

    /// The archives of the engine's releases, and the snapshots of its source.
    pub fn build_files(&self) -> Vec<&ModelFile> {
        let mut files = Vec::from_iter(self.preferred_release.iter().flat_map(Release::archives));
        for launch in self.launches() {
            match launch {
                Launch::Release(release) => files.extend(release.archives()),
                Launch::Source(source) => files.extend(&source.snapshot),
                _ => {}
            }
        }
        files
    }

    pub fn launches_mut(&mut self) -> impl Iterator<Item = &mut Launch> {
        let others = self.overrides.iter_mut().filter_map(|change| change.launch.as_mut());
        std::iter::once(&mut self.launch).chain(others)
    }

    /// Gives each setting its standard spelling, such as `false` for "off".
    pub(crate) fn standardize(&mut self) -> Result<(), Invalid> {
        let overrides = self.overrides.iter_mut().flat_map(|change| &mut change.settings);
        for (setting, value) in self.settings.iter_mut().chain(overrides) {
            *value = setting.check(value.clone())?;
        }
        Ok(())
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_name(&self.kind)?;
        check_name(&self.label)?;
        for change in &self.overrides {
            check_configuration(change.launch.as_ref(), &change.settings, &change.env)?;
            arguments::check(&change.args)?;
            check_cmake(&change.cmake)?;
            change.preferred_release.iter().try_for_each(Release::check)?;
        }
        check_configuration(Some(&self.launch), &self.settings, &self.env)?;
        arguments::check(&self.args)?;
        check_cmake(&self.cmake)?;
        self.preferred_release.iter().try_for_each(Release::check)?;
        speculation::check(&self.settings)?;
        self.check_draft_models()
    }

    fn check_draft_models(&self) -> Result<(), Invalid> {
        for source in self.draft_models.values() {
            within("a draft model's files", source.files.len(), &(1..=limits::MODEL_FILES))?;
            source.files.iter().try_for_each(ModelFile::check)?;
        }
        let overridden = self.overrides.iter().map(|change| &change.settings);
        let all = overridden.chain([&self.settings]);
        let mut names = all.filter_map(|settings| Setting::DraftModel.word_in(settings));
        match names.find(|name| !self.draft_models.contains_key(*name)) {
            Some(name) => Err(Invalid(format!("`draft_models` has no files for {name}"))),
            None => Ok(()),
        }
    }
}

fn check_configuration(
    launch: Option<&Launch>,
    settings: &Settings,
    env: &Variables,
) -> Result<(), Invalid> {
    if let Some(launch) = launch {
        launch.check()?;
    }
    for (setting, value) in settings {
        setting.check(value.clone())?;
    }
    within("the number of variables", env.len(), &(0..=limits::VARIABLES))?;
    env.iter().try_for_each(|(name, value)| check_variable(name, value))
}

fn check_cmake(options: &Variables) -> Result<(), Invalid> {
    within("the number of CMake options", options.len(), &(0..=limits::VARIABLES))?;
    options.iter().try_for_each(|(name, value)| source::check_cmake_option(name, value))
}

impl Model {
    /// [`Model::conversion_to`], for the format that `engine` loads.
    pub fn conversion_for(&self, engine: &Engine, source: &ModelSource) -> Option<&str> {
        self.conversion_to(engine.abilities.format?, source)
    }
}

/// What an engine can do when an agent starts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    pub format: Option<Format>,
    pub split_files: bool,
    pub cache_off: bool,
    pub native: bool,
    pub native_depth: bool,
    #[serde(default)]
    pub images: bool,
    #[serde(default)]
    pub embeddings: bool,
    #[serde(default)]
    pub rerank: bool,
}

pub(crate) fn check_variable(name: &str, value: &str) -> Result<(), Invalid> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Err(Invalid(format!("`{name}` is not the name of an environment variable")));
    }
    if value.contains(char::is_control) || name.len() + value.len() > limits::VARIABLE_BYTES {
        return Err(Invalid(format!("the value of {name} must be one line of at most 4 KiB")));
    }
    Ok(())
}
