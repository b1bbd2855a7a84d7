//! The counts that an operator watches. Each reads only what is open, so none grows with history.

use super::{Columns as _, SILENCE, Store, bigint};
use crate::error::Result;

const GAUGES: [(&str, &str); 7] = [
    ("agents_online", "Agents that are linked to a coordinator."),
    ("agents_offline", "Agents that have registered and are not."),
    ("jobs_open", "Jobs that are queued or running."),
    ("tasks_queued", "Rounds and preparations that wait for an agent."),
    ("attempts_running", "Rounds and preparations under way."),
    ("attempts_lapsed", "Rounds whose agent fell silent, and which may yet arrive."),
    ("artifact_bytes", "The size of the stored prompts, inputs and models."),
];

impl Store {
    /// Each one's name, meaning and value.
    pub(crate) async fn gauges(&self) -> Result<Vec<(&'static str, &'static str, u64)>> {
        let query = self.sql(
            "SELECT
                (SELECT COUNT(*) FROM agents WHERE link IS NOT NULL AND seen_ms >= {now} - $1)
                    AS agents_online,
                (SELECT COUNT(*) FROM agents WHERE link IS NULL OR seen_ms < {now} - $1)
                    AS agents_offline,
                (SELECT COUNT(*) FROM jobs WHERE status IN ('queued', 'running')) AS jobs_open,
                (SELECT COUNT(*) FROM tasks WHERE state = 'queued') AS tasks_queued,
                (SELECT COUNT(*) FROM attempts WHERE state = 'running') AS attempts_running,
                (SELECT COUNT(*) FROM attempts
                    WHERE state IN ('running', 'lapsed') AND state <> 'running') AS attempts_lapsed,
                (SELECT CAST(COALESCE(SUM(size_bytes), 0) AS BIGINT) FROM artifacts)
                    AS artifact_bytes",
        );
        let row = query.bind(bigint(SILENCE.as_millis())).fetch_one(&self.pool).await?;
        GAUGES.into_iter().map(|(name, meaning)| Ok((name, meaning, row.number(name)?))).collect()
    }
}
