//! `regatta note`: sets a run's note.

use regatta_proto::v1;
use regatta_shared::queue::run_state::RunSummary;

use super::runs;
use crate::{
    render::Format,
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta note latest 'after the fan was replaced'
  regatta runs --search fan")]
pub(super) struct Args {
    /// A run's id, a prefix of the id, or `latest`
    run: String,
    /// The note, which replaces any that the run has. An empty note removes it
    #[arg(required = true)]
    text: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(Args { run, text, format, fleet }: Args) -> anyhow::Result<()> {
    let request = v1::SetRunNoteRequest { run, note: text.join(" ") };
    let session = Session::open(&fleet).await?;
    let summary: RunSummary =
        read(session.call(session.runs().set_run_note(request)).await?.summary)?;
    format.print(&runs::as_json(&summary), || match summary.note {
        Some(_) => format!("Saved the note of run {}.", summary.run),
        None => format!("Run {} has no note.", summary.run),
    })
}
