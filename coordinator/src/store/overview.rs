//! The standings by workload, machine and model, for the overview's grid.

use regatta_shared::{
    base::digest::Digest, compare::grid::WorkloadCoverage, results::result::JobResult,
};
use sqlx::any::AnyRow;

use super::{Columns as _, Store, bigint, results::stored_result};
use crate::error::Result;

const MAX_WORKLOADS: usize = 500;

impl Store {
    /// The workloads that have results, those that fill the most cells first. Imports come last.
    pub(crate) async fn coverage(&self) -> Result<Vec<WorkloadCoverage>> {
        let query = self.sql(
            "SELECT w.workload_digest, w.machines, w.models, s.workload, s.shape
             FROM (
                SELECT workload_digest, COUNT(*) AS cells, COUNT(DISTINCT agent) AS machines,
                    COUNT(DISTINCT model) AS models
                FROM (SELECT DISTINCT workload_digest, agent, model FROM standings) c
                GROUP BY workload_digest) w
             JOIN standings s ON s.contender = (
                SELECT contender FROM standings WHERE workload_digest = w.workload_digest
                ORDER BY measured_ms DESC LIMIT 1)
             ORDER BY s.shape LIKE 'imported from %', w.cells DESC, s.measured_ms DESC,
                w.workload_digest
             LIMIT $1",
        );
        let coverage = |row: &AnyRow| {
            Ok(WorkloadCoverage {
                workload: row.text("workload")?,
                workload_digest: row.word("workload_digest")?,
                shape: row.text("shape")?,
                machines: row.number("machines")?,
                models: row.number("models")?,
            })
        };
        let rows = query.bind(bigint(MAX_WORKLOADS)).fetch_all(&self.pool).await?;
        rows.iter().map(coverage).collect()
    }

    pub(crate) async fn machines_with(&self, workload: Digest) -> Result<Vec<String>> {
        let query = self.sql("SELECT DISTINCT agent FROM standings WHERE workload_digest = $1");
        let rows = query.bind(workload.to_string()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("agent")).collect()
    }

    /// The models that a workload was measured with, those on the most machines first.
    pub(crate) async fn models_with(&self, workload: Digest) -> Result<Vec<String>> {
        let query = self.sql(
            "SELECT model
             FROM (SELECT DISTINCT agent, model FROM standings WHERE workload_digest = $1) c
             GROUP BY model ORDER BY COUNT(*) DESC, model",
        );
        let rows = query.bind(workload.to_string()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("model")).collect()
    }

    /// A workload's newest standings, with one model or with any.
    pub(crate) async fn newest_standings(
        &self,
        workload: Digest,
        model: Option<String>,
        limit: usize,
    ) -> Result<Vec<JobResult>> {
        let query = self.sql(
            "SELECT j.status, j.reason, j.void, j.result
             FROM (SELECT run, job FROM standings
                WHERE workload_digest = $1 AND ($2 IS NULL OR model = $2)
                ORDER BY measured_ms DESC LIMIT $3) s
             JOIN jobs j ON j.run = s.run AND j.number = s.job",
        );
        let query = query.bind(workload.to_string()).bind(model).bind(bigint(limit));
        query.fetch_all(&self.pool).await?.iter().map(stored_result).collect()
    }

    /// Up to `limit` standings of these machines and models. Every cell gives its newest before any
    /// gives a second, so the limit never makes a gap.
    pub(crate) async fn standings_of_cells(
        &self,
        workload: Digest,
        agents: &[String],
        models: &[String],
        limit: usize,
    ) -> Result<Vec<JobResult>> {
        if agents.is_empty() || models.is_empty() {
            return Ok(Vec::new());
        }
        let mut parameters = (3..).map(|number: usize| format!("${number}"));
        let agent_list = Vec::from_iter(parameters.by_ref().take(agents.len())).join(", ");
        let model_list = Vec::from_iter(parameters.take(models.len())).join(", ");
        let mut query = self
            .with_clock(&format!(
                "SELECT j.status, j.reason, j.void, j.result
                 FROM (
                    SELECT run, job, ROW_NUMBER() OVER (
                        PARTITION BY agent, model ORDER BY measured_ms DESC) AS nth
                    FROM standings
                    WHERE workload_digest = $1 AND agent IN ({agent_list}) AND model IN ({model_list})
                    ORDER BY nth LIMIT $2) s
                 JOIN jobs j ON j.run = s.run AND j.number = s.job"
            ))
            .bind(workload.to_string())
            .bind(bigint(limit));
        for name in agents.iter().chain(models) {
            query = query.bind(name.clone());
        }
        // The text changes with the page's size, so a prepared statement would seldom be used again.
        query.persistent(false).fetch_all(&self.pool).await?.iter().map(stored_result).collect()
    }
}
