//! `regatta export`: writes runs in another format.

mod tables;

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
    base::text::{Invalid, counted},
    compare::{Comparison, ranking::Ranking, sweep::Sweep},
    exchange::export,
    queue::{run_filter::RunFilter, run_state::RunSummary},
    results::{filter, result::JobResult},
};

use self::tables::Encoding;
use super::{compare::Where, publish, runs, show::Report};
use crate::{
    render::{self, ReaderGone},
    report,
    session::{Fleet, Run, Session, read},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta export latest --output report.html
  regatta export latest --output chart.png
  regatta export --all --format csv > results.csv
  regatta export --all --output results.parquet
  regatta export --all --output lab.jsonl.gz")]
pub(super) struct Args {
    /// A run's id, a prefix of the id, or `latest`. A table or an archive may hold several runs
    #[arg(value_name = "RUN", required_unless_present = "all")]
    runs: Vec<String>,
    /// Export every run. Needs a format of CSV or Parquet, or an archive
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
    /// The same table as csv, with typed columns
    Parquet,
    /// The same table as csv-requests, with typed columns
    ParquetRequests,
    /// The same as `regatta show --json`
    Json,
    /// Tables in Markdown
    Md,
    /// One self-contained page with charts
    Html,
    /// The run's main chart
    Svg,
    /// The same chart as svg, in pixels
    Png,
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
            (_, "parquet") => Ok(Self::Parquet),
            (_, "md" | "markdown") => Ok(Self::Md),
            (_, "html" | "htm") => Ok(Self::Html),
            (_, "svg") => Ok(Self::Svg),
            (_, "png") => Ok(Self::Png),
            (stem, "gz") if stem.ends_with(".jsonl") => Ok(Self::Archive),
            (_, "gz" | "zip" | "tsv" | "xls" | "xlsx" | "ods" | "pdf" | "jpg" | "jpeg") => {
                Err(Invalid(format!(
                    "no format goes with the name {}; give --format, or end the name in .csv, \
                     .parquet, .json, .md, .html, .svg, .png or .jsonl.gz",
                    path.display()
                )))
            }
            _ => Ok(Self::Json),
        }
    }

    fn holds_several_runs(self) -> bool {
        matches!(
            self,
            Self::Csv | Self::CsvRequests | Self::Parquet | Self::ParquetRequests | Self::Archive
        )
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::ParquetRequests | Self::Archive | Self::Png)
    }

    fn encoding(self) -> Encoding {
        match self {
            Self::Parquet | Self::ParquetRequests => Encoding::Parquet,
            _ => Encoding::Csv,
        }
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
        Invalid::new("only CSV, Parquet and archives take several runs")
    );
    ensure!(
        !is_archive || args.only.filters.is_empty(),
        Invalid::new("an archive holds whole runs, so it takes no --where")
    );
    let session = Session::open(&args.fleet).await?;
    let Some(path) = &args.output else {
        ensure!(
            !(format.is_binary() && io::stdout().is_terminal()),
            Invalid::new("that format is not text; give --output FILE")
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
        out: impl Write + Send,
    ) -> anyhow::Result<()> {
        let mut out = BufWriter::new(out);
        match format {
            ExportFormat::Archive => {
                write_archive(session, self.runs.clone(), &mut out).await?;
                if let Some(dropped) = describe_dropped(&self.summaries(session).await?) {
                    render::note(&format!("warning: {dropped}, so the archive lacks them too"));
                }
            }
            ExportFormat::Csv | ExportFormat::Parquet => {
                tables::write_results(&self.results(session).await?, format.encoding(), &mut out)?;
            }
            ExportFormat::CsvRequests | ExportFormat::ParquetRequests => {
                let results = self.results_with_samples(session).await?;
                tables::write_requests(session, &results, format.encoding(), &mut out).await?;
            }
            ExportFormat::Localmaxxing => {
                let payload = self.facts.payload(&self.results(session).await?)?;
                writeln!(out, "{}", serde_json::to_string_pretty(&payload.json)?)?;
            }
            ExportFormat::Html => {
                let (run, compared) = self.compared_run(session).await?;
                let sweeps = self.sweeps(session, &run).await?;
                write!(out, "{}", report::html(session, run, compared, sweeps).await?)?;
            }
            ExportFormat::Svg => write!(out, "{}", self.chart(session).await?.svg())?,
            ExportFormat::Png => out.write_all(&self.chart(session).await?.png()?)?,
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

    /// The runs that were named. With `--all`, every run, and the oldest comes first.
    async fn summaries(&self, session: &Session) -> anyhow::Result<Vec<RunSummary>> {
        if self.all {
            let newest_first = runs::list(session, &RunFilter::default(), u32::MAX).await?;
            return Ok(newest_first.into_iter().rev().collect());
        }
        let mut summaries = Vec::new();
        for run in &self.runs {
            let request = v1::GetRunRequest { run: run.clone(), ..Default::default() };
            let summary = read(session.call(session.runs().get_run(request)).await?.summary)?;
            summaries.push(summary);
        }
        let mut seen = BTreeSet::new();
        summaries.retain(|summary: &RunSummary| seen.insert(summary.run.clone()));
        Ok(summaries)
    }

    /// The chosen results of these runs.
    async fn results_of(
        &self,
        session: &Session,
        runs: &[RunSummary],
    ) -> anyhow::Result<Vec<JobResult>> {
        let mut results = Vec::new();
        for summary in runs {
            results.extend(session.run(&summary.run).await?.results);
        }
        Ok(filter::apply(&self.only.filters, results)?)
    }

    async fn results(&self, session: &Session) -> anyhow::Result<Vec<JobResult>> {
        self.results_of(session, &self.summaries(session).await?).await
    }

    /// A run that was named must have its samples. `--all` leaves out the runs that do not.
    async fn results_with_samples(&self, session: &Session) -> anyhow::Result<Vec<JobResult>> {
        let mut runs = self.summaries(session).await?;
        if let Some(dropped) = describe_dropped(&runs) {
            ensure!(self.all, Invalid(format!("{dropped}, so only results can be exported")));
            render::note(&format!("warning: {dropped}, so those requests are left out"));
        }
        runs.retain(|run| run.samples_dropped_ms.is_none());
        self.results_of(session, &runs).await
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

    async fn sweeps(&self, session: &Session, run: &Run) -> anyhow::Result<v1::GetSweepsResponse> {
        let request = v1::GetSweepsRequest {
            run: Some(run.summary.run.clone()),
            filters: self.only.filters.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        session.call(session.results().get_sweeps(request)).await
    }

    async fn chart(&self, session: &Session) -> anyhow::Result<export::Drawing> {
        let (run, compared) = self.compared_run(session).await?;
        let rankings: Vec<Ranking> = read(compared.rankings)?;
        let sweeps: Vec<Sweep> = read(self.sweeps(session, &run).await?.sweeps)?;
        let (chart, left_out) = export::main_chart(&run.summary.name, &sweeps, &rankings)
            .with_context(|| {
                format!("run {} has no result that succeeded, so it has no chart", run.summary.run)
            })?;
        if left_out > 0 {
            let others = counted(left_out, "other workload");
            render::note(&format!(
                "the chart leaves out {others}; choose with --where workload=NAME"
            ));
        }
        Ok(chart)
    }
}

/// Says which of the runs have lost their samples to the retention, if any have.
fn describe_dropped(runs: &[RunSummary]) -> Option<String> {
    let dropped: Vec<_> = runs.iter().filter(|run| run.samples_dropped_ms.is_some()).collect();
    let which = match dropped[..] {
        [] => return None,
        [only] => format!("run {}", only.run),
        [first, ..] => format!("{}, such as {},", counted(dropped.len(), "run"), first.run),
    };
    Some(format!("the raw samples of {which} were dropped"))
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
