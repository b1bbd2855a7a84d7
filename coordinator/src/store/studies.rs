//! Stored studies of every kind, and the transactions that take one a step further.

use std::collections::BTreeMap;

use regatta_shared::{
    base::digest::Digest,
    fleet::agent::Agent,
    results::result::JobResult,
    spec::run::RunSpec,
    study::{Abort, Evidence, NewBaseline, Study},
};
use sqlx::{AnyConnection, any::AnyRow};

use super::{Columns as _, Store, Tx, baselines::measurement, bigint, json};
use crate::error::{Error, Result};

/// The open studies whose latest runs have all ended: every such study, or only the study `$1`.
const DUE: &str = "
    SELECT id, kind, step, abort_reason, state FROM studies s
    WHERE outcome = 'running' AND ($1 IS NULL OR id = $1) AND NOT EXISTS (
        SELECT 1 FROM study_runs r JOIN jobs j ON j.run = r.run
        WHERE r.study = s.id AND r.step = s.step AND j.status IN ('queued', 'running'))";

/// A study whose latest runs have ended, with everything that its next step depends on.
#[derive(PartialEq)]
pub(crate) struct DueStudy {
    pub(crate) id: String,
    pub(crate) kind: String,
    /// The study's state as JSON.
    pub(crate) state: String,
    pub(crate) evidence: Evidence,
    step: i64,
}

/// What a step changes besides the study's own state.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) runs: Vec<ReadyRun>,
    pub(crate) baseline: Option<NewBaseline>,
}

/// A run that can be queued without any further look-up.
pub(crate) struct ReadyRun {
    pub(crate) spec: RunSpec,
    pub(crate) agents: Vec<Agent>,
    /// Artifacts that later steps need. The quota spares them while the run is open.
    pub(crate) keep_artifacts: Vec<Digest>,
}

impl Store {
    /// Stores a new study, and queues its first runs.
    pub(crate) async fn start_study(
        &self,
        kind: &str,
        study: &mut dyn Study,
        runs: &[ReadyRun],
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        let now_ms = self.now(&mut tx).await?;
        let ids = self.queue_runs(&mut tx, runs).await?;
        let id =
            ids.first().ok_or_else(|| Error::Refused("the study has nothing to run".into()))?;
        study.record_runs(&ids, now_ms);
        let query = self.sql(
            "INSERT INTO studies (id, kind, created_ms, outcome, step, state)
             VALUES ($1, $2, $3, $4, 1, $5)",
        );
        let query = query.bind(id).bind(kind).bind(now_ms).bind(study.outcome());
        query.bind(study.to_json()?).execute(&mut *tx).await?;
        self.link_runs(&mut tx, id, 1, &ids).await?;
        self.commit_runs(tx, &ids).await
    }

    /// The ids of the studies that are ready for their next step.
    pub(crate) async fn due_studies(&self) -> Result<Vec<String>> {
        let rows = self.sql(DUE).bind(None::<String>).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("id")).collect()
    }

    /// Absent if the study has ended, or is still waiting for a run.
    pub(crate) async fn due_study(&self, id: &str) -> Result<Option<DueStudy>> {
        let mut db = self.pool.acquire().await?;
        self.due_study_in(&mut db, id).await
    }

    /// Stores the step that was decided from `due`, together with its effects.
    ///
    /// The step was decided without a lock. If anything that it depends on has changed since, such
    /// as another coordinator having taken the same step, nothing is stored.
    pub(crate) async fn save_step(
        &self,
        due: &DueStudy,
        study: &mut dyn Study,
        effects: &Effects,
    ) -> Result<()> {
        let mut tx = self.lock_run(&due.id).await?;
        if self.due_study_in(&mut tx, &due.id).await?.as_ref() != Some(due) {
            return Ok(tx.rollback().await?);
        }
        if let Some(NewBaseline { job, metric }) = effects.baseline {
            let result = &due.evidence.jobs[job].result;
            self.add_baseline(&mut tx, result, metric, Some(&due.id)).await?;
        }
        let ids = self.queue_runs(&mut tx, &effects.runs).await?;
        let mut step = due.step;
        if !ids.is_empty() {
            step += 1;
            self.link_runs(&mut tx, &due.id, step, &ids).await?;
            study.record_runs(&ids, self.now(&mut tx).await?);
        }
        let query =
            self.sql("UPDATE studies SET outcome = $2, step = $3, state = $4 WHERE id = $1");
        let query = query.bind(&due.id).bind(study.outcome()).bind(step).bind(study.to_json()?);
        query.execute(&mut *tx).await?;
        self.commit_runs(tx, &ids).await
    }

    /// Forbids an open study to queue any more runs, and returns the runs of its latest step. The
    /// study ends at its next step, once those runs have ended.
    pub(crate) async fn request_abort(&self, id: &str, why: &Abort) -> Result<Vec<String>> {
        let mut tx = self.lock_run(id).await?;
        let query = self.sql(
            "UPDATE studies SET abort_reason = $2
             WHERE id = $1 AND outcome = 'running' AND abort_reason IS NULL",
        );
        query.bind(id).bind(json(why)?).execute(&mut *tx).await?;
        let query = self.sql(
            "SELECT r.run FROM studies s JOIN study_runs r ON r.study = s.id AND r.step = s.step
             WHERE s.id = $1 AND s.outcome = 'running' ORDER BY r.number",
        );
        let rows = query.bind(id).fetch_all(&mut *tx).await?;
        self.commit(tx).await?;
        rows.iter().map(|row| row.text("run")).collect()
    }

    /// The ids of the open studies that have given this agent a job.
    pub(crate) async fn open_studies_of(&self, agent: &str) -> Result<Vec<String>> {
        let query = self.sql(
            "SELECT id FROM studies s WHERE outcome = 'running' AND EXISTS (
                SELECT 1 FROM study_runs r JOIN jobs j ON j.run = r.run
                WHERE r.study = s.id AND j.agent = $1)",
        );
        let rows = query.bind(agent).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("id")).collect()
    }

    /// Every run of the study that `run` belongs to, oldest first. Empty if it belongs to none.
    pub(crate) async fn runs_of_same_study(&self, run: &str) -> Result<Vec<String>> {
        let query = self.sql(
            "SELECT run FROM study_runs WHERE study = (SELECT study FROM study_runs WHERE run = $1)
             ORDER BY step, number",
        );
        let rows = query.bind(run).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("run")).collect()
    }

    pub(crate) async fn is_in_open_study(&self, run: &str) -> Result<bool> {
        let query = self.sql(
            "SELECT s.id FROM study_runs r JOIN studies s ON s.id = r.study
             WHERE r.run = $1 AND s.outcome = 'running'",
        );
        Ok(query.bind(run).fetch_optional(&self.pool).await?.is_some())
    }

    /// Counts the requests that failed or were cut off on the candidate, and that the baseline
    /// completed in a larger share of its rounds.
    pub(crate) async fn lost_requests(
        &self,
        baseline: &JobResult,
        candidate: &JobResult,
    ) -> Result<u32> {
        let query = self.sql(
            "SELECT COUNT(*) AS lost FROM (
                SELECT s.request
                FROM tasks t JOIN attempts a ON a.run = t.run AND a.task = t.number
                JOIN samples s ON s.attempt = a.id
                WHERE a.state = 'counted'
                    AND (t.run = $1 AND t.job = $2 OR t.run = $3 AND t.job = $4)
                GROUP BY s.request
                HAVING COUNT(CASE WHEN t.run = $3 AND t.job = $4 THEN s.error_kind END) > 0
                    AND COUNT(CASE WHEN t.run = $3 AND t.job = $4 AND s.error_kind IS NULL THEN 1 END) * $5
                      < COUNT(CASE WHEN t.run = $1 AND t.job = $2 AND s.error_kind IS NULL THEN 1 END) * $6
             ) requests",
        );
        let query = query.bind(&baseline.run).bind(bigint(baseline.number()));
        let query = query.bind(&candidate.run).bind(bigint(candidate.number()));
        let query = query.bind(bigint(baseline.rounds)).bind(bigint(candidate.rounds));
        query.fetch_one(&self.pool).await?.number("lost")
    }

    async fn due_study_in(&self, db: &mut AnyConnection, id: &str) -> Result<Option<DueStudy>> {
        let Some(row) = self.sql(DUE).bind(id).fetch_optional(&mut *db).await? else {
            return Ok(None);
        };
        Ok(Some(DueStudy {
            id: id.to_owned(),
            kind: row.text("kind")?,
            state: row.text("state")?,
            evidence: self.evidence(db, &row).await?,
            step: row.number("step")?,
        }))
    }

    /// `study` is a row of [`DUE`].
    async fn evidence(&self, db: &mut AnyConnection, study: &AnyRow) -> Result<Evidence> {
        let id = study.text("id")?;
        let query = self.sql(
            "SELECT j.* FROM study_runs r JOIN jobs j ON j.run = r.run
             WHERE r.study = $1 AND r.step = $2 ORDER BY r.number, j.number",
        );
        let rows = query.bind(&id).bind(study.number::<i64>("step")?).fetch_all(&mut *db).await?;
        let jobs: Vec<_> = rows.iter().map(measurement).collect::<Result<_>>()?;
        let baseline = self.newest_baseline(db, &jobs).await?;
        Ok(Evidence {
            first_spec: self.spec_in(&mut *db, &id).await?,
            jobs,
            baseline,
            abort: study.json("abort_reason")?,
            rounds: BTreeMap::new(),
        })
    }

    async fn queue_runs(&self, tx: &mut Tx, runs: &[ReadyRun]) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for run in runs {
            let id = self.submit_in(tx, &run.spec, &Vec::from_iter(&run.agents)).await?;
            self.pin(tx, &id, run.keep_artifacts.clone()).await?;
            ids.push(id);
        }
        Ok(ids)
    }

    async fn link_runs(&self, tx: &mut Tx, study: &str, step: i64, runs: &[String]) -> Result<()> {
        for (number, run) in runs.iter().enumerate() {
            let query = self
                .sql("INSERT INTO study_runs (run, study, step, number) VALUES ($1, $2, $3, $4)");
            query.bind(run).bind(study).bind(step).bind(bigint(number)).execute(&mut **tx).await?;
            self.copy_submitter(tx, study, run).await?;
        }
        Ok(())
    }

    /// Commits, and wakes the agents of each new run.
    async fn commit_runs(&self, tx: Tx, runs: &[String]) -> Result<()> {
        let Some((first, others)) = runs.split_first() else { return self.commit(tx).await };
        self.commit_work(tx, first).await?;
        // A commit announces the work of only one run.
        for run in others {
            self.commit_work(self.begin().await?, run).await?;
        }
        Ok(())
    }
}
