//! A job's result, which is derived from the samples of its counted rounds.

use regatta_shared::{metrics::Tally, result::JobResult, task::Prepared};

use super::{Columns as _, Store, Tx, json};
use crate::error::Result;

impl Store {
    /// Works a job's result out afresh from its samples. Also says whether any
    /// request of its last round completed.
    pub(super) async fn derive(
        &self,
        tx: &mut Tx,
        run: &str,
        job: i64,
    ) -> Result<(JobResult, bool)> {
        let query = self.sql("SELECT result FROM jobs WHERE run = $1 AND number = $2");
        let mut result: JobResult =
            query.bind(run).bind(job).fetch_one(&mut **tx).await?.json("result")?;
        let rounds = self
            .sql(
                "SELECT a.id, t.round, t.output
                 FROM tasks t JOIN attempts a ON a.run = t.run AND a.task = t.number
                 WHERE t.run = $1 AND t.job = $2 AND a.state = 'counted' ORDER BY t.round",
            )
            .bind(run)
            .bind(job)
            .fetch_all(&mut **tx)
            .await?;
        let (mut tally, mut completed) = (Tally::new(result.workload_spec.clone()), false);
        for round in rounds {
            let (attempt, mut from) = (round.text("id")?, Some(0));
            completed = false;
            while let Some(request) = from {
                let samples;
                (samples, from) = self.samples_in(&mut **tx, &attempt, request).await?;
                completed |= samples.iter().any(|sample| sample.error_kind.is_none());
                samples.iter().for_each(|sample| tally.add(sample));
            }
            tally.end_round(round.number("round")?, round.json("output")?);
        }
        let lost = self.sql(
    "SELECT COUNT(*) AS lost FROM tasks t JOIN attempts a ON a.run = t.run AND a.task = t.number
             WHERE t.run = $1 AND t.job = $2 AND a.state = 'lost'",
);
        result.lost_attempts =
            lost.bind(run).bind(job).fetch_one(&mut **tx).await?.number("lost")?;
        tally.finish(&mut result);
        if let (_, Some(Prepared { weights, .. })) = self.job(tx, run, job).await? {
            (result.model_sha256, result.model_recipe) = (weights.sha256(), weights.recipe);
        }
        Ok((result, completed))
    }

    pub(super) async fn keep_result(
        &self,
        tx: &mut Tx,
        run: &str,
        job: i64,
        result: &JobResult,
    ) -> Result<()> {
        let query = self.sql("UPDATE jobs SET result = $3 WHERE run = $1 AND number = $2");
        query.bind(run).bind(job).bind(json(result)?).execute(&mut **tx).await?;
        Ok(())
    }
}
