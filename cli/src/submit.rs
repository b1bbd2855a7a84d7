//! Uploads a frozen plan, starts its run, and follows the run.

use std::collections::{BTreeMap, BTreeSet};

use indicatif::ProgressBar;
use regatta_proto::v1;
use regatta_shared::{
    base::{
        text::{Invalid, counted},
        version::VERSION,
    },
    fleet::agent::Progress,
    queue::preview::Preview,
    spec::run::RunSpec,
    wire::Wire as _,
};
use tokio_util::sync::CancellationToken;

use crate::{follow::follow, freeze::Frozen, render, session::Session};

const MAX_AGENTS_NAMED: usize = 5;

pub(crate) async fn upload(session: &Session, frozen: &Frozen) -> anyhow::Result<()> {
    // A mistake such as a wrong agent should show before gigabytes are uploaded.
    let preview = session.preview(&frozen.spec).await?;
    let mut warnings = idle_gpu_warnings(session, &frozen.spec, &preview).await?;
    warnings.extend(frozen.context_warnings(&preview, &regatta_agent::catalog()));
    for warning in warnings {
        render::note(render::paragraph("warning: ", &warning).trim_end());
    }
    upload_files(session, frozen).await
}

pub(crate) async fn upload_files(session: &Session, frozen: &Frozen) -> anyhow::Result<()> {
    for (digest, path) in &frozen.files {
        // The local agent reads a model from the user's own file.
        if session.is_local() && frozen.spec.model_artifacts().any(|model| model == *digest) {
            continue;
        }
        let bar = ProgressBar::new(0);
        let total = Some(path.metadata()?.len());
        let message = format!("uploading {}", path.file_name().unwrap_or_default().display());
        let on_progress = {
            let bar = bar.clone();
            move |done| {
                let progress = Progress { done, total, bytes: true, ..Progress::default() };
                render::progress::draw(&bar, &progress, &message);
            }
        };
        let uploaded =
            regatta_client::upload_artifact(&session.connection, *digest, path, on_progress).await;
        bar.finish_and_clear();
        uploaded.map_err(|status| session.explain(status))?;
    }
    Ok(())
}

/// Names the agents on which an engine would run on the CPU beside a GPU, with the cause.
pub(crate) async fn idle_gpu_warnings(
    session: &Session,
    spec: &RunSpec,
    preview: &Preview,
) -> anyhow::Result<Vec<String>> {
    // Listing a large fleet is slow, so it is done only if a job needs it.
    if !preview.jobs.iter().any(regatta_agent::may_leave_gpu_idle) {
        return Ok(Vec::new());
    }
    let statuses = session.agents().await?;
    let agents: BTreeMap<_, _> =
        statuses.iter().map(|status| (&status.agent.name, &status.agent)).collect();
    let mut names_by_warning = BTreeMap::<String, BTreeSet<&str>>::new();
    for job in &preview.jobs {
        if let Some(agent) = agents.get(&job.agent)
            && let Some(warning) = regatta_agent::idle_gpu_warning(spec, job, agent)
        {
            names_by_warning.entry(warning).or_default().insert(&job.agent);
        }
    }
    let with_place = |(warning, names): (String, BTreeSet<&str>)| {
        let place = if names.len() > MAX_AGENTS_NAMED {
            counted(names.len(), "agent")
        } else {
            Vec::from_iter(names).join(", ")
        };
        format!("on {place}, {warning}")
    };
    Ok(names_by_warning.into_iter().map(with_place).collect())
}

pub(crate) async fn start(session: &Session, spec: RunSpec) -> anyhow::Result<String> {
    let request =
        v1::SubmitRunRequest { spec: spec.into_wire(), version: Some(VERSION.to_owned()) };
    Ok(session.call(session.runs().submit_run(request)).await?.run)
}

pub(crate) async fn follow_or_cancel(
    session: &Session,
    run: &str,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    render::note(&format!("Run {run} has started."));
    match stop.run_until_cancelled(follow(session, run)).await {
        Some(followed) => followed,
        None => {
            render::note("Cancelling. Finished rounds are kept.");
            session.cancel(run).await.map(drop)
        }
    }
}

/// The `--detach` flag, with which a command returns while its run goes on.
#[derive(clap::Args)]
pub(crate) struct Detach {
    /// Print the run's id and return at once. Needs a coordinator
    #[arg(long)]
    detach: bool,
}

impl Detach {
    pub(crate) fn is_wanted(&self, session: &Session) -> Result<bool, Invalid> {
        if self.detach && session.is_local() {
            return Err(Invalid::new(
                "--detach needs a coordinator, because a local run ends with its command",
            ));
        }
        Ok(self.detach)
    }
}
