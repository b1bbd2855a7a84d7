//! Finds or installs the build that a plan asks for.

use std::{ffi::OsString, path::Path};

use anyhow::{Context as _, anyhow, bail};
use regatta_shared::{
    base::warning::{Code, Warning},
    fleet::{agent::Flavour, hardware::Accelerator},
    spec::{
        engine::{Engine, Launch, release::Release},
        engine_kind::{PrivateKind, Registry},
    },
};
use regatta_sources::{download::Patience, github::GITHUB};

use super::{
    OwnBuilds, Program, archive, conda, fingerprint::Fingerprint, image, phone, python,
    release::Installer, source,
};
use crate::{executor::Workspace, policy::Policy, process::find_on_path};

#[derive(Clone, Copy)]
pub(crate) struct Provisioner<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) policy: &'a Policy,
    pub(crate) own_builds: &'a OwnBuilds,
    /// The run that the task measures for. Absent for a preparation.
    pub(crate) run: Option<&'a str>,
}

impl Provisioner<'_> {
    /// Returns the build for a plan's engine. The adapter names the program; a plan never does.
    pub(crate) async fn engine(
        self,
        kind: PrivateKind,
        engine: &Engine,
    ) -> anyhow::Result<Program> {
        engine.check()?;
        (kind.build.check)(engine)?;
        self.policy.check_engine(engine, kind.build)?;
        let Self { workspace, own_builds, .. } = self;
        let mut program = match &workspace.phone {
            Some(executor) => phone::program(workspace, executor, own_builds, kind, engine).await?,
            None => self.on_this_machine(kind, engine).await?,
        };
        program
            .variables
            .extend(engine.env.iter().map(|(name, value)| (name.into(), value.into())));
        Ok(program)
    }

    async fn on_this_machine(self, kind: PrivateKind, engine: &Engine) -> anyhow::Result<Program> {
        Ok(match &engine.launch {
            Launch::Package { version, .. } => match &engine.preferred_release {
                Some(release) if release.is_meant_for(&self.workspace.gpus()) => {
                    self.release_or_package(kind, release, version).await?
                }
                _ => self.package(kind, version).await?,
            },
            Launch::Release(release) => match self.release(kind, release, Patience::Long).await? {
                Ok(program) => program,
                Err(cause) => bail!("cannot use {} {}: {cause}", kind.package, release.tag),
            },
            Launch::Source(source) => {
                source::program(self.workspace, kind, source, &engine.cmake).await?
            }
            Launch::Installed => {
                let path = find_on_path(kind.program)
                    .with_context(|| format!("{} is not on the agent's PATH", kind.program))?;
                let name = format!("{} on the PATH", kind.program);
                self.owners_build(kind, &name, &path, Vec::new()).await?
            }
            Launch::Registered { name } => {
                let own = self.own_builds.named(name, &engine.kind, false)?;
                self.owners_build(kind, name, &own.path, own.variables(kind.build).await?).await?
            }
            Launch::Archive { url, digest } if kind.has_releases => {
                archive::program(self.workspace, kind, url, *digest).await?
            }
            Launch::Image { reference } if kind.takes_image() => {
                image::program(self.workspace, kind, reference).await?
            }
            _ => bail!("{} cannot be started in that way", engine.kind),
        })
    }

    /// Returns the build of a version from the engine's registry.
    pub(crate) async fn package(self, kind: PrivateKind, version: &str) -> anyhow::Result<Program> {
        let Workspace { cache, progress, .. } = self.workspace;
        let flavour = flavour(self.workspace.gpus());
        let name = kind.package;
        // The best build comes first. A version may have none for the GPU, so a result names the
        // build that ran.
        let builds: &[_] = match flavour {
            Flavour::Cuda => &["cuda*", "vulkan*", "cpu*"],
            Flavour::Metal => &["mps*", "*"],
            Flavour::Vulkan => &["vulkan*", "cpu*"],
            Flavour::Cpu | Flavour::Unknown(_) => &["cpu*"],
        };
        let package = match kind.registry {
            Registry::CondaForge => {
                conda::install_from(&self.workspace.fetcher(), name, version, builds).await
            }
            Registry::Python => python::install(cache, kind, version, flavour, progress).await,
        };
        let package = package.with_context(|| {
            format!(
                "cannot install {name} {version} (`regatta engine add` offers a build of your own)"
            )
        })?;
        let path = package.prefix.join("bin").join(kind.program);
        let mut program = Program::new(self.workspace.executor(), kind.build, path, package.build);
        program.version = Some(version.to_owned());
        Ok(program)
    }

    /// The inner error is the cause why none of the release's builds can be used.
    async fn release(
        self,
        kind: PrivateKind,
        release: &Release,
        patience: Patience,
    ) -> anyhow::Result<Result<Program, String>> {
        Installer { workspace: self.workspace, kind, release, patience }.program(self.run).await
    }

    async fn release_or_package(
        self,
        kind: PrivateKind,
        release: &Release,
        version: &str,
    ) -> anyhow::Result<Program> {
        let cause = match self.release(kind, release, Patience::Short).await? {
            Ok(program) => return Ok(program),
            Err(cause) => cause,
        };
        let failure =
            format!("{}'s own release {} could not be used ({cause})", kind.package, release.tag);
        let mut program =
            self.package(kind, version).await.map_err(|error| anyhow!("{error:#}; {failure}"))?;
        let message = format!("{failure}, so conda-forge's slower package ran");
        let mut advice =
            "let this machine reach GitHub or a mirror (REGATTA_GITHUB_URL)".to_owned();
        if let (Some(info), Some(_)) = (kind.build.releases, kind.build.cmake) {
            advice += &format!(", or build for it with source = \"{GITHUB}/{}\"", info.repository);
        }
        program.fallback = Some(Warning::new(Code::FallbackBuild, message, advice));
        Ok(program)
    }

    async fn owners_build(
        self,
        kind: PrivateKind,
        name: &str,
        path: &Path,
        variables: Vec<(OsString, OsString)>,
    ) -> anyhow::Result<Program> {
        let path = path.canonicalize().with_context(|| format!("cannot use {}", path.display()))?;
        self.workspace.progress.phase("hashing the build");
        let fingerprint =
            Fingerprint::of_files(&self.workspace.cache, kind.build, &path, &variables).await?;
        let build = format!("{name}, {}", fingerprint.digest());
        let mut program = Program::new(self.workspace.executor(), kind.build, path, build);
        program.variables = variables;
        program.fingerprint = Some(fingerprint);
        Ok(program)
    }
}

/// The kind of package that suits the best GPU.
pub(crate) fn flavour<'a>(gpus: impl IntoIterator<Item = &'a Accelerator>) -> Flavour {
    let flavours = gpus.into_iter().map(|gpu| match gpu.vendor.as_str() {
        "nvidia" => Flavour::Cuda,
        "apple" => Flavour::Metal,
        _ => Flavour::Vulkan,
    });
    flavours.min().unwrap_or_default()
}
