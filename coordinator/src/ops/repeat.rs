//! Repeats a run, with the same spec, agents and builds.

use std::collections::BTreeSet;

use regatta_shared::{
    base::limits,
    queue::{jobs::Job, repeat},
};

use crate::{error::Result, ops::Coordinator};

impl Coordinator {
    /// Returns the new run's id.
    pub(crate) async fn repeat(&self, run: &str) -> Result<String> {
        // The spec may have come from an archive, so it is checked like a submitted one.
        let mut spec = self.store.spec(run).await?.standardized()?;
        let first_jobs = self.store.jobs_of(run).await?;
        let mut seen = BTreeSet::new();
        let names = first_jobs.iter().flat_map(Job::agents).filter(|name| seen.insert(*name));
        spec.agents = names.map(|name| name.parse()).collect::<Result<_, _>>()?;
        let agents = self.agents_for(&spec).await?;
        let first_results = self.store.results(run, 0, limits::JOBS).await?;
        repeat::pin_builds(&mut spec, &first_jobs, &first_results, &agents)?;
        self.submit(&spec).await
    }
}
