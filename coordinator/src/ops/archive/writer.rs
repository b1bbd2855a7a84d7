//! Writes runs as an archive.

use std::{collections::BTreeSet, pin::pin};

use base64::prelude::*;
use futures_util::TryStreamExt as _;
use regatta_shared::{
    base::{digest::Digest, version::VERSION},
    compare::prices::Prices,
    exchange::archive::{FORMAT, Line, TABLES, Values},
    results::result::JobResult,
};
use tokio::io::AsyncReadExt as _;

use crate::{
    error::{Error, Result, invalid},
    ops::Coordinator,
};

const PIECE_BYTES: usize = 512 << 10;

/// Where an archive's bytes go.
pub(crate) trait Sink: Send {
    type Error: From<Error> + Send;

    fn put(&mut self, bytes: Vec<u8>) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// The ids of the named runs, or of every run if none is named. A run that belongs to a study
/// brings the study's other runs with it.
pub(crate) async fn runs_to_export(
    coordinator: &Coordinator,
    names: &[String],
) -> Result<Vec<String>> {
    let store = &coordinator.store;
    if names.is_empty() {
        return store.all_runs().await;
    }
    let mut runs = Vec::new();
    for name in names {
        let run = store.find_run(name).await?;
        runs.extend(store.runs_of_same_study(&run).await?);
        runs.push(run);
    }
    let mut seen = BTreeSet::new();
    runs.retain(|run| seen.insert(run.clone()));
    Ok(runs)
}

pub(crate) async fn write<S: Sink>(
    coordinator: &Coordinator,
    runs: &[String],
    sink: S,
) -> Result<(), S::Error> {
    let store = &coordinator.store;
    let mut prompts = BTreeSet::new();
    for run in runs {
        if store.is_in_open_study(run).await? || !store.summary(run).await?.status.has_ended() {
            let message = format!("run {run} has not ended; wait for it, or cancel it");
            return Err(invalid(message).into());
        }
        // An imported run has no spec.
        if let Ok(spec) = store.spec(run).await {
            prompts.extend(spec.prompt_artifacts());
        }
    }
    let prices = store.prices().await?;
    let mut writer = Writer { sink, buffer: Vec::new(), lines: 0 };
    writer.add(Line::RegattaArchive { format: FORMAT, written_by: VERSION.to_owned() }).await?;
    for artifact in prompts {
        writer.add_artifact(coordinator, artifact).await?;
    }
    for run in runs {
        let had_samples = !store.lacks_samples(run).await?;
        for table in TABLES {
            let mut rows = pin!(store.rows(table, run));
            while let Some(mut values) = rows.try_next().await? {
                if table.name == "jobs" && !prices.is_empty() {
                    add_price(&prices, &mut values)?;
                }
                let table = table.name.to_owned();
                writer.add(Line::Row { table, run: run.clone(), values }).await?;
            }
        }
        // The archive would otherwise lack samples and not say so. This also finds a deleted run.
        if store.lacks_samples(run).await? && had_samples {
            let message = format!("the samples of run {run} were dropped meanwhile; export again");
            return Err(Error::NotFound(message).into());
        }
    }
    writer.add(Line::End { lines: writer.lines }).await?;
    writer.sink.put(writer.buffer).await
}

/// Writes a job's price and cost into its result, because the stored prices stay behind.
fn add_price(prices: &Prices, job: &mut Values) -> Result<()> {
    let Some(serde_json::Value::String(json)) = job.get_mut("result") else { return Ok(()) };
    let mut result: JobResult = serde_json::from_str(json)?;
    prices.add_to(&mut result);
    if result.price_per_hour.is_some() {
        *json = serde_json::to_string(&result)?;
    }
    Ok(())
}

struct Writer<S> {
    sink: S,
    buffer: Vec<u8>,
    lines: u64,
}

impl<S: Sink> Writer<S> {
    async fn add(&mut self, line: Line) -> Result<(), S::Error> {
        serde_json::to_writer(&mut self.buffer, &line).map_err(Error::from)?;
        self.buffer.push(b'\n');
        self.lines += 1;
        while self.buffer.len() > PIECE_BYTES {
            let rest = self.buffer.split_off(PIECE_BYTES);
            self.sink.put(std::mem::replace(&mut self.buffer, rest)).await?;
        }
        Ok(())
    }

    /// Leaves out an artifact that has been evicted to stay within the quota.
    async fn add_artifact(
        &mut self,
        coordinator: &Coordinator,
        artifact: Digest,
    ) -> Result<(), S::Error> {
        let mut file = match coordinator.artifacts.read(artifact, 0).await {
            Err(Error::NotFound(_)) => return Ok(()),
            file => file?,
        };
        let size_bytes = file.metadata().await.map_err(Error::from)?.len();
        let mut piece = vec![0; PIECE_BYTES];
        while let count @ 1.. = file.read(&mut piece).await.map_err(Error::from)? {
            let base64 = BASE64_STANDARD.encode(&piece[..count]);
            self.add(Line::Piece { artifact, size_bytes, base64 }).await?;
        }
        Ok(())
    }
}
