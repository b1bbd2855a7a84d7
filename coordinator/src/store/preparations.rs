//! Preparations: what each one asks of an agent, what it produced, and which jobs wait for it.

use std::{collections::BTreeSet, sync::Arc};

use regatta_shared::{
    queue::{
        jobs::Job,
        task::{Preparation, Prepared},
    },
    spec::run::RunSpec,
};
use sqlx::AnyConnection;

use super::{Columns as _, Store, Tx, json};
use crate::error::{Error, Result};

impl Store {
    /// Describes the preparation with the number `task`, for an agent to carry out.
    pub(super) async fn preparation(
        &self,
        tx: &mut Tx,
        run: &str,
        spec: &RunSpec,
        task: i64,
    ) -> Result<Preparation> {
        let jobs = self.jobs_needing(tx, run, task).await?;
        let (_, job) =
            jobs.first().ok_or_else(|| Error::Unreadable("a preparation has no job".into()))?;
        let model = &spec.models[job.model];
        let source = model.sources[job.source.unwrap_or_default()].clone();
        let quantize = model.conversion_for(&job.engine, &source).map(str::to_owned);
        let converted = match &quantize {
            Some(quantize) => self.conversion(tx, source.conversion_key(quantize)).await?,
            None => None,
        };
        let workloads = job.prepared_workloads(spec);
        let mut engines = Vec::new();
        let mut listed = BTreeSet::new();
        let mut kinds_with_release = BTreeSet::new();
        for (_, Job { mut engine, .. }) in jobs {
            // A job has a release's builds only for its own platform, but any agent may prepare.
            // One copy of the release is enough, and keeps the task small.
            if engine.preferred_release.take_if(|release| release.unavailable.is_none()).is_some()
                && kinds_with_release.insert(engine.kind.clone())
            {
                let planned = spec.engines.iter().find(|planned| planned.label == engine.label);
                engine.preferred_release =
                    planned.and_then(|planned| planned.preferred_release.clone());
            }
            if listed.insert(json(&engine)?) {
                engines.push(engine);
            }
        }
        let canary = spec.canary.clone();
        Ok(Preparation { source, quantize, converted, workloads, engines, canary })
    }

    /// Returns the jobs that a preparation serves, each with its number.
    pub(super) async fn jobs_needing(
        &self,
        tx: &mut Tx,
        run: &str,
        task: i64,
    ) -> Result<Vec<(i64, Job)>> {
        let query = self.sql(
            "SELECT number, job FROM jobs WHERE run = $1 AND preparation = $2 ORDER BY number",
        );
        let rows = query.bind(run).bind(task).fetch_all(&mut **tx).await?;
        rows.iter().map(|row| Ok((row.number("number")?, row.json("job")?))).collect()
    }

    /// Returns the output of a job's preparation, if the job has a preparation and it is done.
    pub(super) async fn prepared_model(
        &self,
        db: &mut AnyConnection,
        run: &str,
        preparation: Option<i64>,
    ) -> Result<Option<Arc<Prepared>>> {
        let Some(task) = preparation else { return Ok(None) };
        let key = (run.to_owned(), task);
        if let Some(prepared) = self.prepared.get(&key) {
            return Ok(Some(prepared));
        }
        let query = self.sql("SELECT output FROM tasks WHERE run = $1 AND number = $2");
        let output = query.bind(run).bind(task).fetch_one(db).await?.maybe_text("output")?;
        output.map(|output| self.prepared.insert(key, &output)).transpose()
    }

    /// Lists in `waiting_jobs` each open job of the run whose preparation is not done.
    pub(super) async fn add_waiting_jobs(&self, tx: &mut Tx, run: &str) -> Result<()> {
        let query = self.sql(
            "INSERT INTO waiting_jobs (agent, run, preparation, job)
             SELECT agent, run, preparation, number FROM jobs j
             WHERE run = $1 AND status IN ('queued', 'running')
                AND (SELECT state FROM tasks WHERE run = j.run AND number = j.preparation) <> 'done'
             ON CONFLICT DO NOTHING",
        );
        query.bind(run).execute(&mut **tx).await?;
        Ok(())
    }

    /// Removes from `waiting_jobs` all the jobs of a preparation that is now done.
    pub(super) async fn release_waiting_jobs(
        &self,
        tx: &mut Tx,
        run: &str,
        task: i64,
    ) -> Result<()> {
        let query = self.sql("DELETE FROM waiting_jobs WHERE run = $1 AND preparation = $2");
        query.bind(run).bind(task).execute(&mut **tx).await?;
        Ok(())
    }

    /// Removes one job from `waiting_jobs`. Returns whether other jobs wait for its preparation.
    pub(super) async fn remove_waiting_job(
        &self,
        tx: &mut Tx,
        run: &str,
        task: i64,
        agent: &str,
        job: i64,
    ) -> Result<bool> {
        let query = self.sql(
            "DELETE FROM waiting_jobs WHERE run = $1 AND preparation = $2 AND agent = $3 AND job = $4",
        );
        query.bind(run).bind(task).bind(agent).bind(job).execute(&mut **tx).await?;
        let query =
            self.sql("SELECT job FROM waiting_jobs WHERE run = $1 AND preparation = $2 LIMIT 1");
        Ok(query.bind(run).bind(task).fetch_optional(&mut **tx).await?.is_some())
    }
}
