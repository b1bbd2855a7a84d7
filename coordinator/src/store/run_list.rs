//! Lists the runs that pass a filter.
//!
//! The statement has a condition only for the parts of the filter that are set, so that the planner
//! can use their indexes. Its text is made of constants, and every value is a parameter.

use regatta_shared::{
    queue::{run_filter::RunFilter, run_state::RunSummary},
    results::status::Status,
};

use super::{Columns as _, Store, bigint};
use crate::error::Result;

/// `REPLACE` finds the text as it is. With `LIKE`, `%` and `_` would be wildcards.
const SEARCH: &str = "(
    REPLACE(LOWER(r.id || ' ' || r.name), LOWER(?), '') <> LOWER(r.id || ' ' || r.name)
    OR r.id IN (SELECT run FROM notes WHERE REPLACE(LOWER(note), LOWER(?), '') <> LOWER(note))
    OR r.id IN (SELECT run FROM tags WHERE REPLACE(LOWER(tag), LOWER(?), '') <> LOWER(tag)))";
const TAG: &str = "EXISTS (SELECT 1 FROM tags WHERE run = r.id AND LOWER(tag) = LOWER(?))";
const AGENT: &str = "LOWER(agent) = LOWER(?)";
const MODEL: &str = "LOWER(model) = LOWER(?)";

const OPEN: &str = "status IN ('queued', 'running')";
/// SQLite uses the index `unsuccessful_jobs` only for a query that repeats its condition.
const UNSUCCESSFUL: &str = "status IN ('failed', 'cancelled', 'skipped')";

/// The parameters before this one give the page and its dates.
const FIRST_TEXT_PARAMETER: usize = 5;

impl Store {
    /// Lists up to `limit` runs, newest first. With `after`, it lists only runs older than that run.
    pub(crate) async fn runs(
        &self,
        filter: &RunFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<RunSummary>> {
        filter.check()?;
        let mut end = (filter.before_ms.unwrap_or(i64::MAX), "");
        if let Some(run) = after {
            end = end.min((self.summary(run).await?.created_ms, run));
        }
        let Conditions { sql, texts } = Conditions::of(filter);
        let query = self.with_clock(&format!(
            "SELECT id FROM runs r WHERE (created_ms, id) < ($1, $2) AND created_ms >= $3 {sql}
             ORDER BY created_ms DESC, id DESC LIMIT $4"
        ));
        let query = query.bind(end.0).bind(end.1).bind(filter.since_ms.unwrap_or(i64::MIN));
        let query =
            texts.into_iter().fold(query.bind(bigint(limit)), |query, text| query.bind(text));
        let mut runs = Vec::new();
        // A plan that is made for the values can start from a rare tag, agent or model.
        for row in query.persistent(sql.is_empty()).fetch_all(&self.pool).await? {
            runs.push(self.summary(&row.text("id")?).await?);
        }
        Ok(runs)
    }
}

#[derive(Default)]
struct Conditions {
    /// Each condition, after `AND`.
    sql: String,
    texts: Vec<String>,
}

impl Conditions {
    fn of(filter: &RunFilter) -> Self {
        let mut conditions = Self::default();
        for tag in &filter.tags {
            let condition = conditions.with_text(TAG, tag);
            conditions.add(&condition);
        }
        if let Some(search) = filter.search.as_deref().filter(|text| !text.trim().is_empty()) {
            let condition = conditions.with_text(SEARCH, search);
            conditions.add(&condition);
        }
        let of_one_job: Vec<_> = [(AGENT, &filter.agent), (MODEL, &filter.model)]
            .into_iter()
            .filter_map(|(condition, name)| Some(conditions.with_text(condition, name.as_ref()?)))
            .collect();
        if !of_one_job.is_empty() {
            conditions.add(&has_job(&of_one_job.join(" AND ")));
        }
        if let Some(status) = filter.status {
            conditions.add(&has_status(status));
        }
        conditions
    }

    fn add(&mut self, condition: &str) {
        self.sql += &format!(" AND {condition}");
    }

    /// Makes `text` a parameter, and returns the condition with that parameter for each `?`.
    fn with_text(&mut self, condition: &str, text: &str) -> String {
        let parameter = format!("${}", FIRST_TEXT_PARAMETER + self.texts.len());
        self.texts.push(text.trim().to_owned());
        condition.replace('?', &parameter)
    }
}

/// The rule of [`Status::of_run`], in SQL.
fn has_status(status: Status) -> String {
    let open = has_job(OPEN);
    let unsuccessful = has_job(UNSUCCESSFUL);
    let cancelled = has_job(&format!("{UNSUCCESSFUL} AND status = 'cancelled'"));
    let failed = has_job(&format!("{UNSUCCESSFUL} AND status = 'failed'"));
    let succeeded = has_job("status = 'succeeded'");
    match status {
        Status::Cancelled => format!("{cancelled} AND NOT {open}"),
        Status::Failed => format!(
            "{unsuccessful} AND NOT {open} AND NOT {cancelled} AND ({failed} OR NOT {succeeded})"
        ),
        Status::Succeeded => {
            format!("NOT {open} AND NOT {cancelled} AND NOT {failed} AND {succeeded}")
        }
        _ => open,
    }
}

fn has_job(condition: &str) -> String {
    format!("EXISTS (SELECT 1 FROM jobs WHERE run = r.id AND {condition})")
}
