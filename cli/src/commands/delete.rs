//! `regatta delete`: deletes a run for good, after asking.

use std::io::{self, IsTerminal as _};

use anyhow::ensure;
use regatta_proto::v1;
use regatta_shared::{
    base::text::{Invalid, counted},
    queue::run_state::RunSummary,
};
use serde_json::json;

use super::runs;
use crate::{
    render::{self, Format},
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
#[command(
    after_help = "The run's results, samples and logs cannot be restored, except from an archive or a backup.
On a fleet, this needs an admin token. To keep a result out of comparisons, use `regatta void`.

Example: regatta delete 3f9a1c2e"
)]
pub(super) struct Args {
    /// A run's id, a prefix of the id, or `latest`
    run: String,
    /// If the run is part of a study, delete the study with all its runs
    #[arg(long)]
    whole_study: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { mut run, whole_study, yes, format, fleet } = args;
    let session = Session::open(&fleet).await?;
    let delete = async |run: String, dry_run| {
        let request = v1::DeleteRunRequest { run, whole_study, dry_run };
        read::<Vec<RunSummary>, _>(session.call(session.runs().delete_run(request)).await?.runs)
    };
    if !yes {
        let doomed = delete(run.clone(), true).await?;
        confirm(&doomed)?;
        // `latest` may mean another run by now.
        run = doomed.into_iter().next().map_or(run, |summary| summary.run);
    }
    let deleted: Vec<_> =
        delete(run, false).await?.into_iter().map(|summary| summary.run).collect();
    format.print(&json!({"deleted": deleted}), || {
        let runs = counted(deleted.len(), "run");
        render::paragraph("", &format!("Deleted {runs}: {}.", deleted.join(", ")))
    })
}

fn confirm(doomed: &[RunSummary]) -> anyhow::Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        Invalid::new("there is no terminal to confirm on, so nothing was deleted; give --yes")
    );
    render::note(&runs::draw(doomed));
    render::note(&format!(
        "This deletes {} and cannot be undone. Type yes to delete:",
        counted(doomed.len(), "run")
    ));
    let reply = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(reply.trim().eq_ignore_ascii_case("yes"), "nothing was deleted");
    Ok(())
}
