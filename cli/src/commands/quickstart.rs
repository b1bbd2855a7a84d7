use std::process::ExitCode;

use super::run::Submission;
use crate::freeze::PlanText;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    submission: Submission,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = include_str!("../../../docs/plans/quickstart.toml").to_owned();
    args.submission.run(&PlanText { origin: "quickstart".into(), text, folder: ".".into() }).await
}
