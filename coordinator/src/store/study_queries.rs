//! Finds and lists stored studies.

use regatta_shared::study::{self, StudySummary};
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;

use super::{Columns as _, Store, bigint};
use crate::error::Result;

const MAX_LISTED: usize = 100;

impl Store {
    /// The id of the study that `run` belongs to, or without a run, of the caller's latest study.
    /// With a `kind`, studies of other kinds are ignored.
    pub(crate) async fn study_id(
        &self,
        kind: Option<&str>,
        run: Option<&str>,
    ) -> Result<Option<String>> {
        let owner = if run.is_none() { self.owner_of_latest().await? } else { None };
        let query = self.sql(
            "SELECT id FROM studies
             WHERE ($1 IS NULL OR kind = $1)
                AND ($2 IS NULL OR id = (SELECT study FROM study_runs WHERE run = $2))
                AND ($3 IS NULL OR $3 = COALESCE((SELECT token FROM submitters WHERE run = id), ''))
             ORDER BY created_ms DESC LIMIT 1",
        );
        let query = query.bind(kind.map(str::to_owned)).bind(run.map(str::to_owned)).bind(owner);
        query.fetch_optional(&self.pool).await?.map(|row| row.text("id")).transpose()
    }

    /// The state of the study with this id.
    pub(crate) async fn study<S: DeserializeOwned>(&self, id: &str) -> Result<Option<S>> {
        let query = self.sql("SELECT state FROM studies WHERE id = $1").bind(id);
        query.fetch_optional(&self.pool).await?.map(|row| row.json("state")).transpose()
    }

    /// The states of the latest 100 studies of a kind, newest first.
    pub(crate) async fn studies<S: DeserializeOwned>(&self, kind: &str) -> Result<Vec<S>> {
        let query = self
            .sql("SELECT state FROM studies WHERE kind = $1 ORDER BY created_ms DESC, id LIMIT $2");
        let rows = query.bind(kind).bind(bigint(MAX_LISTED)).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.json("state")).collect()
    }

    /// The latest 100 studies of every kind, newest first, or only the study with this id.
    pub(crate) async fn study_summaries(&self, id: Option<&str>) -> Result<Vec<StudySummary>> {
        let query = self.sql(
            "SELECT id, kind, created_ms, outcome, step, state,
                (SELECT name FROM runs r WHERE r.id = s.id) AS name
             FROM studies s WHERE $1 IS NULL OR id = $1 ORDER BY created_ms DESC, id LIMIT $2",
        );
        let query = query.bind(id.map(str::to_owned)).bind(bigint(MAX_LISTED));
        let mut summaries = Vec::new();
        for row in query.fetch_all(&self.pool).await? {
            let mut summary = summary(&row)?;
            if !summary.has_ended() {
                summary.current_runs = self.runs_of_step(&summary.id, row.number("step")?).await?;
            }
            summaries.push(summary);
        }
        Ok(summaries)
    }

    async fn runs_of_step(&self, study: &str, step: i64) -> Result<Vec<String>> {
        let query =
            self.sql("SELECT run FROM study_runs WHERE study = $1 AND step = $2 ORDER BY number");
        let rows = query.bind(study).bind(step).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.text("run")).collect()
    }
}

fn summary(row: &AnyRow) -> Result<StudySummary> {
    let kind = row.text("kind")?;
    let summary = match study::restore(&kind, &row.text("state")?) {
        Ok(Some(study)) => study.summary(),
        // One study from a later release must not hide the others.
        _ => "this release of Regatta cannot read the study".to_owned(),
    };
    Ok(StudySummary {
        id: row.text("id")?,
        kind,
        name: row.text("name")?,
        created_ms: row.number("created_ms")?,
        outcome: row.text("outcome")?,
        summary,
        current_runs: Vec::new(),
    })
}
