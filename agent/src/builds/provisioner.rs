//! Finds or installs the build that a plan asks for.

use std::{ffi::OsString, path::Path};

use anyhow::{Context as _, bail};
use regatta_shared::{
    fleet::{agent::Flavour, hardware::Accelerator},
    spec::{
        engine::{Engine, Launch},
        engine_kind::{PrivateKind, Registry},
    },
};

use super::{OwnBuilds, Program, archive, conda, fingerprint::Fingerprint, image, python};
use crate::{executor::Workspace, policy::Policy, process::find_on_path};

#[derive(Clone, Copy)]
pub(crate) struct Provisioner<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) policy: &'a Policy,
    pub(crate) own_builds: &'a OwnBuilds,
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
        self.policy.check_engine(engine, kind.build.release_urls)?;
        let mut program = match &engine.launch {
            Launch::Package { version, .. } => self.package(kind, version).await?,
            Launch::Installed => {
                let path = find_on_path(kind.program)
                    .with_context(|| format!("{} is not on the agent's PATH", kind.program))?;
                let name = format!("{} on the PATH", kind.program);
                self.owners_build(kind, &name, &path, Vec::new()).await?
            }
            Launch::Registered { name } => {
                let own = self.own_builds.named(name, &engine.kind)?;
                self.owners_build(kind, name, &own.path, own.variables(kind.build).await?).await?
            }
            Launch::Archive { url, digest } if kind.has_releases => {
                archive::program(self.workspace, kind, url, *digest).await?
            }
            Launch::Image { reference } if kind.takes_image() => {
                image::program(self.workspace, kind, reference).await?
            }
            _ => bail!("{} cannot be started in that way", engine.kind),
        };
        program
            .variables
            .extend(engine.env.iter().map(|(name, value)| (name.into(), value.into())));
        Ok(program)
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
                conda::install_with(cache, name, version, builds, progress).await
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
