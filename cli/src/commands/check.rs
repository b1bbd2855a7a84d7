use std::path::PathBuf;

use regatta_proto::v1;
use regatta_shared::{
    preview::Preview,
    run::RunSpec,
    text::{bytes, counted},
    wire::Wire as _,
};

use crate::{
    freeze::PlanText,
    render::{Format, Table, paragraph, results::shape},
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A TOML file
    plan: PathBuf,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let spec = PlanText::read(&args.plan)?.freeze().await?.spec;
    let (session, request) = (
        Session::open(&args.fleet).await?,
        v1::PreviewRunRequest { spec: spec.clone().into_wire() },
    );
    let preview: Preview =
        read(session.with_agent(false, session.call(session.runs().preview_run(request))).await?)?;
    args.format.print(&preview, || draw(&spec, &preview))
}

fn draw(spec: &RunSpec, preview: &Preview) -> String {
    let (jobs, rounds) = (counted(preview.jobs.len(), "job"), counted(spec.rounds, "round"));
    let mut page = paragraph("", &format!("{}: {jobs} of {rounds}", spec.name)) + "\n";
    for workload in &spec.workloads {
        page += &paragraph("", &format!("{}: {}", workload.name, shape(workload)));
        page += &paragraph("  ", &workload.digest().to_string());
    }

    let (mut table, mut skipped) = (Table::new("<<<<<"), Vec::new());
    table.row(["agent", "model", "engine", "workload", "build"]);
    for job in &preview.jobs {
        table.row([
            &job.agent,
            &job.model,
            &job.engine_label,
            &job.workload,
            job.build.as_deref().unwrap_or("skipped"),
        ]);
        skipped.extend(job.skipped.as_ref().filter(|reason| !skipped.contains(reason)));
    }
    page = page + "\n" + &table.draw() + "\n";
    page.extend(skipped.iter().map(|reason| paragraph("skipped: ", reason)));

    for download in &preview.downloads {
        let size =
            download.size_bytes.map(|size| format!(" ({})", bytes(size))).unwrap_or_default();
        let agent = download.agent.as_deref().unwrap_or("one agent");
        page += &paragraph("download: ", &format!("{agent}: {}{size}", download.what));
    }
    if preview.downloads.is_empty() { page + "Nothing needs to be downloaded." } else { page }
}
