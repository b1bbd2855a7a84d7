//! `regatta studies`: lists, shows, follows and cancels studies of every kind.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use regatta_shared::{
    base::text::Invalid,
    study::{StudySummary, bisection::Bisection, capacity::Capacity, tuning::Tuning},
};
use serde_json::json;

use super::{bisect, capacity, tunings};
use crate::{
    render::{self, Format, Table},
    session::{Fleet, Session},
    study,
};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "A study is a tuning, a capacity search or a bisection. The coordinator runs it to its end.

Examples:
  regatta studies
  regatta studies follow latest
  regatta studies show 3f9a --load 200"
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the latest 100 studies, newest first. This is the default
    List(List),
    /// Show what a study has measured and found so far
    Show(Show),
    /// Wait for a study to end, then show it and exit as its own command does. Ctrl-C leaves it running
    Follow(Show),
    /// Stop a study, keeping what it has measured
    Cancel(Cancel),
}

#[derive(clap::Args)]
struct List {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(clap::Args)]
struct Show {
    /// The id of any of the study's runs, a prefix of the id, or `latest`
    #[arg(default_value = "latest")]
    study: String,
    #[command(flatten)]
    demand: capacity::Demand,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(clap::Args)]
struct Cancel {
    /// The id of any of the study's runs, a prefix of the id, or `latest`
    study: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(List { format, fleet }) => {
            let studies = study::list(&Session::open(&fleet).await?).await?;
            format.print(&json!({"studies": studies}), || draw_list(&studies))?;
        }
        Command::Show(show) => {
            let (session, study) = show.find().await?;
            show.print(&session, &study).await?;
        }
        Command::Follow(show) => {
            let (session, study) = show.find().await?;
            study::follow(&session, &study.id).await?;
            return show.print(&session, &study).await;
        }
        Command::Cancel(Cancel { study, format, fleet }) => {
            let study = study::cancel(&Session::open(&fleet).await?, &study).await?;
            format.print(&study, || describe_cancelled(&study))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Show {
    async fn find(&self) -> anyhow::Result<(Session, StudySummary)> {
        let session = Session::open(&self.fleet).await?;
        let study = study::get(&session, &self.study).await?;
        ensure!(
            study.kind == Capacity::KIND || self.demand.is_empty(),
            Invalid(format!("--load and --price are for a capacity search, not a {}", study.kind))
        );
        Ok((session, study))
    }

    /// Prints the study as its own command does, and returns that command's exit code.
    async fn print(self, session: &Session, study: &StudySummary) -> anyhow::Result<ExitCode> {
        let id = study.id.clone();
        match study.kind.as_str() {
            Tuning::KIND => {
                let tuning = tunings::get(session, id).await?;
                self.format.print(&tuning, || render::tuning::draw(&tuning))?;
                Ok(tunings::exit_code(&tuning))
            }
            Capacity::KIND => capacity::show(session, id, self.demand, &self.format).await,
            Bisection::KIND => bisect::show(session, id, &self.format).await,
            kind => bail!("this release of Regatta does not know a {kind} study; upgrade it"),
        }
    }
}

fn draw_list(studies: &[StudySummary]) -> String {
    if studies.is_empty() {
        return "No studies yet. `regatta tune`, `capacity` and `bisect` start one.".to_owned();
    }
    let mut table = Table::new("<<<<<<");
    table.row(["study", "started", "kind", "name", "outcome", "summary"]);
    for study in studies {
        let started = render::local_time(study.created_ms);
        table.row([&study.id, &started, &study.kind, &study.name, &study.outcome, &study.summary]);
    }
    table.draw()
}

fn describe_cancelled(study: &StudySummary) -> String {
    let StudySummary { id, outcome, .. } = study;
    render::safe(&if outcome == "cancelled" || !study.has_ended() {
        format!("Study {id} is cancelled. What it measured is kept.")
    } else {
        format!("Study {id} had already ended, with the outcome {outcome}.")
    })
}
