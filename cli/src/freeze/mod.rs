//! Freezes a plan: pins its models and versions and reads its prompts, so that nothing that happens
//! to a file or a repository afterwards changes the run.

mod model;
mod prompts;

use std::{
    fs::File,
    io::Read as _,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use regatta_agent::provision::{Cache, conda};
use regatta_shared::{
    digest::Digest,
    engine::{Engine, Launch},
    limits,
    plan::{self, LATEST, Located, Plan, PlanError},
    run::RunSpec,
    text::{self, Invalid},
};
use tempfile::TempDir;

use crate::{failure, places};

/// A plan's text, and what is needed to make sense of it.
pub(crate) struct PlanText {
    /// For messages.
    pub(crate) origin: String,
    pub(crate) text: String,
    /// Its paths are relative to this.
    pub(crate) folder: PathBuf,
}

pub(crate) struct Frozen {
    pub(crate) spec: RunSpec,
    /// The files behind the spec's artifacts.
    pub(crate) files: Vec<(Digest, PathBuf)>,
    _scratch: TempDir,
}

struct Freezer<'a> {
    plan: &'a PlanText,
    cache: Cache,
    scratch: TempDir,
    files: Vec<(Digest, PathBuf)>,
}

impl PlanText {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let (origin, mut bytes) = (path.display().to_string(), Vec::new());
        let read = File::open(path)
            .and_then(|file| file.take(limits::PLAN_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Invalid(format!("cannot read the plan {origin}: {error}")))?;
        let text = plan::decode(&bytes).map_err(|error| failure::in_plan(&error, &origin, ""))?;
        Ok(Self { text: text.to_owned(), folder: path.parent().unwrap_or(path).to_owned(), origin })
    }

    pub(crate) async fn freeze(&self) -> anyhow::Result<Frozen> {
        self.try_freeze().await.map_err(|error| match error.downcast_ref::<PlanError>() {
            Some(mistake) => failure::in_plan(mistake, &self.origin, &self.text),
            None => error,
        })
    }

    /// The cheapest checks come first, and those that need the network last.
    async fn try_freeze(&self) -> anyhow::Result<Frozen> {
        let plan = Plan::parse(&self.text, &regatta_agent::catalog())?;
        let mut freezer = Freezer {
            plan: self,
            cache: places::cache()?,
            scratch: TempDir::new()?,
            files: Vec::new(),
        };
        let workloads = plan.workloads.into_iter().map(|workload| freezer.workload(workload));
        let workloads = workloads.collect::<anyhow::Result<_>>()?;
        let (mut models, mut engines, mut offers) = (Vec::new(), Vec::new(), Vec::new());
        for model in plan.models {
            models.push(freezer.model(model).await?);
        }
        for engine in plan.engines {
            engines.push(freezer.engine(engine, &mut offers).await?);
        }
        let stem = Path::new(&self.origin).file_stem().unwrap_or_default().to_string_lossy();
        let name =
            plan.name.unwrap_or_else(|| text::shorten(&text::one_line(&stem), limits::NAME_CHARS));
        let (rounds, agents) = (plan.rounds, plan.agents);
        let spec =
            RunSpec { name, rounds, agents, models, engines, workloads, plan: self.text.clone() };
        spec.check()?;
        Ok(Frozen { spec, files: freezer.files, _scratch: freezer.scratch })
    }
}

/// The versions of each package that has been looked up.
type Offers = Vec<(&'static str, Vec<(String, Vec<String>)>)>;

impl Freezer<'_> {
    fn path(&self, written: &str) -> PathBuf {
        match written.strip_prefix("~/").zip(dirs::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.plan.folder.join(written),
        }
    }

    /// Finds out which platforms have a version other than the usual one, and which is the latest.
    async fn engine(&self, engine: Located<Engine>, offers: &mut Offers) -> anyhow::Result<Engine> {
        let kind = regatta_agent::catalog().into_iter().find(|kind| kind.name == engine.value.kind);
        let (Launch::Package { version, platforms }, Some(private)) =
            (&engine.value.launch, kind.and_then(|it| it.private))
        else {
            return Ok(engine.value);
        };
        if !platforms.is_empty() {
            return Ok(engine.value);
        }
        let package = private.package;
        if offers.iter().all(|(known, _)| *known != package) {
            let offline = || {
                let here = conda::installed_versions(&self.cache, package).contains(version);
                here.then(|| vec![(version.clone(), vec![conda::platform().to_owned()])])
            };
            match conda::versions(&self.cache, package).await {
                Ok(versions) => offers.push((package, versions)),
                Err(error) => {
                    let only = offline()
                        .ok_or(error)
                        .with_context(|| format!("cannot look up {package} {version}"))?;
                    return choose(engine, package, &only);
                }
            }
        }
        let known = offers.iter().find(|(known, _)| *known == package);
        choose(engine, package, known.map_or(&[], |(_, versions)| versions))
    }
}

fn choose(
    engine: Located<Engine>,
    package: &str,
    versions: &[(String, Vec<String>)],
) -> anyhow::Result<Engine> {
    let is_wanted = |offered: &str| matches!(&engine.value.launch, Launch::Package { version, .. } if version == offered || version == LATEST);
    let Some((version, platforms)) =
        versions.iter().rfind(|(offered, _)| is_wanted(offered)).cloned()
    else {
        let newest: Vec<_> =
            versions.iter().rev().take(12).map(|(version, _)| version.as_str()).collect();
        let message = format!(
            "conda-forge has no such version of {package}; the newest are {}",
            newest.join(", ")
        );
        return Err(engine.error(message).into());
    };
    Ok(Engine { launch: Launch::Package { version, platforms }, ..engine.value })
}
