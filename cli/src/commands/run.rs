//! `regatta run`: runs a plan. Other commands that start a run share its flags.

use std::{path::PathBuf, process::ExitCode};

use regatta_shared::results::status::Status;

use super::show;
use crate::{
    plan_text::{Edits, PlanText},
    render::Format,
    session::{Fleet, Session},
    signals,
    submit::{self, Detach},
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

/// The flags of every command that runs a plan.
#[derive(clap::Args)]
pub(super) struct Submission {
    #[command(flatten)]
    pub(super) edits: Edits,
    #[command(flatten)]
    pub(super) start: Start,
}

/// The flags of every command that starts a run.
#[derive(clap::Args)]
pub(super) struct Start {
    /// In a local run, also use each Android phone that adb sees
    #[arg(long)]
    adb: bool,
    #[command(flatten)]
    detach: Detach,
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

    /// Runs a plan to which `--set` has already been applied.
    pub(super) async fn run_as_it_is(&self, plan: &PlanText) -> anyhow::Result<ExitCode> {
        let frozen = plan.freeze().await?;
        let submit = async |session: &Session| {
            submit::upload(session, &frozen).await?;
            submit::start(session, frozen.spec.clone()).await
        };
        self.start.run_and_follow(submit).await
    }
}

impl Start {
    /// Starts a run, follows it until it ends or Ctrl-C cancels it, and prints the results.
    pub(super) async fn run_and_follow(
        &self,
        start: impl AsyncFnOnce(&Session) -> anyhow::Result<String>,
    ) -> anyhow::Result<ExitCode> {
        let session = Session::open(&self.fleet).await?.with_phones(self.adb).await?;
        if self.detach.is_wanted(&session)? {
            let run = session.run(&start(&session).await?).await?;
            self.format.print(&show::Report::new(&run, &[]), || run.summary.run.clone())?;
            return Ok(ExitCode::SUCCESS);
        }
        let start_and_follow = async {
            let run = start(&session).await?;
            let [stop] = signals::stages()?;
            submit::follow_or_cancel(&session, &run, &stop).await?;
            Ok(run)
        };
        let run = session.with_agent(true, start_and_follow).await?;
        let status = show::print(&session, &run, &self.format).await?;
        Ok(if status == Status::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
