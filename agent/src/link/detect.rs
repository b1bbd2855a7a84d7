//! Recognises engines' programs on this machine, and asks them for their versions.

use std::path::Path;

use anyhow::Context as _;
use regatta_shared::{
    base::text::{self, Invalid},
    fleet::agent::{Build, check_word},
};

use crate::{
    builds::{OwnBuild, command_for, python},
    engines::{self, ADAPTERS},
    process::{file_name, find_on_path, is_executable, output_of},
};

/// The builds on this machine's PATH.
pub(super) async fn builds_on_path() -> Vec<Build> {
    let mut builds = Vec::new();
    for adapter in ADAPTERS {
        let kind = adapter.kind();
        let Some(private) = kind.private else { continue };
        let Some(path) = find_on_path(private.program) else { continue };
        let mut version = python::version_beside(&path, private.package);
        if version.is_none() {
            let command = command_for(&path, private.build).arg(private.build.version_argument);
            version = adapter.parse_version(&output_of(command).await.unwrap_or_default());
        }
        builds
            .push(Build { engine: kind.name.into(), version: version.unwrap_or("unknown".into()) });
    }
    builds
}

impl OwnBuild {
    /// `path` is an engine's program, or a folder that has the program in it, in `bin` or in
    /// `build/bin`. The program's name identifies the engine, unless `kind` is given.
    pub fn find(
        name: &str,
        path: &Path,
        kind: Option<&str>,
        env_script: Option<&Path>,
    ) -> anyhow::Result<Self> {
        check_word(name)?;
        let path = std::path::absolute(path)?;
        let mut candidates: Vec<_> = engines::catalog()
            .iter()
            .filter_map(|known| Some((known.name, known.private?.program)))
            .collect();
        if let Some(kind) = kind {
            let names: Vec<_> = candidates.iter().map(|(engine, _)| *engine).collect();
            candidates = vec![candidates[text::one_of(kind, &names)?]];
        }
        for (engine, program) in &candidates {
            let itself = (kind.is_some() || file_name(&path) == *program).then(|| path.clone());
            let inside = ["", "bin", "build/bin"].map(|folder| path.join(folder).join(program));
            if let Some(path) = itself.into_iter().chain(inside).find(|path| is_executable(path)) {
                let env_script = env_script.map(std::path::absolute).transpose()?;
                return Ok(Self {
                    name: name.to_owned(),
                    engine: (*engine).to_owned(),
                    path,
                    env_script,
                    android: false,
                });
            }
        }
        let programs: Vec<_> = candidates.iter().map(|(_, program)| *program).collect();
        let message = format!(
            "{} is not one of the programs {}, or a folder with one; --kind admits another name, \
             and --adb a build for Android",
            path.display(),
            programs.join(", "),
        );
        Err(Invalid(message).into())
    }

    /// Like [`Self::find`], for a build that runs on the attached phones. A download may have lost
    /// the permission to run, which the copy on the phone gets anyway.
    pub fn find_for_android(name: &str, path: &Path) -> anyhow::Result<Self> {
        check_word(name)?;
        let path = std::path::absolute(path)?;
        let mut programs = Vec::new();
        for adapter in ADAPTERS {
            let Some(program) = adapter.phone_program() else { continue };
            programs.push(program);
            let places = [path.clone(), path.join(program), path.join("bin").join(program)];
            if let Some(path) =
                places.into_iter().find(|path| path.ends_with(program) && path.is_file())
            {
                let engine = adapter.kind().name.to_owned();
                return Ok(Self {
                    name: name.to_owned(),
                    engine,
                    path,
                    env_script: None,
                    android: true,
                });
            }
        }
        let message = format!(
            "{} is not a folder with one of the programs {} in it",
            path.display(),
            programs.join(", ")
        );
        Err(Invalid(message).into())
    }

    /// Runs the build once, so that a fault shows now and not in a job. Returns its version.
    pub async fn try_out(&self) -> anyhow::Result<Option<String>> {
        let adapter = engines::adapter(&self.engine)?;
        let info = adapter.kind().private.context("agents cannot start this engine")?.build;
        let command = command_for(&self.path, info)
            .arg(info.version_argument)
            .envs(self.variables(info).await?);
        let output =
            output_of(command).await.context("it does not run; does it need --env-script?")?;
        Ok(adapter.parse_version(&output))
    }
}
