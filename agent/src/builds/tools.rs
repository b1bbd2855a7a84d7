//! Finds the tools that a build from source needs, and installs from conda-forge those that the
//! machine lacks. The machine's own come first, so that a build equals one made by hand.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use regatta_shared::spec::engine::{Variables, release::Backend};
use regatta_sources::download::Fetcher;

use super::conda;
use crate::process::{Invocation, find_on_path, is_executable, output_of};

const COMPILERS: [&str; 2] = ["c-compiler", "cxx-compiler"];
const CUDA: [&str; 4] = ["cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev", "libcublas-dev"];
const VULKAN: [&str; 4] = ["shaderc", "spirv-headers", "libvulkan-headers", "libvulkan-loader"];

pub(super) struct Toolchain {
    /// The folders of the compilers, which go first on the PATH.
    folders: Vec<PathBuf>,
    /// The conda prefix, if the compilers come from there. The built programs need its libraries.
    pub(super) prefix: Option<PathBuf>,
    /// Names the compilers with their versions.
    pub(super) description: String,
}

impl Toolchain {
    /// `options` may name compilers, as `CC` and `CXX` may.
    pub(super) async fn find(
        fetcher: &Fetcher<'_>,
        backends: &[Backend],
        options: &Variables,
    ) -> anyhow::Result<Self> {
        let named = named_compiler(options, "CMAKE_CXX_COMPILER", "CXX");
        let mut lacking = Vec::new();
        for backend in backends.iter().filter(|backend| gpu_compiler(**backend).is_none()) {
            match backend {
                Backend::Cuda => lacking.extend(CUDA),
                Backend::Vulkan => lacking.extend(VULKAN),
                _ => {}
            }
        }
        // conda-forge's GPU libraries are made for its own compilers.
        if named.is_none() && (!lacking.is_empty() || version_of(Path::new("c++")).await.is_err()) {
            ensure!(
                !cfg!(target_os = "macos"),
                "building needs Apple's compiler; run `xcode-select --install` on this machine"
            );
            lacking.extend(COMPILERS);
        }
        let prefix = match lacking[..] {
            [] => None,
            _ => Some(install(fetcher, &lacking).await?),
        };

        let installed = prefix.as_ref().map(|prefix| prefix.join("bin"));
        let in_prefix =
            |name: &str| Some(installed.as_ref()?.join(name)).filter(|path| path.exists());
        let compiler = named.map(PathBuf::from).or(in_prefix("c++")).unwrap_or("c++".into());
        let mut versions = vec![version_of(&compiler).await?];
        if let Some(for_c) = named_compiler(options, "CMAKE_C_COMPILER", "CC") {
            versions.push(version_of(Path::new(&for_c)).await?);
        }
        let mut folders = Vec::from_iter(installed.clone());
        for backend in backends {
            let Some((name, _)) = gpu_compiler_name(*backend) else { continue };
            let program = in_prefix(name).or(gpu_compiler(*backend));
            let program =
                program.with_context(|| format!("building for {backend} needs {name}"))?;
            versions.push(format!("{name} {}", version_of(&program).await?));
            folders.extend(program.parent().map(Path::to_owned));
        }
        Ok(Self { folders, prefix, description: versions.join(", ") })
    }

    pub(super) fn search_path(&self) -> anyhow::Result<OsString> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        Ok(env::join_paths(self.folders.iter().cloned().chain(env::split_paths(&inherited)))?)
    }
}

/// Returns a program that works, such as `cmake`. Its conda package has the same name.
pub(super) async fn program(fetcher: &Fetcher<'_>, name: &str) -> anyhow::Result<PathBuf> {
    // A Mac, and a version manager such as pyenv, have stubs that only print an error.
    if let Some(path) = find_on_path(name)
        && version_of(&path).await.is_ok()
    {
        return Ok(path);
    }
    Ok(install(fetcher, &[name]).await?.join("bin").join(name))
}

/// The machine's own compiler for a GPU back end.
pub(super) fn gpu_compiler(backend: Backend) -> Option<PathBuf> {
    let (name, usual_folder) = gpu_compiler_name(backend)?;
    let usual = Path::new(usual_folder).join(name);
    find_on_path(name).or(is_executable(&usual).then_some(usual))
}

fn named_compiler(options: &Variables, option: &str, variable: &str) -> Option<String> {
    options.get(option).cloned().or(env::var(variable).ok()).filter(|name| !name.is_empty())
}

fn gpu_compiler_name(backend: Backend) -> Option<(&'static str, &'static str)> {
    match backend {
        Backend::Cuda => Some(("nvcc", "/usr/local/cuda/bin")),
        Backend::Rocm => Some(("hipconfig", "/opt/rocm/bin")),
        Backend::Vulkan => Some(("glslc", "/usr/bin")),
        _ => None,
    }
}

async fn install(fetcher: &Fetcher<'_>, packages: &[&str]) -> anyhow::Result<PathBuf> {
    let installed = conda::install_newest(fetcher, packages).await.with_context(|| {
        format!("cannot install {}, which this machine lacks", packages.join(", "))
    })?;
    Ok(installed.prefix)
}

/// The line of `--version` that has the version.
async fn version_of(program: &Path) -> anyhow::Result<String> {
    let output = output_of(Invocation::new(program).arg("--version")).await?;
    // nvcc's first lines are the same in every version.
    let line = output.lines().find(|line| line.contains(", release ")).or(output.lines().next());
    Ok(line.unwrap_or_default().trim().to_owned())
}
