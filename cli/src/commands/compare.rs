use regatta_proto::v1;
use regatta_shared::metrics::Metric;
use serde_json::json;

use crate::{
    render::{Format, comparison},
    session::{Fleet, Session},
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta compare 3f9a latest --metric ttft_ms")]
pub(super) struct Args {
    /// With one run, each result is set against the first that has its workload. With more, the
    /// first run is the baseline
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
    /// By default decode_tok_s for one stream, and output_throughput_tok_s for more
    #[arg(long)]
    metric: Option<Metric>,
    /// The smallest difference that matters, in percent
    #[arg(long, default_value_t = 1.0, value_name = "PERCENT")]
    margin: f64,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let (metric, margin) =
        (args.metric.map(|metric| metric.to_string()), Some(args.margin / 100.0));
    let request = v1::CompareRunsRequest { runs: args.runs, metric, margin };
    let comparisons = Session::open(&args.fleet).await?.compare(request).await?;
    args.format.print(&json!({"comparisons": comparisons}), || match comparisons.as_slice() {
        [] => "Nothing to compare: it takes two results that succeeded, so name another run."
            .to_owned(),
        comparisons => comparison::draw(comparisons),
    })
}
