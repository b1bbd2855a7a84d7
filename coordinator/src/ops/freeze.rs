//! Freezes plans for remote clients, and resolves the plans of schedules again.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context as _;
use regatta_shared::{
    base::{digest::Digest, text::Invalid},
    plan::{self, Plan, PlanError, outline::Outline},
    spec::run::RunSpec,
};
use regatta_sources::{
    Cache,
    catalog::Catalog,
    freeze::{Freezer, Mode, Refreshed, describe_mistake},
    progress::Reporter,
};
use tempfile::TempDir;
use tokio::{fs::File, io::AsyncReadExt as _, sync::Semaphore, time::timeout};

use super::Coordinator;
use crate::error::{Error, Result, invalid};

/// Each plan may download gigabytes of data sets.
const MAX_PLANS_AT_ONCE: usize = 2;
const MAX_MINUTES: u64 = 10;
/// Less than the 2 minutes for which the CLI waits.
const MAX_REFRESH_SECONDS: u64 = 100;
const BUFFER_BYTES: usize = 256 << 10;
/// The name of a run whose plan has no `name`.
const DEFAULT_NAME: &str = "plan";

pub(crate) struct PlanFreezer {
    coordinator: Coordinator,
    catalog: Arc<dyn Catalog>,
    permits: Semaphore,
}

pub(crate) struct FrozenPlan {
    pub(crate) spec: RunSpec,
    pub(crate) notices: Vec<String>,
}

impl PlanFreezer {
    pub(crate) fn new(coordinator: Coordinator, catalog: Arc<dyn Catalog>) -> Self {
        Self { coordinator, catalog, permits: Semaphore::new(MAX_PLANS_AT_ONCE) }
    }

    /// Freezes the plan, and stores its prompts as artifacts.
    pub(crate) async fn freeze(&self, plan_text: &str) -> Result<FrozenPlan> {
        let _permit = self.permits.try_acquire().map_err(|_| {
            Error::Full(format!(
                "the coordinator is already freezing {MAX_PLANS_AT_ONCE} plans; try again later"
            ))
        })?;
        let freezing = self.within_allowed_hosts(self.try_freeze(plan_text));
        let freezing = timeout(Duration::from_secs(60 * MAX_MINUTES), freezing);
        let outcome = freezing.await.with_context(|| {
            format!("freezing took over {MAX_MINUTES} minutes; submit the plan with `regatta run`")
        });
        outcome.flatten().map_err(|error| classify(error, plan_text))
    }

    pub(crate) fn outline(&self, plan_text: &str, edits: &[String]) -> Result<Outline> {
        Ok(Outline::of(plan_text, edits, &self.catalog.kinds())?)
    }

    /// Resolves again what the spec's plan names as `latest` or by a branch.
    pub(crate) async fn refresh(&self, spec: RunSpec) -> Result<Refreshed> {
        // A program may build a spec without any plan.
        if spec.plan.is_empty() {
            return Ok(Refreshed { spec, can_move: false, notices: Vec::new() });
        }
        let plan_text = spec.plan.clone();
        let refreshing = self.within_allowed_hosts(self.try_refresh(spec));
        let outcome = timeout(Duration::from_secs(MAX_REFRESH_SECONDS), refreshing).await;
        let outcome = outcome
            .with_context(|| format!("resolving the plan took over {MAX_REFRESH_SECONDS} s"));
        outcome.flatten().map_err(|error| classify(error, &plan_text))
    }

    async fn within_allowed_hosts<T>(&self, work: impl Future<Output = T>) -> T {
        self.coordinator.fleet_settings.allowed_hosts.enforce(Box::pin(work)).await
    }

    async fn try_refresh(&self, spec: RunSpec) -> anyhow::Result<Refreshed> {
        let _permit = self.permits.acquire().await?;
        let plan = Plan::parse(&spec.plan, &self.catalog.kinds())?;
        let downloads = self.download_folder()?;
        let cache = Cache::open(downloads.path())?;
        let progress = Reporter::default();
        let freezer = Freezer::new(Mode::Coordinator, &cache, &*self.catalog, &progress)?;
        freezer.refresh(plan, spec).await
    }

    /// Downloads are deleted after each plan, so that they cannot fill the coordinator's disk.
    fn download_folder(&self) -> std::io::Result<TempDir> {
        TempDir::with_prefix_in("freezing-", &self.coordinator.home)
    }

    async fn try_freeze(&self, plan_text: &str) -> anyhow::Result<FrozenPlan> {
        let plan_text = &plan::read_text(plan_text.as_bytes())?;
        let plan = Plan::parse(plan_text, &self.catalog.kinds())?;
        let downloads = self.download_folder()?;
        let cache = Cache::open(downloads.path())?;
        let progress = Reporter::default();
        let freezer = Freezer::new(Mode::Coordinator, &cache, &*self.catalog, &progress)?;
        let frozen = freezer.freeze(plan, plan_text, DEFAULT_NAME).await?;
        for (digest, path) in &frozen.files {
            self.store_artifact(*digest, path).await?;
        }
        Ok(FrozenPlan { spec: frozen.spec, notices: frozen.notices })
    }

    async fn store_artifact(&self, digest: Digest, path: &Path) -> Result<()> {
        let mut file = File::open(path).await?;
        let size_bytes = file.metadata().await?.len();
        let mut upload = self.coordinator.artifacts.begin(digest, size_bytes).await?;
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = file.read(&mut buffer).await? {
            upload.write(&buffer[..count]).await?;
        }
        upload.finish().await
    }
}

/// Tells a mistake in the plan from a fault of the coordinator or of a host that it called.
fn classify(error: anyhow::Error, plan_text: &str) -> Error {
    if let Some(mistake) = error.downcast_ref::<PlanError>() {
        return invalid(describe_mistake(mistake, plan_text.trim_start_matches('\u{feff}')));
    }
    if error.is::<Invalid>() {
        return invalid(format!("{error:#}"));
    }
    error.downcast().unwrap_or_else(|error| Error::Upstream(format!("{error:#}")))
}
