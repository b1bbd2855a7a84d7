//! Resolves again what a frozen plan names as `latest` or by a branch.
//!
//! Everything else stays as it was frozen: prompts, draft models, and files from the plan's
//! author. So a schedule keeps one history, and a coordinator needs none of the author's files.

use anyhow::ensure;
use regatta_shared::{
    base::text::Invalid,
    plan::{LATEST, Located, Plan, PlannedModel, Reference},
    spec::{
        engine::{Engine, Launch, source::is_commit},
        model::Model,
        run::RunSpec,
    },
};

use super::Freezer;

pub struct Refreshed {
    pub spec: RunSpec,
    /// Whether the plan names anything that a later refresh could find changed.
    pub can_move: bool,
    pub notices: Vec<String>,
}

impl Freezer<'_> {
    /// `plan` is the one that `spec` was frozen from. Errors are as for [`Freezer::freeze`].
    pub async fn refresh(mut self, plan: Plan, mut spec: RunSpec) -> anyhow::Result<Refreshed> {
        ensure!(
            plan.models.len() == spec.models.len() && plan.engines.len() == spec.engines.len(),
            Invalid::new("the spec was not frozen from the plan that it holds")
        );
        let mut can_move = false;
        for (planned, model) in plan.models.into_iter().zip(&mut spec.models) {
            if model_can_move(&planned, model) {
                can_move |= self.refresh_model(planned, model, &plan.engines).await;
            }
        }
        for (planned, engine) in plan.engines.iter().zip(&mut spec.engines) {
            let written: Vec<_> = planned.value.launches().collect();
            let launches: Vec<_> = engine.launches_mut().collect();
            for (written, launch) in written.into_iter().zip(launches) {
                if launch_can_move(written) {
                    *launch = self.pin_alone(planned, written).await?.launch;
                    can_move = true;
                } else if let Launch::Source(source) = written
                    && source.is_folder()
                {
                    self.add_notice(Some(format!(
                        "{} is a folder, so every run builds it as it was when the schedule was \
                         added; give a git URL to follow a branch",
                        source.repository
                    )));
                }
            }
            // A schedule that was added while GitHub was down must not keep its fallback for ever.
            if engine
                .preferred_release
                .as_ref()
                .is_some_and(|release| release.unavailable.is_some())
            {
                let pinned = self.pin_alone(planned, &planned.value.launch).await?;
                engine.preferred_release = pinned.preferred_release;
            }
        }
        spec.check()?;
        Ok(Refreshed { spec, can_move, notices: self.notices })
    }

    /// Returns false if the model has to stay as it is. That is no error, because the agents may
    /// have a route to the Hub or a token that this machine lacks.
    async fn refresh_model(
        &mut self,
        planned: PlannedModel,
        model: &mut Model,
        engines: &[Located<Engine>],
    ) -> bool {
        match self.freeze_model(planned, engines).await {
            Ok(fresh) => {
                *model = fresh;
                true
            }
            Err(error) => {
                let name = &model.name;
                self.add_notice(Some(format!("{name} stays as it was last resolved: {error:#}")));
                false
            }
        }
    }

    /// Pins one launch alone, so that the engine's others cause no lookup.
    async fn pin_alone(
        &mut self,
        planned: &Located<Engine>,
        launch: &Launch,
    ) -> anyhow::Result<Engine> {
        let value = Engine::new(&planned.value.kind, launch.clone());
        self.pin_engine(Located { value, span: planned.span.clone() }).await
    }
}

fn model_can_move(planned: &PlannedModel, frozen: &Model) -> bool {
    let mut files = frozen.sources.iter().flat_map(|source| &source.files);
    let is_named_loosely = |source: &Located<Reference>| match &source.value {
        Reference::Hub(hub) => !is_commit(&hub.revision),
        Reference::Library(_) => true,
        Reference::Url(_) | Reference::Path(_) => false,
    };
    planned.sha256.is_none()
        && planned.sources.iter().any(is_named_loosely)
        && files.all(|file| file.artifact().is_none())
}

fn launch_can_move(written: &Launch) -> bool {
    match written {
        Launch::Package { version, .. } => version == LATEST,
        Launch::Release(release) => release.tag == LATEST,
        Launch::Source(source) => {
            !source.is_folder() && !source.reference.as_deref().is_some_and(is_commit)
        }
        _ => false,
    }
}
