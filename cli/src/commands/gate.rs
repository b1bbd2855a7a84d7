//! `regatta gate`: exits with a code that tells CI whether a run has regressed.

use std::process::ExitCode;

use regatta_proto::v1;
use regatta_shared::{
    compare::gate::{GateOutcome, GateReport},
    exchange::export::gate_comment,
    wire::Wire as _,
};
use serde_json::json;

use super::compare::Criteria;
use crate::{
    render::{self, Format, comparison},
    session::{Fleet, Session, read},
};

const EXIT_REGRESSED: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "The gate holds every result of the run to its baseline in speed, TTFT and failed requests.
With --metric, it checks that metric and failed requests. A pass states the largest slowdown that
the rounds rule out.

Exit codes:
  0  Every result was compared, and none is slower, less accurate or fails more requests.
  3  A result is slower, is less accurate or fails more requests.
  1  A result could not be compared: it has no baseline, was skipped or failed, was disturbed, had
     one round or did different work. --where leaves results out.

Examples:
  regatta run plan.toml && regatta gate latest --margin 3
  regatta gate latest --against 3f9a --markdown > comment.md"
)]
pub(super) struct Args {
    /// A run's id, the start of it, or `latest`
    #[arg(default_value = "latest")]
    run: String,
    /// The run to compare with, instead of the stored baselines
    #[arg(long, value_name = "RUN")]
    against: Option<String>,
    #[command(flatten)]
    criteria: Criteria,
    /// Print Markdown for a pull request's comment
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let session = Session::open(&args.fleet).await?;
    let request = v1::EvaluateGateRequest {
        run: args.run,
        baseline_run: args.against,
        metric: args.criteria.metric.into_wire(),
        margin: args.criteria.margin_fraction(),
        filters: args.criteria.only.filters.into_wire(),
    };
    let report: GateReport =
        read(session.call(session.results().evaluate_gate(request)).await?.report)?;
    let json = json!({
        "passed": report.outcome == GateOutcome::Passed,
        "outcome": report.outcome,
        "reason": report.reason,
        "findings": report.findings,
        "slowdown_ruled_out": report.slowdown_ruled_out,
        "accuracy_loss_ruled_out": report.accuracy_loss_ruled_out,
        "comparisons": report.comparisons,
    });
    args.format
        .print(&json, || if args.markdown { gate_comment(&report) } else { draw(&report) })?;
    Ok(match report.outcome {
        GateOutcome::Passed => ExitCode::SUCCESS,
        GateOutcome::Regressed => EXIT_REGRESSED.into(),
        GateOutcome::NotCompared | GateOutcome::Unknown(_) => ExitCode::FAILURE,
    })
}

fn draw(report: &GateReport) -> String {
    let mut page = comparison::draw(&report.comparisons) + "\n";
    for finding in &report.findings {
        let lead = format!("{}: ", finding.outcome.as_str().replace('_', " "));
        let name = comparison::full_name(&finding.side);
        page += &render::paragraph(&lead, &format!("{name}: {}", finding.reason));
    }
    page += &render::paragraph("", &report.reason);
    page.trim_start().to_owned()
}
