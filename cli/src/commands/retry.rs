use std::process::ExitCode;

use regatta_proto::v1;
use regatta_shared::text::{Invalid, counted};
use serde_json::json;

use crate::{
    render::{self, Format},
    session::{Fleet, Session},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A run's id, the start of it, or `latest`
    #[arg(default_value = "latest")]
    run: String,
    /// Return at once. It needs a coordinator
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let session = Session::open(&args.fleet).await?;
    let retry = async {
        let v1::RetryRunResponse { run, jobs } =
            session.call(session.runs().retry_run(v1::RetryRunRequest { run: args.run })).await?;
        render::note(&format!(
            "{} with rounds missing that can be run again.",
            counted(jobs, "job")
        ));
        Ok(run)
    };
    match (args.detach, session.is_local()) {
        (false, _) => super::run::see_through(&session, retry, &args.format).await,
        (true, true) => {
            Err(Invalid::new("--detach needs a coordinator, as a local run ends with its command")
                .into())
        }
        (true, false) => {
            let run = retry.await?;
            args.format.print(&json!({"run": run}), || run.clone()).map(|()| ExitCode::SUCCESS)
        }
    }
}
