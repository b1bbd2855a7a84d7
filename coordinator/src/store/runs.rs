//! Finds runs, and reads their specs, summaries and agents.

use std::{collections::BTreeMap, sync::Arc};

use regatta_shared::{
    base::text::Invalid,
    queue::{jobs::Job, run_state::RunSummary},
    results::status::Status,
    spec::run::RunSpec,
};
use sqlx::AnyExecutor;

use super::{Columns as _, Store, Tx};
use crate::error::{Error, Result};

const LATEST: &str = "latest";

impl Store {
    /// Returns the id of a run. `name` is the id, the start of the id, or `latest` for the
    /// caller's newest run.
    pub(crate) async fn find_run(&self, name: &str) -> Result<String> {
        let name = name.trim().to_ascii_lowercase();
        if name == LATEST {
            return self.latest_run().await;
        }
        let rows = if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            self.sql("SELECT id FROM runs WHERE id >= $1 AND id <= $2 LIMIT 2")
                .bind(&name)
                .bind(format!("{name:f<8}"))
                .fetch_all(&self.pool)
                .await?
        } else {
            Vec::new()
        };
        match rows.as_slice() {
            [] => {
                Err(Error::NotFound(format!("there is no run `{name}`; `regatta runs` lists them")))
            }
            [row] => row.text("id"),
            _ => {
                Err(Invalid(format!("several runs begin with `{name}`; give more of the id"))
                    .into())
            }
        }
    }

    pub(crate) async fn spec(&self, run: &str) -> Result<RunSpec> {
        self.spec_in(&self.pool, run).await
    }

    pub(super) async fn spec_in(&self, db: impl AnyExecutor<'_>, run: &str) -> Result<RunSpec> {
        let row = self.sql("SELECT spec FROM runs WHERE id = $1").bind(run).fetch_one(db).await?;
        let imported = || Invalid(format!("run {run} was imported, so it has no plan"));
        Ok(row.json::<Option<_>>("spec")?.ok_or_else(imported)?)
    }

    /// Returns the spec of a run that has tasks, without parsing it again for each task.
    pub(super) async fn cached_spec(&self, tx: &mut Tx, run: &str) -> Result<Arc<RunSpec>> {
        let key = run.to_owned();
        if let Some(spec) = self.specs.get(&key) {
            return Ok(spec);
        }
        let query = self.sql("SELECT spec FROM runs WHERE id = $1").bind(run);
        let row = query.fetch_one(&mut **tx).await?;
        self.specs.insert(key, &row.text("spec")?)
    }

    pub(crate) async fn summary(&self, run: &str) -> Result<RunSummary> {
        let rows = self
            .sql(
                "SELECT r.name, r.created_ms, r.samples_dropped_ms, j.status, COUNT(*) AS jobs,
                    (SELECT note FROM notes WHERE run = $1) AS note,
                    (SELECT string_agg(tag, ',') FROM tags WHERE run = $1) AS tags
                 FROM runs r JOIN jobs j ON j.run = r.id WHERE r.id = $1
                 GROUP BY r.name, r.created_ms, r.samples_dropped_ms, j.status",
            )
            .bind(run)
            .fetch_all(&self.pool)
            .await?;
        let first = rows.first().ok_or_else(|| no_run(run))?;
        let counts = rows.iter().map(|row| Ok((row.word("status")?, row.number("jobs")?)));
        let jobs: BTreeMap<Status, u32> = counts.collect::<Result<_>>()?;
        let tags = first.maybe_text("tags")?.unwrap_or_default();
        let mut tags: Vec<_> = tags.split_terminator(',').map(str::to_owned).collect();
        tags.sort_unstable();
        Ok(RunSummary {
            run: run.to_owned(),
            name: first.text("name")?,
            status: Status::of_run(&jobs),
            created_ms: first.number("created_ms")?,
            jobs,
            tags,
            note: first.maybe_text("note")?,
            samples_dropped_ms: first.maybe_number("samples_dropped_ms")?,
        })
    }

    /// Lists the jobs of a run that was not imported, in order.
    pub(crate) async fn jobs_of(&self, run: &str) -> Result<Vec<Job>> {
        let query = self.sql("SELECT job FROM jobs WHERE run = $1 ORDER BY number");
        query.bind(run).fetch_all(&self.pool).await?.iter().map(|row| row.json("job")).collect()
    }

    /// Lists the agents that have open jobs in a run, and all that share its load.
    pub(crate) async fn agents_with_open_jobs(&self, run: &str) -> Result<Vec<String>> {
        // The recursion seeks from one agent to the next. DISTINCT would read every open job.
        let query = self.sql(
            "WITH RECURSIVE found (name) AS (
                SELECT CAST('' AS TEXT)
                UNION ALL
                SELECT (
                    SELECT agent FROM jobs
                    WHERE run = $1 AND status IN ('queued', 'running') AND agent > found.name
                    ORDER BY agent LIMIT 1)
                FROM found WHERE name IS NOT NULL)
             SELECT name FROM found WHERE name <> ''
             UNION ALL SELECT agent FROM sharing_agents WHERE run = $1",
        );
        query.bind(run).fetch_all(&self.pool).await?.iter().map(|row| row.text("name")).collect()
    }

    /// Returns a job's number in the store. `job` is the job's id, or the number that the id ends in.
    pub(super) async fn find_job(&self, run: &str, job: &str) -> Result<usize> {
        let query = self.sql("SELECT number FROM jobs WHERE run = $1 ORDER BY number DESC LIMIT 1");
        let last = query.bind(run).fetch_optional(&self.pool).await?.ok_or_else(|| no_run(run))?;
        let count = last.number::<usize>("number")? + 1;
        match job.strip_prefix(&format!("{run}-")).unwrap_or(job).parse::<usize>() {
            Ok(number) if (1..=count).contains(&number) => Ok(number - 1),
            _ => Err(Error::NotFound(format!(
                "run {run} has no job `{job}`; its jobs are 1 to {count}"
            ))),
        }
    }
}

fn no_run(run: &str) -> Error {
    Error::NotFound(format!("there is no run `{run}`"))
}
