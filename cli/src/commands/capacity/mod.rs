//! `regatta capacity`: starts a capacity search, follows it and prints its curves.

mod prompts;
mod quotes;
mod table;

use std::{path::PathBuf, process::ExitCode};

use regatta_proto::{
    Connection,
    v1::{self, capacity_service_client::CapacityServiceClient},
};
use regatta_shared::{
    base::version::VERSION,
    study::capacity::{CapacitySearch, Curve, Goal, Percentile},
    wire::Wire as _,
};
use serde_json::json;

use super::price::PriceFlags;
use crate::{
    plan_text::{Edits, PlanText},
    render::Format,
    session::{Fleet, Session, read},
    study,
    submit::{self, Detach},
};

/// A search of 2,000 curves comes in one message.
const MAX_MESSAGE_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "The search doubles the plan's concurrency, rate or trace speed until throughput stops growing.
With a limit, it finds the highest load that meets the limit. Each load is a run.
It exits 1 if any engine has no load that passed.

Examples:
  regatta capacity plan.toml
  regatta capacity plan.toml --set workload.rate=1 --ttft-ms 2000 --tpot-ms 50
  regatta capacity plan.toml --ttft-ms 2000 --load 200 --price spark=0.35 --price h100=2.5"
)]
pub(super) struct Args {
    /// A TOML file, or a name from `regatta plans`. Its one workload gives the first load
    plan: PathBuf,
    /// The longest acceptable time to the first token
    #[arg(long, value_name = "MS")]
    ttft_ms: Option<f64>,
    /// The longest acceptable time for each further token
    #[arg(long, value_name = "MS")]
    tpot_ms: Option<f64>,
    /// The longest acceptable time for a whole request
    #[arg(long, value_name = "MS")]
    latency_ms: Option<f64>,
    /// The percentile that must meet the limits: p50, p90, p95 or p99
    #[arg(long, default_value = "p99")]
    percentile: Percentile,
    /// The highest load to try
    #[arg(long, default_value_t = 256.0, value_name = "LOAD")]
    max: f64,
    #[command(flatten)]
    demand: Demand,
    #[command(flatten)]
    edits: Edits,
    #[command(flatten)]
    detach: Detach,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

/// The load to find the cheapest machines for, and their prices.
#[derive(clap::Args, Default)]
pub(super) struct Demand {
    /// Say which machine serves this load most cheaply. It is in the unit of the search's loads
    #[arg(long)]
    load: Option<f64>,
    #[command(flatten)]
    prices: PriceFlags,
}

impl Demand {
    pub(super) fn is_empty(&self) -> bool {
        self.load.is_none() && self.prices.is_empty()
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let goal = Goal {
        max_load: Some(args.max),
        ttft_ms: args.ttft_ms,
        tpot_ms: args.tpot_ms,
        latency_ms: args.latency_ms,
        percentile: Some(args.percentile),
    };
    let text = PlanText::read(&args.plan)?.edited(&args.edits)?;
    let mut plan = text.parse()?;
    let planned = prompts::raise_to_highest_load(&mut plan, goal)?;
    let frozen = text.freeze_plan(plan).await?;
    let mut spec = frozen.spec.clone();
    if let Some(planned) = planned {
        planned.restore(&mut spec.workloads[0]);
    }
    let request = v1::StartCapacitySearchRequest {
        spec: spec.into_wire(),
        max_load: goal.max_load,
        ttft_ms: goal.ttft_ms,
        tpot_ms: goal.tpot_ms,
        percentile: goal.percentile.into_wire(),
        version: Some(VERSION.to_owned()),
        latency_ms: goal.latency_ms,
        load: args.demand.load,
        prices: args.demand.prices.into_wire(),
    };
    let session = Session::open(&args.fleet).await?;
    let start = async {
        submit::upload(&session, &frozen).await?;
        let started = session.call(client(&session).start_capacity_search(request)).await?;
        read::<CapacitySearch, _>(started.search)
    };
    if args.detach.is_wanted(&session)? {
        let search = start.await?;
        args.format.print(&as_json(&search), || search.id.clone())?;
        return Ok(ExitCode::SUCCESS);
    }
    let id = study::run(&session, async { Ok(start.await?.id) }).await?;
    show(&session, id, Demand::default(), &args.format).await
}

/// Prints a search. The exit code says whether every curve has an answer.
pub(super) async fn show(
    session: &Session,
    id: String,
    Demand { load, prices }: Demand,
    format: &Format,
) -> anyhow::Result<ExitCode> {
    let request = v1::GetCapacitySearchRequest { search: id, load, prices: prices.into_wire() };
    let search: CapacitySearch =
        read(session.call(client(session).get_capacity_search(request)).await?.search)?;
    format.print(&as_json(&search), || table::draw(&search) + &quotes::draw(&search))?;
    let all_have_answers = search.curves.iter().all(Curve::has_answer);
    Ok(if all_have_answers { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Release 0.1 printed the parameters as `search`.
fn as_json(search: &CapacitySearch) -> serde_json::Value {
    json!({
        "id": search.id,
        "status": search.status,
        "reason": search.reason,
        "search": search.parameters,
        "curves": search.curves,
        "load": search.load,
        "quotes": search.quotes,
    })
}

fn client(session: &Session) -> CapacityServiceClient<Connection> {
    CapacityServiceClient::new(session.connection.clone())
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
}
