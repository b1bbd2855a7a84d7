//! `regatta export`: writes runs in another format.

use std::{
    collections::BTreeSet,
    fs::{File, Permissions},
    io::{self, BufWriter, IsTerminal as _, Write},
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use clap::builder::ArgPredicate;
use flate2::{Compression, write::GzEncoder};
use regatta_proto::v1;
use regatta_shared::{
    base::text::Invalid,
    compare::Comparison,
    exchange::export,
    results::{filter, result::JobResult, sample::Sample},
};

use super::{compare::Where, publish, runs, show::Report};
use crate::{
    render::{self, ReaderGone},
    report,
    session::{Fleet, Run, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta export latest --output report.html
  regatta export --all --format csv > results.csv
  regatta export --all --output lab.jsonl.gz")]
pub(super) struct Args {
    /// A run's id, a prefix of the id, or `latest`. A CSV file or an archive may hold several runs
    #[arg(value_name = "RUN", required_unless_present = "all")]
    runs: Vec<String>,
    /// Export every run. Needs --format csv, csv-requests or archive
    #[arg(long, conflicts_with = "runs")]
    all: bool,
    /// The format. With --output, the default follows the file's name
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    #[arg(default_value_if("output", ArgPredicate::IsPresent, None))]
    format: Option<ExportFormat>,
    /// Write to this file instead of stdout. A failed export leaves the file as it was
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    only: Where,
    #[command(flatten)]
    facts: publish::Facts,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ExportFormat {
    /// A row for each result
    Csv,
    /// A row for each request
    CsvRequests,
    /// The same as `regatta show --json`
    Json,
    /// Tables in Markdown
    Md,
    /// One self-contained page with charts
    Html,
    /// The payload that `regatta publish` sends
    Localmaxxing,
    /// Everything except model files, for `regatta import` on another machine
    Archive,
}

impl ExportFormat {
    /// The format that a file's name asks for. A name that promises a format which Regatta does not
    /// write is refused, so that no such file holds JSON.
    fn of_file(path: &Path) -> Result<Self, Invalid> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match name.rsplit_once('.').unwrap_or_default() {
            (_, "csv") => Ok(Self::Csv),
            (_, "md" | "markdown") => Ok(Self::Md),
            (_, "html" | "htm") => Ok(Self::Html),
            (stem, "gz") if stem.ends_with(".jsonl") => Ok(Self::Archive),
            (_, "gz" | "zip" | "tsv" | "xls" | "xlsx" | "ods" | "parquet" | "pdf") => {
                Err(Invalid(format!(
                    "no format goes with the name {}; give --format, or end the name in .csv, \
                     .json, .md, .html or .jsonl.gz",
                    path.display()
                )))
            }
            _ => Ok(Self::Json),
        }
    }

    fn holds_several_runs(self) -> bool {
        matches!(self, Self::Csv | Self::CsvRequests | Self::Archive)
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let format = match (args.format, &args.output) {
        (None, Some(path)) => ExportFormat::of_file(path)?,
        (format, _) => format.unwrap_or(ExportFormat::Json),
    };
    let is_archive = format == ExportFormat::Archive;
    ensure!(
        format.holds_several_runs() || args.runs.len() == 1,
        Invalid::new("only --format csv, csv-requests and archive take several runs")
    );
    ensure!(
        !is_archive || args.only.filters.is_empty(),
        Invalid::new("an archive holds whole runs, so it takes no --where")
    );
    let session = Session::open(&args.fleet).await?;
    let Some(path) = &args.output else {
        ensure!(
            !(is_archive && io::stdout().is_terminal()),
            Invalid::new("an archive is not text; give --output FILE")
        );
        return args.write(&session, format, io::stdout()).await.map_err(ReaderGone::mark);
    };
    let failed = || format!("cannot write {}", path.display());
    // A device or a pipe cannot be replaced by a temporary file.
    if path.exists() && !path.is_file() {
        return args.write(&session, format, File::create(path).with_context(failed)?).await;
    }
    let folder = std::path::absolute(path)?.with_file_name("");
    let readable = Permissions::from_mode(0o666);
    let file =
        tempfile::Builder::new().permissions(readable).tempfile_in(folder).with_context(failed)?;
    args.write(&session, format, file.as_file()).await?;
    file.persist(path).map(drop).with_context(failed)
}

impl Args {
    async fn write(
        &self,
        session: &Session,
        format: ExportFormat,
        out: impl Write,
    ) -> anyhow::Result<()> {
        let mut out = BufWriter::new(out);
        match format {
            ExportFormat::Archive => write_archive(session, self.runs.clone(), &mut out).await?,
            ExportFormat::Csv => {
                write!(out, "{}", export::summary_csv(&self.results(session).await?))?;
            }
            ExportFormat::CsvRequests => {
                write_requests(session, &self.results(session).await?, &mut out).await?;
            }
            ExportFormat::Localmaxxing => {
                let payload = self.facts.payload(&self.results(session).await?)?;
                writeln!(out, "{}", serde_json::to_string_pretty(&payload.json)?)?;
            }
            ExportFormat::Html => {
                let (run, compared) = self.compared_run(session).await?;
                write!(out, "{}", report::html(session, run, compared).await?)?;
            }
            ExportFormat::Md => {
                let (run, compared) = self.compared_run(session).await?;
                let comparisons: Vec<Comparison> = read(compared.comparisons)?;
                write!(out, "{}", export::markdown(&run.summary.name, &run.results, &comparisons))?;
            }
            ExportFormat::Json => {
                let (run, compared) = self.compared_run(session).await?;
                let comparisons: Vec<Comparison> = read(compared.comparisons)?;
                let report = Report::new(&run, &comparisons);
                writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
            }
        }
        Ok(out.flush()?)
    }

    /// The chosen results of all the runs. With `--all`, the oldest run comes first.
    async fn results(&self, session: &Session) -> anyhow::Result<Vec<JobResult>> {
        let mut names = self.runs.clone();
        if self.all {
            let newest_first = runs::list(session, &Default::default(), u32::MAX).await?;
            names.extend(newest_first.into_iter().rev().map(|summary| summary.run));
        }
        let mut seen = BTreeSet::new();
        let mut results = Vec::new();
        for name in names {
            let run = session.run(&name).await?;
            if seen.insert(run.summary.run) {
                results.extend(run.results);
            }
        }
        Ok(filter::apply(&self.only.filters, results)?)
    }

    /// The only run, with its chosen results and their comparisons.
    async fn compared_run(
        &self,
        session: &Session,
    ) -> anyhow::Result<(Run, v1::CompareRunsResponse)> {
        let mut run = session.run(&self.runs[0]).await?;
        run.results = filter::apply(&self.only.filters, run.results)?;
        let request = v1::CompareRunsRequest {
            runs: vec![run.summary.run.clone()],
            filters: self.only.filters.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        Ok((run, session.call(session.runs().compare_runs(request)).await?))
    }
}

async fn write_requests(
    session: &Session,
    results: &[JobResult],
    out: &mut impl Write,
) -> anyhow::Result<()> {
    for result in results {
        // A row needs the workload's spec, which is absent if this release cannot read it.
        if result.rounds > 0 && result.workload_spec.is_none() && result.imported.is_none() {
            render::note(&render::safe(&format!(
                "warning: the requests of job {} are left out, because this release of Regatta \
                 does not know the workload; upgrade, or use `regatta show --samples`",
                result.job
            )));
        }
    }
    out.write_all(export::requests_header().as_bytes())?;
    for of_run in results.chunk_by(|left, right| left.run == right.run) {
        let request = v1::ReadSamplesRequest { run: of_run[0].run.clone(), job: None };
        let mut batches = session.call(session.runs().read_samples(request)).await?;
        while let Some(batch) = session.next(&mut batches).await? {
            if let Some(result) = of_run.iter().find(|result| result.job == batch.job)
                && let Some(workload) = &result.workload_spec
            {
                for sample in read::<Vec<Sample>, _>(batch.samples)? {
                    let row = export::request_row(result, workload, batch.round, &sample);
                    out.write_all(row.as_bytes())?;
                }
            }
        }
    }
    Ok(())
}

async fn write_archive(
    session: &Session,
    runs: Vec<String>,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut pieces =
        session.call(session.exchange().export_archive(v1::ExportArchiveRequest { runs })).await?;
    let mut encoder = GzEncoder::new(out, Compression::fast());
    while let Some(piece) = session.next(&mut pieces).await? {
        encoder.write_all(&piece.data)?;
    }
    Ok(encoder.try_finish()?)
}
