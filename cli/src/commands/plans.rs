//! `regatta plans`: lists the built-in plans.

use regatta_shared::plan::shipped;
use serde_json::json;

use crate::render::{Format, Table};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta plans && regatta init serving")]
pub(super) struct Args {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let plans =
        shipped::ALL.iter().map(|plan| json!({"name": plan.name, "summary": plan.summary()}));
    args.format.print(&json!({"plans": plans.collect::<Vec<_>>()}), || {
        let mut table = Table::new("<<");
        for plan in shipped::ALL {
            table.row([plan.name, plan.summary()]);
        }
        table.draw()
            + "\nRun one with `regatta run NAME`, or copy it to a file with `regatta init NAME`."
    })
}
