//! Counts agents, open work and artifact bytes for `/metrics`. Finished work is not read, so the
//! query does not slow down as history grows.

use super::{Columns as _, SILENCE, Store, bigint};
use crate::error::Result;

/// Each gauge's name and help text. The encoder adds the full stop.
const GAUGES: [(&str, &str); 7] = [
    ("agents_online", "Agents that are connected to any coordinator"),
    ("agents_offline", "Registered agents that are not connected"),
    ("jobs_open", "Jobs that are queued or running"),
    ("tasks_queued", "Rounds and preparations that are waiting for an agent"),
    ("attempts_running", "Rounds and preparations that are running"),
    ("attempts_lapsed", "Attempts whose agent stopped responding but may still report"),
    ("artifact_bytes", "The total size of the stored prompts, inputs and models"),
];

impl Store {
    /// Returns each gauge's name, help text and current value.
    pub(crate) async fn gauges(&self) -> Result<Vec<(&'static str, &'static str, u64)>> {
        let query = self.sql(
            "SELECT
                (SELECT COUNT(*) FROM agents WHERE link IS NOT NULL AND seen_ms >= {now} - $1)
                    AS agents_online,
                (SELECT COUNT(*) FROM agents
                    WHERE retired = 0 AND (link IS NULL OR seen_ms < {now} - $1)) AS agents_offline,
                (SELECT COUNT(*) FROM jobs WHERE status IN ('queued', 'running')) AS jobs_open,
                (SELECT COUNT(*) FROM tasks WHERE state = 'queued') AS tasks_queued,
                (SELECT COUNT(*) FROM attempts WHERE state = 'running') AS attempts_running,
                (SELECT COUNT(*) FROM attempts
                    WHERE state IN ('running', 'lapsed') AND state <> 'running') AS attempts_lapsed,
                (SELECT CAST(COALESCE(SUM(size_bytes), 0) AS BIGINT) FROM artifacts)
                    AS artifact_bytes",
        );
        let row = query.bind(bigint(SILENCE.as_millis())).fetch_one(&self.pool).await?;
        GAUGES.into_iter().map(|(name, help)| Ok((name, help, row.number(name)?))).collect()
    }
}
