//! Results across runs. A contender is one build, model, choice of settings and workload on one
//! machine, and its standing is its latest result that succeeded and is not void.

use std::{collections::HashMap, sync::Arc};

use regatta_shared::{
    base::{digest::Digest, limits},
    compare::ranking::MeasuredWorkload,
    results::{keys::Keys, result::JobResult},
};

use super::{Columns as _, Query, Store, Tx, bigint, json, results::stored_result};
use crate::error::Result;

const MAX_HISTORY_ENTRIES: usize = 200;
const MAX_CURVE_POINTS: usize = 64;
const MAX_WORKLOADS: usize = 500;
/// Bounds the JSON that is held before it is parsed.
const RESULTS_PER_READ: usize = 500;

impl Store {
    /// Updates the standing of this result's contender, after any of its results has changed.
    pub(super) async fn review_standing(&self, tx: &mut Tx, like: &JobResult) -> Result<()> {
        self.lock_standings(tx).await?;
        let contender = Keys::of(like).contender.to_string();
        let query = self.sql("DELETE FROM standings WHERE contender = $1");
        query.bind(&contender).execute(&mut **tx).await?;
        let query = self.sql(
            "SELECT run, number, agent, measured_ms, status, reason, void, result FROM jobs
             WHERE contender = $1 AND status = 'succeeded' AND void IS NULL
             ORDER BY measured_ms DESC, number DESC LIMIT 1",
        );
        let Some(row) = query.bind(&contender).fetch_optional(&mut **tx).await? else {
            return Ok(());
        };
        // Results of one contender can be on different curves, so the latest one's curve is used.
        let latest = stored_result(&row)?;
        let query = self.sql(
            "INSERT INTO standings
                (contender, curve, model, workload, workload_digest, shape, run, job, measured_ms,
                    agent, revision)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING",
        );
        let query = query
            .bind(&contender)
            .bind(Keys::of(&latest).curve.to_string())
            .bind(&latest.model)
            .bind(&latest.workload)
            .bind(latest.workload_digest.to_string())
            .bind(latest.shape())
            .bind(row.text("run")?)
            .bind(row.number::<i64>("number")?)
            .bind(row.number::<i64>("measured_ms")?)
            .bind(row.text("agent")?)
            .bind(hex::encode(crate::random::bytes::<16>()));
        query.execute(&mut **tx).await?;
        Ok(())
    }

    /// Makes one job or a whole run void, and returns the jobs' ids. With no reason, it makes them
    /// count again.
    pub(crate) async fn void(
        &self,
        run: &str,
        job: Option<usize>,
        reason: Option<&str>,
    ) -> Result<Vec<String>> {
        let mut tx = self.lock_run(run).await?;
        self.lock_standings(&mut tx).await?;
        let query = self.sql(
            "UPDATE jobs SET void = $3 WHERE run = $1 AND ($2 IS NULL OR number = $2)
             RETURNING status, reason, void, result",
        );
        let query = query.bind(run).bind(job.map(bigint)).bind(reason.map(str::to_owned));
        let mut jobs = Vec::new();
        for row in query.fetch_all(&mut *tx).await? {
            let result = stored_result(&row)?;
            self.review_standing(&mut tx, &result).await?;
            jobs.push(result.job);
        }
        self.commit(tx).await?;
        Ok(jobs)
    }

    pub(crate) async fn workloads(&self) -> Result<Vec<MeasuredWorkload>> {
        let query = self.sql(
            "SELECT workload_digest, model, MIN(workload) AS workload, MIN(shape) AS shape,
                COUNT(*) AS places
             FROM standings GROUP BY workload_digest, model
             ORDER BY MAX(measured_ms) DESC, model LIMIT $1",
        );
        let workload = |row: &sqlx::any::AnyRow| {
            Ok(MeasuredWorkload {
                workload: row.text("workload")?,
                workload_digest: row.word("workload_digest")?,
                shape: row.text("shape")?,
                model: row.text("model")?,
                places: row.number("places")?,
            })
        };
        query
            .bind(bigint(MAX_WORKLOADS))
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(workload)
            .collect()
    }

    /// The standings of a workload's contenders, newest first.
    pub(crate) async fn standings(
        &self,
        workload: Digest,
        model: Option<String>,
    ) -> Result<Vec<JobResult>> {
        Ok(copies(self.shared_standings(workload, model).await?))
    }

    /// Does what [`standings`](Self::standings) does, without copying each result from the cache.
    pub(crate) async fn shared_standings(
        &self,
        workload: Digest,
        model: Option<String>,
    ) -> Result<Vec<Arc<JobResult>>> {
        let query = self.sql(
            "SELECT contender, revision FROM standings
             WHERE workload_digest = $1 AND ($2 IS NULL OR model = $2)
             ORDER BY measured_ms DESC, contender LIMIT $3",
        );
        self.results_of(query.bind(workload.to_string()).bind(model).bind(bigint(limits::JOBS)))
            .await
    }

    /// The standings of this result's set-up at every load, newest first.
    pub(crate) async fn curve(&self, like: &JobResult) -> Result<Vec<JobResult>> {
        let query = self.sql(
            "SELECT contender, revision FROM standings WHERE curve = $1
             ORDER BY measured_ms DESC LIMIT $2",
        );
        let curve = Keys::of(like).curve.to_string();
        Ok(copies(self.results_of(query.bind(curve).bind(bigint(MAX_CURVE_POINTS))).await?))
    }

    /// Returns the results of the standings whose `contender` and `revision` the query selects, in
    /// its order. Only those that have changed since they were last read are read and parsed.
    async fn results_of(&self, standings: Query) -> Result<Vec<Arc<JobResult>>> {
        let mut results = Vec::new();
        let mut missing = HashMap::new();
        for row in standings.fetch_all(&self.pool).await? {
            let result = self.standing_results.get(&row.text("revision")?);
            if result.is_none() {
                missing.insert(row.text("contender")?, results.len());
            }
            results.push(result);
        }
        for contenders in Vec::from_iter(missing.keys()).chunks(RESULTS_PER_READ) {
            let query = self.with_lists(
                "SELECT s.contender, s.revision, j.status, j.reason, j.void, j.result
                 FROM standings s JOIN jobs j ON j.run = s.run AND j.number = s.job
                 WHERE s.contender {in $1}",
            );
            for row in query.bind(json(&contenders)?).fetch_all(&self.pool).await? {
                let result = self.standing_results.insert_parsed(
                    row.text("revision")?,
                    stored_result(&row)?,
                    row.text("result")?.len(),
                );
                results[missing[&row.text("contender")?]] = Some(result);
            }
        }
        // A standing that went between the two reads is left out.
        Ok(results.into_iter().flatten().collect())
    }

    /// The latest 200 successful results of a series, oldest first. Results from the same run are in
    /// the plan's order.
    pub(crate) async fn series(&self, series: Digest) -> Result<Vec<JobResult>> {
        let query = self.sql(
            "SELECT j.status, j.reason, j.void, j.result
             FROM (SELECT * FROM jobs WHERE series = $1 AND status = 'succeeded'
                ORDER BY measured_ms DESC LIMIT $2) j
             JOIN runs r ON r.id = j.run
             ORDER BY CASE WHEN j.job = 'null' THEN j.measured_ms ELSE r.created_ms END, j.run,
                j.number",
        );
        let rows = query
            .bind(series.to_string())
            .bind(bigint(MAX_HISTORY_ENTRIES))
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(stored_result).collect()
    }
}

fn copies(results: Vec<Arc<JobResult>>) -> Vec<JobResult> {
    results.into_iter().map(Arc::unwrap_or_clone).collect()
}
