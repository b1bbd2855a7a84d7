//! `regatta tune`: starts a tuning, follows it and prints its decision table.

use std::{path::PathBuf, process::ExitCode};

use regatta_proto::v1;
use regatta_shared::{
    base::version::VERSION, results::metrics::Metric, study::tuning::Tuning, wire::Wire as _,
};

use super::tunings::{self, Output};
use crate::{
    plan_text::{Edits, PlanText},
    session::{Fleet, Session, read},
    study,
    submit::{self, Detach},
};

#[derive(clap::Args)]
#[command(
    after_help = "A tuning screens the plan's engines (a sweep, or variants), then tests the best against the baseline
on fresh rounds. Without a stored baseline, the plan's first engine is the one to beat.

Examples:
  regatta tune sweep --set model=my.gguf
  regatta tune plan.toml --set 'engine.settings.context=[8192,32768]' --viability"
)]
pub(super) struct Args {
    /// A TOML file, or a name from `regatta plans`, with one model and one workload
    plan: PathBuf,
    /// By default decode_tok_s for one stream, and output_throughput_tok_s for more
    #[arg(long)]
    metric: Option<Metric>,
    /// The gain that the lower end of the interval must exceed, in percent
    #[arg(long, default_value_t = 1.0, value_name = "PERCENT")]
    min_gain: f64,
    /// Rounds for each side in the deep test. By default 10
    #[arg(long)]
    rounds: Option<u32>,
    /// Only check which engines load and pass the canary. No speed is shown and no baseline is set
    #[arg(long)]
    viability: bool,
    #[command(flatten)]
    edits: Edits,
    #[command(flatten)]
    detach: Detach,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let frozen = PlanText::read(&args.plan)?.edited(&args.edits)?.freeze().await?;
    let session = Session::open(&args.fleet).await?;
    let request = v1::StartTuningRequest {
        spec: frozen.spec.clone().into_wire(),
        metric: args.metric.into_wire(),
        min_gain: Some(args.min_gain / 100.0),
        rounds: args.rounds,
        viability: args.viability,
        version: Some(VERSION.to_owned()),
    };
    let start = async {
        submit::upload(&session, &frozen).await?;
        read::<Tuning, _>(session.call(session.tunings().start_tuning(request)).await?.tuning)
    };
    if args.detach.is_wanted(&session)? {
        let tuning = start.await?;
        args.output.format.print(&tuning, || tuning.run.clone())?;
        return Ok(ExitCode::SUCCESS);
    }
    let id = study::run(&session, async { Ok(start.await?.run) }).await?;
    let tuning = tunings::get(&session, id).await?;
    args.output.print(&tuning)?;
    Ok(tunings::exit_code(&tuning))
}
