//! `regatta compare`: prints verdicts and rankings for the results of one or more runs.

use regatta_proto::v1;
use regatta_shared::{
    compare::{Comparison, ranking::Ranking},
    exchange::export::comparison_comment,
    results::{filter::Filter, metrics::Metric},
    wire::Wire as _,
};
use serde_json::json;

use super::price::PriceFlags;
use crate::{
    render::{Format, comparison},
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta compare 3f9a latest --metric ttft_ms
  regatta compare latest --where engine=llama-cpp --baseline agent=spark
  regatta compare latest --price spark=0.35 --price h100=2.50")]
pub(super) struct Args {
    /// With one run, each result is compared with the first result of its workload. With several
    /// runs, the first run is the baseline
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
    /// Use the results that match this filter as the baselines. Write it as for --where
    #[arg(long, value_name = "KEY=VALUE")]
    baseline: Vec<Filter>,
    #[command(flatten)]
    prices: PriceFlags,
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

/// Which results a command is about.
#[derive(clap::Args)]
pub(super) struct Where {
    /// Use only the results that match. KEY is run, job, agent, device, model, quantization,
    /// engine, label, version, workload, or a setting. Commas separate values
    #[arg(long = "where", value_name = "KEY=VALUE")]
    pub(super) filters: Vec<Filter>,
}

/// The results, metric and margin of a comparison.
#[derive(clap::Args)]
pub(super) struct Criteria {
    #[command(flatten)]
    pub(super) only: Where,
    /// By default decode_tok_s for one stream, and output_throughput_tok_s for more. The gate also
    /// checks TTFT by default
    #[arg(long)]
    pub(super) metric: Option<Metric>,
    /// The smallest difference that matters, in percent. A plan's `margin` replaces the default
    /// [default: 1]
    #[arg(long, value_name = "PERCENT")]
    margin: Option<f64>,
}

impl Criteria {
    pub(super) fn margin_fraction(&self) -> Option<f64> {
        self.margin.map(|percent| percent / 100.0)
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let request = v1::CompareRunsRequest {
        runs: args.runs,
        metric: args.criteria.metric.into_wire(),
        margin: args.criteria.margin_fraction(),
        filters: args.criteria.only.filters.into_wire(),
        baseline: args.baseline.into_wire(),
        stored_baselines: false,
        prices: args.prices.into_wire(),
    };
    let session = Session::open(&args.fleet).await?;
    let answer = session.call(session.runs().compare_runs(request)).await?;
    let comparisons: Vec<Comparison> = read(answer.comparisons)?;
    let rankings: Vec<Ranking> = read(answer.rankings)?;
    let json = json!({"comparisons": comparisons, "rankings": rankings});
    args.format.print(&json, || {
        let write = if args.markdown { comparison_comment } else { draw };
        write(&comparisons, &rankings)
    })
}

fn draw(comparisons: &[Comparison], rankings: &[Ranking]) -> String {
    let mut page = if comparisons.is_empty() {
        "Nothing to compare: it takes two results that succeeded, so name another run.\n".to_owned()
    } else {
        comparison::draw(comparisons)
    };
    for ranking in rankings {
        // A ranking of one result is worth showing only for its cost.
        if ranking.places.len() > 1 || ranking.places.iter().any(|place| place.cost.is_some()) {
            page += "\n";
            page += &comparison::ranking(ranking);
        }
    }
    page
}
