//! Tells an agent that would leave when idle whether more work is meant for it.

use super::{Columns as _, Store};
use crate::error::Result;

impl Store {
    /// Whether the agent has an open job, or has had a job in a study that is still open or in a
    /// scheduled run that is not yet judged. Either may queue another run for it. A share of a
    /// job counts as a job.
    pub(crate) async fn has_work_for(&self, agent: &str) -> Result<bool> {
        // One statement sees a study's step either before or after it has queued its runs.
        let query = self.sql(
            "SELECT CASE WHEN
                EXISTS (SELECT 1 FROM jobs WHERE agent = $1 AND status IN ('queued', 'running'))
                OR EXISTS (
                    SELECT 1 FROM studies s JOIN study_runs r ON r.study = s.id
                    WHERE s.outcome = 'running'
                        AND (SELECT 1 FROM jobs WHERE run = r.run AND agent = $1 LIMIT 1) = 1)
                OR EXISTS (
                    SELECT 1 FROM scheduled_runs s
                    WHERE s.judged = 0
                        AND (SELECT 1 FROM jobs WHERE run = s.run AND agent = $1 LIMIT 1) = 1)
                OR EXISTS (
                    SELECT 1 FROM sharing_agents a WHERE agent = $1 AND (
                        EXISTS (SELECT 1 FROM jobs WHERE run = a.run AND status IN ('queued', 'running'))
                        OR EXISTS (
                            SELECT 1 FROM study_runs r JOIN studies s ON s.id = r.study
                            WHERE r.run = a.run AND s.outcome = 'running')
                        OR EXISTS (SELECT 1 FROM scheduled_runs WHERE run = a.run AND judged = 0)))
             THEN 1 ELSE 0 END AS has_work",
        );
        Ok(query.bind(agent).fetch_one(&self.pool).await?.number::<u8>("has_work")? == 1)
    }
}
