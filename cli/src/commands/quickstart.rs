//! `regatta quickstart`: runs the built-in plan of that name.

use std::process::ExitCode;

use regatta_shared::plan::shipped::Shipped;

use super::run::Submission;
use crate::plan_text::PlanText;

#[derive(clap::Args)]
#[command(after_help = "Example: regatta quickstart --set rounds=5")]
pub(super) struct Args {
    #[command(flatten)]
    submission: Submission,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.submission.run(PlanText::of_shipped(Shipped::named("quickstart")?)).await
}
