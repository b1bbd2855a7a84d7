//! Bugs that tests plant, to show that the checks can fail. Each is planted from outside, in the
//! simulated disk or database, so the product has no switch for any of them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sabotage {
    /// The spool is empty after a restart, as if it were kept in memory.
    ForgetfulSpool,
    /// The samples of an unfinished attempt stay in the spool, and go out with the next attempt.
    StaleSpool,
    /// The coordinator takes the report of an attempt that has already ended.
    UnfencedAttempts,
    /// The coordinator obeys a link that a newer link has replaced.
    UnfencedLinks,
    /// A coordinator fires a schedule's time although another has fired it.
    UnfencedFirings,
}

impl Sabotage {
    /// Takes the fence out of a statement. If the product's SQL is reworded, the fence stays in, and
    /// the test of this sabotage fails.
    pub(crate) fn rewrite(self, sql: &str) -> String {
        match self {
            Self::ForgetfulSpool | Self::StaleSpool => sql.to_owned(),
            Self::UnfencedAttempts => sql
                .replace(
                    "CREATE UNIQUE INDEX one_attempt_counts",
                    "CREATE INDEX one_attempt_counts",
                )
                .replace("agent = $2 AND state IN ('running', 'lapsed')", "agent = $2")
                .replace("id = $1 AND (state || '') IN (", "id = $1 AND '' NOT IN ("),
            Self::UnfencedLinks => sql
                .replace("AND link IN (SELECT value FROM json_each($2))", "")
                .replace("RETURNING link,", "RETURNING $2 ->> 0 AS link,"),
            Self::UnfencedFirings => sql.replace("AND due_ms = $2", "AND due_ms >= $2"),
        }
    }
}
