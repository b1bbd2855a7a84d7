//! `regatta tunings`: lists tunings, or prints the decision table of one.

use std::process::ExitCode;

use regatta_proto::v1;
use regatta_shared::study::tuning::{Outcome, Tuning};
use serde_json::json;

use crate::{
    render::{self, Format, Table},
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta tunings latest --markdown")]
pub(super) struct Args {
    /// Show the decision table of this tuning. Give either of its runs, or `latest`
    run: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    fleet: Fleet,
}

/// How to print a tuning.
#[derive(clap::Args)]
pub(super) struct Output {
    /// Print the decision table as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    pub(super) format: Format,
}

impl Output {
    pub(super) fn print(&self, tuning: &Tuning) -> anyhow::Result<()> {
        let draw = if self.markdown { render::tuning::markdown } else { render::tuning::draw };
        self.format.print(tuning, || draw(tuning))
    }
}

pub(super) async fn get(session: &Session, run: String) -> anyhow::Result<Tuning> {
    read(session.call(session.tunings().get_tuning(v1::GetTuningRequest { run })).await?.tuning)
}

pub(super) fn exit_code(tuning: &Tuning) -> ExitCode {
    match tuning.outcome {
        Outcome::Failed | Outcome::Cancelled => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    }
}

pub(super) async fn run(Args { run, output, fleet }: Args) -> anyhow::Result<()> {
    let session = Session::open(&fleet).await?;
    if run.is_some() || output.markdown {
        let run = run.unwrap_or_else(|| "latest".to_owned());
        return output.print(&get(&session, run).await?);
    }
    let answer = session.call(session.tunings().list_tunings(v1::ListTuningsRequest {})).await?;
    let tunings: Vec<Tuning> = read(answer.tunings)?;
    output.format.print(&json!({"tunings": tunings}), || draw_list(&tunings))
}

fn draw_list(tunings: &[Tuning]) -> String {
    if tunings.is_empty() {
        return "No tunings yet. See `regatta tune --help`.".to_owned();
    }
    let mut table = Table::new("<<<<<<");
    table.row(["tuning", "started", "name", "agent", "model", "outcome"]);
    for tuning in tunings {
        table.row([
            &tuning.run,
            &render::local_time(tuning.created_ms),
            &tuning.name,
            &tuning.agent,
            &tuning.model,
            tuning.outcome.as_str(),
        ]);
    }
    table.draw()
}
