//! `regatta bisect`: starts a bisection, follows it and prints its trials and its answer.

mod revisions;
mod table;

use std::{path::PathBuf, process::ExitCode};

use regatta_proto::{
    Connection,
    v1::{self, bisection_service_client::BisectionServiceClient},
};
use regatta_shared::{
    base::version::VERSION,
    results::metrics::Metric,
    study::bisection::{Outcome, Report},
    wire::Wire as _,
};

use crate::{
    plan_text::{Edits, PlanText},
    render::Format,
    session::{Fleet, Session, read},
    study,
    submit::{self, Detach},
};

#[derive(clap::Args)]
#[command(
    after_help = "If the plan's engine has a `source`, the ends are refs and the search is over commits.
Otherwise they are versions. It exits 0 if it finds the first slow one, or a range that holds it.

Examples:
  regatta bisect plan.toml --good 8224 --bad 9222
  regatta bisect plan.toml --set engine.source=llama.cpp --good b9000 --bad master"
)]
pub(super) struct Args {
    /// A TOML file, or a name from `regatta plans`, with one model, one engine and one workload
    plan: PathBuf,
    /// A version, tag, branch or commit that is fast
    #[arg(long, value_name = "REVISION")]
    good: String,
    /// A later one that is slow
    #[arg(long, value_name = "REVISION")]
    bad: String,
    /// By default decode_tok_s for one stream, and output_throughput_tok_s for more
    #[arg(long)]
    metric: Option<Metric>,
    /// The smallest slowdown that counts, in percent. A plan's `margin` replaces the default
    /// [default: 1]
    #[arg(long, value_name = "PERCENT")]
    margin: Option<f64>,
    #[command(flatten)]
    edits: Edits,
    #[command(flatten)]
    detach: Detach,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = PlanText::read(&args.plan)?.edited(&args.edits)?;
    let (frozen, revisions) = revisions::freeze_between(&text, &args.good, &args.bad).await?;
    let request = v1::StartBisectionRequest {
        spec: frozen.spec.clone().into_wire(),
        revisions: revisions.into_wire(),
        metric: args.metric.into_wire(),
        margin: args.margin.map(|percent| percent / 100.0),
        version: Some(VERSION.to_owned()),
    };
    let session = Session::open(&args.fleet).await?;
    let start = async {
        submit::upload(&session, &frozen).await?;
        read::<Report, _>(session.call(client(&session).start_bisection(request)).await?.bisection)
    };
    if args.detach.is_wanted(&session)? {
        let report = start.await?;
        args.format.print(&report, || report.id.clone())?;
        return Ok(ExitCode::SUCCESS);
    }
    let id = study::run(&session, async { Ok(start.await?.id) }).await?;
    show(&session, id, &args.format).await
}

/// Prints a bisection. The exit code says whether it has placed a slowdown.
pub(super) async fn show(
    session: &Session,
    id: String,
    format: &Format,
) -> anyhow::Result<ExitCode> {
    let request = v1::GetBisectionRequest { bisection: id };
    let report: Report =
        read(session.call(client(session).get_bisection(request)).await?.bisection)?;
    format.print(&report, || table::draw(&report))?;
    Ok(match report.outcome {
        Outcome::Found | Outcome::Range => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}

fn client(session: &Session) -> BisectionServiceClient<Connection> {
    BisectionServiceClient::new(session.connection.clone())
}
