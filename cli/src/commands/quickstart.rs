use std::process::ExitCode;

use super::run::Submission;
use crate::{plan_text::PlanText, shipped::Shipped};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    submission: Submission,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.submission.run(PlanText::of_shipped(Shipped::named("quickstart")?)).await
}
