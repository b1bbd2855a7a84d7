//! Makes one round of the shares that its agents deliver.
//!
//! The attempt that reports last takes the samples of all the others, and a merged report. From then
//! on it is an ordinary attempt, which counts, fails or is set aside as a whole.

use regatta_shared::{
    queue::{
        states::{AttemptEvent, AttemptState},
        task::Outcome,
    },
    results::{merge::merge, report::RoundReport},
};

use super::{Columns as _, Store, Tx, attempts::OpenAttempt, json};
use crate::error::{Error, Result};

impl Store {
    /// Returns the outcome of the whole round, if this outcome of one share settles it.
    pub(super) async fn add_share(
        &self,
        tx: &mut Tx,
        attempt: &OpenAttempt,
        outcome: Outcome,
    ) -> Result<Option<Outcome>> {
        // The other agents were stopped when this attempt lapsed, so its round cannot be whole.
        if attempt.state == AttemptState::Lapsed {
            self.requeue_attempt(tx, attempt, AttemptEvent::Lose).await?;
            return Ok(None);
        }
        let on_agent = |reason: &str| format!("on agent {}: {reason}", attempt.agent);
        let mut report = match outcome {
            Outcome::Measured(report) => report,
            Outcome::Failed(reason) => return Ok(Some(Outcome::Failed(on_agent(&reason)))),
            Outcome::Skipped(reason) => return Ok(Some(Outcome::Skipped(on_agent(&reason)))),
            other => return Ok(Some(other)),
        };
        let [share] = &mut report.shares[..] else {
            let reason = on_agent("it sent the whole load and not its share; upgrade it");
            return Ok(Some(Outcome::Failed(reason)));
        };
        share.agent.clone_from(&attempt.agent);
        let query = self.sql("UPDATE attempts SET report = $2 WHERE id = $1");
        query.bind(&attempt.id).bind(json(&report)?).execute(&mut **tx).await?;

        let query = self.sql(
            "SELECT id FROM attempts
             WHERE run = $1 AND task = $2 AND number = $3 AND report IS NULL LIMIT 1",
        );
        let query = query.bind(&attempt.run).bind(attempt.task).bind(attempt.number);
        if query.fetch_optional(&mut **tx).await?.is_some() {
            self.change_attempt(tx, &attempt.id, AttemptEvent::Deliver).await?;
            return Ok(None);
        }
        self.merge_shares(tx, attempt).await.map(Some)
    }

    async fn merge_shares(&self, tx: &mut Tx, last: &OpenAttempt) -> Result<Outcome> {
        let query = self.sql(
            "SELECT COUNT(*) - COUNT(DISTINCT request) AS repeats FROM samples WHERE attempt IN (
                SELECT id FROM attempts WHERE run = $1 AND task = $2 AND number = $3)",
        );
        let query = query.bind(&last.run).bind(last.task).bind(last.number);
        if query.fetch_one(&mut **tx).await?.number::<u64>("repeats")? > 0 {
            let reason = "two agents sent the same request; give them the same release of Regatta";
            return Ok(Outcome::Failed(reason.to_owned()));
        }

        let query = self.sql(
            "SELECT id, report FROM attempts WHERE run = $1 AND task = $2 AND number = $3
             ORDER BY share",
        );
        let query = query.bind(&last.run).bind(last.task).bind(last.number);
        let mut reports: Vec<RoundReport> = Vec::new();
        for row in query.fetch_all(&mut **tx).await? {
            reports.push(row.json("report")?);
            let id = row.text("id")?;
            if id != last.id {
                let query = self.sql("UPDATE samples SET attempt = $2 WHERE attempt = $1");
                query.bind(&id).bind(&last.id).execute(&mut **tx).await?;
                self.change_attempt(tx, &id, AttemptEvent::Merge).await?;
            }
        }
        let mut reports = reports.into_iter();
        let first = reports.next().ok_or(Error::Database(sqlx::Error::RowNotFound))?;
        Ok(Outcome::Measured(Box::new(merge(first, reports.collect()))))
    }
}
