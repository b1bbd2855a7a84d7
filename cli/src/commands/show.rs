//! `regatta show`: prints a run's results.

use regatta_proto::v1;
use regatta_shared::{
    base::text,
    compare::Comparison,
    results::{result::JobResult, sample::Sample, status::Status, telemetry::Point},
};
use serde::Serialize;

use crate::{
    render::{self, Format, identity},
    session::{Fleet, Run, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta show latest --details")]
pub(super) struct Args {
    /// A run's id, a prefix of the id, or `latest`
    #[arg(default_value = "latest")]
    run: String,
    /// Show exactly what ran, and every metric
    #[arg(long, group = "view")]
    details: bool,
    /// Show the first few prompts and replies of each job
    #[arg(long, group = "view")]
    replies: bool,
    /// Print the plan as it was submitted
    #[arg(long, group = "view", conflicts_with = "json")]
    plan: bool,
    /// Print every request's raw sample, as JSON Lines
    #[arg(long, group = "view")]
    samples: bool,
    /// Print each round's timeline of memory, CPU, GPU and power, as JSON Lines
    #[arg(long, group = "view")]
    telemetry: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

/// A run as `--json` prints it.
#[derive(Serialize)]
pub(super) struct Report<'a> {
    run: &'a str,
    name: &'a str,
    status: Status,
    created_at: String,
    tags: &'a [String],
    note: Option<&'a str>,
    samples_dropped_at: Option<String>,
    results: &'a [JobResult],
    comparisons: &'a [Comparison],
}

impl<'a> Report<'a> {
    pub(super) fn new(
        Run { summary, results, .. }: &'a Run,
        comparisons: &'a [Comparison],
    ) -> Self {
        let created_at = render::timestamp(summary.created_ms);
        Self {
            run: &summary.run,
            name: &summary.name,
            status: summary.status,
            created_at,
            tags: &summary.tags,
            note: summary.note.as_deref(),
            samples_dropped_at: summary.samples_dropped_ms.map(render::timestamp),
            results,
            comparisons,
        }
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::open(&args.fleet).await?;
    if args.telemetry {
        return print_telemetry(&session, args.run).await;
    }
    if args.samples {
        return print_samples(&session, args.run).await;
    }
    if args.format.json || !(args.details || args.replies || args.plan) {
        return print(&session, &args.run, &args.format).await.map(drop);
    }
    let run = session.run(&args.run).await?;
    if args.plan {
        return render::print(&text::printable(&run.plan));
    }
    let view = if args.details { identity::details } else { identity::replies };
    let views: Vec<_> = run.results.iter().filter(|result| result.rounds > 0).map(view).collect();
    render::print(&if views.is_empty() {
        "No job has measured a round.".to_owned()
    } else {
        views.join("\n")
    })
}

pub(super) async fn print(session: &Session, run: &str, format: &Format) -> anyhow::Result<Status> {
    let run = session.run(run).await?;
    let comparisons: Vec<_> = read(session.compare(&run.summary.run).await?.comparisons)?;
    format.print(&Report::new(&run, &comparisons), || {
        render::results::draw(&run, &comparisons) + &render::annotations::draw(&run.summary)
    })?;
    Ok(run.summary.status)
}

async fn print_samples(session: &Session, run: String) -> anyhow::Result<()> {
    let mut batches = session
        .call(session.runs().read_samples(v1::ReadSamplesRequest { run, job: None }))
        .await?;
    while let Some(batch) = session.next(&mut batches).await? {
        print_lines::<Sample>(&batch.job, batch.round, read(batch.samples)?)?;
    }
    Ok(())
}

async fn print_telemetry(session: &Session, run: String) -> anyhow::Result<()> {
    let mut rounds = session
        .call(session.runs().read_telemetry(v1::ReadTelemetryRequest { run, job: None }))
        .await?;
    while let Some(round) = session.next(&mut rounds).await? {
        print_lines::<Point>(&round.job, round.round, read(round.points)?)?;
    }
    Ok(())
}

fn print_lines<T: Serialize>(job: &str, round: u32, rows: Vec<T>) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Line<'a, T> {
        job: &'a str,
        round: u32,
        #[serde(flatten)]
        row: T,
    }
    for row in rows {
        render::print_part(&serde_json::to_string(&Line { job, round, row })?)?;
    }
    Ok(())
}
