//! Installs a pinned Python package with uv, in an environment of its own. Python and uv come from
//! conda-forge, so the machine needs neither.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use regatta_shared::{
    fleet::agent::Flavour,
    spec::{engine::check_version, engine_kind::PrivateKind},
};
use regatta_sources::{Cache, cache::Package, progress::Reporter};

use super::conda;
use crate::process::{Invocation, stdout_of};

const PYTHON: &str = "3.12.15";
const UV: &str = "0.12.21";
const TIMEOUT: Duration = Duration::from_secs(3_600);

struct Uv {
    program: PathBuf,
    python: PathBuf,
    cache: PathBuf,
}

pub(super) async fn install(
    cache: &Cache,
    kind: PrivateKind,
    version: &str,
    flavour: Flavour,
    progress: &Reporter,
) -> anyhow::Result<Package> {
    check_version(version)?;
    let name = kind.package;
    let mut requirements = vec![format!("{name}=={version}")];
    requirements.extend((kind.build.extra_requirements)(version, flavour));
    let install = |prefix: PathBuf| async move {
        let uv = Uv::install(cache, progress).await?;
        progress.phase(format!("installing {name} {version}"));
        stdout_of(uv.command(&["venv", "--no-project"]).arg(&prefix), TIMEOUT).await?;
        let uv = Uv { python: prefix.join("bin/python"), ..uv };
        uv.add(&requirements, kind.build.takes_torch_for_driver).await?;
        let mut parts = related(name, &stdout_of(uv.command(&["pip", "freeze"]), TIMEOUT).await?);
        if let Some(argument) = kind.build.kernels_argument {
            progress.phase(format!("installing the kernels of {name} {version}"));
            let command = Invocation::new(prefix.join("bin").join(kind.program)).arg(argument);
            // An older version has no such command, and any version can compile its kernels instead.
            if let Err(error) = uv.lend_to(command.hide(kind.build.hidden_variables)).await {
                tracing::warn!("{name} {version} has no precompiled kernels: {error:#}");
                parts.push("no precompiled kernels".to_owned());
            }
        }
        Ok(match &parts[..] {
            [] => format!("{name} {version}"),
            _ => format!("{name} {version} ({})", parts.join(", ")),
        })
    };
    cache.package(&format!("{name}-{version}-{flavour}"), install).await
}

/// The installed packages that a build's description also names: PyTorch, and those whose names
/// start with the same word as its own.
fn related(name: &str, listing: &str) -> Vec<String> {
    let family = name.split('-').next().unwrap_or(name);
    let packages = listing.lines().filter_map(|line| line.split_once("=="));
    packages
        .filter(|(other, _)| *other == "torch" || (other.starts_with(family) && *other != name))
        .map(|(other, version)| format!("{other} {version}"))
        .collect()
}

/// The newest version of a package.
pub(crate) async fn latest(cache: &Cache, name: &str) -> anyhow::Result<String> {
    let uv = Uv::install(cache, &Reporter::default()).await?;
    let wanted = tempfile::NamedTempFile::new()?;
    std::fs::write(&wanted, name)?;
    let compile = uv
        .command(&["pip", "compile", "--no-deps", "--no-header", "--no-annotate"])
        .arg(wanted.path());
    let pinned = stdout_of(compile, TIMEOUT).await?;
    Ok(pinned.split_once("==").context("uv named no version")?.1.trim().to_owned())
}

/// The version of a package in the environment that holds `program`. Asking the program instead
/// can take half a minute, if it imports PyTorch.
pub(crate) fn version_beside(program: &Path, package: &str) -> Option<String> {
    let program = program.canonicalize().ok()?;
    let prefix = format!("{}-", package.replace('-', "_"));
    let pythons = program.parent()?.parent()?.join("lib").read_dir().ok()?.flatten();
    let folders = pythons.filter_map(|python| python.path().join("site-packages").read_dir().ok());
    folders.flatten().flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some(name.strip_prefix(&prefix)?.strip_suffix(".dist-info")?.to_owned())
    })
}

impl Uv {
    async fn install(cache: &Cache, progress: &Reporter) -> anyhow::Result<Self> {
        let python = conda::install_with(cache, "python", PYTHON, &["*"], progress).await?;
        let uv = conda::install_with(cache, "uv", UV, &["*"], progress).await?;
        Ok(Self {
            program: uv.prefix.join("bin/uv"),
            python: python.prefix.join("bin/python"),
            cache: cache.folder("uv"),
        })
    }

    /// PyTorch's builds for each driver are on an index of its own, which a site with a mirror may
    /// not reach. The usual build then takes their place.
    async fn add(&self, requirements: &[String], torch_for_driver: bool) -> anyhow::Result<()> {
        // Only wheels are allowed, so that installing runs no package's build script.
        let install =
            || self.command(&["pip", "install", "--only-binary", ":all:"]).args(requirements);
        if torch_for_driver {
            match stdout_of(install().arg("--torch-backend=auto"), TIMEOUT).await {
                Ok(_) => return Ok(()),
                Err(error) => tracing::info!("cannot use PyTorch's own index: {error:#}"),
            }
        }
        stdout_of(install(), TIMEOUT).await.map(drop)
    }

    /// Runs a program that installs packages itself. The environment has no pip, so the program
    /// must find uv on its PATH.
    async fn lend_to(&self, command: Invocation) -> anyhow::Result<()> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let own = self.program.parent().map(Path::to_owned);
        let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)))?;
        stdout_of(self.configure(command).env("PATH", path), TIMEOUT).await.map(drop)
    }

    /// The user's own uv settings still apply, as they may name a mirror.
    fn command(&self, arguments: &[&str]) -> Invocation {
        let uv =
            Invocation::new(&self.program).args(arguments).args(["--color", "never", "--python"]);
        self.configure(uv.arg(&self.python))
    }

    fn configure(&self, command: Invocation) -> Invocation {
        command.env("UV_CACHE_DIR", &self.cache).env("UV_PYTHON_DOWNLOADS", "never")
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    /// Returns a uv that adds its arguments to the file `calls`, and cannot reach PyTorch's index.
    fn fake_uv(folder: &Path) -> Uv {
        let program = folder.join("uv");
        let script = r#"echo "$*" >> "$UV_CACHE_DIR/calls"; case "$*" in *=auto) exit 2; esac"#;
        // If this process wrote the script, another test's child could inherit it open, and it
        // would then not run.
        let write = r#"printf '#!/bin/sh\n%s' "$1" > "$0" && chmod +x "$0""#;
        let status = Command::new("sh").args(["-c", write]).arg(&program).arg(script).status();
        assert!(status.unwrap().success());
        Uv { program, python: "python".into(), cache: folder.to_owned() }
    }

    #[tokio::test]
    async fn the_usual_pytorch_follows_a_failure_and_a_program_finds_uv() {
        let folder = tempfile::tempdir().unwrap();
        let uv = fake_uv(folder.path());
        uv.add(&["engine==1".to_owned()], true).await.unwrap();
        uv.lend_to(Invocation::new("sh").args(["-c", "uv kernels"])).await.unwrap();
        let install = "pip install --only-binary :all: --color never --python python engine==1";
        assert_eq!(
            fs::read_to_string(folder.path().join("calls")).unwrap(),
            format!("{install} --torch-backend=auto\n{install}\nkernels\n")
        );
    }

    #[test]
    fn a_build_names_its_pytorch_and_its_family() {
        let listing = "mlx==0.3\nmlx-lm==0.2\nnumpy==2\ntorch==2.13.0+cu130\ntorchvision==1\n";
        assert_eq!(related("mlx-lm", listing), ["mlx 0.3", "torch 2.13.0+cu130"]);
    }

    #[test]
    fn an_environment_s_version_is_read_from_its_files() {
        let root = tempfile::tempdir().unwrap();
        for name in ["mlx_lm-0.3+cpu.dist-info", "mlx_cpu-9.dist-info", "mlx_lm"] {
            fs::create_dir_all(root.path().join("lib/python3.12/site-packages").join(name))
                .unwrap();
        }
        let program = root.path().join("bin/program");
        fs::create_dir_all(&program).unwrap();
        assert_eq!(version_beside(&program, "mlx-lm").as_deref(), Some("0.3+cpu"));
        assert_eq!(version_beside(&program, "mlx"), None);
    }
}
