//! Freezes a plan for a bisection, and lists the versions or commits between its ends.

use anyhow::{bail, ensure};
use regatta_agent::EngineCatalog;
use regatta_shared::{
    base::text::{self, Invalid},
    plan::LATEST,
    spec::engine::{Engine, Launch},
    study::bisection::{Bisection, Revision},
};
use regatta_sources::{
    catalog::{Catalog as _, PackageVersion},
    progress::Reporter,
};

use crate::{
    freeze::{Frozen, show_progress},
    places,
    plan_text::PlanText,
};

const MAX_VERSIONS_SUGGESTED: usize = 20;

/// The frozen plan has its engine at the good end.
pub(super) async fn freeze_between(
    text: &PlanText,
    good: &str,
    bad: &str,
) -> anyhow::Result<(Frozen, Vec<Revision>)> {
    let mut plan = text.parse()?;
    let [engine] = &mut plan.engines[..] else {
        bail!(Invalid::new("a bisection has one engine, with no sweep or variant"));
    };
    let engine = &mut engine.value;
    Bisection::check_launch(&engine.launch)?;
    let catalog = EngineCatalog::new(places::cache()?);
    let mut revisions = Vec::new();
    if let Launch::Source(source) = &mut engine.launch {
        // With no ref, freezing would pack a folder's uncommitted changes, which no trial builds.
        source.reference = Some("HEAD".to_owned());
    } else {
        revisions = versions(&catalog, engine, good, bad).await?;
        *engine = Engine { label: engine.label.clone(), ..revisions[0].engine(engine) };
    }

    let mut frozen = text.freeze_plan(plan).await?;
    if let Launch::Source(source) = &mut frozen.spec.engines[0].launch {
        revisions = commits(&catalog, &source.repository, good, bad).await?;
        let snapshot = source.snapshot.as_ref().and_then(|file| file.digest);
        frozen.files.retain(|(digest, _)| Some(*digest) != snapshot);
        *source = source.at(&revisions[0].id);
    }
    Ok((frozen, revisions))
}

/// The list has at least its first end.
async fn commits(
    catalog: &EngineCatalog,
    repository: &str,
    good: &str,
    bad: &str,
) -> anyhow::Result<Vec<Revision>> {
    let progress = Reporter::default();
    let commits =
        show_progress(&progress, catalog.commits(repository, good, bad, &progress)).await?;
    let revisions = commits.into_iter().map(|commit| Revision {
        id: commit.hash,
        subject: Some(Revision::short_subject(&commit.subject)),
        platforms: Vec::new(),
    });
    Ok(revisions.collect())
}

/// The list has at least its first end.
async fn versions(
    catalog: &EngineCatalog,
    engine: &Engine,
    good: &str,
    bad: &str,
) -> anyhow::Result<Vec<Revision>> {
    let kind = catalog.kinds().into_iter().find(|kind| kind.name == engine.kind);
    let Some(kind) = kind.and_then(|kind| kind.private) else {
        bail!(Invalid(format!("{} has no versions", engine.kind)));
    };
    let all = catalog.versions(kind).await?;
    let first = position(&all, good)?;
    let last = position(&all, bad)?;
    ensure!(first <= last, Invalid::new("--good must be an older version than --bad"));
    let revisions = all[first..=last].iter().map(|package| Revision {
        id: package.version.clone(),
        subject: None,
        platforms: package.platforms.clone(),
    });
    Ok(revisions.collect())
}

/// Reads a version as a plan does: `b9222` and `v0.24.0` are the packages 9222 and 0.24.0.
fn position(all: &[PackageVersion], written: &str) -> Result<usize, Invalid> {
    let word = written.trim().to_lowercase();
    let version = word.trim_start_matches(['b', 'v']);
    let found = all.iter().rposition(|package| word == LATEST || package.version == version);
    found.ok_or_else(|| {
        let newest = all.iter().rev().take(MAX_VERSIONS_SUGGESTED).map(|package| &*package.version);
        Invalid(format!(
            "there is no version `{}`; the newest are {}. To search commits, give the engine a \
             `source`",
            text::shorten(written, 64),
            Vec::from_iter(newest).join(", ")
        ))
    })
}
