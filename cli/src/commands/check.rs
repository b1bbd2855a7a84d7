//! `regatta check`: previews a plan without running it.

use std::path::PathBuf;

use regatta_shared::{
    base::text::{bytes, counted},
    queue::preview::Preview,
    spec::run::RunSpec,
};

use crate::{
    plan_text::{Edits, PlanText},
    render::{Format, Table, paragraph, place},
    session::{Fleet, Session},
    submit::idle_gpu_warnings,
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta check hardware --set model=my.gguf")]
pub(super) struct Args {
    /// A TOML file, or a name from `regatta plans`
    plan: PathBuf,
    /// In a local run, also use each Android phone that adb sees
    #[arg(long)]
    adb: bool,
    #[command(flatten)]
    edits: Edits,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let frozen = PlanText::read(&args.plan)?.edited(&args.edits)?.freeze().await?;
    let session = Session::open(&args.fleet).await?.with_phones(args.adb).await?;
    let look = async {
        let preview = session.preview(&frozen.spec).await?;
        let idle_gpus = idle_gpu_warnings(&session, &frozen.spec, &preview).await?;
        anyhow::Ok((preview, idle_gpus))
    };
    let (preview, idle_gpus) = session.with_agent(false, look).await?;
    let contexts = frozen.context_warnings(&preview, &regatta_agent::catalog());
    let notices = [&idle_gpus[..], &contexts[..]].concat();
    let json = serde_json::json!({"jobs": preview.jobs, "downloads": preview.downloads, "notices": notices});
    args.format.print(&json, || {
        // These jobs would fail, so the warnings come before all else.
        let first: String =
            idle_gpus.iter().map(|warning| paragraph("warning: ", warning) + "\n").collect();
        first + &draw(&frozen.spec, &preview, &contexts)
    })
}

fn draw(spec: &RunSpec, preview: &Preview, notices: &[String]) -> String {
    let jobs = counted(preview.jobs.len(), "job");
    let rounds = match spec.auto_rounds {
        Some(auto) => format!("{} to {} rounds", spec.rounds, auto.max_rounds),
        None => counted(spec.rounds, "round"),
    };
    let mut page = paragraph("", &format!("{}: {jobs} of {rounds}", spec.name)) + "\n";
    for workload in &spec.workloads {
        page += &paragraph("", &format!("{}: {}", workload.name, workload.describe()));
        page += &paragraph("  ", &workload.digest().to_string());
    }

    if let Some(canary) = &spec.canary {
        page += &format!(
            "canary: {} each round, {}\n",
            counted(canary.cases.len(), "case"),
            counted(canary.repeats, "time")
        );
    }
    let mut table = Table::new("<<<<<");
    let mut skip_reasons = Vec::new();
    table.row(["agent", "model", "engine", "workload", "build"]);
    for job in &preview.jobs {
        let agents = [std::slice::from_ref(&job.agent), &job.partners].concat().join("+");
        table.row([
            &place(&agents, &job.device),
            &job.model,
            &job.engine_label,
            &job.workload,
            job.build.as_deref().unwrap_or("skipped"),
        ]);
        if let Some(reason) = &job.skipped
            && !skip_reasons.contains(&reason)
        {
            skip_reasons.push(reason);
        }
    }
    page = page + "\n" + &table.draw() + "\n";
    page.extend(skip_reasons.iter().map(|reason| paragraph("skipped: ", reason)));

    page.extend(notices.iter().map(|notice| paragraph("warning: ", notice)));
    for download in &preview.downloads {
        let size =
            download.size_bytes.map(|size| format!(" ({})", bytes(size))).unwrap_or_default();
        let agent = download.agent.as_deref().unwrap_or("one agent");
        page += &paragraph("download: ", &format!("{agent}: {}{size}", download.what));
    }
    if preview.downloads.is_empty() { page + "Nothing needs to be downloaded." } else { page }
}
