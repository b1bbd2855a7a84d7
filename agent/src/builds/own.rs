//! The builds that this machine's owner has added with `regatta engine add`.

use std::{
    ffi::OsString,
    fs,
    io::{ErrorKind, Write as _},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use regatta_shared::{base::text, fleet::agent::RegisteredBuild, spec::engine_kind::BuildInfo};
use serde::{Deserialize, Serialize};

use crate::process::{Invocation, is_hidden, stdout_of};

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(120);
/// The systemd unit sets this variable.
const SANDBOX_VARIABLE: &str = "REGATTA_SANDBOX";

/// The list of builds. Its file is read at each use, so a running agent sees a change.
#[derive(Clone)]
pub struct OwnBuilds {
    file: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnBuild {
    pub name: String,
    pub engine: String,
    /// The engine's main program.
    pub path: PathBuf,
    /// A shell script that sets the variables that the build needs.
    pub env_script: Option<PathBuf>,
    /// Whether the build is for the attached phones, and not for this machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub android: bool,
}

impl OwnBuilds {
    pub fn in_home(home: &Path) -> Self {
        Self { file: home.join("builds.json") }
    }

    /// Returns the builds in the order that they were added.
    pub fn list(&self) -> anyhow::Result<Vec<OwnBuild>> {
        let read = || match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            bytes => anyhow::Ok(serde_json::from_slice(&bytes?)?),
        };
        read().with_context(|| format!("cannot read {}; repair or remove it", self.file.display()))
    }

    /// A build with the same name is replaced, and the new build takes its place in the list.
    pub fn add(&self, build: OwnBuild) -> anyhow::Result<()> {
        let mut builds = self.list()?;
        match builds.iter_mut().find(|known| known.name == build.name) {
            Some(known) => *known = build,
            None => builds.push(build),
        }
        self.write(&builds)
    }

    pub fn remove(&self, name: &str) -> anyhow::Result<()> {
        let mut builds = self.list()?;
        let names: Vec<_> = builds.iter().map(|build| build.name.as_str()).collect();
        builds.remove(text::one_of(name, &names)?);
        self.write(&builds)
    }

    /// The builds for a phone, or else those for this machine.
    pub(crate) fn registered(&self, android: bool) -> Vec<RegisteredBuild> {
        let builds =
            self.list().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        builds
            .into_iter()
            .filter(|build| build.android == android)
            .map(|OwnBuild { name, engine, .. }| RegisteredBuild { name, engine })
            .collect()
    }

    pub(super) fn named(
        &self,
        name: &str,
        engine: &str,
        android: bool,
    ) -> anyhow::Result<OwnBuild> {
        let mut builds = self.list()?.into_iter().filter(|build| build.android == android);
        let build = builds.find(|build| build.name == name && build.engine == engine);
        let build =
            build.with_context(|| format!("the build {name} has been removed from this agent"))?;
        if std::env::var_os(SANDBOX_VARIABLE).is_some() {
            for path in std::iter::once(&build.path).chain(&build.env_script) {
                ensure!(
                    path.exists(),
                    "the agent cannot see {}; its service's sandbox hides home folders, unless \
                     `regatta agent install` is given --read-folder",
                    path.display()
                );
            }
        }
        Ok(build)
    }

    fn write(&self, builds: &[OwnBuild]) -> anyhow::Result<()> {
        let folder = self.file.parent().unwrap_or(&self.file);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec_pretty(builds)?)?;
        file.persist(&self.file)?;
        Ok(())
    }
}

impl OwnBuild {
    /// Runs the build's script, and returns the environment that the script leaves.
    pub(crate) async fn variables(
        &self,
        info: BuildInfo,
    ) -> anyhow::Result<Vec<(OsString, OsString)>> {
        let Some(script) = &self.env_script else { return Ok(Vec::new()) };
        // oneAPI's script refuses to run twice in one environment.
        let line = "unset SETVARS_COMPLETED; . \"$0\" >&2 && exec env -0";
        let bash =
            Invocation::new("bash").hide(info.hidden_variables).args(["-c", line]).arg(script);
        let listing = stdout_of(bash, SCRIPT_TIMEOUT)
            .await
            .with_context(|| format!("cannot use {}", script.display()))?;
        let variables = listing
            .split('\0')
            .filter_map(|entry| entry.split_once('='))
            .filter(|(name, _)| !is_hidden(name, info.hidden_variables) && *name != "PWD");
        Ok(variables.map(|(name, value)| (name.into(), value.into())).collect())
    }
}
