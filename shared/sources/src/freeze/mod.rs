//! Freezes a plan: pins its models and engine versions and reads its prompts, so that no later
//! change to a file or a repository changes the run.
//!
//! Freezing prints nothing. It reports progress through a [`Reporter`], and returns notices in
//! [`Frozen`]. Model files and data sets are read on tokio's blocking threads.

mod dataset;
mod draft;
mod fit;
mod header;
mod images;
mod loadable;
mod local_model;
mod mode;
mod model;
mod prompts;
mod refresh;
#[cfg(test)]
mod tests;
mod trace;
mod version;

use std::path::PathBuf;

use regatta_shared::{
    base::{
        digest::Digest,
        limits,
        text::{self, Invalid},
    },
    plan::{HubReference, Located, Plan, PlanError},
    spec::{engine::source::Source, rounds::DEFAULT_REMEASURE, run::RunSpec},
};
use tempfile::TempDir;

pub use self::{mode::Mode, refresh::Refreshed};
use crate::{
    cache::Cache,
    catalog::Catalog,
    hub::{Hub, Lister, Listing},
    localmaxxing::Site,
    lookup::Lookup,
    progress::Reporter,
};

/// Freezes one plan.
pub struct Freezer<'a> {
    mode: Mode<'a>,
    cache: &'a Cache,
    catalog: &'a dyn Catalog,
    progress: &'a Reporter,
    hub: Hub,
    localmaxxing_url: String,
    /// Holds the prompt artifacts.
    scratch: TempDir,
    scratch_bytes: u64,
    files: Vec<(Digest, PathBuf)>,
    /// Each source as the plan names it, and as it was pinned.
    sources: Vec<(Source, Source)>,
    notices: Vec<String>,
}

pub struct Frozen {
    pub spec: RunSpec,
    /// The file of each artifact that the spec names. Dropping `Frozen` deletes the prompt files.
    pub files: Vec<(Digest, PathBuf)>,
    /// What the user should know, such as how many entries of a data set were skipped.
    pub notices: Vec<String>,
    /// Each model's name and the most tokens that it holds. They are read only for a trace.
    max_contexts: Vec<(String, u64)>,
    _scratch: TempDir,
}

impl<'a> Freezer<'a> {
    /// Reads the settings for the Hub and LocalMaxxing from the environment.
    pub fn new(
        mode: Mode<'a>,
        cache: &'a Cache,
        catalog: &'a dyn Catalog,
        progress: &'a Reporter,
    ) -> std::io::Result<Self> {
        Ok(Self {
            mode,
            cache,
            catalog,
            progress,
            hub: Hub::from_env(),
            localmaxxing_url: Site::configured_url(),
            scratch: TempDir::new()?,
            scratch_bytes: 0,
            files: Vec::new(),
            sources: Vec::new(),
            notices: Vec::new(),
        })
    }

    /// Freezes `plan`, which was parsed from `plan_text`. The run gets `default_name` if the plan
    /// has no `name`.
    ///
    /// A mistake in the plan comes back as a [`PlanError`], or as an [`Invalid`] if it has no
    /// single place. Any other error is a fault of the network or of this machine.
    pub async fn freeze(
        mut self,
        plan: Plan,
        plan_text: &str,
        default_name: &str,
    ) -> anyhow::Result<Frozen> {
        let mut workloads = Vec::new();
        for workload in plan.workloads {
            workloads.push(self.freeze_workload(workload).await?);
        }
        let mut models = Vec::new();
        for model in plan.models {
            models.push(self.freeze_model(model, &plan.engines).await?);
        }
        let mut engines = Vec::new();
        for mut engine in plan.engines {
            self.freeze_draft_models(&mut engine).await?;
            engines.push(self.pin_engine(engine).await?);
        }
        let default_name = text::shorten(&text::one_line(default_name), limits::NAME_CHARS);
        let spec = RunSpec {
            name: plan.name.unwrap_or(default_name),
            rounds: plan.rounds,
            auto_rounds: plan.auto_rounds,
            remeasure: plan.remeasure.unwrap_or(DEFAULT_REMEASURE),
            agents: plan.agents,
            models,
            engines,
            workloads,
            canary: plan.canary,
            devices: plan.devices,
            side_by_side: plan.side_by_side,
            share_load: plan.share_load,
            guard: plan.guard,
            spread: false,
            plan: plan_text.to_owned(),
        };
        spec.check()?;
        let mut max_contexts = Vec::new();
        if spec.workloads.iter().any(|workload| workload.trace().is_some()) {
            for model in &spec.models {
                let tokens = self.find_max_context(model).await;
                max_contexts.extend(tokens.map(|tokens| (model.name.clone(), tokens)));
            }
        }
        Ok(Frozen {
            spec,
            files: self.files,
            notices: self.notices,
            max_contexts,
            _scratch: self.scratch,
        })
    }

    async fn list_repository(&mut self, reference: &HubReference) -> anyhow::Result<Listing> {
        let lister = Lister {
            hub: &self.hub,
            cache: self.cache,
            progress: self.progress,
            model_hosts_only: self.mode.is_coordinator(),
        };
        let Lookup { value, notice } = lister.list(reference).await?;
        self.add_notice(notice);
        Ok(value)
    }

    /// A sweep repeats the same lookup, so a notice that is already there is not added again.
    fn add_notice(&mut self, notice: Option<String>) {
        if let Some(notice) = notice
            && !self.notices.contains(&notice)
        {
            self.notices.push(notice);
        }
    }
}

/// Describes a mistake with its line and column, for a caller that cannot draw the plan's text.
pub fn describe_mistake(mistake: &PlanError, plan_text: &str) -> String {
    let Some(before) = mistake.span.as_ref().and_then(|span| plan_text.get(..span.start)) else {
        return mistake.message.clone();
    };
    let line = 1 + before.matches('\n').count();
    let column = 1 + before.chars().rev().take_while(|character| *character != '\n').count();
    format!("line {line}, column {column}: {}", mistake.message)
}

/// Turns a failed lookup into a mistake at `place`, unless the network is at fault.
fn locate_error<T>(place: &Located<T>, error: anyhow::Error) -> anyhow::Error {
    if error.is::<Invalid>() { place.error(error).into() } else { error }
}
