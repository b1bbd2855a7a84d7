//! Stores results that other tools measured.

use std::collections::BTreeSet;

use regatta_shared::{
    base::{digest::Digest, text::Invalid},
    exchange::import::stored::{self, Imports, OnRepeat},
    results::result::{JobResult, job_id},
};

use super::{Columns as _, Store, Tx, bigint, json};
use crate::error::Result;

/// The job that holds a measurement.
struct Place {
    run: String,
    number: usize,
}

impl Store {
    /// Stores each measurement that is not stored yet, in one new run.
    pub(crate) async fn import(
        &self,
        name: &str,
        results: Vec<JobResult>,
        on_repeat: OnRepeat,
    ) -> Result<Imports> {
        let mut tx = self.begin().await?;
        self.lock_standings(&mut tx).await?;
        let mut next = Place { run: self.add_run(&mut tx, name, None).await?, number: 0 };
        let mut imports = Imports::default();
        let mut listed = BTreeSet::new();
        for mut result in results {
            let mut earlier = self.find_or_reserve(&mut tx, &result, &next).await?;
            if earlier.as_ref().is_some_and(|earlier| !stored::is_same(earlier, &result)) {
                stored::make_distinct(&mut result);
                earlier = self.find_or_reserve(&mut tx, &result, &next).await?;
            }
            let kept = match earlier {
                None => {
                    let added = self.add_imported_job(&mut tx, &next, result).await?;
                    next.number += 1;
                    added
                }
                Some(earlier) => {
                    let corrected =
                        stored::corrected(&earlier, &result).filter(|_| on_repeat.correct);
                    imports.corrected.extend(corrected.as_ref().map(|_| earlier.job.clone()));
                    match on_repeat.rename.then_some(result).or(corrected) {
                        Some(result) => self.replace_import(&mut tx, &earlier, result).await?,
                        None => earlier,
                    }
                }
            };
            if listed.insert(kept.job.clone()) {
                imports.results.push(kept);
            }
        }
        if next.number == 0 {
            self.sql("DELETE FROM runs WHERE id = $1").bind(&next.run).execute(&mut *tx).await?;
        } else {
            imports.run = Some(next.run);
        }
        self.commit(tx).await?;
        Ok(imports)
    }

    /// Returns the stored result that has the same digest, or else gives the digest to `next`.
    async fn find_or_reserve(
        &self,
        tx: &mut Tx,
        result: &JobResult,
        next: &Place,
    ) -> Result<Option<JobResult>> {
        // For a known digest, the update changes nothing and returns the existing job.
        let query = self.sql(
            "INSERT INTO imports (digest, run, job) VALUES ($1, $2, $3)
             ON CONFLICT (digest) DO UPDATE SET digest = $1 RETURNING run, job",
        );
        let query =
            query.bind(digest_of(result)?.to_string()).bind(&next.run).bind(bigint(next.number));
        let row = query.fetch_one(&mut **tx).await?;
        let run = row.text("run")?;
        let number: usize = row.number("job")?;
        if run == next.run && number == next.number {
            return Ok(None);
        }
        self.result_in(&mut **tx, &run, bigint(number)).await.map(Some)
    }

    async fn replace_import(
        &self,
        tx: &mut Tx,
        earlier: &JobResult,
        result: JobResult,
    ) -> Result<JobResult> {
        let result =
            JobResult { job: earlier.job.clone(), run: earlier.run.clone(), void: None, ..result };
        let job = bigint(earlier.number());
        self.keep_result(tx, &result.run, job, &result).await?;
        self.name_job(tx, &result.run, job, &result).await?;
        self.review_standing(tx, earlier).await?;
        self.review_standing(tx, &result).await?;
        self.result_in(&mut **tx, &result.run, job).await
    }

    async fn add_imported_job(
        &self,
        tx: &mut Tx,
        place: &Place,
        result: JobResult,
    ) -> Result<JobResult> {
        let result = JobResult {
            job: job_id(&place.run, place.number),
            run: place.run.clone(),
            void: None,
            ..result
        };
        let job = bigint(place.number);
        self.sql(
            "INSERT INTO jobs (run, number, agent, status, reason, job, result)
             VALUES ($1, $2, $3, $4, $5, 'null', $6)",
        )
        .bind(&result.run)
        .bind(job)
        .bind(&result.agent)
        .bind(result.status.as_str())
        .bind(result.reason.clone())
        .bind(json(&result)?)
        .execute(&mut **tx)
        .await?;
        self.keep_result(tx, &result.run, job, &result).await?;
        self.name_job(tx, &result.run, job, &result).await?;
        self.review_standing(tx, &result).await?;
        Ok(result)
    }
}

/// Returns the digest that identifies an imported measurement. Fails for any other result.
fn digest_of(result: &JobResult) -> Result<Digest, Invalid> {
    match &result.imported {
        Some(imported) if result.status.has_ended() && result.workload_spec.is_none() => {
            Ok(imported.digest)
        }
        _ => Err(Invalid::new(
            "an imported result has ended, and has `imported` and no `workload_spec`",
        )),
    }
}
