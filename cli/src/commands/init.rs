//! `regatta init`: copies a built-in plan to a file.

use std::path::PathBuf;

use regatta_shared::{base::text::shell_word, plan::shipped::Shipped};

use crate::{
    plan_text::{Edits, PlanText},
    render,
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta init hardware --set model=my.gguf")]
pub(super) struct Args {
    /// A name from `regatta plans`
    name: String,
    /// The file to write. By default NAME.toml
    file: Option<PathBuf>,
    #[command(flatten)]
    edits: Edits,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let shipped = Shipped::named(&args.name)?;
    let plan = PlanText::of_shipped(shipped).edited(&args.edits)?;
    plan.parse()?;
    let file = args.file.unwrap_or_else(|| format!("{}.toml", shipped.name).into());
    plan.save(&file)?;
    let file = file.display().to_string();
    render::print(&render::safe(&format!(
        "Wrote {file}. Next: regatta check {}",
        shell_word(&file)
    )))
}
