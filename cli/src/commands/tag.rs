//! `regatta tag`: adds tags to a run, or removes them.

use regatta_proto::v1;
use regatta_shared::queue::run_state::RunSummary;

use super::runs;
use crate::{
    render::{self, Format},
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta tag latest nightly driver=590
  regatta tag 3f9a --remove nightly
  regatta runs --tag nightly")]
pub(super) struct Args {
    /// A run's id, a prefix of the id, or `latest`
    run: String,
    /// A word of up to 64 characters, with no space or comma
    #[arg(required = true, value_name = "TAG")]
    tags: Vec<String>,
    /// Remove these tags
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(Args { run, tags, remove, format, fleet }: Args) -> anyhow::Result<()> {
    let request = if remove {
        v1::TagRunRequest { run, add: Vec::new(), remove: tags }
    } else {
        v1::TagRunRequest { run, add: tags, remove: Vec::new() }
    };
    let session = Session::open(&fleet).await?;
    let summary: RunSummary = read(session.call(session.runs().tag_run(request)).await?.summary)?;
    format.print(&runs::as_json(&summary), || match summary.tags.join(", ") {
        tags if tags.is_empty() => format!("Run {} has no tags.", summary.run),
        tags => render::paragraph("", &format!("Run {} is tagged {tags}.", summary.run)),
    })
}
