//! Writes the table of results or the table of requests, as CSV or Parquet.

use std::io::Write;

use regatta_proto::v1;
use regatta_shared::{
    exchange::export::{self, Row, Summaries},
    results::{result::JobResult, sample::Sample},
};
use regatta_sources::ParquetWriter;

use crate::{
    render,
    session::{Session, read},
};

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Csv,
    Parquet,
}

pub(super) fn write_results(
    results: &[JobResult],
    encoding: Encoding,
    out: impl Write + Send,
) -> anyhow::Result<()> {
    let summaries = Summaries::of(results);
    let mut table = Table::start(encoding, &summaries.columns(), out)?;
    for result in results {
        table.add(summaries.row(result))?;
    }
    table.finish()
}

pub(super) async fn write_requests(
    session: &Session,
    results: &[JobResult],
    encoding: Encoding,
    out: impl Write + Send,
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
    let mut table = Table::start(encoding, &export::request_columns(), out)?;
    for of_run in results.chunk_by(|left, right| left.run == right.run) {
        let request = v1::ReadSamplesRequest { run: of_run[0].run.clone(), job: None };
        let mut batches = session.call(session.runs().read_samples(request)).await?;
        while let Some(batch) = session.next(&mut batches).await? {
            if let Some(result) = of_run.iter().find(|result| result.job == batch.job)
                && result.workload_spec.is_some()
            {
                for sample in read::<Vec<Sample>, _>(batch.samples)? {
                    table.add(export::request_row(result, batch.round, &sample))?;
                }
            }
        }
    }
    table.finish()
}

enum Table<W: Write> {
    Csv(W),
    Parquet(Box<ParquetWriter<W>>),
}

impl<W: Write + Send> Table<W> {
    fn start(encoding: Encoding, columns: &Row, mut out: W) -> anyhow::Result<Self> {
        Ok(match encoding {
            Encoding::Csv => {
                out.write_all(export::csv_header(columns).as_bytes())?;
                Self::Csv(out)
            }
            Encoding::Parquet => Self::Parquet(Box::new(ParquetWriter::new(out, columns)?)),
        })
    }

    fn add(&mut self, row: Row) -> anyhow::Result<()> {
        match self {
            Self::Csv(out) => Ok(out.write_all(export::csv_line(row).as_bytes())?),
            Self::Parquet(writer) => writer.add(row),
        }
    }

    fn finish(self) -> anyhow::Result<()> {
        match self {
            Self::Csv(_) => Ok(()),
            Self::Parquet(writer) => writer.finish(),
        }
    }
}
