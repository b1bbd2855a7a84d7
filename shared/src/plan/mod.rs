//! Parses a plan's TOML, checks it, and expands its sweeps.
//!
//! A parsed plan still refers to files and repositories. Freezing resolves those into a `RunSpec`,
//! which needs I/O and so happens outside this crate. A [`Located`] value lets freezing report an
//! error at its place in the plan.

mod canary;
mod edit;
mod encoding;
mod engine;
mod error;
mod guard;
mod images;
mod launch;
mod lengths;
mod model;
pub mod outline;
mod reference;
mod rounds;
pub mod shipped;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod workload;

pub use edit::Edit;
pub use encoding::read_text;
pub use error::{Located, PlanError};
pub use launch::LATEST;
pub use model::PlannedModel;
pub use reference::{HubReference, LibraryReference, Reference};
use table::Table;
pub use workload::{Listing, PlannedWorkload};

use crate::{
    base::limits,
    fleet::selector::Selector,
    spec::{
        canary::Canary,
        engine::Engine,
        engine_kind::EngineKind,
        rounds::AutoRounds,
        run::{Guard, check_sharing},
    },
};

/// Starts a `dataset` that names one of LocalMaxxing's canonical prompts.
pub(crate) const CANONICAL_SCHEME: &str = "localmaxxing://";

#[derive(Debug)]
pub struct Plan {
    pub name: Option<String>,
    /// With `auto_rounds`, the rounds before the first look.
    pub rounds: u32,
    pub auto_rounds: Option<AutoRounds>,
    pub remeasure: Option<u32>,
    pub agents: Vec<Selector>,
    pub models: Vec<PlannedModel>,
    /// Each engine's span points to its version, which freezing may fail to find.
    pub engines: Vec<Located<Engine>>,
    pub workloads: Vec<PlannedWorkload>,
    pub canary: Option<Canary>,
    pub devices: Vec<String>,
    pub side_by_side: bool,
    pub share_load: bool,
    pub guard: Guard,
}

impl Plan {
    pub fn parse(text: &str, catalog: &[EngineKind]) -> Result<Self, PlanError> {
        let document = syntax::parse(text)?;
        let plan = Table::root(document.get_ref());
        plan.allow(&[
            "name",
            "rounds",
            "max_rounds",
            "margin",
            "remeasure",
            "agents",
            "share_load",
            "model",
            "engine",
            "workload",
            "canary",
            "devices",
            "side_by_side",
            "guard",
        ])?;
        let name = plan.name()?;
        let (rounds, auto_rounds) = rounds::read(&plan)?;
        let remeasure = plan.count("remeasure", &limits::REMEASURE)?;
        let agents = plan.selectors()?;
        let canary =
            plan.has("canary").then(|| canary::read(&plan.table("canary")?)).transpose()?;
        let devices: Vec<_> = plan
            .texts("devices")?
            .iter()
            .map(|device| device.value.trim().to_lowercase())
            .collect();
        let side_by_side = plan.flag("side_by_side")?.unwrap_or(false);
        if side_by_side && devices.is_empty() {
            return Err(plan.place("side_by_side").error("this needs `devices`, such as \"each\""));
        }
        let guard = guard::read(&plan.table("guard")?)?;
        let engines = engine::read_all(&plan.sections("engine")?, catalog)?;
        let share_load = plan.flag("share_load")?.unwrap_or(false);
        if share_load {
            check_sharing(engines.iter().map(|engine| &engine.value), &devices)
                .map_err(|invalid| plan.place("share_load").error(invalid.0))?;
        }
        let needs_files = engines.iter().all(|engine| engine.value.launch.url().is_none());
        let models = model::read_all(&plan.sections("model")?, needs_files)?;
        let workloads = workload::read_all(&plan.sections("workload")?)?;

        let cases = models.len() * engines.len() * workloads.len();
        if cases > limits::CASES {
            return Err(PlanError::of_file(format!(
                "the plan has {cases} cases and a run holds at most {}; sweep less",
                limits::CASES
            )));
        }
        Ok(Self {
            name,
            rounds,
            auto_rounds,
            remeasure,
            agents,
            models,
            engines,
            workloads,
            canary,
            devices,
            side_by_side,
            share_load,
            guard,
        })
    }
}

/// Numbers duplicate names: `fixed`, `fixed` become `fixed #1`, `fixed #2`.
fn number_duplicates(mut names: Vec<&mut String>) {
    let originals: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    for (position, name) in names.iter_mut().enumerate() {
        let count = |among: &[String]| among.iter().filter(|n| **n == originals[position]).count();
        if count(&originals) > 1 {
            name.push_str(&format!(" #{}", count(&originals[..=position])));
        }
    }
}
