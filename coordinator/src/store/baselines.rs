//! The baseline in force for each stack, and the baselines that it replaced. A stack is the
//! hardware, model, engine and workload, as [`Keys::baseline`] identifies them.

use std::collections::BTreeSet;

use regatta_shared::{
    compare::{
        Side,
        baseline::{Baseline, why_not_a_baseline},
        prices::Host,
    },
    queue::jobs::Job,
    results::{keys::Keys, metrics::Metric, result::JobResult},
    study::Measurement,
};
use sqlx::{AnyConnection, AnyExecutor, any::AnyRow};

use super::{Columns as _, Store, Tx, bigint, results::stored_result};
use crate::error::{Result, invalid};

const MAX_LISTED: usize = 1_000;

impl Store {
    /// The baseline in force for this result's stack, and its metric.
    pub(crate) async fn baseline(&self, like: &JobResult) -> Result<Option<(Measurement, Metric)>> {
        let row = self.baseline_row(&self.pool, &stack(like)).await?;
        row.map(|row| Ok((measurement(&row)?, row.word("metric")?))).transpose()
    }

    /// Of the baselines in force for these jobs' stacks, the one that was set last.
    pub(super) async fn newest_baseline(
        &self,
        db: &mut AnyConnection,
        jobs: &[Measurement],
    ) -> Result<Option<Measurement>> {
        let stacks: BTreeSet<_> = jobs.iter().map(|job| stack(&job.result)).collect();
        let mut found = Vec::new();
        for stack in &stacks {
            if let Some(row) = self.baseline_row(&mut *db, stack).await? {
                found.push((row.number::<i64>("set_ms")?, measurement(&row)?));
            }
        }
        Ok(found.into_iter().max_by_key(|(set_ms, _)| *set_ms).map(|(_, baseline)| baseline))
    }

    /// A stack has no baseline in force once a tuning has promoted another engine in its place.
    async fn baseline_row(&self, db: impl AnyExecutor<'_>, stack: &str) -> Result<Option<AnyRow>> {
        let query = self.sql(
            "SELECT * FROM (
                SELECT j.*, b.metric, b.stack, b.set_ms
                FROM baselines b JOIN jobs j ON j.run = b.run AND j.number = b.job
                WHERE (b.stack = $1 OR b.replaced_stack = $1) AND j.void IS NULL
                ORDER BY b.set_ms DESC, b.run DESC LIMIT 1
             ) newest WHERE stack = $1",
        );
        Ok(query.bind(stack.to_owned()).fetch_optional(db).await?)
    }

    /// Makes every result a baseline. If any result cannot be one, nothing is stored.
    pub(crate) async fn set_baselines(&self, results: &[JobResult]) -> Result<()> {
        let mut tx = self.begin().await?;
        let mut stacks = BTreeSet::new();
        for result in results {
            if let Some(why) = why_not_a_baseline(result) {
                return Err(invalid(format!("job {} cannot be a baseline: {why}", result.job)));
            }
            if !stacks.insert(stack(result)) {
                return Err(invalid(
                    "several results have the same hardware, model, engine and workload; choose \
                     one with --where job=JOB",
                ));
            }
            self.add_baseline(&mut tx, result, result.default_metric(), None).await?;
        }
        self.commit(tx).await
    }

    pub(super) async fn add_baseline(
        &self,
        tx: &mut Tx,
        result: &JobResult,
        metric: Metric,
        tuning: Option<&str>,
    ) -> Result<()> {
        let query = self.sql(
            "INSERT INTO baselines
                (hardware, model, workload_digest, run, job, metric, tuning, set_ms)
             VALUES ($1, $2, $3, $4, $5, $6, $7, {now}) ON CONFLICT DO NOTHING",
        );
        let query = query.bind(hardware_class(result)).bind(&result.model);
        let query = query.bind(result.workload_digest.to_string());
        let query = query.bind(&result.run).bind(bigint(result.number())).bind(metric.as_str());
        query.bind(tuning.map(str::to_owned)).execute(&mut **tx).await?;
        self.update_baseline_keys(tx, &result.run, bigint(result.number()), result).await
    }

    /// Sets the keys in each row that makes this result a baseline.
    pub(super) async fn update_baseline_keys(
        &self,
        tx: &mut Tx,
        run: &str,
        job: i64,
        result: &JobResult,
    ) -> Result<()> {
        let query = self.sql(
            "UPDATE baselines SET stack = $3, hardware = $4, replaced_stack = NULL
             WHERE run = $1 AND job = $2",
        );
        let query = query.bind(run).bind(job).bind(stack(result)).bind(hardware_class(result));
        if query.execute(&mut **tx).await?.rows_affected() == 0 {
            return Ok(());
        }
        // A tuning takes its baseline from its deep test, whose first job is the base.
        let first_job = self.result_in(&mut **tx, run, 0).await?;
        let query = self.sql(
            "UPDATE baselines SET replaced_stack = $3
             WHERE run = $1 AND job = $2 AND tuning IS NOT NULL",
        );
        query.bind(run).bind(job).bind(stack(&first_job)).execute(&mut **tx).await?;
        Ok(())
    }

    /// The latest 1,000 baselines, newest first.
    pub(crate) async fn baselines(&self) -> Result<Vec<Baseline>> {
        let query = self.sql(
            "SELECT j.status, j.reason, j.void, j.result, b.hardware, b.metric, b.tuning, b.set_ms,
                b.replaced_stack
             FROM baselines b JOIN jobs j ON j.run = b.run AND j.number = b.job
             ORDER BY b.set_ms DESC, b.run DESC LIMIT $1",
        );
        let mut stacks_seen = BTreeSet::new();
        let baseline = |row: &AnyRow| {
            let result = stored_result(row)?;
            let metric = row.word("metric")?;
            let current = result.void.is_none() && stacks_seen.insert(stack(&result));
            if result.void.is_none() {
                stacks_seen.extend(row.maybe_text("replaced_stack")?);
            }
            Ok(Baseline {
                hardware: row.text("hardware")?,
                workload_digest: result.workload_digest,
                side: Side::of(&result),
                metric,
                value: result.headline(metric),
                set_ms: row.number("set_ms")?,
                tuning: row.maybe_text("tuning")?,
                current,
                command: result.command(),
                shape: result.shape(),
                quantization: result.quantization.clone(),
                url: Host::of(&result).url.map(str::to_owned),
            })
        };
        query.bind(bigint(MAX_LISTED)).fetch_all(&self.pool).await?.iter().map(baseline).collect()
    }
}

/// Reads a row of `jobs`.
pub(super) fn measurement(row: &AnyRow) -> Result<Measurement> {
    Ok(Measurement { engine: row.json::<Job>("job")?.engine, result: stored_result(row)? })
}

fn stack(result: &JobResult) -> String {
    Keys::of(result).baseline.to_string()
}

fn hardware_class(result: &JobResult) -> String {
    result.hardware.as_ref().map(|hardware| hardware.class(&result.device)).unwrap_or_default()
}
