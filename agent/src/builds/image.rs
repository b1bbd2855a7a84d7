//! Gets a build that comes as a container image.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use regatta_shared::spec::engine_kind::PrivateKind;
use serde_json::Value;

use super::{Program, fingerprint::Fingerprint};
use crate::{
    executor::{ContainerExecutor, Image, Workspace},
    process::{Invocation, file_name, find_on_path, stdout_of},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const PULL_TIMEOUT: Duration = Duration::from_secs(4 * 3_600);

pub(super) async fn program(
    workspace: &Workspace,
    kind: PrivateKind,
    reference: &str,
) -> anyhow::Result<Program> {
    let runtime = find_runtime().await?;
    let inspect =
        || stdout_of(Invocation::new(&runtime).args(["image", "inspect", reference]), CALL_TIMEOUT);
    let listing = match inspect().await {
        Ok(listing) => listing,
        Err(_) => {
            workspace.progress.phase(format!("pulling {reference}"));
            let pull = Invocation::new(&runtime).args(["pull", reference]);
            stdout_of(pull, PULL_TIMEOUT)
                .await
                .with_context(|| format!("cannot pull {reference}"))?;
            inspect().await?
        }
    };
    let details = &serde_json::from_str::<Value>(&listing).unwrap_or_default()[0];
    let id = details["Id"]
        .as_str()
        .with_context(|| format!("{} gives no id for {reference}", file_name(&runtime)))?;
    // An image that was built on this machine has no digest in any registry.
    let digest = details["RepoDigests"][0].as_str().and_then(|name| name.rsplit('@').next());
    let build = format!("the image {reference}, {}", digest.unwrap_or(id));
    let path = match details["Config"]["Entrypoint"][0].as_str().map(PathBuf::from) {
        Some(entrypoint) if entrypoint.ends_with(kind.program) => entrypoint,
        _ => Path::new(kind.build.image_folder).join(kind.program),
    };

    let image = Image { runtime, id: id.to_owned(), program_prefix: kind.build.program_prefix };
    let executor = Arc::new(ContainerExecutor::new(workspace, image));
    let mut program = Program::new(executor, kind.build, path, build);
    program.fingerprint = Some(Fingerprint::of_copy(reference, id));
    Ok(program)
}

/// Returns the first runtime that works. Docker's client may be installed without its daemon.
async fn find_runtime() -> anyhow::Result<PathBuf> {
    let mut failure = anyhow!("neither docker nor podman is on the agent's PATH");
    for runtime in ["docker", "podman"].into_iter().filter_map(find_on_path) {
        match stdout_of(Invocation::new(&runtime).arg("version"), CALL_TIMEOUT).await {
            Ok(_) => return Ok(runtime),
            Err(error) => failure = error,
        }
    }
    Err(failure.context("an `image` needs Docker or Podman"))
}
