use std::{path::PathBuf, process::ExitCode};

use indicatif::ProgressBar;
use regatta_proto::v1;
use regatta_shared::{
    machine::Progress, run::Status, text::Invalid, version::VERSION, wire::Wire as _,
};

use super::show;
use crate::{
    follow::{self, follow},
    freeze::Frozen,
    plan_text::{Edits, PlanText},
    render::{self, Format},
    session::{Fleet, Session},
    signals,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta run plan.toml
  regatta run llama-bench --set model=my.gguf --set rounds=5")]
pub(super) struct Args {
    /// A TOML file, or a name from `regatta plans`
    plan: PathBuf,
    #[command(flatten)]
    submission: Submission,
}

/// What every command that starts a run takes.
#[derive(clap::Args)]
pub(super) struct Submission {
    /// Print the run's id and return at once. It needs a coordinator
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    pub(super) edits: Edits,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub(super) fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.submission.run(PlanText::read(&args.plan)?).await
}

impl Submission {
    pub(super) async fn run(&self, plan: PlanText) -> anyhow::Result<ExitCode> {
        self.run_as_it_is(&plan.edited(&self.edits)?).await
    }

    pub(super) async fn run_as_it_is(&self, plan: &PlanText) -> anyhow::Result<ExitCode> {
        if self.detach && self.fleet.login()?.is_none() {
            return Err(Invalid::new(
                "--detach needs a coordinator, as a local run ends with its command",
            )
            .into());
        }
        let frozen = plan.freeze().await?;
        let session = Session::open(&self.fleet).await?;
        if self.detach {
            let run = session.run(&submit(&session, frozen).await?).await?;
            self.format.print(&show::Report::new(&run, &[]), || run.summary.run.clone())?;
            return Ok(ExitCode::SUCCESS);
        }
        see_through(&session, submit(&session, frozen), &self.format).await
    }
}

/// Starts a run, follows it to its end or to Ctrl-C, and prints it.
pub(super) async fn see_through(
    session: &Session,
    start: impl Future<Output = anyhow::Result<String>>,
    format: &Format,
) -> anyhow::Result<ExitCode> {
    let run =
        session.with_agent(true, async { follow_or_cancel(session, start.await?).await }).await?;
    let status = show::print(session, &run, format).await?;
    Ok(if status == Status::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn follow_or_cancel(session: &Session, run: String) -> anyhow::Result<String> {
    let [stop] = signals::stages()?;
    render::note(&format!("Run {run} has started."));
    match stop.run_until_cancelled(follow(session, &run)).await {
        Some(followed) => followed?,
        None => {
            render::note("Cancelling. Finished rounds are kept.");
            session.cancel(&run).await?;
        }
    }
    Ok(run)
}

async fn submit(session: &Session, frozen: Frozen) -> anyhow::Result<String> {
    let spec: Option<v1::RunSpec> = frozen.spec.clone().into_wire();
    // A mistake such as a wrong agent should show before gigabytes are uploaded.
    let preview = session.preview(&frozen.spec).await?;
    for shortfall in frozen.shortfalls(&preview) {
        render::note(render::paragraph("warning: ", &shortfall).trim_end());
    }
    for (digest, path) in &frozen.files {
        // The local agent reads a model where it lies.
        if session.is_local() && frozen.spec.model_artifacts().any(|model| model == *digest) {
            continue;
        }
        let (bar, total) = (ProgressBar::new(0), Some(path.metadata()?.len()));
        let (shown, name) =
            (bar.clone(), format!("uploading {}", path.file_name().unwrap_or_default().display()));
        let sent = move |done| {
            follow::draw(
                &shown,
                &Progress { done, total, bytes: true, ..Progress::default() },
                &name,
            )
        };
        let uploaded =
            regatta_agent::upload_artifact(&session.connection, *digest, path, sent).await;
        bar.finish_and_clear();
        uploaded.map_err(|status| session.explain(status))?;
    }
    Ok(session
        .call(
            session
                .runs()
                .submit_run(v1::SubmitRunRequest { spec, version: Some(VERSION.to_owned()) }),
        )
        .await?
        .run)
}
