//! Installs a pinned Python package with uv, in an environment of its own. Python and uv come from
//! conda-forge, so the machine needs neither.

use std::{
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
        // Only wheels are allowed, so that installing runs no code from a package.
        let install = uv.command(&["pip", "install", "--only-binary", ":all:"]).args(requirements);
        stdout_of(install, TIMEOUT).await?;

        // The build's description also names the packages whose names start with the same word.
        let listing = stdout_of(uv.command(&["pip", "freeze"]), TIMEOUT).await?;
        let family = name.split('-').next().unwrap_or(name);
        let related: Vec<_> = listing
            .lines()
            .filter(|line| line.starts_with(family) && !line.starts_with(&format!("{name}==")))
            .collect();
        Ok(match &related[..] {
            [] => format!("{name} {version}"),
            _ => format!("{name} {version} ({})", related.join(", ").replace("==", " ")),
        })
    };
    cache.package(&format!("{name}-{version}-{flavour}"), install).await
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

    /// The user's own uv settings still apply, as they may name a mirror.
    fn command(&self, arguments: &[&str]) -> Invocation {
        let uv =
            Invocation::new(&self.program).args(arguments).args(["--color", "never", "--python"]);
        uv.arg(&self.python).env("UV_CACHE_DIR", &self.cache).env("UV_PYTHON_DOWNLOADS", "never")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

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
