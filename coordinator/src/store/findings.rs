//! The scheduled runs that wait to be judged, their history, and what judging them found.

use regatta_shared::{
    base::digest::Digest,
    results::{keys::Keys, result::JobResult},
    schedule::{Firing, Outcome, alert::NewAlert, runs::case_key},
};
use sqlx::any::AnyRow;

use super::{Columns as _, Store, Tx, firing::ScheduledRun, json, results::stored_result};
use crate::error::Result;

/// As many results as `regatta history` shows.
const MAX_PAST_RESULTS: i64 = 200;

/// A scheduled run that has ended, and that has not been judged.
pub(crate) struct EndedRun {
    pub(crate) run: String,
    pub(crate) schedule: String,
    /// The keys of the cases that the run was to confirm. Absent for a regular run.
    pub(crate) suspects: Option<Vec<Digest>>,
    created_ms: i64,
    past_ms: i64,
}

/// The earlier results of a case, as [`Past`](regatta_shared::compare::regression::Past) has them.
pub(crate) struct StoredPast {
    pub(crate) results: Vec<JobResult>,
    pub(crate) level_start: usize,
}

/// What judging a run found, and what follows from it.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) summary: String,
    /// Whether running the same builds again would add nothing.
    pub(crate) is_settled: bool,
    /// An alert for the run's failure, and a digest of the cases that failed.
    pub(crate) failure: Option<(NewAlert, Digest)>,
    /// Whether the run shows that the schedule's other failures are over.
    pub(crate) ends_other_failures: bool,
    /// A run that measures these cases again.
    pub(crate) confirming: Option<(ScheduledRun, Vec<Digest>)>,
    /// An alert for the regressions of these cases.
    pub(crate) regression: Option<(NewAlert, Vec<Digest>)>,
}

impl Store {
    /// Lists the runs to judge: of all schedules, or `only` of one.
    pub(crate) async fn runs_to_judge(&self, only: Option<&str>) -> Result<Vec<EndedRun>> {
        let query = self.sql(
            "SELECT * FROM scheduled_runs s
             WHERE judged = 0 AND ($1 IS NULL OR schedule = $1) AND (
                SELECT agent FROM jobs WHERE run = s.run AND status IN ('queued', 'running')
                ORDER BY agent LIMIT 1) IS NULL",
        );
        let rows = query.bind(only.map(str::to_owned)).fetch_all(&self.pool).await?;
        let ended_run = |row: &AnyRow| {
            Ok(EndedRun {
                run: row.text("run")?,
                schedule: row.text("schedule")?,
                suspects: row.json("suspects")?,
                created_ms: row.number("created_ms")?,
                past_ms: row.number("past_ms")?,
            })
        };
        rows.iter().map(ended_run).collect()
    }

    /// The history that a result is judged against: the schedule's earlier runs, and runs of the
    /// very same build from before the schedule was added. Other runs may be experiments.
    pub(crate) async fn past(&self, ended: &EndedRun, result: &JobResult) -> Result<StoredPast> {
        let query = self
            .sql("SELECT confirmed_ms FROM last_regressions WHERE schedule = $1 AND case_key = $2");
        let query = query.bind(&ended.schedule).bind(case_key(result).to_string());
        let confirmed_ms: i64 = match query.fetch_optional(&self.pool).await? {
            Some(row) => row.number("confirmed_ms")?,
            None => 0,
        };
        // A confirming run repeats its night, so it counts only as the start of a new level.
        let query = self.sql(
            "SELECT j.status, j.reason, j.void, j.result, r.created_ms
             FROM jobs j JOIN runs r ON r.id = j.run LEFT JOIN scheduled_runs s ON s.run = j.run
             WHERE j.series = $1 AND j.status = 'succeeded' AND r.created_ms < $2 AND (
                s.schedule = $3 AND (s.suspects IS NULL OR r.created_ms = $4)
                OR s.run IS NULL AND j.contender = $5
                    AND r.created_ms < (SELECT created_ms FROM schedules WHERE name = $3)
                    AND NOT EXISTS (SELECT 1 FROM study_runs WHERE run = j.run))
             ORDER BY r.created_ms DESC LIMIT $6",
        );
        let Keys { series, contender, .. } = Keys::of(result);
        let query = query.bind(series.to_string()).bind(ended.past_ms).bind(&ended.schedule);
        let query = query.bind(confirmed_ms).bind(contender.to_string()).bind(MAX_PAST_RESULTS);
        let mut past = StoredPast { results: Vec::new(), level_start: 0 };
        for row in query.fetch_all(&self.pool).await?.iter().rev() {
            let earlier = stored_result(row)?;
            if earlier.engine_label == result.engine_label {
                past.level_start += usize::from(row.number::<i64>("created_ms")? < confirmed_ms);
                past.results.push(earlier);
            }
        }
        Ok(past)
    }

    /// Marks the run as judged and acts on the findings. Returns false, and stores nothing, if
    /// another coordinator has judged the run meanwhile.
    pub(crate) async fn save_findings(
        &self,
        ended: &EndedRun,
        findings: &Findings,
    ) -> Result<bool> {
        let EndedRun { run, schedule, .. } = ended;
        let mut tx = self.begin().await?;
        let is_still_scheduled = self.lock_schedule(&mut tx, schedule).await?;
        let query = self.sql(
            "UPDATE scheduled_runs SET judged = 1, settled = $2 WHERE run = $1 AND judged = 0",
        );
        let query = query.bind(run).bind(i64::from(findings.is_settled));
        let is_first = query.execute(&mut *tx).await?.rows_affected() == 1;
        if !is_first || !is_still_scheduled {
            tx.commit().await?;
            return Ok(false);
        }
        let query = self.sql("UPDATE firings SET findings = $2 WHERE run = $1");
        query.bind(run).bind(&findings.summary).execute(&mut *tx).await?;

        let cause = findings.failure.as_ref().map(|(_, cases)| cases.hex()).unwrap_or_default();
        if findings.ends_other_failures {
            self.resolve_other_failures(&mut tx, schedule, &cause).await?;
        }
        if let Some((alert, _)) = &findings.failure {
            self.raise_in(&mut tx, schedule, &cause, alert).await?;
        }
        if let Some((alert, cases)) = &findings.regression {
            self.raise_in(&mut tx, schedule, run, alert).await?;
            self.start_new_levels(&mut tx, ended, cases).await?;
        }
        let mut new_run = String::new();
        if let Some((confirming, cases)) = &findings.confirming {
            new_run = self.start_confirming(&mut tx, ended, confirming, cases).await?;
        }
        self.commit_work(tx, &new_run).await?;
        Ok(true)
    }

    async fn start_new_levels(
        &self,
        tx: &mut Tx,
        ended: &EndedRun,
        cases: &[Digest],
    ) -> Result<()> {
        for case in cases {
            let query = self.sql(
                "INSERT INTO last_regressions (schedule, case_key, confirmed_ms) VALUES ($1, $2, $3)
                 ON CONFLICT (schedule, case_key) DO UPDATE SET confirmed_ms = $3",
            );
            let query = query.bind(&ended.schedule).bind(case.to_string()).bind(ended.created_ms);
            query.execute(&mut **tx).await?;
        }
        Ok(())
    }

    async fn start_confirming(
        &self,
        tx: &mut Tx,
        ended: &EndedRun,
        run: &ScheduledRun,
        cases: &[Digest],
    ) -> Result<String> {
        let id = self.submit_in(tx, &run.spec, &Vec::from_iter(&run.agents)).await?;
        let query = self.sql(
            "INSERT INTO scheduled_runs (run, schedule, created_ms, past_ms, suspects)
             SELECT id, $2, created_ms, $3, $4 FROM runs WHERE id = $1",
        );
        let query = query.bind(&id).bind(&ended.schedule).bind(ended.past_ms);
        query.bind(json(&cases)?).execute(&mut **tx).await?;
        let firing = Firing {
            time_ms: self.now(tx).await?,
            outcome: Outcome::Confirming,
            run: Some(id.clone()),
            note: run.note.clone(),
            findings: None,
        };
        self.add_firing(tx, &ended.schedule, firing).await?;
        Ok(id)
    }
}
