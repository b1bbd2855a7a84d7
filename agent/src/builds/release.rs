//! Gets the build of an engine's own release that suits this machine, and proves that it runs.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use regatta_shared::{
    base::{digest::Digest, text},
    spec::{
        engine::release::{Backend, Release, ReleaseBuild},
        engine_kind::{PrivateKind, ReleaseInfo},
    },
};
use regatta_sources::{cache, download::Patience};
use serde::{Deserialize, Serialize};

use super::{Program, archive, conda, tools};
use crate::executor::Workspace;

/// A Mac compiles Metal's shaders the first time, which can take half a minute.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
/// Many more choices than the runs that an agent has under way can need.
const MAX_CHOICES_REMEMBERED: usize = 256;
const MAX_CAUSE_CHARS: usize = 400;

/// What a run's first round on this machine settled for.
#[derive(Clone, Serialize, Deserialize)]
enum Choice {
    /// The position among the builds that suit the machine.
    Build(usize),
    /// No build could be used, for this cause.
    Nothing(String),
}

pub(super) struct Installer<'a> {
    pub(super) workspace: &'a Workspace,
    pub(super) kind: PrivateKind,
    pub(super) release: &'a Release,
    pub(super) patience: Patience,
}

impl Installer<'_> {
    /// Returns the best build that runs, or else the cause why none does. All rounds of `run` get
    /// the answer of its first, so that a network that comes and goes cannot mix builds in a job.
    pub(super) async fn program(
        &self,
        run: Option<&str>,
    ) -> anyhow::Result<Result<Program, String>> {
        let cache = &self.workspace.cache;
        let builds = self.release.builds_for(conda::platform(), &self.workspace.gpus());
        let waiting =
            || self.workspace.progress.phase("waiting for another install on this machine");
        let _lock = cache::lock(cache.folder("release.lock"), waiting).await?;
        let note = Digest::of("release choices");
        let mut choices: Vec<(Digest, Choice)> = cache.read_note(note).unwrap_or_default();
        let key = Digest::of(
            serde_json::json!([run, self.release.tag, builds, self.patience == Patience::Short])
                .to_string(),
        );
        match choices.iter().find(|(known, _)| *known == key) {
            Some((_, Choice::Nothing(cause))) => return Ok(Err(cause.clone())),
            Some((_, Choice::Build(position))) => {
                let build = builds.get(*position).context("the cache's notes are damaged")?;
                let program = self.install(build, Patience::Long).await;
                return program.map(Ok).context("the build of the run's earlier rounds is gone");
            }
            None => {}
        }

        let found = self.first_that_runs(&builds).await;
        let choice = match &found {
            Ok((position, _)) => Some(Choice::Build(*position)),
            // With nothing to fall back on, the job fails, and a retry may have better luck.
            Err(cause) => {
                (self.patience == Patience::Short).then(|| Choice::Nothing(cause.clone()))
            }
        };
        if let Some(choice) = choice.filter(|_| run.is_some() && !builds.is_empty()) {
            choices.insert(0, (key, choice));
            choices.truncate(MAX_CHOICES_REMEMBERED);
            cache.write_note(note, &choices)?;
        }
        Ok(found.map(|(_, program)| program))
    }

    async fn first_that_runs(&self, builds: &[&ReleaseBuild]) -> Result<(usize, Program), String> {
        let mut causes = Vec::new();
        for (position, build) in builds.iter().enumerate() {
            match self.try_build(build).await {
                Ok(program) => return Ok((position, program)),
                Err(error) => {
                    let cause = text::shorten(&format!("{error:#}"), MAX_CAUSE_CHARS);
                    tracing::info!("cannot use {}: {cause}", self.subject(build));
                    causes.push(format!("{}: {cause}", build.name));
                }
            }
        }
        if causes.is_empty() {
            let no_build = "it lists no build for this machine with a SHA-256";
            causes.push(self.release.unavailable.as_deref().unwrap_or(no_build).to_owned());
        }
        Err(causes.join("; "))
    }

    async fn try_build(&self, build: &ReleaseBuild) -> anyhow::Result<Program> {
        let info = self.info()?;
        if build.backend == Backend::Rocm
            && info.needs_rocm
            && tools::gpu_compiler(Backend::Rocm).is_none()
        {
            bail!("ROCm is not installed");
        }
        let program = self.install(build, self.patience).await?;
        self.workspace.progress.phase(format!("trying {}", self.subject(build)));
        let process = program.executor.spawn(program.command().args(info.probe), None).await?;
        process.wait(PROBE_TIMEOUT).await?;
        // A GPU library that cannot load is skipped without an error.
        let needs_gpu = build.backend != Backend::Cpu
            && self.workspace.gpus().iter().any(|gpu| gpu.is_faster_than_cpu());
        ensure!(!needs_gpu || (info.may_see_gpu)(&process.log()), "it finds no GPU");
        Ok(program)
    }

    async fn install(&self, build: &ReleaseBuild, patience: Patience) -> anyhow::Result<Program> {
        let Self { workspace, kind, release, .. } = *self;
        let description = format!("{} {} {}", kind.package, release.tag, build.identity());
        let folder = archive::install(workspace, &build.archives, &description, patience).await?;
        let mut program = archive::program_in(workspace, kind, &folder, description)?;
        let variables =
            self.info()?.variables.iter().filter(|(backend, ..)| *backend == build.backend);
        program.variables.extend(variables.map(|(_, name, value)| (name.into(), value.into())));
        Ok(program)
    }

    fn info(&self) -> anyhow::Result<&'static ReleaseInfo> {
        self.kind.build.releases.context("this engine has no releases")
    }

    fn subject(&self, build: &ReleaseBuild) -> String {
        format!("{} {} {}", self.kind.package, self.release.tag, build.name)
    }
}
