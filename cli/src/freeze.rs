//! Freezes a plan for the user, and shows the progress, notices and mistakes.

use std::{path::Path, time::Duration};

use indicatif::ProgressBar;
use regatta_agent::EngineCatalog;
use regatta_shared::{
    base::text::Invalid,
    plan::{Plan, PlanError},
};
pub(crate) use regatta_sources::freeze::Frozen;
use regatta_sources::{
    freeze::{Freezer, Mode},
    progress::Reporter,
};

use crate::{
    failure, places,
    plan_text::PlanText,
    render::{self, safe},
};

/// A phase that ends sooner than this may never be shown.
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

impl PlanText {
    pub(crate) async fn freeze(&self) -> anyhow::Result<Frozen> {
        self.freeze_plan(self.parse()?).await
    }

    /// Freezes a plan that was parsed from this text, and that the caller may have adjusted.
    pub(crate) async fn freeze_plan(&self, plan: Plan) -> anyhow::Result<Frozen> {
        let outcome = self.try_freeze(plan).await;
        let frozen = outcome.map_err(|error| match error.downcast_ref::<PlanError>() {
            Some(mistake) => failure::in_plan(mistake, &self.origin, &self.text),
            None => error,
        })?;
        for notice in &frozen.notices {
            render::note(render::paragraph("note: ", notice).trim_end());
        }
        Ok(frozen)
    }

    /// Freezes a plan, and leaves its mistake or its notices for the caller to show.
    pub(crate) async fn try_freeze(&self, mut plan: Plan) -> anyhow::Result<Frozen> {
        plan.remeasure = plan.remeasure.or(remeasure_from_env()?);
        let cache = places::cache()?;
        let catalog = EngineCatalog::new(cache.clone());
        let progress = Reporter::default();
        let mode = Mode::User { plan_folder: &self.folder };
        let freezer = Freezer::new(mode, &cache, &catalog, &progress)?;
        let default_name =
            Path::new(&self.origin).file_stem().unwrap_or_default().to_string_lossy();
        show_progress(&progress, freezer.freeze(plan, &self.text, &default_name)).await
    }
}

/// The default for plans that have no `remeasure`. It suits a machine that is never quiet.
fn remeasure_from_env() -> Result<Option<u32>, Invalid> {
    let text = std::env::var("REGATTA_REMEASURE").unwrap_or_default();
    let not_a_number = |_| Invalid::new("REGATTA_REMEASURE must be a whole number");
    (!text.is_empty()).then(|| text.parse().map_err(not_a_number)).transpose()
}

/// Runs `work` under a progress bar. If stderr is not a terminal, prints a line for each phase.
pub(crate) async fn show_progress<T>(reporter: &Reporter, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let bar = ProgressBar::new(0);
    let mut last_phase = String::new();
    loop {
        if let Ok(outcome) = tokio::time::timeout(REDRAW_INTERVAL, &mut work).await {
            bar.finish_and_clear();
            return outcome;
        }
        let progress = reporter.now();
        render::progress::draw(&bar, &progress, &progress.phase);
        if bar.is_hidden() && !progress.phase.is_empty() && progress.phase != last_phase {
            render::note(&safe(&progress.phase));
        }
        last_phase = progress.phase;
    }
}
